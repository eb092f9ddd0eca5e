"""`bench.json`: the latest measurements of an export folder's files on each device."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from mobileflower import progress
from mobileflower.devices.timing.figures import Measurement
from mobileflower.errors import InputError
from mobileflower.folders import claiming, publishing, read_versioned, write_json

NAME = "bench.json"
_KIND, _VERSION = "bench", 1


class Record:
    def __init__(self, folder: Path) -> None:
        from mobileflower.exporting.folder import open_export

        self._folder, self.export = folder, open_export(folder)
        self.files = [*self.export.files.values(), *self.export.compiled]
        self._earlier()  # So that a damaged record is refused before any timing.

    def add(self, rows: Sequence[Measurement]) -> Path | None:
        """Store those of `rows` that are of this folder's files, and return the renewed page."""
        from mobileflower.exporting.folder import open_export
        from mobileflower.gate.page import write_page

        new = [_shareable(row) for row in rows if Path(row.file) in self.files]
        retaken = set(map(_setting, new))
        # Claimed only now, so that several phones can be timed on one folder at once.
        try:
            with claiming(self._folder, "export", replace=True, overwrite=True):
                if open_export(self._folder).report != self.export.report:
                    raise InputError("It was exported again meanwhile.")
                kept = [row for row in self._earlier() if _setting(row) not in retaken]
                document = {"format": _KIND, "format_version": _VERSION, "measurements": kept + new}
                with publishing(self._folder, "export", keep_earlier=True) as scratch:
                    write_json(scratch / NAME, document)
                    write_page(self.export.report, scratch, self._folder)
        except InputError as error:
            cause = str(error).partition(". ")[0].rstrip(".")
            progress.note(f"{self._folder} doesn't keep these figures. {cause}.")
            return None
        return self._folder / "report.html"

    def _earlier(self) -> list[dict[str, Any]]:
        file = self._folder / NAME
        stored = read_versioned(file, _KIND, _VERSION) if file.exists() else {}
        return list(stored.get("measurements", []))


def _shareable(row: Measurement) -> dict[str, Any]:
    """Export folders get passed around, so they hold no serial numbers and no paths."""
    return asdict(replace(row, file=Path(row.file).name, device=replace(row.device, serial=None)))


def _setting(row: dict[str, Any]) -> tuple[Any, ...]:
    return row["file"], row["device"]["name"], row["runner"], row["accelerator"], row["threads"]
