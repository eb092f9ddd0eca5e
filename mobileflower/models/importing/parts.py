"""Finding a known backbone among a checkpoint's keys, whatever it was named and wrapped in."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from mobileflower.models.importing.files.checkpoints import Weights
from mobileflower.models.importing.signatures import architectures_like, in_head


@dataclass(frozen=True)
class Parts:
    backbone: Weights
    """Without `prefix`."""
    head: Weights
    """Everything else, under the checkpoint's own keys."""
    prefix: str
    alike: list[str]
    """The architectures that have such a backbone."""

    @property
    def grey(self) -> bool:
        return _is_grey(self.backbone)


def parts_of(weights: Weights) -> Parts:
    """The first split that gives a known backbone, or else the usual one."""
    splits = []
    for prefix, backbone in _backbones(weights):
        head = {k: t for k, t in weights.items() if not _within(k, prefix, backbone)}
        splits.append(Parts(backbone, head, prefix, architectures_like(_in_colour(backbone))))
        if splits[-1].alike:
            return splits[-1]
    return splits[0]


def _within(key: str, prefix: str, backbone: Weights) -> bool:
    return key.startswith(prefix) and key.removeprefix(prefix) in backbone


def _backbones(weights: Weights) -> Iterator[tuple[str, Weights]]:
    """Going down into whichever child holds the most, with and without its linear parts."""
    prefix = ""
    while True:
        backbone = {key: tensor for key, tensor in weights.items() if not in_head(key)}
        yield prefix, backbone
        groups = children(backbone)
        flat = {name for name, held in groups.items() if max(t.ndim for t in held.values()) == 2}
        yield prefix, {k: t for k, t in backbone.items() if k.partition(".")[0] not in flat}
        sizes = Counter(key.partition(".")[0] for key in weights if key.count(".") > 1)
        if not sizes:
            return
        [(largest, _)] = sizes.most_common(1)
        prefix, weights = f"{prefix}{largest}.", children(weights)[largest]


def children(weights: Weights) -> dict[str, Weights]:
    groups: dict[str, Weights] = defaultdict(dict)
    for key, tensor in weights.items():
        name, _, rest = key.partition(".")
        groups[name][rest] = tensor
    return groups


def in_natural_order(name: str) -> list[str]:
    """A sort key that puts layer 2 before layer 10."""
    return [part.zfill(9) if part.isdecimal() else part for part in re.split(r"(\d+)", name)]


def stem_key(weights: Weights) -> str:
    """The layer that takes the photo: of three channels, or else of one, and then the first."""
    filters = {key: t.shape for key, t in weights.items() if t.ndim == 4 and key.endswith("weight")}
    # Depthwise layers have one channel too, but safetensors' order of keys is no guide.
    return min(
        filters,
        key=lambda key: (
            filters[key][1] != 3,
            filters[key][1] != 1,
            not re.match(r"conv_stem|conv1\.|stem|patch_embed|Conv2d_1a", key),
            in_natural_order(key),
        ),
        default="",
    )


def _is_grey(backbone: Weights) -> bool:
    stem = backbone.get(stem_key(backbone))
    return stem is not None and stem.shape[1] == 1


def _in_colour(backbone: Weights) -> Weights:
    """With the first layer that the same architecture has for RGB."""
    key = stem_key(backbone)
    return backbone | {key: backbone[key].expand(-1, 3, -1, -1)} if _is_grey(backbone) else backbone
