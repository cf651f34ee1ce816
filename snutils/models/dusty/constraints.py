"""A user's priors in the dusty model, whose own priors are Gaussian and whose best-known parameters are derived.

A range truncates the default prior. A Gaussian or a number replaces the prior of one of the model's own parameters. On
a derived parameter, such as beta, it is a constraint: one more measurement, which for a number is nearly exact.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtr

from ..._utils.types import Array, Mask
from ...priors import JointPrior, Prior, apply_prior_changes
from .derived_parameters import DerivedParameters
from .parameters import ParameterSet

_TRUNCATION_SIGMAS = 8  # A Gaussian prior ends this many standard deviations from its mean.
_FIXED_WIDTH_FRACTION = 1e-3  # A fixed derived parameter is held to this fraction of its prior's width.
_JACOBIAN_STEP = 1e-7
_HESSIAN_STEP = 1e-4
_POSITIVE_PREFIXES = ("sigma_", "Rx", "Rc", "tau", "outlier_share")


class Pulls(NamedTuple):
    """The residuals of constraints in units of their errors, and their Jacobian with respect to θ.

    Each adds half its square to -ln L. The properties give that sum, with each pull taken to first order.
    """

    residuals: Array
    jacobian: Array

    @property
    def value(self) -> float:
        """What the pulls add to -ln L."""
        return float(self.residuals @ self.residuals) / 2

    @property
    def gradient(self) -> Array:
        """The gradient of `value`."""
        return self.residuals @ self.jacobian

    @property
    def hessian(self) -> Array:
        """The Gauss-Newton Hessian of `value`."""
        return self.jacobian.T @ self.jacobian


class Constraints:
    """The priors of `cosmology_priors`, `parameters` and the `derived` parameters, with the user's `changes`.

    Attributes
    ----------
    model_priors, derived_priors : dict of Prior
        The priors of the cosmology and the model's own parameters, and those that these imply for the derived
        parameters. Each of the latter is described by a Gaussian with its moments.
    """

    def __init__(
        self,
        cosmology_priors: dict[str, Prior],
        parameters: ParameterSet,
        derived: DerivedParameters,
        changes: Mapping[str, Any],
    ) -> None:
        self._derived = derived
        draws = np.random.default_rng(0).normal(parameters.mean, parameters.std, (256, len(parameters.std)))
        implied = {name: _summarise_draws(name, values) for name, values in derived(draws).items()}
        gaussians = map(_build_gaussian, parameters.mean, parameters.std, strict=True)
        self._defaults = implied | dict(zip(parameters.names, gaussians, strict=True))
        priors = apply_prior_changes(cosmology_priors | self._defaults, changes)
        changed = JointPrior({name: priors[name] for name in changes if name not in cosmology_priors})
        self._ranges = {name: prior for name, prior in changed.priors.items() if not prior.is_gaussian}
        for name, prior in self._ranges.items():
            priors[name] = replace(self._defaults[name], low=prior.low, high=prior.high)
        self.model_priors = {name: priors[name] for name in [*cosmology_priors, *parameters.names]}
        self.derived_priors = {name: priors[name] for name in implied}
        measurements = {
            name: (value, _FIXED_WIDTH_FRACTION * self._defaults[name].std)
            for name, value in changed.fixed.items()
        }
        measurements |= {
            name: (prior.mean, prior.std) for name, prior in changed.priors.items() if prior.is_gaussian
        }
        self._measurements = {name: measurements[name] for name in implied if name in measurements}

    def compute_pulls(self, theta: Array, step: float = _JACOBIAN_STEP) -> Pulls:
        """Return the constraints' `Pulls` at `theta`, with a Jacobian from forward differences of size `step`."""
        if not self._measurements:
            return Pulls(np.empty(0), np.empty((0, len(theta))))
        values = self._derived(theta + step * np.eye(len(theta) + 1, len(theta), -1))
        pulls = np.array([(values[name] - mean) / std for name, (mean, std) in self._measurements.items()])
        return Pulls(pulls[:, 0], (pulls[:, 1:] - pulls[:, :1]) / step)

    def expand_pulls(self, theta: Array) -> tuple[Pulls, Array]:
        """Return the constraints' `Pulls` at `theta`, and the Hessian of each residual."""
        pulls = self.compute_pulls(theta)
        hessians = np.zeros((len(pulls.residuals), len(theta), len(theta)))
        jacobian = self.compute_pulls(theta, _HESSIAN_STEP).jacobian
        for j in np.flatnonzero(pulls.jacobian.any(axis=0)):
            displaced = theta + _HESSIAN_STEP * (np.arange(len(theta)) == j)
            hessians[:, j] = (
                self.compute_pulls(displaced, _HESSIAN_STEP).jacobian - jacobian
            ) / _HESSIAN_STEP
        return pulls, (hessians + hessians.mT) / 2

    def extrapolate_constrained(self, pulls: Pulls, steps: Array) -> dict[str, Array]:
        """Return the constrained parameters by name, to first order in `steps` from the θ that has these `pulls`.

        A Gaussian θ obeys the constraints only to that order, so their exact values would scatter far too much.
        """
        residuals = pulls.residuals[:, None] + pulls.jacobian @ steps.T
        return {
            name: np.clip(
                mean + std * residual, self.derived_priors[name].low, self.derived_priors[name].high
            )
            for (name, (mean, std)), residual in zip(self._measurements.items(), residuals, strict=True)
        }

    def is_in_ranges(self, values: Mapping[str, Array]) -> Mask:
        """Return whether each point of `values` lies inside all the user's ranges."""
        is_inside = np.ones(len(values["M_int"]), dtype=bool)
        for name, prior in self._ranges.items():
            is_inside &= (prior.low <= values[name]) & (values[name] <= prior.high)
        return is_inside

    def describe_ranges(self, draws: Mapping[str, Array]) -> str:
        """Return a phrase that compares `draws` with the range of each parameter that has one."""
        return ", ".join(
            f"{name} = {draws[name].mean():.3g} ± {draws[name].std():.2g}, where its prior is "
            f"({prior.low:g}, {prior.high:g})"
            for name, prior in self._ranges.items()
        )

    def compute_log_prior_mass(self) -> float:
        """Return ln of the fraction of the default priors that the ranges and the constraints keep."""
        total = 0.0
        for name, prior in self._ranges.items():
            total += np.log(
                np.ptp(ndtr(self._defaults[name].compute_pull(np.array([prior.low, prior.high]))))
            )
        for name, (mean, std) in self._measurements.items():
            default = self._defaults[name]
            combined_std = np.hypot(std, default.std)
            total += np.log(std / combined_std) - ((mean - default.mean) / combined_std) ** 2 / 2
        return float(total)


def _build_gaussian(mean: float, std: float) -> Prior:
    return Prior(mean - _TRUNCATION_SIGMAS * std, mean + _TRUNCATION_SIGMAS * std, mean=mean, std=std)


def _summarise_draws(name: str, draws: Array) -> Prior:
    prior = _build_gaussian(float(draws.mean()), float(draws.std()))
    if name.startswith(_POSITIVE_PREFIXES):
        return replace(prior, low=1e-6, high=max(prior.high, 1.0), logarithmic=True)
    return prior
