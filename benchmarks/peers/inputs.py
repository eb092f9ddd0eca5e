"""What every peer's script starts from. They run in the peers' own environments.

Each takes `LIBRARY:NETWORK CHECKPOINT CLASSES CALIBRATION OUT`, and writes a file whose input is
already normalised, as the peers' guides do.
"""

import sys
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from safetensors.torch import load_file

SIZE = 224
MEAN, STD = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])


def from_command_line() -> tuple[torch.nn.Module, np.ndarray, Path]:
    """The float model, the normalised `[N, H, W, 3]` calibration photos and the output's path."""
    arch, checkpoint, classes, calibration, out = sys.argv[1:6]
    library, name = arch.split(":")
    if library == "timm":
        from timm import create_model
    else:
        from torchvision.models import get_model as create_model
    module = create_model(name, num_classes=int(classes))
    module.load_state_dict(load_file(checkpoint))
    photos = [
        Image.open(path).convert("RGB").resize((SIZE, SIZE), Image.Resampling.BILINEAR)
        for path in sorted(Path(calibration).iterdir())
    ]
    return module.eval(), (np.stack(photos) / np.float32(255) - MEAN) / STD, Path(out)
