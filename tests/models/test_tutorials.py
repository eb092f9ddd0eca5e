"""Checkpoints as tutorials and training scripts leave them."""

import argparse
import io
import pickle
import struct
import sys
import types
from collections import OrderedDict

import numpy as np
import pytest
import timm
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import save_file
from torch import nn
from torchvision import models, transforms

from mobileflower import progress
from mobileflower.data.photos.preprocessing import Preprocessing
from mobileflower.errors import InputError
from mobileflower.models.importing.files.checkpoints import read_checkpoint
from mobileflower.models.importing.files.unpickling import tensor_of, unpickled
from mobileflower.models.importing.naming import output_labels
from mobileflower.models.loading import load_classifier
from tests.models.test_loading import PHOTOS, assert_same_answers, saved, with_statistics

NAMES = ("daisy", "rose", "tulip")
HALF = (0.5,) * 3


def small(**options):
    return timm.create_model("mobilenetv2_035", **{"num_classes": 3} | options)


def shufflenet(head):
    network = models.shufflenet_v2_x0_5()
    network.fc = head
    return network


class Wrapper(nn.Module):
    def __init__(self, **parts):
        super().__init__()
        for name, part in parts.items():
            self.add_module(name, part)

    def forward(self, x):
        for part in self.children():
            x = part(x)
        return x


class ConcatPool(nn.Module):
    def forward(self, x):
        return torch.cat([x.amax((2, 3)), x.mean((2, 3))], 1)


def fastai_like():
    body = nn.Sequential(*list(timm.create_model("resnet10t").children())[:-2])
    first = nn.BatchNorm1d(1024), nn.Dropout(), nn.Linear(1024, 8, bias=False), nn.ReLU()
    second = nn.BatchNorm1d(8), nn.Dropout(), nn.Linear(8, 3, bias=False)
    return nn.Sequential(body, nn.Sequential(ConcatPool(), nn.Flatten(), *first, *second))


def with_classifier(network, *layers):
    network.classifier = nn.Sequential(*layers)
    return network


def pooled():
    return nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten())


NETWORKS = {
    "a deeper head": lambda: shufflenet(
        nn.Sequential(nn.Linear(1024, 8), nn.ReLU(), nn.Dropout(), nn.Linear(8, 3))
    ),
    "BatchNorm before the activation": lambda: shufflenet(
        nn.Sequential(nn.Linear(1024, 8), nn.BatchNorm1d(8), nn.ReLU(), nn.Linear(8, 3))
    ),
    "named layers": lambda: shufflenet(
        Wrapper(fc1=nn.Linear(1024, 8), act=nn.ReLU(), bn=nn.BatchNorm1d(8), out=nn.Linear(8, 3))
    ),
    "two layers and no activation": lambda: shufflenet(
        nn.Sequential(nn.Linear(1024, 8), nn.Linear(8, 3))
    ),
    "other names": lambda: Wrapper(encoder=small(num_classes=0), out=nn.Linear(1280, 3)),
    "a head on the backbone's head": lambda: Wrapper(
        base=small(num_classes=9), head=nn.Sequential(nn.ReLU(), nn.Linear(9, 3))
    ),
    "children in a Sequential": lambda: Wrapper(
        features=nn.Sequential(*list(models.shufflenet_v2_x0_5().children())[:-1]),
        pool=pooled(),
        classifier=nn.Linear(1024, 3),
    ),
    "features alone": lambda: Wrapper(
        backbone=models.mobilenet_v3_small().features, pool=pooled(), fc=nn.Linear(576, 3)
    ),
    "a whole classifier replaced": lambda: with_classifier(
        models.mobilenet_v3_small(), nn.Linear(576, 8), nn.ReLU(), nn.Linear(8, 3)
    ),
    "fastai's head": fastai_like,
}


@pytest.mark.parametrize("name", NETWORKS)
def test_a_state_dict_is_rebuilt(name, tmp_path):
    network = with_statistics(NETWORKS[name]())
    assert_same_answers(load_classifier(saved(network.state_dict(), tmp_path), size=32), network)


def test_a_pickled_head_gives_its_activations_and_ending(tmp_path):
    layers = {"a": nn.Linear(1024, 8), "b": nn.LeakyReLU(0.3), "c": nn.Linear(8, 3)}
    network = with_statistics(shufflenet(nn.Sequential(OrderedDict(layers, d=nn.Sigmoid()))))
    content = {"fc": network.fc, "input_size": 1024, "weights": network.state_dict()}
    loaded = load_classifier(saved(content, tmp_path))
    assert (loaded.ending, loaded.preprocessing.size) == ("sigmoid", 224)
    assert "activation" not in loaded.assumed
    assert_same_answers(types.SimpleNamespace(module=lambda x: loaded.module(x).sigmoid()), network)


def test_a_pickled_backbone_that_was_altered_is_refused(tmp_path):
    network = shufflenet(nn.Linear(1024, 3))
    network.maxpool = nn.Identity()
    with pytest.raises(InputError, match="its maxpool is Identity"):
        load_classifier(saved(network, tmp_path))


