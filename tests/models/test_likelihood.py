"""The callable from `likelihood`, against its formula, and the fit of every kind of parameter against it."""

from functools import cache

import brute_force
import numpy as np
import pytest
from matplotlib import pyplot as plt
from reference import check_fit
from scipy import stats
from scipy.special import logsumexp, ndtr, ndtri, softmax

import snutils as sn
from snutils.priors import JointPrior

pytestmark = pytest.mark.filterwarnings("ignore::snutils.CatalogueWarning")

PARAMETERS = {"Om": 0.3, "M0": -19.0, "alpha": 0.13, "beta": 3.0}
WIDTHS = {"sigma_int": 0.1, "Rx": 0.9, "Rc": 0.07}
SCATTERS = {"SNLS": 0.08, "SDSS": 0.1, "low-z": 0.14}
OFFSETS = {"near": "low-z", "far": "SNLS"}
FIXED_NAMES = [
    ["Om"],
    ["w0"],
    ["M0"],
    ["alpha"],
    ["beta"],
    ["sigma_int"],
    ["Om", "w0", "alpha", "beta"],
    ["Om", "w0", "M0"],
]


@pytest.fixture(scope="module")
def cat(jla):
    return jla.select("SNLS", "SDSS", "low-z")[::4]


@pytest.fixture(scope="module")
def distances(cat):
    mock = sn.simulate(cat, sn.Truth(sigma_int=0.1))
    mu = mock["mb"] + 0.14 * mock["x1"] - 3.1 * mock["c"] + 19.3
    error = sn.fit_chi2(mock).residuals()["mu_err"]
    table = mock.to_table()["name", "survey", "z", "z_hel"]
    table["mu"] = mu
    table["mu_err"] = error
    return sn.load(table)


def broadcast_by_survey(cat, survey_values):
    return np.array([survey_values[survey] for survey in cat["survey"]])


@cache
def draw_student_t(dimension_count, draw_count):
    """Return `draw_count` quasi-random Student's t points in `dimension_count` dimensions, and their log density."""
    points = stats.t(8).ppf(stats.qmc.Sobol(dimension_count, rng=0).random(draw_count))
    return points, stats.t(8).logpdf(points).sum(axis=1)


def check_posterior(fit, likelihood, draw_count=4096):
    """Compare `fit` with `draw_count` importance samples of `likelihood`. `fit` sets only the proposal."""
    prior = JointPrior(likelihood.priors)
    assert fit.names == prior.names
    u = ndtri(prior.to_fractions(np.column_stack(list(fit.draws.values()))).clip(1e-9, 1 - 1e-9))
    centre = fit.weights @ u
    cholesky = np.linalg.cholesky(np.atleast_2d(np.cov(u.T, aweights=fit.weights)))
    x, log_proposal = draw_student_t(len(prior), draw_count)
    u = centre + x @ cholesky.T
    values = prior.from_fractions(ndtr(u))
    log_weights = stats.norm.logpdf(u).sum(axis=1) - log_proposal + np.log(np.diag(cholesky)).sum()
    log_weights += prior.compute_log_density(values) + likelihood(
        **dict(zip(prior.names, values.T, strict=True))
    )
    weights = softmax(log_weights)
    mean = weights @ values
    std = np.sqrt(weights @ (values - mean) ** 2)
    expected = {name: [mean[axis], std[axis]] for axis, name in enumerate(prior.names)}
    # Three standard errors of plain Monte Carlo, and the fit's documented accuracy of 0.01.
    tolerance = 3 * np.sqrt(weights @ weights - 1 / draw_count) + 0.01
    assert tolerance < 0.15
    check_fit(fit, expected | {"log_evidence": logsumexp(log_weights) - np.log(draw_count)}, tolerance)


def fit_with_method(method, cat, model="flat_lcdm", **options):
    if method == "chi2":
        return sn.fit_chi2(cat, model, **options)
    return sn.fit_bhm(cat, model, method, **options)


def test_chi2_matches_formula(cat):
    expected = brute_force.compute_chi2_terms(cat, **PARAMETERS, sigma_int=0.1).sum()
    assert -2 * sn.likelihood(cat, sigma_int=0.1)(**PARAMETERS) == pytest.approx(expected, abs=0.01)
    assert -2 * sn.likelihood(cat, sigma_int=0.11)(**PARAMETERS) != pytest.approx(expected, abs=1)
    likelihood = sn.likelihood(cat)
    assert -2 * likelihood(**likelihood.best) == pytest.approx(len(cat) - 4, abs=0.05)


