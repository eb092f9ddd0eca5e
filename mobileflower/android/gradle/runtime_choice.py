"""Which runtime an app gets. What it has stays, and nothing is added that would stop its build."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from mobileflower.android.bundle.changes import Changes
from mobileflower.android.gradle.build import GradleBuild
from mobileflower.android.gradle.catalogue import Library
from mobileflower.android.runtimes import (
    ACCELERATOR_LIBRARIES,
    LITERT_1,
    LITERT_GROUP,
    RUNTIMES,
    Accelerator,
    AndroidRuntime,
    Version,
    version_numbers,
)
from mobileflower.errors import InputError

_LITERT = RUNTIMES["tflite"]
_MEASURED = f"`bench` measures {_LITERT.library.version}, whose kernels are newer."
_TFLITE = "org.tensorflow:tensorflow-lite"
# The last release under that name. Those after it are LiteRT 1.0.1 in disguise.
_LAST_TFLITE = "2.16.1"
_PLAY_SERVICES = "com.google.android.gms:play-services-tflite"


@dataclass(frozen=True)
class Needs:
    target: str
    accelerator: Accelerator = "cpu"
    tflite_release: Callable[[], Version] = tuple
    """The oldest TensorFlow Lite that has the file's operators."""


def runtime_libraries(changes: Changes, build: GradleBuild, needs: Needs) -> list[Library]:
    """The libraries to add. Whatever else the app must do is asked for."""
    if needs.target == "executorch":
        return _executorch(changes, build)
    relatives = [
        library
        for library in build.libraries
        if library.module.startswith((_TFLITE, _PLAY_SERVICES, f"{LITERT_GROUP}:"))
    ]
    if needs.accelerator != "cpu":
        return _accelerated(changes, build, relatives, needs.accelerator)
    if old := [library for library in relatives if library.module.startswith(_TFLITE)]:
        return _beside_tflite(changes, old, needs.tflite_release())
    if held := _find(relatives, _LITERT.library.module):
        version = version_numbers(held.version) or ()
        if version < (1, 4) or version[:2] == (2, 0):
            wanted = LITERT_1 if version[:1] == (1,) else _LITERT
            changes.ask(
                f"Change {held}, and any other LiteRT library, to version {wanted.library.version}"
                ", which has the Interpreter API and is aligned for 16 KB pages."
            )
        elif version < _LITERT.line:
            changes.note(f"The app keeps {held}. {_MEASURED}")
        return []
    if any(library.module.startswith(_PLAY_SERVICES) for library in relatives):
        changes.ask(
            "Some releases of Play services' TFLite bring classes that LiteRT has too. If Gradle "
            "reports duplicate org.tensorflow.lite classes, add this:",
            'configurations.all { exclude(mapOf("module" to "tensorflow-lite-api")) }'
            if build.script.kotlin
            else 'configurations.all { exclude module: "tensorflow-lite-api" }',
        )
    reasons = [f"{library} needs it" for library in relatives if not _on_latest_line(library)]
    if lacking := list(_shortfalls(build, _LITERT)):
        reasons.append(f"{_LITERT.library.version} needs {' and '.join(lacking)}")
    if reasons:
        changes.note(
            f"The app gets LiteRT {LITERT_1.library.version}, because {reasons[0]}. {_MEASURED}"
        )
    return [_required(changes, build, LITERT_1 if reasons else _LITERT)]


def _executorch(changes: Changes, build: GradleBuild) -> list[Library]:
    runtime = RUNTIMES["executorch"]
    wanted = _required(changes, build, runtime)
    # The builds for other back ends have this name and a suffix, and hold XNNPACK too.
    held = [library for library in build.libraries if library.module.startswith(wanted.module)]
    for library in held:
        if (version_numbers(library.version) or ()) < runtime.line:
            changes.ask(f"Change {library} to version {wanted.version}, which wrote this .pte.")
    return [] if held else [wanted]


