"""A result folder that holds a command's JSON document and its page."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from mobileflower import progress
from mobileflower.data.photos.sets import PhotoSet
from mobileflower.folders import claiming, publishing, write_json
from mobileflower.pages.rendering import render


@dataclass(frozen=True)
class ResultPage:
    """The template's stem is the kind of result, and names both files."""

    template: Path
    others: tuple[str, ...] = ()
    """The names of any other files that the result has."""

    @contextmanager
    def claiming(self, out: str | Path | None, overwrite: bool, *inputs: object) -> Iterator[None]:
        """Hold `out` for the whole command, if there is one."""
        if not out:
            yield
            return
        kind, folder = self.template.stem, Path(out).expanduser()
        writes = [f"{kind}.json", f"{kind}.html", *self.others]
        with claiming(
            folder, kind, replace=True, overwrite=overwrite, writes=writes, inputs=inputs
        ):
            yield

    @contextmanager
    def publishing(self, out: str | Path, result: Any, photos: PhotoSet) -> Iterator[Path]:
        """Yield the scratch folder, for the other files. The template finds `photos` by name."""
        kind, folder = self.template.stem, Path(out).expanduser()
        with publishing(folder, kind) as scratch:
            write_json(scratch / f"{kind}.json", asdict(result))
            named, page = {photo.name: photo for photo in photos.photos}, scratch / f"{kind}.html"
            render(self.template, page, result=result, photos=named, classes=photos.classes)
            yield scratch
        progress.note(f"Wrote {folder / kind}.html")

    def publish(self, out: str | Path, result: Any, photos: PhotoSet) -> None:
        with self.publishing(out, result, photos):
            pass
