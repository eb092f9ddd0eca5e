"""Assembling an `XNNGraph`, the form in which ExecuTorch hands a network to XNNPACK."""

import hashlib
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mobileflower.formats.executorch.private import xnnpack_payload
from mobileflower.formats.flatc import Document
from mobileflower.graph import ops
from mobileflower.graph.ops import Quantization

_NOT_EXTERNAL, _BY_NAME = 2**32 - 1, 2**64 - 1
_EXTERNAL_INPUT, _EXTERNAL_OUTPUT = 1, 2
_TYPES = {"float32": "fp32", "float16": "fp16", "int8": "qint8", "uint8": "quint8"}
_PER_CHANNEL_TYPES = {"int8": "qcint8", "int32": "qcint32"}


class Subgraph:
    """Value 0 is the pixels, and value 1 the probabilities."""

    def __init__(self, input_shape: Sequence[int], classes: int) -> None:
        self._values: list[Document] = []
        self._nodes: list[Document] = []
        self._spans: list[Document] = [{}]
        self.constants: dict[str, bytes] = {}
        """By name. They lie outside the payload, which the runtime frees once it is compiled."""
        self.pixels = self._define(input_shape, "quint8", _per_tensor(1, 0), _EXTERNAL_INPUT)
        self.probabilities = self._define((1, classes), "fp32", None, _EXTERNAL_OUTPUT)

    def value(self, shape: Sequence[int], quantization: Quantization | None) -> int:
        if quantization is None:
            return self._define(shape, "fp32", None)
        return self._define(shape, "qint8", _per_tensor(quantization.scale, quantization.zero))

    def constant(self, values: NDArray[Any], quantization: Quantization | None = None) -> int:
        parameters = _per_tensor(quantization.scale, quantization.zero) if quantization else None
        return self._define(values.shape, _TYPES[values.dtype.name], parameters, data=values)

    def per_channel(self, values: NDArray[Any], scales: NDArray[np.float32], axis: int) -> int:
        stored = {"scale_buffer_idx": self._store(scales), "num_scales": len(scales)}
        parameters = "PerChannelQuant", {"scale": [], "channel_dim": axis, **stored}
        kind = _PER_CHANNEL_TYPES[values.dtype.name]
        return self._define(values.shape, kind, parameters, data=values)

    def node(
        self, kind: str, output: int, bounds: ops.Bounds = ops.UNBOUNDED, /, **fields: Any
    ) -> int:
        """Append a node, and return its output."""
        node = {"xnode_union_type": f"XNN{kind}", "xnode_union": {**fields, "output_id": output}}
        if bounds != ops.UNBOUNDED:
            # As text, which is how flatc reads an infinity.
            node["output_min_max"] = {"output_min": str(bounds[0]), "output_max": str(bounds[1])}
        self._nodes.append({**node, "debug_handle": len(self._nodes)})
        return output

    def payload(self) -> bytes:
        graph = {
            "version": "0",
            "xnodes": self._nodes,
            "xvalues": self._values,
            "num_externs": 2,
            "input_ids": [self.pixels],
            "output_ids": [self.probabilities],
            "constant_data": self._spans,
        }
        return xnnpack_payload(graph)

    def _define(
        self,
        shape: Sequence[int],
        kind: str,
        parameters: tuple[str, Document] | None,
        flags: int = 0,
        data: NDArray[Any] | None = None,
    ) -> int:
        index = len(self._values)
        value = {
            "datatype": f"xnn_datatype_{kind}",
            "num_dims": len(shape),
            "dims": list(shape),
            "constant_buffer_idx": 0 if data is None else self._store(data),
            "external_id": index if flags else _NOT_EXTERNAL,
            "flags": flags,
            "id_out": index,
        }
        table = "XNNTensorValue"
        if parameters:
            table, (scheme, numbers) = "XNNQuantizedTensorValue", parameters
            value = {"tensor_value": value, "quant_params_type": scheme, "quant_params": numbers}
        self._values.append({"xvalue_union_type": table, "xvalue_union": value})
        return index

    def _store(self, values: NDArray[Any]) -> int:
        # XNNPACK may read 16 bytes past the end. Models in one app share a cache, keyed by name.
        data = values.tobytes() + bytes(16)
        name = hashlib.sha256(data).hexdigest()
        self.constants[name] = data
        self._spans.append({"offset": _BY_NAME, "size": values.nbytes, "named_key": name})
        return len(self._spans) - 1


def _per_tensor(scale: float, zero: int) -> tuple[str, Document]:
    return "PerTensorQuant", {"scale": float(np.float32(scale)), "zero_point": int(zero)}
