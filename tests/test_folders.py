import errno
import shutil
from itertools import count
from pathlib import Path

import pytest

from mobileflower import folders
from mobileflower.errors import InputError


def publish(folder, text, names=("model", "photos/a"), kind="export", **options):
    with folders.publishing(folder, kind, **options) as scratch:
        for name in names:
            (scratch / name).parent.mkdir(exist_ok=True)
            (scratch / name).write_text(text)


def claim(folder, **options):
    with folders.claiming(folder, "export", replace=True, **options):
        pass


def contents(folder):
    files = (path.relative_to(folder) for path in folder.rglob("*") if path.is_file())
    return {f.as_posix(): (folder / f).read_text() for f in files if f.parts[0][0] != "."}


def test_a_result_replaces_the_earlier_one_and_keeps_the_users_files(tmp_path):
    publish(tmp_path, "old", ["model", "stale", "photos/b"])
    (tmp_path / "notes").write_text("mine")
    publish(tmp_path, "new")
    assert contents(tmp_path) == {"model": "new", "photos/a": "new", "notes": "mine"}


def test_another_kind_of_result_is_never_deleted(tmp_path):
    publish(tmp_path, "run", ["weights"], kind="run")
    with pytest.raises(InputError, match="holds an earlier run"):
        claim(tmp_path)
    publish(tmp_path, "new", ["model"])
    assert contents(tmp_path) == {"weights": "run", "model": "new"}


def test_a_kill_at_any_step_leaves_one_whole_result(tmp_path, monkeypatch):
    old, new = {"model": "old", "stale": "old"}, {"model": "new", "photos/a": "new"}
    outcomes = []
    for fatal_step in count():
        folder, at_death, steps = tmp_path / f"out{fatal_step}", tmp_path / "dead", count()
        publish(folder, "old", old)

        def mortal(operation, folder=folder, at_death=at_death, steps=steps, last=fatal_step):
            def step(path, *arguments, **options):
                if next(steps) == last:
                    shutil.copytree(folder, at_death)
                return operation(path, *arguments, **options)

            return step

        with monkeypatch.context() as patch:
            for name in ("rename", "replace", "unlink", "rmdir"):
                patch.setattr(Path, name, mortal(getattr(Path, name)))
            publish(folder, "new", new)
        if not at_death.exists():
            break
        folders.settle(at_death)
        outcomes.append(contents(at_death))
        shutil.rmtree(at_death)
    assert outcomes[0] == old and len(outcomes) > 4
    assert all(outcome == new for outcome in outcomes[1:])


def test_a_full_disk_leaves_the_earlier_result(tmp_path, monkeypatch):
    publish(tmp_path, "old")
    before = sorted(tmp_path.rglob("*"))

    def full(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(shutil, "copyfile", full)
    with pytest.raises(InputError, match="space"):
        publish(tmp_path, "new")
    assert sorted(tmp_path.rglob("*")) == before
    assert set(contents(tmp_path).values()) == {"old"}


def test_a_users_file_inside_our_subfolder_stays(tmp_path):
    publish(tmp_path, "old")
    (tmp_path / "photos/mine").write_text("mine")
    publish(tmp_path, "new", ["model"])
    assert contents(tmp_path) == {"model": "new", "photos/mine": "mine"}


def test_a_users_file_inside_a_version_1_folder_stays(tmp_path):
    folder = shutil.copytree(Path(__file__).parent / "stored/export-1", tmp_path / "out")
    (folder / "verify/photos/mine.jpg").write_text("mine")
    publish(folder, "new", ["model"])
    assert contents(folder) == {"model": "new", "verify/photos/mine.jpg": "mine"}


@pytest.mark.parametrize("name", ["model", "photos/a"])
def test_overwriting_never_replaces_a_users_file(name, tmp_path):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text("mine")
    with pytest.raises(InputError, match="would replace"):
        claim(tmp_path, overwrite=True, writes=["model", "photos"])
    with pytest.raises(InputError, match="would replace"):
        publish(tmp_path, "new")
    assert contents(tmp_path) == {name: "mine"}


@pytest.mark.parametrize("name", ["model", "photos"])
def test_an_input_is_never_replaced(name, tmp_path):
    publish(tmp_path, "old")
    (tmp_path / "mine").mkdir()
    claim(tmp_path, inputs=[tmp_path, tmp_path / "mine", None])
    with pytest.raises(InputError, match="is an input"):
        claim(tmp_path, overwrite=True, inputs=[str(tmp_path / name)])


def test_an_edited_record_removes_nothing_outside_its_folder(tmp_path):
    (tmp_path / "mine").write_text("mine")
    (tmp_path / "out").mkdir()
    (tmp_path / "out/.mobileflower").write_text('{"results": {"export": ["../mine"]}}')
    publish(tmp_path / "out", "new", ["model"])
    assert (tmp_path / "mine").read_text() == "mine"


def test_a_second_command_is_refused_and_a_claim_leaves_nothing(tmp_path):
    with folders.claiming(tmp_path / "a/b", "run", replace=False):
        with pytest.raises(InputError, match="Another command"):
            claim(tmp_path / "a/b")
        with pytest.raises(InputError, match="Another command"):
            claim(tmp_path / "a/b")
    assert not list(tmp_path.iterdir())
