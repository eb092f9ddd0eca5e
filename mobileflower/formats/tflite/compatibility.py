"""Whether the libraries that apps use will take a .tflite, ours or not, and if not, why.

Each rule yields its complaints. The rules for MediaPipe, the Task Library and Android Studio follow
those libraries' sources. ML Kit is closed, so it gets the Task Library's rules, with whose stated
requirements its own agree.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from mobileflower.formats.exported import Compatibility
from mobileflower.formats.tflite.facts import ModelFacts, read_facts

_Rule = Callable[[ModelFacts], Iterator[str]]
_IMAGE_TYPES = ("uint8", "float32")
# The Task Library's last release, of mid-2023, is the oldest runtime among the four.
_SURELY_SUPPORTED = (2, 13, 0)
# The newest version that it loads of each operator that classifiers use.
TASK_LIBRARY_OPERATORS = {
    name: version
    for version, names in {
        1: "HARD_SWISH RESHAPE",
        2: "DIV GELU SUM",
        3: "AVERAGE_POOL_2D LOGISTIC MAX_POOL_2D MEAN QUANTIZE RELU RELU6 SOFTMAX",
        4: "BATCH_MATMUL CONCATENATION PAD PADV2",
        5: "ADD CAST DEQUANTIZE SUB",
        6: "GATHER SLICE TRANSPOSE",
        7: "CONV_2D DEPTHWISE_CONV_2D MUL",
        8: "STRIDED_SLICE",
        10: "FULLY_CONNECTED",
    }.items()
    for name in names.split()
}


def check_compatibility(path: str | Path) -> list[Compatibility]:
    """`accepted` is None where the file alone can't tell. An accepted file may have remarks."""
    facts = read_facts(Path(path))

    def apply(rules: Sequence[_Rule]) -> list[str]:
        return [reason for rule in rules for reason in rule(facts)]

    verdicts = []
    for library in _LIBRARIES:
        if refusals := apply((_readable_metadata, _no_tensorflow_operators, *library.refusals)):
            verdicts.append(Compatibility(library.name, False, refusals))
        else:
            doubts, remarks = apply((_known_operators,)), apply((_has_labels, _stretches))
            verdicts.append(Compatibility(library.name, None if doubts else True, doubts + remarks))
    return verdicts


def _readable_metadata(model: ModelFacts) -> Iterator[str]:
    if model.metadata_damaged:
        yield "The metadata is damaged."
    if not model.metadata:
        return
    for side, tensors, entries in (
        ("inputs", model.inputs, model.metadata.inputs),
        ("outputs", model.outputs, model.metadata.outputs),
    ):
        if entries and len(entries) != len(tensors):
            yield f"The metadata describes {len(entries)} {side}, but the model has {len(tensors)}."
    for tensor in model.outputs:
        if (name := tensor.metadata.labels_file) and name not in model.packed:
            yield f"The metadata names {name}, which isn't packed in the file."


def _no_tensorflow_operators(model: ModelFacts) -> Iterator[str]:
    if flex := [name for name in model.custom_operators if name.startswith("Flex")]:
        yield f"It needs TensorFlow's own operators: {', '.join(flex)}."


def _one_subgraph(model: ModelFacts) -> Iterator[str]:
    if model.subgraphs != 1:
        yield f"It has {model.subgraphs} subgraphs; it must have one."


def _image_input(model: ModelFacts) -> Iterator[str]:
    if len(model.inputs) != 1:
        yield f"It has {len(model.inputs)} inputs; it must have one."
        return
    image = model.inputs[0]
    if len(image.shape) != 4 or image.shape[0] != 1 or image.shape[3] != 3:
        order = ", with channels first" if image.shape[1:2] == [3] else ""
        yield f"The input is {image.shape}{order}; it must be [1, height, width, 3]."
    if image.dtype not in _IMAGE_TYPES:
        yield f"The input is {image.dtype}; it must be uint8 or float32."
    if image.metadata.content not in (None, "rgb"):
        yield "The metadata says that the input isn't an RGB image."
    mean, std = image.metadata.mean, image.metadata.std
    if image.dtype == "float32" and not mean:
        yield "A float32 input needs NormalizationOptions in the metadata."
    if len(mean) != len(std) or len(mean) not in (0, 1, 3):
        yield "The normalisation must have one mean and deviation, or three of each."


