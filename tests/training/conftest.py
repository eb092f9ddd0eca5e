from contextlib import contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

import mobileflower
from mobileflower.models.architectures.catalogue import build, default_preprocessing
from mobileflower.models.classifier import normalised
from mobileflower.training.resuming import Checkpoints
from tests.support import draw_flower

STORED_RUN = Path(__file__).parents[1] / "stored/run-1"
TINY = "timm:test_efficientnet"


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MOBILEFLOWER_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """Options for a tiny backbone, pretrained in a second on other drawn flowers."""
    torch.manual_seed(0)
    module, preprocessing = build(TINY, 7).train(), replace(default_preprocessing(TINY), size=32)
    pixels = np.stack([preprocessing.fit(draw_flower(n % 3, 10_000 + n)) for n in range(48)])
    inputs, labels = normalised(torch.tensor(pixels), preprocessing), torch.arange(48) % 3
    optimiser = torch.optim.Adam(module.parameters(), 0.005)
    for _ in range(25):
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(module(inputs), labels).backward()
        optimiser.step()
    torch.optim.swa_utils.update_bn([inputs], module)
    weights = tmp_path_factory.mktemp("weights") / "tiny.safetensors"
    save_file(module.state_dict(), weights)
    return {"arch": TINY, "weights": weights, "size": 32}


@pytest.fixture(scope="session")
def head_run(tmp_path_factory, photo_folder, tiny):
    return mobileflower.train(photo_folder, tmp_path_factory.mktemp("head"), recipe="head", **tiny)


@pytest.fixture
def no_plots(monkeypatch):
    """Drawing the curves takes longer than training the tiny model."""
    monkeypatch.setattr("mobileflower.api.train.draw_curves", lambda history, path: None)


@pytest.fixture
def killed_after():
    """A context in which training is interrupted once it has saved so many checkpoints."""

    @contextmanager
    def killing(saves, expected=True):
        save, left = Checkpoints.save, iter(range(saves - 1))

        def save_then_die(*arguments):
            save(*arguments)
            if next(left, None) is None:
                if not expected:
                    pytest.fail("Finished work was done again.")
                raise KeyboardInterrupt

        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(Checkpoints, "save", save_then_die)
            with pytest.raises(KeyboardInterrupt) if expected else nullcontext():
                yield

    return killing
