"""The Gaussian hierarchical model, against reference values, a dense Gaussian, dynesty and mocks."""

from concurrent.futures import ThreadPoolExecutor

import brute_force
import dynesty
import numpy as np
import pytest
from matplotlib import pyplot as plt
from reference import REFERENCE, check_fit
from scipy.linalg import block_diag
from scipy.special import ndtri
from scipy.stats import binomtest, kstest, multivariate_normal, norm

import snutils as sn
from snutils.models.hierarchical import DriftingLikelihood
from snutils.models.latent import build_latent_tables

pytestmark = pytest.mark.filterwarnings("ignore::snutils.CatalogueWarning")

PARAMETERS = REFERENCE["jla"]["bhm_log_likelihood"]["at"]
POPULATIONS = ["shared", "drifting"]
TRUTH = sn.Truth(Om=0.3, M0=-19.05, alpha=0.14, beta=3.1, sigma_int=0.11)
WIDTHS = {"sigma_int": 0.1, "Rx": 0.9, "Rc": 0.07}
STANDARD_PARAMETERS = {"Om": 0.3, "M0": -19.0, "alpha": 0.13, "beta": 3.0}


def list_reference_cases(release):
    return [
        pytest.param(release, key, survey, marks=[pytest.mark.download] if release != "jla" else [])
        for key, fits in REFERENCE[release].items()
        if key.startswith(("bhm_shared", "bhm_drifting")) or release == "snls3"
        for survey in fits
    ]


@pytest.mark.parametrize(
    ("release", "key", "survey"), list_reference_cases("jla") + list_reference_cases("snls3")
)
def test_fit_matches_reference_values(load_release, release, key, survey):
    cat = load_release(release) if survey == "all" else load_release(release).select(survey)
    method, rest = key.split("_", 1)
    fit = sn.fit_chi2(cat, rest) if method == "chi2" else sn.fit_bhm(cat, *rest.split("_", 1)[::-1])
    check_fit(fit, REFERENCE[release][key][survey])


@pytest.mark.parametrize("population", POPULATIONS)
def test_log_likelihood_matches_reference_value(jla, population):
    expected = REFERENCE["jla"]["bhm_log_likelihood"][population]
    assert sn.bhm_log_likelihood(jla, PARAMETERS, population) == pytest.approx(expected, abs=0.01)


def build_dense_gaussian(cat, population, M0_std):
    """Return the 3N data of `cat`, and the latent, latent-data and data covariances under `population`."""
    A = np.kron(np.eye(len(cat)), [[1, -PARAMETERS["alpha"], PARAMETERS["beta"]], [0, 1, 0], [0, 0, 1]])
    population_covariance = np.ones((len(cat), len(cat)))
    if population == "drifting":
        is_same_survey = cat["survey"][:, None] == cat["survey"]
        drift = cat["z"] - is_same_survey @ cat["z"] / is_same_survey.sum(axis=1)
        population_covariance = is_same_survey * (1 + np.outer(drift, drift))
    latent_covariance = np.kron(
        np.eye(len(cat)), np.diag([PARAMETERS["sigma_int"], PARAMETERS["Rx"], PARAMETERS["Rc"]]) ** 2
    )
    latent_covariance += np.kron(population_covariance, np.diag([0, 1, 1])) + np.kron(
        np.ones_like(population_covariance), np.diag([M0_std**2, 0, 0])
    )
    noise = block_diag(*cat.error_matrices) + np.kron(np.diag(cat.redshift_variance), np.diag([1, 0, 0]))
    data = np.column_stack(
        [cat["mb"] - brute_force.compute_moduli(cat, PARAMETERS["Om"])[0], cat["x1"], cat["c"]]
    ).ravel()
    return data, latent_covariance, latent_covariance @ A.T, A @ latent_covariance @ A.T + noise


@pytest.mark.parametrize("population", POPULATIONS)
def test_marginal_likelihood_matches_dense_gaussian(jla, population):
    cat = jla[::12]
    data, _, _, covariance = build_dense_gaussian(cat, population, M0_std=2)
    expected = multivariate_normal(np.tile([-19.3, 0, 0], len(cat)), covariance).logpdf(data)
    assert sn.bhm_log_likelihood(cat, PARAMETERS, population) == pytest.approx(expected, abs=1e-8)


