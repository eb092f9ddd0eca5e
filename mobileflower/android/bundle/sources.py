"""The wrapper's and the test's source files, from the templates in `android_assets/`."""

import re
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path

from jinja2 import StrictUndefined, Template

from mobileflower.android.bundle.app_module import AppModule, SourceSet
from mobileflower.android.bundle.changes import Changes
from mobileflower.android.bundle.generated import plan_text
from mobileflower.android.bundle.model_assets import ModelAssets, refuse_to_strand
from mobileflower.android.runtimes import RUNTIMES
from mobileflower.errors import InputError

# Each comes after the classes that it uses, so that the app compiles wherever a kill falls.
_SHARED = (
    "PixelSource",
    "PixelResizer",
    "Prediction",
    "Engine",
    "PixelClassifier",
    "BundledModel",
    "BitmapSource",
    "BitmapClassifier",
)
_TOLERANCE = 0.1
# Those that Java allows in a package name, as in India's `in.example.app`.
_KOTLIN_KEYWORDS = re.compile(r"\b(as|fun|in|is|object|typealias|typeof|val|var|when)\b")


def model_name(given: str) -> str:
    """`given` in snake case, spelled so that two names never share a class."""
    name = re.sub(r"(?<=[a-z0-9])(?=[A-Z])|[- ]", "_", given).lower()
    name = re.sub(r"_(?=\d)|_classifier$", "", name)
    if not re.fullmatch(r"[a-z][a-z0-9]*(_[a-z0-9]+)*", name) or len(name) > 60:
        raise InputError(
            f"--name is {given!r}. Use up to 60 ASCII letters, digits and underscores, starting "
            "with a letter."
        )
    if _classifier(name).lower() in map(str.lower, _SHARED):
        raise InputError(f"The wrapper has its own {_classifier(name)}. Choose another --name.")
    return name


@dataclass(frozen=True)
class Sources:
    module: AppModule
    assets: ModelAssets

    @property
    def classifier(self) -> str:
        return _classifier(self.assets.name)

    def plan_wrapper(self, plan: Changes) -> None:
        for name in (*_SHARED, RUNTIMES[self.assets.target].engine):
            plan_text(plan, self._path(self.module.main, name), self._render(name))
        path, text = self._path(self.module.main, self.classifier), self._render("Classifier")
        if path.is_file() and self.assets.descriptor.encode() not in path.read_bytes():
            refuse_to_strand(plan, path, text)
        plan_text(plan, path, text)

    def plan_test(self, plan: Changes) -> None:
        path = self._path(self.module.test, f"{self.classifier}Test")
        plan_text(plan, path, self._render("ClassifierTest"))

    def usage(self) -> tuple[str, ...]:
        if self.module.language == "java":
            return (
                f"import {self._package}.{self.classifier};",
                f"{self.classifier} classifier = new {self.classifier}(context);",
                "String best = classifier.classify(bitmap).get(0).getLabel();",
            )
        return (
            f"import {self._package}.{self.classifier}",
            f"val classifier = {self.classifier}(context)",
            "val best = classifier.classify(bitmap).first().label",
        )

    @property
    def _suffix(self) -> str:
        return ".kt" if self.module.language == "kotlin" else ".java"

    @property
    def _package(self) -> str:
        package = self.module.package
        return _KOTLIN_KEYWORDS.sub(r"`\1`", package) if self._suffix == ".kt" else package

    def _path(self, sources: SourceSet, name: str) -> Path:
        return self.module.package_folder(sources) / f"{name}{self._suffix}"

    def _render(self, name: str) -> str:
        file = files("mobileflower_android_assets") / self.module.language
        source = (file / f"{name}{self._suffix}.jinja").read_text("utf-8")
        return Template(source, undefined=StrictUndefined, keep_trailing_newline=True).render(
            package=self._package,
            name=self.assets.name,
            classifier=self.classifier,
            engine=RUNTIMES[self.assets.target].engine,
            descriptor=self.assets.descriptor,
            references=self.assets.references,
            tolerance=_TOLERANCE,
        )


def _classifier(name: str) -> str:
    stem = "".join(word.capitalize() for word in name.split("_"))
    return f"{stem}Classifier"
