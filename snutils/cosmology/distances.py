"""Distances from a cosmology's expansion rate."""

import math
from functools import cache

import numpy as np
from numpy.polynomial import chebyshev
from numpy.typing import ArrayLike

from .._utils.jit import compile_kernel
from .._utils.types import Array, Values
from ..errors import CatalogueError
from .models import CURVED_W0WA, Cosmology

LIGHT_SPEED = 299_792.458  #: km/s
H0 = 73.0  #: km/s/Mpc. It is degenerate with M0, so it is fixed.

_MAGNITUDES_PER_LOG = 5 / math.log(10)


def distance_modulus(
    z: ArrayLike,
    Om: float = 0.3,
    Ode: float | None = None,
    w0: float = -1.0,
    wa: float = 0.0,
    *,
    z_hel: ArrayLike | None = None,
) -> Array:
    """μ = 5 log10[(1 + z_hel) D_M(z) / 10 pc], in magnitudes, for H0 = 73 km/s/Mpc and no radiation.

    Parameters
    ----------
    z : array_like
        Redshifts in the frame of the microwave background.
    Om, Ode : float
        Today's densities of matter and dark energy. Without Ode the universe is flat.
    w0, wa : float
        Dark energy has the equation of state w0 + wa z / (1 + z).
    z_hel : array_like, optional
        Redshifts in the frame of the Sun. By default they are z.

    Returns
    -------
    numpy.ndarray
        NaN in a universe with no big bang, and where the distance is not positive.

    Examples
    --------
    >>> sn.distance_modulus([0.1, 1.0], Om=0.3).round(2)
    array([38.22, 44.01])
    """
    values = {"Om": Om, "Ode": 1 - Om if Ode is None else Ode, "w0": w0, "wa": wa}
    return compute_distance_modulus(CURVED_W0WA, values, z, z_hel)


def compute_distance_modulus(
    cosmology: Cosmology, values: Values, z: ArrayLike, z_hel: ArrayLike | None = None
) -> Array:
    """Return μ at `z` and `z_hel` in one universe of `cosmology`, whose parameters are the numbers in `values`."""
    z = np.asarray(z, dtype=float)
    if not (np.isfinite(z) & (z > 0)).all():
        raise CatalogueError("A distance modulus needs redshifts that are finite and above 0.")
    values = {name: np.array([values[name]], dtype=float) for name in cosmology.priors}
    if not cosmology.has_big_bang(values)[0]:
        return np.full(z.shape, np.nan)
    nodes = RedshiftNodes(float(z.max()), 96)
    # The comoving distance is interpolated, and not μ, which is singular at a closed universe's antipode.
    series = nodes.to_series @ nodes.compute_comoving_ratio(cosmology, values)[:, 0]
    x = np.log1p(z).ravel()
    ratio = chebyshev.chebval(2 * x / nodes.span - 1, series)
    apply_curvature(ratio[:, None], x, cosmology.compute_curvature(values))
    return compute_hubble_law(z, z_hel) + _MAGNITUDES_PER_LOG * np.log(ratio).reshape(z.shape)


def compute_hubble_law(z: Array, z_hel: ArrayLike | None = None) -> Array:
    """Return the part of μ that no cosmology changes: 5 log10[(1 + `z_hel`) (c / H0) ln(1 + `z`) / 10 pc]."""
    z_hel = np.asarray(z if z_hel is None else z_hel)
    return 25 + _MAGNITUDES_PER_LOG * np.log((1 + z_hel) * LIGHT_SPEED / H0 * np.log1p(z))


@compile_kernel()
def apply_curvature(distances: Array, units: Array, curvature: Array) -> None:
    """Convert comoving `distances` to transverse ones in place. Past the antipode they become NaN.

    `distances` has shape (redshifts, universes). Each row is in `units` of c / H0, and each column has an Ωk in
    `curvature`.
    """
    for i in range(len(curvature)):
        if abs(curvature[i]) > 1e-12:
            for j in range(len(units)):
                angle = math.sqrt(abs(curvature[i])) * distances[j, i] * units[j] + 1e-12
                if curvature[i] > 0:
                    distances[j, i] *= math.sinh(angle) / angle
                else:
                    distances[j, i] *= math.sin(angle) / angle if 0 < angle < math.pi else math.nan


class RedshiftNodes:
    """`node_count` Chebyshev nodes in x = ln(1 + z), from 0 to `z_max`.

    A distance curve is μ less the Hubble law at these nodes. It is smooth, so the cost of a universe does not depend
    on the number of supernovae.

    Attributes
    ----------
    to_series, to_running_mean : numpy.ndarray
        The matrices from values at the nodes to their Chebyshev series, and to their mean over (0, x).
    """

    def __init__(self, z_max: float, node_count: int) -> None:
        self.span = math.log1p(z_max)
        nodes, self.to_series, self.to_running_mean = _build_chebyshev_operators(node_count)
        self.x = self.span * (nodes + 1) / 2
        self.z = np.expm1(self.x)

    def compute_comoving_ratio(self, cosmology: Cosmology, values: Values) -> Array:
        """Return D_C H0 / (c x), the mean of (1 + z) H0 / H over (0, x), with shape (nodes, universes of `values`)."""
        with np.errstate(invalid="ignore", divide="ignore"):
            rate = cosmology.compute_squared_rate(self.z, values)
            np.sqrt(rate, out=rate)
            return self.to_running_mean @ np.divide(1 + self.z[:, None], rate, out=rate)

    def compute_curves(self, cosmology: Cosmology, values: Values) -> Array:
        """Return a distance curve for each universe of `values`, in rows. With no big bang a row is NaN."""
        ratio = self.compute_comoving_ratio(cosmology, values)
        if cosmology.is_curved:
            ratio[:, ~cosmology.has_big_bang(values)] = np.nan
            apply_curvature(ratio, self.x, cosmology.compute_curvature(values))
        np.log(ratio, out=ratio)
        ratio *= _MAGNITUDES_PER_LOG
        return ratio.T

    def build_interpolation(self, z: Array) -> Array:
        """Return the matrix that takes values at the nodes to values at `z`."""
        return chebyshev.chebvander(2 * np.log1p(z) / self.span - 1, len(self.x) - 1) @ self.to_series


@cache
def _build_chebyshev_operators(node_count: int) -> tuple[Array, Array, Array]:
    """Return `node_count` nodes on (-1, 1), and the matrices from values there to their series and running mean."""
    nodes = chebyshev.chebpts1(node_count)
    to_series: Array = np.linalg.inv(chebyshev.chebvander(nodes, node_count - 1)).astype(float)
    integral = chebyshev.chebvander(nodes, node_count) @ chebyshev.chebint(to_series, lbnd=-1)
    return nodes, to_series, integral / (nodes + 1)[:, None]
