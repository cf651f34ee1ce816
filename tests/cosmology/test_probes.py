"""BAO, the CMB and other probes, against reference values, CAMB, closed forms and emcee."""

from functools import partial

import numpy as np
import pytest
from astropy.cosmology import w0waCDM
from reference import REFERENCE
from scipy import stats

import snutils as sn
from snutils.catalogue.io.bao import get_probe_files

pytestmark = pytest.mark.filterwarnings("ignore::snutils.CatalogueWarning")

BAO_AND_CMB = ["desi-dr2", "planck"]
CASES = [
    (sample, probes)
    for sample, sample_cases in REFERENCE["probes"].items()
    if sample != "about"
    for probes in sample_cases
]


def predict_quantities(probe, Om, Ode, w0, wa, **probe_parameters):
    return probe.predict(Om=Om, Ode=Ode, w0=w0, wa=wa, **probe_parameters)


@pytest.mark.download
@pytest.mark.parametrize(("sample", "probes"), CASES)
def test_model_comparison_matches_reference_values(load_release, sample, probes):
    expected = REFERENCE["probes"][sample][probes]
    cat = None if sample == "none" else load_release(sample.split(",")[0])
    offset = cat["z"] < 0.1 if "offset" in sample else None
    priors = {"w0": (-3, 1), "wa": (-3, 2)}
    study = sn.compare_models(cat, probes=probes.split(), priors=priors, offset=offset, n_sims=0)
    assert study.table["delta_chi2"][1] == pytest.approx(expected["delta_chi2"], abs=0.15)
    if "log_b" in expected:
        assert study.table["log_b"][1] == pytest.approx(expected["log_b"], abs=0.15)
    for model, fit in study.fits.items():
        for name, (mean, std) in expected.get(model, {}).items():
            assert fit.mean[name] == pytest.approx(mean, abs=0.15 * std)
            assert fit.std[name] == pytest.approx(std, rel=0.1)


@pytest.mark.download
@pytest.mark.parametrize("model", ["flat_w0wa", "lcdm"])
def test_acoustic_scale_and_bao_match_camb(load_release, model):
    import camb

    bao = sn.load_probe("desi-dr2")
    early_probe = sn.Probe(["theta_star", "rd"], [0, 0], np.eye(2))
    for row in sn.fit_chi2(load_release("union3"), model, probes=BAO_AND_CMB).samples(12):
        values = {"Ode": 1 - row["Om"], "w0": -1, "wa": 0} | dict(row)
        del values["M0"]
        settings = camb.CAMBparams()
        curvature = 1 - values["Om"] - values["Ode"]
        settings.set_cosmology(H0=values["H0"], ombh2=values["omega_b"], omk=curvature, mnu=0.06)
        settings.omch2 = values["Om"] * (values["H0"] / 100) ** 2 - values["omega_b"] - settings.omnuh2
        settings.set_dark_energy(w=values["w0"], wa=values["wa"], dark_energy_model="ppf")
        background = camb.get_background(settings)
        derived = background.get_derived_params()
        theta, rd = predict_quantities(early_probe, **values)
        assert theta == pytest.approx(derived["thetastar"] / 100, rel=3e-5)
        assert rd == pytest.approx(derived["rdrag"], rel=1e-4)
        DM = (1 + bao.z) * background.angular_diameter_distance(bao.z)
        DH = 299_792.458 / background.hubble_parameter(bao.z)
        distances = np.select(
            [bao.quantities == "DM", bao.quantities == "DH"], [DM, DH], np.cbrt(bao.z * DM**2 * DH)
        )
        assert predict_quantities(bao, **values) == pytest.approx(distances / derived["rdrag"], rel=1.5e-4)


