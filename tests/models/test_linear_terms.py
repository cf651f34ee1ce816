"""A linear term that shifts the measured mb, x1 and c is the same as moving the data, in every likelihood."""

import numpy as np
import pytest

import snutils as sn
from snutils.inference.gram import profile_M0
from snutils.models.gram_form import FIRST_DATASET
from snutils.models.linear_terms import LinearTerm
from snutils.models.registry import METHODS

pytestmark = pytest.mark.filterwarnings("ignore::snutils.CatalogueWarning")


def get_weights(cat):
    return {"mb": 0.2 * cat["z"], "x1": 0.5 * (cat["survey"] == "SDSS"), "c": 0.1 * cat["z"] ** 2}


def shift_data(cat, amount):
    return cat.replace(
        **{column: cat[column] + amount * weights for column, weights in get_weights(cat).items()}
    )


def build_likelihood_with_shift(method, cat, **options):
    class ShiftedLikelihood(METHODS[method].likelihoods[0]):
        def build_terms(self):
            return super().build_terms() | {"shift": LinearTerm(get_weights(cat), sn.Prior(-3, 3))}

    return ShiftedLikelihood(cat, sn.Specification(method, **options))


@pytest.mark.parametrize("method", METHODS)
def test_linear_term_equals_shifting_data(jla, method):
    # Too few rows for the dusty model to infer cuts, and no magnitude limit: neither would move with the data.
    cat = jla[::40].replace(mb_correction=np.full(19, np.nan))
    shifted = build_likelihood_with_shift(method, shift_data(cat, 0.7))
    unshifted = METHODS[method].likelihoods[0](cat, sn.Specification(method))
    values = dict(zip(unshifted.priors, unshifted.get_start_point(list(unshifted.priors)), strict=True))
    assert shifted(**values, shift=0.7) == pytest.approx(unshifted(**values), abs=1e-3)
    assert shifted(**values, shift=0) != pytest.approx(unshifted(**values), abs=0.1)


@pytest.mark.parametrize("method", ["chi2", "shared", "drifting"])
def test_gram_matrices_match_log_likelihood_with_shifts_and_slopes(jla, method):
    likelihood = build_likelihood_with_shift(
        method, jla[::5], per_survey="beta", redshift_slope="alpha", priors={"Om": 0.3, "M0": -19.0}
    )
    nuisance = likelihood.nuisance
    start = likelihood.get_start_point(nuisance.names)
    points = start + np.random.default_rng(0).uniform(0, 0.3, (6, len(start)))
    grams = likelihood.compute_grams(points[None], FIRST_DATASET, likelihood.distances.prior_basis)[0]
    coefficients = likelihood.distances.compute_coefficients(np.empty((1, 0)))
    chi2, _, _ = profile_M0(grams, coefficients[None], likelihood.M0_prior)
    expected = -2 * likelihood(**dict(zip(nuisance.names, points.T, strict=True)))
    np.testing.assert_allclose(chi2[:, 0], expected, atol=0.05)


@pytest.mark.parametrize("method", ["chi2", "shared", "dusty"])
def test_injected_shift_is_recovered(jla, method):
    mock = sn.simulate(jla, sn.Truth(M0=-19.0, sigma_int=0.1))
    before, after = (
        sn.fit_likelihood(build_likelihood_with_shift(method, shift_data(mock, amount), priors={"Om": 0.3}))
        for amount in (0, 1)
    )
    assert after.mean["shift"] - before.mean["shift"] == pytest.approx(1, abs=after.std["shift"])
    assert after.std["shift"] < 1 / 3
