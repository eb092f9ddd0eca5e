import io
import os
import random
import shutil
import tarfile
import zipfile

import pytest

from mobileflower.data import limits
from mobileflower.data.layouts.arguments import gather
from mobileflower.data.layouts.datasets import open_dataset
from mobileflower.errors import InputError

FILES = {"rosé/1.jpg": b"one", "tulip/2.jpg": b"two"}


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("MOBILEFLOWER_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def packed(path, files):
    """A value is a file's bytes or, in a tar, a link's target."""
    if path.suffix == ".zip":
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, content in files.items():
                archive.writestr(name, content)
        return path
    with tarfile.open(
        path, "w:" + path.suffix[1:].removeprefix("tar").removeprefix("t")
    ) as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            if isinstance(content, str):
                member.type, member.linkname = tarfile.SYMTYPE, content
                archive.addfile(member)
            else:
                member.size = len(content)
                archive.addfile(member, io.BytesIO(content))
    return path


def contents(archive):
    photos = open_dataset(archive).everything
    return {photo.read(): photos.classes[photo.label] for photo in photos.photos}


@pytest.mark.parametrize("suffix", ["zip", "tar", "tgz", "tar.bz2", "tar.xz", "tar.zst"])
def test_an_archive_is_its_folder(tmp_path, suffix):
    archive = packed(tmp_path / f"set.{suffix}", {f"set/{n}": c for n, c in FILES.items()})
    assert contents(archive) == {b"one": "rosé", b"two": "tulip"}
    assert open_dataset(archive).name == "set"
    assert len(gather(archive)[0]) == 2


def test_zips_from_windows_and_macos_have_the_right_names(tmp_path):
    archive = packed(tmp_path / "a.zip", {"rosXX\\1.jpg": b"one", "tulip\\2.jpg": b"two", "/": b""})
    archive.write_bytes(archive.read_bytes().replace(b"XX", "é".encode()))
    assert contents(archive) == {b"one": "rosé", b"two": "tulip"}


def test_kaggles_archives_within_an_archive_are_unpacked(tmp_path):
    inner = {
        "train.zip": {"train/1.jpg": b"one", "train/2.jpg": b"two"},
        "train.csv.zip": {"train.csv": b"id,label\n1.jpg,a\n2.jpg,b"},
    }
    files = {name: packed(tmp_path / name, held).read_bytes() for name, held in inner.items()}
    assert contents(packed(tmp_path / "contest.zip", files)) == {b"one": "a", b"two": "b"}


def test_it_is_unpacked_once_and_again_when_it_changes(tmp_path, cache):
    archive = packed(tmp_path / "a.zip", FILES)
    open_dataset(archive).everything.photos[0].path.write_bytes(b"kept")
    assert b"kept" in contents(archive)
    os.utime(packed(archive, {"a/3.jpg": b"3", "b/4.jpg": b"4"}), (1, 1))
    assert contents(archive) == {b"3": "a", b"4": "b"}
    assert len(list(cache.rglob("*.jpg"))) == 2


@pytest.mark.parametrize("suffix", ["zip", "tar"])
def test_an_entry_that_leads_outside_is_refused(tmp_path, suffix):
    entries = [{"../" * 6 + "out.jpg": b""}, {str(tmp_path / "out.jpg"): b""}]
    entries += [{"link": str(tmp_path), "link/out.jpg": b""}] * (suffix == "tar")
    for entry in entries:
        with pytest.raises(InputError, match="leads outside"):
            open_dataset(packed(tmp_path / f"a.{suffix}", FILES | entry))
        assert not list(tmp_path.rglob("*.jpg"))


@pytest.mark.parametrize("suffix", ["zip", "tgz"])
def test_limits_are_checked_and_nothing_is_left(tmp_path, cache, monkeypatch, suffix):
    archive = packed(tmp_path / f"a.{suffix}", FILES | {"tulip/big.jpg": bytes(10**6)})
    with monkeypatch.context() as patch, pytest.raises(InputError, match="limit of 2 files"):
        patch.setattr(limits, "MAX_ARCHIVE_ENTRIES", 2)
        open_dataset(archive)
    with monkeypatch.context() as patch, pytest.raises(InputError, match="no room"):
        patch.setattr(shutil, "disk_usage", lambda _: type("Usage", (), {"free": 9}))
        open_dataset(archive)
    monkeypatch.setattr(limits, "ANY_ARCHIVE_BYTES", 1000)
    with pytest.raises(InputError, match="GB unpacked"):
        open_dataset(archive)
    assert not list(cache.rglob("*.jpg"))


@pytest.mark.parametrize("suffix", ["zip", "tar", "tgz", "tar.xz"])
def test_a_cut_archive_is_refused(tmp_path, suffix):
    files = {f"{n % 2}/{n}.jpg": random.Random(n).randbytes(512) for n in range(4)}
    archive = packed(tmp_path / f"a.{suffix}", files)
    whole = archive.read_bytes()
    for kept in (0, 100, 1024, 2048):
        archive.write_bytes(whole[:kept])
        with pytest.raises(InputError, match="cut short"):
            open_dataset(archive)
