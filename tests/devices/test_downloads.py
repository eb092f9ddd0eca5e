import functools
import threading
import zipfile
from dataclasses import replace
from http.server import HTTPServer, SimpleHTTPRequestHandler
from importlib import resources

import pytest

from mobileflower import MissingError
from mobileflower.devices.runners import android_binaries, linux_libraries
from mobileflower.devices.timing.figures import DeviceInfo
from mobileflower.folders import file_digest

ARM_PROGRAM = resources.files("mobileflower_android_assets") / "runners/arm64-v8a/tflite-runner"


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    """A folder that is served on loopback as every mirror, with an empty cache."""
    folder = tmp_path / "mirror"
    folder.mkdir()
    handler = functools.partial(SimpleHTTPRequestHandler, directory=folder)
    with HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        for variable in ("LITERT_BINARIES", "CONDA_FORGE", "MAVEN"):
            monkeypatch.setenv(f"MOBILEFLOWER_{variable}", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("MOBILEFLOWER_CACHE", str(tmp_path / "cache"))
        yield folder
        server.shutdown()


def serve(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)


def test_benchmark_model_is_fetched_once_and_only_whole(mirror):
    served, whole = mirror / "2.5.1/android_arm64/benchmark_model", ARM_PROGRAM.read_bytes()
    with pytest.raises(MissingError, match="Couldn't download"):
        android_binaries.download("benchmark_model")
    for wrong in (whole[:-1], b"<html>Sign in to this network</html>", b""):
        serve(served, wrong)
        with pytest.raises(MissingError, match="other than a whole ARM program"):
            android_binaries.download("benchmark_model")
    serve(served, whole)
    assert android_binaries.download("benchmark_model").read_bytes() == whole
    served.unlink()
    assert android_binaries.download("benchmark_model").read_bytes() == whole


def test_qualcomms_libraries_need_no_sdk_and_their_pinned_hash(mirror, monkeypatch):
    phone = DeviceInfo("phone", "Rig", "arm64-v8a", 8, "Snapdragon 8 Gen 2 (SM8550)")
    version = android_binaries.QNN_VERSION
    served = mirror / f"com/qualcomm/qti/qnn-runtime/{version}/qnn-runtime-{version}.aar"
    served.parent.mkdir(parents=True)
    with zipfile.ZipFile(served, "w") as archive:
        for part in ("System", "Htp", "HtpPrepare", "HtpV73Stub", "HtpV73Skel", "HtpV75Skel"):
            archive.writestr(f"jni/arm64-v8a/libQnn{part}.so", part)
    with pytest.raises(MissingError, match="pinned hash"):
        android_binaries.qnn_libraries(phone)

    monkeypatch.setattr(android_binaries, "QNN_SHA256", file_digest(served))
    files = android_binaries.qnn_libraries(phone)
    assert len(files) == 5 and files["libQnnHtpV73Skel.so"].read_text() == "HtpV73Skel"
    served.unlink()
    assert android_binaries.qnn_libraries(phone) == files


def test_a_library_is_used_only_with_its_pinned_hash(mirror, tmp_path):
    package = linux_libraries.GLIBC
    with pytest.raises(MissingError, match="MOBILEFLOWER_CONDA_FORGE"):
        linux_libraries.libraries_of(package)
    serve(mirror / f"noarch/{package.name}-{package.version}.conda", b"something else")
    with pytest.raises(MissingError, match="pinned hash"):
        linux_libraries.libraries_of(package)
    assert not [file for file in (tmp_path / "cache/arm64").rglob("*") if file.is_file()]


def test_a_wheel_that_pip_cannot_find_is_one_line(tmp_path, monkeypatch):
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    with pytest.raises(MissingError, match="pip couldn't download executorch"):
        replace(linux_libraries.WHEELS["executorch"], version="0").download(tmp_path)
