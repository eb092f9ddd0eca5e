"""Finding a project's app module, and where its sources go."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from mobileflower.android.gradle.build import GradleBuild, script_in
from mobileflower.android.gradle.script import read_text
from mobileflower.errors import InputError

Language = Literal["kotlin", "java"]
SUFFIXES: dict[Language, str] = {"kotlin": ".kt", "java": ".java"}

_MAX_DEPTH = 4
_ANDROID_NAMES = {"androidMain": "main", "androidInstrumentedTest": "androidTest"}
_NOT_MODULES = {"build", "buildSrc", "build-logic", "ios", "node_modules", "Pods", "src"}
_PACKAGE = re.compile(r"[A-Za-z_]\w*(?:\.[A-Za-z_]\w*)*", re.ASCII)
_MULTIPLATFORM_LIBRARY = re.compile(r"android.?(?:kotlin.?)?(?:multiplatform|kmp).?library", re.I)


@dataclass(frozen=True)
class SourceSet:
    code: Path
    """The folder that package folders go in, for the module's language."""
    java: Path
    """The same for Java, which Gradle doesn't compile from a `kotlin` folder."""
    assets: Path


@dataclass(frozen=True)
class AppModule:
    build: GradleBuild
    namespace: str
    language: Language
    main: SourceSet
    test: SourceSet
    manifest: Path

    @property
    def package(self) -> str:
        return f"{self.namespace}.mobileflower"

    def source_file(self, sources: SourceSet, name: str, language: Language) -> Path:
        folder = sources.java if language == "java" else sources.code
        return folder.joinpath(*self.package.split("."), f"{name}{SUFFIXES[language]}")


def find_module(app: Path, namespace: str | None, language: Language | None) -> AppModule:
    """The module at `app` or, if that is a project, its app."""
    build = _find_build(app)
    if any(map(_MULTIPLATFORM_LIBRARY.search, build.plugins)):
        apps = _apps_under(build.root)
        where = f": {apps[0].folder}" if len(apps) == 1 else ""
        raise InputError(
            f"{build.folder} is a multiplatform library, which by default builds neither Java nor "
            f"assets. Give --app the Android app module that uses it{where}."
        )
    multiplatform = (build.folder / "src" / "androidMain").is_dir()
    names = list(_ANDROID_NAMES if multiplatform else _ANDROID_NAMES.values())
    namespace = _namespace(build, names[0], namespace)
    package = Path(*namespace.split("."), "mobileflower")
    language = _language(build, _code_folders(build, names[0]), package, language)
    main, test = (_source_set(build, name, package, language) for name in names)
    manifest = build.folder / "src" / names[0] / "AndroidManifest.xml"
    return AppModule(build, namespace, language, main, test, manifest)


def _find_build(app: Path) -> GradleBuild:
    if not app.is_dir():
        raise InputError(f"{app} isn't a folder. Give --app the project's folder.")
    own = script_in(app.resolve())
    if own and _is_module(build := GradleBuild(own)):
        return build
    apps = _apps_under(app.resolve())
    if len(apps) == 1:
        return apps[0]
    if apps:
        names = ", ".join(build.folder.relative_to(app.resolve()).as_posix() for build in apps)
        raise InputError(f"{app} holds several apps: {names}. Give --app the folder of one.")
    hint = " In an Expo project, run `npx expo prebuild` first." * (app / "app.json").is_file()
    raise InputError(
        f"{app} holds no Android app module. Give --app the folder whose build.gradle or "
        f"build.gradle.kts has the android block.{hint}"
    )


def _apps_under(project: Path) -> list[GradleBuild]:
    """Those nearest to the top."""
    level = [project]
    for _ in range(_MAX_DEPTH):
        level = [child for folder in level for child in _subfolders(folder)]
        builds = [GradleBuild(file) for folder in level if (file := script_in(folder))]
        if apps := [build for build in builds if _is_module(build) and _is_app(build)]:
            # Watch and television apps sit beside the main one, which is called "app".
            return [build for build in apps if build.folder.name == "app"] or apps
    return []


