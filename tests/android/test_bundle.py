import errno
import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from PIL import Image

import mobileflower
from tests.android import projects
from tests.android.projects import snapshot
from tests.support import assert_one_line_error, cli

CODE = "app/src/main/java/in/example/garden/mobileflower"
ASSETS = "app/src/main/assets"


@pytest.fixture
def app(tmp_path):
    return projects.write(tmp_path / "My Garden $1", projects.KOTLIN_CATALOGUE)


def in_use(app, name="model"):
    """The model and labels that the classifier's code leads to."""
    code = (app / CODE / f"{name.title()}Classifier.kt").read_text()
    descriptor = app / ASSETS / code.split('assets, "')[1].split('"')[0]
    facts = dict(line.split("=") for line in descriptor.read_text().splitlines()[1:])
    return tuple((app / ASSETS / facts[key]).read_bytes() for key in ("model", "labels"))


def exported(out, file="model.tflite"):
    return (out / file).read_bytes(), (out / "labels.txt").read_bytes()


def append(path, text):
    path.write_text(path.read_text("utf-8") + text, "utf-8")
    return path.read_bytes()


def test_bundling_twice_changes_nothing(app, export_folder):
    first = cli("bundle", export_folder, "--app", app)
    assert "val classifier = ModelClassifier(context)" in first.stdout
    assert in_use(app) == exported(export_folder)
    times = {path: path.stat().st_mtime_ns for path in app.rglob("*")}
    assert "Nothing changed" in cli("bundle", export_folder, "--app", app).stdout
    assert {path: path.stat().st_mtime_ns for path in app.rglob("*")} == times


def test_a_checkout_with_windows_line_ends_is_not_an_edit(app, export_folder, odd_export):
    mobileflower.bundle(export_folder, app)
    for name, content in snapshot(app).items():
        if not name.endswith((".png", ".tflite")):
            (app / name).write_bytes(content.replace(b"\n", b"\r\n"))
    assert {file.action for file in mobileflower.bundle(export_folder, app).files} == {"unchanged"}
    assert mobileflower.bundle(odd_export, app).steps == []


def test_a_dry_run_writes_nothing_and_its_diff_is_the_change(app, export_folder):
    before = snapshot(app)
    result = json.loads(cli("bundle", export_folder, "--app", app, "--dry-run", "--json").stdout)
    assert snapshot(app) == before
    assert "\n+    implementation(libs.litert)\n" in result["diff"]
    mobileflower.bundle(export_folder, app)
    changed = {name for name, content in snapshot(app).items() if before.get(name) != content}
    assert {file["path"] for file in result["files"]} == changed


def test_photos_go_only_into_the_test_and_carry_no_metadata(app, export_folder):
    mobileflower.bundle(export_folder, app)
    photos = list(app.rglob("*.png"))
    assert len(photos) == 8
    assert all(photo.is_relative_to(app / "app/src/androidTest") for photo in photos)
    assert all(Image.open(photo).info == {} for photo in photos)


def test_only_thin_files_know_android(app, export_folder):
    mobileflower.bundle(export_folder, app)
    for name in ("PixelSource", "PixelResizer", "PixelClassifier", "Prediction", "Engine"):
        assert "android." not in next((app / CODE).glob(f"{name}.*")).read_text()


def test_a_new_export_replaces_the_model_and_keeps_edits(app, export_folder, odd_export):
    mobileflower.bundle(export_folder, app)
    [labels] = (app / ASSETS).rglob("labels-*.txt")
    edited = [app / CODE / "ModelClassifier.kt", app / CODE / "PixelResizer.java", labels]
    mine = {path: append(path, "// mine\n") for path in (*edited, app / "app/build.gradle.kts")}
    mine[labels.with_name("notes.txt")] = b"mine"
    labels.with_name("notes.txt").write_bytes(b"mine")
    assert mobileflower.bundle(export_folder, app).steps == []
    earlier = [*app.rglob("*.tflite"), *app.rglob("*.png")]
    result = mobileflower.bundle(odd_export, app)
    assert {path: path.read_bytes() for path in mine} == mine
    assert in_use(app) == exported(odd_export)
    assert earlier and not any(path.exists() for path in earlier)
    assert ["no longer used" in step.reason for step in result.steps] == [True]


