"""The generated Kotlin and Java, compiled against the real libraries and run under Robolectric."""

import re
import shutil
import struct
import subprocess
from importlib.util import find_spec
from itertools import product
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZIP_STORED, ZipFile

import numpy as np
import pytest
from PIL import Image, ImageOps

import mobileflower
from mobileflower.android.runtimes import RUNTIMES
from mobileflower.data.photos.colour import flattened
from mobileflower.data.photos.preprocessing import Preprocessing
from mobileflower.formats.registry import open_exported
from tests import support
from tests.android import projects, toolchain
from tests.android.robolectric_app import App

pytestmark = pytest.mark.slow

JVM = Path(__file__).with_name("jvm")
PHOTOS = Path(find_spec("sklearn").origin).parent / "datasets" / "images"
STORED = Path(__file__).with_name("apps-1.zip")
"""An app in each language as release 0.1 left it, with two models and the calls in its docs."""
CAMERAX = "implementation 'androidx.camera:camera-camera2:1.7.0'"
ROTATIONS = (0, 90, 180, 270)
YUV_420_888, RGBA_8888 = 35, 1


def documented_calls(package):
    """The Kotlin in the app's page, but for other libraries', as the body of a function."""
    page = (Path(__file__).parents[2] / "docs" / "app.md").read_text("utf-8")
    blocks = re.findall(r"(?s)```kotlin\n(.*?)```", page.partition("## MediaPipe")[0])
    body = re.sub(r"(?m)^import .*", "", "".join(blocks))
    return f"""package {package}
import androidx.camera.core.ImageAnalysis
fun show(shown: Any) = println(shown)
fun calls(context: android.content.Context, bitmap: android.graphics.Bitmap, uri: android.net.Uri,
    imageAnalysis: ImageAnalysis, executor: java.util.concurrent.Executor) {{
{body}}}"""


@pytest.fixture(scope="module")
def bundles(tmp_path_factory, export_folder, odd_export):
    """A new app in each language, and first-release apps, edited and not, bundled into again."""
    work, made = tmp_path_factory.mktemp("jvm"), {}
    for language, namespace in (("kotlin", "in.example.garden"), ("java", "org.example.plain")):
        app = projects.write(work / f"My {language} app", projects.groovy(dependencies=CAMERAX))
        options = {"namespace": namespace, "language": language}
        for name, out, more in (
            ("flowers", export_folder, {}),
            ("odd", odd_export, {}),
            ("pte", odd_export, {"target": "executorch"}),
            ("gpu", export_folder, {"accelerator": "gpu"}),
            ("npu", export_folder, {"accelerator": "npu"}),
        ):
            made[language] = mobileflower.bundle(out, app, name=name, **options, **more)
    driver = f"package in.example.garden.mobileflower;\n{(JVM / 'Driver.java').read_text()}"
    calls = documented_calls("`in`.example.garden.mobileflower")
    projects.write(work, {"Driver.java": driver, "Documented.kt": calls})

    for language, edited in product(made, ("Nothing", "PixelResizer", "FlowersClassifier")):
        app = work / f"first {language} {edited}"
        ZipFile(STORED).extractall(app)
        shutil.rmtree(app / ("java" if language == "kotlin" else "kotlin"))
        projects.rename_package(app / language, f"first.{language}.{edited.lower()}")
        for file in app.rglob(f"{edited}.*"):
            file.write_text(file.read_text() + "// mine\n")
        mobileflower.bundle(export_folder, app, name="flowers")
        mobileflower.bundle(export_folder, app, name="later")
    return work, made


@pytest.fixture(scope="module")
def running(bundles, tmp_path_factory):
    work, temporary = bundles[0], tmp_path_factory.mktemp("device")
    path = toolchain.compile_all(work / "classes", work, JVM / "rig")
    command = toolchain.robolectric(path, "in.example.garden.mobileflower.Driver", temporary)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=temporary, **pipes) as process:
        yield App(process, temporary)


@pytest.fixture
def module(bundles):
    return bundles[1]["kotlin"].module


@pytest.fixture
def app(running, module):
    running.install(module)
    running.ask("accelerator", "working")
    return running


def errors(app, image, preprocessing, rotation=0):
    upright = flattened(image).rotate(-rotation, expand=True)
    return np.abs(app.resized(preprocessing, rotation) - preprocessing.fit(upright))


def change_descriptor(module, tmp_path, name, change):
    copy = shutil.copytree(module, tmp_path / "module")
    [descriptor] = copy.glob(f"src/main/assets/mobileflower/{name}/*.properties")
    descriptor.write_text(change(descriptor.read_text()))
    return copy


