"""Priors: their defaults, a user's changes to them, and the joint prior of several parameters."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
from numpy.polynomial.legendre import leggauss
from scipy.special import ndtr, ndtri

from .errors import CatalogueError, format_list

#: A typical absolute magnitude. A distance modulus loads as mb = μ + M_PIVOT, and residuals are taken about it.
M_PIVOT = -19.3

LOG_2PI = float(np.log(2 * np.pi))

_NODES, _WEIGHTS = leggauss(96)


@dataclass(frozen=True)
class Prior:
    """A density between two ends: uniform in x or in ln x, times a Gaussian in x if it has a `std`.

    Parameters
    ----------
    low, high : float
        The ends. If they are equal, the parameter is fixed.
    logarithmic : bool
        Whether the density is uniform in ln x.
    mean, std : float
        The mean and the standard deviation of the Gaussian.

    Examples
    --------
    >>> float(sn.Prior(0.01, 1, logarithmic=True).at(0.5))
    0.1
    """

    low: float
    high: float
    logarithmic: bool = False
    mean: float = 0.0
    std: float = np.inf

    def __post_init__(self) -> None:
        if not (np.isfinite([self.low, self.high]).all() and self.low <= self.high and self.std > 0):
            raise CatalogueError(f"A prior needs finite ends, low < high, and a positive width; not {self}.")

    def at(self, fraction: np.ndarray) -> np.ndarray:
        """Return the value that lies `fraction` of the way from `low` to `high`."""
        if self.logarithmic:
            return self.low * (self.high / self.low) ** fraction
        return self.low + (self.high - self.low) * fraction

    def to_fraction(self, value: np.ndarray | float) -> np.ndarray:
        """Return the position of `value` between `low` (0) and `high` (1). This is the inverse of `at`."""
        if self.logarithmic:
            return np.log(np.divide(value, self.low)) / np.log(self.high / self.low)
        return np.subtract(value, self.low) / (self.high - self.low)

    def compute_pull(self, value: np.ndarray) -> np.ndarray:
        """Return (`value` - mean) / std, whose square the prior adds to χ². It is 0 unless the prior is Gaussian."""
        return (value - self.mean) / self.std

    @property
    def is_gaussian(self) -> bool:
        """Whether the prior has a Gaussian factor."""
        return bool(self.std < np.inf)

    @property
    def spread(self) -> float:
        """The standard deviation of the Gaussian, or else that of a uniform density between the ends."""
        return min(self.std, (self.high - self.low) / 12**0.5)

    @cached_property
    def log_norm(self) -> float:
        """The log density per unit fraction where the pull is 0."""
        if not self.is_gaussian:
            return 0.0
        start, end = self.to_fraction(np.clip(self.mean + self.std * np.array([-9, 9]), self.low, self.high))
        pulls = self.compute_pull(self.at(start + (end - start) * (_NODES + 1) / 2))
        return float(-np.log((end - start) / 2 * _WEIGHTS @ np.exp(-(pulls**2) / 2)))


@dataclass(frozen=True)
class Gaussian:
    """A Gaussian prior. It multiplies the parameter's default prior, so it keeps that prior's two ends.

    Parameters
    ----------
    mean, std : float
        Its centre and its standard deviation, in the parameter's units.

    Examples
    --------
    >>> fit = sn.fit_chi2(sn.load("jla"), priors={"Om": sn.Gaussian(0.315, 0.007)})
    >>> round(fit.mean["Om"], 2)
    0.31
    """

    mean: float
    std: float


type PriorChanges = Mapping[str, float | tuple[float, float] | Gaussian | Prior]

#: Table 1 of Karpenka et al. (2015), with ranges for the parameters that it does not have.
DEFAULT_PRIORS = {
    "Om": Prior(0, 1),
    "Ode": Prior(0, 2),
    "w0": Prior(-3, 0),
    "H0": Prior(20, 100),
    "omega_b": Prior(0.005, 0.1),
    "hrd": Prior(10, 1000),
    "M0": Prior(-20.3, -18.3),
    "alpha": Prior(0, 1),
    "beta": Prior(1, 5),
    "mass_step": Prior(-0.5, 0.5),
    "offset": Prior(-2, 2),
    "sigma_int": Prior(0.001, 1, logarithmic=True),
    "Rx": Prior(0.001, 10, logarithmic=True),
    "Rc": Prior(0.001, 1, logarithmic=True),
}

#: The prior of M0 in the hierarchical models.
HIERARCHICAL_M0_PRIOR = Prior(M_PIVOT - 16, M_PIVOT + 16, mean=M_PIVOT, std=2.0)

#: DESI's prior on wa, which replaces the default in a fit with probes.
WA_PRIOR_WITH_PROBES = Prior(-3, 2)


def apply_prior_changes(defaults: Mapping[str, Prior], changes: PriorChanges | None) -> dict[str, Prior]:
    """Return the priors `defaults` with the user's `changes`, each of which must name one of them."""
    changes = changes or {}
    if unknown := [repr(name) for name in changes if name not in defaults]:
        raise CatalogueError(
            f"This fit has no parameter {format_list(unknown)}. It has {format_list(defaults, 16)}."
        )
    return dict(defaults) | {name: change_prior(name, defaults[name], changes[name]) for name in changes}


