"""The files that `--soc` adds. Both wrap one binary, so the compiler runs once for the two."""

import json
import tempfile
from collections.abc import Collection, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mobileflower.devices.choosing import in_parallel
from mobileflower.devices.npu.compiler import ESTIMATED_CHIP, HEADER, compile_network, options
from mobileflower.devices.npu.network import GRAPH, INPUT, OUTPUT, Network
from mobileflower.devices.npu.rewrites import fitted
from mobileflower.devices.npu.translation import translate
from mobileflower.devices.snapdragon import Snapdragon
from mobileflower.devices.timing.figures import NpuCost
from mobileflower.formats.description import Description
from mobileflower.formats.registry import FORMATS, target_of
from mobileflower.formats.tflite.file import TfliteFile

if TYPE_CHECKING:
    from mobileflower.graph.graph import Graph

COMPILED_TARGETS = "executorch", "onnx"
_MARKS = {"executorch": b"QnnBackend", "onnx": b"EPContext"}


@dataclass(frozen=True, kw_only=True)
class _CompiledDescription(Description):
    npu: NpuCost

    def metadata_json(self) -> str:
        return json.dumps(json.loads(super().metadata_json()) | {"npu": asdict(self.npu)})


def compiled_name(chip: Snapdragon, target: str) -> str:
    return f"model.{chip.part}{FORMATS[target].suffix}"


def is_compiled(file: Path) -> bool:
    """Whether it is for a chip's NPU, and so can't run on a CPU."""
    mark = _MARKS.get(target_of(file) or "")
    return mark is not None and mark in file.read_bytes()


def write_compiled(
    model: Graph | Path,
    description: Description,
    chip: Snapdragon,
    folder: Path,
    targets: Sequence[str],
    wide: Collection[str] = (),
) -> list[Path]:
    """Write `model.SOC.pte` and `model.SOC.onnx`, as far as `targets` names their formats.

    `model` is a quantized graph or an int8 .tflite. The nodes in `wide` get 16-bit activations.
    """
    network = fitted(_translated(model, description), wide)
    binary, cost = compile_with_cost(network, chip, "this network")
    described, paths = _CompiledDescription(**vars(description), npu=cost), []
    for target, write in zip(COMPILED_TARGETS, (write_pte, _write_onnx), strict=True):
        if target in targets:
            paths.append(folder / compiled_name(chip, target))
            write(binary, network, described, chip, paths[-1])
    return paths


def compile_with_cost(network: Network, chip: Snapdragon, name: str) -> tuple[bytes, NpuCost]:
    real, proxy = in_parallel(lambda c: compile_network(network, c, name), [chip, ESTIMATED_CHIP])
    count = len(network.operators)
    return real.binary, NpuCost(chip.part, count, count, real.bytes_moved, proxy.cycles)


def _translated(model: Graph | Path, description: Description) -> Network:
    if isinstance(model, Path):
        return translate(TfliteFile(model))
    with tempfile.TemporaryDirectory(prefix="mobileflower-") as scratch:
        FORMATS["tflite"].write(model, description, Path(scratch, "model.tflite"))
        return translate(TfliteFile(Path(scratch, "model.tflite")))


def write_pte(
    binary: bytes, network: Network, description: Description, chip: Snapdragon, path: Path
) -> None:
    from mobileflower.formats.executorch.writer import write_program

    settings = {"key": "qnn_compile_spec", "value": list(options(chip, floats=network.floats))}
    shape, classes = network.input.shape, network.output.shape[-1]
    write_program(description, shape, classes, "QnnBackend", binary, path, [settings])


def _write_onnx(
    binary: bytes, network: Network, description: Description, chip: Snapdragon, path: Path
) -> None:
    from onnx import TensorProto, helper

    from mobileflower.formats.onnx.writer import save_with_metadata

    context: dict[str, Any] = {
        "embed_mode": 1,
        "ep_cache_context": binary[HEADER:],
        "partition_name": GRAPH,
    }
    node = helper.make_node(
        "EPContext", [INPUT], [OUTPUT], GRAPH, domain="com.microsoft", source="QNN", **context
    )
    image = helper.make_tensor_value_info(INPUT, TensorProto.UINT8, network.input.shape)
    scores = helper.make_tensor_value_info(OUTPUT, TensorProto.FLOAT, network.output.shape)
    opsets = [helper.make_opsetid("", 14), helper.make_opsetid("com.microsoft", 1)]
    graph = helper.make_graph([node], "main", [image], [scores])
    save_with_metadata(
        helper.make_model(graph, opset_imports=opsets, ir_version=7), description, path
    )