@pytest.mark.parametrize("population", POPULATIONS)
def test_likelihood_and_latent_values_match_dense_gaussian(jla, population):
    cat = jla[::12]
    likelihood = sn.likelihood(cat, method=population)
    values = {name: np.array([value]) for name, value in (PARAMETERS | {"M0": -19.0}).items()}
    data, latent_covariance, cross, covariance = build_dense_gaussian(cat, population, M0_std=0)
    centre = np.tile([-19.0, 0, 0], len(cat))
    assert likelihood.log_likelihood(values) == pytest.approx(
        multivariate_normal(centre, covariance).logpdf(data)
    )
    gain = cross @ np.linalg.inv(covariance)
    _, latent = build_latent_tables(likelihood, values)
    for suffix, expected in {
        "": centre + gain @ (data - centre),
        "_err": np.diag(latent_covariance - gain @ cross.T) ** 0.5,
    }.items():
        actual = np.column_stack([latent[name + suffix] for name in ("M", "x1", "c")])
        np.testing.assert_allclose(actual.ravel(), expected, atol=1e-6)


def test_each_side_of_pair_has_separate_widths(jla):
    cat = jla.select("SNLS", "SDSS")[::6]
    pair = DriftingLikelihood(cat, sn.Specification("drifting"), sides=(cat["survey"] == "SDSS").astype(int))
    snls_log_likelihood = sn.likelihood(cat.select("SNLS"), method="drifting")(
        **STANDARD_PARAMETERS, **WIDTHS
    )
    sdss_likelihood = sn.likelihood(cat.select("SDSS"), method="drifting")
    wider = {name: 1.5 * value for name, value in WIDTHS.items()}
    pair_widths = {
        f"{name}_{side}": widths[name] for side, widths in enumerate([WIDTHS, wider]) for name in WIDTHS
    }
    assert pair(**STANDARD_PARAMETERS, **pair_widths) == pytest.approx(
        snls_log_likelihood + sdss_likelihood(**STANDARD_PARAMETERS, **wider), abs=0.01
    )
    assert pair(**STANDARD_PARAMETERS, **pair_widths) != pytest.approx(
        snls_log_likelihood + sdss_likelihood(**STANDARD_PARAMETERS, **WIDTHS), abs=1
    )


@pytest.mark.parametrize("name", WIDTHS)
def test_gaussian_prior_multiplies_log_uniform_prior(jla, name):
    cat = jla[::30]
    gaussian = norm(WIDTHS[name], WIDTHS[name] / 2)
    default_fit = sn.fit_bhm(cat, population="shared")
    fit = sn.fit_bhm(cat, population="shared", priors={name: sn.Gaussian(gaussian.mean(), gaussian.std())})
    x = default_fit.draws[name]
    weights = default_fit.weights * gaussian.pdf(x)
    prior = default_fit.priors[name]
    mass = gaussian.pdf(np.geomspace(prior.low, prior.high, 100_000)).mean()
    assert fit.log_evidence == pytest.approx(
        default_fit.log_evidence + np.log(weights.sum() / mass), abs=0.05
    )
    assert fit.mean[name] == pytest.approx(np.average(x, weights=weights), abs=0.07 * fit.std[name])
    # A Gaussian alone would weigh each draw by a further factor x.
    assert fit.mean[name] != pytest.approx(np.average(x, weights=weights * x), abs=0.07 * fit.std[name])


def test_population_parameters_are_recovered(jla):
    rng, cat = np.random.default_rng(0), jla.select("SNLS")
    c = 0.02 - 0.2 * (cat["z"] - cat["z"].mean()) + np.hypot(0.05, cat["c_err"]) * rng.normal(size=len(cat))
    (row,) = sn.fit_bhm(
        cat.replace(c=c, mb=cat["mb"] + 3.1 * (c - cat["c"])), population="drifting"
    ).population
    assert abs(row["c_mean"] - 0.02) < 3 * row["c_mean_err"] < 0.02
    assert abs(row["c_slope"] + 0.2) < 3 * row["c_slope_err"] < 0.1
    with pytest.raises(sn.CatalogueError, match="fit_bhm"):
        _ = sn.fit_chi2(cat).population


def test_evidence_matches_dynesty(jla, choose_size):
    live_point_count = choose_size(50, 250)
    cat = jla[::25]

    def transform_prior(u):
        return np.array(
            [
                u[0],
                u[1],
                1 + 4 * u[2],
                1e-3 ** u[3],
                10 * 1e-4 ** u[4],
                1e-3 ** u[5],
                -19.3 + 2 * ndtri(u[6]),
            ]
        )

    likelihood = sn.likelihood(cat, method="shared")
    sampler = dynesty.NestedSampler(
        lambda x: likelihood.log_likelihood(dict(zip([*PARAMETERS, "M0"], x[:, None], strict=True)))[0],
        transform_prior,
        7,
        nlive=live_point_count,
        rstate=np.random.default_rng(0),
        bootstrap=0,
    )
    sampler.run_nested(print_progress=False)
    error = sampler.results.logzerr[-1]
    assert error < 0.4 * (250 / live_point_count) ** 0.5
    assert sn.fit_bhm(cat, population="shared").log_evidence == pytest.approx(
        sampler.results.logz[-1], abs=2 * error
    )


