"""The χ² of Pantheon+ and DES against Cobaya's likelihoods, which read the same files independently."""

import numpy as np
import pytest
from cobaya import get_model
from cobaya_peer import RELEASES, Astropy, FlatWCDM, build_cobaya_input

import snutils as sn

pytestmark = [pytest.mark.download, pytest.mark.filterwarnings("ignore::snutils.CatalogueWarning")]

TOLERANCE = 0.01
COSMOLOGIES = [
    dict(zip(["Om", "Ode", "w0", "wa"], values, strict=True))
    for values in [
        (0.33, 0.67, -1, 0),
        (0.2, 0.8, -1, 0),
        (0.45, 0.55, -1, 0),
        (0.25, 0.75, -0.8, 0),
        (0.32, 0.68, -0.75, -0.9),
        (0.2, 0.4, -1, 0),
        (0.45, 0.9, -1, 0),
        (1, 0, -1, 0),
    ]
]


def compute_cobaya_delta_chi2(release, directory, theory, cosmologies):
    """Return Cobaya's χ² of `release` at each of `cosmologies`, minus the χ² at the first."""
    with get_model(
        build_cobaya_input(release, directory, theory, dict.fromkeys(theory.params, (-5, 5)))
    ) as model:
        points = [{name: values[name] for name in theory.params} for values in cosmologies]
        chi2 = np.array([-2 * model.loglike(point, return_derived=False) for point in points])
    return chi2 - chi2[0]


def compute_delta_chi2(cat, cosmologies):
    chi2 = np.array([sn.chi_squared(cat, **values) for values in cosmologies])
    return chi2 - chi2[0]


@pytest.mark.parametrize("release", RELEASES)
def test_delta_chi2_matches_cobaya(load_release, release, tmp_path):
    cat, expected = load_release(release), compute_cobaya_delta_chi2(release, tmp_path, Astropy, COSMOLOGIES)
    assert compute_delta_chi2(cat, COSMOLOGIES) == pytest.approx(expected, abs=TOLERANCE)
    # The control: the same supernovae without their correlations.
    independent = sn.load(cat.to_table(), covariance=np.diag(np.diag(cat.covariance)))
    assert np.abs(compute_delta_chi2(independent, COSMOLOGIES) - expected).max() > 100 * TOLERANCE


def test_delta_chi2_matches_cobaya_with_trapezoid_distances(load_release, tmp_path):
    flat = COSMOLOGIES[:4]
    expected = compute_cobaya_delta_chi2("pantheon+", tmp_path, FlatWCDM, flat)
    assert compute_delta_chi2(load_release("pantheon+"), flat) == pytest.approx(expected, abs=TOLERANCE)
