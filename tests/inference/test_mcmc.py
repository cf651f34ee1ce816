"""emcee's posterior, against the default sampler's and on custom likelihoods.

A chain's length grows with its number of free parameters, so some tests fix several unless run with --long.
"""

from functools import partial

import numpy as np
import pytest
from reference import check_fit

import snutils as sn

pytestmark = pytest.mark.filterwarnings("ignore::snutils.CatalogueWarning")


@pytest.fixture(scope="module")
def cat(jla):
    return jla.select("SNLS", "SDSS", "low-z")[::4]


def check_against_emcee(fit_function, cat, **options):
    """Compare the default `fit_function(cat, **options)` with its emcee counterpart, and return both fits."""
    fit = fit_function(cat, **options)
    chain_fit = fit_function(cat, method="emcee", progress=False, **options)
    check_fit(chain_fit, {name: [fit.mean[name], fit.std[name]] for name in fit.names})
    return fit, chain_fit


@pytest.mark.parametrize(
    ("model", "fixed"),
    [("flat_lcdm", {}), ("lcdm", {"alpha": 0.13, "beta": 3.0}), ("flat_wcdm", {"alpha": 0.13, "beta": 3.0})],
)
def test_chi2_fit_matches_emcee(jla, choose_size, model, fixed):
    cat = jla.select("SNLS", "low-z")[:: choose_size(3, 1)]
    _, chain_fit = check_against_emcee(sn.fit_chi2, cat, model=model, priors=choose_size(fixed, {}))
    assert chain_fit.convergence.lengths > 50
    assert "autocorrelation" in repr(chain_fit)


@pytest.mark.parametrize(
    ("row_step", "population", "fixed"),
    [
        (5, "drifting", {"Om": 0.3, "alpha": 0.13, "sigma_int": 0.1}),
        (60, "shared", {"alpha": 0.13, "Rx": 0.9, "Rc": 0.07}),
    ],
)
def test_hierarchical_fit_matches_emcee(jla, choose_size, row_step, population, fixed):
    check_against_emcee(sn.fit_bhm, jla[::row_step], population=population, priors=choose_size(fixed, {}))


@pytest.mark.parametrize(
    ("fit_function", "fixed"),
    [
        (sn.fit_chi2, {"Om": sn.Gaussian(0.3, 0.02)}),
        (
            partial(sn.fit_bhm, population="drifting"),
            {"Om": 0.3, "w0": -1, "sigma_int": 0.1, "Rx": 0.9, "Rc": 0.07},
        ),
    ],
    ids=["chi2", "bhm"],
)
def test_w0wa_fit_with_steps_matches_emcee_and_truth(jla, choose_size, fit_function, fixed):
    mock = sn.simulate(jla[::4], sn.Truth(M0=-19.1, sigma_int=0.1, mass_step=-0.15))
    priors = choose_size({"alpha": 0.14, "beta": 3.1} | fixed, {"Om": sn.Gaussian(0.3, 0.02)})
    fit, _ = check_against_emcee(
        fit_function, mock, model="flat_w0wa", mass_step=True, offset="SDSS", priors=priors
    )
    assert abs(fit.mean["mass_step"] + 0.15) < 3 * fit.std["mass_step"] < 0.1


def test_fit_with_fixed_parameter_matches_emcee(cat):
    _, chain_fit = check_against_emcee(sn.fit_chi2, cat[::2], priors={"Om": 0.3}, redshift_slope="beta")
    assert chain_fit.mean["Om"] == 0.3
    assert not chain_fit.convergence.stranded


class StudentT(sn.Likelihood):
    """Hubble residuals with heavy tails."""

    label = "Student's t"

    def default_priors(self):
        return super().default_priors() | {"sigma_int": sn.Prior(0.01, 1, logarithmic=True)}

    def log_likelihood(self, values):
        residual, variance = self.residuals(values)
        variance = variance + values["sigma_int"][:, None] ** 2
        return -(2.5 * np.log1p(residual**2 / (4 * variance)) + np.log(variance) / 2).sum(axis=-1)


def test_student_t_likelihood_is_robust_to_outliers(cat):
    mock = sn.simulate(cat[::2], sn.Truth(sigma_int=0.1))
    contaminated = mock.replace(mb=mock["mb"] + 3.0 * (np.arange(len(mock)) % 10 == 0))
    fit = sn.fit_likelihood(StudentT(contaminated, sn.Specification(priors={"Om": 0.3})), progress=False)
    assert abs(fit.mean["M0"] + 19.3) < 3 * fit.std["M0"] < 0.1
    assert "Student's t" in repr(fit) and len(fit.residuals()) == len(mock)
    assert sn.fit_chi2(contaminated, priors={"Om": 0.3}).mean["M0"] + 19.3 > 0.1


class SecondaryModeLikelihood(sn.Likelihood):
    """A narrow Gaussian in M0 and beta, with a secondary mode at ln L = -100 on either side in M0.

    The walkers start with a scatter of 0.002 mag, so a few start in a secondary mode. The modes are too narrow for
    ensemble moves to cross between them.
    """

    def log_likelihood(self, values):
        offset = values["M0"] + 19.3
        main_mode = -((offset / 1e-4) ** 2) / 2
        secondary_mode = -100 - ((np.abs(offset) - 0.004) / 1e-4) ** 2 / 2
        return np.maximum(main_mode, secondary_mode) - ((values["beta"] - 3) / 1e-3) ** 2 / 2


def test_stuck_walker_is_reset_and_reported(jla):
    spec = sn.Specification(priors={"Om": 0.3, "alpha": 0.13})
    with pytest.warns(sn.CatalogueWarning, match="stranded"):
        fit = sn.fit_likelihood(SecondaryModeLikelihood(jla, spec), progress=False)
    assert fit.std["M0"] == pytest.approx(1e-4, rel=0.1)
