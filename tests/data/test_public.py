import hashlib
import tarfile
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest

from mobileflower.data.layouts.datasets import open_dataset
from mobileflower.data.layouts.public import PUBLIC_SETS, PublicSet
from mobileflower.errors import MissingError
from tests.support import CLASSES


@pytest.fixture
def archive(tmp_path, photo_folder, monkeypatch):
    """The file that a loopback server offers as flower_photos."""
    path = tmp_path / "served" / "photos.tgz"
    path.parent.mkdir()
    with tarfile.open(path, "w:gz") as packed:
        packed.add(photo_folder, "flower_photos")
    server = HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=path.parent))
    threading.Thread(target=server.serve_forever, args=(0.01,)).start()
    checksums = {path.name: hashlib.sha256(path.read_bytes()).hexdigest()}
    served = PublicSet(f"http://127.0.0.1:{server.server_port}/", checksums, 1)
    monkeypatch.setitem(PUBLIC_SETS, "flower_photos", served)
    monkeypatch.setenv("MOBILEFLOWER_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.chdir(tmp_path)
    yield path
    server.shutdown()
    server.server_close()


def test_a_named_set_is_downloaded_once(archive):
    first = open_dataset("flower_photos")
    archive.unlink()
    assert (first.name, first.classes, len(first.everything)) == ("flower_photos", CLASSES, 90)
    assert open_dataset("flower_photos") == first


def test_a_cut_download_is_refused_and_not_cached(archive):
    whole = archive.read_bytes()
    archive.write_bytes(whole[:-100])
    with pytest.raises(MissingError, match="doesn't match its checksum"):
        open_dataset("flower_photos")
    archive.write_bytes(whole)
    assert len(open_dataset("flower_photos").everything) == 90


def test_a_failed_download_says_how_to_do_without(archive):
    archive.unlink()
    with pytest.raises(MissingError, match=r"Can't download http://127.*download it yourself"):
        open_dataset("flower_photos")
