"""Fits of extreme catalogues, which must match brute-force integration or raise an error that names the cause."""

from dataclasses import replace
from functools import partial

import brute_force
import numpy as np
import pytest

import snutils as sn

pytestmark = pytest.mark.filterwarnings("ignore::snutils.CatalogueWarning")

TRUTH = sn.Truth(M0=-19.05, sigma_int=0.11)


def scale_errors(cat, factor):
    errors = {column: cat[column] * factor for column in ("mb_err", "x1_err", "c_err", "z_err")}
    return cat.replace(
        **errors, **{column: cat[column] * factor**2 for column in ("cov_mb_x1", "cov_mb_c", "cov_x1_c")}
    )


def add_outlier(mock):
    return mock.replace(mb=mock["mb"] + 5 * (np.arange(len(mock)) == 3))


def build_simulator(**values):
    """Return a function of a catalogue and a seed that simulates TRUTH with `values` replaced."""
    return lambda cat, seed: sn.simulate(cat, replace(TRUTH, **values), seed)


CASES = {
    "no scatter": build_simulator(sigma_int=0),
    "tiny errors": lambda cat, seed: sn.simulate(scale_errors(cat, 1e-3), TRUTH, seed),
    "tiny errors and no scatter": lambda cat, seed: build_simulator(sigma_int=0)(
        scale_errors(cat, 0.02), seed
    ),
    "one redshift": lambda cat, seed: sn.simulate(cat.replace(z=[0.3] * 40, z_hel=[0.3] * 40), TRUTH, seed),
    "one colour and width": lambda cat, seed: sn.simulate(cat, TRUTH, seed).replace(
        c=[0.0] * 40, x1=[0.0] * 40
    ),
    "eight supernovae": lambda cat, seed: sn.simulate(cat[:8], TRUTH, seed),
    "an outlier of 5 mag": lambda cat, seed: add_outlier(sn.simulate(cat, TRUTH, seed)),
} | {
    f"{name} = {value}": build_simulator(**{name: value})
    for name, values in {
        "Om": (-0.05, 1.4),
        "M0": (-20.5, -18.1),
        "alpha": (-0.1, 1.2),
        "beta": (0.3, 5.8),
    }.items()
    for value in values
}


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("case", CASES)
def test_chi2_fit_matches_brute_force(sample_rows, jla, case, seed):
    mock = CASES[case](sample_rows(jla, 40, seed), seed)
    fit = sn.fit_chi2(mock)
    bounds = {
        name: tuple(np.clip(fit.mean[name] + np.array([-12, 12]) * fit.std[name], *prior))
        for name, prior in brute_force.BOUNDS.items()
    }
    expected = brute_force.compute_log_evidence(mock, fit.sigma_int, bounds=bounds)
    assert fit.log_evidence == pytest.approx(expected, abs=0.01 if len(mock) >= 30 else 0.05)
    assert fit.chi2 == pytest.approx(brute_force.minimise_chi2(mock, fit.sigma_int), abs=0.02)
    assert fit.ess >= 2000


@pytest.mark.parametrize("case", CASES)
def test_hierarchical_fit_is_independent_of_seed(sample_rows, jla, case):
    mock = CASES[case](sample_rows(jla, 40, 0), 0)
    first, second = (sn.fit_bhm(mock, population="drifting", seed=seed) for seed in (0, 1))
    assert first.log_evidence == pytest.approx(second.log_evidence, abs=0.1)
    assert all(
        first.mean[name] == pytest.approx(second.mean[name], abs=0.1 * first.std[name])
        for name in first.names
    )


def test_unresolvable_posterior_raises(sample_rows, jla):
    with pytest.raises(sn.ConvergenceError, match="too thin|too small"):
        sn.fit_chi2(build_simulator(sigma_int=0)(scale_errors(sample_rows(jla, 40, 0), 1e-5), 0))


def test_joint_evidence_of_discrepant_surveys_matches_brute_force(jla, choose_size):
    for seed in range(choose_size(4, 12)):
        rng = np.random.default_rng(seed)
        a, b = map(str, rng.choice(["SNLS", "SDSS", "low-z"], 2, replace=False))
        cat = jla[np.concatenate([rng.permutation(np.flatnonzero(jla["survey"] == s))[:40] for s in (a, b)])]
        # The difference in M0 has an error of about 0.03, so this is 50 σ or more.
        shifted_truth = replace(
            TRUTH, M0=-20.1, alpha=rng.choice([0.14, 0.7]), beta=rng.choice([1.2, 3.1, 4.8])
        )
        mock = sn.simulate(cat, {a: replace(TRUTH, M0=-18.5), b: shifted_truth}, seed)
        result = sn.consistency(mock, 20, method="chi2", progress=False)
        scatter = np.where(mock["survey"] == a, *(fit.sigma_int for fit in result.fits.values()))
        joint = result.table["log_r"][0] + sum(fit.log_evidence for fit in result.fits.values())
        assert joint == pytest.approx(brute_force.compute_log_evidence(mock, scatter, nodes=110), abs=0.05)
        assert result.table["p"][0] == 1 / 21 and sn.consistency(mock, method="bhm").p_adjusted < 1e-10


@pytest.mark.parametrize("method", ["chi2", "bhm"])
def test_evidence_is_invariant_to_row_order_and_survey_names(sample_rows, jla, method):
    cat = jla[::2] if method == "chi2" else jla.select("SNLS", "SDSS", "low-z")[::2]
    cat = cat[cat["survey"] != "HST"]
    names = {"SNLS": "z", "SDSS": "$a_", "low-z": "rest"}
    shuffled = sample_rows(cat, len(cat), 1)
    shuffled = shuffled[np.argsort(shuffled["survey"], kind="stable")[::-1]]
    shuffled = shuffled.replace(survey=[names[survey] for survey in shuffled["survey"]])
    fit_function = sn.fit_chi2 if method == "chi2" else partial(sn.fit_bhm, population="drifting")
    assert fit_function(shuffled).log_evidence == pytest.approx(fit_function(cat).log_evidence, abs=1e-5)
    first, second = (sn.consistency(catalogue, 2, method=method).table for catalogue in (cat, shuffled))
    shuffled_log_r = {
        frozenset(pair): log_r for *pair, log_r in second.iterrows("survey_a", "survey_b", "log_r")
    }
    for a, b, log_r in first.iterrows("survey_a", "survey_b", "log_r"):
        assert shuffled_log_r[frozenset([names[a], names[b]])] == pytest.approx(
            log_r, abs=1e-5 if method == "chi2" else 0.01
        )


@pytest.mark.parametrize("case", CASES)
def test_dusty_fit_converges_or_raises(sample_rows, jla, case):
    mock = CASES[case](sample_rows(jla, 40, 0), 0)
    try:
        fits = [sn.fit_bhm(mock, seed=seed) for seed in (0, 1)]
    except (sn.CatalogueError, sn.ConvergenceError) as error:
        assert "tiny errors" in case or "one colour" in case, error
        return
    assert np.isfinite([*fits[0].mean.values(), *fits[0].std.values()]).all()
    assert fits[0].log_evidence == pytest.approx(fits[1].log_evidence, abs=0.1)
    assert fits[0].mean["Om"] == pytest.approx(fits[1].mean["Om"], abs=0.1 * fits[0].std["Om"])