def test_a_file_of_the_users_own_is_kept(app, export_folder):
    before = snapshot(projects.write(app, {f"{CODE}/Engine.kt": "interface Mine\n"}))
    assert_one_line_error(cli("bundle", export_folder, "--app", app), 2, "Engine.kt", "your edits")
    assert snapshot(app) == before


@pytest.mark.parametrize(
    ("file", "target"),
    [
        (f"{CODE}/ModelClassifier.kt", "executorch"),
        (f"{ASSETS}/mobileflower/model/tflite.properties", "tflite"),
    ],
)
def test_an_edit_that_would_pin_the_old_model_stops_it(
    app, export_folder, odd_export, file, target
):
    mobileflower.bundle(export_folder, app)
    append(app / file, "\n\n")
    before = snapshot(app)
    result = cli("bundle", odd_export, "--app", app, "--target", target)
    assert_one_line_error(result, 2, file, "your edits")
    assert snapshot(app) == before


def test_several_models_share_an_app_and_each_keeps_its_target(app, export_folder, odd_export):
    mobileflower.bundle(export_folder, app, name="flowers")
    mobileflower.bundle(odd_export, app, name="weeds", target="executorch")
    assert mobileflower.bundle(odd_export, app, name="WeedsClassifier").target == "executorch"
    assert in_use(app, "flowers") == exported(export_folder)
    assert in_use(app, "weeds") == exported(odd_export, "model.pte")
    assert "桜 وردة 🌸" in in_use(app, "weeds")[1].decode()


def test_a_full_disk_changes_nothing(app, export_folder, monkeypatch):
    def write_bytes(path, content):
        real(path, content[:10])
        if path.suffix == ".tflite":
            raise OSError(errno.ENOSPC, "No space left on device")

    before, real = (snapshot(app), set(app.rglob("*"))), Path.write_bytes
    monkeypatch.setattr(Path, "write_bytes", write_bytes)
    assert_one_line_error(cli("bundle", export_folder, "--app", app), 2, "No space left")
    assert (snapshot(app), set(app.rglob("*"))) == before


@pytest.mark.parametrize("target", ["tflite", "executorch"])
def test_a_kill_at_any_point_leaves_one_whole_model(
    app, export_folder, odd_export, target, monkeypatch, tmp_path
):
    def copying_first(operation):
        def operate(path, *arguments, **options):
            if path.is_relative_to(app):
                moments.append(shutil.copytree(app, tmp_path / f"killed {len(moments)}"))
            return operation(path, *arguments, **options)

        return operate

    mobileflower.bundle(export_folder, app)
    moments = []
    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", copying_first(Path.replace))
        patch.setattr(Path, "unlink", copying_first(Path.unlink))
        mobileflower.bundle(odd_export, app, target=target)
    assert {in_use(moment) for moment in moments} == {exported(export_folder), in_use(app)}
    for moment in moments[::5]:
        mobileflower.bundle(odd_export, moment, target=target)
        assert snapshot(moment) == snapshot(app)


@pytest.mark.parametrize(
    ("options", "phrase"),
    [
        (["--app", "no such folder"], "isn't a folder"),
        (["--name", "../up"], "--name"),
        (["--name", "bitmap"], "BitmapClassifier"),
        (["--namespace", "a.b; evil"], "package name"),
        (["--target", "executorch"], "Export with --target executorch"),
        (["--language", "java"], "Kotlin wrapper"),
    ],
)
def test_bad_input_gets_one_line(app, export_folder, options, phrase):
    mobileflower.bundle(export_folder, app)
    before = snapshot(app)
    assert_one_line_error(cli("bundle", export_folder, "--app", app, *options), 2, phrase)
    assert snapshot(app) == before


def test_the_wrong_folders_are_named(app, export_folder):
    assert_one_line_error(cli("bundle", app, "--app", app), 2, "export folder")
    result = cli("bundle", export_folder, "--app", export_folder)
    assert_one_line_error(result, 2, "no Android app module")


def test_a_tflite_is_bundled_without_torch(app, odd_export):
    script = "import sys, mobileflower as m; m.bundle(*sys.argv[1:]); exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", script, odd_export, app], check=True)
