"""Training's speed beside a plain ImageFolder loop's, in one run.

    python benchmarks/training_speed.py head CLASS_FOLDERS
    python benchmarks/training_speed.py finetune CLASS_FOLDERS

"head" times the whole `train --recipe head` command, from an empty feature cache, against one
epoch of the ShuffleNetV2 tutorial's loop. "finetune" compares photos a second in a second epoch.
Where ours and the plain loop train every layer, both start at random: speed doesn't depend on it.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import timm
import torch
from torch.utils.data import DataLoader, Subset
from torchvision import datasets, models, transforms

from mobileflower.models.architectures.catalogue import head_of

PHOTOS, BATCH = 480, 32
STOCK = {"shufflenet_v2": models.shufflenet_v2_x1_0, "efficientnet_b0": timm.models.efficientnet_b0}


def plain_epochs(folder: Path, arch: str, frozen: bool, epochs: int) -> float:
    """The seconds that the last epoch took."""
    normalise = transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
    prepare = transforms.Compose([transforms.Resize((224, 224)), transforms.ToTensor(), normalise])
    photos = datasets.ImageFolder(folder, prepare)
    module = STOCK[arch](num_classes=len(photos.classes)).train().requires_grad_(not frozen)
    head_of(module).requires_grad_(True)
    if frozen:
        photos = Subset(photos, torch.randperm(len(photos))[: len(photos) * 4 // 5])
    loader = DataLoader(photos, 64 if frozen else BATCH, shuffle=True)
    optimiser = torch.optim.Adam(module.parameters(), 1e-3)
    for _ in range(epochs):
        began = time.perf_counter()
        for inputs, labels in loader:
            optimiser.zero_grad()
            torch.nn.functional.cross_entropy(module(inputs), labels).backward()
            optimiser.step()
    return time.perf_counter() - began


def our_epochs(scratch: Path, *arguments: object) -> list[float]:
    """When each epoch ended, then when the command did, in seconds from its start."""
    command = [sys.executable, "-m", "mobileflower", "train", *map(str, arguments)]
    began = time.perf_counter()
    with subprocess.Popen(
        [*command, "-o", scratch / "run", "--overwrite"],
        env=os.environ | {"MOBILEFLOWER_CACHE": str(scratch / "cache")},
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
    ) as process:
        ends = [time.perf_counter() - began for line in process.stderr if b", epoch " in line]
    if process.returncode:
        sys.exit(f"{' '.join(command)} failed.")
    return [*ends, time.perf_counter() - began]


def head(data: Path, scratch: Path) -> None:
    ours = our_epochs(scratch, data, "--arch=mobilenet_v2", "--recipe=head")[-1]
    print(f"train --recipe head, whole command: {ours:.1f} s")
    print(f"one epoch of the tutorial's loop: {plain_epochs(data, 'shufflenet_v2', True, 1):.1f} s")


def finetune(data: Path, scratch: Path) -> None:
    files = sorted(data.glob("*/*.jpg"))
    for file in files[:: len(files) // PHOTOS][:PHOTOS]:
        (scratch / "photos" / file.parent.name).mkdir(parents=True, exist_ok=True)
        shutil.copy(file, scratch / "photos" / file.parent.name)
    options = "--recipe=full", "--from-scratch", "--epochs=2", f"--batch={BATCH}", "--split=1/0/0"
    for arch in STOCK:
        first, second, _ = our_epochs(scratch, scratch / "photos", f"--arch={arch}", *options)
        ours, plain = second - first, plain_epochs(scratch / "photos", arch, False, 2)
        print(
            f"{arch}: {PHOTOS / ours:.1f} photos/s, plain {PHOTOS / plain:.1f}: {plain / ours:.2f}x"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("comparison", choices=["head", "finetune"])
    parser.add_argument("data", type=Path)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        {"head": head, "finetune": finetune}[given.comparison](given.data, Path(folder))
