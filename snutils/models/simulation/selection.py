"""Magnitude selection, and the Malmquist correction for it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from ..._utils.types import Array
from ...catalogue.core import Catalogue
from ...errors import CatalogueError, format_list


@dataclass(frozen=True)
class Selection:
    """A magnitude limit for each survey: a supernova is detected with probability Φ((limit - mb) / width).

    Attributes
    ----------
    limits : dict, optional
        Each survey's limit in mb; a survey that is not named has none. By default each has the 95th
        percentile of its real supernovae.
    width : float
        The width of the transition at the limit, in magnitudes.
    corrected : bool
        Whether mb then gets a Malmquist correction: a spline in redshift of the bias in the distance modulus.

    Examples
    --------
    >>> mock = sn.simulate(sn.load("jla"), sn.Truth(), selection=sn.Selection({"SNLS": 24.0}))
    >>> bool(mock.select("SNLS")["biascor"].max() > 0.05)
    True
    """

    limits: Mapping[str, float] | None = None
    width: float = 0.15
    corrected: bool = True

    def __post_init__(self) -> None:
        if not (self.width >= 0 and np.isfinite([self.width, *(self.limits or {}).values()]).all()):
            raise CatalogueError(f"A selection needs finite limits and a width of 0 or more; not {self}.")

    def compute_row_limits(self, cat: Catalogue) -> Array:
        """Return the magnitude limit for each row of `cat`."""
        limits = self.limits
        if limits is None:
            limits = {survey: np.quantile(cat.select(survey)["mb"], 0.95) for survey in cat.surveys}
        if unknown := set(limits) - set(cat.surveys):
            raise CatalogueError(f"{cat.name} has no survey {format_list(unknown)} to put a limit on.")
        return np.array([limits.get(survey, np.inf) for survey in cat["survey"]])


def fit_malmquist_spline(z: Array, bias: Array, weights: Array) -> Callable[[Array], Array]:
    """Return a least-squares spline of `bias` against `z` with `weights`, constant outside the range of `z`."""
    from scipy.interpolate import make_lsq_spline  # Slow to import, and few calls need it.

    distinct, index = np.unique(z, return_inverse=True)
    if len(distinct) < 4:
        return lambda redshifts: np.full(np.shape(redshifts), np.average(bias, weights=weights))
    summed_weights = np.bincount(index, weights)
    degree = min(3, len(distinct) // 4)
    interior_knots = np.quantile(distinct, [0.5, 0.8] if len(distinct) >= 80 else [])
    knots = np.concatenate(
        [np.repeat(distinct[0], degree + 1), interior_knots, np.repeat(distinct[-1], degree + 1)]
    )
    spline = make_lsq_spline(
        distinct, np.bincount(index, weights * bias) / summed_weights, knots, degree, np.sqrt(summed_weights)
    )
    return lambda redshifts: spline(np.clip(redshifts, distinct[0], distinct[-1]))


def compute_simulated_correction(mocks: Catalogue, alpha: float, beta: float) -> Array:
    """Return the addition to mb that removes the bias in μ of one survey's fitted `mocks`, for `alpha` and `beta`."""
    psi = np.array([1, alpha, -beta])
    bias = psi @ (mocks.observed - [mocks["sim_mb"], mocks["sim_x1"], mocks["sim_c"]])
    # Weighted as a cosmology fit would be, with 0.1 mag for the coherent scatter.
    weights = 1 / (mocks.error_matrices @ psi @ psi + 0.1**2)
    return -fit_malmquist_spline(mocks["z"], bias, weights)(mocks["z"])
