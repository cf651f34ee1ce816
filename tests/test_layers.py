"""Imports follow the layers and have no cycle, and each outside library stays in the package that needs it."""

import ast
from graphlib import CycleError, TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

import pytest

import snutils

ROOT = Path(snutils.__file__).parent
SOURCES = {path.relative_to(ROOT): path.read_text(encoding="utf-8") for path in ROOT.rglob("*.py")}

#: Each layer imports only itself and those before it.
LAYERS = [
    "errors", "priors", "_utils", "cosmology", "catalogue", "models", "inference", "analysis", "__init__",
    "plot", "lightcurves", "notebook", "report", "explorer",
]  # fmt: skip

#: The only layers that may import each of these libraries.
LIBRARY_LAYERS = {
    "numba": ["_utils"],
    "matplotlib": ["plot", "notebook", "explorer"],
    "sncosmo": ["lightcurves"],
    "papermill": ["report"],
}


def get_module_name(path):
    return ".".join(["snutils", *path.with_suffix("").parts]).removesuffix(".__init__")


MODULES = set(map(get_module_name, SOURCES))


def list_imports(path, source):
    """Yield each module that `source` imports, also inside a function or for type checking."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name(
                "." * node.level + (node.module or ""), ".".join(["snutils", *path.parts[:-1]])
            )
            for alias in node.names:
                yield f"{module}.{alias.name}" if f"{module}.{alias.name}" in MODULES else module


def list_violations(path, source):
    layer = path.parts[0].removesuffix(".py")
    for module in list_imports(path, source):
        library, imported_layer, *_ = [*module.split("."), "__init__"]
        if library == "snutils":
            is_allowed = LAYERS.index(imported_layer) <= LAYERS.index(layer)
        else:
            is_allowed = layer in LIBRARY_LAYERS.get(library, LAYERS)
        if not is_allowed:
            yield f"{path} imports {module}"


def sort_modules(sources):
    graph = {get_module_name(path): set(list_imports(path, source)) for path, source in sources.items()}
    return list(TopologicalSorter(graph).static_order())


def test_imports_follow_the_layers():
    assert {path.parts[0].removesuffix(".py") for path in SOURCES} == set(LAYERS)
    assert [
        violation for path, source in SOURCES.items() for violation in list_violations(path, source)
    ] == []


@pytest.mark.parametrize(
    "source",
    [
        "from ..inference.grid import build_grid",
        "def f():\n from .. import load",
        "from ..analysis import tension",
        "import snutils",
        "import matplotlib",
    ],
)
def test_import_from_a_later_layer_is_detected(source):
    assert list(list_violations(Path("models/new.py"), source))


def test_imports_have_no_cycle():
    order = sort_modules(SOURCES)
    assert order.index("snutils.models.base") < order.index("snutils.inference.fitting")


def test_import_cycle_is_detected():
    path = Path("models/base.py")
    with pytest.raises(CycleError):
        sort_modules(SOURCES | {path: SOURCES[path] + "if TYPE_CHECKING:\n from .chi2 import Chi2Likelihood"})
