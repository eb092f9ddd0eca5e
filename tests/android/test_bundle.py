import errno
import json
import shutil
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest
from PIL import Image

import mobileflower
from mobileflower.formats.tflite.facts import read_facts
from tests.android import projects
from tests.android.foreign_models import write_model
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
    for name in (
        "PixelSource",
        "FrameSource",
        "PixelResizer",
        "PixelClassifier",
        "Prediction",
        "Engine",
    ):
        assert "android." not in next((app / CODE).glob(f"{name}.*")).read_text()


def test_a_new_export_replaces_the_model_and_keeps_edits(app, export_folder, odd_export):
    mobileflower.bundle(export_folder, app)
    [labels] = (app / ASSETS).rglob("labels-*.txt")
    edited = [app / CODE / "ModelClassifier.kt", app / CODE / "PixelResizer.java"]
    mine = {path: append(path, "// mine\n") for path in (*edited, app / "app/build.gradle.kts")}
    labels.write_bytes(b"a\nb\nc\n")
    mine |= {labels: b"a\nb\nc\n", labels.with_name("notes.txt"): b"mine"}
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


def test_the_verdict_is_stated_and_a_swapped_file_is_refused(
    app, export_folder, odd_export, tmp_path
):
    report = json.loads((export_folder / "report.json").read_bytes())
    assert report["summary"] in " ".join(cli("bundle", export_folder, "--app", app).stdout.split())
    assert mobileflower.bundle(export_folder, app).verdict == report["verdict"]
    swapped, before = shutil.copytree(export_folder, tmp_path / "swapped"), snapshot(app)
    shutil.copy(odd_export / "model.tflite", swapped)
    for out in (swapped, swapped / "model.tflite"):
        assert_one_line_error(cli("bundle", out, "--app", app), 2, "isn't the file")
    assert snapshot(app) == before


def test_edited_labels_are_counted_and_a_miscount_is_refused(app, export_folder):
    mobileflower.bundle(export_folder, app)
    [labels] = (app / ASSETS).rglob("labels-*.txt")
    labels.write_bytes("\ufeffbuttercup\r\nKornblume\r\nMohn\r\n\r\n".encode())
    [note] = mobileflower.bundle(export_folder, app).notes
    assert note.startswith("2 of the 3 labels are edited")
    labels.write_bytes(b"one\ntwo\n")
    assert_one_line_error(cli("bundle", export_folder, "--app", app), 2, "2 lines for 3 classes")
    labels.write_bytes("Hahnenfuß\nKornblume\nMohn\n".encode("cp1252"))
    assert_one_line_error(cli("bundle", export_folder, "--app", app), 2, "UTF-8")


def test_replacing_a_model_says_how_its_labels_change(app, export_folder, tmp_path):
    mobileflower.bundle(export_folder, app)
    file = write_model(tmp_path / "theirs.tflite", shape=(1, 16, 16, 3), metadata=False)
    [note] = mobileflower.bundle(file, app, labels=["poppy", "cornflower", "rose"]).notes
    assert note.endswith("1 added (rose), 1 removed (buttercup), 1 at a new index (poppy).")


@pytest.mark.parametrize(
    "traits",
    [{"dtype": "float32"}, {"output": "uint8"}, {"dtype": "int8", "output": "int8"}],
)
def test_anyones_tflite_goes_in_as_bytes_in_and_floats_out(app, tmp_path, traits):
    file = write_model(tmp_path / "theirs.tflite", shape=(1, 16, 24, 3), **traits)
    result = mobileflower.bundle(file, app)
    assert (result.verdict, in_use(app)[1]) == ("unchecked", b"class 0\nclass 1\nclass 2\n")
    [bundled] = (app / ASSETS).rglob("*.tflite")
    facts = read_facts(bundled)
    assert (facts.inputs[0].dtype, facts.outputs[0].dtype) == ("uint8", "float32")
    assert (
        "size=16\nresize=stretch\nwidth=24\n" in bundled.with_name("tflite.properties").read_text()
    )
    assert mobileflower.bundle(file, app, check=True).held


def test_the_app_is_told_that_a_model_gives_several_labels(app, tmp_path):
    file = write_model(tmp_path / "theirs.tflite", shape=(1, 16, 16, 3))
    cli("bundle", file, "--app", app, "--ending", "sigmoid")
    assert (
        "\nending=SIGMOID\n" in (app / ASSETS / "mobileflower/model/tflite.properties").read_text()
    )


def test_a_check_passes_only_while_the_app_holds_this_export(app, export_folder, odd_export):
    def check(out, *options):
        before = snapshot(app)
        result = cli("bundle", out, "--app", app, "--check", *options)
        assert snapshot(app) == before
        return result

    assert_one_line_error(check(export_folder), 1, "no tflite model")
    mobileflower.bundle(export_folder, app)
    assert check(export_folder).exit_code == 0
    assert_one_line_error(check(odd_export), 1, "another model")
    assert_one_line_error(check(export_folder, "--accelerator", "gpu"), 1, "another accelerator")
    [model] = (app / ASSETS).rglob("*.tflite")
    model.write_bytes((odd_export / "model.tflite").read_bytes())
    assert_one_line_error(check(export_folder), 1, "no longer the file")
    assert_one_line_error(cli("bundle", export_folder, "--app", app), 2, "no longer the file")
    model.unlink()
    assert_one_line_error(check(export_folder), 1, "is missing")


def test_the_npu_gets_its_library_packaging_and_driver_and_is_remembered(app, odd_export):
    manifest = projects.write(app, {"app/src/main/AndroidManifest.xml": projects.MANIFEST})
    manifest /= "app/src/main/AndroidManifest.xml"
    [step] = mobileflower.bundle(odd_export, app, accelerator="npu").steps
    assert "libLiteRtDispatch_Qualcomm.so" in step.lines
    [driver] = ElementTree.parse(manifest).findall("application/uses-native-library")
    assert list(driver.attrib.values()) == ["libcdsprpc.so", "false"]
    script = (app / "app/build.gradle.kts").read_text()
    assert "libs.qnn.runtime" in script and "useLegacyPackaging = true" in script
    projects.write(app, {f"app/src/main/jniLibs/arm64-v8a/{name}": "" for name in step.lines})
    before, again = snapshot(app), mobileflower.bundle(odd_export, app)
    assert (again.accelerator, again.steps, snapshot(app)) == ("npu", [], before)
    result = cli("bundle", odd_export, "--app", app, "--target=executorch", "--accelerator=gpu")
    assert_one_line_error(result, 2, "needs a .tflite")


def test_the_wrong_folders_are_named(app, export_folder):
    assert_one_line_error(cli("bundle", app, "--app", app), 2, "export folder")
    result = cli("bundle", export_folder, "--app", export_folder)
    assert_one_line_error(result, 2, "no Android app module")


def test_a_tflite_is_bundled_without_torch(app, odd_export):
    script = "import sys, mobileflower as m; m.bundle(*sys.argv[1:]); exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", script, odd_export, app], check=True)
