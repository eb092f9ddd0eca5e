"""A graph in a file: safetensors, with the nodes as JSON in its header. Loading runs no code."""

import json
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Any, get_args

import numpy as np
import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file

from mobileflower.errors import InputError
from mobileflower.graph import ops
from mobileflower.graph.graph import Graph, Node

_RECORDS = (*get_args(ops.Op.__value__), ops.IntegerWeights, ops.Quantization, Node)
_KINDS: dict[str, Any] = {record.__name__: record for record in _RECORDS}
_VERSION = 1


def save_graph(graph: Graph, path: Path) -> None:
    tensors: dict[str, torch.Tensor] = {}

    def plain(value: Any) -> Any:
        if is_dataclass(value):
            held = {field.name: getattr(value, field.name) for field in fields(value)}
            return {"kind": type(value).__name__, **held}
        key = str(len(tensors))
        tensors[key] = torch.as_tensor(value).clone(memory_format=torch.contiguous_format)
        return {"kind": "array" if isinstance(value, np.ndarray) else "tensor", "key": key}

    document = {"version": _VERSION, "ending": graph.ending, "nodes": list(graph)}
    text = json.dumps(document, default=plain)
    save_file(tensors, path, {"graph": text})


@torch.inference_mode(False)
def load_graph(path: Path) -> Graph:
    def revived(stored: dict[str, Any]) -> Any:
        match stored.pop("kind", None):
            case None:
                return stored
            case "tensor":
                return file.get_tensor(stored["key"])
            case "array":
                return file.get_tensor(stored["key"]).numpy()
            case kind:
                held = {name: tuple(v) if isinstance(v, list) else v for name, v in stored.items()}
                return _KINDS[kind](**held)

    try:
        with safe_open(path, "pt") as file:
            text = file.metadata()["graph"]
            if json.loads(text)["version"] > _VERSION:
                raise InputError(f"{path} is newer than this release reads. Upgrade mobileflower.")
            document = json.loads(text, object_hook=revived)
            return Graph(document["nodes"], ending=document["ending"])
    except (OSError, SafetensorError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path} is cut short, or isn't a graph. Copy it again.") from error
