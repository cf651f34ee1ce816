"""The consistency test's p-values, power, reproducibility and errors."""

from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import replace
from multiprocessing import get_context

import numpy as np
import pytest
from reference import REFERENCE, check_pairs
from scipy.stats import binomtest, kstest

import snutils as sn
from snutils.analysis.consistency.calibration import compute_p_values, get_verdict

TRUTH = sn.Truth(Om=0.3, M0=-19.3, alpha=0.12, beta=2.6, sigma_int=0.106)


def run_mock_tests(build_mock, mock_count):
    """Test `build_mock(seed)` for `mock_count` seeds. Return the first table, every p, and each least p_adjusted."""
    tables = [
        sn.consistency(build_mock(seed), method="chi2", n_sims=99, seed=10_000 + seed, progress=False).table
        for seed in range(mock_count)
    ]
    return (
        tables[0],
        np.array([table["p"] for table in tables]),
        [table["p_adjusted"].min() for table in tables],
    )


def compute_uniformity_p(p):
    """Return the p-value of a KS test for uniform `p`, after dithering its steps of 0.01."""
    return kstest(p - np.random.default_rng(0).random(len(p)) / 100, "uniform").pvalue


def test_jla_is_consistent(jla, choose_size):
    mock_count = choose_size(1500, 4000)
    test = sn.consistency(jla, method="chi2", n_sims=mock_count, progress=False)
    check_pairs(test, REFERENCE["jla"]["pairs"])
    assert (test.table["p"] > 0.10).all() and test.verdict == "no presumption"
    assert test.null.shape == (mock_count, 6) and np.isfinite(test.null).all()
    assert len(np.unique(test.null)) == test.null.size


def test_p_is_calibrated(jla, choose_size):
    mock_count = choose_size(30, 300)
    max_rate = 0.05 + 0.03 * (300 / mock_count) ** 0.5  # 2.4 binomial standard errors above 0.05.
    table, p, adjusted = run_mock_tests(lambda seed: sn.simulate(jla, TRUTH, seed), mock_count)
    for row, column in zip(table, p.T, strict=True):
        if "HST" in (row["survey_a"], row["survey_b"]):
            assert np.mean(column <= 0.05) <= max_rate
        else:
            assert compute_uniformity_p(column) > 0.01
    assert np.mean(np.array(adjusted) <= 0.05) <= max_rate


@pytest.mark.filterwarnings("ignore:.*piles up")
def test_p_is_not_uniform_with_underestimated_errors(jla, choose_size):
    cat = jla.select("SNLS", "low-z")
    noisier = cat.replace(c_err=cat["c_err"] * np.where(cat["survey"] == "SNLS", 2, 1))
    _, p, _ = run_mock_tests(
        lambda seed: sn.simulate(noisier, TRUTH, seed).replace(c_err=cat["c_err"]), choose_size(25, 40)
    )
    assert compute_uniformity_p(p[:, 0]) < 1e-4


def test_beta_shift_of_one_is_detected(jla, choose_size):
    mock_count = choose_size(20, 150)
    cat, truths = jla.select("SNLS", "low-z"), {"SNLS": TRUTH, "low-z": replace(TRUTH, beta=TRUTH.beta + 1)}
    _, p, _ = run_mock_tests(lambda seed: sn.simulate(cat, truths, seed), mock_count)
    # The limit is 0.85 for 150 mocks, less 3 times the increase in the binomial standard error.
    assert np.mean(p <= 0.05) >= 0.85 - 3 * (0.85 * 0.15) ** 0.5 * (mock_count**-0.5 - 150**-0.5)


def test_offset_in_small_survey_is_detected(jla):
    test = sn.consistency(jla, 500, truth=TRUTH, progress=False)
    with_hst = (test.table["survey_a"] == "HST") | (test.table["survey_b"] == "HST")

    def compute_rejection_rate(shift):
        truths = dict.fromkeys(jla.surveys, TRUTH) | {"HST": replace(TRUTH, M0=TRUTH.M0 + shift)}
        return np.mean(test.p_of(sn.simulate_many(jla, truths, 100, seed=1)) <= 0.05, axis=0)[with_hst]

    # Alone, the nearby survey leaves Om free, which can absorb 0.6 mag at HST's redshifts. So the shift is larger.
    assert with_hst.sum() == 3 and (compute_rejection_rate(1.2) > 0.8).all()
    assert (compute_rejection_rate(0) < 0.15).all()