def _subfolders(folder: Path) -> list[Path]:
    try:
        entries = sorted(folder.iterdir())
    except PermissionError:
        return []
    return [e for e in entries if e.name[0] != "." and e.name not in _NOT_MODULES and e.is_dir()]


def _is_module(build: GradleBuild) -> bool:
    by_plugin = any(map(_MULTIPLATFORM_LIBRARY.search, build.plugins))
    return (
        by_plugin
        or bool(build.script.bodies("android"))
        or any(
            (build.folder / "src" / name / "AndroidManifest.xml").is_file()
            for name in ("main", "androidMain")
        )
    )


def _is_app(build: GradleBuild) -> bool:
    by_plugin = any(re.search(r"android.?application", id_, re.IGNORECASE) for id_ in build.plugins)
    by_name = build.folder.name == "app" and not build.is_library
    return by_plugin or by_name or bool(re.search(r"\bapplicationId\b", build.script.code))


def _namespace(build: GradleBuild, main: str, given: str | None) -> str:
    namespace = given or build.setting("namespace")
    for manifest in (build.folder / "src" / main, build.folder):
        if not namespace and (manifest / "AndroidManifest.xml").is_file():
            text = read_text(manifest / "AndroidManifest.xml")
            found = re.search(r"""<manifest\b[^>]*\spackage\s*=\s*["']([\w.]+)["']""", text)
            namespace = found[1] if found else None
    if not namespace:
        raise InputError(f"Can't read the namespace from {build.file}. Give it with --namespace.")
    if not _PACKAGE.fullmatch(namespace):
        raise InputError(f"{namespace!r} isn't a package name. Give one with --namespace.")
    return namespace


def _language(
    build: GradleBuild, folders: list[Path], package: Path, given: Language | None
) -> Language:
    for language, suffix in SUFFIXES.items():
        for folder in folders:
            if (folder / package / f"PixelSource{suffix}").is_file():
                if given in (None, language):
                    return language
                raise InputError(
                    f"{folder / package} holds the {language.title()} wrapper. Leave out "
                    "--language, or remove that folder and its tests first."
                )
    has_kotlin = build.has_kotlin or any(next(folder.rglob("*.kt"), None) for folder in folders)
    return given or ("kotlin" if has_kotlin else "java")


def _source_set(build: GradleBuild, name: str, package: Path, language: Language) -> SourceSet:
    folders = _code_folders(build, name)
    if language == "java":
        folders = folders[:1]
    elif name in _ANDROID_NAMES:
        folders = folders[::-1]
    choices = (
        *(folder for folder in folders if any((folder / package).glob("*.kt"))),
        *(folder for folder in reversed(folders) if folder.is_dir()),
        folders[0],
    )
    # In a multiplatform module, Java is still the Android plugin's, under that plugin's names.
    java = _folder(build, _ANDROID_NAMES.get(name, name), "java")
    return SourceSet(
        choices[0], choices[0] if language == "java" else java, _folder(build, name, "assets")
    )


def _code_folders(build: GradleBuild, name: str) -> list[Path]:
    return [_folder(build, name, "java"), _folder(build, name, "kotlin")]


def _folder(build: GradleBuild, name: str, kind: str) -> Path:
    """A source set's folder of this kind: the usual one, unless the script replaces it."""
    replaced = rf"""{kind}[\s.{{]+(?:srcDirs\s*=|setSrcDirs)[\s(\[]*(?:\w+\()?["']([^"'$]+)["']"""
    inside = "\n".join(build.script.bodies("android", "sourceSets", name))
    dotted = rf"""\b{name}["'\])]*\.{replaced}"""
    found = re.search(rf"\b{replaced}", inside) or re.search(dotted, build.script.code)
    return (build.folder / (found[1] if found else f"src/{name}/{kind}")).resolve()
