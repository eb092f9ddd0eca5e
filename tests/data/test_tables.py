import csv
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mobileflower.data.layouts.datasets import open_dataset
from mobileflower.errors import InputError

PHOTOS = ["007.jpg", "8.JPG", "é 9.png"]
RIGHT = {"007.jpg": "rose", "8.JPG": "daisy", "é 9.png": "rose"}
ROWS = "007.jpg,rose\n8.JPG,daisy\né 9.png,rose\n"


def written(root, photos, **tables):
    files = dict.fromkeys(photos, b"") | {f"{name}.csv": text for name, text in tables.items()}
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return root


def contents(data):
    return {
        split: {
            p.path.name: photos.classes[p.label] if photos.classes else None for p in photos.photos
        }
        for split, photos in open_dataset(data).splits.items()
    }


@pytest.mark.parametrize(
    "table",
    [
        "image_id,label\n" + ROWS,
        ROWS,
        "Datei,Blume\n" + ROWS,
        "Exported,2024\n\nfile,species\nlost.jpg,rose\n" + ROWS + ",\n",
        ("file\tclass\r\n" + ROWS.replace(",", "\t")).encode("utf-16"),
        "\ufeffsep=;\r\nLabel;ID;Note\r\nrose;7;a\r\ndaisy ;8;b\r\nrose;e\u0301 9;c\r\n",
        ",path,label\n7,C:\\images\\007.jpg,rose\n8,/x/8.jpg,daisy\n9,./images/é 9.png,rose\n",
        "filename, daisy, rose, lily, Unlabeled\n007.jpg, 0, 1, 0, 0\n8.JPG, 1, 0\né 9.png,,TRUE",
        "file,daisy,rose,remarks\n007,0E+00,1E+00,x\n8,1E+00,0E+00,y\né 9,0,1,\n",
        "id,class_id,class_name\n007,1,rose\n8,0,daisy\né 9,1.0,rose\n",
    ],
)
@pytest.mark.parametrize("folder", ["", "images/"])
def test_each_form_gives_the_same_classes(tmp_path, table, folder):
    written(tmp_path, [folder + name for name in [*PHOTOS, "unlisted.jpg"]], labels=table)
    assert contents(tmp_path) == contents(tmp_path / "labels.csv") == {"all": RIGHT}


@pytest.mark.parametrize("test", ["id\n1\n2\n", "id,width\n1,5\n2,6\n", "id,label\n1,a\n2,a\n"])
def test_a_contests_test_photos_get_no_labels(tmp_path, test):
    photos = [f"{split}_images/{n}.jpg" for split in ("train", "test") for n in (1, 2)]
    sample = "id,label\n1,b\n2,a\n"
    written(
        tmp_path, photos, train="id,label\n1.jpg,a\n2.jpg,b", test=test, sample_submission=sample
    )
    assert contents(tmp_path) == {
        "train": {"1.jpg": "a", "2.jpg": "b"},
        "test": {"1.jpg": None, "2.jpg": None},
    }
    assert open_dataset(tmp_path).splits["train"].photos[0].name == "train_images/1.jpg"


def test_splits_come_from_folders_table_names_or_a_column(tmp_path):
    expected = {"train": {"x.jpg": "a", "y.jpg": "b"}, "val": {"z.jpg": "b"}}
    first, second = "file,a,b\nx.jpg,1,0\ny.jpg,0,1\n", "file,a,b\nz.jpg,0,1\n"
    tables = {"train/_classes": first, "valid/_classes": second}
    written(tmp_path / "1", ["train/x.jpg", "train/y.jpg", "valid/z.jpg"], **tables)
    photos = ["part1/x.jpg", "part1/y.jpg", "part2/z.jpg"]
    written(tmp_path / "2", photos, train=first, val=second)
    written(tmp_path / "3", photos, info="id,kind,split\nx,a,train\ny,b,train\nz,b,valid")
    assert [contents(tmp_path / name) for name in "123"] == [expected] * 3


