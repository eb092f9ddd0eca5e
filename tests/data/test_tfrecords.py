"""TensorFlow writes these files, in its own environment."""

import json
import shutil
import struct
import subprocess
from pathlib import Path

import pytest

from mobileflower.data.layouts import tfrecords
from mobileflower.data.layouts.datasets import open_dataset
from mobileflower.errors import InputError
from tests.support import CLASSES, cli, separate_python

pytestmark = pytest.mark.slow
WRITER = Path(__file__).parents[2] / "benchmarks" / "write_tfrecords.py"
KAGGLE = "petals/tfrecords-jpeg-224x224"


@pytest.fixture(scope="session")
def records(tmp_path_factory, photo_folder):
    def image(n):
        return {"file": str(photo_folder / CLASSES[n % 3] / f"{n}.jpg")}

    def labelled(numbers):
        return [{"image": image(n), "class": n % 3, "one_hot": [0.0, 1.0]} for n in numbers]

    files = {
        f"{KAGGLE}/train/00-224x224-6.tfrec": labelled(range(6)),
        f"{KAGGLE}/train/01-224x224-3.tfrec": labelled(range(6, 9)),
        f"{KAGGLE}/val/00-224x224-3.tfrec": labelled(range(9, 12)),
        f"{KAGGLE}/test/00-224x224-3.tfrec": [
            {"image": image(n), "id": f"0e{n}"} for n in range(3)
        ],
        "petals/tfrecords-jpeg-512x512/train/00-512x512-1.tfrec": labelled([0]),
        "sharded/x-train.tfrecord-00000-of-00001": [
            {"image/encoded": image(n), "label": n} for n in range(12)
        ],
        "sharded/x-test.tfrecord-00000-of-00001": [{"image/encoded": image(0), "label": -1}],
        "no_image.tfrec": [{"pixels": image(0), "class": 0}],
        "text_class.tfrec": [{"image": image(0), "class": "rose"}],
        "huge_class.tfrec": [{"image": image(0), "class": 2**40}],
        "mixed.tfrec": [*labelled([0]), {"image": image(1)}],
        "00-224x224-3.tfrec": labelled([0, 1]),
        "packed.tfrec.gz": labelled([0]),
        "unseen/train/a.tfrec": labelled([0, 1]),
        "unseen/val/a.tfrec": labelled([2]),
        "gap/train/a.tfrec": labelled([0, 1, 2]),
        "gap/val/a.tfrec": labelled([0, 2]),
    }
    root = tmp_path_factory.mktemp("records")
    # TensorFlow 2.22 can't be imported beside NumPy 2.6.
    command = [separate_python("tensorflow", "tensorflow", "numpy<2.6"), WRITER]
    subprocess.run(command, input=json.dumps(files), text=True, check=True, cwd=root)
    return root


def test_kaggles_layout_gives_the_photos_bytes_classes_and_ids(records, photo_folder):
    dataset = open_dataset(records / "petals")
    train, test = dataset.splits["train"], dataset.splits["test"]
    assert dataset.classes == ("0", "1", "2")
    assert train.labels.tolist() == [0, 1, 2] * 3
    originals = [(photo_folder / CLASSES[n % 3] / f"{n}.jpg").read_bytes() for n in range(9)]
    assert [photo.read() for photo in train.photos] == originals
    assert ([photo.name for photo in test.photos], test.classes) == (["0e0", "0e1", "0e2"], ())
    assert dataset.for_scoring == dataset.splits["val"]


def test_shards_are_split_by_name_and_classes_keep_their_numbers(records):
    dataset = open_dataset(records / "sharded")
    assert dataset.classes == tuple(map(str, range(12)))
    assert dataset.splits["test"].classes == ()


def test_a_label_file_names_the_classes(records, tmp_path):
    shutil.copytree(records / KAGGLE, tmp_path / "set")
    (tmp_path / "set/labels.txt").write_bytes(b"\xef\xbb\xbfz\r\ny\r\nx\r\n")
    assert open_dataset(tmp_path / "set").classes == ("z", "y", "x")


@pytest.mark.parametrize(
    ("name", "phrase"),
    [
        ("no_image.tfrec", "features class, pixels, and no photo"),
        ("text_class.tfrec", "isn't one integer"),
        ("huge_class.tfrec", "from 0 to 99,999"),
        ("mixed.tfrec", "has no class, but others"),
        ("00-224x224-3.tfrec", "holds 2 records, but its name says 3"),
        ("packed.tfrec.gz", "gunzip"),
        ("unseen", "class 2, which the training records lack"),
    ],
)
def test_faults_are_named(records, name, phrase):
    with pytest.raises(InputError, match=phrase):
        open_dataset(records / name)


def test_a_class_missing_from_validation_is_named(records, export_folder):
    assert "no photos of class 1." in cli("evaluate", export_folder, records / "gap").stderr


def test_any_cut_or_changed_byte_is_found(records, tmp_path):
    whole = (records / "unseen/val/a.tfrec").read_bytes()
    for at in [*range(1, 40), *range(40, len(whole), 97), len(whole) - 1]:
        for damaged in (whole[:at], whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :]):
            (tmp_path / "a.tfrec").write_bytes(damaged)
            with pytest.raises(InputError, match=r"damaged at record 1|isn't an uncompressed"):
                open_dataset(tmp_path / "a.tfrec")


def test_a_huge_or_foreign_record_is_refused(tmp_path):
    def framed(content):
        return content + tfrecords._checksum(content)

    (tmp_path / "huge.tfrec").write_bytes(framed(struct.pack("<Q", 2**40)))
    with pytest.raises(InputError, match="limit of 256 MB"):
        open_dataset(tmp_path / "huge.tfrec")
    (tmp_path / "text.tfrec").write_bytes(framed(struct.pack("<Q", 5)) + framed(b"hello"))
    with pytest.raises(InputError, match=r"isn't a tf\.train\.Example"):
        open_dataset(tmp_path / "text.tfrec")


def test_records_are_scored_and_become_a_submission(records, export_folder, tmp_path):
    scored = json.loads(cli("evaluate", export_folder, records / KAGGLE, "--json").stdout)
    assert (scored["photos"], scored["top1"]["value"]) == (3, 100)

    (tmp_path / "sample.csv").write_text("id,label\n0e2,0\n0e0,0\n0e1,0\n")
    options = ["--submission", tmp_path / "out.csv", "--sample", tmp_path / "sample.csv"]
    test = shutil.copytree(records / KAGGLE / "test", tmp_path / "test")
    shutil.copy(export_folder / "labels.txt", tmp_path)
    assert cli("predict", export_folder, test, *options).exit_code == 0
    assert (tmp_path / "out.csv").read_text() == "id,label\n0e2,2\n0e0,0\n0e1,1\n"
