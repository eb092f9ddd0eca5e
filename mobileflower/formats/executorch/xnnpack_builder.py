"""Assembling an `XNNGraph`, the form in which ExecuTorch hands a network to XNNPACK.

ExecuTorch's Android build turns on a cache of packed weights, which every model in an app shares.
That sets two rules. The cache knows weights only by name, so a name must cover all that is packed
with them. And up to ExecuTorch 1.5.1 it frees every named constant after packing, so a constant
that isn't packed must be an input instead.
"""

import hashlib
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mobileflower.formats.executorch.private import SAFE_NAME, xnnpack_payload
from mobileflower.formats.flatc import Document
from mobileflower.graph import ops
from mobileflower.graph.ops import Quantization

_NOT_EXTERNAL, _BY_NAME = 2**32 - 1, 2**64 - 1
_EXTERNAL_INPUT, _EXTERNAL_OUTPUT = 1, 2
_TYPES = {"float32": "fp32", "float16": "fp16", "int8": "qint8", "uint8": "quint8"}
_PER_CHANNEL_TYPES = {"int8": "qcint8", "int32": "qcint32"}


class Subgraph:
    def __init__(self, input_shape: Sequence[int], classes: int) -> None:
        self._values: list[Document] = []
        self._nodes: list[Document] = []
        self._spans: list[Document] = [{}]
        self.constants: dict[str, bytes] = {}
        """By name. They lie outside the payload, which the runtime frees once it is compiled."""
        self.fixed_inputs: list[NDArray[Any]] = []
        """What the program must pass after the pixels."""
        self.pixels = self._define(input_shape, "quint8", _per_tensor(1, 0), _EXTERNAL_INPUT)
        self._inputs = [self.pixels]
        self.probabilities = self._define((1, classes), "fp32", None, _EXTERNAL_OUTPUT)

    def value(self, shape: Sequence[int], quantization: Quantization | None) -> int:
        if quantization is None:
            return self._define(shape, "fp32", None)
        return self._define(shape, "qint8", _per_tensor(quantization.scale, quantization.zero))

    def operand(self, values: NDArray[Any], quantization: Quantization | None = None) -> int:
        """A constant for an operation that doesn't pack it."""
        parameters = _per_tensor(quantization.scale, quantization.zero) if quantization else None
        kind = _TYPES[values.dtype.name]
        if quantization and values.size == 1:  # It goes into a lookup table as the file loads.
            return self._define(values.shape, kind, parameters, data=self._store(values))
        self.fixed_inputs.append(values)
        self._inputs.append(self._define(values.shape, kind, parameters, _EXTERNAL_INPUT))
        return self._inputs[-1]

    def weights(
        self, values: NDArray[Any], layer: object, scales: NDArray[np.float32] | None, axis: int
    ) -> int:
        """`layer` is all else that packing them depends on."""
        if scales is None:
            data = self._store(values, layer)
            return self._define(values.shape, _TYPES[values.dtype.name], None, data=data)
        stored = {"scale_buffer_idx": self._store(scales), "num_scales": len(scales)}
        parameters = "PerChannelQuant", {"scale": [], "channel_dim": axis, **stored}
        kind = _PER_CHANNEL_TYPES[values.dtype.name]
        return self._define(
            values.shape, kind, parameters, data=self._store(values, (layer, scales.tobytes()))
        )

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
        # The call's arguments are the inputs and then the output.
        for position, index in enumerate([*self._inputs, self.probabilities]):
            value = self._values[index]["xvalue_union"]
            value.get("tensor_value", value)["external_id"] = position
        graph = {
            "version": "0",
            "xnodes": self._nodes,
            "xvalues": self._values,
            "num_externs": len(self._inputs) + 1,
            "input_ids": self._inputs,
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
        data: int = 0,
    ) -> int:
        index = len(self._values)
        value = {
            "datatype": f"xnn_datatype_{kind}",
            "num_dims": len(shape),
            "dims": list(shape),
            "constant_buffer_idx": data,
            "external_id": _NOT_EXTERNAL,
            "flags": flags,
            "id_out": index,
        }
        table = "XNNTensorValue"
        if parameters:
            table, (scheme, numbers) = "XNNQuantizedTensorValue", parameters
            value = {"tensor_value": value, "quant_params_type": scheme, "quant_params": numbers}
        self._values.append({"xvalue_union_type": table, "xvalue_union": value})
        return index

    def _store(self, values: NDArray[Any], layer: object = None) -> int:
        # XNNPACK may read 16 bytes past the end.
        data = values.tobytes() + bytes(16)
        name = SAFE_NAME + hashlib.sha256(data + repr(layer).encode()).hexdigest()[:40]
        self.constants[name] = data
        self._spans.append({"offset": _BY_NAME, "size": values.nbytes, "named_key": name})
        return len(self._spans) - 1


def _per_tensor(scale: float, zero: int) -> tuple[str, Document]:
    return "PerTensorQuant", {"scale": float(np.float32(scale)), "zero_point": int(zero)}
