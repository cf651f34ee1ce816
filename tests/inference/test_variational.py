"""The variational Gaussian, and the kernels' exp and Φ, against closed forms and scipy."""

import numpy as np
import pytest
from scipy.integrate import quad
from scipy.optimize import brentq
from scipy.special import ndtr
from scipy.stats import norm

import snutils as sn
from snutils._utils import jit
from snutils.inference.variational import NormalPriors, fit_gaussian
from snutils.models.dusty.constraints import Pulls

PRIORS = NormalPriors(np.zeros(1), np.full(1, 2.0))


def compute_empty_constraints(theta):
    return Pulls(np.empty(0), np.empty((0, 1))), np.empty((0, 1, 1))


@pytest.mark.parametrize("count", [2, 5, 20])
def test_poisson_log_rate_converges_to_mean_not_mode(count):
    def average_objective(theta, covariance, seed):
        rate = np.exp(theta + covariance[0] / 2)
        return ((rate - count * theta)[0], rate - count, np.diag(rate))

    def compute_moment(power):
        return quad(lambda x: x**power * np.exp(count * x - np.exp(x)) * norm.pdf(x, 0, 2), -15, 6)[0]

    mean = compute_moment(1) / compute_moment(0)
    std = np.sqrt(compute_moment(2) / compute_moment(0) - mean**2)
    mode = brentq(lambda x: count - np.exp(x) - x / 4, -5, 5)
    theta, expansion, _ = fit_gaussian(
        average_objective, compute_empty_constraints, PRIORS, np.array([mode]), np.exp([[mode]])
    )
    assert theta[0] == pytest.approx(mean, abs=0.02 * std)
    assert (expansion.hessian[0, 0] + 1 / 4) ** -0.5 == pytest.approx(std, rel=0.1)
    assert abs(mode - mean) > 0.1 * std


def test_oscillating_iteration_raises():
    def alternate_gradient(theta, covariance, seed):
        return (0.0, np.full(1, 10.0 * (-1) ** seed), np.ones((1, 1)))

    with pytest.raises(sn.ConvergenceError, match="did not converge"):
        fit_gaussian(alternate_gradient, compute_empty_constraints, PRIORS, np.zeros(1), np.ones((1, 1)))


def test_exp_and_normal_distribution_match_numpy_and_scipy():
    t = np.random.default_rng(0).uniform(-30, 30, 5000)
    np.testing.assert_allclose([jit.exp(15 * x) for x in t], np.exp(15 * t), rtol=1e-11)
    np.testing.assert_allclose(
        [jit.normal_cdf_and_pdf(x) for x in t], np.transpose([ndtr(t), norm.pdf(t)]), rtol=2e-9
    )
    assert jit.normal_cdf_and_pdf(1e9)[0] == 1
    assert 0 <= jit.normal_cdf_and_pdf(-1e9)[0] < 1e-200
