"""What a module's Gradle files need for the runtime and the test. Lines are only ever added."""

import os
import re
from importlib.resources import files
from itertools import groupby

from mobileflower.android.bundle.changes import Changes
from mobileflower.android.bundle.generated import add_text
from mobileflower.android.gradle.build import GradleBuild
from mobileflower.android.gradle.catalogue import Library
from mobileflower.android.gradle.runtime_choice import Needs, runtime_libraries
from mobileflower.android.gradle.script import as_bytes, nested, read_text
from mobileflower.android.runtimes import RUNTIMES, AndroidRuntime, version_numbers
from mobileflower.formats.registry import FORMATS

_TEST_RUNNER = Library("androidx.test:runner", "1.7.0")
_BRING_TEST_RUNNER = (_TEST_RUNNER.module, "androidx.test.espresso:espresso-core")
_DEFAULT_CONFIG = ("android", "defaultConfig")

Addition = tuple[tuple[str, ...], str]
"""The path of a block, and a line for it."""


def edit_gradle(changes: Changes, build: GradleBuild, needs: Needs) -> None:
    libraries = [("implementation", each) for each in runtime_libraries(changes, build, needs)]
    libraries += _test_library(build)
    settings = _no_compress(build, FORMATS[needs.target].suffix)
    settings += _unpacked_libraries(changes, build) if needs.accelerator == "npu" else []
    settings += _keep_rules(changes, build, RUNTIMES[needs.target]) + _runner(build)
    if not (settings or libraries):
        changes.record(build.file, "unchanged")
    elif obstacle := _obstacle(build):
        additions = settings + [(("dependencies",), f'{c}("{lib}")') for c, lib in libraries]
        blocks = groupby(additions, key=lambda addition: addition[0])
        changes.ask(
            f"{changes.name(build.file)} wasn't edited, because {obstacle}. Add these lines:",
            *(line for path, group in blocks for line in nested(path, [a[1] for a in group])),
        )
    else:
        script = build.script
        for path, line in settings + _dependency_lines(changes, build, libraries):
            script = script.with_line(path, line)
        changes.write(build.file, as_bytes(script.text))


def _obstacle(build: GradleBuild) -> str | None:
    if not build.script.parsed:
        return "its braces or quotes don't pair up"
    if not build.script.bodies("android"):
        return "it has no android block at its top level"
    if build.script.kotlin and not build.script.bodies("plugins"):
        return "it has no plugins block"
    if not os.access(build.file, os.W_OK):
        return "it is read-only"
    return None


def _unpacked_libraries(changes: Changes, build: GradleBuild) -> list[Addition]:
    """The NPU loads its half of Qualcomm's runtime from files, not from inside the APK."""
    if re.search(r"\buseLegacyPackaging\W+true", build.code):
        return []
    if build.is_library or "useLegacyPackaging" in build.code:
        changes.ask("The NPU needs packaging.jniLibs.useLegacyPackaging = true in the app module.")
        return []
    return [(("android", "packaging", "jniLibs"), "useLegacyPackaging = true")]


def _no_compress(build: GradleBuild, suffix: str) -> list[Addition]:
    extension = suffix.removeprefix(".")
    if re.search(rf"""\bnoCompress\b[^{{}}]*["']\.?{extension}["']""", build.code):
        return []
    if (version_numbers(build.plugin_version()) or (8,)) < (7, 1):
        return [(("android", "aaptOptions"), f'noCompress("{extension}")')]
    return [(("android", "androidResources"), f'noCompress.add("{extension}")')]


def _keep_rules(changes: Changes, build: GradleBuild, runtime: AndroidRuntime) -> list[Addition]:
    if not runtime.keep_rules:
        return []
    rules = (files("mobileflower_android_assets") / runtime.keep_rules).read_text("utf-8")
    add_text(changes, build.folder / runtime.keep_rules, rules)
    if runtime.keep_rules in build.code:
        return []
    function = "consumerProguardFiles" if build.is_library else "proguardFiles"
    return [(_DEFAULT_CONFIG, f'{function}("{runtime.keep_rules}")')]


def _runner(build: GradleBuild) -> list[Addition]:
    if re.search(r"\btestInstrumentationRunner\b", build.code + build.convention_code):
        return []
    line = 'testInstrumentationRunner = "androidx.test.runner.AndroidJUnitRunner"'
    return [(_DEFAULT_CONFIG, line)]


def _test_library(build: GradleBuild) -> list[tuple[str, Library]]:
    declared = build.dependencies("androidTestImplementation")
    # Flutter's integration_test brings its own runner, and Gradle refuses a second version.
    pubspec = build.root.parent / "pubspec.yaml"
    by_flutter = pubspec.is_file() and re.search(r"\n\s+integration_test:", read_text(pubspec))
    if by_flutter or any(library.module in _BRING_TEST_RUNNER for library in declared):
        return []
    return [("androidTestImplementation", _TEST_RUNNER)]


def _dependency_lines(
    changes: Changes, build: GradleBuild, libraries: list[tuple[str, Library]]
) -> list[Addition]:
    catalogue = build.catalogue
    uses_catalogue = "libs." in build.script.code and os.access(build.catalogue_file, os.W_OK)
    lines: list[Addition] = []
    for configuration, library in libraries:
        notation = f'"{library}"'
        alias = "androidx-test-runner" if library == _TEST_RUNNER else library.module.split(":")[1]
        if uses_catalogue and (grown := catalogue.with_library(library, alias)):
            catalogue, notation = grown
        lines.append((("dependencies",), f"{configuration}({notation})"))
    if catalogue is not build.catalogue:
        changes.write(build.catalogue_file, as_bytes(catalogue.text))
    return lines
