"""An exported file, whatever its format, on its real runtime."""

import json
from abc import abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from mobileflower.data.photos.preprocessing import Preprocessing
from mobileflower.errors import InputError
from mobileflower.model import Model


@dataclass(frozen=True)
class Structure:
    """How a file sits on its runtime."""

    runtime: str
    """Name and version of the runtime that ran it here."""
    oldest_runtime: str
    operators: int
    delegated: int | None
    """Operators that XNNPACK took; None where the runtime has no delegate."""
    partitions: int | None


@dataclass(frozen=True)
class Compatibility:
    """Whether one of Android's libraries takes a file. None if the file alone can't tell."""

    library: str
    accepted: bool | None
    reasons: list[str]


class ExportedModel(Model):
    path: Path

    @abstractmethod
    def structure(self) -> Structure: ...

    def compatibility(self) -> list[Compatibility]:
        return []

    def _describe(self, metadata: str | bytes, labels: Iterable[str]) -> None:
        """From what `Description` put in the file."""
        try:
            stored = json.loads(metadata)
            self.arch, self.preprocessing = stored["arch"], Preprocessing.from_json(stored)
        except (ValueError, KeyError, TypeError) as error:
            raise foreign(self.path) from error
        self.labels, self.ending = tuple(labels), stored.get("ending", "softmax")


def damaged(path: Path) -> InputError:
    return InputError(f"{path} is cut short, or isn't a {path.suffix} model. Export it again.")


class ForeignFile(InputError):
    """Another tool made it. `models.opening.open_model` opens such files too."""


def foreign(path: Path) -> ForeignFile:
    return ForeignFile(
        f"{path} wasn't made by mobileflower, so its labels and preprocessing are unknown. "
        "Make it with `mobileflower export`."
    )
