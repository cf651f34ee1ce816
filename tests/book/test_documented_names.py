"""The book documents every exported name, and every name of snutils that a notebook imports or uses."""

import ast
import pkgutil
import re
from inspect import getdoc, isclass, isfunction
from pathlib import Path

import nbformat
import pytest

import snutils as sn

ROOT = Path(__file__).parents[2]
NOTEBOOKS = sorted((ROOT / "notebooks").glob("*.ipynb"))

# autodoc cannot read the comment of a re-exported constant, so constants use the directive py:data.
DIRECTIVE_PATTERN = re.compile(r"(?m)^\.\. (auto\w+|py:data):: ([\w.]+).*((?:\n +:.*)*)")


def list_documented_names(page_text):
    """Yield the qualified name of each object that a directive in `page_text` documents."""
    current_module = "snutils"
    for directive, name, options in DIRECTIVE_PATTERN.findall(page_text):
        if directive != "automodule":
            yield name if name.startswith("snutils.") else f"{current_module}.{name}"
            continue
        current_module = name
        module = pkgutil.resolve_name(name)
        excluded = re.findall(r"\w+", "".join(re.findall(r":exclude-members:(.*)", options)))
        for member_name in module.__all__ if ":members:" in options else []:
            member = getattr(module, member_name)
            if member_name not in excluded and (isfunction(member) or isclass(member)) and getdoc(member):
                yield f"{name}.{member_name}"


def list_used_names(source):
    """Return the qualified names that the code `source` imports from snutils, or reads from one of its modules."""
    nodes = list(ast.walk(ast.parse(source)))
    bindings = {}
    for node in nodes:
        if isinstance(node, ast.Import):
            for alias in node.names:
                package = alias.name.partition(".")[0]
                bindings[alias.asname or package] = alias.name if alias.asname else package
        elif isinstance(node, ast.ImportFrom):
            bindings |= {alias.asname or alias.name: f"{node.module}.{alias.name}" for alias in node.names}
    bindings = {name: target for name, target in bindings.items() if target.partition(".")[0] == "snutils"}

    names = set(bindings.values())
    for node in nodes:
        if isinstance(node, ast.Attribute) and re.fullmatch(r"[\w.]+", expression := ast.unparse(node.value)):
            variable, *attributes = expression.split(".")
            if variable in bindings and is_module(parent := ".".join([bindings[variable], *attributes])):
                names.add(f"{parent}.{node.attr}")
    return {name for name in names if not is_module(name) and not name.endswith("__")}


def is_module(name):
    """Return whether the qualified `name` is a module, without importing it: it may need an optional library."""
    path = Path(sn.__file__).parent.joinpath(*name.split(".")[1:])
    return path.is_dir() or path.with_suffix(".py").is_file()


@pytest.fixture(scope="module")
def documented_names():
    pages = [path.read_text(encoding="utf-8") for path in ROOT.glob("book/*.md")]
    return {name for page_text in pages for name in list_documented_names(page_text)}


def test_exported_names_are_in_api_reference():
    page_text = (ROOT / "book" / "api.md").read_text(encoding="utf-8")
    exported = {f"{module.__name__}.{name}" for module in (sn, sn.plot) for name in module.__all__}
    assert exported - set(list_documented_names(page_text)) == {"snutils.plot.close"}  # matplotlib's function


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_notebook_uses_only_documented_names(path, documented_names):
    cells = nbformat.read(path, as_version=4).cells
    used_names = list_used_names("\n".join(cell.source for cell in cells if cell.cell_type == "code"))
    assert used_names
    assert used_names - documented_names == set()


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("from snutils.plot.style import GREY", "snutils.plot.style.GREY"),
        ("from snutils.notebook import say, display as show", "snutils.notebook.display"),
        ("import snutils as sn; sn.load; sn.version", "snutils.version"),
        ("import snutils as sn; sn.plot.Regions.of; sn.plot.close()", "snutils.plot.close"),
        ("import snutils; f'{snutils.errors.format_list([])}'", "snutils.errors.format_list"),
        (
            "from snutils import lightcurves; lightcurves.fit; lightcurves.absent",
            "snutils.lightcurves.absent",
        ),
    ],
)
def test_undocumented_name_is_detected(source, expected, documented_names):
    assert list_used_names(source) - documented_names == {expected}
