"""Zip and tar archives, unpacked once into the cache: within limits, and never outside it."""

import hashlib
import lzma
import re
import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from compression import zstd
from contextlib import suppress
from pathlib import Path, PureWindowsPath

from filelock import FileLock

from mobileflower import progress
from mobileflower.data import limits
from mobileflower.data.labels.text import TABLE_SUFFIXES
from mobileflower.data.photos.listing import list_folder, walk
from mobileflower.errors import InputError
from mobileflower.folders import cache_folder, replacing

_SUFFIX = re.compile(r"\.(zip|tgz|tbz2|txz|tar(\.(gz|bz2|xz|zst))?)$", re.IGNORECASE)
_DAMAGE = (zipfile.BadZipFile, tarfile.TarError, zlib.error, lzma.LZMAError, zstd.ZstdError)
_UTF8_NAMES, _ENCRYPTED = 0x800, 0x1


def is_archive(path: Path) -> bool:
    return _SUFFIX.search(path.name) is not None and path.is_file()


def unpacked(archive: Path) -> Path:
    """A folder with the archive's name and contents. It appears whole or not at all."""
    facts, key = archive.stat(), hashlib.sha256(bytes(archive.resolve())).hexdigest()[:16]
    home = cache_folder("archives") / key
    name = _SUFFIX.sub("", archive.name).strip(".") or "archive"
    folder = home / f"{facts.st_size}-{facts.st_mtime_ns}" / name
    with FileLock(cache_folder("locks") / key):
        if not folder.is_dir():
            shutil.rmtree(home, ignore_errors=True)  # An earlier version of this archive.
            progress.note(f"Unpacking {archive} to {folder}")
            with replacing(folder) as draft:
                unpack(archive, draft)
    return folder


def unpack(archive: Path, folder: Path) -> None:
    folder.mkdir(exist_ok=True)
    budget = _Budget(archive, folder)
    try:
        _extract(archive, folder, budget)
        # Kaggle's download may hold only further archives, such as train.zip and train.csv.zip.
        if not any(listing.photos or listing.records for _, listing in walk(list_folder(folder))):
            for inner in list(filter(is_archive, [*folder.glob("*"), *folder.glob("*/*")])):
                place = inner.with_name(_SUFFIX.sub("", inner.name).strip(".") or "archive")
                _extract(inner, inner.parent if place.suffix in TABLE_SUFFIXES else place, budget)
                inner.unlink()
    except tarfile.FilterError as error:
        raise _unsafe(archive, error.tarinfo.name) from error
    except (*_DAMAGE, OSError, EOFError, KeyError, ValueError, NotImplementedError) as error:
        if isinstance(error, OSError) and error.strerror:
            cause = error.strerror.lower()
        else:
            cause = "it is cut short, damaged or of a kind that Python can't read"
        raise InputError(
            f"Can't unpack {archive}: {cause}. Download it again, or unpack it yourself."
        ) from error


class _Budget:
    """Counts each entry from its header, before it is written."""

    def __init__(self, archive: Path, folder: Path) -> None:
        self.archive, self._entries, self._bytes = archive, 0, 0
        expanded = max(limits.MAX_EXPANSION * archive.stat().st_size, limits.ANY_ARCHIVE_BYTES)
        self._most = min(expanded, limits.MAX_ARCHIVE_BYTES)
        self._free = shutil.disk_usage(folder).free

    def take(self, name: str, size: int) -> None:
        # Windows's rules are the stricter: both slashes divide, and a drive is a root too.
        path = PureWindowsPath(name)
        if path.anchor or ".." in path.parts:
            raise _unsafe(self.archive, name)
        self._entries += 1
        self._bytes += size
        if self._entries > limits.MAX_ARCHIVE_ENTRIES:
            raise self._past(f"{limits.MAX_ARCHIVE_ENTRIES:,} files")
        if self._bytes > self._most:
            raise self._past(f"{self._most / 2**30:,.1f} GB unpacked, for an archive of its size")
        if self._bytes > self._free:
            raise InputError(
                f"The cache's disk has no room to unpack {self.archive}. "
                "Set MOBILEFLOWER_CACHE to a folder on a larger one."
            )

    def _past(self, limit: str) -> InputError:
        return InputError(
            f"{self.archive} is past the limit of {limit}. If you trust it, unpack it yourself."
        )


def _extract(archive: Path, folder: Path, budget: _Budget) -> None:
    if archive.suffix.lower() == ".zip":
        _extract_zip(archive, folder, budget)
        return
    with tarfile.open(archive) as packed:
        packed.extractall(folder, _counted(packed, budget), filter="data")
        # A plain tar that was cut between two files just ends. A whole one ends in empty blocks.
        assert packed.fileobj is not None
        packed.fileobj.seek(packed.offset)
        if packed.fileobj.read(2**20)[: tarfile.BLOCKSIZE] != bytes(tarfile.BLOCKSIZE):
            raise EOFError


def _counted(packed: tarfile.TarFile, budget: _Budget) -> Iterator[tarfile.TarInfo]:
    for member in packed:
        budget.take(member.name, member.size)
        yield member


def _extract_zip(archive: Path, folder: Path, budget: _Budget) -> None:
    with zipfile.ZipFile(archive) as packed:
        for member in packed.infolist():
            if member.flag_bits & _ENCRYPTED:
                raise InputError(f"{budget.archive} needs a password. Unpack it yourself.")
            if not member.flag_bits & _UTF8_NAMES:
                with suppress(UnicodeError):  # macOS and Linux write UTF-8 without saying so.
                    member.filename = member.filename.encode("cp437").decode()
            member.filename = member.filename.replace("\\", "/")
            # Dropbox's archives begin with an entry named "/".
            budget.take(member.filename.rstrip("/"), member.file_size)
        packed.extractall(folder, packed.infolist())


def _unsafe(archive: Path, name: str) -> InputError:
    return InputError(
        f"{archive} holds {name!r}, which leads outside it or isn't a plain file. "
        "Pack the photos again without it."
    )
