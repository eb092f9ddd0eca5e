"""timm's and Transformers' folders and names."""

import json

import numpy as np
import pytest
import timm
import torch
import transformers
from PIL import Image
from safetensors.torch import load_file, save_file
from timm.models._hub import save_for_hf

from mobileflower.data.photos.preprocessing import Preprocessing
from mobileflower.errors import InputError
from mobileflower.models.importing.hub.folders import hub_name
from mobileflower.models.loading import load_classifier
from tests.models.test_loading import assert_same_answers, with_statistics

NAMES = ("daisy", "rose", "tulip")


def test_a_timm_folder_brings_its_labels_settings_and_arguments(tmp_path):
    arguments = {"act_layer": "silu"}
    network = with_statistics(timm.create_model("mobilenetv2_035", num_classes=3, **arguments))
    network.pretrained_cfg |= {"input_size": (3, 32, 48), "mean": (0.5,) * 3, "std": (0.25,) * 3}
    save_for_hf(network, tmp_path, {"label_names": NAMES}, arguments, safe_serialization=True)
    for model in (tmp_path, tmp_path / "model.safetensors"):
        loaded = load_classifier(model)
        assert loaded.labels == NAMES
        assert loaded.preprocessing == Preprocessing(32, (0.5,) * 3, (0.25,) * 3, width=48)
        assert_same_answers(loaded, network)


@pytest.fixture
def resnet(tmp_path):
    config = transformers.ResNetConfig(
        embedding_size=8, hidden_sizes=[8, 16], depths=[1, 1], id2label=dict(enumerate(NAMES))
    )
    network = with_statistics(transformers.ResNetForImageClassification(config))
    network.save_pretrained(tmp_path)
    return network


@pytest.mark.parametrize(
    "processor",
    [
        lambda: transformers.ViTImageProcessor(size={"height": 32, "width": 48}),
        lambda: transformers.ConvNextImageProcessor(size={"shortest_edge": 32}),
        lambda: transformers.MobileViTImageProcessor(size=40, crop_size=32),
        lambda: transformers.EfficientNetImageProcessor(size={"height": 32, "width": 32}),
    ],
    ids=["stretched", "cropped", "BGR", "divided twice"],
)
def test_a_transformers_folder_answers_as_its_own_processor_does(resnet, tmp_path, processor):
    (processor := processor()).save_pretrained(tmp_path)
    loaded, photo = load_classifier(tmp_path), Image.new("RGB", (60, 50), (200, 90, 20))
    with torch.no_grad():
        expected = resnet(**processor(photo, return_tensors="pt")).logits.softmax(1)
    found = loaded.probabilities(loaded.preprocessing.fit(photo)[None])
    np.testing.assert_allclose(found, expected, atol=1e-3)
    assert (loaded.labels, loaded.assumed, loaded.graph().classes) == (NAMES, frozenset(), 3)


def test_a_transformers_folder_may_give_several_labels_at_once(resnet, tmp_path):
    resnet.config.problem_type = "multi_label_classification"
    resnet.config.save_pretrained(tmp_path)
    assert load_classifier(tmp_path, size=32).ending == "sigmoid"


def test_a_folder_without_a_head_or_with_its_own_code_is_refused(resnet, tmp_path):
    weights = load_file(tmp_path / "model.safetensors")
    headless = {key: tensor.clone() for key, tensor in weights.items() if "classifier" not in key}
    save_file(headless, tmp_path / "model.safetensors")
    with pytest.raises(InputError, match="no trained classifier"):
        load_classifier(tmp_path)
    own = {"model_type": "mine", "auto_map": {"AutoConfig": "mine.Config"}}
    (tmp_path / "config.json").write_text(json.dumps(own))
    with pytest.raises(InputError, match="isn't among Transformers' own"):
        load_classifier(tmp_path)


def test_a_mistyped_path_is_no_hub_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "runs").mkdir()
    for path in ("runs/best", "models/best.pth", "./a/b", "/a/b", "~/a", "a/b/c", "run"):
        assert hub_name(path) is None
    for name in ("a/b-1.5", "hf-hub:a/b-1.5", "https://huggingface.co/a/b-1.5"):
        assert hub_name(name) == "a/b-1.5"


@pytest.mark.slow
def test_a_hub_name_loads_with_its_labels_and_preprocessing():
    loaded = load_classifier("microsoft/resnet-50")
    assert (loaded.labels[985], len(set(loaded.labels))) == ("daisy", 1000)
    assert (loaded.preprocessing, loaded.assumed) == (Preprocessing(resize="crop"), frozenset())
