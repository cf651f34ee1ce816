"""Mocks drawn from a dusty fit, and the recovery of a mock's true values."""

from dataclasses import replace

import numpy as np
import pytest

import snutils as sn

pytestmark = pytest.mark.filterwarnings("ignore::snutils.CatalogueWarning")

TRUTH = sn.Truth(Om=0.3, M0=-19.0, alpha=0.14, beta=3.1, sigma_int=0.1)


def test_mock_moments_match_data(jla, jla_dusty_fit):
    mocks = sn.simulate_many(jla, jla_dusty_fit.truth, 300)
    data = np.array([[jla.uncorrected, jla["x1"], jla["c"]]])
    datasets = np.concatenate([data, mocks])
    datasets[:, 0] -= sn.distance_modulus(jla["z"], 0.3, z_hel=jla["z_hel"])
    for survey in jla.surveys:
        for moment in np.mean, np.std:
            moments = moment(datasets[..., jla["survey"] == survey], axis=2)
            assert (np.abs(moments[0] - moments[1:].mean(axis=0)) < 3 * moments[1:].std(axis=0)).all()


@pytest.mark.parametrize(
    ("name", "value"),
    [("Om", 0.45), ("M0", -19.2), ("alpha", 0.25), ("beta", 2.2), ("mass_step", -0.2), ("sigma_int", 0.2)],
)
def test_changed_truth_is_recovered(jla, jla_dusty_fit, name, value):
    refit = sn.fit_bhm(sn.simulate(jla, replace(jla_dusty_fit.truth, **{name: value}), 0))
    for parameter in "Om", "M0", "alpha", "beta", "mass_step", "sigma_int":
        expected = (jla_dusty_fit.mean | {name: value})[parameter]
        assert refit.mean[parameter] == pytest.approx(expected, abs=3.5 * refit.std[parameter])
    assert abs(value - jla_dusty_fit.mean[name]) > 4 * refit.std[name]


@pytest.mark.parametrize("population", ["shared", "drifting", "dusty"])
def test_mass_step_is_recovered_when_x1_depends_on_host(jla, choose_size, population):
    mock_count = choose_size(4, 12)
    steps = []
    for seed in range(mock_count):
        mock = sn.simulate(jla, replace(TRUTH, mass_step=-0.08), seed)
        x1_shift = -0.9 * (mock.heavy - 0.5)
        mock = mock.replace(x1=mock["x1"] + x1_shift, mb=mock["mb"] - TRUTH.alpha * x1_shift)
        steps.append(sn.fit_bhm(mock, population=population, mass_step=True).mean["mass_step"])
    assert np.mean(steps) == pytest.approx(-0.08, abs=0.01 * (12 / mock_count) ** 0.5)
