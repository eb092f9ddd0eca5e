"""Resuming, several processes and mixed precision."""

import json
import subprocess
import sys
from contextlib import nullcontext

import pytest
import torch
from safetensors.torch import load_file

import mobileflower
from mobileflower import InputError
from mobileflower.training.hardware import Hardware
from mobileflower.training.resuming import Checkpoints

pytestmark = pytest.mark.usefixtures("no_plots")


@pytest.mark.parametrize(("recipe", "saves"), [("finetune", 4), ("distill", 1)])
def test_resuming_gives_the_uninterrupted_bytes(
    recipe, saves, head_run, photo_folder, tiny, tmp_path, killed_after
):
    teacher = head_run.run if recipe == "distill" else None
    options = {"recipe": recipe, "epochs": 2, "teacher": teacher, **tiny}
    mobileflower.train(photo_folder, tmp_path / "whole", **options)
    with killed_after(saves):
        mobileflower.train(photo_folder, tmp_path / "cut", **options)

    with pytest.raises(InputError, match="Pass --resume"):
        mobileflower.train(photo_folder, tmp_path / "cut", **options)
    with pytest.raises(InputError, match="had other options"):
        mobileflower.train(photo_folder, tmp_path / "cut", resume=True, batch=8, **options)
    with killed_after(2, expected=False):
        mobileflower.train(photo_folder, tmp_path / "cut", resume=True, **options)
    for name in ("model.safetensors", "training.json"):
        assert (tmp_path / "cut" / name).read_bytes() == (tmp_path / "whole" / name).read_bytes()
    assert not (tmp_path / "cut/.unfinished").exists()


def test_a_kill_leaves_the_earlier_run_whole(photo_folder, tiny, tmp_path, killed_after):
    mobileflower.train(photo_folder, tmp_path, recipe="full", epochs=1, **tiny)
    earlier = (tmp_path / "model.safetensors").read_bytes()
    with killed_after(1):
        mobileflower.train(photo_folder, tmp_path, recipe="full", epochs=2, overwrite=True, **tiny)
    assert (tmp_path / "model.safetensors").read_bytes() == earlier


def test_a_damaged_checkpoint_is_named(tmp_path):
    checkpoints = Checkpoints(tmp_path, {}, Hardware(torch.device("cpu")))
    checkpoints.save("phase", {"weights": torch.ones(100)})
    file = tmp_path / ".unfinished/phase.pt"
    file.write_bytes(file.read_bytes()[:200])
    with pytest.raises(InputError, match=r"phase\.pt is damaged"):
        checkpoints.load("phase")


def test_mixed_precision_trains(photo_folder, tiny, tmp_path, monkeypatch):
    mixed = Hardware(torch.device("cpu"), mixed_precision=True)
    monkeypatch.setattr("mobileflower.api.train.best_hardware", lambda: nullcontext(mixed))
    result = mobileflower.train(photo_folder, tmp_path, recipe="full", epochs=3, batch=16, **tiny)
    assert result.history[-1].loss < result.history[0].loss
    assert load_file(tmp_path / "model.safetensors")["conv_stem.weight"].dtype == torch.float32


@pytest.mark.slow
def test_two_processes_under_torchrun(head_run, photo_folder, tiny, tmp_path):
    options = [word for name, value in tiny.items() for word in (f"--{name}", str(value))]
    launch = ["torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    command = ["-m", "mobileflower", "train", photo_folder, "--teacher", head_run.run, *options]
    finished = subprocess.run(
        [
            sys.executable,
            "-m",
            *launch,
            "--nproc-per-node=2",
            *command,
            "--epochs=6",
            "--json",
            "-o",
            tmp_path,
        ],
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert finished.returncode == 0, finished.stderr
    result = json.loads(finished.stdout)
    assert "in 2 processes" in finished.stderr
    assert result["validation"]["distilled"]["top1"] >= 75
    assert (tmp_path / "model.safetensors").exists()
