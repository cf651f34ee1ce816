"""Integrals over the nuisance parameters of many data sets at once: the evidence, and the moments of ln L."""

from functools import cache

import numpy as np
from numpy.polynomial.hermite_e import hermegauss
from scipy.special import logsumexp, softmax

from .._utils.linalg import build_lattice
from .._utils.types import Array, Indices
from ..errors import ConvergenceError
from ..priors import LOG_2PI
from .laplace import LaplaceApproximation, stretch_tails
from .sampling import MAX_DRAWS, draw_sobol_points

#: With more nuisance parameters a rule has too many nodes, and the evidence is sampled instead.
_MAX_RULE_DIMENSIONS = 5

#: For each number of Gauss-Hermite nodes an axis: the widest posterior and the most dimensions that it is tried on, and
#: the largest mean square by which the log posterior may depart from a Gaussian's.
_HERMITE_RULES = {3: (0.1, _MAX_RULE_DIMENSIONS, 0.008), 5: (0.25, 3, 0.08)}

_POWER_STEP = 0.01


def compute_log_evidences(laplace: LaplaceApproximation) -> Array:
    """Return ln Z of each data set in `laplace`, whose Gaussians it updates on the way.

    Gauss-Hermite rules serve where the posterior is nearly Gaussian at their nodes. The other data sets get trapezoid
    rules, finer and wider each time, and those on which no rule converges are sampled.
    """
    dataset_count, dimensions = laplace.mean.shape
    log_evidences = np.full(dataset_count, np.nan)
    # A wider posterior feels the prior's edges, so it is less likely to be Gaussian.
    widths = np.linalg.norm(laplace.covariance_factor, axis=2).max(axis=1, initial=0)
    for node_count, (max_width, max_dimensions, tolerance) in _HERMITE_RULES.items():
        if dimensions <= max_dimensions:
            datasets = np.flatnonzero(np.isnan(log_evidences) & (widths < max_width))
            log_evidences[datasets] = _apply_hermite_rule(laplace, datasets, node_count, tolerance)
    for order in range(2 * (_MAX_RULE_DIMENSIONS + 1 - dimensions)):
        if not len(datasets := np.flatnonzero(np.isnan(log_evidences))):
            break
        for block in _split_datasets(datasets, len(_build_trapezoid_rule(dimensions, order)[0]), 200_000):
            log_evidences[block] = _apply_trapezoid_rule(laplace, block, order)
    datasets = np.flatnonzero(np.isnan(log_evidences))
    log_evidences[datasets] = compute_likelihood_moments(laplace, 4096, datasets)[:, 0]
    return log_evidences


def compute_likelihood_moments(laplace: LaplaceApproximation, min_ess: int, datasets: Indices) -> Array:
    """Return a row for each of `datasets`: ln Z, ⟨ln L⟩, the dimensionality 2 Var(ln L), and the variance of ⟨ln L⟩.

    The two moments are the first two derivatives of ln ∫ Lᵏ p at k = 1. Since Lᵏ has k times the Gram matrix, the
    grid integrates over the cosmology and M0. Only the nuisance parameters are sampled from `laplace`, until each data
    set's effective sample size is `min_ess`.
    """
    moments = np.full((len(laplace.mean), 4), np.nan)
    powers = [1 - _POWER_STEP, 1, 1 + _POWER_STEP]
    draw_count = 2 * min_ess
    while len(unconverged := datasets[np.isnan(moments[datasets, 0])]):
        if draw_count > MAX_DRAWS:
            raise ConvergenceError("The posterior is too far from Gaussian to integrate. Narrow the priors.")
        uniforms = draw_sobol_points(draw_count, laplace.mean.shape[1], seed=0)
        for block in _split_datasets(unconverged, draw_count, 100_000):
            u, points, log_weights = laplace.draw_proposals(uniforms, block)
            terms = laplace.grid.compute_log_marginal(points, block, powers) + log_weights
            below, centre, above = logsumexp(terms, axis=2) - np.log(draw_count)
            weights = softmax(terms[1], axis=1)
            variance = (above - 2 * centre + below) / _POWER_STEP**2
            ess = 1 / (weights**2).sum(axis=1)
            estimates = np.column_stack(
                [centre, (above - below) / (2 * _POWER_STEP), 2 * variance, variance / ess]
            )
            moments[block[ess >= min_ess]] = estimates[ess >= min_ess]
            laplace.update_moments(u, weights, block)
        draw_count *= 2
    return moments[datasets]


def _split_datasets(datasets: Indices, point_count: int, max_points: int) -> list[Indices]:
    """Split `datasets`, each with `point_count` points, into blocks of about `max_points` points."""
    return np.array_split(datasets, min(len(datasets), 1 + len(datasets) * point_count // max_points))


def _apply_hermite_rule(
    laplace: LaplaceApproximation, datasets: Indices, node_count: int, tolerance: float
) -> Array:
    """Return ln Z of `datasets`, or NaN where the log posterior's mean square error exceeds `tolerance`."""
    dimensions = laplace.mean.shape[1]
    nodes, axis_weights = hermegauss(node_count)
    x = build_lattice(nodes, dimensions)
    weights = build_lattice(axis_weights / axis_weights.sum(), dimensions).prod(axis=1)
    u, log_jacobian = laplace.transform_normals(x, datasets)
    log_ratios = laplace.compute_log_posterior(u, datasets) + ((x**2).sum(axis=1) + dimensions * LOG_2PI) / 2
    mean = log_ratios @ weights
    deviations = (log_ratios - mean[:, None]).clip(-30, 30)
    log_evidences = mean + np.log(np.exp(deviations) @ weights) + log_jacobian
    return np.where(deviations**2 @ weights < tolerance, log_evidences, np.nan)


def _apply_trapezoid_rule(laplace: LaplaceApproximation, datasets: Indices, order: int) -> Array:
    """Return ln Z of `datasets`, or NaN where the rule of this `order` disagrees with its halves or is too narrow."""
    x, log_weights, signs, is_boundary = _build_trapezoid_rule(laplace.mean.shape[1], order)
    u, log_jacobian = laplace.transform_normals(x, datasets)
    terms = laplace.compute_log_posterior(u, datasets) + log_weights
    log_scale = terms.max(axis=1)
    weights = np.exp(terms - log_scale[:, None])
    total = weights.sum(axis=1)
    weights /= total[:, None]
    laplace.update_moments(u, weights, datasets)
    is_converged = (np.abs(weights @ signs).max(axis=1) < 0.08) & (weights @ is_boundary < 0.003)
    return np.where(is_converged, log_scale + np.log(total) + log_jacobian, np.nan)


@cache
def _build_trapezoid_rule(dimensions: int, order: int) -> tuple[Array, Array, Array, Array]:
    """Return the rule of this `order`: nodes, log weights, signs alternating along each set of axes, boundary mask."""
    spacing = 1.0 / 1.45**order
    radius = 4.2 + 0.6 * order
    indices = build_lattice(np.arange(-np.floor(radius / spacing), radius / spacing), dimensions)
    indices = indices[spacing * np.linalg.norm(indices, axis=1) < radius]
    x, log_jacobian = stretch_tails(spacing * indices)
    signs = 1 - 2 * (indices @ build_lattice(np.arange(2.0), dimensions)[1:].T % 2)
    is_boundary = spacing * np.linalg.norm(indices, axis=1) > radius - 0.7
    return x, log_jacobian + dimensions * np.log(spacing), signs, is_boundary.astype(float)
