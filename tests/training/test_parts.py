"""The pieces that the recipes are made of."""

import copy

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from mobileflower.data.layouts.datasets import open_dataset
from mobileflower.data.photos.decoding import load_pixels
from mobileflower.data.photos.preprocessing import Preprocessing
from mobileflower.models.architectures.catalogue import build
from mobileflower.models.classifier import normalised
from mobileflower.training import features
from mobileflower.training.hardware import Hardware
from mobileflower.training.lessons import losses
from mobileflower.training.lessons.augmentation import Augmentation
from mobileflower.training.lessons.batchnorm import adopt_statistics
from mobileflower.training.loop import _steps
from mobileflower.training.plan import make_plan
from mobileflower.training.recipes import RECIPES, Phase

CPU = Hardware(torch.device("cpu"))


def test_adopted_statistics_keep_the_function_in_both_modes(tiny_module):
    module = copy.deepcopy(tiny_module)
    inputs = torch.randn(16, 3, 32, 32, generator=torch.Generator().manual_seed(0)) * 0.3 + 1
    with torch.no_grad():
        wanted = tiny_module(inputs)
        assert not torch.allclose(copy.deepcopy(module).train()(inputs), wanted, atol=0.5)
        adopt_statistics(module, inputs.split(4))
        torch.testing.assert_close(module.eval()(inputs), wanted, atol=1e-3, rtol=0)
        torch.testing.assert_close(module.train()(inputs), wanted, atol=1e-2, rtol=0)


def test_features_are_cached_by_photo_and_backbone(tiny_module, photo_folder, monkeypatch):
    module, preprocessing = copy.deepcopy(tiny_module), Preprocessing(32)
    photos, run = open_dataset(photo_folder).everything.photos[:11], []
    module.register_forward_hook(lambda *_: run.append(1))
    first = features.frozen_features(module, preprocessing, photos, CPU)
    with torch.no_grad():
        inputs = normalised(torch.tensor(load_pixels(photos, preprocessing)), preprocessing)
        torch.testing.assert_close(module[-1](first), tiny_module(inputs))
        module[-1].weight += 1
        again = features.frozen_features(module, preprocessing, photos[::-1], CPU)
        assert len(run) == 2
        assert torch.equal(again, first.flip(0))
        module[0][0].weight += 1
        assert not torch.equal(features.frozen_features(module, preprocessing, photos, CPU), first)


def test_twins_that_share_their_weights_have_their_own_features(photo_folder):
    photos = open_dataset(photo_folder).everything.photos[:2]
    plain, padded = (build(f"timm:{name}mobilenetv3_small_100", 3) for name in ("", "tf_"))
    padded.load_state_dict(plain.state_dict())
    ours, twins = (
        features.frozen_features(m, Preprocessing(32), photos, CPU) for m in (plain, padded)
    )
    assert not torch.equal(ours, twins)
    again = build("timm:mobilenetv3_small_100", 5)
    again.load_state_dict(
        {k: t for k, t in plain.state_dict().items() if "classifier" not in k}, False
    )
    assert features.backbone_digest(again) == features.backbone_digest(plain)


@given(st.integers(2, 200), st.integers(1, 64), st.integers(1, 4))
def test_processes_share_every_example_in_equal_steps(examples, batch, processes):
    def steps(rank):
        hardware = Hardware(CPU.device, rank=rank, processes=processes)
        return _steps(examples, Phase("", 1, 1, batch), 0, hardware, np.random.default_rng(0))

    rows = np.array([[step.rows for step in steps(rank)] for rank in range(processes)])
    assert set(rows.flat) == set(range(examples))
    assert rows.size - examples < rows[:, 0].size
    assert rows.shape[2] >= 2


@given(st.integers(0, 10_000))
def test_a_mixed_view_keeps_the_share_that_its_label_gets(seed):
    batch = np.stack([np.full((24, 24, 3), value, np.uint8) for value in (200, 0)])
    mixed, kept = Augmentation(mixup=0.2, cutmix=1).mixed(batch, np.random.default_rng(seed))
    assert mixed.mean((1, 2, 3)) == pytest.approx([200 * kept, 200 * (1 - kept)], abs=0.51)


@given(st.integers(0, 10_000), st.integers(16, 64), st.sampled_from(sorted(RECIPES)))
def test_a_view_depends_only_on_its_seed(seed, size, recipe):
    pixels = np.random.default_rng(0).integers(256, size=(48, 48, 3), dtype=np.uint8)
    view = RECIPES[recipe].augmentation.view
    first, second = (view(pixels, size, np.random.default_rng(seed)) for _ in range(2))
    assert first.shape == (size, size, 3)
    assert np.array_equal(first, second)


def test_rare_classes_weigh_more():
    labels = torch.tensor([0] * 16 + [1])
    weights = losses.class_weights(labels, 2)
    assert weights[1] / weights[0] == pytest.approx(4)
    assert weights[labels].mean() == pytest.approx(1)
    logits, targets = torch.zeros(1, 2), torch.tensor([[0.0, 1]])
    assert losses.label_loss(logits, targets, weights) == pytest.approx(weights[1] * np.log(2))


def test_the_teachers_term_vanishes_where_the_student_agrees():
    logits = torch.tensor([[3.0, -1, 0.5]])
    softened = nn.functional.softmax(logits / 4, 1)
    assert losses.teacher_loss(logits + 7, softened, 4) == pytest.approx(0, abs=1e-5)
    assert losses.teacher_loss(-logits, softened, 4) > 1


def test_published_settings_are_the_defaults():
    tutorial = make_plan("shufflenet_v2")
    assert (tutorial.name, tutorial.preprocessing) == ("head", Preprocessing(224))
    assert (tutorial.recipe.head.learning_rate, tutorial.recipe.head.batch) == (1e-3, 64)
    assert [phase.epochs for phase in make_plan("efficientnet_b0").recipe.phases] == [3, 8]
    student = make_plan("cadnet_student")
    assert student.preprocessing.size == 299
    assert student.recipe.phases == (Phase("fine-tuned", 100, 1e-4, 32, "cosine"),)
    assert (student.recipe.distillation.temperature, student.recipe.distillation.alpha) == (4, 0.7)
    assert make_plan("cadnet").recipe.distillation is None
    assert make_plan("scda").preprocessing.resize == "crop"
    assert make_plan().name == "distill"
