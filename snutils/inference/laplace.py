"""The mode of each data set's posterior in its nuisance parameters, and the Gaussian that approximates it there."""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from .._utils.types import Array, Indices
from ..errors import ConvergenceError
from ..models.gram_form import GramForm
from ..priors import LOG_2PI
from .grid import SPACING, Grid, build_grid
from .optimisers import run_newton

#: Beyond this many standard deviations nodes thin out exponentially, to follow the heavy tails of small samples.
_TAIL_SCALE = 2.5

_CORE_WIDTH = 0.92  # A proposal's core is narrower than the Gaussian, to make up for its heavier tails.
_MAX_UNDAMPED_DIMENSIONS = 7


@dataclass(frozen=True)
class LaplaceApproximation:
    """Gaussians that approximate the nuisance parameters' posterior, in the coordinates of `JointPrior.from_normal`.

    Data set i has u = mean[i] + covariance_factor[i] x, with x standard normal.
    """

    grid: Grid
    mean: Array
    covariance_factor: Array

    def compute_log_posterior(self, u: Array, datasets: Indices) -> Array:
        """Return ln(prior × likelihood) at `u` in `datasets`, with the cosmology and M0 integrated out."""
        points, log_prior = self.grid.form.nuisance.from_normal(u)
        return self.grid.compute_log_marginal(points, datasets)[0] + log_prior

    def transform_normals(self, x: Array, datasets: Indices) -> tuple[Array, Array]:
        """Return u for the same `x` in each of `datasets`, and the log of each Jacobian."""
        factor = self.covariance_factor[datasets]
        return self.mean[datasets, None] + x @ factor.mT, np.linalg.slogdet(factor)[1]

    def get_extreme_points(self, datasets: Indices) -> Array:
        """Return the nuisance parameters at the mode of each of `datasets`, and 3.5 σ out along each of its axes."""
        axes = 3.5 * np.eye(self.mean.shape[1])
        u, _ = self.transform_normals(np.vstack([0 * axes[:1], axes, -axes]), datasets)
        return self.grid.form.nuisance.from_normal(u)[0]

    def draw_proposals(self, uniforms: Array, datasets: Indices) -> tuple[Array, Array, Array]:
        """Return u, the nuisance parameters and ln(prior / proposal) for `uniforms`, with heavier tails than normal."""
        normals = ndtri(uniforms)
        x, log_stretch = stretch_tails(_CORE_WIDTH * normals)
        u, log_jacobian = self.transform_normals(x, datasets)
        points, log_prior = self.grid.form.nuisance.from_normal(u)
        log_normal = -(normals**2 / 2 + LOG_2PI / 2 + np.log(_CORE_WIDTH)).sum(axis=1)
        return u, points, log_prior - (log_normal - log_stretch - log_jacobian[:, None])

    def update_moments(self, u: Array, weights: Array, datasets: Indices) -> None:
        """Move the Gaussians of `datasets` towards the mean and covariance of the points `u` with `weights`."""
        # A covariance in many dimensions needs many points, or it collapses onto the few that have any weight.
        excess_dimensions = max(u.shape[2] - _MAX_UNDAMPED_DIMENSIONS, 0)
        ess = 1 / (weights**2).sum(axis=1, keepdims=True)
        mean_rate = ess / (ess + excess_dimensions)
        covariance_rate = 0.97 * (ess / (ess + excess_dimensions**2))[..., None]
        mean = np.einsum("bp,bpi->bi", weights, u)
        deviations = (u - mean[:, None]) * np.sqrt(weights)[..., None]
        previous = self.covariance_factor[datasets] @ self.covariance_factor[datasets].mT
        covariance = covariance_rate * deviations.mT @ deviations + (1 - covariance_rate) * previous
        self.mean[datasets] = mean_rate * mean + (1 - mean_rate) * self.mean[datasets]
        self.covariance_factor[datasets] = np.linalg.cholesky(covariance)


def fit_laplace(form: GramForm, start: Array | None = None, is_coarse: bool = False) -> LaplaceApproximation:
    """Locate the posterior of each data set in `form`, from the nuisance parameters in the rows of `start`.

    Set `is_coarse` if the result only guides a sampler, which checks itself. A coarse grid then suffices, and in a
    large catalogue the first one.
    """
    spacing = 2 * SPACING if is_coarse else SPACING
    nuisance = form.nuisance
    datasets = np.arange(len(form.scatter))
    if start is None:
        start = np.tile(form.get_start_point(nuisance.names), (len(datasets), 1))
    mean = nuisance.to_normal(start)
    for _ in range(20):
        points = nuisance.from_normal(mean)[0]
        grid = build_grid(form, points[:, None], datasets, spacing)
        guess = LaplaceApproximation(grid.subsample_nodes(points), mean, np.empty((len(datasets), 0, 0)))
        if not len(nuisance):
            return guess
        state = run_newton(lambda u, rows: -guess.compute_log_posterior(u, rows), mean, datasets, 0.3)  # noqa: B023
        mean = state.position + state.step
        factor = state.covariance_factor
        # The grid was built for the starting points, so it must be rebuilt if a mode lies far from its own.
        max_distance = np.abs(np.linalg.solve(factor, (mean - guess.mean)[..., None])).max()
        if max_distance < 6 or (is_coarse and form.is_large):
            if form.is_coupled:
                extremes = LaplaceApproximation(grid, mean, factor).get_extreme_points(datasets)
                grid = build_grid(form, extremes, datasets, spacing)
            return LaplaceApproximation(grid.subsample_nodes(nuisance.from_normal(mean)[0]), mean, factor)
    raise ConvergenceError("The mode of the posterior kept moving as the cosmology grid was refined.")


def stretch_tails(t: Array) -> tuple[Array, Array]:
    """Return x = s sinh(`t` / s) on each axis, with s = `_TAIL_SCALE`, and the log of its Jacobian."""
    return _TAIL_SCALE * np.sinh(t / _TAIL_SCALE), np.log(np.cosh(t / _TAIL_SCALE)).sum(axis=-1)