@pytest.mark.parametrize("resize", ["stretch", "crop"])
def test_real_photos_get_pythons_pixels_at_every_rotation(app, resize):
    landscape = Image.open(PHOTOS / "china.jpg")
    for image in (landscape, landscape.crop((170, 0, 471, 427))):
        app.show(image)
        for rotation in ROTATIONS:
            found = errors(app, image, Preprocessing(224, resize=resize), rotation)
            assert found.max() <= 2 and found.mean() < 0.3


def test_a_12_megapixel_photo_gets_nearly_pythons_pixels(app):
    enlarged = np.asarray(Image.open(PHOTOS / "china.jpg").resize((4032, 3024)), np.int16)
    grain = np.random.default_rng(0).integers(-20, 21, (3024, 4032, 1), np.int16)
    image = Image.fromarray((enlarged + grain).clip(0, 255).astype(np.uint8))
    app.show(image)
    aliased = np.asarray(image.resize((224, 224), Image.Resampling.NEAREST), int)
    unfiltered = np.abs(aliased - Preprocessing(224).fit(image)).mean()
    assert errors(app, image, Preprocessing(224)).mean() < unfiltered / 3.5


@pytest.mark.parametrize(("resize", "width"), list(product(["stretch", "crop"], [24, 41])))
def test_noise_of_any_shape_and_transparency_gets_pythons_pixels(app, resize, width):
    random, preprocessing = np.random.default_rng(0), Preprocessing(24, resize=resize, width=width)
    for shape in [(1, 1), (24, 24), (72, 72), (2, 70), *random.integers(1, 73, (12, 2))]:
        image = Image.fromarray(random.integers(0, 256, (*shape, 4), np.uint8))
        app.show(image, premultiplied=False)
        for rotation in (*ROTATIONS, -90, 450):
            assert errors(app, image, preprocessing, rotation).max() <= 2, (shape, rotation)


@pytest.mark.parametrize(
    ("config", "space", "real", "levels"),
    [
        ("ARGB_8888", "SRGB", "ARGB_8888 false", 2),
        ("ARGB_8888", "DISPLAY_P3", "ARGB_8888 true", 12),
        ("RGBA_F16", "LINEAR_EXTENDED_SRGB", "RGBA_F16 true", 2),
    ],
)
def test_every_kind_of_premultiplied_bitmap_gives_srgb(app, config, space, real, levels):
    image = Image.open(PHOTOS / "flower.jpg")
    image.putalpha(Image.linear_gradient("L").resize(image.size))
    assert app.show(image, config, space) == real
    found = errors(app, image, Preprocessing(224))
    assert found.max() <= levels and found.mean() < 0.6


def show_frame(app, image, layout, crop):
    """As a camera would: with padded rows, and planes that end at their last value."""
    if layout == "rgba":
        planes, seen = [(np.asarray(image.convert("RGBA")).reshape(image.height, -1), 4)], image
    else:
        luma, *chroma = image.convert("YCbCr").split()
        halves, step = [np.asarray(plane.reduce(2)) for plane in chroma], 1 + (layout == "nv21")
        spaced = (np.stack([half, 255 - half][:step], 2).reshape(len(half), -1) for half in halves)
        planes = [(np.asarray(luma), 1)]
        planes += [(each[:, : each.shape[1] - step + 1], step) for each in spaced]
        whole = (Image.fromarray(half.repeat(2, 0).repeat(2, 1)) for half in halves)
        seen = Image.merge("YCbCr", [luma, *whole]).convert("RGB")
    words = [RGBA_8888 if layout == "rgba" else YUV_420_888, "{} {}".format(*image.size)]
    words.append(" ".join(map(str, crop)))
    for index, (plane, step) in enumerate(planes):
        (file := app.temporary / f"plane{index}").write_bytes(
            np.pad(plane, ((0, 0), (0, 13)), constant_values=77).tobytes()[:-13]
        )
        words += [file, f"{plane.shape[1] + 13} {step}"]
    assert app.ask("frame", *words) == []
    return seen.crop(crop)


