"""The docs' commands and links work."""

import re
import runpy
import shlex
import shutil
from pathlib import Path

import click
import pytest

from mobileflower.cli.main import main
from tests import support
from tests.android import projects

ROOT = Path(__file__).parent.parent
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("[cm]*/**/*.md")])


def blocks(page, language):
    found = re.findall(r"^```(\w*)\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)
    return [text for kind, text in found if kind in language]


def commands(page):
    lines = "".join(blocks(page, ("sh", ""))).replace("\\\n", " ").splitlines()
    words = (shlex.split(line, comments=True) for line in lines)
    return [each[1:] for each in words if each[:1] == ["mobileflower"]]


def test_the_command_reference_is_current():
    reference = runpy.run_path(str(ROOT / "docs/make_commands.py"))["reference"]
    assert (ROOT / "docs/commands.md").read_text("utf-8") == reference()


def test_every_documented_command_parses():
    documented = [command for page in PAGES for command in commands(page)]
    assert {name for name, *_ in documented} == set(main.list_commands(None))
    for name, *arguments in documented:
        main.get_command(click.Context(main), name).make_context(name, arguments)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, heading in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if heading:
            titles = re.findall(r"^#+ (.*)", linked.read_text("utf-8"), re.MULTILINE)
            assert heading in [re.sub(r"[^\w -]", "", t.lower()).replace(" ", "-") for t in titles]


@pytest.mark.slow
def test_the_main_job_runs_as_the_docs_give_it(photo_folder, tmp_path, monkeypatch):
    """On drawn photos, with the real pretrained weights."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MOBILEFLOWER_CACHE", str(tmp_path / "cache"))
    shutil.copytree(photo_folder, "photos")
    support.draw_flower(2, 999).save("photo.jpg")
    projects.write(tmp_path / "path/to/project", projects.KOTLIN_CATALOGUE)
    printed = {}
    for page in ("README.md", "docs/export.md", "docs/app.md"):
        # `bench` needs a phone; tests/devices gives it an emulated one.
        for command in (each for each in commands(ROOT / page) if each[0] not in ("bench", "tune")):
            result = support.cli(*command)
            assert result.exit_code == 0, (command, result.output)
            printed[command[0]] = result.stdout
        for script in blocks(ROOT / page, ("python",)):
            exec(script, {})
    assert printed["predict"].splitlines()[1].endswith("poppy")
