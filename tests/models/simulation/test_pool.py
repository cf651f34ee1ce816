"""Mocks drawn from a pool of fitted light curves."""

import os
from pathlib import Path

import numpy as np
import pytest
from scipy.stats import kstest

import snutils as sn

pytestmark = pytest.mark.filterwarnings("ignore::snutils.CatalogueWarning")

TRUTH = sn.Truth(Om=0.3, M0=-19.05, alpha=0.14, beta=3.1, sigma_int=0.11)


def test_gaussian_pool_matches_null_of_gaussian_simulator(build_gaussian_pool, jla):
    cat = jla.select("SNLS", "low-z")
    gaussian, pooled, noisier = (
        sn.consistency(cat, 600, truth=TRUTH, pool=pool, progress=False)
        for pool in (None, build_gaussian_pool(cat, 60), build_gaussian_pool(cat, 60, noise=2))
    )
    assert kstest(gaussian.null[:, 0], pooled.null[:, 0]).pvalue > 0.01 and "pool" in pooled.notes[0]
    assert kstest(gaussian.null[:, 0], noisier.null[:, 0]).pvalue < 1e-6


def test_pool_mock_is_fitted_with_its_drawn_errors(build_gaussian_pool, jla):
    pool = build_gaussian_pool(jla, 5)
    mock, batch = sn.simulate(jla, TRUTH, pool=pool), sn.simulate_many(jla, TRUTH, 1, pool=pool)
    assert (
        mock.sizes == jla.sizes
        and (mock["z"] == jla["z"]).all()
        and (mock["c_err"] != jla["c_err"]).mean() > 0.9
    )
    assert sn.log_evidences(jla, batch)[0][0] == pytest.approx(sn.fit_chi2(mock).log_evidence, abs=0.005)
    pair = sn.consistency(jla.select("SNLS", "SDSS"), method="bhm")
    rows = np.isin(jla["survey"], ["SNLS", "SDSS"])
    assert pair.log_ratios(batch[..., rows]) == pytest.approx(
        sn.consistency(mock[rows], method="bhm").table["log_s"][0], abs=0.3
    )


def test_small_pool_inflates_variance_as_limits_predicts(build_gaussian_pool, jla):
    cat = jla.select("SDSS")[:100]
    squared_pulls = []
    members = build_gaussian_pool(cat, 60).catalogue
    for rows in np.array_split(np.random.default_rng(0).permutation(len(members)), 60):
        pool = sn.Pool(members[rows])
        fit = sn.fit_chi2(sn.simulate(cat, TRUTH, int(rows[0]), pool=pool))
        squared_pulls += [
            ((fit.mean[name] - getattr(TRUTH, name)) / fit.std[name]) ** 2 for name in ("alpha", "beta")
        ]
    assert (
        np.mean(squared_pulls) == pytest.approx(pool.limits(cat)["inflation"][0], rel=0.3)
        and np.mean(squared_pulls) > 1.5
    )


@pytest.mark.skipif("SNUTILS_DATA" not in os.environ, reason="needs the sample files in SNUTILS_DATA")
def test_snana_pool_works_in_consistency_and_compare(jla):
    simulated = sn.load(Path(os.environ["SNUTILS_DATA"], "user_files/SIM_0001.FITRES.gz"))
    # The fitted colours include the hosts' dust, which SNANA's own SIM_c lacks.
    with_dust, without = (
        np.median(np.abs(simulated["c"] - simulated[column])) for column in ("sim_c", "SIM_c")
    )
    assert with_dust < 0.7 * without
    with pytest.raises(sn.CatalogueError, match="0 fits for HST.*CANDELS"):
        sn.consistency(jla, 10, pool=sn.Pool(simulated))
    pool = sn.Pool(
        simulated, {"HST": "CANDELS", "low-z": [s for s in simulated.surveys if s.startswith(("CF", "CS"))]}
    )
    assert np.isfinite(sn.consistency(jla, 200, pool=pool).null).all()
    (row,) = sn.compare(jla, TRUTH, 8, model="flat_lcdm", pool=pool, methods=["chi2"]).table[:1]
    assert abs(row["bias"]) < 0.04


def test_invalid_pool_raises(build_gaussian_pool, jla):
    with pytest.raises(sn.CatalogueError, match="true values"):
        sn.Pool(jla)
    with pytest.raises(sn.CatalogueError, match="outside the redshifts"):
        sn.simulate(
            jla.select("SNLS"), TRUTH, pool=sn.Pool(build_gaussian_pool(jla, 1).catalogue, {"SNLS": "low-z"})
        )
