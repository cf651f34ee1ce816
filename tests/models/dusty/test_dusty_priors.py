"""Fixed values, Gaussian priors and ranges on the dusty model's reported parameters."""

import numpy as np
import pytest

import snutils as sn

pytestmark = pytest.mark.filterwarnings("ignore::snutils.CatalogueWarning")


@pytest.mark.parametrize("name", ["Om", "alpha", "beta", "M0", "beta_int", "mass_step"])
def test_fixed_parameter_shifts_others_by_their_covariance(jla, jla_dusty_fit, name):
    fit = jla_dusty_fit
    # The covariance gives only the slope, so the parameter is fixed at ±1 σ, where the curvature cancels.
    values = [fit.mean[name] + sign * fit.std[name] for sign in (1, -1)]
    above, below = (sn.fit_bhm(jla, priors={name: value}) for value in values)
    assert above.fixed == {name: values[0]}
    for other in {"Om", "M0", "alpha", "beta"} - {name}:
        covariance = np.cov(fit.draws[name], fit.draws[other], aweights=fit.weights)
        shift = (above.mean[other] - below.mean[other]) / 2
        assert shift == pytest.approx(covariance[0, 1] / fit.std[name], abs=0.25 * fit.std[other])


@pytest.mark.parametrize("fixed", [{"sigma_int": 0.05}, {"beta": 2}, {"beta": 4.1}, {"M0": -19.2}], ids=str)
def test_fit_converges_with_parameter_fixed_far_from_data(jla, jla_dusty_fit, fixed):
    constrained = sn.fit_bhm(jla, priors=fixed)
    assert 5 < jla_dusty_fit.log_evidence - constrained.log_evidence < 200


@pytest.mark.parametrize(("name", "mean"), [("beta", 3.0), ("sigma_int", 0.11), ("mass_step", -0.06)])
def test_narrow_prior_equals_posterior(jla, name, mean):
    fit = sn.fit_bhm(jla, priors={name: sn.Gaussian(mean, 0.001)})
    assert fit.mean[name] == pytest.approx(mean, abs=0.0005)
    assert fit.std[name] == pytest.approx(0.001, rel=0.1)


def test_prior_range_truncates_posterior_or_raises(jla, jla_dusty_fit):
    truncated = sn.fit_bhm(jla, priors={"beta": (jla_dusty_fit.mean["beta"], 5)})
    assert truncated.mean["beta"] == pytest.approx(
        jla_dusty_fit.mean["beta"] + 0.8 * jla_dusty_fit.std["beta"], abs=0.02
    )
    with pytest.raises(sn.ConvergenceError, match="The data give beta"):
        sn.fit_bhm(jla, priors={"beta": (4.5, 5)})
