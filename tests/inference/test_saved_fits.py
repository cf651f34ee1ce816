"""A saved fit is an ordinary `Fit` without its data."""

import os
from pathlib import Path

import numpy as np
import pytest

import snutils as sn


@pytest.fixture(scope="module")
def saved_fit(jla, tmp_path_factory):
    path = tmp_path_factory.mktemp("saved") / "fit.fits"
    sn.fit_bhm(jla[::4]).write(path)
    return sn.read_fit(path)


@pytest.mark.parametrize(
    "attribute", ["population", "latent", "distances", "outliers", "truth", "likelihood"]
)
def test_attribute_that_needs_data_names_the_remedy(saved_fit, attribute):
    assert type(saved_fit) is sn.Fit
    with pytest.raises(sn.CatalogueError, match="Fit the catalogue again"):
        getattr(saved_fit, attribute)


def test_format_1_file_loads_and_round_trips(tmp_path):
    path = Path(os.environ.get("SNUTILS_DATA", "."), "..", "stored", "2", "fit.fits")
    if not path.exists():
        pytest.skip("needs the directory stored/2 beside SNUTILS_DATA")
    fit = sn.read_fit(path)
    assert fit.names == list(fit.priors)
    for name in fit.names:
        assert fit.mean[name] == pytest.approx(np.average(fit.draws[name], weights=fit.weights), rel=1e-12)
    fit.write(tmp_path / "copy.fits")
    assert repr(sn.read_fit(tmp_path / "copy.fits")) == repr(fit)
