import json
import shutil
import tempfile
from pathlib import Path

import pytest

import mobileflower
from tests.support import cli


@pytest.fixture(autouse=True)
def no_outside_phones(monkeypatch):
    """Keep these tests away from the developer's own adb, and from other servers."""
    from mobileflower.devices.adb import client as adb

    for name in (
        "ANDROID_HOME",
        "ANDROID_SDK_ROOT",
        "ANDROID_SERIAL",
        "QAIRT_SDK_ROOT",
        "QNN_SDK_ROOT",
    ):
        monkeypatch.delenv(name, raising=False)
    which = shutil.which

    def which_but_not_adb(name, **where):
        return None if name == "adb" and not where.get("path") else which(name, **where)

    monkeypatch.setattr(shutil, "which", which_but_not_adb)
    monkeypatch.setattr(adb, "_USUAL_SDKS", ())
    for mirror in ("MOBILEFLOWER_LITERT_BINARIES", "MOBILEFLOWER_MAVEN"):
        monkeypatch.setenv(mirror, "file:///nowhere")


@pytest.fixture(scope="session")
def running_rig():
    from tests.devices.rig import Rig

    # Not under pytest's folder, whose path can be too long for a socket.
    with tempfile.TemporaryDirectory(prefix="rig-") as folder:
        rig = Rig(Path(folder))
        yield rig
        rig.close()


@pytest.fixture
def rig(running_rig, no_outside_phones, monkeypatch):
    monkeypatch.setenv("ANDROID_HOME", str(running_rig.sdk))
    yield running_rig
    running_rig.unplug_all()


@pytest.fixture
def phone(rig):
    return rig.plug()


@pytest.fixture(scope="session")
def tflite(export_folder):
    return export_folder / "model.tflite"


@pytest.fixture(scope="session")
def both_formats(tmp_path_factory, tiny_module, photo_folder):
    out = tmp_path_factory.mktemp("both") / "out"
    targets = ["tflite", "executorch"]
    mobileflower.export(tiny_module, targets=targets, calibration=photo_folder, size=32, out=out)
    return out


@pytest.fixture(scope="session")
def quick_bench():
    """`bench --json` with few runs on one thread; gives the measurements."""

    def run(*arguments):
        result = cli("bench", *arguments, "--threads", 1, "--runs", 5, "--json")
        assert result.exit_code == 0, result.output
        return json.loads(result.stdout)["measurements"]

    return run
