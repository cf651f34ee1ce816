"""A subclass of `Statistic` with two methods supports the whole `Consistency` result."""

from dataclasses import replace

import numpy as np
import pytest

import snutils as sn
from snutils.analysis.consistency.runner import STATISTICS
from snutils.analysis.consistency.statistic import Statistic
from snutils.models.registry import CHI2, METHODS


class MeanResidual(Statistic):
    column_names = ("mean_residual",)

    def fit_member(self, name, mocks):
        z = self.pairing.catalogue["z"][self.pairing.members[name]]
        return ([1, 0.14, -3.1] @ mocks.observed - sn.distance_modulus(z)).mean(axis=1)

    def compare_pair(self, pair_index, a, b):
        return -((a - b) ** 2)


@pytest.fixture(autouse=True)
def register_method(monkeypatch):
    monkeypatch.setitem(STATISTICS, "mean_residual", MeanResidual)
    method = replace(CHI2, name="mean", test_name="mean", statistics={"fits": "mean_residual"})
    monkeypatch.setitem(METHODS, "mean", method)


@pytest.mark.parametrize(("against", "pair_count"), [("pairs", 6), ("rest", 4)])
def test_new_statistic_supports_whole_result(jla, against, pair_count):
    cat = jla.replace(mb=jla["mb"] + 0.4 * (jla["survey"] == "SDSS"))
    test = sn.consistency(cat, 200, method="mean", against=against)
    assert test.table.colnames[2:] == ["mean_residual", "p", "p_low", "p_high", "p_adjusted", "verdict"]
    assert test.null.shape == (200, pair_count)
    assert test.p_adjusted <= 0.05
    assert test.finding.startswith("SDSS differs in M0")
    assert np.isfinite(test.sensitivity["detectable"]).all()
    np.testing.assert_allclose(test.log_ratios(cat.observed[None])[0], test.table["mean_residual"])
    np.testing.assert_allclose(test.p_of(cat.observed[None])[0], test.table["p"])


def test_statistic_without_compare_pair_raises(jla, monkeypatch):
    monkeypatch.setitem(STATISTICS, "mean_residual", Statistic)
    with pytest.raises(NotImplementedError, match="must define compare_pair"):
        sn.consistency(jla, 1, method="mean")
