"""Putting an export into an Android app."""

from dataclasses import dataclass
from pathlib import Path

from mobileflower.android.bundle.app_module import AppModule, Language, find_module
from mobileflower.android.bundle.changes import Action, Changes, Step
from mobileflower.android.bundle.generated import remove_others
from mobileflower.android.bundle.model_assets import ModelAssets, descriptor_path
from mobileflower.android.bundle.sources import Sources, model_name
from mobileflower.android.gradle.edits import edit_gradle
from mobileflower.android.runtimes import RUNTIMES
from mobileflower.errors import InputError
from mobileflower.exporting.folder import ExportFolder, open_export


@dataclass(frozen=True)
class BundledFile:
    path: str
    """Relative to the Gradle project's root."""
    action: Action


@dataclass(frozen=True)
class Bundled:
    root: Path
    module: Path
    language: Language
    target: str
    classifier: str
    """The class's full name."""
    usage: tuple[str, ...]
    files: list[BundledFile]
    steps: list[Step]
    """What is left to do by hand."""
    dry_run: bool
    diff: str | None
    """In a dry run, the changes as a unified diff."""


def bundle(
    out: str | Path,
    app: str | Path,
    *,
    name: str = "model",
    target: str | None = None,
    language: Language | None = None,
    namespace: str | None = None,
    dry_run: bool = False,
) -> Bundled:
    """Add the export in `out` to the Android project or module at `app`.

    The app gets the model, a classifier named after `name`, an instrumented test and the Gradle
    lines that they need. A later bundle of the same `name` replaces the model.
    """
    if language not in (None, "kotlin", "java"):
        raise InputError(f"--language is {language!r}. Choose kotlin or java.")
    name, export = model_name(name), open_export(out)
    module = find_module(Path(app).expanduser(), namespace, language)
    assets = ModelAssets(name, export, _target(export, module, name, target))
    sources = Sources(module, assets)

    # The order is the order of writing: nothing comes before what it refers to.
    changes = Changes(module.build.root)
    edit_gradle(changes, module.build, RUNTIMES[assets.target], export.files[assets.target].suffix)
    assets.add_model(changes, module.main.assets)
    assets.add_references(changes, module.test.assets)
    sources.add_to(changes)
    for source_set in (module.main, module.test):
        remove_others(changes, source_set.assets / assets.folder)
    if not dry_run:
        changes.apply()
    return Bundled(
        root=changes.root,
        module=module.build.folder,
        language=module.language,
        target=assets.target,
        classifier=f"{module.package}.{sources.classifier}",
        usage=sources.usage(),
        files=[BundledFile(changes.name(change.path), change.action) for change in changes.files],
        steps=changes.steps,
        dry_run=dry_run,
        diff=changes.diff() if dry_run else None,
    )


def _target(export: ExportFolder, module: AppModule, name: str, given: str | None) -> str:
    if given and given not in RUNTIMES:
        raise InputError(f"--target is {given!r}. Choose tflite or executorch.")
    earlier = [t for t in RUNTIMES if (module.main.assets / descriptor_path(name, t)).is_file()]
    for target in [given] if given else [*earlier, *RUNTIMES]:
        if target in export.files:
            return target
    wanted = given or "tflite"
    raise InputError(f"{export.path} has no {wanted} file. Export with --target {wanted}.")
