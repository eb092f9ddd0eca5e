"""Seeded trials of the check that a checkpoint is run with the settings that it was trained with.

    python benchmarks/settings_trials.py PHOTOS... [--networks NAME...] [--cache FILE]

PHOTOS are class folders. Each network gets a linear head for them under each of several settings,
once with its ImageNet BatchNorms frozen and once with them following the training photos. Every
model is then checked on photos that it never saw: with its true settings, typed where they differ
from the defaults, and with the defaults assumed.
"""

import argparse
import copy
import pickle
import zlib
from collections import Counter, defaultdict
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import numpy as np
import timm
import torch
from sklearn.linear_model import LogisticRegression

from mobileflower.data.layouts.datasets import open_dataset
from mobileflower.data.photos import decoding
from mobileflower.data.photos.preprocessing import Preprocessing
from mobileflower.errors import InputError
from mobileflower.exporting.photo_plan import without_labels
from mobileflower.exporting.sanity import check_model
from mobileflower.memory import keep_freed_memory
from mobileflower.models.classifier import Classifier, normalised
from mobileflower.models.options import as_options

TRAINING, POPULATION, CALIBRATION = 128, 200, 96
USUAL = Preprocessing()
TRUTHS = {
    "the defaults": USUAL,
    "mean 0.5": Preprocessing(mean=(0.5,) * 3, std=(0.5,) * 3),
    "0 to 1": Preprocessing(mean=(0.0,) * 3, std=(1.0,) * 3),
    "BGR": Preprocessing(channels="bgr"),
    "128 pixels": Preprocessing(128),
}
SAMPLES = {"no labels": 60, "60 labelled": 60, "150 labelled": 150}
ASSUMED = frozenset({"size", "mean", "std", "channels"})
FEATURES = {}
PASSES = Counter()


@dataclass
class Remembering(Classifier):
    """Runs its backbone once for each photo and setting, however many trials ask."""

    backbone: str = ""
    head: LogisticRegression | None = None

    def features(self, pixels):
        known = FEATURES.setdefault((self.backbone, repr(self.preprocessing)), {})
        keys = [zlib.crc32(photo[::8].tobytes()) for photo in pixels]
        new = [index for index, key in enumerate(keys) if key not in known]
        with torch.inference_mode():
            for start in range(0, len(new), 8):
                some = new[start : start + 8]
                found = self.module(normalised(torch.tensor(pixels[some]), self.preprocessing))
                known |= {keys[i]: row.numpy() for i, row in zip(some, found, strict=True)}
        return np.stack([known[key] for key in keys])

    def probabilities(self, pixels):
        PASSES["at 224"] += len(pixels) * (self.preprocessing.size / 224) ** 2
        logits = self.features(pixels) @ self.head.coef_.T + self.head.intercept_
        return torch.tensor(logits).softmax(1).float().numpy()


def trained(network, name, photos, truth, frozen):
    pixels = decoding.load_pixels(photos.photos, truth)
    if not frozen:
        network, name = copy.deepcopy(network), f"{name} {photos.description} {truth}"
        batches = [normalised(batch, truth) for batch in torch.tensor(pixels[:64]).split(32)]
        torch.optim.swa_utils.update_bn(batches, network)
    model = Remembering(network, name, photos.classes, truth, assumed=ASSUMED, backbone=name)
    model.head = LogisticRegression(max_iter=300).fit(model.features(pixels), photos.labels)
    return model


def trials(model, population, count):
    """The model's accuracy, and each trial's kind, refusal and cost in forward passes."""
    pixels = decoding.load_pixels(population.photos, model.preprocessing)
    answers, found = model.probabilities(pixels), []
    typed = {n: v for n, v in vars(model.preprocessing).items() if v != getattr(USUAL, n)}
    model = replace(model, assumed=ASSUMED - typed.keys())
    for sample, size in SAMPLES.items():
        for seed in range(count):
            order = np.random.default_rng(seed).permutation(len(population))
            photos = population.subset(order[:size])
            photos = without_labels(photos) if sample == "no labels" else photos
            PASSES.clear()
            try:
                check_model(
                    model, typed, photos, answers[order[:size]], pixels[order[-CALIBRATION:]]
                )
                found.append((sample, "", PASSES["at 224"]))
            except InputError as refusal:
                found.append((sample, str(refusal), PASSES["at 224"]))
    return 100 * (answers.argmax(1) == population.labels).mean(), found


def measure(folder, name, kinds, count, rows, costs, store):
    everything = open_dataset(folder).everything
    order = np.random.default_rng(0).permutation(len(everything))
    training = everything.subset(order[:TRAINING], folder.name)
    population = everything.subset(order[TRAINING:][:POPULATION])
    network = timm.create_model(name, pretrained=True, num_classes=0).eval()
    network.to(memory_format=torch.channels_last)
    for kind in kinds:
        for truth, settings in TRUTHS.items():
            model = trained(network, name, training, settings, kind == "frozen")
            accuracy, found = trials(model, population, count)
            for sample, refusal, passes in found:
                rows["Right settings", sample].append((bool(refusal), False))
                costs[sample].append(passes)
            line = f"{folder.name}, {name}, {kind}, {truth}: {accuracy:.1f}%; {tally(found)}"
            if settings != USUAL:
                wrong, found = trials(replace(model, preprocessing=USUAL), population, count)
                needed = set(as_options(settings).values()) - set(as_options(USUAL).values())
                loss = accuracy - wrong
                band = "under 5" if loss < 5 else "5 to 9" if loss < 9 else "9 or more"
                for sample, refusal, _ in found:
                    named = all(option in refusal for option in needed)
                    rows[f"Wrong, losing {band} points", sample].append((bool(refusal), named))
                line += f". With the defaults {wrong:.1f}%; {tally(found)}"
            print(line, flush=True)
            if store:
                store.write_bytes(pickle.dumps(FEATURES))


def tally(found):
    return "stopped " + ", ".join(
        str(sum(bool(refusal) for kind, refusal, _ in found if kind == sample))
        for sample in SAMPLES
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("photos", type=Path, nargs="+")
    parser.add_argument("--networks", nargs="+", default=["mobilenetv3_small_100"])
    parser.add_argument("--batchnorm", nargs="+", default=["following", "frozen"])
    parser.add_argument("--trials", type=int, default=10)
    parser.add_argument("--cache", type=Path, help="Keeps the features between runs.")
    arguments = parser.parse_args()
    keep_freed_memory()
    decoding.pixels_of = cache(decoding.pixels_of)
    if (store := arguments.cache) and store.exists():
        FEATURES.update(pickle.loads(store.read_bytes()))
    rows, costs = defaultdict(list), defaultdict(list)
    for folder in arguments.photos:
        for name in arguments.networks:
            measure(folder, name, arguments.batchnorm, arguments.trials, rows, costs, store)
        decoding.pixels_of.cache_clear()
    for (group, sample), found in sorted(rows.items()):
        stopped, named = np.sum(found, 0)
        print(f"{group}, {sample}: stopped {stopped} of {len(found)}, naming the truth in {named}")
    for sample, passes in costs.items():
        print(
            f"Forward passes with right settings, {sample}: median {np.median(passes):.0f}, "
            f"mean {np.mean(passes):.0f}"
        )


if __name__ == "__main__":
    main()
