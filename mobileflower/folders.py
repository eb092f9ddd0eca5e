"""Writing a result folder so that a kill or a full disk never spoils the earlier result.

The new entries are copied into a hidden folder inside the target. One rename commits them, and
they are then moved into place. `settle` finishes a commit that was cut short. Files that the user
put in the folder stay, and the folder may be the working directory or a mount point.
"""

import hashlib
import json
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from platformdirs import user_cache_path

from mobileflower.errors import InputError

_OWNER = ".mobileflower"
_INCOMING = ".mobileflower-incoming"
_COMMITTED = ".mobileflower-committed"


def cache_folder(name: str) -> Path:
    """Where downloads and other things that can be made again are kept."""
    folder = Path(os.environ.get("MOBILEFLOWER_CACHE") or user_cache_path("mobileflower")) / name
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def check_target(folder: Path, kind: str, *, replace: bool, overwrite: bool = False) -> None:
    """Refuse, before any work, a folder that can't or shouldn't take a result of this `kind`.

    `replace` allows an earlier result of the same kind; `overwrite` allows anything.
    """
    try:
        settle(folder)
        existing = next(p for p in (folder, *folder.absolute().parents) if p.exists())
        tempfile.TemporaryFile(dir=existing).close()
        occupied = folder.exists() and any(not e.name.startswith(".") for e in folder.iterdir())
    except OSError as error:
        raise _unwritable(folder, error) from error
    held = _owner(folder).get("kind")
    if occupied and not overwrite and not (replace and held == kind):
        holds = f"an earlier {held}" if held else "other files"
        raise InputError(f"{folder} holds {holds}. Choose another -o, or pass --overwrite.")


@contextmanager
def publishing(folder: Path, kind: str, *, keep_earlier: bool = False) -> Iterator[Path]:
    """Yield a scratch folder whose entries, on success, replace the earlier result in `folder`.

    With `keep_earlier`, only entries of the same name are replaced.
    """
    with tempfile.TemporaryDirectory(prefix="mobileflower-") as scratch:
        yield Path(scratch)
        try:
            _commit(Path(scratch), folder, kind, keep_earlier)
        except OSError as error:
            raise _unwritable(folder, error) from error
        finally:
            shutil.rmtree(folder / _INCOMING, ignore_errors=True)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield where to write a file or a new folder that, on success, becomes `path` in one step."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".mobileflower-draft-") as scratch:
        yield Path(scratch, path.name)
        Path(scratch, path.name).replace(path)


def file_digest(file: Path) -> str:
    with file.open("rb") as opened:
        return hashlib.file_digest(opened, "sha256").hexdigest()


def settle(folder: Path) -> None:
    """Finish a commit that was interrupted. Readers call this first."""
    committed = folder / _COMMITTED
    if not committed.is_dir():
        return
    owner = _owner(committed)
    stale = set(_owner(folder).get("entries", ())) - set(owner.get("entries", ()))
    if owner:
        for entry in list(folder.iterdir()):
            if entry.name in stale:
                _remove(entry)
    # The owner file goes last: until then it says which entries are stale.
    for entry in sorted(committed.iterdir(), key=lambda entry: entry.name == _OWNER):
        if entry.is_dir():
            _remove(folder / entry.name)
        entry.replace(folder / entry.name)
    committed.rmdir()


def write_json(path: Path, document: Any) -> None:
    path.write_text(json.dumps(document, indent=1, allow_nan=False) + "\n", encoding="utf-8")


def read_versioned(path: Path, kind: str, newest: int) -> dict[str, Any]:
    """The JSON document that describes a stored folder, if this release can read it."""
    settle(path.parent)
    if not path.parent.exists():
        raise InputError(f"{path.parent} doesn't exist. Check the path.")
    try:
        document: dict[str, Any] = json.loads(path.read_bytes())
        is_kind, too_new = document["format"] == kind, document["format_version"] > newest
    except OSError, ValueError, KeyError, TypeError:
        is_kind = too_new = False
    if not is_kind:
        raise InputError(
            f"{path.parent} isn't a mobileflower {kind} folder: {path.name} is missing or "
            "damaged. Check the path, or make the folder again."
        )
    if too_new:
        raise InputError(
            f"{path.parent} has {kind} format version {document['format_version']}, newer than "
            f"this release reads ({newest}). Upgrade mobileflower."
        )
    return document


def _commit(scratch: Path, folder: Path, kind: str, keep_earlier: bool) -> None:
    settle(folder)
    entries = {entry.name for entry in scratch.iterdir()}
    earlier = _owner(folder)
    if earlier.get("kind") != kind:
        # Disown another kind of result rather than delete it: an export must not remove a run.
        (folder / _OWNER).unlink(missing_ok=True)
    elif keep_earlier:
        entries |= set(earlier.get("entries", ()))
    write_json(scratch / _OWNER, {"kind": kind, "entries": sorted(entries)})
    shutil.rmtree(folder / _INCOMING, ignore_errors=True)
    shutil.copytree(scratch, folder / _INCOMING)
    (folder / _INCOMING).rename(folder / _COMMITTED)
    settle(folder)


def _owner(folder: Path) -> dict[str, Any]:
    try:
        return dict(json.loads((folder / _OWNER).read_bytes()))
    except OSError, ValueError, TypeError:
        return {}


def _remove(entry: Path) -> None:
    if entry.is_dir() and not entry.is_symlink():
        shutil.rmtree(entry)
    else:
        entry.unlink(missing_ok=True)


def _unwritable(folder: Path, error: OSError) -> InputError:
    cause = error.strerror or "the copy failed, perhaps for lack of space"
    return InputError(f"Can't write to {folder}: {cause}. Choose another -o.")