def test_class_numbers_sort_as_numbers_and_take_their_names(tmp_path):
    written(tmp_path, PHOTOS, train="id,label\n007,10\n8,2.0\né 9,1\n")
    assert open_dataset(tmp_path).classes == ("1", "2", "10")
    (tmp_path / "cat_to_name.json").write_text(
        str({str(n): f"n{n}" for n in range(11)}).replace("'", '"')
    )
    assert open_dataset(tmp_path).classes == ("n1", "n2", "n10")


@pytest.mark.parametrize(
    "table", ["file,label\n1.jpg,0\n2.jpg,0\n3.jpg,1", "file,author\n1.jpg,x\n2.jpg,y", b"\xe9"]
)
def test_class_folders_keep_their_classes_beside_a_table(tmp_path, table):
    written(tmp_path, ["set/a/1.jpg", "set/a/2.jpg", "set/b/3.jpg"], info=table)
    assert contents(tmp_path) == {"all": {"1.jpg": "a", "2.jpg": "a", "3.jpg": "b"}}


def test_other_tables_leave_a_flat_folder_unlabelled(tmp_path):
    tables = {"credits": "file,author\n0.jpg,x\n1.jpg,y", "labels": "0,daisy\n1,rose"}
    assert open_dataset(written(tmp_path, ["0.jpg", "1.jpg"], **tables)).classes == ()


@pytest.mark.parametrize(
    ("photos", "table", "phrase"),
    [
        (PHOTOS, "file,label\n" + ROWS + "007.jpg,daisy", "one class"),
        (PHOTOS, "file,a,b\n007.jpg,1,1\n8.JPG,0,1", "both a and b"),
        (PHOTOS, "file,colour,kind\n007.jpg,red,a\n8.JPG,red,b", "among colour, kind"),
        (PHOTOS, "file,label\n007.jpg,Rose\n8.JPG,rose", "both 'Rose' and 'rose'"),
        (PHOTOS, "file,label\n007,0\n8,1\né 9,#REF!", "'#REF!' among its class numbers"),
        (PHOTOS, "file,a,b\n007,0,1\n8,1,0\né 9,?,1", "'\\?' under a for 'é 9'"),
        (PHOTOS, "file,kind,dark,wet\n007,a,0,1\n8,b,0,0\né 9,a,1,0", "among kind, dark, wet"),
        (PHOTOS, ("file,label\n" + ROWS).encode("cp1252"), "UTF-8"),
        (PHOTOS, "file,label,split\n007.jpg,a,train\n8.JPG,b,test", "training photos lack"),
        (["images/x.jpg", "masks/x.png"], "id,label\nx,a", "could be images/x.jpg or masks/x.png"),
        (["a/x.jpg", "a/y.jpg", "b/z.jpg"], "id,label\nx,p\ny,q\nz,p", "different classes"),
    ],
)
def test_an_unclear_table_is_refused_with_its_cause(tmp_path, photos, table, phrase):
    with pytest.raises(InputError, match=phrase):
        open_dataset(written(tmp_path, photos, train=table))


def test_calibration_passes_over_a_table_that_gives_several_classes(tmp_path):
    written(tmp_path, PHOTOS, _classes="file,a,b\n007.jpg,1,1\n8.JPG,0,1")
    dataset = open_dataset(tmp_path, labels_optional=True)
    assert (dataset.classes, len(dataset.everything)) == ((), 3)


@given(
    classes=st.lists(st.sampled_from(["a b", "c,d", 'e"', "f;g", "花"]), min_size=2, max_size=12),
    delimiter=st.sampled_from(",;\t"),
    suffix=st.sampled_from(["", ".jpg"]),
    random=st.randoms(),
)
def test_a_table_reads_back_in_any_order(tmp_path_factory, classes, delimiter, suffix, random):
    rows = [(f"p{n}{suffix}", name, n) for n, name in enumerate(classes)]
    order, text = random.sample(range(3), 3), io.StringIO()
    rows = [("image", "label", "size"), *random.sample(rows, len(rows))]
    csv.writer(text, delimiter=delimiter).writerows([row[at] for at in order] for row in rows)
    expected = {f"p{n}.jpg": name for n, name in enumerate(classes)}
    root = written(tmp_path_factory.mktemp("table"), expected, train=text.getvalue())
    assert contents(root) == {"train": expected}