@pytest.mark.parametrize("layout", ["i420", "nv21", "rgba"])
def test_camera_frames_are_read_with_their_strides_crop_and_rotation(app, layout):
    image = Image.open(PHOTOS / "china.jpg").crop((0, 0, 640, 426))
    for crop in ((0, 0, 640, 426), (33, 7, 600, 425), (1, 1, 640, 426)):
        seen = show_frame(app, image, layout, crop)
        assert np.abs(app.pixels() - np.asarray(seen).reshape(-1, 3)).max() <= 1
        for rotation, resize in zip(ROTATIONS, ["stretch", "crop"] * 2, strict=True):
            assert errors(app, seen, Preprocessing(224, resize=resize), rotation).mean() < 0.8
        assert errors(app, seen, Preprocessing(64), 90).mean() < 4
    app.ask("resize", 0)
    assert app.ask("allocated") == ["0"]


@pytest.mark.parametrize("api_level", [27, 37])
def test_a_photo_is_decoded_small_and_upright(app, api_level):
    app.ask("open", "FlowersClassifier")
    file, exif = app.temporary / "turned.jpg", Image.Exif()
    for orientation in range(1, 9):
        exif[0x0112] = orientation
        Image.open(PHOTOS / "china.jpg").crop((0, 0, 640, 424)).save(file, exif=exif, quality=95)
        upright = ImageOps.exif_transpose(Image.open(file))
        assert app.ask("decode", api_level, file) == [f"{upright.width // 8} {upright.height // 8}"]
        assert errors(app, upright, Preprocessing(32)).mean() < 2, orientation
    file.write_bytes(b"not a photo")
    assert app.ask("decode", api_level, file)[0] in ("threw IOException", "threw DecodeException")
    assert not list(app.temporary.rglob("mobileflower*")), "a copy is left"


@pytest.mark.parametrize(
    ("classifier", "file", "compression"),
    [
        ("OddClassifier", "model.tflite", ZIP_STORED),
        ("OddClassifier", "model.tflite", ZIP_DEFLATED),
        ("PteClassifier", "model.pte", ZIP_DEFLATED),
    ],
)
def test_answers_and_labels_are_pythons(app, module, odd_export, classifier, file, compression):
    model = open_exported(odd_export / file)
    assert "🌸" in model.labels[1] and model.preprocessing.shape == (40, 48)
    app.install(module, compression)
    assert app.ask("open", classifier) == ["on CPU"]
    for kind, top in enumerate((1, 2, 50)):
        photo = Image.fromarray(model.preprocessing.fit(support.draw_flower(kind, 7)))
        [scores] = model.probabilities(np.array(photo)[None])
        expected = [(model.labels[i], scores[i]) for i in np.argsort(-scores, kind="stable")]
        app.show(photo.rotate(90, expand=True))
        answer, *ranked = app.classify("classify", 90, top)
        assert [(label, np.float32(score)) for label, score in ranked] == expected[:top]
        assert answer == (expected[0][0], 0)
    photo.save(file := app.temporary / "upright.png")
    assert app.classify("classify file", file) == [answer, ranked[0]] * 2
    assert not list(app.temporary.rglob("mobileflower*")), "the copy of the .pte is left"


@pytest.mark.parametrize(
    ("ending", "scores", "answer", "unknown"),
    [
        ("SOFTMAX", [0.3, 0.4, 0.3], "cornflower", 0),
        ("OPEN", [0.1, 0.2, 0.3], "poppy", 0.4),
        ("OPEN", [0.1, 0.3, 0.05], "none of these", 0.55),
        ("SIGMOID", [0.6, 0.1, 0.9], "poppy, buttercup", 0),
        ("SIGMOID", [0.4, 0.4, 0.4], "none of these", 0),
    ],
)
def test_the_answer_follows_the_models_ending(
    app, module, tmp_path, monkeypatch, ending, scores, answer, unknown
):
    app.install(change_descriptor(module, tmp_path, "flowers", lambda t: f"{t}ending={ending}\n"))
    monkeypatch.setattr(app, "tamper", lambda _: scores)
    app.ask("open", "FlowersClassifier")
    app.show(support.draw_flower(0, 0))
    given, (_, best) = app.classify("classify", 0, 1)
    assert (given, best) == ((answer, pytest.approx(unknown, abs=1e-6)), max(scores))


@pytest.mark.parametrize("accelerator", ["GPU", "NPU"])
@pytest.mark.parametrize("phone", ["working", "absent", "unlinked", "partial", "failing"])
def test_an_accelerator_is_used_only_if_it_runs_the_whole_model(app, accelerator, phone):
    app.ask("accelerator", phone)
    said = app.ask("open", f"{accelerator.title()}Classifier")
    assert f"asked for {accelerator}" in said
    assert said[-1] == f"on {accelerator if phone == 'working' else 'CPU'}"
    if accelerator == "GPU":
        options = dict(line.split(" ", 2)[1:] for line in said if line.startswith("option"))
        assert Path(options["serialization_dir"]).is_dir()
        assert re.search(r"gpu_model_\w{8}_tflite", options["model_cache_key"])
    app.show(support.draw_flower(2, 0))
    assert app.classify("classify", 0, 1)[0][0] == "poppy"
    assert app.ask("close") == []


