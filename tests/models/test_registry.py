"""Each method's record is complete, and no other module compares the names of methods."""

import ast
from pathlib import Path

import pytest

import snutils as sn
from snutils.analysis.consistency.runner import STATISTICS
from snutils.models.registry import METHODS, TEST_METHODS, get_test_method, get_truth_method

pytestmark = pytest.mark.filterwarnings("ignore::snutils.CatalogueWarning")

NAMES = {*METHODS, *TEST_METHODS}


@pytest.mark.parametrize("method", METHODS.values(), ids=METHODS)
def test_method_fits_and_simulates_with_its_record(jla, method):
    fit = sn.fit_likelihood(sn.likelihood(jla[::4], method=method.name))
    assert type(fit.likelihood) is method.likelihoods[0]
    assert bool(fit.best) == method.has_chi2
    assert get_truth_method(fit.truth).simulator is method.simulator
    assert set(method.statistics.values()) <= set(STATISTICS)
    assert method in (TEST_METHODS[method.test_name], get_test_method("bhm", "shared"))


def list_name_comparisons(source):
    """Return the line of each comparison in `source` that has a method's name as a literal operand."""
    return [
        node.lineno
        for node in ast.walk(ast.parse(source))
        if isinstance(node, ast.Compare)
        for operand in [node.left, *node.comparators]
        for literal in getattr(operand, "elts", [operand])
        if isinstance(literal, ast.Constant) and literal.value in NAMES
    ]


def test_no_module_compares_method_names():
    assert list_name_comparisons('method == "chi2"\nmethod in ("bhm", "x")\nmethod == "x"') == [1, 2]
    paths = Path(sn.__file__).parent.rglob("*.py")
    assert [
        (path.name, line) for path in paths for line in list_name_comparisons(path.read_text("utf-8"))
    ] == []


def test_truth_selects_the_test_of_its_method(jla):
    cat = jla[::4]
    fit = sn.fit_bhm(cat)
    for truth in fit.truth, fit, dict.fromkeys(cat.surveys, fit.truth):
        assert sn.consistency(cat, 5, truth=truth).method == "dusty"
    assert sn.consistency(cat, 5, truth=sn.fit_chi2(cat).truth).method == "chi2"
    assert sn.consistency(fit.distances, 5, truth=fit.truth).method == "chi2"
