"""The state of unfinished training, in a hidden folder beside any earlier result."""

import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote

import torch

from mobileflower.errors import InputError
from mobileflower.folders import claiming, replacing
from mobileflower.models.runs import DESCRIPTION, KIND
from mobileflower.training.hardware import Hardware, leads

_FOLDER = ".unfinished"
_SETTINGS = "settings"
_ENTRIES = (
    *(DESCRIPTION, "model.safetensors", "detector.safetensors", "trained_on.txt"),
    *("calibration", "held_out", "example.jpg"),
    *("training.json", "curves.png", "tuning.json", "tuning.png"),
)


@contextmanager
def claiming_run(out: Path, resume: bool, overwrite: bool, inputs: Iterable[Any]) -> Iterator[None]:
    """Hold `out`. Refuses, before any work, to lose an input, a run or unfinished training."""
    if not leads():
        yield
        return
    unfinished = _file(out, _SETTINGS).exists()
    again = resume and unfinished
    with claiming(
        out,
        KIND,
        replace=again,
        overwrite=overwrite,
        writes=_ENTRIES,
        inputs=inputs,
    ):
        if unfinished and not (resume or overwrite):
            raise InputError(
                f"{out} holds unfinished training. Pass --resume to go on, or --overwrite to "
                "start again."
            )
        yield


def description_of(run: str | Path | None) -> Path | None:
    """What stands for a teacher or a guide among the inputs, if it is a run folder."""
    return Path(run, DESCRIPTION) if run else None


@dataclass(frozen=True)
class Checkpoints:
    out: Path
    settings: dict[str, str]
    """Everything that decides the result. Training resumes only under the same settings."""
    hardware: Hardware

    def begin(self, resume: bool) -> None:
        if not resume:
            self.clear()
        earlier = self.load(_SETTINGS) or self.settings
        for name, value in self.settings.items():
            if earlier.get(name) != value:
                raise InputError(
                    f"The unfinished training in {self.out} had other {name}. Repeat its command "
                    "with --resume, or pass --overwrite without --resume to start again."
                )

    def load(self, name: str) -> Any:
        """What was saved under `name`, or None. Other machines get it from the leading process."""
        file, state = _file(self.out, name), None
        if self.hardware.leads and file.exists():
            try:
                state = torch.load(file, map_location="cpu", weights_only=True)
            except Exception as error:  # Which error depends on where the file was cut.
                raise InputError(
                    f"{file} is damaged. Pass --overwrite without --resume to start again."
                ) from error
        return self.hardware.gathered(state)[0]

    def save(self, name: str, state: Any) -> None:
        if self.hardware.leads:
            self._write(_SETTINGS, self.settings)
            self._write(name, state)

    def clear(self) -> None:
        if self.hardware.leads:
            shutil.rmtree(self.out / _FOLDER, ignore_errors=True)

    def _write(self, name: str, state: Any) -> None:
        try:
            with replacing(_file(self.out, name)) as draft, draft.open("wb") as file:
                torch.save(state, file)
                file.flush()
                os.fsync(file.fileno())
        except (OSError, RuntimeError) as error:
            raise InputError(
                f"Can't save a checkpoint in {self.out}, perhaps for lack of space. Make room, "
                "then pass --resume."
            ) from error


def _file(out: Path, name: str) -> Path:
    return out / _FOLDER / f"{quote(name, safe=' ,')}.pt"
