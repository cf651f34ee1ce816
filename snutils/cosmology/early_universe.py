"""What BAO and the CMB measure: distances in units of the sound horizon.

At these redshifts the cosmology's expansion rate gains photons, two massless neutrinos and one massive neutrino:

    (H / 100)² = h² (H / H0)²  +  (ω_γ + 2 ω_1) / a⁴ + [(ω_1 / a⁴)^1.83 + (ω_ν / a³)^1.83]^(1 / 1.83) - ω_ν / a³.

Om already counts the massive neutrino as matter, and dark energy gives up today's value of the new terms. Every
distance is a weighted sum of 1 / H at fixed scale factors, so many universes cost one matrix product.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.polynomial.legendre import leggauss

from .._utils.types import Array, Values
from .distances import LIGHT_SPEED, RedshiftNodes, apply_curvature
from .models import Cosmology

PHOTON_DENSITY = 2.47298e-5
#: The density of each species of neutrino while it is relativistic.
NEUTRINO_DENSITY = PHOTON_DENSITY * 7 / 8 * (4 / 11) ** (4 / 3) * 3.044 / 3
MASSIVE_NEUTRINO_DENSITY = 0.06 / 93.14

#: The densities of baryons, and of baryons with cold dark matter, about which this module's power laws fit CAMB.
PIVOT_DENSITIES = {"omega_b": 0.02223, "omega_bc": 0.1421}

_HUBBLE_DISTANCE = LIGHT_SPEED / 100
_LAST_SCATTERING = 1 / 1091.071  # A scale factor.


def _compute_radiation(a: Any) -> Any:
    """Return what photons and neutrinos add to (H / 100)² at the scale factor `a`, beyond their part of Om."""
    as_matter = MASSIVE_NEUTRINO_DENSITY / a**3
    massive = ((NEUTRINO_DENSITY / a**4) ** 1.83 + as_matter**1.83) ** (1 / 1.83)
    return (PHOTON_DENSITY + 2 * NEUTRINO_DENSITY) / a**4 + massive - as_matter


def _build_gauss_rule(node_count: int, low: float, high: float) -> tuple[Array, Array]:
    nodes, weights = leggauss(node_count)
    return low + (high - low) * (nodes + 1) / 2, (high - low) * weights / 2


class RateTerms(NamedTuple):
    """The parts of the expansion rate that do not depend on h: (H / 100)² = h² `squared_rate` + `radiation`."""

    squared_rate: Array
    radiation: Array
    curvature: Array


class SoundHorizonDistances:
    """The BAO distances at the redshifts `z` in a `cosmology`, and if `has_acoustic_angle`, the CMB's θ*."""

    def __init__(self, cosmology: Cosmology, z: Array, has_acoustic_angle: bool) -> None:
        self._cosmology = cosmology
        self._z = z
        self._has_acoustic_angle = has_acoustic_angle
        nodes = RedshiftNodes(max(z, default=1), 14 if len(z) else 1)
        late_a = np.exp(-nodes.x)
        self._late = slice(len(late_a))
        interpolation = nodes.build_interpolation(z)
        self._to_radial = interpolation / (late_a * (1 + z[:, None]))
        self._to_comoving = interpolation @ nodes.to_running_mean * np.log1p(z[:, None]) / late_a
        root_a, weights = _build_gauss_rule(20, _LAST_SCATTERING**0.5, 1)
        self._since_last_scattering = slice(len(late_a), len(late_a) + len(root_a))
        self._to_last_scattering = 2 * weights / root_a**3
        early_a, self._early_weights = _build_gauss_rule(8, 0, _LAST_SCATTERING)
        self._early_a = np.append(early_a, _LAST_SCATTERING)[:, None]
        a = np.concatenate([late_a, root_a**2, self._early_a[:, 0]]) if has_acoustic_angle else late_a
        self._node_z = 1 / a - 1
        self._radiation = _compute_radiation(a)[:, None]

    def compute_rate_terms(self, values: Values) -> RateTerms:
        """Return the `RateTerms` at the integration nodes, for the cosmological parameters in `values`."""
        dark_energy = self._cosmology.compute_dark_energy(self._node_z, values)
        return RateTerms(
            self._cosmology.compute_squared_rate(self._node_z, values, dark_energy),
            self._radiation - _compute_radiation(1.0) * dark_energy,
            self._cosmology.compute_curvature(values),
        )

    def predict_quantities(self, values: Values, terms: RateTerms) -> dict[str, Array]:
        """Return each quantity by name, for `values` with either hrd, or H0 and omega_b, and their `terms`.

        DM, DH and DV have shape (redshifts, universes).
        """
        if "omega_b" in values:
            h = values["H0"] / 100
            rate = h**2 * terms.squared_rate
            rate += terms.radiation
            omega_m = values["Om"] * h**2
            omega_bc = omega_m - MASSIVE_NEUTRINO_DENSITY
            log_baryons = np.log(values["omega_b"] / PIVOT_DENSITIES["omega_b"])
            log_matter = np.log(omega_bc / PIVOT_DENSITIES["omega_bc"])
            rd = 147.285 * np.exp(-0.12848 * log_baryons - 0.25520 * log_matter)
            quantities = {"rd": rd, "hrd": h * rd, "omega_m": omega_m, "omega_bc": omega_bc}
        else:
            # h and the sound horizon then enter only as their product, and radiation not at all.
            h = 1.0
            rate = terms.squared_rate.copy()
            rd = values.get("hrd", np.nan)
            quantities = {}
        hubble_distances = np.divide(_HUBBLE_DISTANCE, np.sqrt(rate, out=rate), out=rate)
        curvature = terms.curvature * h**2
        if self._has_acoustic_angle:
            a_star = 1 / (1 + 1090.071 * np.exp(-0.02773 * log_baryons + 0.01142 * log_matter))
            quantities["theta_star"] = self._compute_angle(
                hubble_distances, curvature, values["omega_b"], a_star
            )
        transverse = _to_transverse(self._to_comoving @ hubble_distances[self._late], curvature) / rd
        radial = self._to_radial @ hubble_distances[self._late] / rd
        volume = self._z[:, None] * transverse**2 * radial
        return quantities | {"DM": transverse, "DH": radial, "DV": np.cbrt(volume)}

    def _compute_angle(
        self, hubble_distances: Array, curvature: Array, omega_b: Array, a_star: Array
    ) -> Array:
        """Return θ* = r* / D_M(z*). The nodes end at a fixed scale factor, and the step to `a_star` is added."""
        light = hubble_distances[-len(self._early_a) :] / self._early_a**2
        sound = light / np.sqrt(3 + 9 / (4 * PHOTON_DENSITY) * omega_b * self._early_a)
        step = a_star - _LAST_SCATTERING
        horizon = self._early_weights @ sound[:-1] + step * sound[-1]
        comoving = self._to_last_scattering @ hubble_distances[self._since_last_scattering] - step * light[-1]
        return horizon / _to_transverse(comoving[None], curvature)[0]