def test_null_is_independent_of_executor(jla, choose_size):
    mock_count = choose_size(1100, 2100)  # More than one batch.
    cat = jla.select("SNLS", "HST")
    expected = sn.consistency(cat, mock_count, method="chi2", seed=3, progress=False).null
    for executor in ThreadPoolExecutor(1), ProcessPoolExecutor(choose_size(1, 2), get_context("spawn")):
        with executor:
            np.testing.assert_array_equal(
                sn.consistency(cat, mock_count, 3, method="chi2", executor=executor, progress=False).null,
                expected,
            )
    assert not np.isin(sn.consistency(cat, 50, method="chi2", seed=4).null, expected).any()


@pytest.mark.parametrize("model", ["lcdm", "flat_wcdm"])
def test_log_ratio_matches_evidences_in_other_cosmologies(jla, model):
    cat = jla.select("SNLS", "low-z")
    test = sn.consistency(cat, 200, method="chi2", model=model, progress=False)
    separate_fits = test.fits.values()
    scatter = {survey: fit.sigma_int for survey, fit in test.fits.items()}
    joint = sn.log_evidences(cat, np.array([[cat["mb"], cat["x1"], cat["c"]]]), model, sigma_int=scatter)
    assert test.table["log_r"][0] == pytest.approx(
        joint[0][0] - sum(fit.log_evidence for fit in separate_fits), abs=0.005
    )


def test_p_values_match_binomial_interval_and_sidak_adjustment():
    null = np.random.default_rng(0).normal(size=(9999, 5))
    columns = compute_p_values(np.array([-2.0, 0, 0, -9, 9]), null)
    for column, below in enumerate((null < [-2, 0, 0, -9, 9]).sum(axis=0)):
        assert columns["p"][column] == (1 + below) / 10_000
        interval = binomtest(int(below), 9999).proportion_ci(0.95, method="exact")
        assert (columns["p_low"][column], columns["p_high"][column]) == pytest.approx(tuple(interval))
    # Independent pairs have Šidák's adjustment, and copies of one pair have none.
    np.testing.assert_allclose(columns["p_adjusted"], 1 - (1 - columns["p"]) ** 5, atol=0.006)
    assert compute_p_values(np.array([-9.0, 0, 0, 0, 0]), null[:99])["p_adjusted"][0] == 0.01
    copies = compute_p_values(np.full(5, -2.0), null[:, [0] * 5])
    np.testing.assert_array_equal(copies["p_adjusted"], copies["p"])


def test_verdict_matches_karpenka_table():
    for p, strength in {0.009: "very strong", 0.03: "strong", 0.07: "low", 0.11: "no"}.items():
        assert get_verdict(p) == f"{strength} presumption"


def test_small_survey_is_omitted_with_warning(jla):
    cat = jla[np.setdiff1d(np.arange(740), np.flatnonzero(jla["survey"] == "HST")[:2])]
    with pytest.warns(sn.CatalogueWarning, match=r"HST \(7\)"):
        test = sn.consistency(cat, 20, method="chi2")
    assert test.surveys == ["SNLS", "SDSS", "low-z"] and "HST (7)" in repr(test)


def test_invalid_arguments_raise(jla):
    with pytest.raises(sn.CatalogueError, match="two surveys.*only one.*SNLS"):
        sn.consistency(jla.select("SNLS"), method="chi2")
    with pytest.raises(sn.CatalogueError, match="n_sims"):
        sn.consistency(jla, 0, method="chi2")
    with pytest.raises(sn.CatalogueError, match="Unknown model"):
        sn.consistency(jla, method="chi2", model="steady_state")


def test_verdict_is_undecided_with_too_few_mocks(jla):
    test = sn.consistency(jla.replace(mb=jla["mb"] + 0.5 * (jla["survey"] == "SDSS")), 5, method="chi2")
    assert test.verdict == "undecided" and "want of mocks" in repr(test)


def test_two_surveys_against_rest_count_as_one_pair(jla):
    test = sn.consistency(jla.select(["SNLS", "SDSS"]), against="rest", method="bhm")
    np.testing.assert_allclose(test.table["p_adjusted"], test.table["p"])
