"""Run .pte files in one process with the weight cache on, as Android does, on any release.

with_weight_cache.py PIXELS.npy FILE...     writes FILE.npy for each
"""

import ctypes
import struct
import sys
from pathlib import Path

import executorch
import numpy as np
import torch
from executorch.runtime import Runtime

runtime = Runtime.get()
if hasattr(runtime.backend_registry, "set_option"):
    runtime.backend_registry.set_option("XnnpackBackend", {"weight_cache_enabled": True})
else:
    # 1.5.1 has this only in C++. An option is its key, then a variant whose first kind is bool.
    library = ctypes.CDLL(Path(executorch.__path__[0], "lib/libexecutorch.so"))
    set_option = library._ZN10executorch7runtime10set_optionEPKcNS0_4SpanINS0_13BackendOptionEEE
    option = struct.pack("64s?259x", b"weight_cache_enabled", True)
    assert set_option(b"XnnpackBackend", option, ctypes.c_size_t(1)) == 0

pixels, paths = torch.tensor(np.load(sys.argv[1])), sys.argv[2:]
programs = [runtime.load_program(path) for path in paths]
methods = [program.load_method("forward") for program in programs]
for path, method in zip(paths, methods, strict=True):
    np.save(f"{path}.npy", np.asarray(method.execute([pixels])[0]))
