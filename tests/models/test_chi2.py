"""The χ² fit, against reference values and brute-force integration."""

import subprocess
import sys

import brute_force
import numpy as np
import pytest
from reference import REFERENCE, check_fit

import snutils as sn

TRUTH = sn.Truth(M0=-19.05, sigma_int=0.11)


def sample_survey(cat, survey, row_count):
    survey_rows = cat.select(survey)
    return survey_rows[np.random.default_rng(row_count).permutation(len(survey_rows))[:row_count]]


@pytest.mark.parametrize(
    ("model", "survey"),
    [
        (model, survey)
        for model in ("flat_lcdm", "lcdm", "flat_wcdm")
        for survey in REFERENCE["jla"][f"chi2_{model}"]
    ],
)
def test_jla_fit_matches_reference_values(jla, model, survey):
    fit = sn.fit_chi2(jla if survey == "all" else jla.select(survey), model)
    check_fit(fit, REFERENCE["jla"][f"chi2_{model}"][survey])
    assert fit.chi2 == pytest.approx(fit.dof, abs=0.01) and not fit.notes


def test_jla_mass_step_matches_published_values(jla):
    published = sn.load("jla", included_scatter=0, peculiar_velocity=0)
    fit = sn.fit_chi2(published, mass_step=True, sigma_int=0)
    for name, value in {"Om": 0.287, "alpha": 0.140, "beta": 3.14, "mass_step": -0.060}.items():
        assert fit.mean[name] == pytest.approx(value, abs=0.1 * fit.std[name])


@pytest.mark.parametrize(
    ("survey", "size"), [("low-z", 8), ("HST", 9), ("SDSS", 15), ("SNLS", 30), ("low-z", 30), ("SDSS", 100)]
)
def test_batch_evidence_and_scatter_match_brute_force(jla, choose_size, survey, size):
    cat = sample_survey(jla, survey, size)
    mocks = sn.simulate_many(cat, TRUTH, 500)
    results = sn.log_evidences(cat, mocks)
    assert np.isfinite(results["log_evidence"]).all()
    # The mocks with extreme results are the likeliest to be wrong.
    order = np.argsort(results["log_evidence"])
    extreme_count = choose_size(2, 4)
    typical_count = choose_size(2, 22 if size < 100 else 4)
    for i in [*order[:extreme_count], *order[-extreme_count:], *range(typical_count)]:
        mock, (log_z, sigma_int) = cat.replace(mb=mocks[i, 0], x1=mocks[i, 1], c=mocks[i, 2]), results[i]
        expected = brute_force.compute_log_evidence(mock, sigma_int, nodes=48 if size < 30 else 100)
        assert log_z == pytest.approx(expected, abs=0.01 if size >= 30 else 0.05)
        excess_chi2 = brute_force.minimise_chi2(mock, sigma_int) - (size - 4)
        assert abs(excess_chi2) < 0.01 if sigma_int > 0 else excess_chi2 < 0.01


def test_evidence_with_per_survey_scatter_matches_brute_force(jla):
    cat = jla.select("HST", "low-z")
    mocks = sn.simulate_many(cat, TRUTH, 6)
    log_evidences = sn.log_evidences(cat, mocks, sigma_int={"HST": 0.2, "low-z": 0.1})["log_evidence"]
    for (mb, x1, c), log_z in zip(mocks, log_evidences, strict=True):
        scatter = np.where(cat["survey"] == "HST", 0.2, 0.1)
        expected = brute_force.compute_log_evidence(cat.replace(mb=mb, x1=x1, c=c), scatter, nodes=100)
        assert log_z == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize(("model", "cosmology"), [("lcdm", ("Om", "Ode")), ("flat_wcdm", ("Om", "w0"))])
@pytest.mark.parametrize("survey", ["SNLS", "low-z"])
def test_evidence_with_two_cosmological_parameters_matches_brute_force(jla, model, cosmology, survey):
    fit = sn.fit_chi2(sample_survey(jla, survey, 40), model)
    expected = brute_force.compute_log_evidence(fit.catalogue, fit.sigma_int, cosmology, nodes=50)
    assert fit.log_evidence == pytest.approx(expected, abs=0.01)


def test_scatter_matches_brute_force_and_can_be_zero(jla):
    cat = sample_survey(jla, "SDSS", 40)
    assert sn.fit_chi2(cat).sigma_int == pytest.approx(brute_force.solve_sigma_int(cat), abs=1e-4)
    fit = sn.fit_chi2(cat.replace(mb_err=cat["mb_err"] + 0.3))
    assert fit.sigma_int == 0 and fit.chi2 < fit.dof


def test_changed_prior_matches_reweighted_posterior(jla):
    default_fit = sn.fit_chi2(jla)
    assert sn.fit_chi2(jla, priors={"beta": (2, 4)}).log_evidence == pytest.approx(
        default_fit.log_evidence + np.log(2), abs=0.005
    )
    for name, prior in [("Om", (0.315, 0.007)), ("M0", (-19.02, 0.01)), ("beta", (3.0, 0.05))]:
        fit = sn.fit_chi2(jla, priors={name: sn.Gaussian(*prior)}, sigma_int=default_fit.sigma_int)
        density = np.exp(-0.5 * ((default_fit.draws[name] - prior[0]) / prior[1]) ** 2) / (
            np.sqrt(2 * np.pi) * prior[1]
        )
        weights = (
            default_fit.weights * density * (default_fit.priors[name].high - default_fit.priors[name].low)
        )
        assert fit.log_evidence == pytest.approx(default_fit.log_evidence + np.log(weights.sum()), abs=0.03)
        assert fit.mean[name] == pytest.approx(
            np.average(default_fit.draws[name], weights=weights), abs=0.1 * fit.std[name]
        )


def test_samples_interval_residuals_and_summary_agree(jla):
    fit = sn.fit_chi2(jla)
    samples, (low, high) = fit.samples(20_000, seed=1), fit.interval("Om")
    assert np.mean((low < samples["Om"]) & (samples["Om"] < high)) == pytest.approx(0.683, abs=0.012)
    residuals = fit.residuals()
    assert np.sum((residuals["residual"] / residuals["mu_err"]) ** 2) == pytest.approx(736, abs=0.1)
    assert list(fit.summary()["parameter"]) == ["Om", "M0", "alpha", "beta"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": "wcdm"}, "Unknown model 'wcdm'.*flat_wcdm"),
        ({"method": "nuts"}, "Unknown method"),
        ({"priors": {"w0": (-2, 0)}}, "no parameter 'w0'"),
        ({"priors": {"Om": (1, 0)}}, "low < high"),
        ({"sigma_int": -1}, "sigma_int"),
    ],
)
def test_invalid_options_raise(jla, options, message):
    with pytest.raises(sn.CatalogueError, match=message):
        sn.fit_chi2(jla, **options)


def test_too_few_supernovae_raise(jla):
    with pytest.raises(sn.CatalogueError, match="Too few supernovae.* 7 "):
        sn.fit_chi2(jla[:7])


def test_import_omits_slow_dependencies():
    code = "import sys, snutils; sys.exit(bool({'matplotlib', 'emcee', 'scipy.stats'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.parametrize(("model", "mock_count"), [("lcdm", 200), ("flat_wcdm", 200), ("flat_w0wa", 20)])
def test_evidence_is_finite_for_mocks_of_small_survey(jla, model, mock_count):
    cat = jla.select("HST")
    results = sn.log_evidences(cat, sn.simulate_many(cat, TRUTH, mock_count), model)
    assert np.isfinite(results["log_evidence"]).all() and (results["sigma_int"] < 1).all()
