"""The installed product, away from the checkout."""

import json
import os
import site
import subprocess
import sys
from pathlib import Path

import pytest

from tests import support

CHECKOUT = Path(__file__).parent.parent


def test_help_imports_nothing_heavy():
    script = "import sys; from mobileflower.cli.main import main; "
    script += "main(['--help'], standalone_mode=False); print(*sys.modules, file=sys.stderr)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "export" in loaded.stdout
    assert not {"numpy", "torch", "PIL", "rich"} & set(loaded.stderr.split())


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_install_runs_the_main_job_from_another_folder(source, tmp_path):
    pip = [sys.executable, "-m", "pip", "--quiet"]
    if source == "wheel":
        subprocess.run(["git", "clone", "--quiet", CHECKOUT, tmp_path / "clone"], check=True)
        subprocess.run([*pip, "wheel", "--no-deps", "-w", tmp_path, tmp_path / "clone"], check=True)
        [requirement] = tmp_path.glob("*.whl")
    else:
        requirement = f"git+{CHECKOUT.as_uri()}"
    installed = tmp_path / "installed"
    subprocess.run([*pip, "install", "--no-deps", "--target", installed, requirement], check=True)

    def run(*arguments):
        # Without `site`, the dependencies can be found but the editable checkout can't.
        path = os.pathsep.join([str(installed), *site.getsitepackages()])
        done = subprocess.run(
            [sys.executable, "-S", "-m", "mobileflower", *arguments, "--json"],
            cwd=tmp_path,
            env=os.environ | {"PYTHONPATH": path},
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0 and "warn" not in done.stderr.lower(), done.stderr
        return json.loads(done.stdout)

    support.draw_flower(0, 0).save(tmp_path / "photo.jpg")
    assert len(run("export", "--target", "tflite")["labels"]) == 102
    assert run("verify", "out")["verdict"] == "inconclusive"
    assert len(run("predict", "out/model.tflite", "photo.jpg")[0]["top"]) == 5
    for name in subprocess.check_output(
        ["git", "ls-tree", "-r", "--name-only", "HEAD"], cwd=CHECKOUT, text=True
    ).split():
        package, _, inside = name.partition("/")
        if package in ("mobileflower", "android_assets", "calibration"):
            folder = package if package == "mobileflower" else f"mobileflower_{package}"
            assert (installed / folder / inside).is_file()
