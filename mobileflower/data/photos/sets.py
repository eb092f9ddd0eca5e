"""Photos, and labelled sets of them. Nothing here decodes a photo."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True, slots=True)
class Photo:
    path: Path
    name: str
    """What reports call it. Never an absolute path."""
    label: int | None = None
    span: tuple[int, int] | None = None
    """Offset and length, for a photo inside a larger file."""
    original_digest: str | None = None
    """For a reduced copy, the digest of the photo that it was made from."""
    signature: bytes | None = field(default=None, compare=False, repr=False)
    """What it looks like, kept by `without_broken` so that finding duplicates decodes nothing."""
    usual_pixels: bytes | None = field(default=None, compare=False, repr=False)
    """A large photo at the default input size, kept by `without_broken` to save decoding again."""
    content: bytes | None = field(default=None, compare=False, repr=False)
    """For a photo that a Python caller gave from memory, its bytes. `path` then means nothing."""

    @property
    def is_file(self) -> bool:
        """Whether the file at `path` is this photo and nothing else."""
        return self.span is None and self.content is None

    @property
    def location(self) -> str:
        """Where a user finds it, for messages."""
        return f"{self.path} ({self.name})" if self.span else str(self.path)

    def read(self) -> bytes:
        if self.content is not None:
            return self.content
        if self.span is None:
            return self.path.read_bytes()
        with self.path.open("rb") as file:
            file.seek(self.span[0])
            return file.read(self.span[1])

    def digest(self) -> str:
        """Names the photo's bytes, wherever it has been copied."""
        return self.original_digest or hashlib.sha256(self.read()).hexdigest()[:16]


@dataclass(frozen=True)
class PhotoSet:
    """Either every photo has a label, an index into `classes`, or `classes` is empty."""

    photos: tuple[Photo, ...]
    classes: tuple[str, ...]
    description: str
    """What reports call the set, such as "flowers-102, test split". Never an absolute path."""
    class_keys: tuple[str, ...] = ()
    """Where the classes were named by a list, what the data itself calls them: often numbers."""
    numbered_by_output: bool = False
    """Whether a class's number is by convention a model's output index, as in TFRecords."""
    skipped: tuple[str, ...] = ()
    """The names of the broken photos that were left out."""

    def __len__(self) -> int:
        return len(self.photos)

    @property
    def labels(self) -> NDArray[np.int64] | None:
        if not self.classes:
            return None
        return np.array([photo.label for photo in self.photos], dtype=np.int64)

    def subset(self, indices: Iterable[int], description: str | None = None) -> Self:
        photos = tuple(self.photos[index] for index in indices)
        return replace(self, photos=photos, description=description or self.description)
