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
        folders.check_target(tmp_path, "export", replace=True)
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
