import csv
import io
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mobileflower.data.labels.files import clean_labels, read_labels
from mobileflower.errors import InputError

NAMES = ["daisy", "œillet d’Inde", "rose, wild"]
ROWS = '0,daisy\n1,œillet d’Inde\n2,"rose, wild"\n'


def read(folder, name, content):
    path = folder / name
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_labels(path)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("plain.txt", "\n".join(NAMES)),
        ("notepad.txt", "\ufeff" + " \r\n".join(NAMES) + "\r\n\r\n"),
        ("powershell.txt", "\r\n".join(NAMES).encode("utf-16")),
        ("numbered.txt", "0 daisy\n1 œillet d’Inde\n2 rose, wild\n"),
        ("shuffled.txt", "3: rose, wild\n1: daisy\n2: œillet d’Inde\n"),
        ("tabs.txt", "0\tdaisy\n1\tœillet d’Inde\n2\trose, wild\n"),
        ("tabs.tsv", "id\tname\n0\tdaisy\n1\tœillet d’Inde\n2\trose, wild\n"),
        ("list.json", json.dumps(NAMES)),
        ("data.yaml", f"train: a\nval: b\nnc: 3\nnames: {NAMES}\n"),
        (
            "map.YML",
            "\ufeffnames:  # ours\r\n  1: œillet d’Inde\r\n  0: daisy\r\n  2: rose, wild\r\n",
        ),
        ("list.yaml", "---\n" + "".join(f"- {name}\n" for name in NAMES)),
        ("reversed.yaml", "".join(f"{NAMES[n]}: {n}\n" for n in (2, 0, 1))),
        (
            "counts.json",
            json.dumps([{"name": n, "photos": 9 - len(n) % 5, "hue": [1]} for n in NAMES]),
        ),
        (
            "coco.json",
            json.dumps(
                {
                    "categories": [
                        {"id": n + 1, "name": NAMES[n], "category": "x"} for n in (2, 0, 1)
                    ]
                }
            ),
        ),
        ("nested.json", json.dumps({n: {"label": NAMES[n], "latin": "x"} for n in (2, 0, 1)})),
        ("map.json", json.dumps({"2": NAMES[2], "0": NAMES[0], "1": NAMES[1]})),
        ("class_to_idx.json", json.dumps({NAMES[1]: 1, NAMES[2]: 2, NAMES[0]: 0})),
        ("config.json", json.dumps({"size": 224, "id2label": dict(enumerate(NAMES))})),
        ("keras.json", json.dumps({n: [f"n0{n}", name] for n, name in enumerate(NAMES)})),
        ("records.json", json.dumps([{"name": NAMES[n], "id": n} for n in (1, 0, 2)])),
        ("bare.csv", ROWS),
        ("headed.csv", "index,name\n" + ROWS),
        ("pandas.csv", ",0\n" + ROWS),
        ("titled.csv", "Flowers,\n,\nNr,Blume\n" + ROWS + ",\n"),
        ("excel.csv", "\ufeffsep=;\r\nName;ID\r\ndaisy;1\r\nœillet d’Inde;2\r\nrose, wild;3\r\n"),
        ("column.csv", "label\n" + "\n".join(NAMES)),
        ("row.csv", 'daisy,œillet d’Inde,"rose, wild"'),
        ("wide.csv", 'id,name,photos,hue\n1,œillet d’Inde,9,a\n0,daisy,7,b\n2,"rose, wild",8,c'),
    ],
)
def test_each_form_gives_the_same_labels(tmp_path, name, content):
    assert list(read(tmp_path, name, content).values()) == NAMES


@pytest.mark.parametrize(
    "names", [["10 euros", "20 euros"], ["1 star", "2 stars", "3 stars"], ["1", "10", "2"]]
)
def test_numbers_that_are_part_of_the_names_stay(tmp_path, names):
    assert list(read(tmp_path, "labels.txt", "\n".join(names)).values()) == names


