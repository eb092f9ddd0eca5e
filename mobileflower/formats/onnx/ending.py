"""The float operators that turn an .onnx's logits into its scores."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

from mobileflower.model import Ending


def ending_nodes(logits: str, output: str, classes: int, ending: Ending) -> list[onnx.NodeProto]:
    """From `[1, logits]` to `[1, classes]`, in opset 13 and later."""

    def node(kind: str, inputs: list[str], *outputs: str, **attributes: object) -> onnx.NodeProto:
        return helper.make_node(kind, inputs, outputs, outputs[0], **attributes)  # type: ignore[arg-type]

    match ending:
        case "softmax":
            return [node("Softmax", [logits], output, axis=1)]
        case "sigmoid":
            return [node("Sigmoid", [logits], output)]
        case "open":
            lengths = numpy_helper.from_array(np.array([classes, 1], np.int64))
            return [
                node("Constant", [], "ending/lengths", value=lengths),
                node("Split", [logits, "ending/lengths"], "ending/classes", "ending/any", axis=1),
                node("Softmax", ["ending/classes"], "ending/shares", axis=1),
                node("Sigmoid", ["ending/any"], "ending/known"),
                node("Mul", ["ending/shares", "ending/known"], output),
            ]
