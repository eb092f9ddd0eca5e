"""The float operators that turn a .tflite's logits into its scores."""

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from mobileflower.formats.tflite.builder import Flatbuffer
from mobileflower.model import Ending


def add_ending(file: Flatbuffer, logits: int, classes: int, ending: Ending) -> int:
    """From `[1, logits]` in float32 to the tensor `probabilities`."""

    def floats(name: str, length: int = classes) -> int:
        return file.tensor(name, (1, length), "float32")

    def part(name: str, start: int, length: int) -> int:
        window = {"start": [0, start], "size": [1, length]}
        bounds = [file.constant(f"{name}/{k}", np.array(v, np.int32)) for k, v in window.items()]
        return file.operator(
            "SLICE", [logits, *bounds], floats(name, length), schema.SliceOptionsT()
        )

    def softmax(source: int, name: str) -> int:
        return file.operator("SOFTMAX", [source], floats(name), schema.SoftmaxOptionsT(1.0))

    match ending:
        case "softmax":
            return softmax(logits, "probabilities")
        case "sigmoid":
            return file.operator("LOGISTIC", [logits], floats("probabilities"))
        case "open":
            shares = softmax(part("class_logits", 0, classes), "shares")
            known = file.operator("LOGISTIC", [part("known_logit", classes, 1)], floats("known", 1))
            product = floats("probabilities")
            return file.operator("MUL", [shares, known], product, schema.MulOptionsT())
