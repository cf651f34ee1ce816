"""Distance moduli and their basis, against astropy and closed forms."""

import numpy as np
import pytest
from astropy.cosmology import w0waCDM

import snutils as sn
from snutils.cosmology.models import COSMOLOGIES

Z = np.geomspace(0.001, 2.3, 12)


def draw_cosmologies(model, sample_count):
    rng = np.random.default_rng(0)
    return np.array([prior.at(rng.random(sample_count)) for prior in model.priors.values()]).T


@pytest.mark.parametrize("model", COSMOLOGIES.values(), ids=COSMOLOGIES)
def test_distances_match_astropy_over_the_prior(choose_size, model):
    sample_count = choose_size(15, 100)
    corners = np.array(np.meshgrid(*[(p.low, p.high) for p in model.priors.values()])).reshape(
        len(model.priors), -1
    )
    compared_count = 0
    for point in np.vstack([draw_cosmologies(model, sample_count), corners.T]):
        values = model.fill_defaults(dict(zip(model.priors, point, strict=True)))
        Om, Ode, w0, wa = (values[name] for name in ("Om", "Ode", "w0", "wa"))
        y = np.linspace(1, 30, 3000)
        if (Om * y**3 + (1 - Om - Ode) * y**2 + Ode).min() < 0.05:
            continue
        expected = w0waCDM(73, Om, Ode, w0=w0, wa=wa, Tcmb0=0).luminosity_distance(Z).value
        mu = sn.distance_modulus(Z, Om, Ode, w0, wa)
        np.testing.assert_array_equal(np.isnan(mu), expected <= 0)
        np.testing.assert_allclose(
            mu[expected > 0], 25 + 5 * np.log10(expected[expected > 0]), atol=1e-5, rtol=0
        )
        compared_count += 1
    # The limit is 85% of 100 samples, less 3 times the increase in the binomial standard error.
    assert compared_count / sample_count > 0.85 - 3 * (0.85 * 0.15) ** 0.5 * (sample_count**-0.5 - 100**-0.5)


def test_heliocentric_redshift_scales_the_distance():
    shift = sn.distance_modulus(0.02, z_hel=0.021) - sn.distance_modulus(0.02)
    assert shift == pytest.approx(5 * np.log10(1.021 / 1.02))


def test_has_big_bang_requires_positive_h_squared():
    Om, Ode = draw_cosmologies(COSMOLOGIES["lcdm"], 2000).T
    y = np.geomspace(1, 1e5, 4000)[:, None]
    expected = (Om * y**3 + (1 - Om - Ode) * y**2 + Ode).min(axis=0) > 0
    np.testing.assert_array_equal(COSMOLOGIES["lcdm"].has_big_bang({"Om": Om, "Ode": Ode}), expected)
    assert 0 < (~expected).sum() < 400
    assert np.isnan(sn.distance_modulus(0.1, 0.05, 1.9))


def test_basis_reproduces_distances_with_six_vectors(jla):
    model = COSMOLOGIES["flat_lcdm"]
    distances = sn.likelihood(jla).distances
    basis, Om = distances.prior_basis, draw_cosmologies(model, 20)
    coefficients = distances.compute_coefficients(Om)
    expected = np.array([sn.distance_modulus(jla["z"], value, z_hel=jla["z_hel"]) for value in Om[:, 0]])
    assert len(basis.vectors) <= 6
    np.testing.assert_allclose(distances.compute_moduli(Om), expected, atol=1e-5, rtol=0)
    assert (
        np.std(basis.offset + coefficients[0][:, None] + coefficients[1:].T @ basis.vectors - expected) < 1e-5
    )