def test_linear_terms_match_formula(cat):
    likelihood = sn.likelihood(
        cat, sigma_int=SCATTERS, offset=OFFSETS, per_survey="beta", redshift_slope="alpha"
    )
    betas = {"SNLS": 2.7, "SDSS": 3.0, "low-z": 3.3}
    values = {"Om": 0.3, "M0": -19.0, "alpha": 0.13, "alpha_z": 0.05, "offset_near": 0.1, "offset_far": -0.05}
    values |= {f"beta_{survey}": beta for survey, beta in betas.items()}
    M0 = -19.0 + broadcast_by_survey(cat, {"SNLS": -0.05, "SDSS": 0, "low-z": 0.1})
    expected = brute_force.compute_chi2_terms(
        cat,
        0.3,
        M0,
        0.13 + 0.05 * cat["z"],
        broadcast_by_survey(cat, betas),
        broadcast_by_survey(cat, SCATTERS),
    )
    assert -2 * likelihood(**values) == pytest.approx(expected.sum(), abs=0.01)


@pytest.mark.parametrize("method", ["chi2", "shared", "drifting"])
def test_likelihood_accepts_scalars_and_arrays_and_checks_names(cat, method):
    likelihood = sn.likelihood(cat, "lcdm", method=method)
    point = {name: (PARAMETERS | WIDTHS | {"Ode": 0.7})[name] for name in likelihood.priors}
    assert isinstance(likelihood(**point), float)
    for name, value in point.items():
        values = value * np.array([1, 1.01, 0.98])
        expected = [likelihood(**point | {name: x}) for x in values]
        np.testing.assert_allclose(likelihood(**point | {name: values}), expected)
        assert len(set(expected)) == 3
    assert likelihood(**point | {"Om": 0.05, "Ode": 1.9}) == -np.inf
    with pytest.raises(sn.CatalogueError, match="check H0"):
        likelihood(**point, H0=70)
    with pytest.raises(sn.CatalogueError, match="check Om"):
        likelihood(**{name: value for name, value in point.items() if name != "Om"})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "both"}, "Unknown population or method"),
        ({"priors": {"w0": -1}}, "no parameter 'w0'"),
        ({"per_survey": "M0"}, "per_survey takes"),
        ({"redshift_slope": "sigma_int"}, "redshift_slope takes"),
        ({"sigma_int": {"SNLS": 0.1}}, "one sigma_int for each"),
        ({"sigma_int": {"SNLS": 0.1}, "method": "drifting"}, "one sigma_int for each"),
        ({"sigma_int": 0.1, "per_survey": "sigma_int"}, "not both"),
        ({"offset": OFFSETS | {"middle": "SDSS"}}, "cover all"),
    ],
)
def test_invalid_options_raise(cat, options, message):
    with pytest.raises(sn.CatalogueError, match=message):
        sn.likelihood(cat, **options)


@pytest.mark.parametrize("method", ["chi2", "drifting"])
@pytest.mark.parametrize("names", FIXED_NAMES, ids="+".join)
def test_scalar_prior_fixes_parameter(cat, method, names):
    values = PARAMETERS | WIDTHS | {"w0": -0.9}
    fixed = {name: values[name] for name in names}
    model = "flat_wcdm" if {"Om", "w0"} & set(names) else "flat_lcdm"
    fit = fit_with_method(method, cat, model, priors=fixed)
    likelihood = sn.likelihood(cat, model, method=method, priors=fixed)
    check_posterior(fit, likelihood)
    assert not set(names) & set(fit.names)
    assert fixed.items() <= ({"sigma_int": pytest.approx(fit.sigma_int)} | fit.mean).items()
    unconstrained = sn.likelihood(cat, model, method=method, sigma_int=fit.sigma_int)
    point = values | {"sigma_int": fit.sigma_int}
    assert likelihood(**{n: point[n] for n in likelihood.priors}) == pytest.approx(
        unconstrained(**{n: point[n] for n in unconstrained.priors}), abs=0.01
    )
    assert len(fit.residuals()) == len(cat) and fit.names[0] in repr(fit)
    assert method == "chi2" or len(fit.latent) == len(cat)


def test_check_posterior_rejects_different_posterior(cat):
    with pytest.raises(AssertionError):
        check_posterior(sn.fit_chi2(cat, priors={"Om": 0.3}), sn.likelihood(cat, priors={"Om": 0.32}))


def test_fit_without_free_parameters_raises(cat):
    with pytest.raises(sn.CatalogueError, match="nothing to fit"):
        sn.fit_chi2(cat, priors=PARAMETERS)
    assert sn.likelihood(cat, priors=PARAMETERS, sigma_int=0.1)() == sn.likelihood(cat, sigma_int=0.1)(
        **PARAMETERS
    )


@pytest.mark.parametrize(
    "options",
    [{}, {"priors": {"Om": 0.3}}, {"priors": {"M0": -19.3}}, {"offset": OFFSETS}, {"sigma_int": SCATTERS}],
    ids=str,
)
def test_distance_fit_matches_importance_sampling(distances, options):
    check_posterior(sn.fit_chi2(distances, **options), sn.likelihood(distances, **options))


@pytest.mark.download
@pytest.mark.parametrize("priors", [{"Om": 0.3}, {"alpha": 1.3}, {"alpha": 1.3, "beta": 3.0}], ids=str)
def test_systematics_fit_with_fixed_parameters_matches_importance_sampling(load_release, priors):
    cat = load_release("snls3", systematics=True)[::8]
    check_posterior(sn.fit_chi2(cat, priors=priors), sn.likelihood(cat, priors=priors), 2048)


