"""Gaussian mocks, with and without selection."""

import numpy as np
import pytest
from scipy.stats import kstest

import snutils as sn
from snutils.models.linear_terms import compute_hubble_residuals
from snutils.models.simulation.gaussian import GaussianSimulator, estimate_population

TRUTH = sn.Truth(Om=0.3, M0=-19.3, alpha=0.12, beta=2.6, sigma_int=0.106)


def compute_pulls(mock, truth):
    residual, variance = compute_hubble_residuals(mock, truth.moduli(mock), truth.M0, truth.alpha, truth.beta)
    return residual / np.sqrt(variance + truth.sigma_int**2)


def test_mock_keeps_redshifts_and_errors_and_is_labelled(jla):
    mock = sn.simulate(jla, TRUTH, seed=1)
    assert "mock" in repr(mock) and "mock" not in repr(jla)
    np.testing.assert_array_equal(mock.error_matrices, jla.error_matrices)
    np.testing.assert_array_equal(mock["z"], jla["z"])
    np.testing.assert_array_equal(mock["mb"], sn.simulate(jla, TRUTH, seed=1)["mb"])
    assert (mock["mb"] != sn.simulate(jla, TRUTH, seed=2)["mb"]).all()


def test_residuals_about_the_truth_are_standard_normal(jla):
    mocks = [sn.simulate(jla, TRUTH, seed) for seed in range(20)]
    assert kstest(np.concatenate([compute_pulls(mock, TRUTH) for mock in mocks]), "norm").pvalue > 0.01
    wrong_truth = sn.Truth(**vars(TRUTH) | {"sigma_int": 0.08})
    assert kstest(np.concatenate([compute_pulls(mock, wrong_truth) for mock in mocks]), "norm").pvalue < 1e-6


def test_estimate_population_subtracts_noise(jla):
    rng, cat = np.random.default_rng(0), jla[np.tile(np.arange(740), 20)]
    noisy = cat.replace(c=rng.normal(0.02, 0.03, len(cat)) + cat["c_err"] * rng.normal(size=len(cat)))
    assert estimate_population(noisy, "c") == pytest.approx((0.02, 0.03), abs=0.001)
    assert noisy["c"].std() > 0.04


def test_default_scatter_gives_each_survey_chi2_of_n(jla):
    best = sn.fit_chi2(jla).best
    for survey, sigma_int in GaussianSimulator(jla, sn.Truth(**best)).sigma_int.items():
        chi2 = (compute_pulls(jla.select(survey), sn.Truth(**best, sigma_int=sigma_int)) ** 2).sum()
        assert chi2 == pytest.approx(jla.sizes[survey])


def test_invalid_truth_raises(jla):
    with pytest.raises(sn.CatalogueError, match="one truth for each"):
        sn.simulate(jla, {"SNLS": TRUTH})
    with pytest.raises(sn.CatalogueError, match="big bang"):
        sn.simulate(jla, sn.Truth(Om=0.05, Ode=1.9))


def test_selection_matches_rejection_sampling(jla):
    cat, rng = jla.select("SNLS"), np.random.default_rng(0)
    far = cat["z"].argmax()
    selection = sn.Selection({"SNLS": 24.9}, width=0.2, corrected=False)
    selected = sn.simulate_many(cat, TRUTH, 4000, seed=1, selection=selection)[..., far]
    unselected = sn.simulate_many(cat, TRUTH, 10_000, seed=2)[..., far]
    detected = unselected[unselected[:, 0] + 0.2 * rng.normal(size=10_000) < 24.9]
    assert all(kstest(selected[:, axis], detected[:, axis]).pvalue > 0.01 for axis in range(3))
    assert kstest(selected[:, 2], unselected[:, 2]).pvalue < 1e-6


@pytest.mark.parametrize("corrected", [True, False])
def test_selected_mocks_are_bluer_and_correction_removes_bias(jla, corrected):
    cat, truth = jla.select("SNLS"), sn.Truth(M0=-19.0, sigma_int=0.08, colour_scatter=0.025)
    mb, x1, c = sn.simulate_many(cat, truth, 1000, selection=sn.Selection(corrected=corrected)).mean(axis=0)
    far, bias = cat["z"] > 0.85, mb + truth.alpha * x1 - truth.beta * c - truth.M0 - truth.moduli(cat)
    assert c[far].mean() < c[cat["z"] < 0.5].mean() - 0.015
    assert abs(bias[far].mean()) < 0.005 if corrected else bias[far].mean() < -0.015