def test_a_heads_activation_can_be_named(tmp_path):
    head = nn.Sequential(nn.Linear(1024, 8), nn.Tanh(), *[nn.Dropout()] * 8, nn.Linear(8, 3))
    network = with_statistics(shufflenet(head))
    save_file(network.state_dict(), tmp_path / "a.safetensors")
    assert "activation" in load_classifier(tmp_path / "a.safetensors", size=32).assumed
    loaded = load_classifier(tmp_path / "a.safetensors", size=32, activation="tanh")
    assert_same_answers(loaded, network)


@pytest.fixture(scope="module")
def network():
    return with_statistics(small())


def test_saved_settings_and_averaged_weights_are_used_and_printed(network, tmp_path, capsys):
    content = {
        "model": small().state_dict(),
        "model_ema": torch.optim.swa_utils.AveragedModel(network).state_dict(),
        "args": argparse.Namespace(img_size=96, mean=[0.5] * 3, std=[0.5] * 3),
        "idx_to_class": {2: "tulip", 0: "daisy", 1: "rose"},
    }
    progress.show()
    try:
        loaded = load_classifier(saved(content, tmp_path))
    finally:
        progress.show(False)
    assert (loaded.preprocessing, loaded.labels) == (Preprocessing(96, HALF, HALF), NAMES)
    assert_same_answers(loaded, network)
    assert capsys.readouterr().err == (
        "Using timm:mobilenetv2_035's averaged weights, with --size 96 --mean 0.5 0.5 0.5 "
        "--std 0.5 0.5 0.5 --resize stretch, and assuming --channels rgb.\n"
    )
    assert load_classifier(tmp_path / "model.pth", size=(32, 48)).preprocessing.shape == (32, 48)


SETTINGS = {
    "a configuration": (
        {"cfg": {"data": {"input_size": (3, 64, 96), "channel_order": "BGR"}}},
        Preprocessing(64, width=96, channels="bgr"),
    ),
    "arrays, from 0 to 255": (
        {"mean": np.full(3, 127.5), "std": torch.full([3], 127.5), "image_size": np.int64(48)},
        Preprocessing(48, HALF, HALF),
    ),
    "transforms": (
        {
            "transform": transforms.Compose(
                [transforms.Resize(72), transforms.CenterCrop(64), transforms.Normalize(HALF, HALF)]
            )
        },
        Preprocessing(64, HALF, HALF, "crop"),
    ),
    "a score's mean": ({"accuracy": {"mean": 0.9, "std": 0.1}, "img_size": None}, Preprocessing()),
}


@pytest.mark.parametrize("name", SETTINGS)
def test_settings_are_found_where_scripts_save_them(name, network, tmp_path):
    notes, expected = SETTINGS[name]
    path = saved({"state_dict": network.state_dict(), **notes}, tmp_path)
    assert load_classifier(path).preprocessing == expected


def test_a_profilers_counters_are_ignored(network, tmp_path):
    counters = {"total_ops": torch.zeros(1), "blocks.0.total_params": torch.zeros(1)}
    assert_same_answers(load_classifier(saved(network.state_dict() | counters, tmp_path)), network)


def test_one_logit_becomes_two_classes(tmp_path):
    network = with_statistics(small(num_classes=1))
    loaded = load_classifier(saved(network.state_dict(), tmp_path), labels=["dog"], size=32)
    assert (loaded.labels, loaded.ending) == (("not dog", "dog"), "softmax")
    with torch.no_grad():
        chances = loaded.module(PHOTOS).softmax(1)[:, 1:]
        torch.testing.assert_close(chances, network(PHOTOS).sigmoid(), atol=0.01, rtol=0)


def test_a_grey_network_is_recognised(tmp_path):
    network = small(in_chans=1).eval()
    save_file(network.state_dict(), tmp_path / "grey.safetensors")
    loaded = load_classifier(tmp_path / "grey.safetensors", size=32)
    assert (loaded.arch, loaded.preprocessing.channels) == ("timm:mobilenetv2_035", "grey")
    assert torch.equal(loaded.module.conv_stem.weight, network.conv_stem.weight)
    assert loaded.probabilities(np.zeros((1, 32, 32, 3), np.uint8)).shape == (1, 3)


class Ends(nn.Module):
    def __init__(self, network, ending):
        super().__init__()
        self.network, self.ending = network, ending

    def forward(self, photos):
        # The first sigmoid is no ending.
        return self.ending(self.network(photos.sigmoid()))


@pytest.mark.parametrize(
    ("last", "ending"),
    [
        (nn.Sigmoid(), "sigmoid"),
        (torch.sigmoid, "sigmoid"),
        (nn.LogSoftmax(1), "softmax"),
        (lambda logits: logits.softmax(-1), "softmax"),
        (nn.Identity(), "softmax"),
    ],
)
def test_a_modules_own_ending_is_applied_once(tiny_module, last, ending):
    loaded = load_classifier(Ends(tiny_module, last), size=32)
    assert loaded.ending == loaded.graph().ending == ending
    assert_same_answers(loaded, Ends(tiny_module, nn.Identity()))


