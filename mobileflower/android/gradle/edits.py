"""What a module's Gradle files need for the runtime and the test. Lines are only ever added."""

import os
import re
from importlib.resources import files
from itertools import groupby

from mobileflower.android.bundle.changes import Changes
from mobileflower.android.bundle.generated import add_text
from mobileflower.android.gradle.build import GradleBuild
from mobileflower.android.gradle.catalogue import Library
from mobileflower.android.gradle.script import as_bytes, nested, read_text
from mobileflower.android.runtimes import AndroidRuntime, version_numbers

_TEST_RUNNER = Library("androidx.test:runner", "1.6.2")
_BRING_TEST_RUNNER = (_TEST_RUNNER.module, "androidx.test.espresso:espresso-core")
_DEFAULT_CONFIG = ("android", "defaultConfig")

Addition = tuple[tuple[str, ...], str]
"""The path of a block, and a line for it."""


def edit_gradle(changes: Changes, build: GradleBuild, runtime: AndroidRuntime, suffix: str) -> None:
    _check_min_sdk(changes, build, runtime)
    settings = _no_compress(build, suffix) + _keep_rules(changes, build, runtime) + _runner(build)
    libraries = _runtime_library(changes, build, runtime) + _test_library(build)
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


def _check_min_sdk(changes: Changes, build: GradleBuild, runtime: AndroidRuntime) -> None:
    found, needed = build.min_sdk(), runtime.min_sdk
    if found is None:
        changes.ask(f"Check that minSdk is at least {needed}, for {runtime.name}: it is computed.")
    elif found < needed:
        changes.ask(f"Raise minSdk from {found} to {needed}: {runtime.name} needs it.")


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


def _runtime_library(
    changes: Changes, build: GradleBuild, runtime: AndroidRuntime
) -> list[tuple[str, Library]]:
    """The runtime, unless the module has it or a rival. The user's choice is theirs to change."""
    wanted, declared = runtime.library, build.dependencies("implementation|api|compile")
    if rivals := [str(held) for held in declared if held.module.startswith(runtime.rivals)]:
        changes.ask(
            f"{changes.name(build.file)} has {', '.join(rivals)}, whose classes clash with "
            f"{runtime.name}'s. In its place, use this, which {runtime.needs}:",
            f'implementation("{wanted}")',
        )
        return []
    held = next((library for library in declared if library.module == wanted.module), None)
    if held is None:
        return [("implementation", wanted)]
    version = version_numbers(held.version)
    if not (version and runtime.suits(version)):
        changes.ask(f"Change {held} to version {wanted.version}, which {runtime.needs}.")
    return []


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
