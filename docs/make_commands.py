"""Write docs/commands.md from the commands' own help."""

from pathlib import Path

import click

from mobileflower.cli.main import main


def reference() -> str:
    settings = main.context_settings | {"terminal_width": 96, "max_content_width": 96}
    root = click.Context(main, info_name="mobileflower", **settings)
    sections = [
        "# Commands\n\nGenerated from `--help` by `python docs/make_commands.py`.",
        f"```text\n{main.get_help(root)}\n```",
    ]
    for name in main.list_commands(root):
        command = main.get_command(root, name)
        assert command
        usage = command.get_help(click.Context(command, root, name))
        sections.append(f"## {name}\n\n```text\n{usage}\n```")
    return "\n\n".join(sections) + "\n"


if __name__ == "__main__":
    Path(__file__).with_name("commands.md").write_text(reference(), encoding="utf-8")
