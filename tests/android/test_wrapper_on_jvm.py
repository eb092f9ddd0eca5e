"""The generated Kotlin and Java, compiled against `jvm/api` and run on a JVM.

The stand-in runtimes there pass each input back to this process, which runs the real runtime.
"""

import shutil
import subprocess
from base64 import b64decode
from functools import cache
from importlib.util import find_spec
from itertools import product
from pathlib import Path
from zipfile import ZipFile

import numpy as np
import pytest
from PIL import Image

import mobileflower
from mobileflower.data.photos.colour import flattened
from mobileflower.data.photos.preprocessing import Preprocessing
from mobileflower.formats.registry import open_exported
from tests import support
from tests.android import projects, toolchain

pytestmark = pytest.mark.slow

JVM = Path(__file__).with_name("jvm")
PHOTOS = Path(find_spec("sklearn").origin).parent / "datasets" / "images"
STORED = Path(__file__).with_name("apps-1.zip")
"""An app in each language as release 0.1 left it, with two models and the calls in its docs."""
FIRST_RELEASE = list(product(("kotlin", "java"), ("Nothing", "PixelResizer", "FlowersClassifier")))
PROJECTS = {"kotlin": projects.KOTLIN_CATALOGUE, "java": projects.GROOVY_JAVA}
ROTATIONS = (0, 90, 180, 270)


@pytest.fixture(scope="module")
def compiled(tmp_path_factory, export_folder, odd_export):
    """An app in each language, with three models. Gives the class path and the bundles.

    Apps from the first release, edited and not, must compile too once they are bundled into.
    """
    work = tmp_path_factory.mktemp("jvm")
    bundles = {}
    for language, files in PROJECTS.items():
        app = projects.write(work / f"My {language} app", files)
        mobileflower.bundle(export_folder, app, name="plain")
        mobileflower.bundle(odd_export, app, name="odd")
        bundles[language] = mobileflower.bundle(odd_export, app, name="pte", target="executorch")
        package = bundles[language].classifier.rpartition(".")[0]
        driver = f"package {package};\n{(JVM / 'Driver.java').read_text()}"
        (app / "Driver.java").write_text(driver)

    for language, edited in FIRST_RELEASE:
        app = work / f"first {language} {edited}"
        namespace = f"first.{language}.{edited.lower()}"
        ZipFile(STORED).extractall(app)
        projects.rename_package(app / language, namespace)
        shutil.rmtree(app / ("java" if language == "kotlin" else "kotlin"))
        for file in app.rglob(f"{edited}.*"):
            file.write_text(file.read_text() + "// mine\n")
        mobileflower.bundle(odd_export, app, name="flowers")
        mobileflower.bundle(export_folder, app, name="later")
    return toolchain.compile_all(work, JVM / "api"), bundles


class App:
    def __init__(self, process, module, temporary):
        self.process, self.module, self.temporary = process, module, temporary
        self.model = cache(lambda name: open_exported(temporary / name, threads=1))
        self.tamper = lambda scores: scores

    def ask(self, *words):
        self.send("\t".join(map(str, words)))
        lines = []
        while (line := self.process.stdout.readline()) != "done\n":
            assert line, "the JVM ended"
            if line.startswith("run\t"):
                _, name, encoded = line.split("\t")
                size = self.model(name).preprocessing.size
                pixels = np.frombuffer(bytearray(b64decode(encoded)), np.uint8)
                [scores] = self.model(name).probabilities(pixels.reshape(1, size, size, 3))
                self.send(" ".join(map(str, self.tamper(scores))))
            else:
                lines.append(line.rstrip("\n"))
        return lines

    def send(self, line):
        print(line, file=self.process.stdin, flush=True)

    def show(self, image, config="ARGB_8888"):
        file = self.temporary / "photo"
        file.write_bytes(image.convert("RGBA").tobytes("raw", "BGRA"))
        assert self.ask("photo", file, image.width, config) == []

    def assert_resizes_as_python(self, image, preprocessing, rotations=ROTATIONS):
        self.show(image)
        for rotation in rotations:
            upright = flattened(image).rotate(-rotation, expand=True)
            expected = preprocessing.fit(upright)
            [encoded] = self.ask("resize", rotation)
            given = np.frombuffer(b64decode(encoded), np.uint8).reshape(expected.shape)
            np.testing.assert_array_equal(given, expected, f"{image.size} at {rotation}°")

    def classify(self, rotation, top):
        pairs = (line.split() for line in self.ask("classify", rotation, top))
        return [(b64decode(label).decode(), np.float32(score)) for label, score in pairs]


@pytest.fixture(scope="module", params=PROJECTS)
def app(request, compiled, tmp_path_factory):
    class_path, bundles = compiled
    bundled, temporary = bundles[request.param], tmp_path_factory.mktemp("device")
    assert bundled.language == request.param
    driver = f"{bundled.classifier.rpartition('.')[0]}.Driver"
    command = [*toolchain.java(), f"-Djava.io.tmpdir={temporary}", "-cp", class_path, driver]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=bundled.module, **pipes) as process:
        yield App(process, bundled.module, temporary)


