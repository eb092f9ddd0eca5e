import argparse
import json
import os
from collections import defaultdict

import numpy as np
import pytest
import timm
import torch
from safetensors.torch import save_file
from torch import nn
from torchvision import models

from mobileflower.data.photos.preprocessing import Preprocessing
from mobileflower.errors import InputError
from mobileflower.models.architectures.blank import Uninitialised
from mobileflower.models.importing import twins
from mobileflower.models.importing.signatures import architectures_like
from mobileflower.models.loading import load_classifier

PHOTOS = torch.randn(4, 3, 32, 32, generator=torch.Generator().manual_seed(0))


def with_statistics(module):
    for layer in module.modules():
        layer.momentum = None
    with torch.no_grad():
        module.train()(PHOTOS)
    return module.eval()


@pytest.fixture(scope="module")
def shufflenet():
    torch.manual_seed(0)
    return with_statistics(models.shufflenet_v2_x0_5(num_classes=12))


@pytest.fixture(scope="module")
def checkpoint(shufflenet, tmp_path_factory):
    return saved(shufflenet.state_dict(), tmp_path_factory.mktemp("checkpoint"))


def saved(content, folder, **options):
    torch.save(content, folder / "model.pth", **options)
    return folder / "model.pth"


def assert_same_answers(loaded, module):
    with torch.no_grad():
        torch.testing.assert_close(loaded.module(PHOTOS), module(PHOTOS), atol=5e-3, rtol=5e-3)


def prefixed(prefix, module):
    return {prefix + key: tensor for key, tensor in module.state_dict().items()}


class AttributeDict(dict):
    pass


FORMS = {
    "bare": lambda m: m.state_dict(),
    "tutorial": lambda m: {
        "epoch": 20,
        "model_state_dict": m.state_dict(),
        "optimizer_state_dict": torch.optim.Adam(m.parameters()).state_dict(),
        "loss": nn.CrossEntropyLoss(),
    },
    "lightning": lambda m: {
        "state_dict": {**prefixed("model._orig_mod.", m), "criterion.weight": torch.ones(12)},
        "hyper_parameters": AttributeDict(rate=0.1),
        "callbacks": defaultdict(list, best=[np.float64(0.5), np.arange(3)]),
    },
    "data parallel": lambda m: {"net": prefixed("module.", m), "args": argparse.Namespace(a=1)},
    "whole module": lambda m: nn.DataParallel(m),
    "dropout before the head": lambda m: {
        key.replace("fc.", "fc.1."): tensor for key, tensor in m.state_dict().items()
    },
}


@pytest.mark.parametrize("form", FORMS)
def test_each_form_of_checkpoint_gives_the_same_network(shufflenet, tmp_path, form):
    loaded = load_classifier(saved(FORMS[form](shufflenet), tmp_path))
    assert (loaded.arch, len(loaded.labels)) == ("torchvision:shufflenet_v2_x0_5", 12)
    assert_same_answers(loaded, shufflenet)