def test_googlenet_is_normalised_once(tmp_path):
    network = with_statistics(models.googlenet(num_classes=3, init_weights=False, aux_logits=False))
    network.transform_input = True
    pixels = np.random.default_rng(0).integers(0, 256, (2, 32, 32, 3), np.uint8)
    normalise = transforms.Normalize(Preprocessing.mean, Preprocessing.std)
    with torch.no_grad():
        expected = network(normalise(torch.tensor(pixels).permute(0, 3, 1, 2) / 255)).softmax(1)
    path = saved(network.state_dict() | {"aux1.fc2.weight": torch.ones(3, 4)}, tmp_path)
    stated = {"mean": Preprocessing.mean, "std": Preprocessing.std}
    for model, options in [
        (path, {}),
        (path, stated),
        (network, {"arch": "torchvision:googlenet"}),
    ]:
        found = load_classifier(model, size=32, **options).probabilities(pixels)
        np.testing.assert_allclose(found, expected, atol=1e-3)


def test_labels_follow_their_numbers_and_may_not_move_or_repeat(network, tmp_path):
    path = saved({"model": network.state_dict(), "classes": NAMES}, tmp_path)
    for labels in ({"rose": 1, "tulip": 2, "daisy": 0}, {"2": "tulip", "0": "daisy", "1": "rose"}):
        assert load_classifier(path, labels=labels).labels == NAMES
    assert load_classifier(path, labels={"1": 0, "2": 2, "3": 1}).labels == ("1", "3", "2")
    assert load_classifier(path, labels=["Gänseblümchen", "Rose", "Tulpe"]).labels[2] == "Tulpe"
    for labels, cause in [
        (["Roses", "daisy", "tulip"], "'Roses' at output 0"),
        (["a", "b", "a"], "'a'"),
        ({"a": 0, "b": 2, "c": 5}, "once each"),
    ]:
        with pytest.raises(InputError, match=cause):
            load_classifier(path, labels=labels)


def test_names_that_came_with_a_model_may_repeat():
    assert output_labels(2, None, ["crane", "crane"]) == ("crane (0)", "crane (1)")


def test_a_runs_own_labels_in_another_order_are_refused():
    with pytest.raises(InputError, match="model's order"):
        load_classifier(None, labels=sorted(load_classifier(None).labels))


def test_an_empty_name_is_not_the_built_in_model():
    with pytest.raises(InputError, match="MODEL is empty"):
        load_classifier("")


def test_an_ultralytics_model_is_named_with_its_route(tmp_path, monkeypatch):
    kind = type("ClassificationModel", (nn.Linear,), {"__module__": "ultralytics.nn.tasks"})
    for name in ("ultralytics", "ultralytics.nn", "ultralytics.nn.tasks"):
        monkeypatch.setitem(sys.modules, name, types.SimpleNamespace(ClassificationModel=kind))
    with pytest.raises(InputError, match=r"yolo export model=.* format=onnx"):
        load_classifier(saved({"model": kind(2, 2)}, tmp_path))


@given(
    shape=st.lists(st.integers(1, 4), max_size=3),
    dtype=st.sampled_from([torch.float32, torch.float16, torch.bfloat16, torch.int64]),
    zipped=st.booleans(),
    protocol=st.sampled_from([2, 4]),
)
def test_any_view_of_a_tensor_reads_back(tmp_path_factory, shape, dtype, zipped, protocol):
    whole = (100 * torch.randn(3, *shape)).to(dtype)
    views = [whole, whole[1], whole.transpose(0, -1), whole[::2], nn.Parameter(whole, False)]
    options = {"_use_new_zipfile_serialization": zipped, "pickle_protocol": protocol}
    read = unpickled(saved(views, tmp_path_factory.getbasetemp(), **options))
    assert all(torch.equal(tensor_of(a), b) for a, b in zip(read, views, strict=True))


def test_an_old_file_that_misstates_its_sizes_is_refused(tmp_path):
    file = io.BytesIO()
    torch.save({"fc.weight": torch.ones(7, 11)}, file, _use_new_zipfile_serialization=False)
    sound, count = file.getvalue(), struct.pack("<q", 77)
    for damaged in (
        sound[:-4],
        sound.replace(count, struct.pack("<q", 2**40)),
        sound.replace(b"K\x07K\x0b", b"K\x08K\x0b"),
        sound.replace(b"K\x0bK\x01", b"K\x0cK\x01"),
        sound.replace(pickle.BINPUT + b"\x00", pickle.LONG_BINPUT + b"\xff\xff\xff\x7f"),
    ):
        assert damaged != sound
        (tmp_path / "old.pth").write_bytes(damaged)
        with pytest.raises(InputError, match=r"cut short|no network's weights"):
            read_checkpoint(tmp_path / "old.pth")
