"""Options from `mobileflower.toml`: a table for each command, which becomes click's defaults."""

import tomllib
from collections.abc import Collection
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import click

from mobileflower.errors import InputError

FILE = Path("mobileflower.toml")
_LARGEST = 2**20


def read_settings(commands: Collection[str]) -> dict[str, dict[str, Any]]:
    """The tables of the working directory's file, if there is one."""
    if not FILE.is_file():
        return {}
    try:
        if FILE.stat().st_size > _LARGEST:
            raise InputError(f"{FILE} is over {_LARGEST >> 20} MB. Keep only options in it.")
        tables = tomllib.loads(FILE.read_text("utf-8-sig"))
    except OSError as error:
        raise InputError(f"Can't read {FILE}: {error.strerror}. Mend that, or remove it.") from None
    except (UnicodeError, tomllib.TOMLDecodeError) as error:
        raise InputError(
            f"{FILE} isn't UTF-8 TOML: {error}. Put text in quotes, write paths with /, and save "
            "it as UTF-8."
        ) from None
    for name, table in tables.items():
        if not isinstance(table, dict):
            raise InputError(
                f"{FILE} has {name} outside a command's table. Put it under one, such as [export]."
            )
        if name not in commands:
            raise InputError(
                f"{FILE} has a table [{name}], which isn't a command. {_try(name, commands)}"
            )
    return tables


def defaults_for(command: click.Command, table: dict[str, Any]) -> dict[str, Any]:
    """A key is an option's long name, with hyphens or underscores."""
    options = {
        name[2:]: param
        for param in command.params
        for name in (*param.opts, *param.secondary_opts)
        if name.startswith("--")
    }
    defaults: dict[str, Any] = {}
    for key, value in table.items():
        where, name = f"{FILE} has {key} under [{command.name}]", key.replace("_", "-")
        if (option := options.get(name)) is None:
            raise InputError(f"{where}, which isn't one of its options. {_try(name, options)}")
        if option.name in defaults:
            raise InputError(f"{where} twice, under two spellings. Keep one.")
        if any(not each.isprintable() and each.isascii() for each in "".join(_as_typed(value))):
            raise InputError(f"{where} with a control character. If it is a path, write it with /.")
        typed = _as_typed([value] if option.multiple and not isinstance(value, list) else value)
        try:
            if value == "":
                raise click.BadParameter("it is empty")
            if isinstance(value, dict):
                raise click.BadParameter("it takes no table")
            if isinstance(typed, list) != (option.multiple or option.nargs != 1):
                raise click.BadParameter(f"it takes {option.nargs} value{'s' * (option.nargs > 1)}")
            checked = option.type_cast_value(click.Context(command), typed)
        except click.BadParameter as error:
            raise InputError(f"{where}, but {error.message.rstrip('.')}. Correct it.") from None
        defaults[str(option.name)] = not checked if f"--{name}" in option.secondary_opts else typed
    return defaults


def _as_typed(value: Any) -> Any:
    """As on a command line. Given numbers, click would take 2.5 epochs for 2 and true for 1."""
    return [str(each) for each in value] if isinstance(value, list) else str(value)


def _try(name: str, known: Collection[str]) -> str:
    close = get_close_matches(name.lower(), known, 1)
    return f"Did you mean {close[0]}?" if close else f"Choose from {', '.join(known)}."
