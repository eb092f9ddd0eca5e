"""timm's and Transformers' folders, on this computer or on the Hugging Face Hub."""

import json
import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from mobileflower.errors import InputError
from mobileflower.models.architectures.backbones import downloading
from mobileflower.models.architectures.blank import Uninitialised
from mobileflower.models.architectures.catalogue import default_preprocessing
from mobileflower.models.importing.adopting import Found
from mobileflower.models.importing.files.checkpoints import read_checkpoint
from mobileflower.models.importing.files.notes import notes_in
from mobileflower.models.importing.hub.transformers import from_transformers
from mobileflower.models.options import settled
from mobileflower.silence import silenced

CONFIG = "config.json"
WEIGHTS = ("model.safetensors", "pytorch_model.bin")
_PREFIXES = r"(hf[-_]hub:|hf:(//)?|https://huggingface\.co/)"
_FILE_SUFFIXES = (".pt", ".pth", ".ckpt", ".safetensors", ".bin", ".pkl", ".tar", ".json")

type Files = Callable[[str], Path | None]
"""Gives a folder's file of that name, if it has one."""


def hub_name(model: str) -> str | None:
    """`OWNER/NAME`, unless that is more likely a mistyped path, which stays on this computer."""
    match = re.fullmatch(rf"{_PREFIXES}?(?P<name>(?P<owner>\w[\w-]*)/\w[\w.-]*)", model)
    if not match or match[1]:
        return match["name"] if match else None
    local = Path(match["owner"]).exists() or model.endswith(_FILE_SUFFIXES)
    return None if local else match["name"]


def from_hub(name: str) -> Found:
    from huggingface_hub import errors, hf_hub_download

    def files(file: str) -> Path | None:
        with downloading(name, "give their folder as MODEL"):
            try:
                return Path(hf_hub_download(name, file))
            except errors.RemoteEntryNotFoundError:
                return None
            except (errors.RepositoryNotFoundError, errors.HFValidationError) as error:
                raise InputError(
                    f"{name} doesn't exist, here or among the Hugging Face models that are open "
                    "to you. Check the name, or run hf auth login."
                ) from error

    return _from_files(files, name)


def from_folder(folder: Path) -> Found:
    return _from_files(lambda n: folder / n if (folder / n).is_file() else None, str(folder))


def is_model_folder(folder: Path) -> bool:
    """As opposed to one where a training script left its own `config.json`."""
    return (folder / CONFIG).is_file() and bool(
        _json(folder / CONFIG).keys() & {"architecture", "model_type"}
    )


def _from_files(files: Files, name: str) -> Found:
    config = _json(files(CONFIG))
    if not config.keys() & {"architecture", "model_type"}:
        raise InputError(f"{name} has no timm or Transformers {CONFIG}. Give its checkpoint.")
    if not (weights := next(filter(None, map(files, WEIGHTS)), None)):
        raise InputError(f"{name} has no {' or '.join(WEIGHTS)}. Give a folder with its weights.")
    notes = notes_in(config, {})
    # Transformers calls outputs that nobody named LABEL_0 and so on.
    labels = () if "LABEL_0" in notes.classes else notes.classes
    several = config.get("problem_type") == "multi_label_classification"
    if "architecture" in config:
        found = _from_timm(config, weights, name)
    else:
        processor = _json(files("preprocessor_config.json"))
        with silenced():
            found = from_transformers(config, processor, weights, name)
    return replace(found, labels=labels, ending="sigmoid" if several else None)


def _from_timm(config: dict[str, Any], path: Path, name: str) -> Found:
    import timm

    arch, checkpoint = str(config["architecture"]), read_checkpoint(path)
    usual = default_preprocessing(f"timm:{arch}")
    # Older folders have these at the top.
    saved = notes_in(config.get("pretrained_cfg", config), {}).settings
    # A fine-tuned model's folder repeats its backbone's settings, so these are only the usual ones.
    usual = settled(usual, saved, {})[0]
    stem = timm.get_pretrained_cfg(arch).first_conv  # type: ignore[union-attr]
    # These would make timm read other files.
    unsafe = ("checkpoint_path", "pretrained", "cache_dir")
    options = {
        k: v for k, v in (config.get("model_args") or {}).items() if not k.startswith(unsafe)
    }
    options |= {key: config[key] for key in ("num_classes", "global_pool") if config.get(key)}
    if "num_classes" not in options and (
        named := config.get("label_names", config.get("id2label"))
    ):
        options["num_classes"] = len(named)
    try:
        if isinstance(stem, str):
            options["in_chans"] = checkpoint.weights[f"{stem}.weight"].shape[1]
        with Uninitialised():
            module = timm.create_model(arch, **options)
        module.load_state_dict(checkpoint.weights)
    except (KeyError, RuntimeError, TypeError, ValueError, AssertionError) as error:
        raise InputError(
            f"{name}'s weights aren't those of the {arch} classifier that its {CONFIG} describes. "
            f"Copy the folder again, or train a head for a backbone with train --arch timm:{arch}."
        ) from error
    return Found(module.eval(), f"timm:{arch}", usual)


def _json(path: Path | None) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes()) if path else {}
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is malformed: {error}. Correct it.") from error
    return content if isinstance(content, dict) else {}
