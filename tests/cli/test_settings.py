import json
import shlex
import shutil
from pathlib import Path

import pytest
import torch

import mobileflower
from mobileflower.data.layouts.datasets import open_dataset
from mobileflower.data.photos.decoding import load_pixels
from mobileflower.models.classifier import normalised
from mobileflower.models.runs import load_run, save_run
from tests import support
from tests.android import projects
from tests.support import assert_one_line_error, cli
from tests.test_docs import ROOT, blocks

SETTINGS = Path("mobileflower.toml")


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def export_arguments(*words):
    """What `export` is called with."""
    called = {}

    def stop(**arguments):
        called.update(arguments)
        raise mobileflower.InputError("Stopped.")

    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(vars(mobileflower), "export", stop)
        assert_one_line_error(cli("export", *words), 2, "Stopped")
    return called


def test_the_file_gives_defaults_and_the_command_line_wins():
    SETTINGS.write_bytes(
        b'\xef\xbb\xbf[export]\r\ntarget = "onnx"\r\nmin_accuracy = 90\r\nstrict = true\r\n'
        b"size = 96\r\nmean = [0.5, 0.5, 0]\r\nmax-drop = 2\r\n[predict]\r\ntop = 1\r\n"
    )
    wanted = {"targets": ("onnx",), "min_accuracy": 90, "strict": True, "size": 96}
    wanted |= {"mean": (0.5, 0.5, 0), "max_drop": 0.5}
    assert export_arguments("--max-drop", 0.5).items() >= wanted.items()


@pytest.mark.parametrize(
    ("text", "phrase"),
    [
        ("[exprot]", "Did you mean export?"),
        ("[export]\nmin-acuracy = 90", "Did you mean min-accuracy?"),
        ("[export]\nmax-drop = 1\nmax_drop = 2", "twice"),
        ("strict = true", "outside a command's table"),
        ("[train]\nepochs = 2.5", "epochs under [train]"),
        ("[export]\nmax-drop = true", "max-drop under [export]"),
        ('[export]\ntarget = ["tflite", "pte"]', "'pte' is not one of"),
        ('[export]\nout = ["a", "b"]', "takes 1 value"),
        ("[export]\nmean = 0.5", "takes 3 values"),
        ('[export]\nout = ""', "it is empty"),
        ("[export.out]", "takes no table"),
        ("[export]\nout = out", "line 2"),
        ('[export]\ndata = "photos\\test"', "write it with /"),
    ],
)
def test_a_slip_gets_one_line_whichever_command_runs(text, phrase):
    SETTINGS.write_text(text)
    result = cli("doctor", "--json")
    assert_one_line_error(result, 2, "mobileflower.toml", phrase)
    assert phrase in json.loads(result.stdout)["error"]
    assert cli("doctor", "--help").exit_code == 0


def test_the_ci_recipe_ships_a_good_model_and_stops_a_bad_one(tiny_module, photo_folder):
    page = ROOT / "docs/ci.md"
    SETTINGS.write_text(blocks(page, ("toml",))[0])
    script = [shlex.split(line, comments=True) for line in blocks(page, ("sh",))[0].splitlines()]
    steps = [words[1:] for words in script if words[:1] == ["mobileflower"]]

    run = load_run(ROOT / "tests/stored/run-1")
    fit(run.module, photo_folder, run.preprocessing)
    save_run(run, Path("run"))
    support.draw_class_folders(Path("test_photos"), 100, first_seed=500)
    mobileflower.export(tiny_module, calibration=photo_folder, size=32, out="shipped")
    projects.write(Path("android"), projects.KOTLIN_CATALOGUE)
    for step in steps:
        result = cli(*step)
        assert result.exit_code == 0, result.output
    (bundled,) = Path("android").rglob("*.tflite")
    assert bundled.read_bytes() == Path("out/model.tflite").read_bytes()

    for photo in sorted(Path("test_photos/poppy").iterdir())[:50]:
        shutil.move(photo, f"test_photos/buttercup/poppy{photo.name}")
    assert_one_line_error(cli(*steps[0]), 1, "--min-accuracy")


def fit(module, folder, preprocessing):
    photos = open_dataset(folder).everything
    inputs = normalised(torch.tensor(load_pixels(photos.photos, preprocessing)), preprocessing)
    optimiser = torch.optim.Adam(module.train().parameters(), 0.003)
    for _ in range(40):
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(module(inputs), torch.tensor(photos.labels)).backward()
        optimiser.step()
    module.eval()
