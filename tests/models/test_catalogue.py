import json
import re
from types import SimpleNamespace

import numpy as np
import pytest
import timm
import torch
from torch import nn
from torchvision import models
from torchvision.models import shufflenet_v2_x1_0, vgg

from mobileflower import InputError
from mobileflower.data.photos.preprocessing import Preprocessing
from mobileflower.models.architectures import scda
from mobileflower.models.architectures.cadnet import Attention
from mobileflower.models.architectures.catalogue import (
    ARCHITECTURES,
    build,
    default_preprocessing,
    head_of,
)
from mobileflower.models.classifier import Classifier
from mobileflower.models.runs import load_run, save_run


@pytest.mark.parametrize("arch", ARCHITECTURES)
def test_every_architecture_ends_in_its_head(arch):
    with torch.device("meta"):
        module = build(arch, 7)
    assert head_of(module).out_features == 7
    assert not module.training
    assert default_preprocessing(arch).size == ARCHITECTURES[arch].size


def test_local_weights_fill_the_backbone_and_no_other(tmp_path):
    published = shufflenet_v2_x1_0().state_dict()
    torch.save(published, tmp_path / "imagenet.pth")
    loaded = build("shufflenet_v2", 5, weights=tmp_path / "imagenet.pth").state_dict()
    assert loaded["fc.weight"].shape == (5, 1024)
    assert all(torch.equal(loaded[key], published[key]) for key in published if "fc." not in key)
    for other in ("timm:test_efficientnet", "torchvision:shufflenet_v2_x0_5"):
        with pytest.raises(InputError, match="doesn't hold weights for"):
            build(other, 5, weights=tmp_path / "imagenet.pth")


def test_attention_starts_as_the_identity_and_can_learn():
    torch.manual_seed(0)
    attention, maps = Attention(64), torch.randn(2, 64, 5, 5)
    assert torch.equal(attention(maps), maps)
    attention(maps).square().sum().backward()
    assert attention.excite.weight.grad.any()
    assert attention.spatial.weight.grad.any()


def test_shufflenet_trains_as_torchvisions_does():
    torch.manual_seed(0)
    ours, theirs = build("shufflenet_v2", 3).double(), shufflenet_v2_x1_0(num_classes=3).double()
    theirs.load_state_dict(ours.state_dict())
    photos = torch.randn(4, 3, 64, 64, dtype=torch.float64)
    for module in (ours, theirs):
        module.train()(photos).square().sum().backward()
    torch.testing.assert_close(ours.conv1[0].weight.grad, theirs.conv1[0].weight.grad)


def test_scda_keeps_the_largest_region_where_both_layers_are_active():
    pool5, relu5_2 = torch.zeros(1, 2, 4, 4), torch.zeros(1, 2, 8, 8)
    pool5[0, 0, 0, :2], pool5[0, 1, 3, 3] = 3, 9
    relu5_2[0, 1, 1, 3], relu5_2[0, 0, 7, 7] = 5, 5
    fine, coarse = scda.masks(relu5_2, pool5)
    assert coarse[0].nonzero().tolist() == [[0, 0], [0, 1]]
    assert fine[0].nonzero().tolist() == [[1, 3]]
    assert scda.descriptor(relu5_2, pool5).tolist() == [[1, 0, 1, 0, 0, 0.5, 0, 0.5]]
    assert scda.descriptor(relu5_2 * 0, pool5 * 0).isfinite().all()


def test_scda_reads_relu5_2_and_pool5():
    layers = vgg.make_layers([4 if width != "M" else width for width in vgg.cfgs["D"]])
    module = scda.Scda(SimpleNamespace(features=layers), 3)
    photos, seen = torch.randn(2, 3, 64, 64), []
    twelfth = [layer for layer in layers if isinstance(layer, nn.ReLU)][11]
    twelfth.register_forward_hook(lambda layer, inputs, output: seen.append(output))
    relu5_2, pool5 = module.maps(photos)
    assert torch.equal(relu5_2, seen[0])
    assert torch.equal(pool5, layers(photos))
    assert module.mask(photos).shape == (2, 4, 4)
    assert module(photos).shape == (2, 3)


@pytest.fixture
def saved(tmp_path):
    arch = "timm:test_efficientnet"
    classifier = Classifier(build(arch, 2), arch, ("rosé", "桜"), Preprocessing(32))
    save_run(classifier, tmp_path, half=True)
    return classifier


def test_a_run_without_photos_loads_from_float16(saved, tmp_path):
    loaded, pixels = load_run(tmp_path), np.full((1, 32, 32, 3), 200, np.uint8)
    assert (loaded.labels, loaded.calibration, loaded.held_out) == (saved.labels, None, None)
    assert loaded.probabilities(pixels) == pytest.approx(saved.probabilities(pixels), abs=1e-3)


def test_damaged_and_newer_runs_say_so(saved, tmp_path):
    weights, description = tmp_path / "model.safetensors", tmp_path / "run.json"
    weights.write_bytes(weights.read_bytes()[:-9])
    with pytest.raises(InputError, match="is damaged"):
        load_run(tmp_path)
    description.write_text(json.dumps(json.loads(description.read_text()) | {"format_version": 99}))
    with pytest.raises(InputError, match="newer than this release"):
        load_run(tmp_path)


@pytest.mark.parametrize("name", ["mnasnet0_5", "densenet121", "googlenet"])
def test_published_weights_with_versions_old_keys_or_side_heads_load(name, monkeypatch):
    options = {"init_weights": False} if name == "googlenet" else {}
    published = models.get_model(name, **options).state_dict()
    old = {re.sub(r"(layer\d+\.(norm|conv))(\d)", r"\1.\3", k): t for k, t in published.items()}
    monkeypatch.setattr(models.WeightsEnum, "get_state_dict", lambda *_, **__: old)
    built = build(f"torchvision:{name}", 3, pretrained=True)
    *body, _, _ = built.state_dict().items()
    assert all(torch.equal(tensor, published[key]) for key, tensor in body)
    assert built.train()(torch.zeros(2, 3, 32, 32)).shape == (2, 3)


def test_a_fault_in_building_is_no_failed_download(monkeypatch):
    monkeypatch.setattr(timm, "create_model", lambda *_, **__: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        build("mobilenet_v2", 3, pretrained=True)