def test_misuse_throws(app):
    app.ask("open", "FlowersClassifier")
    app.show(support.draw_flower(0, 0))
    assert app.ask("classify", 45, 1) == ["threw IllegalArgumentException"]
    assert app.ask("classify", 0, 0) == ["threw IllegalArgumentException"]
    assert app.ask("close") == app.ask("close") == []
    assert app.ask("classify", 0, 1) == ["threw IllegalStateException"]


def test_labels_may_be_translated_on_windows_but_not_miscounted(app, module, tmp_path):
    copy = shutil.copytree(module, tmp_path / "module")
    [labels] = copy.glob("src/main/assets/mobileflower/flowers/labels-*.txt")
    labels.write_bytes("\ufeffHahnenfuß\r\nKornblume\r\nMohn\r\n\r\n".encode())
    app.install(copy)
    app.ask("open", "FlowersClassifier")
    app.show(support.draw_flower(0, 0))
    assert app.classify("classify", 0, 1)[0][0] == "Hahnenfuß"
    labels.write_bytes(b"one\ntwo\n")
    app.install(copy)
    assert app.ask("open", "FlowersClassifier") == ["threw IllegalStateException"]


def generated_test(app, bundled, name):
    said = app.ask("test", f"{bundled.classifier.rpartition('.')[0]}.{name}ClassifierTest")
    assert "ran 3" in said
    failed = {line.removeprefix("failed ") for line in said if line.startswith("failed")}
    return failed, re.findall(rf"log {name.lower()} on the (\w+): median \d+ us", " ".join(said))


@pytest.mark.parametrize(
    ("language", "name", "timed"),
    [
        ("kotlin", "Odd", ["CPU"]),
        ("kotlin", "Gpu", ["CPU", "GPU"]),
        ("java", "Pte", ["CPU"]),
        ("java", "Npu", ["CPU", "NPU"]),
    ],
)
def test_the_generated_test_passes_and_logs_latency(app, bundles, language, name, timed):
    app.install(bundles[1][language].module)
    assert generated_test(app, bundles[1][language], name) == (set(), timed)


def test_the_generated_test_notices_wrong_scores_and_pixels(app, bundles, module, tmp_path):
    app.ask("accelerator", "wrong")
    app.install(change_descriptor(module, tmp_path, "gpu", lambda t: t.replace("stretch", "crop")))
    failed, _ = generated_test(app, bundles[1]["kotlin"], "Gpu")
    assert failed == {"scoresMatchPython", "pixelsMatchPython"}


def test_an_app_with_tflites_support_and_gpu_libraries_still_compiles(tmp_path, export_folder):
    bundled = mobileflower.bundle(export_folder, projects.write(tmp_path, projects.SUPPORT_APP))
    script = (bundled.module / "build.gradle").read_text()
    assert "org.tensorflow:tensorflow-lite:2.14.0" in script and "litert" not in script
    toolchain.compile_all(tmp_path / "classes", bundled.module, runtime="tensorflow")


def test_litert_asks_of_an_app_what_we_say_it_does():
    runtime, archives = RUNTIMES["tflite"], list(toolchain.libraries().glob("litert*.aar"))
    assert len(archives) == 3
    for archive in map(ZipFile, archives):
        assert f'minSdkVersion="{runtime.min_sdk}"' in archive.read("AndroidManifest.xml").decode()
        [library] = (name for name in archive.namelist() if re.match(r"jni/arm64.*\.so", name))
        elf = archive.read(library)
        start, size, count = struct.unpack_from("<Q14xHH", elf, 32)
        headers = (struct.unpack_from("<I44xQ", elf, start + size * n) for n in range(count))
        assert {alignment for kind, alignment in headers if kind == 1} == {16384}
    api = ZipFile(next(toolchain.libraries().glob("litert-api*.jar")))
    [metadata] = (name for name in api.namelist() if name.endswith(".kotlin_module"))
    major, minor = struct.unpack_from(">2i", api.read(metadata), 4)
    assert runtime.min_kotlin == (major, minor - 1)
