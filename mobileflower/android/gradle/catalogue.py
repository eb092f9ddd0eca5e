"""A project's `gradle/libs.versions.toml`."""

import re
import tomllib
from dataclasses import dataclass
from typing import Any

from mobileflower.android.gradle.script import newline_of, unix_lines


@dataclass(frozen=True)
class Library:
    module: str
    """`group:name`."""
    version: str | None
    """None where it is computed or left to a platform."""

    def __str__(self) -> str:
        return f"{self.module}:{self.version}" if self.version else self.module


class VersionCatalogue:
    """Entries are keyed as scripts spell them: `core-ktx` is `core.ktx`."""

    def __init__(self, text: str = "") -> None:
        self.text = text
        self._tables = tomllib.loads(unix_lines(text).removeprefix("\ufeff"))
        self.versions = {key: self._version(value) for key, value in self._entries("versions")}
        self.libraries = {key: self._library(value) for key, value in self._entries("libraries")}
        self.plugins: dict[str, Library] = {
            key: self._library(value, parts=1) for key, value in self._entries("plugins")
        }

    def libraries_in(self, code: str) -> list[Library]:
        """The libraries that `code` names, alone or in a bundle."""
        used = set(re.findall(r"\blibs\.([\w.]+?)(?:\.get|\.asProvider)?(?![\w.])", code))
        for bundle, members in self._entries("bundles"):
            if f"bundles.{bundle}" in used:
                used.update(map(_accessor, members))
        return [library for key, library in self.libraries.items() if key in used]

    def with_library(self, library: Library, alias: str) -> tuple[VersionCatalogue, str] | None:
        """A catalogue that holds `library`, and its accessor; None if it can't be added safely."""
        for key, held in self.libraries.items():
            if held == library:
                return self, f"libs.{key}"
        # An alias that extends another would change the type of the other's accessor.
        new = f"{_accessor(alias)}."
        if any(new.startswith(f"{key}.") or key.startswith(new) for key in self.libraries):
            alias = f"mobileflower-{alias}"
        header = re.search(
            r"^\ufeff?[ \t]*\[libraries\][^\n]*\n", unix_lines(self.text), re.MULTILINE
        )
        if not header or _accessor(alias) in self.libraries:
            return None
        line = f'{alias} = {{ module = "{library.module}", version = "{library.version}" }}'
        at = header.end()
        grown = VersionCatalogue(self.text[:at] + line + newline_of(self.text) + self.text[at:])
        return grown, f"libs.{_accessor(alias)}"

    def _entries(self, table: str) -> list[tuple[str, Any]]:
        return [(_accessor(key), value) for key, value in self._tables.get(table, {}).items()]

    def _library(self, entry: Any, parts: int = 2) -> Library:
        if isinstance(entry, str):
            pieces = entry.split(":")
            return Library(":".join(pieces[:parts]), next(iter(pieces[parts:]), None))
        module = (
            entry.get("module") or entry.get("id") or f"{entry.get('group')}:{entry.get('name')}"
        )
        return Library(module, self._version(entry.get("version")))

    def _version(self, entry: Any) -> str | None:
        if not isinstance(entry, dict):
            return None if entry is None else str(entry)
        if "ref" in entry:
            return self.versions.get(_accessor(entry["ref"]))
        return entry.get("strictly") or entry.get("require") or entry.get("prefer")


def _accessor(alias: str) -> str:
    return re.sub(r"[-_]", ".", alias)
