"""The graph as a .pte: one call to XNNPACK, from uint8 pixels to float32 probabilities."""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from mobileflower.formats.description import Description
from mobileflower.formats.executorch.private import program_file
from mobileflower.formats.executorch.xnnpack import xnnpack_subgraph
from mobileflower.formats.flatc import Document
from mobileflower.graph.graph import Graph


def write(graph: Graph, description: Description, path: Path) -> None:
    methods = [
        _forward((1, *graph.input.shape), graph.classes),
        _constant_method("get_labels", description.labels),
        _constant_method(
            "get_metadata", [replace(description, ending=graph.ending).metadata_json()]
        ),
    ]
    delegate = xnnpack_subgraph(graph, half=description.precision == "float16")
    program = {
        "execution_plan": methods,
        # The program has no constants of its own, but the runtime wants the reserved first one.
        "constant_segment": {"offsets": [0]},
        "named_data": [
            {"key": name, "segment_index": index}
            for index, name in enumerate(delegate.constants, 1)
        ],
    }
    path.write_bytes(program_file(program, [delegate.payload(), *delegate.constants.values()]))


def _forward(shape: tuple[int, ...], classes: int) -> Document:
    # XNNPACK may read a little past the end of its input.
    output_at = (math.prod(shape) + 31) // 16 * 16
    call = {"instr_args_type": "DelegateCall", "instr_args": {"args": [0, 1]}}
    delegate = {"id": "XnnpackBackend", "processed": {"location": "SEGMENT"}, "compile_specs": []}
    values = [_tensor("BYTE", shape, 0), _tensor("FLOAT", (1, classes), output_at)]
    return {
        **_method("forward", values, [0], [1], [call]),
        "delegates": [delegate],
        "non_const_buffer_sizes": [0, output_at + 4 * classes],
    }


def _tensor(scalar: str, shape: Sequence[int], offset: int) -> Document:
    tensor = {
        "scalar_type": scalar,
        "sizes": shape,
        "dim_order": list(range(len(shape))),
        "allocation_info": {"memory_id": 1, "memory_offset_low": offset},
    }
    return {"val_type": "Tensor", "val": tensor}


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
