import json
from pathlib import Path

import pytest

from mobileflower.data.labels.submission import Submission
from mobileflower.data.photos.sets import Photo
from mobileflower.errors import InputError

NAMES = json.dumps({"1": "daisy", "2": "rose"})


@pytest.fixture
def submit(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    photos = [Photo(tmp_path / f"a/b/test/{name}.jpg", name) for name in "xy"]

    def submit(labels, sample=None, label_file=None):
        table = Submission(Path("~/out.csv"), photos, labels, sample, label_file)
        table.write({photos[0]: 0, photos[1]: 1})
        return (tmp_path / "out.csv").read_text().split()

    return submit


def test_numbers_come_from_the_labels_a_label_file_or_a_name_file(tmp_path, submit):
    assert submit(["10", "2"]) == ["id,label", "x,10", "y,2"]
    (tmp_path / "names.json").write_text(NAMES)
    assert submit(["rose", "daisy"], label_file="~/names.json") == ["id,label", "x,2", "y,1"]
    (tmp_path / "a").mkdir()
    (tmp_path / "a/cat_to_name.json").write_text(NAMES)
    assert submit(["rose", "daisy"]) == ["id,label", "x,2", "y,1"]


def test_a_sample_of_names_gets_names(tmp_path, submit):
    (tmp_path / "sample.csv").write_text("file,species\ny.jpg,rose\nx.jpg,rose\n")
    written = submit(["daisy", "rose"], Path("~/sample.csv"))
    assert written == ["file,species", "y.jpg,rose", "x.jpg,daisy"]


def test_an_outputs_index_is_never_taken_for_a_class_number(tmp_path, submit):
    (tmp_path / "labels.txt").write_text("daisy\nrose\n")
    with pytest.raises(InputError, match="which number the competition gives 'daisy'"):
        submit(["daisy", "rose"], label_file=tmp_path / "labels.txt")
    assert not (tmp_path / "out.csv").exists()
