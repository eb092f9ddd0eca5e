"""The wrapper's and the test's source files, from the templates in `android_assets/`."""

import re
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path

from jinja2 import StrictUndefined, Template

from mobileflower.android.bundle.app_module import SUFFIXES, AppModule, Language, SourceSet
from mobileflower.android.bundle.changes import Changes
from mobileflower.android.bundle.generated import add_text, is_edited, is_outdated, keep_edited
from mobileflower.android.bundle.model_assets import ModelAssets, refuse_to_strand
from mobileflower.android.runtimes import RUNTIMES
from mobileflower.errors import InputError

# Each comes after the classes that it uses.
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
# What Kotlin code implements, takes apart or calls with named arguments. The rest is Java.
_FACADE = ("PixelSource", "Prediction", "BitmapClassifier", "Classifier")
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
class _Source:
    path: Path
    text: str
    held: Path | None
    """The app's file for this class now. A class that is Java here may be Kotlin there."""

    @property
    def resists(self) -> bool:
        return bool(self.held and is_edited(self.held) and is_outdated(self.held, self.text))

    def add_to(self, changes: Changes) -> None:
        if self.held and is_edited(self.held):
            keep_edited(changes, self.held, self.text)
            return
        add_text(changes, self.path, self.text)
        if self.held and self.held != self.path:
            changes.record(self.held, "removed")

    def refuse(self, changes: Changes) -> None:
        refuse_to_strand(changes, self.held or self.path, self.text)


@dataclass(frozen=True)
class Sources:
    module: AppModule
    assets: ModelAssets

    @property
    def classifier(self) -> str:
        return _classifier(self.assets.name)

    def add_to(self, changes: Changes) -> None:
        main, engine = self.module.main, RUNTIMES[self.assets.target].engine
        others = (runtime.engine for runtime in RUNTIMES.values() if runtime.engine != engine)
        names = (*_SHARED, engine, *(name for name in others if self._source(main, name).held))
        shared = [self._source(main, name) for name in names]
        # The shared classes call each other, so they are updated together or not at all.
        if blocking := [source for source in shared if source.resists]:
            if not all(source.held for source in shared):
                blocking[0].refuse(changes)
            for source in blocking:
                source.add_to(changes)
        else:
            for source in shared:
                source.add_to(changes)
        own = self._source(main, self.classifier, "Classifier")
        if (
            own.held
            and own.resists
            and self.assets.descriptor.encode() not in own.held.read_bytes()
        ):
            own.refuse(changes)
        own.add_to(changes)
        if not blocking:
            test = self._source(self.module.test, f"{self.classifier}Test", "ClassifierTest")
            test.add_to(changes)

    def usage(self) -> tuple[str, ...]:
        if self.module.language == "java":
            return (
                f"import {self._package(self.module.language)}.{self.classifier};",
                f"{self.classifier} classifier = new {self.classifier}(context);",
                "String best = classifier.classify(bitmap).get(0).getLabel();",
            )
        return (
            f"import {self._package(self.module.language)}.{self.classifier}",
            f"val classifier = {self.classifier}(context)",
            "val best = classifier.classify(bitmap).first().label",
        )

    def _package(self, language: Language) -> str:
        package = self.module.package
        return _KOTLIN_KEYWORDS.sub(r"`\1`", package) if language == "kotlin" else package

    def _source(self, sources: SourceSet, name: str, template: str | None = None) -> _Source:
        template = template or name
        language = self.module.language if template in _FACADE else "java"
        file = files("mobileflower_android_assets") / language
        source = (file / f"{template}{SUFFIXES[language]}.jinja").read_text("utf-8")
        text = Template(source, undefined=StrictUndefined, keep_trailing_newline=True).render(
            package=self._package(language),
            name=self.assets.name,
            classifier=self.classifier,
            engine=RUNTIMES[self.assets.target].engine,
            descriptor=self.assets.descriptor,
            references=self.assets.references,
            tolerance=_TOLERANCE,
        )
        path = self.module.source_file(sources, name, language)
        places = (self.module.source_file(sources, name, "kotlin"), path)
        return _Source(path, text, next((place for place in places if place.is_file()), None))


def _classifier(name: str) -> str:
    stem = "".join(word.capitalize() for word in name.split("_"))
    return f"{stem}Classifier"