def _same_normalisation_for_all_channels(model: ModelFacts) -> Iterator[str]:
    for image in model.inputs:
        mean, std = image.metadata.mean, image.metadata.std
        if image.dtype == "float32" and (len(set(mean)) > 1 or len(set(std)) > 1):
            yield "The normalisation differs between channels; it must be the same for all."


def _score_types(model: ModelFacts) -> Iterator[str]:
    types = {scores.dtype for scores in model.outputs}
    if len(types) > 1 or not types.issubset(_IMAGE_TYPES):
        yield f"The output is {' and '.join(sorted(types))}; it must be uint8 or float32."


def _score_shapes(model: ModelFacts) -> Iterator[str]:
    for scores in model.outputs:
        if scores.shape[:-1] not in ([1], [1, 1, 1]):
            yield f"The output is {scores.shape}; it must be [1, N] or [1, 1, 1, N]."


def _a_label_for_each_class(model: ModelFacts) -> Iterator[str]:
    for scores in model.outputs:
        if scores.label_count is not None and scores.label_count != math.prod(scores.shape):
            yield f"There are {scores.label_count} labels for an output of {scores.shape}."


def _stored_files(model: ModelFacts) -> Iterator[str]:
    if model.metadata and (names := [name for name, packed in model.packed.items() if packed]):
        yield f"Packed files must be stored, but these are compressed: {', '.join(names)}."


def _bindable_tensors(model: ModelFacts) -> Iterator[str]:
    for side, tensors in (("input", model.inputs), ("output", model.outputs)):
        for tensor in tensors:
            if tensor.dtype not in _IMAGE_TYPES:
                yield f"The {side} is {tensor.dtype}; it must be uint8 or float32."
        names = [tensor.metadata.name for tensor in tensors]
        if model.metadata and (None in names or len(set(names)) < len(names)):
            yield f"The metadata must give each {side} a name of its own."
    for image in model.inputs:
        if image.metadata.content == "rgb" and image.shape[3:] != [3]:
            yield f"The input image is {image.shape}; it must be [1, height, width, 3]."


def _normalisation_cancels(model: ModelFacts) -> Iterator[str]:
    for image in model.inputs:
        ends = [
            abs((level - mean) / (std * image.scale) + image.zero_point - level) if std else 255
            for mean, std in zip(image.metadata.mean, image.metadata.std, strict=False)
            for level in (0, 255)
        ]
        if image.dtype == "uint8" and max(ends, default=0) > 2:
            yield (
                "The binding normalises and then quantizes a uint8 input, and here the two don't "
                "cancel, so the model wouldn't get the pixels that other libraries give it."
            )


def _task_library_operators(model: ModelFacts) -> Iterator[str]:
    for name, version in model.operator_versions:
        if version > (newest := TASK_LIBRARY_OPERATORS.get(name, version)):
            yield f"It needs version {version} of {name}, and the library stops at {newest}."


def _known_operators(model: ModelFacts) -> Iterator[str]:
    if model.custom_operators:
        yield f"It loads only if the library has these: {', '.join(model.custom_operators)}."
    elif not model.oldest_runtime:
        yield "The file doesn't say which runtime its operators need."
    elif model.oldest_runtime > _SURELY_SUPPORTED:
        needed = ".".join(map(str, model.oldest_runtime))
        yield f"It needs TensorFlow Lite {needed}, which may be newer than the library's."


def _has_labels(model: ModelFacts) -> Iterator[str]:
    if not any(scores.metadata.labels_file for scores in model.outputs):
        yield "It has no labels, so classes come back as numbers."


def _stretches(model: ModelFacts) -> Iterator[str]:
    if model.crops:
        yield "The library stretches photos, so crop each to its central square first."


@dataclass(frozen=True)
class _Library:
    name: str
    refusals: tuple[_Rule, ...]


_CLASSIFIER = (_image_input, _score_types, _a_label_for_each_class, _stored_files)
_MEDIAPIPE = (_one_subgraph, _same_normalisation_for_all_channels)
_BINDING = (_bindable_tensors, _normalisation_cancels, _a_label_for_each_class)
_LIBRARIES = (
    _Library("MediaPipe Tasks", (*_CLASSIFIER, *_MEDIAPIPE)),
    _Library("Task Library", (*_CLASSIFIER, _score_shapes, _task_library_operators)),
    _Library("ML Kit", (*_CLASSIFIER, _score_shapes)),
    _Library("Android Studio binding", (_one_subgraph, *_BINDING)),
)
