"""Oxford 102 at 70/10/20, written by TensorFlow in the format of Kaggle's "Petals to the Metal".

    python benchmarks/oxford_tfrecords.py DATA OUT --tensorflow PYTHON

The photos keep their bytes. Unlike Kaggle's, the test records carry a class, so they can be scored.
"""

import argparse
import json
import subprocess
from pathlib import Path

from mobileflower.data.layouts.datasets import open_dataset
from mobileflower.data.splits import balanced_sample, split

PER_FILE = 512


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("out", type=Path)
    parser.add_argument("--tensorflow", required=True, help="a Python that has TensorFlow")
    arguments = parser.parse_args()

    dataset = open_dataset(arguments.data)
    parts = split(dataset.everything, (70, 10, 20), seed=0)
    files = {}
    for name, part in zip(("train", "val", "test"), parts, strict=True):
        records = [
            {"image": {"file": str(photo.path)}, "class": photo.label, "id": photo.path.stem}
            for photo in balanced_sample(part, len(part)).photos
        ]
        for number, start in enumerate(range(0, len(records), PER_FILE)):
            shard = records[start : start + PER_FILE]
            files[str(arguments.out / name / f"{number:02}-256x256-{len(shard)}.tfrec")] = shard
    writer = [arguments.tensorflow, Path(__file__).with_name("write_tfrecords.py")]
    subprocess.run(writer, input=json.dumps(files), text=True, check=True)
    (arguments.out / "labels.txt").write_text("".join(f"{c}\n" for c in dataset.classes), "utf-8")
    rows = "".join(f"{photo.path.stem},0\n" for photo in parts[2].photos)
    (arguments.out / "sample_submission.csv").write_text(f"id,label\n{rows}", "utf-8")


if __name__ == "__main__":
    main()
