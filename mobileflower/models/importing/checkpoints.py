"""Reading weights out of the files that people have. Nothing in a file is ever run."""

import pickle
import warnings
import zipfile
from collections import OrderedDict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file

from mobileflower.errors import InputError

Weights = dict[str, torch.Tensor]

# In order of preference. timm evaluates the averaged weights where it saved them.
_WEIGHT_KEYS = ("state_dict_ema", "model_state_dict", "state_dict", "model")
_CLASS_KEYS = ("class_to_idx", "class_names", "classes", "labels")
_SAVE_AGAIN = "Save it with torch.save(model.state_dict(), PATH)."


@dataclass(frozen=True)
class Checkpoint:
    weights: Weights
    """Under the network's own keys, without any wrapper's."""
    classes: tuple[str, ...] = ()
    """The class names that were saved with the weights, if any."""
    arch: str | None = None
    """The name that timm's or PyTorch's training script saved."""


class _Inert(list[Any]):
    """Stands in for a pickled class or function: it keeps an object's attributes, and no more."""

    def __init__(self, *arguments: Any) -> None:
        pass

    def __setstate__(self, state: Any) -> None:
        if isinstance(state, dict):
            vars(self).update(state)


class _InertMapping:
    """The same for a subclass of dict. PyTorch's safe reader fills only the standard ones."""

    def __new__(cls, *arguments: Any) -> Any:
        return OrderedDict()


def read_checkpoint(path: Path) -> Checkpoint:
    content = _content(path)
    weights = _weights_in(content)
    if not weights:
        raise InputError(f"{path} holds no network's weights. {_SAVE_AGAIN}")
    for key, tensor in weights.items():
        if tensor.is_quantized:
            raise InputError(f"{path} is already quantized. Give the float checkpoint.")
        learned = key.endswith(("weight", "bias", "running_mean", "running_var"))
        if learned and not tensor.sum(dtype=torch.float32).isfinite():
            raise InputError(
                f"{path} has NaN or infinite values in {key}, so its training diverged. "
                "Give an earlier checkpoint."
            )
    notes = content if isinstance(content, dict) else vars(content)
    arch = notes.get("arch")
    return Checkpoint(_unwrapped(weights), _classes(notes), arch if isinstance(arch, str) else None)


def _content(path: Path) -> Any:
    try:
        with path.open("rb") as file:
            start = file.read(9)
        if start[8:] == b"{":
            return load_file(path)
        names = _pickled_names(path) if start.startswith(b"PK") else []
        stand_ins = [(_InertMapping if "dict" in n.lower() else _Inert, n) for n in names]
        with torch.serialization.safe_globals(list(stand_ins)), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return torch.load(path, map_location="cpu", weights_only=True)
    except InputError:
        raise
    except PermissionError as error:
        raise InputError(f"Can't read {path}: {error.strerror}. Check its permissions.") from error
    # Damaged bytes surface as almost any exception.
    except Exception as error:
        if start.startswith(b"version h"):
            raise InputError(f"{path} is a Git LFS pointer. Run git lfs pull.") from error
        if isinstance(error, pickle.UnpicklingError) and start.startswith((b"PK", b"\x80")):
            raise InputError(
                f"{path} can't be loaded without running code from it. {_SAVE_AGAIN}"
            ) from error
        raise InputError(
            f"{path} isn't a PyTorch or safetensors checkpoint, or it is cut short. "
            "Check the path, or copy the file again."
        ) from error


def _pickled_names(path: Path) -> list[str]:
    with zipfile.ZipFile(path) as archive:
        if any(name.endswith(("/constants.pkl", "/archive_format")) for name in archive.namelist()):
            raise InputError(
                f"{path} is a TorchScript or torch.export program, which is code. {_SAVE_AGAIN}"
            )
    return torch.serialization.get_unsafe_globals_in_checkpoint(path)


def _weights_in(content: Any, depth: int = 3) -> Weights:
    if "_modules" in getattr(content, "__dict__", ()):
        return dict(_module_tensors(content, ""))
    if not isinstance(content, dict) or not depth:
        return {}
    tensors = {
        key: value.detach()
        for key, value in content.items()
        if isinstance(key, str) and isinstance(value, torch.Tensor)
    }
    if any(key.endswith(".weight") for key in tensors):
        return tensors
    keys = [key for key in _WEIGHT_KEYS if key in content] + list(content)
    return next(filter(None, (_weights_in(content[key], depth - 1) for key in keys)), {})


def _module_tensors(module: Any, prefix: str) -> Iterator[tuple[str, torch.Tensor]]:
    """The state dict of a module that was pickled whole."""
    held = vars(module)
    unsaved = held.get("_non_persistent_buffers_set", ())
    for name, tensor in {**held.get("_parameters", {}), **held.get("_buffers", {})}.items():
        if isinstance(tensor, torch.Tensor) and name not in unsaved:
            yield prefix + name, tensor.detach()
    for name, child in held.get("_modules", {}).items():
        if child is not None:
            yield from _module_tensors(child, f"{prefix}{name}.")


def _unwrapped(weights: Weights) -> Weights:
    """Without the prefixes of DataParallel, torch.compile and Lightning.

    A wrapper is whatever holds every layer. Vectors beside it, such as a loss's class weights,
    are not the network's.
    """
    weights = {key.replace("_orig_mod.", ""): tensor for key, tensor in weights.items()}
    while True:
        layers = [key.split(".") for key, tensor in weights.items() if tensor.ndim > 1]
        if len({key[0] for key in layers}) != 1 or min(map(len, layers)) <= 2:
            return weights
        prefix = f"{layers[0][0]}."
        weights = {k.removeprefix(prefix): t for k, t in weights.items() if k.startswith(prefix)}


def _classes(notes: dict[Any, Any]) -> tuple[str, ...]:
    for key in _CLASS_KEYS:
        names = notes.get(key)
        if isinstance(names, dict) and all(isinstance(index, int) for index in names.values()):
            names = sorted(names, key=names.__getitem__)
        if isinstance(names, list | tuple) and names and all(isinstance(n, str) for n in names):
            return tuple(names)
    return ()
