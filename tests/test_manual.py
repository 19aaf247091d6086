"""The manual's examples run, and print what it says that they print.

`make tutorials` writes what they print and draw into the manual.
"""

import doctest
import os
import re
import shlex
import shutil
import subprocess
from difflib import SequenceMatcher
from pathlib import Path

import pytest
from run import MODULES

import corelet

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
# A block of code, and the output that may follow it. Blocks marked ``shell`` are not run.
EXAMPLE = re.compile(
    r"^```(python|sh)\n(.*?)^```\n(?:\n```text\n(.*?)^```\n)?", re.DOTALL | re.MULTILINE
)
FILE = re.compile(r"^```c\n(/\* (\w+\.c) \*/\n.*?)^```", re.DOTALL | re.MULTILINE)
REWRITES = bool(os.environ.get("REWRITE_OUTPUT"))


def read(page):
    return page.read_text(encoding="utf-8")


def run_commands(code, cli):
    for line in code.replace("\\\n", "").splitlines():
        program, *arguments = words = shlex.split(line, comments=True)
        if program == "corelet":
            yield cli(arguments).out
        elif shutil.which(program):
            yield subprocess.check_output(words, text=True)
        else:
            pytest.skip(f"It needs {program}.")


def without_figures(text):
    """Times and the last digits differ between machines."""
    return re.sub(r"-?\d[\d.,e-]*", "0", text).split()


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if EXAMPLE.search(read(page))],
    ids=lambda page: f"{page.parent.name}/{page.name}",
)
def test_examples_run(page, cli, customers, capsys):
    names = {}
    for code, name in FILE.findall(read(page)):
        Path(name).write_text(code)

    def checked(example):
        language, code, shown = example.groups()
        capsys.readouterr()
        if language == "python":
            exec(code, names)
        printed = (
            capsys.readouterr().out if language == "python" else "".join(run_commands(code, cli))
        )
        if shown is None:
            return example[0]
        likeness = SequenceMatcher(None, *map(without_figures, (shown, printed)), False).ratio()
        assert REWRITES or likeness > 0.7, printed
        printed = "\n".join(line.rstrip() for line in printed.strip("\n").splitlines())
        return f"```{language}\n{code}```\n\n```text\n{printed}\n```\n"

    content = EXAMPLE.sub(checked, read(page))
    if REWRITES:
        page.write_text(content, encoding="utf-8")
        for picture in Path().glob("*.png"):
            shutil.copy(picture, ROOT / "docs" / "images")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: f"{page.parent.name}/{page.name}")
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\(([^)#:]+)[#)]", read(page))
    assert not [target for target in targets if not (page.parent / target).exists()]


def test_every_benchmark_has_its_table_in_the_manual():
    manual = "".join(map(read, PAGES))
    assert not [part for part in MODULES if f"<!-- {part} -->\n\n|" not in manual]


@pytest.mark.parametrize("name", sorted(set(corelet.__all__) - {"load", "save"}))
def test_docstring_examples_run(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    test = doctest.DocTestParser().get_doctest(getattr(corelet, name).__doc__, {}, name, None, 0)
    failed, attempted = doctest.DocTestRunner().run(test)
    assert attempted and not failed
    assert f"::: corelet.{name}\n" in read(ROOT / "docs" / "reference.md")
