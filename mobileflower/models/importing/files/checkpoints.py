"""Reading weights out of the files that people have. Nothing in a file is ever run."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file

from mobileflower.errors import InputError
from mobileflower.models.importing.files.notes import Notes, notes_in, places_in
from mobileflower.models.importing.files.unpickling import (
    Inert,
    Program,
    plain,
    tensor_of,
    unpickled,
)
from mobileflower.models.importing.signatures import AUXILIARY

Weights = dict[str, torch.Tensor]

_WEIGHT_KEYS = ("model_state_dict", "state_dict", "model")
_AVERAGED = re.compile(r"(^|_)(ema|swa|averaged)(_|$)", re.IGNORECASE)
# What BatchNorm, weight averaging and profilers count.
_COUNTERS = ("num_batches_tracked", "n_averaged", "total_ops", "total_params")
_SAVE_AGAIN = "Save it with torch.save(model.state_dict(), PATH)."


@dataclass(frozen=True)
class Checkpoint:
    weights: Weights
    """Under the network's own keys, without any wrapper's."""
    averaged: bool = False
    """Whether those are the average that training kept beside its last weights."""
    notes: Notes = field(default_factory=Notes)
    modules: dict[str, Inert] = field(default_factory=dict)
    """Any modules that were pickled whole, in order, under the names that `weights` uses."""
    side_heads: bool = False
    """Whether it had any. They are left out of `weights`."""


def read_checkpoint(path: Path) -> Checkpoint:
    try:
        checkpoint = _checkpoint(path)
    except InputError:
        raise
    except PermissionError as error:
        raise InputError(f"Can't read {path}: {error.strerror}. Check its permissions.") from error
    except Program as error:
        raise InputError(
            f"{path} is a TorchScript or torch.export program, which is code. {_SAVE_AGAIN}"
        ) from error
    # Damaged bytes surface as almost any exception.
    except Exception as error:
        raise InputError(
            f"{path} isn't a PyTorch or safetensors checkpoint, or it is cut short. "
            "Check the path, or copy the file again."
        ) from error
    for key, tensor in checkpoint.weights.items():
        learned = key.endswith(("weight", "bias", "running_mean", "running_var"))
        if learned and not tensor.sum(dtype=torch.float32).isfinite():
            raise InputError(
                f"{path} has NaN or infinite values in {key}, so its training diverged. "
                "Give an earlier checkpoint."
            )
    return checkpoint


def _checkpoint(path: Path) -> Checkpoint:
    with path.open("rb") as file:
        start = file.read(9)
    if start.startswith(b"version h"):
        raise InputError(f"{path} is a Git LFS pointer. Run git lfs pull.")
    content = load_file(path) if start[8:] == b"{" else unpickled(path)
    _refuse_others(content, path)
    found = list(_state_dicts(content, averaged=False))
    if not found:
        raise InputError(f"{path} holds no network's weights. {_SAVE_AGAIN}")
    # The first in order of preference, unless that is only a head, or an average.
    last, _, modules = max(found, key=lambda f: (any(t.ndim > 2 for t in f[0].values()), not f[1]))
    weights, prefix = _unwrapped(last)
    averages = (_unwrapped(tensors)[0] for tensors, averaged, _ in found if averaged)
    # Some libraries average the parameters alone.
    average = next((each for each in averages if each.keys() <= weights.keys()), {})
    modules = modules or {
        prefix + name: module
        for key, value in content.items()
        for name, module in _modules_in(value, str(key))
    }
    modules = {n.removeprefix(prefix): m for n, m in modules.items() if n.startswith(prefix)}
    notes = notes_in(content, last)
    # A wrapper's own mean and standard deviation are now among the notes.
    weights = {k: t for k, t in (weights | average).items() if not _is_normalisation(k, t)}
    kept = in_todays_keys(weights)
    return Checkpoint(kept, bool(average), notes, modules, len(kept) < len(weights))


def in_todays_keys(weights: Weights) -> Weights:
    """Without side heads, and with DenseNet's published `norm.1` spelt `norm1`."""
    return {
        re.sub(r"(denselayer\d+\.(?:norm|conv))\.", r"\1", key): tensor
        for key, tensor in weights.items()
        if not any(f".{side}" in f".{key}" for side in AUXILIARY)
    }


