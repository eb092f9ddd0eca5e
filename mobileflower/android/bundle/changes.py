"""The changes that a bundle makes to an app: gathered first, then shown or applied.

Every new content is written beside its file before any file changes, so a full disk changes
nothing. The files are then renamed into place in the order given, each after the files that it
refers to, so the app is whole wherever a kill falls.
"""

import difflib
import os
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from mobileflower.errors import InputError
from mobileflower.folders import replacing

Action = Literal["added", "changed", "removed", "unchanged", "kept"]
"""A kept file is a generated one that the user has edited."""

_BINARY = (".png", ".pte", ".tflite")


@dataclass(frozen=True)
class Change:
    path: Path
    action: Action
    content: bytes = b""


@dataclass(frozen=True)
class Step:
    """Something that the user must do by hand."""

    reason: str
    lines: tuple[str, ...] = ()


@dataclass
class Changes:
    root: Path
    files: list[Change] = field(default_factory=list)
    steps: list[Step] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def write(self, path: Path, content: bytes) -> None:
        if not path.exists():
            self.files.append(Change(path, "added", content))
        elif path.read_bytes() != content:
            self.files.append(Change(path, "changed", content))
        else:
            self.record(path, "unchanged")

    def record(self, path: Path, action: Literal["removed", "unchanged", "kept"]) -> None:
        self.files.append(Change(path, action))

    def ask(self, reason: str, *lines: str) -> None:
        self.steps.append(Step(reason, lines))

    def note(self, text: str) -> None:
        self.notes.append(text)

    def name(self, path: Path) -> str:
        return Path(os.path.relpath(path, self.root)).as_posix()

    def diff(self) -> str:
        return "".join(f"{line}\n" for change in self.files for line in self._diff(change))

    def apply(self) -> None:
        writes = {
            change.path.resolve(): change.content
            for change in self.files
            if change.action in ("added", "changed")
        }
        new_folders = {folder for path in writes for folder in path.parents if not folder.exists()}
        try:
            # A kill leaves hidden drafts, which Gradle ignores.
            for folder in {change.path.resolve().parent for change in self.files}:
                for path in folder.glob(".mobileflower-draft-*"):
                    shutil.rmtree(path)
            # The stack renames last in, first out.
            with ExitStack() as drafts:
                for path, content in reversed(writes.items()):
                    draft = drafts.enter_context(replacing(path))
                    draft.write_bytes(content)
                    if path.exists():
                        shutil.copymode(path, draft)
            for path in (change.path for change in self.files if change.action == "removed"):
                path.unlink()
        except OSError as error:
            for folder in sorted(new_folders, reverse=True):
                with suppress(OSError):
                    folder.rmdir()
            raise InputError(
                f"Can't write {error.filename2 or path}: {error.strerror}. Mend that, then bundle "
                "again."
            ) from error

    def _diff(self, change: Change) -> Iterator[str]:
        name = self.name(change.path)
        if change.action in ("unchanged", "kept"):
            return
        if change.path.suffix in _BINARY:
            yield f"Binary file {name} {change.action}"
            return
        before = b"" if change.action == "added" else change.path.read_bytes()
        old = "/dev/null" if change.action == "added" else f"a/{name}"
        new = "/dev/null" if change.action == "removed" else f"b/{name}"
        yield from diff_lines(before, change.content, old, new)


def diff_lines(before: bytes, after: bytes, old: str, new: str) -> Iterator[str]:
    texts = ([line.decode(errors="replace") for line in t.splitlines()] for t in (before, after))
    return difflib.unified_diff(next(texts), next(texts), old, new, lineterm="")
