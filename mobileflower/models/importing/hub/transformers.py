"""Transformers' image classifiers. Only that library's own classes are built, never a folder's."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError

from mobileflower.data.photos.preprocessing import Preprocessing
from mobileflower.errors import InputError
from mobileflower.models.importing.adopting import Found


def from_transformers(
    config: dict[str, Any], processor: dict[str, Any], weights: Path, name: str
) -> Found:
    import transformers

    kind = str(config["model_type"])
    classifiers = transformers.MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING
    if (
        kind not in transformers.CONFIG_MAPPING
        or transformers.CONFIG_MAPPING[kind] not in classifiers
    ):
        raise InputError(
            f"{name} is a {kind}, which isn't among Transformers' own image classifiers. Build it "
            "in Python, and pass the nn.Module to mobileflower.export."
        )
    try:
        module, loaded = transformers.AutoModelForImageClassification.from_pretrained(
            weights.parent,
            dtype=torch.float32,
            # Otherwise the configuration may name attention code to download.
            attn_implementation="eager",
            trust_remote_code=False,
            local_files_only=True,
            output_loading_info=True,
        )
    except (OSError, RuntimeError, ValueError, SafetensorError) as error:
        raise InputError(
            f"{name}'s weights are cut short, or don't fit its config.json. Copy it again."
        ) from error
    if missing := sorted(loaded["missing_keys"]):
        raise InputError(f"{name} lacks {missing[0]}, so it is no trained classifier. Give one.")
    side = config.get("image_size")
    usual = Preprocessing(side) if isinstance(side, int) else Preprocessing()
    return Found(module.eval(), f"transformers:{kind}", usual, _settings(processor))


def _settings(processor: dict[str, Any]) -> dict[str, Any]:
    """The fields of `Preprocessing` that an image processor's configuration states."""
    if not processor:
        return {}
    cropped = processor.get("do_center_crop", "crop_size" in processor)
    size = processor.get("crop_size" if cropped else "size")
    settings: dict[str, Any] = {
        "channels": "bgr" if processor.get("do_flip_channel_order") else "rgb"
    }
    sides: list[Any]
    if isinstance(size, dict):
        cropped = cropped or "shortest_edge" in size
        sides = [size.get(side, size.get("shortest_edge")) for side in ("height", "width")]
    else:
        sides = [size, size]
    if all(isinstance(side, int) for side in sides):
        settings |= {"size": sides[0], "width": sides[1]}
        # ConvNeXt's processor, which ResNets use too, crops only below 384 pixels.
        cropped = sides[0] < 384 if processor.get("crop_pct") else cropped
    settings["resize"] = "crop" if cropped else "stretch"
    # MobileViT's processor, the one that flips, lists a mean that it doesn't use.
    normalises = processor.get("do_normalize", "do_flip_channel_order" not in processor)
    if normalises and not processor.keys() >= {"image_mean", "image_std"}:
        return settings
    mean = np.broadcast_to(processor["image_mean"] if normalises else 0.0, 3)
    std = np.broadcast_to(processor["image_std"] if normalises else 1.0, 3)
    # EfficientNet's processor may shift the pixels first, and divide by the deviation twice.
    mean = mean + bool(processor.get("rescale_offset"))
    std = std * np.asarray(processor["image_std"] if processor.get("include_top") else 1.0)
    scale = 255 * (
        processor.get("rescale_factor", 1 / 255) if processor.get("do_rescale", 1) else 1
    )
    for field, values in (("mean", mean), ("std", std)):
        settings[field] = tuple(float(f"{value / scale:.6g}") for value in values)
    return settings
