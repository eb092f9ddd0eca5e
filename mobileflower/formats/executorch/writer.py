"""The graph as a .pte: one call to XNNPACK, from uint8 pixels to float32 probabilities."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import accumulate
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from mobileflower.formats.description import Description
from mobileflower.formats.executorch.private import program_file
from mobileflower.formats.executorch.xnnpack import xnnpack_subgraph
from mobileflower.formats.flatc import Document
from mobileflower.graph.graph import Graph

_SCALARS = {"int8": "CHAR", "float32": "FLOAT"}


def write(graph: Graph, description: Description, path: Path) -> None:
    delegate = xnnpack_subgraph(graph, half=description.precision == "float16")
    write_program(
        replace(description, ending=graph.ending),
        (1, *graph.input.shape),
        graph.classes,
        "XnnpackBackend",
        delegate.payload(),
        path,
        constants=delegate.constants,
        fixed_inputs=delegate.fixed_inputs,
    )


def write_program(
    description: Description,
    input_shape: Sequence[int],
    classes: int,
    backend_id: str,
    payload: bytes,
    path: Path,
    compile_specs: Sequence[Document] = (),
    constants: Mapping[str, bytes] | None = None,
    fixed_inputs: Sequence[NDArray[Any]] = (),
) -> None:
    """One call to a back end, with the pixels, the `fixed_inputs` and the scores as arguments."""
    constants = constants or {}
    forward = _forward(input_shape, classes, fixed_inputs)
    forward["delegates"][0] |= {"id": backend_id, "compile_specs": compile_specs}
    methods = [
        forward,
        _constant_method("get_labels", description.labels),
        _constant_method("get_metadata", [description.metadata_json()]),
    ]
    fixed = [values.tobytes().ljust(_with_slack(values.nbytes), b"\0") for values in fixed_inputs]
    segments = [payload, *constants.values()]
    program = {
        "execution_plan": methods,
        # The runtime reserves the first constant.
        "constant_segment": {
            "segment_index": len(segments) if fixed else 0,
            "offsets": [0, *accumulate(map(len, fixed), initial=0)][:-1],
        },
        "named_data": [
            {"key": name, "segment_index": index} for index, name in enumerate(constants, 1)
        ],
    }
    path.write_bytes(program_file(program, segments + [b"".join(fixed)] * bool(fixed)))


def _forward(shape: Sequence[int], classes: int, fixed: Sequence[NDArray[Any]] = ()) -> Document:
    def planned(offset: int) -> Document:
        return {"allocation_info": {"memory_id": 1, "memory_offset_low": offset}}

    output_at = _with_slack(math.prod(shape))
    values = [
        _tensor("BYTE", shape, planned(0)),
        *(
            _tensor(_SCALARS[each.dtype.name], each.shape, {"data_buffer_idx": index})
            for index, each in enumerate(fixed, 1)
        ),
        _tensor("FLOAT", (1, classes), planned(output_at)),
    ]
    call = {"instr_args_type": "DelegateCall", "instr_args": {"args": [*range(len(values))]}}
    method = _method("forward", values, [0], [len(values) - 1], [call])
    delegates = [{"processed": {"location": "SEGMENT"}}]
    return method | {"delegates": delegates, "non_const_buffer_sizes": [0, output_at + 4 * classes]}


def _with_slack(size: int) -> int:
    """XNNPACK may read a little past the end of an input."""
    return (size + 31) // 16 * 16


def _tensor(scalar: str, shape: Sequence[int], place: Document) -> Document:
    tensor = {"scalar_type": scalar, "sizes": shape, "dim_order": list(range(len(shape)))}
    return {"val_type": "Tensor", "val": tensor | place}


def _constant_method(name: str, texts: Sequence[str]) -> Document:
    values = [{"val_type": "String", "val": {"string_val": text}} for text in texts]
    return _method(name, values, [], list(range(len(texts))), [])


def _method(
    name: str,
    values: list[Document],
    inputs: list[int],
    outputs: list[int],
    instructions: list[Document],
) -> Document:
    return {
        "name": name,
        "container_meta_type": {"encoded_inp_str": "", "encoded_out_str": ""},
        "values": values,
        "inputs": inputs,
        "outputs": outputs,
        "chains": [{"inputs": inputs, "outputs": outputs, "instructions": instructions}],
        "operators": [],
        "delegates": [],
        "non_const_buffer_sizes": [0],
    }
