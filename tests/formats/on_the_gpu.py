"""Run .tflite files wholly on LiteRT's GPU delegate.

on_the_gpu.py PIXELS.npy FILE...     writes FILE.npy for each that the delegate takes
"""

import sys

import numpy as np
from ai_edge_litert.compiled_model import CompiledModel
from ai_edge_litert.hardware_accelerator import HardwareAccelerator

pixels = np.load(sys.argv[1])
for path in sys.argv[2:]:
    try:
        model = CompiledModel.from_file(path, HardwareAccelerator.GPU)
    except RuntimeError:
        continue
    inputs, outputs = model.create_input_buffers(0), model.create_output_buffers(0)
    rows = []
    for photo in pixels:
        inputs[0].write(photo[None])
        model.run_by_index(0, inputs, outputs)
        rows.append(outputs[0].read(6, np.float32))
    np.save(f"{path}.npy", rows)