@pytest.mark.parametrize("resize", ["stretch", "crop"])
def test_real_photos_get_pythons_pixels_at_every_rotation(app, resize):
    app.ask("resizer", 224, resize)
    for name in ("china.jpg", "flower.jpg"):
        landscape = Image.open(PHOTOS / name)
        for image in (landscape, landscape.crop((170, 0, 470, 427))):
            app.assert_resizes_as_python(image, Preprocessing(224, resize=resize))


def test_a_12_megapixel_photo_gets_pythons_pixels(app):
    # Tiled, not enlarged, so that it has detail at the scale of single pixels.
    tiles = np.tile(np.asarray(Image.open(PHOTOS / "china.jpg")), (8, 7, 1))
    app.ask("resizer", 224, "stretch")
    app.assert_resizes_as_python(Image.fromarray(tiles[:3024, :4032]), Preprocessing(224))


@pytest.mark.parametrize("resize", ["stretch", "crop"])
def test_noise_of_any_shape_and_transparency_gets_pythons_pixels(app, resize):
    random = np.random.default_rng(0)
    app.ask("resizer", 24, resize)
    for shape in [(1, 1), (24, 24), (24, 90), (2, 150), *random.integers(1, 100, (20, 2))]:
        image = Image.fromarray(random.integers(0, 256, (*shape, 4), np.uint8))
        app.assert_resizes_as_python(
            image, Preprocessing(24, resize=resize), (*ROTATIONS, -90, 450)
        )


@pytest.mark.parametrize(
    ("classifier", "file", "compressed", "config"),
    [
        ("OddClassifier", "model.tflite", False, "ARGB_8888"),
        ("OddClassifier", "model.tflite", True, "HARDWARE"),
        ("PteClassifier", "model.pte", True, "ARGB_8888"),
    ],
)
def test_answers_and_labels_are_pythons(app, odd_export, classifier, file, compressed, config):
    model = open_exported(odd_export / file)
    assert "🌸" in model.labels[1]
    assert app.ask("open", classifier, compressed) == []
    for kind, top in enumerate((1, 2, 50)):
        photo = support.draw_flower(kind, 7)
        [scores] = model.probabilities(model.preprocessing.fit(photo)[None].copy())
        expected = [(model.labels[i], scores[i]) for i in np.argsort(-scores, kind="stable")]
        app.show(photo.rotate(90, expand=True), config)
        assert app.classify(90, top) == expected[:top]
    assert not list(app.temporary.glob("mobileflower*")), "the copy of the .pte is left"


def test_misuse_throws(app):
    app.ask("open", "PlainClassifier", False)
    app.show(support.draw_flower(0, 0))
    assert app.ask("classify", 45, 1) == ["threw IllegalArgumentException"]
    assert app.ask("classify", 0, 0) == ["threw IllegalArgumentException"]
    assert app.ask("close") == app.ask("close") == []
    assert app.ask("classify", 0, 1) == ["threw IllegalStateException"]


def test_labels_may_be_translated_on_windows_but_not_miscounted(app):
    [labels] = app.module.glob("src/main/assets/mobileflower/plain/labels-*.txt")
    original = labels.read_bytes()
    try:
        labels.write_bytes("\ufeffHahnenfuß\r\nKornblume\r\nMohn".encode())
        app.ask("open", "PlainClassifier", False)
        app.show(support.draw_flower(0, 0))
        assert app.classify(0, 1)[0][0] == "Hahnenfuß"
        labels.write_bytes(b"one\ntwo\n")
        assert app.ask("open", "PlainClassifier", False) == ["threw IllegalStateException"]
    finally:
        labels.write_bytes(original)


@pytest.mark.parametrize("name", ["Plain", "Odd", "Pte"])
def test_the_generated_test_passes_and_logs_latency(app, name):
    *results, log = sorted(app.ask("test", f"{name}ClassifierTest"), reverse=True)
    tests = ("scoresMatchPython", "pixelsMatchPython", "logLatency", "close")
    assert results == [f"passed {test}" for test in tests]
    assert log.startswith(f"mobileflower: {name.lower()}: median ")


def test_the_generated_test_notices_wrong_scores_and_pixels(app, monkeypatch):
    [descriptor] = app.module.glob("src/main/assets/mobileflower/plain/*.properties")
    original = descriptor.read_text()
    monkeypatch.setattr(app, "tamper", lambda scores: np.roll(scores, 1))
    try:
        descriptor.write_text(original.replace("stretch", "crop"))
        results = app.ask("test", "PlainClassifierTest")
    finally:
        descriptor.write_text(original)
    assert {"failed scoresMatchPython", "failed pixelsMatchPython"} <= set(results)