def _to_transverse(comoving: Array, curvature: Array) -> Array:
    """Return D_M for the distances `comoving` in Mpc, which it overwrites. `curvature` is Ωk h²."""
    apply_curvature(comoving, np.full(len(comoving), 1 / _HUBBLE_DISTANCE), curvature)
    return comoving


def check_early_universe(cosmology: Cosmology, draws: Values, weights: Array) -> Iterator[str]:
    """Yield a note for each way in which `draws` with `weights` leave the range where the formulae here hold."""
    values = cosmology.fill_defaults(draws)
    omega_bc = values["Om"] * (values["H0"] / 100) ** 2 - MASSIVE_NEUTRINO_DENSITY
    for name, density in {"omega_b": values["omega_b"], "omega_bc": omega_bc}.items():
        if abs(np.sum(weights * density) / PIVOT_DENSITIES[name] - 1) > 0.1:
            yield f"{name} is over 10% from Planck's, where the formula for the sound horizon was fitted."
    dark_energy = values["Ode"] * cosmology.compute_dark_energy(np.array([1 / _LAST_SCATTERING - 1]), values)
    fraction = np.sum(weights * (dark_energy > 0.01 * values["Om"] / _LAST_SCATTERING**3))
    if fraction > 0.05:
        yield (
            f"In {fraction:.0%} of the posterior, dark energy matters at last scattering. Neither the sound horizon's "
            "formula nor the CMB's compression holds there: add data, or narrow the priors on w0 and wa."
        )
