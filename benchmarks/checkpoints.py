"""Make the checkpoints that the exporter benchmark starts from.

Each is a frozen ImageNet backbone from timm with a linear head, saved as a plain timm state dict.

    python benchmarks/checkpoints.py PHOTOS FOLDER NETWORK...
    python benchmarks/checkpoints.py PHOTOS FOLDER --run RUN

FOLDER gets NETWORK.safetensors, labels.txt, calibration/ (128 of the photos that the heads were
fitted to) and test/ (class folders of photos that played no other part). With `--run`, the backbone
is that run's, and the test photos are those that it never saw.
"""

import argparse
import shutil
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import save_file
from sklearn.linear_model import LogisticRegression

from mobileflower.data.layouts.datasets import open_dataset
from mobileflower.data.photos.decoding import pixel_batches
from mobileflower.data.photos.preprocessing import Preprocessing
from mobileflower.data.photos.sets import PhotoSet
from mobileflower.data.splits import split
from mobileflower.memory import keep_freed_memory
from mobileflower.models.architectures.catalogue import build, head_of
from mobileflower.models.classifier import Classifier, normalised
from mobileflower.models.importing.signatures import architectures_like
from mobileflower.models.runs import load_run

WEIGHTS = {
    "mobilenetv2_100": "ra_in1k",
    "efficientnet_b0": "ra_in1k",
    "mobilenetv3_large_100": "ra_in1k",
    "resnet18": "a1_in1k",
    "mobilenetv4_conv_small": "e2400_r224_in1k",
    "mobilenetv3_small_100": "lamb_in1k",
    "efficientnet_lite0": "ra_in1k",
    "regnety_002": "pycls_in1k",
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


def seen_and_unseen(data: Path, run: Classifier) -> tuple[PhotoSet, PhotoSet]:
    photos = open_dataset(data).everything
    seen = np.array([photo.digest() in run.trained_on for photo in photos.photos])
    return photos.subset(np.flatnonzero(seen)), photos.subset(np.flatnonzero(~seen))


@torch.no_grad()
def fit_head(module: torch.nn.Module, photos: PhotoSet) -> None:
    preprocessing, head, features = Preprocessing(), head_of(module), []
    head.register_forward_pre_hook(lambda _, inputs: features.append(inputs[0]))
    for pixels in pixel_batches(photos.photos, preprocessing, batch=8):
        module(normalised(torch.tensor(pixels), preprocessing))
    fitted = LogisticRegression(max_iter=300).fit(torch.cat(features).numpy(), photos.labels)
    head.weight.copy_(torch.tensor(fitted.coef_))
    head.bias.copy_(torch.tensor(fitted.intercept_))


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
    parser.add_argument("networks", nargs="*", help=", ".join(WEIGHTS))
    parser.add_argument("--run", type=Path)
    arguments = parser.parse_args()
    keep_freed_memory()
    if arguments.run:
        run = load_run(arguments.run)
        fitting, test = seen_and_unseen(arguments.photos, run)
        name = architectures_like(run.module.state_dict())[0].partition(":")[2]
        modules = {name: run.module}
    else:
        fitting, test = fitting_and_test(arguments.photos)
        modules = {
            name: build(f"timm:{name}.{WEIGHTS[name]}", len(fitting.classes), pretrained=True)
            for name in arguments.networks
        }
    arguments.folder.mkdir(parents=True, exist_ok=True)
    write_photos(fitting, test, arguments.folder)
    for name, module in modules.items():
        fit_head(module, fitting)
        weights = {key: tensor.contiguous() for key, tensor in module.state_dict().items()}
        save_file(weights, arguments.folder / f"{name}.safetensors")


if __name__ == "__main__":
    main()
