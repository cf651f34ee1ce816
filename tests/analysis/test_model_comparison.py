"""compare_models, tension and match."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import snutils as sn

pytestmark = pytest.mark.filterwarnings("ignore::snutils.CatalogueWarning")
TRUTH = sn.Truth(Om=0.31, sigma_int=0)
EARLY_UNIVERSE = {"H0": 67.8, "omega_b": 0.0223}
Z = np.repeat([0.5, 0.9, 1.4, 2.3], 2)


@pytest.fixture(scope="module")
def distances():
    z = np.geomspace(0.02, 1.2, 200)
    table = pd.DataFrame({"z": z, "mu": sn.distance_modulus(z), "mu_err": 0.06})
    return sn.load(table.assign(survey=np.where(z < 0.1, "near", "far")))


def draw_mock_probes(rng, Om=TRUTH.Om, bao_scale=1):
    """Return mock BAO with 1% errors and a mock of Planck, at `Om`. `bao_scale` multiplies the BAO distances."""
    shape = sn.Probe(["DM", "DH"] * 4, np.ones(8), np.eye(8), Z)
    planck = sn.load_probe("planck")
    mean = np.concatenate([probe.predict(Om=Om, **EARLY_UNIVERSE) for probe in (shape, planck)])
    bao = sn.Probe(
        shape.quantities,
        bao_scale * mean[:8] * rng.normal(1, 0.01, 8),
        np.diag(0.01 * mean[:8]) ** 2,
        Z,
        "bao",
    )
    return bao, planck.with_values(mean[8:] + np.linalg.cholesky(planck.covariance) @ rng.normal(size=3))


def compute_min_chi2(cat, model, probes):
    log_l = sn.likelihood(cat, model, probes=probes)
    return -2 * log_l(**log_l.best)


def test_model_comparison_p_is_uniform_only_for_lcdm_mocks(distances):
    rng = np.random.default_rng(0)
    study = sn.compare_models(sn.simulate(distances, TRUTH), probes=draw_mock_probes(rng), n_sims=1000)
    assert stats.kstest(-study.null[:, 1], stats.chi2(2).cdf).pvalue > 0.01

    def compute_mock_p(seed, truth):
        data = sn.simulate(distances, truth, seed)
        probes = draw_mock_probes(rng)
        delta = compute_min_chi2(data, "flat_w0wa", probes) - compute_min_chi2(data, "flat_lcdm", probes)
        return np.mean(study.null[:, 1] <= delta)

    assert stats.kstest([compute_mock_p(seed, TRUTH) for seed in range(1, 61)], "uniform").pvalue > 0.01
    evolving = replace(TRUTH, w0=-0.8, wa=-0.6)
    assert stats.kstest([compute_mock_p(seed, evolving) for seed in range(1, 16)], "uniform").pvalue < 1e-3


def test_model_comparison_table_matches_separate_fits(jla):
    priors = {"wa": (-2, 1), "Ode": (0.2, 1.2), "beta": (2, 4)}
    study = sn.compare_models(
        jla, ["flat_lcdm", "lcdm", "flat_w0wa"], probes="planck", priors=priors, n_sims=40
    )
    scatter = sn.fit_chi2(jla, priors={"beta": (2, 4)}).sigma_int
    first = sn.fit_chi2(jla, probes="planck", priors={"beta": (2, 4)}, sigma_int=scatter)
    wide = sn.fit_chi2(
        jla, "flat_w0wa", probes="planck", priors={"beta": (2, 4), "wa": (-2, 1)}, sigma_int=scatter
    )
    row = study.table[2]
    assert row["delta_chi2"] == pytest.approx(wide.chi2 - first.chi2)
    assert row["log_b"] == pytest.approx(wide.log_evidence - first.log_evidence)
    assert row["sigma"] == pytest.approx(stats.norm.isf(np.exp(row["delta_chi2"] / 2) / 2))
    assert study.table["sigma"][1] == pytest.approx((-study.table["delta_chi2"][1]) ** 0.5)
    assert study.fits["lcdm"].priors["Ode"].high == 1.2 and (study.null < 0.01).all()
    with pytest.raises(sn.CatalogueError, match="None of these models has a parameter 'Ode'"):
        sn.compare_models(jla, priors={"Ode": 0.7})
    with pytest.raises(sn.CatalogueError, match="two or more"):
        sn.compare_models(jla, "flat_lcdm")


def test_rests_on_identifies_injected_offset(distances):
    mock = sn.simulate(distances, {"near": replace(TRUTH, M0=-19.2), "far": TRUTH})
    bao, cmb = draw_mock_probes(np.random.default_rng(0))
    study = sn.compare_models(mock, probes=[bao, cmb], n_sims=0)
    delta = dict(study.rests_on.iterrows("change", "delta_chi2"))
    assert (
        delta["All the data"] == pytest.approx(study.table["delta_chi2"][1]) and delta["All the data"] < -30
    )
    assert min(delta["Offset of near free"], delta["Offset of z < 0.1 free"], delta["Without near"]) > -9
    assert max(value for change, value in delta.items() if "bao at" in change) < -25
    for change, cat, probes in [
        ("Without near", mock.select("far"), [bao, cmb]),
        ("Without bao at z = 0.9", mock, [bao.take(Z != 0.9), cmb]),
    ]:
        direct = sn.compare_models(cat, probes=probes, n_sims=0).table["delta_chi2"][1]
        assert delta[change] == pytest.approx(direct, abs=0.01)
    figure = sn.plot.rests_on(study)
    assert [label.get_text() for label in figure.axes[0].get_yticklabels()] == list(delta)


def test_tension_of_two_gaussians_matches_closed_form():
    a, b = (sn.fit_probes(sn.Probe(["Om"], [mean], [[std**2]])) for mean, std in [(0.3, 0.03), (0.4, 0.04)])
    result = sn.tension(a, b)
    assert (result.d, result.log_s, result.sigma) == pytest.approx((1, 0.5 - 2, 2), abs=0.02)
    assert result.log_r == pytest.approx(stats.norm.logpdf(0.1, scale=0.05), abs=0.01)


def test_tension_log_r_matches_joint_fit_with_nuisance_parameters(jla):
    options = {"sigma_int": 0.1, "offset": "low-z"}
    a = sn.fit_chi2(jla, **options)
    b = sn.fit_probes("planck")
    expected = sn.fit_chi2(jla, probes="planck", **options).log_evidence - a.log_evidence - b.log_evidence
    assert sn.tension(a, b).log_r == pytest.approx(expected, abs=0.15)


@pytest.mark.parametrize("pair", ["supernovae and BAO", "BAO and the CMB"])
def test_tension_p_is_uniform_only_for_consistent_mocks(distances, choose_size, pair):
    def compute_mock_p(seed, is_biased):
        bao, cmb = draw_mock_probes(np.random.default_rng(seed), bao_scale=1 + 0.03 * is_biased)
        if pair == "BAO and the CMB":
            return sn.tension(sn.fit_probes(bao), sn.fit_probes(cmb)).p
        mock = sn.simulate(distances, replace(TRUTH, Om=TRUTH.Om + 0.08 * is_biased), seed + 1000)
        return sn.tension(sn.fit_chi2(mock), sn.fit_probes(bao)).p

    mock_count = choose_size(10, 30)
    assert stats.kstest([compute_mock_p(seed, False) for seed in range(mock_count)], "uniform").pvalue > 0.01
    assert (
        stats.kstest([compute_mock_p(seed, True) for seed in range(choose_size(4, 6))], "uniform").pvalue
        < 1e-3
    )


def test_tension_rejects_shared_data_and_different_specifications(jla):
    cmb = sn.fit_probes("planck")
    for a, b, message in [
        (sn.fit_chi2(jla), sn.fit_chi2(jla.select("SNLS")), "share data .03D1au"),
        (sn.fit_chi2(jla, probes="planck-desi"), cmb, "share data .planck-desi"),
        (sn.fit_chi2(jla, "flat_wcdm"), cmb, "one model"),
        (
            sn.fit_chi2(jla, priors={"Om": (0, 0.5)}),
            sn.fit_probes("planck", priors={"Om": (0, 0.6)}),
            "different priors",
        ),
    ]:
        with pytest.raises(sn.CatalogueError, match=message):
            sn.tension(a, b)


def test_match_pairs_renamed_duplicates(jla):
    other = jla[::-3]
    other = other.replace(name=[f"other {i}" for i in range(len(other))], mb=other["mb"] - 0.05)
    table = sn.match(jla, other)
    assert list(table["name"]) == list(jla["name"][::-3][::-1])
    assert list(table["difference"]) == pytest.approx([0.05] * len(other))
    assert (jla["mb"][table["row_a"]] == table["mb_a"]).all() and (table["c_a"] == table["c_b"]).all()
    assert not len(sn.match(jla.select("SNLS"), jla.select("SDSS")))


@pytest.mark.download
def test_match_returns_one_row_per_supernova_and_prefers_same_survey():
    des, pantheon = sn.load("des-dovekie"), sn.load("pantheon+")
    table = sn.match(des, pantheon)
    assert len(set(table["row_a"])) == len(set(table["row_b"])) == len(table)
    by_name = set(zip(des["name"], des["survey"], strict=True)) & set(
        zip(pantheon["name"], pantheon["survey"], strict=True)
    )
    same_survey = table[table["survey_a"] == table["survey_b"]]
    assert len(by_name) > 100 and by_name <= set(same_survey.iterrows("name", "survey_a"))
