"""PyTorch's ONNX exporter, then onnx2tf (the last argument) with TensorFlow's converter."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
from inputs import from_command_line

module, photos, out = from_command_line()
program = Path(sys.argv[6])
with tempfile.TemporaryDirectory() as scratch:
    example = torch.tensor(photos[:1]).permute(0, 3, 1, 2).contiguous()
    torch.onnx.export(module, (example,), f"{scratch}/model.onnx", input_names=["x"], dynamo=False)
    np.save(f"{scratch}/photos.npy", photos)
    options = "-i model.onnx -o converted -tb tf_converter -osd -oiqt -cind x photos.npy 0 1"
    path = os.pathsep.join([str(program.parent), os.environ["PATH"]])
    environment = {**os.environ, "PATH": path}
    subprocess.run([program, *options.split()], cwd=scratch, env=environment, check=True)
    shutil.copyfile(f"{scratch}/converted/model_full_integer_quant.tflite", out)