def _accelerated(
    changes: Changes, build: GradleBuild, relatives: list[Library], accelerator: Accelerator
) -> list[Library]:
    if older := [str(library) for library in relatives if not _on_latest_line(library)]:
        raise InputError(
            f"--accelerator {accelerator} needs {_LITERT.library}, which can't be in one app with "
            f"{' or '.join(older)}. Move the app to that release first, or use --accelerator cpu."
        )
    wanted = (_required(changes, build, _LITERT), ACCELERATOR_LIBRARIES[accelerator])
    return [library for library in wanted if not _find(build.libraries, library.module)]


def _beside_tflite(changes: Changes, old: list[Library], needed: Version) -> list[Library]:
    """TensorFlow Lite has the Interpreter too, and LiteRT's classes would clash with its own."""
    # The support and task libraries count from 0, and the rest must match the runtime's version.
    matching = (library for library in old if not (library.version or "0").startswith("0"))
    runtime = _find(old, _TFLITE) or Library(
        _TFLITE, next(matching, Library("", None)).version or _LAST_TFLITE
    )
    renamed = any(library.version in ("0.5.0", "2.17.0") for library in old)
    if renamed and runtime not in old:
        return [LITERT_1.library]
    too_old = (version_numbers(runtime.version) or needed) < needed
    fault = "lacks some of this model's operators" if too_old else "isn't aligned for 16 KB pages"
    if any("-task-" in library.module for library in old):
        changes.ask(
            f"The classifier runs on the app's {runtime}, which {fault}. Moving to LiteRT means "
            "first replacing the Task Library, whose successor is MediaPipe Tasks."
        )
    else:
        changes.ask(
            f"The classifier runs on the app's {runtime}, which {fault}. LiteRT has the same "
            "classes, so no import changes. To move, replace all of these at once:",
            *(
                f"{library}  ->  {_successor(library)}"
                for library in dict.fromkeys([runtime, *old])
            ),
        )
    return [] if runtime in old else [runtime]


def _successor(library: Library) -> Library:
    if library.module.endswith("select-tf-ops"):
        return Library(library.module, _LAST_TFLITE)
    module = library.module.replace(_TFLITE, LITERT_1.library.module)
    return Library(module, LITERT_1.library.version)


def _required(changes: Changes, build: GradleBuild, runtime: AndroidRuntime) -> Library:
    """The runtime's library, once the user has been asked for what it needs."""
    title = f"{runtime.name} {runtime.library.version}"
    for shortfall in _shortfalls(build, runtime):
        changes.ask(f"{title} needs {shortfall}. Raise it.")
    unread = [f"minSdk is at least {runtime.min_sdk}"] * (build.min_sdk() is None)
    if runtime.min_kotlin and build.has_kotlin and not build.kotlin_version():
        unread.append(f"Kotlin is at least {_dotted(runtime.min_kotlin)}")
    if unread:
        changes.ask(f"Check that {' and '.join(unread)}, for {title}: Gradle's files don't say.")
    return runtime.library


def _shortfalls(build: GradleBuild, runtime: AndroidRuntime) -> Iterator[str]:
    kotlin = build.kotlin_version() if build.has_kotlin else None
    for what, found, needed in (
        ("minSdk", str(build.min_sdk()), (runtime.min_sdk,)),
        ("Kotlin", kotlin, runtime.min_kotlin),
        ("Android Gradle plugin", build.plugin_version(), runtime.min_plugin),
    ):
        if (version_numbers(found) or needed) < needed:
            yield f"{what} {_dotted(needed)} (the app has {found})"


def _on_latest_line(library: Library) -> bool:
    is_litert = library.module.startswith(LITERT_GROUP)
    return is_litert and (version_numbers(library.version) or ()) >= _LITERT.line


def _find(libraries: list[Library], module: str) -> Library | None:
    return next((library for library in libraries if library.module == module), None)


def _dotted(version: Version) -> str:
    return ".".join(map(str, version))
