"""Putting an export into an Android app."""

from dataclasses import dataclass
from pathlib import Path
from typing import Unpack, cast, get_args

from mobileflower.android.bundle.app_module import AppModule, Language, find_module
from mobileflower.android.bundle.changes import Action, Changes, Step
from mobileflower.android.bundle.generated import remove_others
from mobileflower.android.bundle.model_assets import ModelAssets, descriptors
from mobileflower.android.bundle.npu import prepare_for_npu
from mobileflower.android.bundle.references import add_references
from mobileflower.android.bundle.shipment import open_shipment
from mobileflower.android.bundle.sources import Sources, model_name
from mobileflower.android.gradle.edits import edit_gradle
from mobileflower.android.gradle.runtime_choice import Needs
from mobileflower.android.runtimes import Accelerator
from mobileflower.errors import GateFailed, InputError
from mobileflower.models.options import ModelOptions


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
    accelerator: Accelerator
    verdict: str
    """The gate's, or "unchecked" for a file from outside an export folder."""
    summary: str
    classifier: str
    """The class's full name."""
    usage: tuple[str, ...]
    files: list[BundledFile]
    notes: list[str]
    steps: list[Step]
    """What is left to do by hand."""
    dry_run: bool
    diff: str | None
    """In a dry run, the changes as a unified diff."""
    held: bool | None
    """In a check, whether the app holds this model."""


def bundle(
    out: str | Path,
    app: str | Path,
    *,
    name: str = "model",
    target: str | None = None,
    accelerator: Accelerator | None = None,
    language: Language | None = None,
    namespace: str | None = None,
    dry_run: bool = False,
    check: bool = False,
    **options: Unpack[ModelOptions],
) -> Bundled:
    """Add the export in `out`, or anyone's .tflite, to the Android project or module at `app`.

    The app gets the model, a classifier named after `name`, an instrumented test and the Gradle
    lines that they need. A later bundle of the same `name` replaces the model. `check` writes
    nothing, and raises `GateFailed` unless the app already holds this model.
    """
    if language not in (None, *get_args(Language)):
        raise InputError(f"--language is {language!r}. Choose kotlin or java.")
    if accelerator not in (None, *get_args(Accelerator)):
        raise InputError(f"--accelerator is {accelerator!r}. Choose cpu, gpu or npu.")
    name, module = model_name(name), find_module(Path(app).expanduser(), namespace, language)
    earlier = descriptors(module.main.assets, name)
    preferred = ["tflite"] if accelerator in ("gpu", "npu") else list(earlier)
    with open_shipment(Path(out).expanduser(), target, preferred, options) as shipment:
        last = earlier.get(shipment.target, {}).get("accelerator", "cpu").lower()
        assets = ModelAssets(name, shipment, accelerator or cast(Accelerator, last))
        if assets.accelerator != "cpu" and shipment.target != "tflite":
            raise InputError(f"--accelerator {accelerator} needs a .tflite. Use --target tflite.")
        sources = Sources(module, assets)
        changes = Changes(module.build.root) if check else _changes(module, assets, sources)
        faults = [*assets.differences(module.main.assets), *sources.differences()] if check else []
    if not (dry_run or check):
        changes.apply()
    result = Bundled(
        root=changes.root,
        module=module.build.folder,
        language=module.language,
        target=shipment.target,
        accelerator=assets.accelerator,
        verdict=shipment.verdict,
        summary=shipment.summary,
        classifier=f"{module.package}.{sources.classifier}",
        usage=sources.usage(),
        files=[BundledFile(changes.name(change.path), change.action) for change in changes.files],
        notes=changes.notes,
        steps=changes.steps,
        dry_run=dry_run,
        diff=changes.diff() if dry_run else None,
        held=not faults if check else None,
    )
    if faults:
        message = f"{result.module} doesn't hold {out}: {faults[0]}. Bundle it without --check."
        raise GateFailed(message, result)
    return result


def _changes(module: AppModule, assets: ModelAssets, sources: Sources) -> Changes:
    """In the order of writing: nothing comes before what it refers to."""
    changes, shipment = Changes(module.build.root), assets.shipment
    needs = Needs(shipment.target, assets.accelerator, shipment.tflite_release)
    edit_gradle(changes, module.build, needs)
    if assets.accelerator == "npu":
        prepare_for_npu(changes, module)
    assets.add_to(changes, module.main.assets)
    add_references(changes, assets, module.test.assets)
    sources.add_to(changes)
    for source_set in (module.main, module.test):
        remove_others(changes, source_set.assets / assets.folder)
    return changes
