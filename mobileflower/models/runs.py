"""The run folder: everything that `export` needs, wherever the folder is moved.

run.json              format version, architecture, labels, preprocessing and ending
model.safetensors     the weights
detector.safetensors  the layers that say "none of these", if the ending is "open"
trained_on.txt        marks of the photos that training or selection saw
calibration/          reduced copies of training photos
held_out/             reduced copies of photos that training never saw

Version 1 has no ending, and its scores are a softmax's.
"""

from dataclasses import asdict
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load, save

from mobileflower.data.photos.kept import keep_photos, kept_photos
from mobileflower.data.photos.preprocessing import Preprocessing
from mobileflower.errors import InputError
from mobileflower.folders import read_versioned, write_json
from mobileflower.models.architectures.blank import Uninitialised
from mobileflower.models.architectures.catalogue import build
from mobileflower.models.classifier import Classifier
from mobileflower.models.detector import Detector

BUILTIN = Path(__file__).parent.parent / "builtin"
KIND = "run"
DESCRIPTION = "run.json"
_FORMAT_VERSION = 2
_WEIGHTS = "model.safetensors"
_DETECTOR = "detector.safetensors"
_TRAINED_ON = "trained_on.txt"
_PHOTO_SETS = ("calibration", "held_out")


def save_run(classifier: Classifier, folder: Path, *, half: bool = False) -> None:
    """Write a run into `folder`, which `folders.publishing` gave. `half` stores float16."""
    folder.mkdir(parents=True, exist_ok=True)
    tensors = {
        name: tensor.to("cpu", copy=True).contiguous()
        for name, tensor in classifier.module.state_dict().items()
    }
    if half:
        # BatchNorm's variances can leave float16's range, and vectors take little room.
        tensors = {name: t.to(torch.float16) if t.dim() > 1 else t for name, t in tensors.items()}
    (folder / _WEIGHTS).write_bytes(save(tensors))
    if classifier.detector:
        (folder / _DETECTOR).write_bytes(save(classifier.detector.state_dict()))
    (folder / _TRAINED_ON).write_text("".join(f"{d}\n" for d in sorted(classifier.trained_on)))
    kept = [name for name in _PHOTO_SETS if getattr(classifier, name)]
    for name in kept:
        keep_photos(getattr(classifier, name), classifier.preprocessing, folder / name)
    description = {
        "format": KIND,
        "format_version": _FORMAT_VERSION,
        "arch": classifier.arch,
        "labels": classifier.labels,
        "preprocessing": asdict(classifier.preprocessing),
        "ending": classifier.ending,
        "photos": kept,
    }
    write_json(folder / DESCRIPTION, description)


def load_run(folder: Path) -> Classifier:
    stored = read_versioned(folder / DESCRIPTION, KIND, _FORMAT_VERSION)
    try:
        arch, labels = stored["arch"], tuple(stored["labels"])
        preprocessing = Preprocessing.from_json(stored["preprocessing"])
        photos = {n: kept_photos(folder / n) for n in _PHOTO_SETS if n in stored["photos"]}
        trained_on = frozenset((folder / _TRAINED_ON).read_text().split())
        with Uninitialised():
            module = build(arch, len(labels), size=preprocessing.size)
        module.load_state_dict(load((folder / _WEIGHTS).read_bytes()))
        ending, detector = stored.get("ending", "softmax"), None
        if ending == "open":
            detector = Detector.loaded(load((folder / _DETECTOR).read_bytes()))
    except (OSError, KeyError, TypeError, ValueError, RuntimeError, SafetensorError) as error:
        raise InputError(
            f"{folder} is damaged: {_WEIGHTS} or a file beside it is missing, cut short or from "
            "another run. Copy the folder again, or train again."
        ) from error
    module.to(memory_format=torch.channels_last)
    return Classifier(
        module,
        arch,
        labels,
        preprocessing,
        trained_on=trained_on,
        ending=ending,
        detector=detector,
        calibration=photos.get("calibration"),
        held_out=photos.get("held_out"),
    )