def test_yaml_names_stay_as_they_were_typed(tmp_path):
    names = ["yes", "no", "010", "1.10", "null", "2024-01-01"]
    assert list(read(tmp_path, "a.yaml", f"names: [{', '.join(names)}]").values()) == names


def test_repeated_names_that_came_with_a_model_are_numbered():
    assert clean_labels(["a", "b", "a"], number_repeats=True) == ("a (0)", "b", "a (2)")


def test_numbers_sort_as_numbers(tmp_path):
    document = json.dumps({str(n): f"kind {n}" for n in range(1, 13)}, sort_keys=True)
    assert read(tmp_path, "map.json", document) == {n: f"kind {n}" for n in range(1, 13)}


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("empty.txt", "\n", "holds no labels"),
        ("headings.csv", "index,name\n", "holds no labels"),
        ("ansi.csv", "pensée\nrose\n".encode("cp1252"), "UTF-8"),
        ("gap.csv", "0,a\n2,b\n", "lacks class 1"),
        ("twice.csv", "0,a\n1,b\n1,c\n", "repeats class 1"),
        ("twice.json", '{"0": "a", "0": "b"}', "repeats the key"),
        ("blank.csv", "0,a\n1,\n2,c\n", "no name for class 1"),
        ("unnamed.csv", "id,name\n0,\n1,\n", "empty column"),
        ("two.csv", "0,rose,Rosa\n1,daisy,Bellis\n", "no one column"),
        ("cut.json", '["a", "b', "malformed"),
        ("other.json", '{"a": "b"}', "neither a list"),
        ("repeat.txt", "rose\ndaisy\nrose \n", "repeat 'rose'"),
        ("yaml.txt", "train: a\nnc: 2\nnames: [a, b]\n", r"rename it to \.yaml"),
        ("json.txt", '["a", "b"]', r"rename it to \.json"),
        ("table.txt", "id\tname\n0\ta\n1\tb\n", r"rename it to \.csv"),
        ("paths.yaml", "train: a\nval: b\n", "neither a list"),
        ("short.yaml", "nc: 3\nnames: [a, b]\n", "nc is 3"),
        ("twice.yaml", "names:\n  0: a\n  0: b\n", "line 3.*duplicate"),
        ("cut.yaml", "names: [a, b", "malformed"),
        ("nested.yaml", "names: [[a, b], [c, d]]", "several values"),
        ("both.json", '{"names": ["a", "b"], "classes": ["b", "a"]}', "different labels"),
        ("fields.json", '[{"en": "rose", "la": "Rosa"}]', "no one column or field"),
        ("ranks.csv", "name,rank\na,2\nb,1\n", "no one column of class numbers"),
        ("orders.csv", "id,index,name\n0,1,a\n1,0,b\n", "no one column of class numbers"),
        ("many.txt", "a\n" * 100_001, "limit"),
    ],
    ids=lambda value: str(value)[:12],
)
def test_an_unclear_file_is_refused_with_its_cause(tmp_path, name, content, cause):
    with pytest.raises(InputError, match=cause):
        read(tmp_path, name, content)


@given(
    names=st.lists(
        st.from_regex(r'x[a-zé,;" ]{0,6}y', fullmatch=True),
        min_size=2,
        max_size=12,
        unique_by=lambda name: name.replace(" ", ""),
    ),
    delimiter=st.sampled_from(",;\t"),
    first=st.integers(0, 1),
    random=st.randoms(),
)
def test_a_table_reads_back_in_any_row_order(tmp_path_factory, names, delimiter, first, random):
    expected = {number: " ".join(name.split()) for number, name in enumerate(names, first)}
    text = io.StringIO()
    rows = random.sample(list(expected.items()), len(names))
    csv.writer(text, delimiter=delimiter).writerows([("id", "name"), *rows])
    assert read(tmp_path_factory.mktemp("labels"), "labels.csv", text.getvalue()) == expected