@pytest.mark.parametrize(
    "values", [(0.3, 0.7, -1, 0), (0.25, 0.9, -1, 0), (0.4, 0.3, -1, 0), (0.35, 0.65, -0.5, -2)]
)
def test_bao_distances_match_astropy(values):
    z = np.array([0.1, 0.9, 2.33])
    cosmology = w0waCDM(100, *values[:2], w0=values[2], wa=values[3])
    probe = sn.Probe(["DM"] * 3 + ["DH"] * 3, np.ones(6), np.eye(6), np.tile(z, 2))
    expected = [*cosmology.comoving_transverse_distance(z).value, *2997.92458 / cosmology.efunc(z)]
    assert predict_quantities(probe, *values, hrd=100.0) == pytest.approx(np.divide(expected, 100), rel=2e-5)


@pytest.mark.download
def test_posterior_and_log_b_match_emcee(load_release):
    cat = load_release("union3")
    study = sn.compare_models(cat, probes=BAO_AND_CMB, n_sims=0)
    evidences = []
    for model, fit in study.fits.items():
        chain_fit = sn.fit_chi2(cat, model, probes=BAO_AND_CMB, method="emcee")
        for name in fit.names:
            assert fit.mean[name] == pytest.approx(chain_fit.mean[name], abs=0.1 * chain_fit.std[name])
            assert fit.std[name] == pytest.approx(chain_fit.std[name], rel=0.07)
        # Importance sampling from a Student's t about emcee's chain.
        chain = np.column_stack(list(chain_fit.draws.values()))
        scale = chain.std(axis=0)
        proposal = stats.multivariate_t(chain.mean(axis=0) / scale, np.cov((chain / scale).T), df=5, seed=0)
        points = proposal.rvs(40_000)
        likelihood = sn.likelihood(cat, model, probes=BAO_AND_CMB)(
            **dict(zip(chain_fit.names, (points * scale).T, strict=True))
        )
        volume = np.prod([prior.high - prior.low for prior in chain_fit.priors.values()])
        prior_fraction = 1 - 4.5 / 20 if model == "flat_w0wa" else 1
        evidences.append(
            np.log(
                np.mean(np.exp(likelihood - proposal.logpdf(points))) * scale.prod() / volume / prior_fraction
            )
        )
        assert fit.log_evidence == pytest.approx(evidences[-1], abs=0.05)
    assert study.table["log_b"][1] == pytest.approx(evidences[1] - evidences[0], abs=0.05)


def test_gaussian_probe_has_analytic_moments_and_evidence():
    covariance = np.array([[1e-4, 6e-4, 5e-3], [6e-4, 1e-2, 0], [5e-3, 0, 1]])
    fit = sn.fit_probes(sn.Probe(["Om", "w0", "H0"], [0.3, -1, 70], covariance), "flat_wcdm")
    assert [fit.mean[name] for name in fit.names] == pytest.approx([0.3, -1, 70], rel=1e-3)
    actual = np.cov(list(fit.draws.values()), aweights=fit.weights)
    scale = np.sqrt(np.outer(np.diag(covariance), np.diag(covariance)))
    assert actual / scale == pytest.approx(covariance / scale, abs=0.03)
    assert fit.log_evidence == pytest.approx(
        np.log(np.linalg.det(2 * np.pi * covariance) ** 0.5 / 240), abs=0.01
    )


@pytest.mark.download
def test_bao_with_baryon_density_matches_desi_H0():
    fit = sn.fit_probes(["desi-dr2", sn.Probe(["omega_b"], [0.02218], [[0.00055**2]])])
    assert (fit.mean["H0"], fit.std["H0"]) == pytest.approx((68.51, 0.58), abs=0.06)
    assert not fit.notes
    assert "sound horizon" in sn.fit_probes(["desi-dr2", sn.Probe(["H0"], [73], [[1]])]).notes[0]


