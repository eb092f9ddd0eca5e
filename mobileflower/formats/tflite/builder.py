"""Assembling a .tflite flatbuffer through LiteRT's schema."""

from collections.abc import Sequence
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from numpy.typing import ArrayLike, NDArray

# The operator versions that introduced int8; every float operator here is version 1.
_INT8_VERSIONS = {"CONV_2D": 3, "DEPTHWISE_CONV_2D": 3, "HARD_SWISH": 1, "RESHAPE": 1}


class Flatbuffer:
    def __init__(self) -> None:
        # The schema types every list as optional.
        self.model: Any = schema.ModelT(version=3, description="mobileflower")
        self.model.buffers, self.model.operatorCodes = [schema.BufferT()], []
        self.subgraph: Any = schema.SubGraphT(name="main", tensors=[], operators=[])
        self.model.subgraphs = [self.subgraph]
        self._codes: dict[tuple[str, int], int] = {}

    def tensor(
        self,
        name: str,
        shape: Sequence[int],
        dtype: str,
        scales: ArrayLike | None = None,
        zero: int = 0,
        axis: int = 0,
    ) -> int:
        kind = getattr(schema.TensorType, dtype.upper())
        tensor: Any = schema.TensorT(shape=list(shape), type=kind, name=name, hasRank=True)
        if scales is not None:
            steps = np.atleast_1d(np.asarray(scales, np.float32))
            tensor.quantization = schema.QuantizationParametersT(
                scale=steps, zeroPoint=np.full(len(steps), zero, np.int64), quantizedDimension=axis
            )
        self.subgraph.tensors.append(tensor)
        return len(self.subgraph.tensors) - 1

    def constant(self, name: str, values: NDArray[Any], **quantization: Any) -> int:
        index = self.tensor(name, values.shape, values.dtype.name, **quantization)
        self.subgraph.tensors[index].buffer = add_buffer(self.model, values.tobytes())
        return index

    def operator(
        self, kind: str, inputs: Sequence[int], output: int, options: Any = None, version: int = 0
    ) -> int:
        """Append an operator, and return its output."""
        int8 = self.subgraph.tensors[inputs[0]].type == schema.TensorType.INT8
        version = max(version, _INT8_VERSIONS.get(kind, 2) if int8 else 1)
        if (kind, version) not in self._codes:
            self._codes[kind, version] = len(self._codes)
            code = getattr(schema.BuiltinOperator, kind)
            self.model.operatorCodes.append(
                schema.OperatorCodeT(
                    deprecatedBuiltinCode=min(code, 127), builtinCode=code, version=version
                )
            )
        operator = schema.OperatorT(self._codes[kind, version], list(inputs), [output])
        if options is not None:
            operator.builtinOptions = options
            operator.builtinOptionsType = getattr(
                schema.BuiltinOptions, type(options).__name__[:-1]
            )
        self.subgraph.operators.append(operator)
        return output


class _AlignedBuffer(schema.BufferT):
    """The schema asks for 16-byte alignment, which its Python packer leaves out."""

    def Pack(self, builder: flatbuffers.Builder) -> int:
        builder.Prep(16, len(self.data))  # type: ignore[arg-type]
        offset: int = super().Pack(builder)
        return offset


def add_buffer(model: Any, data: bytes) -> int:
    model.buffers.append(_AlignedBuffer(np.frombuffer(data, np.uint8)))
    return len(model.buffers) - 1


def serialise(model: Any) -> bytes:
    size = sum(len(buffer.data) for buffer in model.buffers if buffer.data is not None)
    builder = flatbuffers.Builder(size + (1 << 20))
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    return bytes(builder.Output())
