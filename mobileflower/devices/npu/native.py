"""What runs inside a `QnnProcess`: the compiler, through ExecuTorch's binding, and the runtimes."""

import ctypes
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mobileflower.devices.npu.network import GRAPH, INPUT, OUTPUT, Network, Operator, Tensor

_BINDING = "executorch.backends.qualcomm.python.PyQnnManagerAdaptor"
_LIBRARY = "libQnnHtp.so"
_FIXED = {
    "uint8": "UFIXED_POINT_8",
    "uint16": "UFIXED_POINT_16",
    "int8": "SFIXED_POINT_8",
    "int16": "SFIXED_POINT_16",
    "int32": "SFIXED_POINT_32",
}
# Places in QNN's `QnnInterface_t`, counted in pointers, of the functions that read a profile.
_GET_EVENTS, _GET_SUB_EVENTS, _GET_EVENT_DATA = 35, 36, 37
_ON_CPU = "offload_graph_io_quantization"
_CONSTANTS = "metadata", "labels"
_compiler: _Compiler
_infer: Callable[[NDArray[np.uint8]], Any]


class _Compiler:
    def __init__(self, network: Network, options: bytes) -> None:
        self._qnn = import_module(_BINDING)
        self._network, self._tensors = network, dict[str, Any]()
        self.manager = self._qnn.QnnManager(options)
        if self.manager.InitBackend().value or self.manager.InitContext([GRAPH]).value:
            raise RuntimeError("it didn't start")
        # The binding doesn't keep these alive.
        self._held = [self._operator(*each) for each in enumerate(network.operators)]
        self.operators = [operator.GetOpWrapper() for operator in self._held]

    def _operator(self, number: int, operator: Operator) -> Any:
        made = self._qnn.PyQnnOpWrapper(f"operator_{number}", "qti.aisw", operator.kind)
        made.AddInputTensors([self._tensor(tensor) for tensor in operator.inputs])
        made.AddOutputTensors([self._tensor(operator.output)])
        for name, value in operator.settings.items():
            kind = self._type(value.dtype.name)
            if value.ndim:
                made.AddTensorParam(name, kind, value.ndim, value.shape, value, True)
            else:
                made.AddScalarParam(name, kind, {"data": value})
        return made

    def _tensor(self, tensor: Tensor) -> Any:
        if tensor.name not in self._tensors:
            name, role = f"t{len(self._tensors)}", "NATIVE" if tensor.data is None else "STATIC"
            if tensor.name == self._network.input.name:
                name, role = INPUT, "APP_WRITE"
            elif tensor.name == self._network.output.name:
                name, role = OUTPUT, "APP_READ"
            encoding, coding = _encoding(tensor)
            self._tensors[tensor.name] = self._qnn.TensorWrapper(
                name,
                getattr(self._qnn, f"QNN_TENSOR_TYPE_{role}"),
                self._type(tensor.dtype, fixed=bool(tensor.scales)),
                getattr(self._qnn, f"QNN_QUANTIZATION_ENCODING_{encoding}"),
                coding,
                len(tensor.shape),
                tensor.shape,
                [],
                np.array([]) if tensor.data is None else np.ascontiguousarray(tensor.data),
                tensor.data is not None,
            )
        return self._tensors[tensor.name]

    def _type(self, dtype: str, fixed: bool = False) -> Any:
        plain = f"{dtype.rstrip('0123456789').upper()}_{8 * np.dtype(dtype).itemsize}"
        return getattr(self._qnn, f"QNN_DATATYPE_{_FIXED[dtype] if fixed else plain}")


def _encoding(tensor: Tensor) -> tuple[str, dict[str, Any]]:
    match tensor.scales:
        case []:
            return "UNDEFINED", {}
        case [scale]:
            return "SCALE_OFFSET", {"scale": scale, "offset": -tensor.zero}
    pairs = np.zeros(len(tensor.scales), [("scale", np.float32), ("offset", np.int32)])
    pairs["scale"] = tensor.scales
    return "AXIS_SCALE_OFFSET", {"axis": tensor.axis, "scale_offset": pairs}


