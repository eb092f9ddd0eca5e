"""A program: `keras_converter.py SOURCE RESULT HEIGHT WIDTH` writes a float .tflite.

It imports nothing of mobileflower. It exits with 3 without TensorFlow, and with 2 after printing
the rest of a sentence about SOURCE. The two sides are for a model that takes any size.

A Keras file can name Python modules and hold Python bytecode, which Keras would run as it loads.
So the file's description is read as plain JSON first, and may name only Keras's own layers.
"""

import builtins
import json
import os
import re
import shutil
import sys
import zipfile
from collections.abc import Iterator
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

_AS_TFLITE = "Convert it to a float .tflite in the program that made it, and give that."
_OWN_MODULE = re.compile(
    r"(tf_)?keras(\.src)?(\.(layers|models|engine|initializers|regularizers|"
    r"constraints|activations|ops|legacy|dtype_policies|mixed_precision|applications)(\.\w+)*)?"
)
_ARITHMETIC = re.compile(
    r"(compat\.v1\.)?((math|nn|__operators__)\.\w+|concat|split|reshape|transpose|cast|pad|"
    r"squeeze|expand_dims|identity|clip_by_value|shape|stack)"
)
_OUTSIDE_THE_GRAPH = {"PyFunc", "PyFuncStateless", "EagerPyFunc", "ReadFile", "WriteFile"}


class Refused(Exception):
    pass


def _tensorflow() -> Any:
    import numpy as np

    # TensorFlow 2.22 sets attributes on this as it loads, and NumPy 2.6 wrote it in C.
    original: Any = np.issubdtype
    np.issubdtype = lambda arg1, arg2: original(arg1, arg2)
    return import_module("tensorflow")


def _entries(value: Any) -> Iterator[dict[str, Any]]:
    if isinstance(value, dict):
        yield value
        value = list(value.values())
    for each in value if isinstance(value, list) else ():
        yield from _entries(each)


def _refuse_code(description: dict[str, Any]) -> None:
    for entry in _entries(description):
        kind, config, module = entry.get("class_name"), entry.get("config"), entry.get("module")
        if kind in ("Lambda", "__lambda__") or entry.get("function_type") == "lambda":
            raise Refused(f"has a Lambda layer, whose Python code is never run here. {_AS_TFLITE}")
        # Keras files its own activations under "builtins".
        named = kind == "function" and module == "builtins" and str(config) not in vars(builtins)
        foreign = module and not named and not _OWN_MODULE.fullmatch(str(module))
        if kind in ("TFOpLambda", "SlicingOpLambda") and isinstance(config, dict):
            module = config.get("function")
            foreign = not _ARITHMETIC.fullmatch(str(module))
        if foreign or kind in ("TFSMLayer", "TorchModuleWrapper"):
            raise Refused(f"needs {kind} from {module}, which is never loaded here. {_AS_TFLITE}")


def _described(source: Path) -> tuple[str, dict[str, Any], str]:
    """The version of Keras that saved it, its layers, and the suffix that suits its contents."""
    import h5py

    try:
        if zipfile.is_zipfile(source) and not h5py.is_hdf5(source):
            with zipfile.ZipFile(source) as archive:
                version = json.loads(archive.read("metadata.json"))["keras_version"]
                description = json.loads(archive.read("config.json"))
            return version, description, ".keras"
        with h5py.File(source) as file:
            if "model_config" not in file.attrs:
                raise Refused("holds only weights. Save the whole model with model.save().")
            version, text = file.attrs.get("keras_version", "2"), file.attrs["model_config"]
        return version.decode() if isinstance(version, bytes) else version, json.loads(text), ".h5"
    except (OSError, KeyError, ValueError, zipfile.BadZipFile) as error:
        raise Refused("is cut short, or isn't a Keras model. Copy it again.") from error


def _photo(tf: Any, inputs: list[Any], sides: list[int]) -> Any:
    """The one input, with a batch of 1 and every length fixed."""
    if len(inputs) != 1 or len(shape := tf.TensorShape(inputs[0].shape).as_list()) != 4:
        raise Refused("doesn't take one photo. Give an image classifier.")
    free = [*sides, 3] if shape[3] in (1, 3) else [3, *sides]
    fixed = [length or other for length, other in zip(shape[1:], free, strict=True)]
    return tf.TensorSpec([1, *fixed], inputs[0].dtype)


def _from_keras(source: Path, scratch: Path, sides: list[int]) -> Any:
    version, description, suffix = _described(source)
    # Training's own settings are never loaded.
    _refuse_code({name: part for name, part in description.items() if name != "compile_config"})
    tf = _tensorflow()
    keras = import_module("tf_keras" if version < "3" else "keras")
    # Keras goes by a file's name, and must read the same contents that were checked.
    copy = shutil.copyfile(source, scratch / f"source{suffix}")
    model = keras.models.load_model(str(copy), compile=False, safe_mode=True)
    run = tf.function(lambda photo: model(photo, training=False), autograph=False)
    return run.get_concrete_function(_photo(tf, model.inputs, sides))


def _from_saved_model(source: Path, sides: list[int]) -> tuple[Any, Any]:
    tf = _tensorflow()
    from google.protobuf.message import DecodeError
    from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

    try:
        graphs = SavedModel.FromString((source / "saved_model.pb").read_bytes()).meta_graphs
    except DecodeError as error:
        raise Refused("is cut short, or isn't a SavedModel. Copy it again.") from error
    for graph in (each.graph_def for each in graphs):
        nodes = [*graph.node, *(node for f in graph.library.function for node in f.node_def)]
        if found := _OUTSIDE_THE_GRAPH & {node.op for node in nodes}:
            raise Refused(f"uses {min(found)}, which is never run here. Save it without that.")
    loaded = tf.saved_model.load(str(source))
    if not (signatures := dict(loaded.signatures)):
        raise Refused("has no serving signature. Save it again with model.export().")
    serve = signatures.get("serving_default") or signatures[min(signatures)]
    inputs = serve.structured_input_signature[1]
    photo = _photo(tf, list(inputs.values()), sides)
    run = tf.function(lambda photo: serve(**dict.fromkeys(inputs, photo)), autograph=False)
    return run.get_concrete_function(photo), loaded


def convert(source: Path, result: Path, sides: list[int]) -> None:
    # The loaded object owns the variables, and has to outlive their freezing.
    function, _owner = (
        _from_saved_model(source, sides)
        if source.is_dir()
        else (_from_keras(source, result.parent, sides), None)
    )
    import tensorflow as tf
    from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

    frozen = convert_variables_to_constants_v2(function)
    result.write_bytes(tf.lite.TFLiteConverter.from_concrete_functions([frozen]).convert())


def main(source: str, result: str, *sides: str) -> int:
    os.environ.update(CUDA_VISIBLE_DEVICES="", KERAS_BACKEND="tensorflow")
    os.environ.pop("TF_USE_LEGACY_KERAS", None)
    sys.stdout.reconfigure(encoding="utf-8")  # type: ignore[union-attr]
    if not all(map(find_spec, ("tensorflow", "tf_keras", "h5py"))):
        return 3
    try:
        convert(Path(source), Path(result), [int(side) for side in sides])
    except Refused as refusal:
        print(" ".join(str(refusal).split()))
        return 2
    except Exception as error:  # TensorFlow and Keras raise errors of every kind.
        cause = " ".join(str(error).split()).partition(". ")[0][:200]
        print(f"can't be converted by TensorFlow ({cause}). {_AS_TFLITE}")
        return 2
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
