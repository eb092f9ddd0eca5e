"""Anyone's .pte that takes one float32 photo."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mobileflower.data.photos.preprocessing import Pixels
from mobileflower.errors import InputError
from mobileflower.formats import conventions
from mobileflower.formats.executorch.private import read_program
from mobileflower.formats.executorch.runtime import _Program
from mobileflower.formats.exported import ForeignFile, Structure
from mobileflower.formats.foreign import Feed, Network, Scores

_CARRIES = ("Convert", "Reshape", "Transpose", "view_copy", "squeeze", "quantize", "clone")


def load(path: Path, size: tuple[int, int] | None) -> Network:
    return _PteNetwork(path, size)


class _Undescribed(_Program):
    def __init__(self, path: Path) -> None:
        with suppress(ForeignFile):
            super().__init__(path, 1)


class _PteNetwork(Network):
    def __init__(self, path: Path, size: tuple[int, int] | None) -> None:
        self.path, self._program = path, _Undescribed(path)
        program, delegates = read_program(path.read_bytes())
        plans = [plan for plan in program["execution_plan"] if plan["name"] == "forward"]
        inputs = [plan["values"][index]["val"] for plan in plans for index in plan["inputs"]]
        self._take_input([tensor.get("sizes", []) for tensor in inputs], size)
        if inputs[0]["scalar_type"] != "FLOAT" or inputs[0]["dim_order"] != [0, 1, 2, 3]:
            raise InputError(
                f"{path} doesn't take a contiguous float32 tensor. Give its float checkpoint."
            )
        self.likely = conventions.IMAGENET if self.shape[2] == 3 else conventions.ZERO_TO_ONE
        self._take_output(_scores(plans[0], delegates))

    def structure(self) -> Structure:
        return self._program.structure()

    def refuse_unless_float(self) -> None:
        raise InputError(f"{self.path} is already exported. Give the model that it was made from.")

    def _run(self, pixels: Pixels, feed: Feed) -> NDArray[Any]:
        return np.concatenate([self._program.probabilities(feed(photo)) for photo in pixels])


def _scores(plan: dict[str, Any], delegates: list[dict[str, Any]]) -> Scores:
    """A softmax shows in the scores themselves, but a sigmoid only in the program."""
    names = []
    for step in plan["chains"][0]["instructions"]:
        arguments = step["instr_args"]
        if step["instr_args_type"] == "KernelCall":
            names.append(plan["operators"][arguments["op_index"]]["name"])
        elif step["instr_args_type"] == "DelegateCall":
            nodes = delegates[arguments["delegate_index"]]["xnodes"]
            names += [node["xnode_union_type"] for node in nodes]
    computing = [name for name in names if not any(word in name for word in _CARRIES)]
    return "sigmoid" if "sigmoid" in "".join(computing[-1:]).lower() else "logits"