def load_libraries() -> None:
    import_module(_BINDING)
    ctypes.CDLL(_LIBRARY)


def accepted(network: Network, options: bytes) -> list[bool]:
    """Whether the NPU takes each operator."""
    compiler = _Compiler(network, options)
    return [compiler.manager.IsNodeSupportedByBackend([each]) for each in compiler.operators]


def compiled(network: Network, options: bytes) -> bytes:
    """QNN's context binary, behind ExecuTorch's header."""
    global _compiler  # Kept, because its profile dies with it.
    _compiler = _Compiler(network, options)
    if not (binary := bytes(_compiler.manager.Compile([GRAPH], [_compiler.operators]))):
        raise RuntimeError("it gave no result")
    return binary


class _Event(ctypes.Structure):
    _fields_ = (
        ("type", ctypes.c_uint32),
        ("unit", ctypes.c_uint32),
        ("value", ctypes.c_uint64),
        ("name", ctypes.c_char_p),
    )


def profile(handle: int) -> dict[str, int]:
    """A profile's figures by name. ExecuTorch's binding makes one, but has no way to read it."""
    providers, count = ctypes.POINTER(ctypes.POINTER(ctypes.c_void_p))(), ctypes.c_uint32()
    library = ctypes.CDLL(_LIBRARY)
    library.QnnInterface_getProviders(ctypes.byref(providers), ctypes.byref(count))
    signature = ctypes.CFUNCTYPE(ctypes.c_uint64, ctypes.c_uint64, *[ctypes.c_void_p] * 2)
    figures, waiting = {}, [(_GET_EVENTS, handle)]
    while waiting:
        function, parent = waiting.pop()
        events, count = ctypes.POINTER(ctypes.c_uint64)(), ctypes.c_uint32()
        signature(providers[0][function])(parent, ctypes.byref(events), ctypes.byref(count))
        for event in events[: count.value]:
            data = _Event()
            signature(providers[0][_GET_EVENT_DATA])(event, ctypes.byref(data), None)
            figures[(data.name or b"").decode()] = data.value
            waiting.append((_GET_SUB_EVENTS, event))
    return figures


def pte_facts(file: Path) -> tuple[str, list[str]]:
    """Its metadata and its labels."""
    from executorch.runtime import Runtime

    program = Runtime.get().load_program(file)
    (metadata,), labels = (program.load_method(f"get_{n}").execute([]) for n in _CONSTANTS)
    return metadata, labels


def load_pte(file: Path) -> None:
    global _infer
    from executorch.runtime import Runtime

    program = Runtime.get().load_program(file)
    _infer = lambda photo: program.load_method(GRAPH).execute([photo])[0]  # noqa: E731
    program.load_method(GRAPH)


def load_onnx(file: Path, settings: dict[str, str]) -> None:
    """With the CPU forbidden, so that every answer is the NPU's."""
    global _infer
    import onnxruntime
    import onnxruntime_qnn as qnn

    onnxruntime.register_execution_provider_library(qnn.EP_NAME, qnn.get_library_path())
    devices = [each for each in onnxruntime.get_ep_devices() if each.ep_name == qnn.EP_NAME]
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    settings = {"backend_path": qnn.get_qnn_htp_path(), _ON_CPU: "0"} | settings
    if settings[_ON_CPU] == "0":
        options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    options.add_provider_for_devices(devices, settings)
    session = onnxruntime.InferenceSession(file, options, enable_fallback=False)
    _infer = lambda photo: session.run(None, {session.get_inputs()[0].name: photo})[0]  # noqa: E731


def classify(photo: NDArray[Any]) -> NDArray[np.float32]:
    """`[1, classes]`, by the file that was loaded last."""
    return np.array(_infer(photo[None]))
