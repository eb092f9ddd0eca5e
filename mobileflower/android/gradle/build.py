"""What a module's Gradle files say, followed through catalogues, properties and constants."""

import re
from collections.abc import Iterator
from functools import cached_property
from itertools import islice
from pathlib import Path

from mobileflower.android.gradle.catalogue import Library, VersionCatalogue
from mobileflower.android.gradle.script import GradleScript, read_text, unix_lines
from mobileflower.errors import InputError

_LITERAL = re.compile(r"""(?:"([^"$]*)"|'([^']*)'|(\d+))(?:\.\w+\(\)| as \w+)*$""")
_CONVERSION = re.compile(r"(?:\.(?:get|toInt|toInteger|toString)\(\)|\s+as\s+\w+\??|!!)+")
_WRAPPER = re.compile(r"(?:Integer\.\w+|release)?\((.*)\)$")
_PROPERTY = re.compile(
    r"""[\w.]*(?:roperty|roperties|ext|extra|\.get)[(\[]\s*["']([\w.-]+)["']\s*[)\]]$"""
)
_COORDINATES = re.compile(r"""["']([\w.-]+:[\w.-]+)(?::([^"'@:]+))?[^"'\n]*["']""")
_NAMED_COORDINATES = re.compile(
    r"""group\s*[:=]\s*["']([\w.-]+)["']\s*,\s*name\s*[:=]\s*["']([\w.-]+)["']"""
    r"""(?:\s*,\s*version\s*[:=]\s*["']([^"']+)["'])?"""
)
_KOTLIN_PLUGIN = re.compile(r"kotlin[.-](?:android|multiplatform)$")
_CONVENTION_FOLDERS = ("buildSrc", "build-logic", "gradle/build-logic", "build-plugin")
_MAX_CONVENTION_FILES = 200
_MAX_INDIRECTIONS = 5


def script_in(folder: Path, stem: str = "build") -> Path | None:
    files = (folder / f"{stem}.gradle", folder / f"{stem}.gradle.kts")
    return next((file for file in files if file.is_file()), None)


