import pytest
import torch
from hypothesis import settings

import mobileflower
from tests import support

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def seeded_torch():
    """Random weights don't depend on which test ran before."""
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def photo_folder(tmp_path_factory):
    """Class folders with 30 drawn photos each. Don't change it."""
    return support.draw_class_folders(tmp_path_factory.mktemp("photos") / "flowers", 30)


@pytest.fixture(scope="session")
def tiny_module():
    return support.tiny_module()


@pytest.fixture(scope="session")
def export_folder(tmp_path_factory, tiny_module, photo_folder):
    """The tiny model as an int8 .tflite at 32 pixels. Copy it before changing it."""
    out = tmp_path_factory.mktemp("export") / "out"
    mobileflower.export(tiny_module, targets=["tflite"], calibration=photo_folder, size=32, out=out)
    return out
