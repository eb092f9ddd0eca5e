"""Keras files and SavedModels, through TensorFlow's real converter."""

import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

from mobileflower.data.photos.preprocessing import Preprocessing
from mobileflower.models.opening import open_model
from tests import networks, support
from tests.importers import files

PIXELS = networks.drawn_pixels(3, 0, Preprocessing(32, width=40))


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("keras")
    python = sys.executable if find_spec("tensorflow") else str(files.tensorflow_python())
    np.save(folder / "pixels.npy", PIXELS)
    subprocess.run([python, Path(__file__).with_name("make_keras_files.py"), folder], check=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "executable", python)
        patch.setenv("MOBILEFLOWER_CACHE", str(folder / "cache"))
        yield folder


@pytest.mark.skipif(bool(find_spec("tensorflow")), reason="the extra is installed")
def test_without_tensorflow_it_names_the_extra(photo_folder, tmp_path):
    (tmp_path / "keras_model.h5").write_bytes(b"\x89HDF")
    result = support.cli("predict", tmp_path / "keras_model.h5", photo_folder)
    support.assert_one_line_error(result, 3, "mobileflower[keras]")


@pytest.mark.slow
@pytest.mark.parametrize("name", ["old.h5", "new.keras", "served"])
def test_each_kind_of_file_gives_kerass_answers(saved, name):
    model = open_model(saved / name, size=(32, 40))
    np.testing.assert_allclose(
        model.probabilities(PIXELS), np.load(saved / f"{name}.npy"), atol=1e-4
    )
    assert model.ending == ("sigmoid" if name == "new.keras" else "softmax")
    files.assert_graph_agrees(model)


@pytest.mark.slow
def test_unfit_files_get_one_line_and_run_no_code(saved, photo_folder):
    for name in ("old.h5", "new.keras"):
        (saved / f"half_{name}").write_bytes((saved / name).read_bytes()[:3000])
    causes = {"lambda.h5": "Lambda", "lambda.keras": "Lambda", "weights.h5": "only weights"}
    for name, cause in (
        causes | {"half_old.h5": "cut short", "half_new.keras": "cut short"}
    ).items():
        result = support.cli("predict", saved / name, photo_folder)
        support.assert_one_line_error(result, 2, name, cause)
    assert not (saved / "ran").exists()