def test_low_effective_sample_size_raises(jla, monkeypatch):
    monkeypatch.setattr("snutils.inference.sampling.MAX_DRAWS", 4096)
    with pytest.raises(sn.ConvergenceError, match="effective sample size"):
        sn.fit_bhm(jla.select("HST"), population="drifting")


def test_coverage_is_nominal_on_mocks(jla, choose_size):
    mock_count = choose_size(80, 200)
    study = sn.compare(jla[::2], TRUTH, mock_count, model="flat_lcdm", methods=["drifting"], progress=False)
    for row in study.table:
        for level, coverage in {0.683: row["coverage_68"], 0.954: row["coverage_95"]}.items():
            assert binomtest(round(mock_count * coverage), mock_count, level).pvalue > 0.002, row


def test_uncorrected_selection_reduces_coverage(jla, choose_size):
    selection = sn.Selection({"SNLS": 23.0}, corrected=False)
    study = sn.compare(jla, TRUTH, choose_size(6, 12), model="flat_lcdm", selection=selection, progress=False)
    coverage = dict(study.table[study.table["parameter"] == "Om"].iterrows("method", "coverage_95"))
    assert coverage.pop("dusty") > 0.6 > max(coverage.values())
    a, b = (study.estimates[method]["Om"] for method in ("shared", "chi2"))
    np.testing.assert_allclose(study.tau()["Om"], (abs(a - 0.3) - abs(b - 0.3)) / 0.3)


def test_compare_accepts_per_survey_truths_in_w0wa(jla):
    cat = jla.select("SNLS", "low-z")[::4]
    truths = {"SNLS": sn.Truth(beta=2.6, sigma_int=0.1), "low-z": sn.Truth(beta=3.4, sigma_int=0.1)}
    with ThreadPoolExecutor(1) as executor:
        study = sn.compare(cat, truths, 2, model="flat_w0wa", methods=["chi2", "shared"], executor=executor)
    assert study.truth_values["beta"] == pytest.approx(np.where(cat["survey"] == "SNLS", 2.6, 3.4).mean())
    assert "wa" in study.difference() and "wa" not in study.tau()
    plt.close(sn.plot.method_histograms(study))


def test_log_r_matches_gaussian_overlap(jla):
    cat = jla.select("SNLS", "low-z")
    result = sn.consistency(cat, method="bhm")
    assert result.n_sims == 0 and result.table["calibration"][0] == "chi-squared"
    # Both posteriors are nearly Gaussian in the shared parameters, so R is their overlap over the prior's density.
    shared = ["Om", "M0", "alpha", "beta"]
    (mean_a, cov_a), (mean_b, cov_b) = (
        (
            np.array([fit.mean[n] for n in shared]),
            np.cov([fit.draws[n] for n in shared], aweights=fit.weights),
        )
        for fit in result.fits.values()
    )
    prior = norm.pdf(mean_a[1], -19.3, 2) / 4
    overlap = multivariate_normal(mean_a, cov_a + cov_b).logpdf(mean_b)
    assert result.table["log_r"][0] == pytest.approx(overlap - np.log(prior), abs=0.3)
    assert 3 < result.table["d"][0] < 4.5


def test_suspiciousness_is_calibrated_and_detects_beta_shift(jla, choose_size):
    null_count, mock_count = choose_size((60, 60), (400, 300))
    cat = jla.select("SNLS", "low-z", "HST")
    result = sn.consistency(cat, null_count, method="bhm", truth=TRUTH, progress=False)
    assert list(result.table["calibration"]) == ["mocks", "chi-squared", "mocks"]
    p = result.p_of(sn.simulate_many(cat, TRUTH, mock_count, seed=1))
    # The variance of a rate is proportional to 1 / null_count + 1 / mock_count. Column 1 uses no null mocks.
    max_rate = 0.05 + 0.04 * ((1 / null_count + 1 / mock_count) / (1 / 400 + 1 / 300)) ** 0.5
    assert (np.mean(p <= 0.05, axis=0) <= max_rate).all()
    assert kstest(p[:, 1], "uniform").statistic < 0.12 * (300 / mock_count) ** 0.5
    truths = dict.fromkeys(cat.surveys, TRUTH) | {"low-z": sn.Truth(**vars(TRUTH) | {"beta": 4.1})}
    assert np.mean(result.p_of(sn.simulate_many(cat, truths, 40))[:, 1] <= 0.05) > 0.7


def test_invalid_options_raise(jla):
    with pytest.raises(sn.CatalogueError, match="Unknown population"):
        sn.fit_bhm(jla, population="both")
    with pytest.raises(sn.CatalogueError, match="Unknown method"):
        sn.consistency(jla, method="emcee")
    with pytest.raises(sn.CatalogueError, match="check Rc"):
        sn.bhm_log_likelihood(jla, {name: value for name, value in PARAMETERS.items() if name != "Rc"})