def _refuse_others(content: Any, path: Path) -> None:
    kinds = {type(place) for _, place in places_in(content)}
    names = {kind.__name__ for kind in kinds}
    if any(kind.__module__.startswith("ultralytics.") for kind in kinds):
        # onnx2tf can't turn their attention block into TFLite's own operators.
        targets = ", with --target onnx" * ("Attention" in names)
        raise InputError(
            f"{path} is an Ultralytics model, which only its own code can rebuild. Run "
            f"`yolo export model={path} format=onnx`, and give that .onnx file as MODEL{targets}."
        )
    if "_rebuild_qtensor" in names:
        raise InputError(f"{path} is already quantized. Give the float checkpoint.")


def _state_dicts(
    content: Any, averaged: bool, depth: int = 3
) -> Iterator[tuple[Weights, bool, dict[str, Inert]]]:
    """Each set of weights, whether it is an average, and its modules if they were pickled."""
    if not isinstance(content, dict) or not depth:
        return
    modules = dict(_modules_in(content, ""))
    held = _module_tensors(modules) if modules else content.items()
    tensors = {
        key.replace("_orig_mod.", ""): tensor
        for key, value in held
        if isinstance(key, str)
        and not key.endswith(_COUNTERS)
        and (tensor := tensor_of(value)) is not None
    }
    if any(key.endswith(".weight") for key in tensors):
        # Lightning modules keep the average in the same state dict.
        inner = {key: t for key, t in tensors.items() if _AVERAGED.search(key.partition(".")[0])}
        if rest := {key: tensor for key, tensor in tensors.items() if key not in inner}:
            yield rest, averaged, modules
        if inner:
            yield inner, True, modules
        return
    for key in dict.fromkeys([*(key for key in _WEIGHT_KEYS if key in content), *content]):
        if isinstance(key, str):
            is_average = averaged or bool(_AVERAGED.search(key))
            yield from _state_dicts(content[key], is_average, depth - 1)


def _modules_in(module: Any, name: str) -> Iterator[tuple[str, Inert]]:
    if isinstance(module, Inert) and isinstance(module.get("_modules"), dict):
        yield name.replace("_orig_mod.", ""), module
        for child_name, child in module["_modules"].items():
            yield from _modules_in(child, f"{name}.{child_name}".lstrip("."))


def _module_tensors(modules: dict[str, Inert]) -> Iterator[tuple[str, Any]]:
    """The state dict of a module that was pickled whole."""
    for name, module in modules.items():
        unsaved = plain(module.get("_non_persistent_buffers_set", ()))
        for key, value in {**module.get("_parameters", {}), **module.get("_buffers", {})}.items():
            if key not in unsaved:
                yield f"{name}.{key}".lstrip("."), value


def _unwrapped(weights: Weights) -> tuple[Weights, str]:
    """Without the prefixes of DataParallel and Lightning; and what was taken off.

    A wrapper is whatever holds every layer. Vectors beside it, such as a loss's class weights,
    are not the network's.
    """
    removed = ""
    while True:
        layers = [
            key.split(".")
            for key, tensor in weights.items()
            if tensor.ndim > 1 and not _is_normalisation(key, tensor)
        ]
        if len({key[0] for key in layers}) != 1 or min(map(len, layers)) <= 2:
            return weights, removed
        prefix = f"{layers[0][0]}."
        removed += prefix
        weights = {k.removeprefix(prefix): t for k, t in weights.items() if k.startswith(prefix)}


def _is_normalisation(key: str, tensor: torch.Tensor) -> bool:
    return key.rpartition(".")[2] in ("mean", "std") and tensor.numel() == 3
