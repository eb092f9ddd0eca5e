"""Reading a Gradle script, in Groovy or Kotlin, and adding lines to it without running it."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

_COMMENT_OR_TEXT = re.compile(r"""//|/\*|\"\"\"|'''|["'{}/]""")
_BEFORE_SLASHY_STRING = re.compile(r"[~(=,:]\s*$")
_SLASHY_STRING = re.compile(r"/(?:\\.|[^/\n\\])+/")
_HEAD = re.compile(r"""([\w.]+)\s*(?:<([\w.]+)>)?\s*(?:\(\s*(?:["'](\w+)["'])?\s*\))?\s*$""")
_ANDROID_TYPES = ("ApplicationExtension", "LibraryExtension", "BaseAppModuleExtension")


class _Unbalanced(Exception):
    pass


@dataclass
class _Block:
    name: str
    start: int
    """Just after the opening brace."""
    end: int
    """At the closing brace."""
    children: list[_Block] = field(default_factory=list)

    def find(self, path: Sequence[str]) -> Iterator[_Block]:
        if not path:
            yield self
            return
        for child in self.children:
            if child.name == path[0]:
                yield from child.find(path[1:])


class GradleScript:
    """`code` is the text with its comments blanked. `parsed` says that its braces were followed."""

    def __init__(self, text: str, *, kotlin: bool) -> None:
        self.text, self.kotlin = text, kotlin
        self._plain = unix_lines(text)
        self._blanked = list(self._plain)
        self._top = _Block("", 0, len(text))
        try:
            self.parsed = self._scan(0, self._top) == len(text)
        except _Unbalanced, RecursionError:
            self.parsed = False
        self.code = "".join(self._blanked)

    @classmethod
    def read(cls, path: Path) -> Self:
        return cls(read_text(path), kotlin=path.suffix in (".kts", ".kt"))

    def bodies(self, *path: str) -> list[str]:
        """The code inside each block at `path`, such as `"android", "defaultConfig"`."""
        return [self.code[block.start : block.end] for block in self._top.find(path)]

    def with_line(self, path: Sequence[str], line: str) -> GradleScript:
        """The script with `line` at the end of the block at `path`. No existing line changes."""
        newline = newline_of(self.text)
        found = re.search(r"\{[ \t\r]*\n(?:[ \t\r]*\n)*([ \t]+)\S", self.code)
        unit = found[1] if found else "    "
        for depth in range(len(path), 0, -1):
            for block in reversed(list(self._top.find(path[:depth]))):
                at = self._plain.rfind("\n", 0, block.end) + 1
                margin = self.text[at : block.end]
                if not margin.strip():
                    lines = nested(path[depth:], [line], unit)
                    added = "".join(f"{margin}{unit}{each}{newline}" for each in lines)
                    return GradleScript(self.text[:at] + added + self.text[at:], kotlin=self.kotlin)
        gap = newline if self._plain.endswith("\n") else newline * 2
        added = "".join(f"{each}{newline}" for each in nested(path, [line], unit))
        return GradleScript(self.text + gap + added, kotlin=self.kotlin)

    def _scan(self, at: int, block: _Block) -> int:
        """Follow the code from `at`. Return where `block` closes, or the end of the text."""
        text = self._plain
        while found := _COMMENT_OR_TEXT.search(text, at):
            token, at = found[0], found.end()
            if token == "}":
                return found.start()
            if token == "{":
                child = _Block(self._name_before(found.start()), at, len(text))
                block.children.append(child)
                child.end = self._closing(at, child)
                at = child.end + 1
            elif token in ("//", "/*"):
                at = self._comment_end(found.start())
                comment = text[found.start() : at]
                self._blanked[found.start() : at] = re.sub(r"[^\n]", " ", comment)
            elif token != "/":
                at = self._string_end(at, token)
            elif not self.kotlin and _BEFORE_SLASHY_STRING.search(text, max(at - 40, 0), at - 1):
                slashy = _SLASHY_STRING.match(text, found.start())
                at = slashy.end() if slashy else at
        return len(text)

    def _closing(self, at: int, block: _Block) -> int:
        end = self._scan(at, block)
        if end == len(self.text):
            raise _Unbalanced
        return end

    def _name_before(self, brace: int) -> str:
        head = _HEAD.search("".join(self._blanked[max(brace - 120, 0) : brace]))
        if not head:
            return ""
        function, extension, named = head.groups()
        if extension and extension.endswith(_ANDROID_TYPES):
            return "android"
        return named or function

    def _comment_end(self, start: int) -> int:
        if self.text.startswith("//", start):
            end = self._plain.find("\n", start)
            return len(self.text) if end < 0 else end
        depth = 1
        # Kotlin's block comments nest; Groovy's don't.
        for mark in re.compile(r"/\*|\*/" if self.kotlin else r"\*/").finditer(
            self.text, start + 2
        ):
            depth += 1 if mark[0] == "/*" else -1
            if not depth:
                return mark.end()
        raise _Unbalanced

    def _string_end(self, at: int, quote: str) -> int:
        marks = [quote + "+" if len(quote) == 3 else quote + r"|\n"]
        if not (self.kotlin and len(quote) == 3):
            marks.append(r"\\.")
        if quote[0] == '"':
            marks.append(r"\$\{")
        pattern = re.compile("|".join(marks), re.DOTALL)
        while (mark := pattern.search(self._plain, at)) and mark[0] != "\n":
            at = mark.end()
            if mark[0].startswith(quote):
                return at
            if mark[0] == "${":
                at = self._closing(at, _Block("", at, at)) + 1
        raise _Unbalanced


def nested(path: Sequence[str], lines: Sequence[str], unit: str = "    ") -> list[str]:
    """`lines` inside the blocks that `path` names."""
    if not path:
        return list(lines)
    return [f"{path[0]} {{", *(unit + line for line in nested(path[1:], lines, unit)), "}"]


def read_text(path: Path) -> str:
    """A file's text, from which `as_bytes` gives back every byte."""
    return path.read_bytes().decode(errors="surrogateescape")


def as_bytes(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def unix_lines(text: str) -> str:
    """The text with every line ending in a line feed, and each character at its old position."""
    return re.sub(r"\r(?!\n)", "\n", text)


def newline_of(text: str) -> str:
    return next((ending for ending in ("\r\n", "\n", "\r") if ending in text), "\n")
