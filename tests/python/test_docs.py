"""Runs what the README and the manual show."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from cases import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(language):
    found = [
        (page.name, text)
        for page in PAGES
        for text in re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.S)
    ]
    return [pytest.param(text, id=name) for name, text in found]


@pytest.mark.parametrize("block", blocks("console"))
def test_commands_print_what_is_shown(block, program):
    shutil.copytree(ROOT / "docs", "docs")
    shutil.copytree(ROOT / "golden/cases", "golden/cases")
    path = os.pathsep.join([str(program.parent), str(Path(sys.executable).parent), os.environ["PATH"]])
    for step in re.split(r"^\$ ", block, flags=re.M)[1:]:
        command, shown = step.split("\n", 1)
        result = subprocess.run(
            command, shell=True, capture_output=True, text=True, env={**os.environ, "PATH": path}
        )
        assert result.returncode == (1 if shown.startswith("FAIL") else 0), result.stdout + result.stderr
        assert not shown or result.stdout == shown


@pytest.mark.parametrize("block", blocks("python"))
def test_python_runs(block):
    exec(block, names := {})
    for name, value in names.items():
        if name.startswith("test_"):
            value()


def test_links_lead_somewhere():
    for page in PAGES:
        for target in re.findall(r"\]\(([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), (page.name, target)


def test_every_mistake_is_documented():
    source = "".join(path.read_text() for path in (ROOT / "fuzz/src/mistakes").glob("*.cpp"))
    names = re.findall(r'^      \{"([a-z-]+)",', source, re.M)
    assert len(names) > 20
    assert [name for name in names if f"| `{name}` |" not in (ROOT / "docs/mistakes.md").read_text()] == []
