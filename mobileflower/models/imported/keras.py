"""Keras files and SavedModels, which TensorFlow's own converter turns into float .tflite files."""

import hashlib
import subprocess
import sys
from pathlib import Path

from mobileflower import progress
from mobileflower.data.photos.preprocessing import Preprocessing
from mobileflower.errors import InputError, MissingError
from mobileflower.folders import cache_folder, replacing

SAVED_MODEL = "saved_model.pb"
_SUFFIXES = (".keras", ".h5", ".hdf5")
_CONVERTER = Path(__file__).with_name("keras_converter.py")
_REFUSED, _NOT_INSTALLED = 2, 3


def is_tensorflow_model(path: Path) -> bool:
    if path.is_dir():
        return (path / SAVED_MODEL).is_file()
    return path.suffix.lower() in _SUFFIXES or path.name == SAVED_MODEL


def converted(path: Path, size: tuple[int, int] | None) -> Path:
    """The float .tflite, which is kept because TensorFlow takes long to start."""
    if not path.exists():
        raise InputError(f"{path} doesn't exist. Check the path.")
    source = path.parent if path.name == SAVED_MODEL else path
    sides = [str(side) for side in size or Preprocessing().shape]
    weights = sorted((source / "variables").glob("variables.*"))
    digest = hashlib.sha256(repr(sides).encode())
    for file in (_CONVERTER, *((source / SAVED_MODEL, *weights) if source.is_dir() else [source])):
        with file.open("rb") as content:
            digest.update(hashlib.file_digest(content, "sha256").digest())
    kept = cache_folder("converted") / f"{digest.hexdigest()[:32]}.tflite"
    if not kept.is_file():
        progress.note(f"Converting {source.name} with TensorFlow.")
        with replacing(kept) as draft:
            _convert(source, draft, sides)
    return kept


def _convert(source: Path, result: Path, sides: list[str]) -> None:
    # In a process of its own: TensorFlow is loud, and its libraries clash with LiteRT's.
    command = [sys.executable, "-P", str(_CONVERTER), str(source), str(result), *sides]
    run = subprocess.run(
        command, stdin=subprocess.DEVNULL, capture_output=True, encoding="utf-8", errors="replace"
    )
    if run.returncode == _NOT_INSTALLED:
        raise MissingError(
            f"Reading {source.name} needs TensorFlow. Install mobileflower with its extra: "
            'pip install "mobileflower[keras]"'
        )
    if run.returncode == _REFUSED:
        raise InputError(f"{source} {run.stdout.strip().splitlines()[-1]}")
    if run.returncode:
        raise InputError(
            f"TensorFlow stopped with status {run.returncode} while it read {source}. Save the "
            "model again, or give it as a float .tflite."
        )
