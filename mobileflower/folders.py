"""Writing a result folder so that nothing else in it is ever lost.

A record in the folder lists the files that mobileflower wrote, and only those are replaced or
removed. New files are copied into a hidden folder inside the target. One rename commits them, and
they are then moved into place. `settle` finishes a commit that a kill cut short. The folder may be
the working directory or a mount point.
"""

import hashlib
import json
import os
import re
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path, PurePosixPath
from typing import Any

from platformdirs import user_cache_path

from mobileflower.errors import InputError

_RECORD = ".mobileflower"
_INCOMING, _COMMITTED = ".mobileflower-incoming", ".mobileflower-committed"
_CLAIM, _SETTLING = ".mobileflower-claim", ".mobileflower-settling"
# A record of format version 1 names whole subfolders, in which these were the names written.
_VERSION_1_NAMES = re.compile(r"\d{5}\.jpg|(photos|seen|report)\.json|report\.html|float\.\w+")


def cache_folder(name: str) -> Path:
    """Where downloads and other things that can be made again are kept."""
    home = Path(os.environ.get("MOBILEFLOWER_CACHE") or user_cache_path("mobileflower"))
    (folder := home.expanduser() / name).mkdir(parents=True, exist_ok=True)
    return folder


@contextmanager
def claiming(
    folder: Path,
    kind: str,
    *,
    replace: bool,
    overwrite: bool = False,
    writes: Iterable[str] = (),
    inputs: Iterable[object] = (),
) -> Iterator[None]:
    """Hold `folder` for one command, or refuse it before any work.

    `replace` allows an earlier result of the same kind, and `overwrite` any other files too.
    `writes` names the entries that the result will have. `inputs` are the command's arguments:
    those that are paths must outlast it.
    """
    from filelock import Timeout

    with ExitStack() as held:
        try:
            held.enter_context(_made_if_needed(folder))
            held.enter_context(_locked(folder / _CLAIM, timeout=0))
            settle(folder)
            occupied = any(not entry.name.startswith(".") for entry in folder.iterdir())
        except Timeout:
            raise InputError(
                f"Another command is writing to {folder}. Wait for it, or choose another -o."
            ) from None
        except OSError as error:
            raise _unwritable(folder, error) from error
        results = _results(folder)
        if occupied and not overwrite and not (replace and kind in results):
            holds = f"an earlier {next(reversed(results))}" if results else "other files"
            raise InputError(f"{folder} holds {holds}. Choose another -o, or pass --overwrite.")
        ours = results.get(kind, set())
        _refuse_inputs(folder, ours, inputs)
        entries = {PurePosixPath(name).parts[0] for name in ours}
        _refuse_others(folder, kind, set(writes) - entries)
        yield


@contextmanager
def publishing(folder: Path, kind: str, *, keep_earlier: bool = False) -> Iterator[Path]:
    """Yield a scratch folder whose files, on success, replace the earlier result in `folder`.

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


def settle(folder: Path) -> None:
    """Finish a commit that was interrupted. Readers call this first."""
    committed = folder / _COMMITTED
    if not committed.is_dir():
        return
    with _locked(folder / _SETTLING):
        if (committed / _RECORD).exists():
            _move_into_place(committed, folder)
        shutil.rmtree(committed, ignore_errors=True)


def written_files(folder: Path, kind: str | None = None) -> set[str]:
    """The files that mobileflower wrote in `folder`, relative to it, for one `kind` or for any."""
    return set().union(*(held for name, held in _results(folder).items() if kind in (None, name)))


def file_digest(file: Path) -> str:
    with file.open("rb") as opened:
        return hashlib.file_digest(opened, "sha256").hexdigest()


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
    results, files = _results(folder), _files_under(scratch, scratch)
    earlier = results.pop(kind, set())
    _refuse_others(folder, kind, files - earlier)
    if keep_earlier:
        files |= {name for name in earlier if not (scratch / PurePosixPath(name).parts[0]).exists()}
    record = {name: sorted(held) for name, held in (results | {kind: files}).items()}
    write_json(scratch / _RECORD, {"results": record})
    shutil.rmtree(folder / _INCOMING, ignore_errors=True)
    shutil.copytree(scratch, folder / _INCOMING)
    (folder / _INCOMING).rename(folder / _COMMITTED)
    settle(folder)


def _move_into_place(committed: Path, folder: Path) -> None:
    for name in written_files(folder) - written_files(committed):
        (folder / name).unlink(missing_ok=True)
        with suppress(OSError):
            for parent in PurePosixPath(name).parents[:-1]:
                (folder / parent).rmdir()
    # The record goes last: until then the earlier one says which files are stale.
    for name in sorted(_files_under(committed, committed), key=_RECORD.__eq__):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (committed / name).replace(folder / name)


def _results(folder: Path) -> dict[str, set[str]]:
    """The files that mobileflower wrote in `folder`, by kind of result, the latest kind last."""
    try:
        record = json.loads((folder / _RECORD).read_bytes())
        results = record.get("results") or {record["kind"]: _version_1(folder, record["entries"])}
        # A record is only a file, which a link or an edit could point anywhere.
        home = folder.resolve()
        return {
            kind: {name for name in names if (folder / name).parent.resolve().is_relative_to(home)}
            for kind, names in results.items()
        }
    except OSError, ValueError, TypeError, KeyError, AttributeError:
        return {}


def _version_1(folder: Path, entries: list[str]) -> set[str]:
    inner = (name for entry in entries for name in _files_under(folder / entry, folder))
    ours = {name for name in inner if _VERSION_1_NAMES.fullmatch(PurePosixPath(name).name)}
    return ours | {entry for entry in entries if not (folder / entry).is_dir()}


def _files_under(top: Path, base: Path) -> set[str]:
    return {
        (at / name).relative_to(base).as_posix() for at, _, names in top.walk() for name in names
    }


def _refuse_others(folder: Path, kind: str, names: set[str]) -> None:
    for path in (folder / name for name in sorted(names)):
        if path.exists(follow_symlinks=False):
            raise InputError(
                f"The {kind} would replace {path}, which isn't part of an earlier {kind}. Move it, "
                "or choose another -o."
            )


def _refuse_inputs(folder: Path, ours: set[str], inputs: Iterable[object]) -> None:
    home = folder.resolve()
    for given in (each for each in inputs if isinstance(each, str | Path)):
        path = Path(given).expanduser().resolve()
        if home in path.parents and any((home / name).is_relative_to(path) for name in ours):
            raise InputError(
                f"{given} is an input, and writing to {folder} would replace it. Choose another -o."
            )


@contextmanager
def _made_if_needed(folder: Path) -> Iterator[None]:
    """A command that writes nothing leaves no empty folder behind."""
    missing = [each for each in (folder, *folder.parents) if not each.exists()]
    folder.mkdir(parents=True, exist_ok=True)
    try:
        yield
    finally:
        with suppress(OSError):
            for each in missing:
                each.rmdir()


@contextmanager
def _locked(path: Path, timeout: float = -1) -> Iterator[None]:
    from filelock import FileLock

    with FileLock(path, timeout):
        try:
            yield
        finally:
            with suppress(OSError):  # Windows removes it on release instead.
                path.unlink()


def _unwritable(folder: Path, error: OSError) -> InputError:
    cause = error.strerror or "the copy failed, perhaps for lack of space"
    return InputError(f"Can't write to {folder}: {cause}. Choose another -o.")