class GradleBuild:
    """A module's build file. Nothing is run, so a computed value reads as None."""

    def __init__(self, file: Path) -> None:
        self.file, self.folder = file, file.parent
        self.script = GradleScript.read(file)
        above = (self.folder, *self.folder.parents)
        self.root = next((folder for folder in above if script_in(folder, "settings")), self.folder)
        self.catalogue_file = self.root / "gradle" / "libs.versions.toml"

    @cached_property
    def catalogue(self) -> VersionCatalogue:
        exists = self.catalogue_file.is_file()
        try:
            return VersionCatalogue(read_text(self.catalogue_file) if exists else "")
        except (ValueError, AttributeError, TypeError) as error:
            raise InputError(
                f"{self.catalogue_file} isn't a valid version catalogue: {error}. Mend it first."
            ) from error

    @cached_property
    def code(self) -> str:
        """The build file's code, and that of the scripts that it applies."""
        applied = re.findall(r"""\bapply\W*from\W*?["']([^"']+)["']""", self.script.code)
        root = re.compile(r"\$\{?(?:project\.)?(?:rootDir|rootProject\.\w+Dir)\}?")
        files = [self.folder / root.sub(lambda _: str(self.root), name) for name in applied]
        scripts = [GradleScript.read(file) for file in files if file.is_file()]
        return "\n".join(script.code for script in (self.script, *scripts))

    @cached_property
    def plugins(self) -> list[str]:
        """The ids of the plugins that the module applies."""
        code = re.sub(r"(?m)^.*\bapply\W+false.*", "", self.code)
        ids = re.findall(r"""\b(?:id|plugin)\b[ (:=]*["']([\w.-]+)["']""", code)
        ids += [f"kotlin-{name}" for name in re.findall(r'\bkotlin\("([\w.]+)"\)', code)]
        known = self.catalogue.plugins
        aliases = re.findall(r"\blibs\.plugins\.([\w.]+)", code)
        return ids + [known[alias].module if alias in known else alias for alias in aliases]

    @property
    def is_library(self) -> bool:
        return any(re.search(r"android.?library", id_, re.IGNORECASE) for id_ in self.plugins)

    def setting(self, name: str) -> str | None:
        """The value given to a setting, named by a regular expression, by the module itself."""
        return next((self._value(found) for found in _assignments(name, self.code)), None)

    def min_sdk(self) -> int | None:
        """The lowest of the module's values or, if it sets none, of its convention plugins'."""
        name = "minSdk(?:Version)?"
        for code in (self.code, self.convention_code):
            code = re.sub(r"\bminSdk\s*\{\s*version\b", "minSdk", code)
            if values := [self._value(found) for found in _assignments(name, code)]:
                known = [int(value) for value in values if value and value.isdecimal()]
                return min(known, default=None)
        return None

    @cached_property
    def has_kotlin(self) -> bool:
        # Convention plugins, and the Android plugin from version 9, bring Kotlin without naming it.
        named = any(map(_KOTLIN_PLUGIN.search, self.plugins))
        return named or any((self.folder / "src").glob("*[mM]ain/**/*.kt"))

    def plugin_version(self) -> str | None:
        """The version of the Android Gradle plugin."""
        return self._tool_version(
            r"com\.android\.application", r"com\.android\.tools\.build:gradle"
        )

    def kotlin_version(self) -> str | None:
        return self._tool_version(
            r'(?:org\.jetbrains\.kotlin\.|kotlin\(")(?:android|multiplatform|jvm|plugin\.\w+)',
            r"org\.jetbrains\.kotlin:kotlin-gradle-plugin",
        )

    @cached_property
    def libraries(self) -> list[Library]:
        """What the app itself is built with."""
        return self.dependencies("implementation|api|compile")

    def dependencies(self, configurations: str) -> list[Library]:
        """What the module declares for the configurations that a regular expression names."""
        lines = "\n".join(re.findall(rf"\b(?:{configurations})\b\s*\(?\s*.*", self.code))
        declared = _COORDINATES.findall(lines)
        declared += [(f"{g}:{n}", version) for g, n, version in _NAMED_COORDINATES.findall(lines)]
        written = [Library(module, self._text(version)) for module, version in declared]
        return written + self.catalogue.libraries_in(lines)

    def _tool_version(self, plugin: str, artifact: str) -> str | None:
        for library in (*self.catalogue.plugins.values(), *self.catalogue.libraries.values()):
            if re.fullmatch(f"{plugin}|{artifact}", library.module):
                return library.version
        found = re.search(
            rf"""{artifact}:([^"']+)|{plugin}["')\s]+version[\s("']+([^"']+)""",
            f"{self._root_code}\n{self.code}",
        )
        return self._text(found[1] or found[2]) if found else None

    @cached_property
    def _root_code(self) -> str:
        files = (script_in(self.root), script_in(self.root, "settings"))
        others = (
            [self.root / "variables.gradle"] if (self.root / "variables.gradle").is_file() else []
        )
        return "\n".join(GradleScript.read(file).code for file in (*files, *others) if file)

    @cached_property
    def convention_code(self) -> str:
        files = (
            file
            for folder in _CONVENTION_FOLDERS
            for pattern in ("src/main/**/*", "*/src/main/**/*")
            for file in sorted((self.root / folder).glob(pattern))
            if file.suffix in (".kt", ".kts", ".gradle", ".groovy")
        )
        return "\n".join(GradleScript.read(f).code for f in islice(files, _MAX_CONVENTION_FILES))

    @cached_property
    def _properties(self) -> dict[str, str]:
        files = (self.root / "gradle.properties", self.folder / "gradle.properties")
        text = "\n".join(unix_lines(read_text(file)) for file in files if file.is_file())
        return dict(
            re.findall(r"^\ufeff?\s*([\w.-]+)[ \t]*[=:][ \t]*(.*?)\s*$", text, re.MULTILINE)
        )

    def _text(self, template: str) -> str | None:
        """The value of a string's contents, which are plain or a single `$variable`."""
        return self._value(f'"{template}"') or None

    def _value(self, expression: str, depth: int = 0) -> str | None:
        if literal := _LITERAL.match(expression):
            return "".join(literal.groups(""))
        if depth == _MAX_INDIRECTIONS:
            return None
        expression = _CONVERSION.sub("", expression)
        if inner := _WRAPPER.match(expression) or re.match(r'"\$\{?(.+?)\}?"$', expression):
            return self._value(inner[1].strip(), depth + 1)
        if version := re.search(r"\blibs\.versions\.([\w.]+)$", expression):
            return self.catalogue.versions.get(version[1])
        named = _PROPERTY.match(expression) or re.match(
            r"(?!flutter\.)(?:\w+\.)*(\w+)$", expression
        )
        if not named:
            return None
        for code in (self.code, self._root_code, self.convention_code):
            for definition in _assignments(re.escape(named[1]), code, operator="="):
                if value := self._value(definition, depth + 1):
                    return value
        return self._properties.get(named[1])


def _assignments(name: str, code: str, operator: str = r"=|[ \t(]") -> Iterator[str]:
    """The expressions in `name = value`, `name value` and `name(value)`."""
    start = r"(?:^|[{;]|\b(?:val|var|def|ext|android|defaultConfig)\b\.?)[ \t]*"
    pattern = rf"{start}(?:{name})\b(?::[ \t]*\w+)?[ \t]*(?=(?:{operator}))=?\s*([^\n;]+)"
    for expression in re.findall(pattern, code, re.MULTILINE):
        # A block on one line leaves its closing braces after the value.
        yield re.sub(r"(?<!\$)\s*\}[\s}]*$", "", expression).strip()
