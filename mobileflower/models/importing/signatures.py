"""Which of timm's and torchvision's architectures have a checkpoint's keys and shapes.

Building a thousand networks to find out would take a minute, so `signatures.txt` lists a digest
of each. `python -m mobileflower.models.importing.signatures` writes it again.
"""

import hashlib
import warnings
from collections import defaultdict
from collections.abc import Mapping
from functools import cache
from pathlib import Path

import torch

from mobileflower.models.architectures.blank import Uninitialised

_TABLE = Path(__file__).with_suffix(".txt")
_HEADS = {"fc", "classifier", "classif", "head", "head_dist", "heads", "last_linear"}
# Inception's and GoogLeNet's side heads, which only training runs.
AUXILIARY = ("AuxLogits.", "aux1.", "aux2.")


def in_head(key: str) -> bool:
    return key.partition(".")[0] in _HEADS


def signature(weights: Mapping[str, torch.Tensor]) -> str:
    """The same whatever the head, and whether or not BatchNorm's counters were saved.

    It ignores the names of the network's own parts, which `nn.Sequential(*children)` loses.
    """
    layout = sorted(
        (key.partition(".")[2], tuple(tensor.shape))
        for key, tensor in weights.items()
        if not in_head(key) and not key.startswith(AUXILIARY)
        if not key.endswith("num_batches_tracked")
    )
    return hashlib.sha256(repr(layout).encode()).hexdigest()[:12]


def architectures_like(weights: Mapping[str, torch.Tensor]) -> list[str]:
    """Values for `--arch`, the plainest first."""
    return _table().get(signature(weights), [])


@cache
def _table() -> dict[str, list[str]]:
    rows = (line.split() for line in _TABLE.read_text("ascii").splitlines())
    return {digest: names for digest, *names in rows}


def _write_table() -> None:
    import timm
    from torchvision import models

    found: dict[str, list[str]] = defaultdict(list)
    for name in timm.list_models():
        with torch.device("meta"), Uninitialised():
            found[signature(timm.create_model(name).state_dict())].append(name)
    table = {}
    for digest, names in found.items():
        # Checkpoints descend from published weights, where an architecture has any.
        published = [name for name in names if timm.is_model_pretrained(name)]
        table[digest] = [f"timm:{name}" for name in sorted(published or names, key=len)]
    for name in models.list_models(models):
        # These read tensors' values while they are built.
        device = "cpu" if name.startswith(("regnet", "maxvit")) else "meta"
        with torch.device(device), Uninitialised(), warnings.catch_warnings(action="ignore"):
            twins = table.setdefault(signature(models.get_model(name).state_dict()), [])
        if f"timm:{name}" not in twins:
            twins.append(f"torchvision:{name}")
    rows = sorted(table.items(), key=lambda row: row[1])
    _TABLE.write_text("".join(f"{digest} {' '.join(names)}\n" for digest, names in rows), "ascii")


if __name__ == "__main__":
    _write_table()