@pytest.mark.parametrize("population", ["chi2", "drifting", "dusty"])
def test_probe_multiplies_supernova_posterior(jla, population):
    options = {"offset": "HST", "mass_step": True}
    fit_function = sn.fit_chi2 if population == "chi2" else partial(sn.fit_bhm, population=population)
    supernova_fit = fit_function(jla, **options)
    cmb = sn.fit_probes("planck")
    joint_fit = fit_function(jla, probes="planck", **options)
    weights = np.array([supernova_fit.std["Om"], cmb.std["Om"]]) ** -2.0
    assert joint_fit.mean["Om"] == pytest.approx(
        np.average([supernova_fit.mean["Om"], cmb.mean["Om"]], weights=weights), abs=0.001
    )
    assert joint_fit.std["Om"] == pytest.approx(weights.sum() ** -0.5, rel=0.06)
    assert {"H0", "omega_b", "offset", "mass_step"} <= set(joint_fit.names)
    if population == "chi2":
        assert joint_fit.sigma_int == supernova_fit.sigma_int


def test_probe_parameters_accept_priors():
    free = sn.fit_probes("planck")
    fixed = sn.fit_probes("planck", priors={"H0": 70})
    assert fixed.mean["H0"] == 70 and fixed.mean["Om"] < free.mean["Om"] - 0.02
    as_prior = sn.fit_probes("planck", priors={"H0": sn.Gaussian(70, 0.5)})
    as_probe = sn.fit_probes(["planck", sn.Probe(["H0"], [70], [[0.25]])])
    assert as_prior.mean == pytest.approx(as_probe.mean, rel=1e-3)
    assert as_prior.log_evidence - as_probe.log_evidence == pytest.approx(
        np.log(80 / 0.5 / (2 * np.pi) ** 0.5), abs=0.02
    )
    assert sn.fit_probes("planck", priors={"H0": (60, 67)}).interval("H0", 0.999)[1] < 67


@pytest.mark.download
@pytest.mark.parametrize(
    "reformat",
    [
        str,
        str.lower,
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: "My BAO\n" + text.replace("# ", "").replace(" ", ","),
        lambda text: text.replace(" ", ";").replace(".", ","),
    ],
)
def test_bao_files_load_in_every_text_format(tmp_path, reformat):
    values, covariance = (tmp_path / f"bao_{part}.txt" for part in ("mean", "cov"))
    for source, target in zip(get_probe_files("desi-dr2"), (values, covariance), strict=True):
        target.write_bytes(reformat(source.read_text()).encode())
    expected = sn.fit_probes("desi-dr2").chi2
    assert sn.fit_probes([values]).chi2 == sn.fit_probes([(values, covariance)]).chi2 == expected
    with pytest.raises(sn.CatalogueError, match="share data"):
        sn.fit_probes([values, "desi-dr2"])
    covariance.write_text("1 0\n0 1\n")
    with pytest.raises(sn.CatalogueError, match="must match"):
        sn.fit_probes([values])
    values.write_text("0.5 0.47 f_sigma8\n0.6 13 DM_over_rs\n")
    with pytest.raises(sn.CatalogueError, match="one of DM_over_rs"):
        sn.fit_probes([values])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: sn.fit_probes([]), "must be a probe"),
        (lambda: sn.fit_probes("wmap"), "neither a file nor a probe"),
        (lambda: sn.fit_probes(["planck", "planck-desi"]), "share data"),
        (lambda: sn.fit_probes("planck", "flat_w0wa", priors={"w0": -0.5, "wa": 1}), "below 0"),
        (lambda: sn.fit_probes("planck").residuals(), "no supernovae"),
        (lambda: sn.Probe(["alpha"], [0.1], [[1]]), "use priors="),
        (lambda: sn.Probe(["Om", "w0"], [0.3, -1], [[1, 2], [2, 1]]), "positive definite"),
        (lambda: sn.Probe(["Om", "w0"], [0.3, -1], [[0, 2], [2, 0]]), "variance that is not positive"),
        (lambda: sn.Probe(["DM"], [13], [[1]]), "redshift"),
    ],
)
def test_invalid_probe_raises(call, message):
    with pytest.raises(sn.CatalogueError, match=message):
        call()


def test_early_dark_energy_is_noted():
    fit = sn.fit_probes("planck", "flat_w0wa", priors={"w0": -1.5, "wa": (1.2, 1.5)})
    assert any("last scattering" in note for note in fit.notes)
