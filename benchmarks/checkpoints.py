"""Make the checkpoints that the exporter benchmark starts from.

Each is a frozen ImageNet backbone from timm with a linear head, saved as a plain timm state dict.

    python benchmarks/checkpoints.py PHOTOS FOLDER NETWORK...

FOLDER gets NETWORK.safetensors, labels.txt, calibration/ (128 of the photos that the heads were
fitted to) and test/ (class folders of photos that played no other part).
"""

import argparse
import shutil
from pathlib import Path

import numpy as np
import timm
import torch
from safetensors.torch import save_file
from sklearn.linear_model import LogisticRegression

from mobileflower.data.datasets import open_dataset
from mobileflower.data.decoding import pixel_batches
from mobileflower.data.photos import PhotoSet
from mobileflower.data.preprocessing import Preprocessing
from mobileflower.data.splits import split
from mobileflower.memory import keep_freed_memory
from mobileflower.models.classifier import normalised

WEIGHTS = {
    "mobilenetv2_100": "ra_in1k",
    "efficientnet_b0": "ra_in1k",
    "mobilenetv3_large_100": "ra_in1k",
    "resnet18": "a1_in1k",
    "mobilenetv4_conv_small": "e2400_r224_in1k",
    "mobilenetv3_small_100": "lamb_in1k",
    "convnext_atto": "d2_in1k",
}
CALIBRATION_PHOTOS = 128


def fitting_and_test(data: Path) -> tuple[PhotoSet, PhotoSet]:
    """The set's own train and val against its test split, or else a third against the rest."""
    dataset = open_dataset(data)
    if "test" not in dataset.splits:
        fitting, test = split(dataset.everything, (1 / 3, 2 / 3), seed=0)
        return fitting, test
    photos = dataset.splits["train"].photos + dataset.splits["val"].photos
    return PhotoSet(photos, dataset.classes, dataset.name), dataset.splits["test"]


@torch.no_grad()
def fitted(network: str, photos: PhotoSet) -> torch.nn.Module:
    name = f"{network}.{WEIGHTS[network]}"
    module = timm.create_model(name, pretrained=True, num_classes=len(photos.classes)).eval()
    preprocessing = Preprocessing()
    features = []
    for pixels in pixel_batches(photos.photos, preprocessing, batch=8):
        maps = module.forward_features(normalised(torch.tensor(pixels), preprocessing))
        features.append(module.forward_head(maps, pre_logits=True))
    head = LogisticRegression(max_iter=300).fit(torch.cat(features).numpy(), photos.labels)
    module.get_classifier().weight.copy_(torch.tensor(head.coef_))
    module.get_classifier().bias.copy_(torch.tensor(head.intercept_))
    return module


def write_photos(fitting: PhotoSet, test: PhotoSet, folder: Path) -> None:
    labels = "".join(f"{name}\n" for name in fitting.classes)
    (folder / "labels.txt").write_text(labels, encoding="utf-8")
    (folder / "calibration").mkdir(exist_ok=True)
    for index in np.random.default_rng(0).permutation(len(fitting))[:CALIBRATION_PHOTOS]:
        shutil.copyfile(fitting.photos[index].path, folder / "calibration" / f"{index:05}.jpg")
    for photo in test.photos:
        class_folder = folder / "test" / test.classes[photo.label]
        class_folder.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(photo.path, class_folder / photo.path.name)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("photos", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("networks", nargs="+", choices=WEIGHTS)
    arguments = parser.parse_args()
    keep_freed_memory()
    fitting, test = fitting_and_test(arguments.photos)
    arguments.folder.mkdir(parents=True, exist_ok=True)
    write_photos(fitting, test, arguments.folder)
    for network in arguments.networks:
        path = arguments.folder / f"{network}.safetensors"
        save_file(fitted(network, fitting).state_dict(), path)
        print(path, flush=True)


if __name__ == "__main__":
    main()