def change_prior(name: str, default: Prior, change: Any) -> Prior:
    """Return the prior of parameter `name` after `change`: a number, a range, a `Gaussian` or a `Prior`."""
    if isinstance(change, Prior):
        return change
    if isinstance(change, Real):
        return Prior(float(change), float(change))
    if isinstance(change, Gaussian):
        if not default.low <= change.mean <= default.high:
            raise CatalogueError(f"The mean of {name}'s prior lies outside ({default.low}, {default.high}).")
        return replace(default, mean=change.mean, std=change.std)
    if np.shape(change) != (2,) or (default.logarithmic and change[0] <= 0):
        raise CatalogueError(
            f"The prior of {name} must be a number, (low, high) or a Gaussian; not {change!r}."
        )
    return Prior(float(change[0]), float(change[1]), default.logarithmic)


class JointPrior:
    """The product of independent `priors`. An array of points has the free parameters along its last axis.

    Attributes
    ----------
    priors : dict of Prior
        The priors of the free parameters.
    names : list of str
        The names of the free parameters, in the order of a point's entries.
    fixed : dict of float
        The values of the fixed parameters.
    """

    def __init__(self, priors: Mapping[str, Prior]) -> None:
        self.priors = {name: prior for name, prior in priors.items() if prior.low < prior.high}
        self.fixed = {name: prior.low for name, prior in priors.items() if prior.low == prior.high}
        self.names = list(self.priors)

    @cached_property
    def log_norm(self) -> float:
        """The log density per unit fraction where every pull is 0."""
        return sum(prior.log_norm for prior in self.priors.values())

    def __len__(self) -> int:
        return len(self.priors)

    def to_dict(self, points: np.ndarray) -> dict[str, Any]:
        """Return every parameter's values at `points` by name, the fixed ones included."""
        return self.fixed | {name: points[..., axis] for axis, name in enumerate(self.names)}

    def to_points(self, values: Mapping[str, Any], point_count: int = 1) -> np.ndarray:
        """Return a row for each point in `values`, or `point_count` empty rows if no parameter is free."""
        columns = [np.ravel(values[name]) for name in self.names]
        return np.array(columns, dtype=float).T if columns else np.empty((point_count, 0))

    def select_columns(self, points: np.ndarray, names: Sequence[str]) -> np.ndarray:
        """Return the parameters `names` at `points` along the last axis, with 0 for an unknown name."""
        if list(names) == self.names:
            return np.ascontiguousarray(points)
        values = self.to_dict(points)
        return np.stack(
            [np.broadcast_to(values.get(name, 0.0), points.shape[:-1]) for name in names], axis=-1
        )

    def from_fractions(self, fractions: np.ndarray) -> np.ndarray:
        """Return the points that lie at `fractions` of each prior's range."""
        return self._map_columns(Prior.at, fractions)

    def to_fractions(self, points: np.ndarray) -> np.ndarray:
        """Return the fractions of each prior's range at which `points` lie."""
        return self._map_columns(Prior.to_fraction, points)

    def compute_penalty(self, points: np.ndarray) -> np.ndarray:
        """Return what the Gaussian priors add to χ² at `points`."""
        penalty = np.zeros(points.shape[:-1])
        for axis, prior in enumerate(self.priors.values()):
            if prior.is_gaussian:
                penalty += prior.compute_pull(points[..., axis]) ** 2
        return penalty

    def compute_log_density(self, points: np.ndarray) -> np.ndarray:
        """Return the log prior density at `points`, per unit fraction."""
        return self.log_norm - self.compute_penalty(points) / 2

    def from_normal(self, u: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the points at fractions Φ(`u`), and the log prior density of `u`.

        In u a uniform prior is a standard normal. There are no edges, so a posterior that the prior truncates
        is still smooth, with one mode and light tails.
        """
        points = self.from_fractions(ndtr(u))
        log_jacobian = -(np.einsum("...i,...i", u, u) + len(self) * LOG_2PI) / 2
        return points, self.compute_log_density(points) + log_jacobian

    def to_normal(self, points: np.ndarray) -> np.ndarray:
        """Return u for `points`, clipped to lie inside the edges. This is the inverse of `from_normal`."""
        return ndtri(self.to_fractions(points).clip(1e-3, 1 - 1e-3))

    def _map_columns(
        self, function: Callable[[Prior, np.ndarray], np.ndarray], array: np.ndarray
    ) -> np.ndarray:
        result = np.empty(array.shape)
        for axis, prior in enumerate(self.priors.values()):
            result[..., axis] = function(prior, array[..., axis])
        return result
