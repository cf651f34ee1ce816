"""The consistency test with the χ² likelihood: its tables, splits and survey labels."""

import numpy as np
import pytest
from scipy.stats import kstest

import snutils as sn

pytestmark = pytest.mark.filterwarnings("ignore::snutils.CatalogueWarning")


def test_left_out_and_shifts_match_separate_fits(jla):
    result = sn.consistency(jla, 5, method="chi2", against="rest")
    rest_fit, survey_fit = sn.fit_chi2(jla[jla["survey"] != "SNLS"]), sn.fit_chi2(jla.select("SNLS"))
    assert result.left_out["Om_shift"][0] == pytest.approx(rest_fit.mean["Om"] - sn.fit_chi2(jla).mean["Om"])
    assert np.isinf(result.sensitivity["detectable"]).all()  # Five mocks can never give p = 0.05.
    # The shifts are free of the χ² fit's bias, which separate fits have.
    for row in result.shifts[result.shifts["survey_a"] == "SNLS"]:
        name = row["parameter"]
        error = np.hypot(survey_fit.std[name], rest_fit.std[name])
        assert row["shift"] == pytest.approx(survey_fit.mean[name] - rest_fit.mean[name], abs=error)
        assert row["error"] == pytest.approx(error, rel=0.3)


def test_split_labels_groups_detects_step_and_rejects_invalid_input(jla):
    assert sn.consistency(jla, 5, method="chi2", split=("z", [0.1, 0.5])).surveys == [
        "z < 0.1",
        "0.1 ≤ z < 0.5",
        "z ≥ 0.5",
    ]
    date_split = sn.consistency(
        jla.replace(day=55000 + 3 * jla["z"]), 5, method="chi2", split=("day", [55000.3, 55000.6, 55001])
    )
    assert len(date_split.surveys) == 4 and not date_split.notes
    assert "one side" in sn.fit_chi2(jla[jla["host_mass"] > 10.1], mass_step=True).notes[0]
    truth = sn.Truth(M0=-19.05, sigma_int=0.11, mass_step=-0.1)
    stepped = sn.simulate(jla, truth)
    assert sn.consistency(stepped, 200, method="chi2", split=("host_mass", 10)).p_adjusted < 0.01
    with pytest.raises(sn.CatalogueError, match="split by mb"):
        sn.consistency(jla, method="chi2", split="mb")
    with pytest.raises(sn.CatalogueError, match="two groups"):
        sn.consistency(jla, method="chi2", groups={"a": ["HST", "SNLS"], "b": ["HST"]})


def test_colour_split_is_calibrated(jla, choose_size):
    cat, truth = jla[::3], sn.Truth(M0=-19.05, sigma_int=0.11)
    p = {"split": [], "relabelled": []}
    for seed in range(choose_size(12, 40)):
        mock = sn.simulate(cat, truth, seed)
        p["split"].append(sn.consistency(mock, 39, seed, method="chi2", split=("c", 0)).p_adjusted)
        p["relabelled"].append(
            sn.consistency(
                mock.replace(survey=np.where(mock["c"] < 0, "b", "r")), 39, method="chi2"
            ).p_adjusted
        )
    assert kstest(p["split"], "uniform").pvalue > 0.01 and kstest(p["relabelled"], "uniform").pvalue < 0.01


def test_split_without_thresholds_raises(jla):
    with pytest.raises(sn.CatalogueError, match="threshold"):
        sn.consistency(jla, 10, split=("z", []))


def test_integer_labels_become_surveys(jla):
    cat = jla.replace(survey=np.arange(len(jla)) % 2)
    assert cat.sizes == {"0": 370, "1": 370}
    assert sn.consistency(cat, 10, progress=False).surveys == ["0", "1"]
