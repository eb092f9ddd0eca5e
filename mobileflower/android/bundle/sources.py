"""The wrapper's and the test's source files, from the templates in `android_assets/`."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path

from jinja2 import StrictUndefined, Template

from mobileflower.android.bundle.app_module import SUFFIXES, AppModule, Language, SourceSet
from mobileflower.android.bundle.changes import Changes
from mobileflower.android.bundle.generated import (
    add_text,
    is_edited,
    is_outdated,
    keep_edited,
    refuse_to_strand,
)
from mobileflower.android.bundle.model_assets import ModelAssets
from mobileflower.android.runtimes import RUNTIMES
from mobileflower.errors import InputError

# Each comes after the classes that it uses.
_SHARED = (
    "PixelSource",
    "FrameSource",
    "PixelResizer",
    "Prediction",
    "Predictions",
    "Accelerator",
    "Engine",
    "PixelClassifier",
    "BundledModel",
    "BitmapSource",
    "PhotoDecoder",
    "BitmapClassifier",
)
_OPTIONAL = (*(each.engine for each in RUNTIMES.values()), "AcceleratedEngine", "CameraXSource")
# What Kotlin code implements, takes apart or calls with named arguments. The rest is Java.
_FACADE = ("PixelSource", "Prediction", "BitmapClassifier", "Classifier")
_CAMERAX = "androidx.camera:"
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
        main, needed = self.module.main, [self._engine]
        needed += ["AcceleratedEngine"] * (self.assets.accelerator != "cpu")
        has_camera = any(each.module.startswith(_CAMERAX) for each in self.module.build.libraries)
        wanted = {*_SHARED, *needed, *["CameraXSource"] * has_camera}
        every = {name: self._source(main, name) for name in (*_SHARED, *_OPTIONAL)}
        shared = [source for name, source in every.items() if name in wanted or source.held]
        # The shared classes call each other, so they are updated together or not at all.
        blocking = [source for source in shared if source.resists]
        if blocking and ("width" in self.assets.facts or not all(every[n].held for n in needed)):
            blocking[0].refuse(changes)
        if blocking:
            changes.note(
                "The wrapper stays as it is, and its test may fail, until the To do is done."
            )
        for source in blocking or shared:
            source.add_to(changes)
        own = self._source(main, self.classifier, "Classifier")
        if any(self.differences()) and own.resists:
            own.refuse(changes)
        own.add_to(changes)
        if not blocking:
            test = self._source(self.module.test, f"{self.classifier}Test", "ClassifierTest")
            test.add_to(changes)

    def differences(self) -> Iterator[str]:
        """How the app's classifier falls short of loading this model."""
        held = self._source(self.module.main, self.classifier, "Classifier").held
        code = held.read_text("utf-8", "replace") if held else ""
        if self.assets.descriptor not in code:
            yield f"no {self.classifier} loads {self.assets.descriptor}"
        elif self.assets.accelerator != "cpu" and "AcceleratedEngine" not in code:
            yield f"{self.classifier} runs only on the CPU"

    def usage(self) -> tuple[str, ...]:
        if self.module.language == "java":
            return (
                f"import {self._package('java')}.{self.classifier};",
                f"{self.classifier} classifier = new {self.classifier}(context);",
                "String answer = classifier.classify(bitmap).getLabel();",
            )
        return (
            f"import {self._package('kotlin')}.{self.classifier}",
            f"val classifier = {self.classifier}(context)",
            "val answer = classifier.classify(bitmap).label",
        )

    @property
    def _engine(self) -> str:
        return RUNTIMES[self.assets.shipment.target].engine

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
            engine=self._engine,
            accelerated=self.assets.accelerator != "cpu",
            descriptor=self.assets.descriptor,
            references=self.assets.references,
        )
        path = self.module.source_file(sources, name, language)
        places = (self.module.source_file(sources, name, "kotlin"), path)
        return _Source(path, text, next((place for place in places if place.is_file()), None))


def _classifier(name: str) -> str:
    stem = "".join(word.capitalize() for word in name.split("_"))
    return f"{stem}Classifier"
