"""Three-operator .tflite files, each with one of the traits that other converters' files have."""

import zipfile

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from mobileflower.formats import flatc
from mobileflower.formats.tflite.builder import Flatbuffer, add_buffer, serialise
from mobileflower.formats.tflite.metadata import SCHEMA

MEDIAPIPE, TASK, ML_KIT, STUDIO = LIBRARIES = (
    "MediaPipe Tasks",
    "Task Library",
    "ML Kit",
    "Android Studio binding",
)
_CLASSIFIERS = (MEDIAPIPE, TASK, ML_KIT)
_IMAGENET = {"mean": (124, 116, 104), "std": (58, 57, 57)}

# The traits, the libraries that refuse them, and a phrase of the reason.
CASES = {
    "plain": ({}, (), ""),
    "float": ({"dtype": "float32"}, (), ""),
    "quantized output": ({"output": "uint8"}, (), ""),
    "four-dimensional output": ({"scores": [1, 1, 1, 3]}, (), ""),
    "bare uint8": ({"metadata": False}, (), "no labels"),
    "bare float": ({"metadata": False, "dtype": "float32"}, _CLASSIFIERS, "NormalizationOptions"),
    "channels first": ({"shape": [1, 3, 8, 8]}, LIBRARIES, "[1, 3, 8, 8]"),
    "grey": ({"shape": [1, 8, 8, 1], "scores": [1, 1], "labels": 1}, LIBRARIES, "[1, 8, 8, 1]"),
    "with alpha": ({"shape": [1, 8, 8, 4], "scores": [1, 4], "labels": 4}, LIBRARIES, "8, 4]"),
    "int8 input": ({"dtype": "int8"}, LIBRARIES, "input is int8"),
    "int8 output": ({"output": "int8"}, LIBRARIES, "output is int8"),
    "per-channel float": ({"dtype": "float32", **_IMAGENET}, (MEDIAPIPE,), "between channels"),
    "uncancelled uint8": (_IMAGENET, (STUDIO,), "don't cancel"),
    "two means": ({"mean": (0, 0), "std": (1, 1)}, _CLASSIFIERS, "three of each"),
    "few labels": ({"labels": 2}, LIBRARIES, "2 labels"),
    "many labels": ({"labels": 4}, LIBRARIES, "4 labels"),
    "labels not packed": ({"labels": 0}, LIBRARIES, "isn't packed"),
    "compressed labels": ({"packing": zipfile.ZIP_DEFLATED}, _CLASSIFIERS, "compressed"),
    "three-dimensional output": ({"scores": [1, 1, 3]}, (TASK, ML_KIT), "[1, 1, 3]"),
    "two subgraphs": ({"subgraphs": 2}, (MEDIAPIPE, STUDIO), "2 subgraphs"),
    "unnamed input": ({"name": None}, (STUDIO,), "name"),
    "foreign metadata": ({"identifier": b"M999"}, LIBRARIES, "metadata is damaged"),
    "flex": ({"custom": "FlexErf"}, LIBRARIES, "FlexErf"),
}


def write_model(
    path,
    *,
    shape=(1, 8, 8, 3),
    dtype="uint8",
    scores=(1, 3),
    output="float32",
    subgraphs=1,
    custom=None,
    listed=None,
    metadata=True,
    identifier=b"M001",
    name="image",
    mean=(0,),
    std=(1,),
    labels=3,
    packing=zipfile.ZIP_STORED,
):
    """A model whose scores are the means of the input's channels.

    `listed` is an operator and a version that it asks the runtime for, but doesn't use.
    """
    file = Flatbuffer()
    source = last = file.tensor("image", shape, dtype, None if dtype == "float32" else 1)
    if dtype != "float32":
        last = file.operator("DEQUANTIZE", [last], file.tensor("real", shape, "float32"))
    axes = file.constant("axes", np.int32([2, 3] if shape[1] == 3 else [1, 2]))
    means = file.tensor("means", [1, scores[-1]], "float32")
    file.operator("MEAN", [last, axes], means, schema.ReducerOptionsT())
    last = file.tensor("scores", scores, "float32")
    file.operator("RESHAPE", [means, file.constant("shape", np.int32(scores))], last)
    if output != "float32":
        last = file.operator("QUANTIZE", [last], file.tensor("steps", scores, output, 1))
    file.subgraph.inputs, file.subgraph.outputs = [source], [last]
    file.model.subgraphs *= subgraphs
    if custom:
        code = schema.BuiltinOperator.CUSTOM
        file.model.operatorCodes[-1] = schema.OperatorCodeT(code, custom, 1, code)
    if listed:
        code = getattr(schema.BuiltinOperator, listed[0])
        file.model.operatorCodes.append(schema.OperatorCodeT(min(code, 127), None, listed[1], code))
    if metadata:
        step = {"options_type": "Normalisation", "options": {"mean": mean, "std": std}}
        content = {"properties_type": "Image", "properties": {"colours": "Rgb"}}
        image = {"content": content, "steps": [step], **({"name": name} if name else {})}
        answer = {"name": "scores", "files": [{"name": "labels.txt", "kind": "AxisLabels"}]}
        table = flatc.encode({"subgraphs": [{"inputs": [image], "outputs": [answer]}]}, SCHEMA)
        buffer = add_buffer(file.model, table[:4] + identifier + table[8:])
        file.model.metadata = [schema.MetadataT("TFLITE_METADATA", buffer)]
    path.write_bytes(serialise(file.model))
    if metadata and labels:
        with zipfile.ZipFile(path, "a", packing) as archive:
            archive.writestr("labels.txt", "".join(f"class {n}\n" for n in range(labels)))
    return path
