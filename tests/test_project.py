"""The layers import downwards only, and the manual's examples run."""

import ast
import doctest
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

import corelet

ROOT = Path(__file__).parent.parent
LAYERS = [
    {"__init__", "__main__"},
    {"cli"},
    {"workflows"},
    {"report", "experiments"},
    {"exports"},
    {"io"},
    {"estimators"},
    {"theory"},
    {"training", "condense"},
    {"solvers", "cover", "maps"},
    {"problem"},
    {"tables"},
    {"kernels"},
    {"rows"},
    {"model"},
    {"_atomic", "_compat", "_compile", "_progress", "_types", "limits", "policy"},
]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]


def test_imports_point_down():
    depth = {name: level for level, names in enumerate(LAYERS) for name in names}
    package, upward = ROOT / "src" / "corelet", []
    for file in package.rglob("*.py"):
        own = depth[file.relative_to(package).parts[0].removesuffix(".py")]
        for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("corelet"):
                targets = node.module.split(".")[1:2] or [alias.name for alias in node.names]
                upward += [
                    (file.name, name)
                    for name in targets
                    if name != "__version__" and depth[name] < own
                ]
    assert not upward


def examples(page):
    """Blocks marked ``python`` or ``sh``. Those marked ``shell`` need data of one's own."""
    return re.findall(
        r"^```(python|sh)\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE
    )


@pytest.mark.parametrize(
    "page", [page for page in PAGES if examples(page)], ids=lambda page: page.name
)
def test_examples_run(page, cli, customers):
    names = {}
    for language, code in examples(page):
        if language == "python":
            exec(code, names)
        else:
            for line in code.splitlines():
                program, *arguments = shlex.split(line, comments=True)
                assert program == "corelet"
                cli(arguments)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\(([^)#:]+)[#)]", page.read_text(encoding="utf-8"))
    assert not [target for target in targets if not (page.parent / target).exists()]


@pytest.mark.parametrize(
    "name", sorted(set(corelet.__all__) - {"EncodedModel", "export", "load", "save"})
)
def test_docstring_examples_run(name):
    test = doctest.DocTestParser().get_doctest(getattr(corelet, name).__doc__, {}, name, None, 0)
    failed, attempted = doctest.DocTestRunner().run(test)
    assert attempted and not failed


def test_the_model_layer_needs_numpy_alone():
    code = "import sys, corelet.model.archive; print(*{name.split('.')[0] for name in sys.modules})"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"scipy", "sklearn", "numba", "polars"} & set(loaded)
