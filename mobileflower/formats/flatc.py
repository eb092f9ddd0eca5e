"""Flatbuffers from JSON and back, by their schema, with the compiler in ExecuTorch's wheel."""

import json
import re
import subprocess
import tempfile
from importlib.metadata import distribution
from pathlib import Path
from typing import Any

type Document = dict[str, Any]

EXECUTORCH = Path(str(distribution("executorch").locate_file("executorch")))


def encode(document: Document, schema: Path) -> bytes:
    return _flatc(["--binary", schema], json.dumps(document, ensure_ascii=False).encode())


def decode(table: bytes, schema: Path) -> Document:
    """Raises `subprocess.CalledProcessError` if the table is damaged."""
    text = _flatc(["--json", "--strict-json", "--defaults-json", schema, "--"], table)
    # flatc spells infinity as JSON can't.
    return dict(json.loads(re.sub(rb"inf(?=,?\r?\n)", b"1e999", text)))


def _flatc(options: list[str | Path], content: bytes) -> bytes:
    with tempfile.TemporaryDirectory(prefix="mobileflower-") as scratch:
        source, results = Path(scratch, "source.json"), Path(scratch, "results")
        source.write_bytes(content)
        command = [EXECUTORCH / "data/bin/flatc", "-o", results, *options, source]
        subprocess.run(command, check=True, capture_output=True)
        return next(results.iterdir()).read_bytes()
