import json

import pytest

import mobileflower
from mobileflower import checkup as checks
from tests.support import assert_one_line_error, cli


@pytest.fixture(autouse=True)
def only_quick_imports(monkeypatch):
    monkeypatch.setattr(checks, "LOAD_TESTS", {"ai-edge-litert": "import ai_edge_litert"})


def test_missing_tools_get_remedies_and_do_not_fail(monkeypatch):
    monkeypatch.setenv("PATH", "")
    result = cli("doctor", "--json")
    assert result.exit_code == 0, result.output
    found = {check["name"]: check for check in json.loads(result.stdout)["checks"]}
    assert found["ai-edge-litert"]["ok"]
    assert "platform-tools" in found["adb"]["remedy"]
    assert "qemu-user" in found["QEMU"]["remedy"]
    assert "onnx2tf" in found


def test_each_kind_of_broken_package_fails(monkeypatch):
    requirements = ["numpy<1", "not-installed-here>=2", "click", "also-absent; extra == 'test'"]
    monkeypatch.setattr(checks.metadata, "requires", lambda name: requirements)
    monkeypatch.setattr(checks, "LOAD_TESTS", {"click": "import click.no_such_part"})
    result = cli("doctor")
    assert_one_line_error(result, 3, ": numpy, not-installed-here, click.")
    assert 'pip install "numpy<1"' in result.stdout


@pytest.mark.slow
def test_each_phone_is_described_or_diagnosed(rig):
    rig.plug()
    rig.plug(locked=True)
    ready, locked = (check for check in mobileflower.doctor().checks if check.name == "phone")
    assert ready.ok and "Snapdragon 8 Gen 3" in ready.found
    assert not locked.ok and "accept" in locked.remedy
