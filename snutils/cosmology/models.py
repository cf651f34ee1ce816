"""A cosmology: its parameters, their priors and its expansion rate."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .._utils.jit import compile_kernel, exp
from .._utils.types import Array, Mask, Values
from ..errors import CatalogueError, format_list
from ..priors import DEFAULT_PRIORS, Prior


def compute_cpl_density(z: Array, w0: Any = -1.0, wa: Any = 0.0) -> Array:
    """Return the density of dark energy at `z` over today's, for the equation of state `w0` + `wa` z / (1 + z)."""
    size = np.broadcast(w0, wa).size
    return _evaluate_cpl_density(z.ravel(), np.full(size, w0, dtype=float), np.full(size, wa, dtype=float))


@compile_kernel()
def _evaluate_cpl_density(z: Array, w0: Array, wa: Array) -> Array:
    density = np.empty((len(z), len(w0)))
    for j in range(len(z)):
        log_expansion = math.log1p(z[j])
        fraction = z[j] / (1 + z[j])
        for i in range(len(w0)):
            density[j, i] = exp(3 * (1 + w0[i] + wa[i]) * log_expansion - 3 * wa[i] * fraction)
    return density


@compile_kernel()
def _sum_densities(z: Array, Om: Array, curvature: Array, dark_energy: Array) -> Array:
    """Return the Friedmann equation's (H / H0)². `dark_energy` has a column for each universe, or one for all."""
    squared_rate = np.empty((len(z), len(Om)))
    for j in range(len(z)):
        y = 1 + z[j]
        for i in range(len(Om)):
            density = dark_energy[j, i] if dark_energy.shape[1] > 1 else dark_energy[j, 0]
            squared_rate[j, i] = (Om[i] * y + curvature[i]) * y * y + (1 - Om[i] - curvature[i]) * density
    return squared_rate


@dataclass(frozen=True, eq=False)
class Cosmology:
    """A family of universes with matter, dark energy and, if it has the parameter Ode, curvature.

    The methods take `values`, a dict in which Om is an array with an entry for each universe. The other parameters
    are arrays of that length, or numbers. A function of redshift has shape (redshifts, universes).

    Attributes
    ----------
    name : str
        The name that fits report.
    priors : dict of Prior
        The default prior of each parameter. Om is always one of them.
    dark_energy_density : callable
        The density of dark energy over today's, given a column of redshifts and the parameters other than Om and Ode
        by name. It must broadcast.
    """

    name: str
    priors: Mapping[str, Prior] = field(repr=False)
    dark_energy_density: Callable[..., Array] = field(default=compute_cpl_density, repr=False)

    @property
    def is_curved(self) -> bool:
        """Whether the density of dark energy, Ode, is a parameter. Otherwise the universe is flat."""
        return "Ode" in self.priors

    def fill_defaults(self, values: Values) -> dict[str, Any]:
        """Return `values` with any of Ode, w0 and wa that it lacks set as in flat ΛCDM."""
        return {"Ode": 1 - values["Om"], "w0": -1.0, "wa": 0.0, **values}

    def compute_curvature(self, values: Values) -> Array:
        """Return Ωk = 1 - Om - Ode for each universe in `values`."""
        return 1 - values["Om"] - values["Ode"] if self.is_curved else np.zeros(len(values["Om"]))

    def compute_dark_energy(self, z: Array, values: Values) -> Array:
        """Return the density of dark energy at `z` over today's. It has one column if all `values` share it."""
        parameters = {name: values[name] for name in self.priors if name not in ("Om", "Ode")}
        return self.dark_energy_density(z[:, None], **parameters)

    def compute_squared_rate(self, z: Array, values: Values, dark_energy: Array | None = None) -> Array:
        """Return (H / H0)² at `z`, without radiation. Pass `dark_energy` if it is already computed for `values`."""
        if dark_energy is None:
            dark_energy = self.compute_dark_energy(z, values)
        Om = np.array(values["Om"], dtype=float)
        return _sum_densities(
            z, Om, self.compute_curvature(values), np.ascontiguousarray(dark_energy, dtype=float)
        )

    def has_big_bang(self, values: Values) -> Mask:
        """Return whether H² stays positive at all earlier times, for each universe in `values`.

        Only a closed universe can bounce. With a cosmological constant H² = Om y³ + Ωk y² + Ode, in y = 1 + z,
        has its minimum at y = -2 Ωk / (3 Om). That criterion is applied whatever the dark energy is.
        """
        Om = values["Om"]
        closure = -self.compute_curvature(values)
        return (2 * closure <= 3 * Om + 1e-12) | (27 * Om**2 * (1 + closure - Om) > 4 * closure**3)

    def has_matter_era(self, values: Values) -> Any:
        """Return whether matter outweighs dark energy at early times, w0 + wa < 0, for each universe in `values`."""
        values = self.fill_defaults(values)
        return values["w0"] + values["wa"] < 0


_W0WA_PRIORS = {"w0": Prior(-3, 1), "wa": Prior(-10, 5)}

#: The cosmologies that a fit takes by name.
COSMOLOGIES = {
    name: Cosmology(name, {"Om": DEFAULT_PRIORS["Om"]} | priors)
    for name, priors in {
        "flat_lcdm": {},
        "lcdm": {"Ode": DEFAULT_PRIORS["Ode"]},
        "flat_wcdm": {"w0": DEFAULT_PRIORS["w0"]},
        "flat_w0wa": _W0WA_PRIORS,
    }.items()
}

#: The cosmology that contains all of those, for functions that take Om, Ode, w0 and wa as numbers.
CURVED_W0WA = Cosmology("w0wa", {**COSMOLOGIES["lcdm"].priors, **_W0WA_PRIORS})


def get_cosmology(name: str) -> Cosmology:
    """Return the cosmology called `name`."""
    if name not in COSMOLOGIES:
        raise CatalogueError(f"Unknown model {name!r}. The models are {format_list(COSMOLOGIES)}.")
    return COSMOLOGIES[name]