def test_tensors_saved_on_a_gpu_load(shufflenet, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(torch.serialization, "location_tag", lambda storage: "cuda:0")
        path = saved(FORMS["tutorial"](shufflenet), tmp_path)
    assert b"cuda:0" in path.read_bytes()
    assert_same_answers(load_classifier(path), shufflenet)


def test_safetensors_and_the_old_format_load(shufflenet, tmp_path):
    save_file(shufflenet.state_dict(), tmp_path / "model.safetensors")
    old = saved(shufflenet.state_dict(), tmp_path, _use_new_zipfile_serialization=False)
    for path in (tmp_path / "model.safetensors", old):
        assert_same_answers(load_classifier(path), shufflenet)


@pytest.mark.parametrize("zipped", [True, False])
@pytest.mark.parametrize("runner", ["exec", "system"])
def test_code_in_a_checkpoint_never_runs(shufflenet, tmp_path, runner, zipped):
    marker = tmp_path / "ran"

    class Runs:
        def __reduce__(self):
            if runner == "exec":
                return exec, (f"open({str(marker)!r}, 'w').close()",)
            return os.system, (f'echo > "{marker}"',)

    content = {"state_dict": shufflenet.state_dict(), "extra": Runs()}
    path = saved(content, tmp_path, _use_new_zipfile_serialization=zipped)
    assert_same_answers(load_classifier(path), shufflenet)
    assert not marker.exists()


def test_damaged_and_foreign_files_get_one_line(shufflenet, checkpoint, tmp_path):
    path, weights = tmp_path / "model.pth", shufflenet.state_dict()
    custom_head = {**weights, "fc.1.weight": torch.ones(5, 7), "fc.1.bias": torch.ones(5)}
    cases = [
        (lambda: path.write_bytes(checkpoint.read_bytes()[:100_000]), "cut short"),
        (lambda: path.write_bytes(b""), "cut short"),
        (lambda: path.write_text("a shopping list"), "isn't a PyTorch"),
        (lambda: path.write_text("version https://git-lfs"), "git lfs pull"),
        (lambda: torch.save({"epoch": 3}, path), "no network's weights"),
        (lambda: torch.save(nn.Sequential(nn.Linear(2, 2)).state_dict(), path), "--arch timm:"),
        (lambda: torch.save({**weights, "fc.bias": torch.full([12], np.nan)}, path), "fc.bias"),
        (lambda: torch.save(custom_head, path), "head is a custom one"),
        (path.unlink, "doesn't exist"),
    ]
    for make, cause in cases:
        make()
        with pytest.raises(InputError, match=cause) as refusal:
            load_classifier(path)
        assert "\n" not in str(refusal.value)


def test_a_wrong_arch_names_the_right_one(checkpoint):
    with pytest.raises(InputError, match="looks like --arch torchvision:shufflenet_v2_x0_5"):
        load_classifier(checkpoint, arch="torchvision:shufflenet_v2_x1_0")


def test_a_short_arch_means_either_librarys_network(tmp_path):
    path = saved(models.mobilenet_v2(num_classes=2).state_dict(), tmp_path)
    assert load_classifier(path, arch="mobilenet_v2").arch == "torchvision:mobilenet_v2"


def test_twins_need_arch_unless_their_descent_shows(tmp_path, monkeypatch):
    module = with_statistics(timm.create_model("tf_mobilenetv3_small_100", num_classes=3))
    path = saved(module.state_dict(), tmp_path)
    with pytest.raises(InputError, match="mobilenetv3_small_100 or --arch timm:tf_mobilenetv3"):
        load_classifier(path)
    loaded = load_classifier(path, arch="timm:tf_mobilenetv3_small_100", size=96)
    assert loaded.preprocessing == Preprocessing(96, (0.5,) * 3, (0.5,) * 3)
    assert_same_answers(loaded, module)

    signs = twins.stem_signs(module.state_dict())
    monkeypatch.setitem(twins._PUBLISHED, "mobilenetv3_small_100", signs ^ 0xFFFF)
    assert load_classifier(path).arch == "timm:mobilenetv3_small_100"


@pytest.mark.parametrize(
    "name", ["mobilenetv2_100", "mobilenetv4_conv_small", "regnety_002", "resnet18"]
)
def test_the_table_of_signatures_suits_the_installed_timm(name):
    with torch.device("meta"), Uninitialised():
        weights = timm.create_model(name, num_classes=7).state_dict()
    assert architectures_like(weights) == [f"timm:{name}"]


def test_truncated_normals_end_without_real_draws():
    with Uninitialised():
        for bound in (2, 0.1):
            assert not nn.init.trunc_normal_(torch.full([9], 5.0), a=-bound, b=bound).any()


@pytest.mark.slow
def test_a_published_model_loads_by_name_and_is_recognised_again(tmp_path):
    loaded = load_classifier("timm:mobilenetv3_small_100")
    assert loaded.labels[985] == "daisy" and len(set(loaded.labels)) == 1000
    assert_same_answers(loaded, timm.create_model("mobilenetv3_small_100", True).eval())
    assert load_classifier(saved(loaded.module.state_dict(), tmp_path)).arch == loaded.arch


def test_a_users_module_is_left_as_it_was():
    layers = nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.AdaptiveAvgPool2d(1), nn.Flatten()
    module = nn.Sequential(*layers, nn.Softmax(1)).double().train()
    before = {key: tensor.clone() for key, tensor in module.state_dict().items()}
    loaded = load_classifier(module, size=32, classes="abcd")
    assert module.training and isinstance(module[-1], nn.Softmax)
    assert module[0].weight.is_contiguous()
    torch.testing.assert_close(dict(module.state_dict()), before, atol=0, rtol=0)
    assert loaded.labels == tuple("abcd")
    assert_same_answers(loaded, module[:-1].float().eval())


def test_a_module_that_is_no_classifier_is_refused():
    with pytest.raises(InputError, match=r"returns \[1, 4, 30, 30\]"):
        load_classifier(nn.Conv2d(3, 4, 3), size=32)
    with pytest.raises(InputError, match="fails on a"):
        load_classifier(nn.Conv2d(2, 4, 3), size=32)


def test_a_wrong_count_of_labels_is_refused(checkpoint):
    with pytest.raises(InputError, match="2 labels, but the model has 12 outputs"):
        load_classifier(checkpoint, labels=["a", "b"])
    with pytest.raises(InputError, match="2 classes, but the model has 12 outputs"):
        load_classifier(checkpoint, classes=["a", "b"])


def test_names_of_numbered_folders_follow_the_folders_order(shufflenet, checkpoint, tmp_path):
    folders = sorted(str(number) for number in range(1, 13))
    expected = tuple(f"kind {folder}" for folder in folders)
    names = tmp_path / "cat_to_name.json"
    names.write_text(json.dumps(dict(zip(folders, expected, strict=True))))
    assert load_classifier(checkpoint, labels=names, classes=folders).labels == expected
    with pytest.raises(InputError, match="class 2 or"):
        load_classifier(checkpoint, labels=names)
    indices = {folder: index for index, folder in enumerate(folders)}
    path = saved({"state_dict": shufflenet.state_dict(), "class_to_idx": indices}, tmp_path)
    assert load_classifier(path, labels=names).labels == expected