@pytest.mark.parametrize(
    ("priors", "kind"),
    [
        ({"Om": 0.3}, "chi2"),
        ({"M0": -19.0, "beta": 3.0}, "chi2"),
        ({"alpha": 0.13, "beta": 3.0}, "chi2"),
        ({"sigma_int": 0.15}, "chi2"),
        ({"Om": 0.3}, "distances"),
        ({"Om": 0.3, "beta": 3.0, "sigma_int": 0.1}, "bhm"),
    ],
    ids=str,
)
def test_consistency_respects_fixed_parameters(cat, distances, priors, kind):
    cat = (distances if kind == "distances" else cat).select("SNLS", "SDSS")
    result = sn.consistency(cat, 40, priors=priors, method="bhm" if kind == "bhm" else "chi2", progress=False)
    assert 0 < result.table["p"][0] <= 1 and "SNLS" in repr(result)
    assert not set(priors) & set(result.shifts["parameter"])
    assert all(getattr(result.truth, name) == value for name, value in priors.items())
    assert np.isfinite(result.offsets["offset"]).all() and len(result.left_out) and len(result.sensitivity)
    if kind != "bhm":
        scatters = {name: fit.sigma_int for name, fit in result.fits.items()}
        other_priors = {name: value for name, value in priors.items() if name != "sigma_int"}
        joint = sn.fit_chi2(cat, priors=other_priors, sigma_int=scatters).log_evidence
        separate = sum(fit.log_evidence for fit in result.fits.values())
        assert result.table["log_r"][0] == pytest.approx(joint - separate, abs=0.02)


def test_plots_omit_fixed_parameter(cat):
    result = sn.consistency(cat.select("SNLS", "SDSS"), 20, priors={"Om": 0.3}, progress=False)
    fit = result.fits["SNLS"]
    for figure in (sn.plot.corner(fit), sn.plot.hubble(fit), sn.plot.pair_contours(result, "M0", "beta")):
        assert not any("Omega" in ax.get_xlabel() + ax.get_ylabel() for ax in figure.axes)
        plt.close(figure)
    with pytest.raises(sn.CatalogueError, match="Om"):
        sn.plot.contours(fit, "Om", "M0")


@pytest.mark.parametrize("method", ["chi2", "drifting"])
@pytest.mark.parametrize(
    "options",
    [
        {"offset": OFFSETS},
        {"per_survey": "beta"},
        {"redshift_slope": ["alpha", "beta"]},
        {"sigma_int": SCATTERS},
        {"per_survey": "sigma_int"},
        {"per_survey": ["alpha", "beta"], "mass_step": True},
    ],
    ids=["offsets", "betas", "slopes", "fixed scatters", "fitted scatters", "seven nuisance parameters"],
)
def test_fit_matches_importance_sampling(cat, method, options):
    check_posterior(
        fit_with_method(method, cat, **options), sn.likelihood(cat, method=method, **options), 8192
    )


@pytest.mark.parametrize("method", ["chi2", "drifting"])
def test_per_survey_scatter_is_recovered(jla, method):
    scatters = {"SNLS": 0.1, "SDSS": 0.25}
    mock = sn.simulate(jla.select(*scatters), {s: sn.Truth(sigma_int=x) for s, x in scatters.items()})
    fit = fit_with_method(method, mock, per_survey="sigma_int")
    # Each sigma_int is measured to about 0.012.
    assert fit.sigma_int == pytest.approx(scatters, abs=0.04)
    if method == "chi2":
        chi2 = brute_force.compute_chi2_terms(
            mock, **fit.best, sigma_int=broadcast_by_survey(mock, fit.sigma_int)
        )
        for survey in scatters:
            assert chi2[mock["survey"] == survey].mean() == pytest.approx(1 - 4 / len(mock), abs=0.002)


@pytest.mark.parametrize("method", ["chi2", "shared"])
def test_per_survey_beta_is_recovered_for_many_surveys(jla, choose_size, method):
    survey_count = choose_size(20, 40)
    cat = jla[np.arange(1200) % 740].replace(
        survey=[f"s{i % survey_count}" for i in range(1200)], name=np.arange(1200).astype(str)
    )
    betas = dict(zip(cat.surveys, np.linspace(2.2, 3.8, survey_count), strict=True))
    mock = sn.simulate(cat, {survey: sn.Truth(beta=beta, sigma_int=0.1) for survey, beta in betas.items()})
    fit = fit_with_method(method, mock, per_survey="beta")
    means = np.array([fit.mean[f"beta_{survey}"] for survey in betas])
    errors = np.array([fit.std[f"beta_{survey}"] for survey in betas])
    threshold = stats.chi2(survey_count).isf(0.001)
    assert fit.ess >= 2000 and np.isfinite(fit.log_evidence)
    assert (
        (((means - list(betas.values())) / errors) ** 2).sum()
        < threshold
        < (((means - 3) / errors) ** 2).sum()
    )
