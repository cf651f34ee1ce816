"""A custom `Cosmology`, with a new dark energy density or four free parameters, for supernovae and probes."""

import numpy as np
import pytest
from scipy.integrate import quad

import snutils as sn
from snutils.cosmology.distances import compute_distance_modulus
from snutils.cosmology.models import COSMOLOGIES, CURVED_W0WA, Cosmology
from snutils.cosmology.probes import CombinedProbes

pytestmark = pytest.mark.filterwarnings("ignore::snutils.CatalogueWarning")

LINEAR = Cosmology(
    "linear", {**COSMOLOGIES["lcdm"].priors, "slope": sn.Prior(0, 1)}, lambda z, slope: 1 + slope * z
)


@pytest.mark.parametrize("Ode", [0.4, 0.7, 0.9])
def test_supernova_and_bao_distances_match_quadrature(Ode):
    Om, slope, z, hrd = 0.3, 0.4, 1.5, 100.0
    curvature = 1 - Om - Ode

    def compute_rate(z):
        return np.sqrt(Om * (1 + z) ** 3 + curvature * (1 + z) ** 2 + Ode * (1 + slope * z))

    comoving = quad(lambda z: 1 / compute_rate(z), 0, z)[0]
    transverse = comoving * np.sinc(np.emath.sqrt(-curvature) * comoving / np.pi).real
    values = {"Om": Om, "Ode": Ode, "slope": slope}
    expected_mu = 25 + 5 * np.log10((1 + z) * transverse * 299_792.458 / 73)
    assert compute_distance_modulus(LINEAR, values, z) == pytest.approx(expected_mu, abs=1e-8)
    probes = CombinedProbes([sn.Probe(["DM", "DH"], [1, 1], np.eye(2), [z, z])], LINEAR)
    (predicted,) = probes.predict_quantities(
        {name: np.array([x]) for name, x in (values | {"hrd": hrd}).items()}
    )
    np.testing.assert_allclose(
        predicted, 2997.92458 / hrd * np.array([transverse, 1 / compute_rate(z)]), rtol=1e-7
    )


def test_fit_with_four_free_cosmological_parameters_recovers_a_gaussian_probe(monkeypatch):
    monkeypatch.setitem(COSMOLOGIES, "w0wa", CURVED_W0WA)
    mean = {"Om": 0.3, "Ode": 0.65, "w0": -0.9, "wa": -0.5}
    std = np.array([0.02, 0.05, 0.1, 0.2])
    priors = {
        name: (value - 6 * error, value + 6 * error)
        for (name, value), error in zip(mean.items(), std, strict=True)
    }
    fit = sn.fit_probes([sn.Probe(list(mean), list(mean.values()), np.diag(std**2))], "w0wa", priors=priors)
    np.testing.assert_allclose([fit.mean[name] - mean[name] for name in mean] / std, 0, atol=0.05)
    np.testing.assert_allclose([fit.std[name] for name in mean], std, rtol=0.05)


def test_predict_error_names_missing_parameters():
    with pytest.raises(sn.CatalogueError, match="needs Om, H0, omega_b"):
        sn.load_probe("planck").predict(Om=0.3)
