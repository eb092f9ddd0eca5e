"""An .onnx on ONNX Runtime."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from numpy.typing import NDArray

from mobileflower.data.photos.preprocessing import Pixels
from mobileflower.errors import InputError
from mobileflower.formats.exported import ExportedModel, Structure, damaged, foreign
from mobileflower.formats.registry import FORMATS

LABELS_KEY, METADATA_KEY = "labels", "mobileflower"
_FATAL_ONLY = 4
# That key as protobuf writes it. Another's file may not even load without the data beside it.
_OWN_MARK = bytes([10, len(METADATA_KEY), *METADATA_KEY.encode(), 18])

# For a program that loaded the library before it imported mobileflower.
onnxruntime.disable_telemetry_events()


def load(path: Path, threads: int | None) -> ExportedModel:
    return _Model(path, threads)


def start_session(content: bytes, threads: int | None = None, tidied: Path | None = None) -> Any:
    """`tidied` is where to save the model with its constants and shapes worked out."""
    options = onnxruntime.SessionOptions()
    if tidied:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
        options.optimized_model_filepath = str(tidied)
    options.log_severity_level, options.intra_op_num_threads = _FATAL_ONLY, threads or 0
    # Idle threads would otherwise spin while photos are decoded.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    # Without this, int8 products saturate on x86 processors that lack VNNI.
    options.add_session_config_entry("session.x64quantprecision", "1")
    return onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])


def run_session(session: Any, pixels: Pixels) -> NDArray[np.float32]:
    name = session.get_inputs()[0].name
    return np.concatenate([session.run(None, {name: photo[None]})[0] for photo in pixels])


class _Model(ExportedModel):
    def __init__(self, path: Path, threads: int | None) -> None:
        self.path, self._content = path, path.read_bytes()
        if _OWN_MARK not in self._content:
            raise (foreign if _is_whole(self._content) else damaged)(path)
        try:
            self._session = start_session(self._content, threads)
        except Exception as error:  # ONNX Runtime's errors share no narrower base.
            fault = compiled_for_npu if b"EPContext" in self._content else damaged
            raise fault(path) from error
        stored = self._session.get_modelmeta().custom_metadata_map
        if not {LABELS_KEY, METADATA_KEY} <= stored.keys():
            raise foreign(path)
        self._describe(stored[METADATA_KEY], json.loads(stored[LABELS_KEY]))

    def probabilities(self, pixels: Pixels) -> NDArray[np.float32]:
        return run_session(self._session, pixels)

    def structure(self) -> Structure:
        import onnx

        return structure_of(onnx.load_from_string(self._content))


def _is_whole(content: bytes) -> bool:
    import onnx

    try:
        return bool(onnx.load_from_string(content).graph.node)
    except Exception:  # Protobuf's error, which onnx doesn't export.
        return False


def compiled_for_npu(path: Path) -> InputError:
    return InputError(
        f"{path} is compiled for a Snapdragon's NPU. Use model.onnx, or "
        "`verify --device emulated --accelerator npu`."
    )


def opset_of(model: Any) -> int:
    return int(
        max(entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx"))
    )


def structure_of(model: Any) -> Structure:
    markers = ("QuantizeLinear", "DequantizeLinear")
    return Structure(
        runtime=FORMATS["onnx"].release,
        oldest_runtime=f"ONNX opset {opset_of(model)}",
        operators=sum(node.op_type not in markers for node in model.graph.node),
        delegated=None,
        partitions=None,
    )
