"""The code examples in book/export.md."""

import contextlib
import json
import re
import warnings
from pathlib import Path
from types import SimpleNamespace

import pytest
from astropy.table import Table

import snutils as sn

PAGE = (Path(__file__).parents[2] / "book" / "export.md").read_text(encoding="utf-8")


@pytest.fixture(scope="module")
def namespace(tmp_path_factory):
    """Execute the page's code blocks, and return their variables and `output_directory`."""
    variables = {"output_directory": tmp_path_factory.mktemp("examples")}
    with (
        contextlib.chdir(variables["output_directory"]),
        warnings.catch_warnings(action="ignore", category=sn.CatalogueWarning),
    ):
        for block in re.findall(r"^```python\n(.*?)^```", PAGE, re.DOTALL | re.MULTILINE):
            exec(block, variables)
    sn.plot.close(variables["plotter"].fig)
    return SimpleNamespace(**variables)


def assert_same_posterior(fit, get_mean, get_std, tolerance):
    """Assert that `get_mean` and `get_std` match `fit` within `tolerance` standard deviations."""
    for name in fit.names:
        assert get_mean(name) == pytest.approx(fit.mean[name], abs=tolerance * fit.std[name]), name
        assert get_std(name) == pytest.approx(fit.std[name], rel=tolerance), name


def test_saved_file_matches_documented_format(namespace):
    assert namespace.saved.mean == namespace.fit.mean
    table = Table.read(namespace.output_directory / "fit.fits")
    assert table.colnames == [*namespace.fit.names, "weight"]
    assert table["weight"] @ table["w0"] == pytest.approx(namespace.fit.mean["w0"])
    assert not [key for key in json.loads(table.meta["SNUTILS"]) if f"`{key}`" not in PAGE]


def test_latex_cut_and_blinding_examples_take_effect(namespace):
    assert rf"{namespace.fit.mean['w0']:.3f} \pm {namespace.fit.std['w0']:.3f}" in namespace.parameters
    assert all(survey in namespace.pairs and survey in namespace.offsets for survey in namespace.cat.surveys)
    assert namespace.cat["z"].min() < 0.02 < namespace.cut["z"].min()
    Om_shift = (
        sn.fit_chi2(sn.load(namespace.output_directory / "blind.ecsv")).mean["Om"]
        - sn.fit_chi2(namespace.cat).mean["Om"]
    )
    assert abs(Om_shift) > 0.02


def test_getdist_samples_match_fit(namespace):
    assert_same_posterior(namespace.fit, namespace.samples.mean, namespace.samples.std, 1e-6)
    assert (namespace.output_directory / "triangle.pdf").read_bytes().startswith(b"%PDF")


def test_arviz_summary_matches_fit(namespace):
    assert_same_posterior(
        namespace.fit, namespace.summary["mean"].get, namespace.summary["sd"].get, 4 / 4000**0.5
    )


def test_cobaya_chain_matches_fit(namespace):
    ess = min(namespace.chain.getEffectiveSamples(axis) for axis in range(len(namespace.names)))
    assert ess > 100
    assert_same_posterior(namespace.fit, namespace.chain.mean, namespace.chain.std, 4 / ess**0.5)
