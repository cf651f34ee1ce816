"""Weighted draws from one data set's posterior, by importance sampling with quasi-random points."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import logsumexp, ndtri, softmax

from .._utils.types import Array
from ..cosmology.basis import Basis
from ..errors import ConvergenceError
from ..models.gram_form import FIRST_DATASET
from ..priors import LOG_2PI, Prior
from .gram import compute_log_mass_inside, profile_M0
from .grid import SPACING, TARGET_CELL_COUNT, build_grid
from .laplace import LaplaceApproximation

MIN_ESS = 2000  #: The effective sample size that every fit reaches.
MAX_DRAWS = 2**19

_BLOCK_SIZE = 4096


@dataclass(frozen=True)
class Posterior:
    """The `draws` of every free parameter, `weights` that sum to 1, their effective sample size `ess`, and ln Z."""

    draws: dict[str, Array]
    weights: Array
    ess: float
    log_evidence: float
    convergence: Any = None


def sample_by_importance(laplace: LaplaceApproximation, draw_count: int, seed: int) -> Posterior:
    """Draw `draw_count` points, then more from an updated proposal until the effective size reaches `MIN_ESS`.

    The nuisance parameters come from the Gaussian in `laplace`, the cosmology from its grid, and then M0 given both.
    """
    form = laplace.grid.form
    prior = form.distances.prior
    # Besides one number for each parameter, a draw needs one to choose a cell of the grid.
    column_ends = np.cumsum([1, len(form.nuisance), len(prior.parameters), 1, len(prior.probe_parameters)])
    while True:
        uniforms = np.split(draw_sobol_points(draw_count, column_ends[-1], seed), column_ends[:-1], axis=1)
        cell_uniforms, nuisance_uniforms, cosmology_uniforms, M0_uniforms, probe_uniforms = uniforms
        u, points, (log_weights,) = laplace.draw_proposals(nuisance_uniforms, FIRST_DATASET)
        cosmologies, log_proposal, basis = _draw_cosmologies(
            laplace, u[0], points, cell_uniforms[:, 0], cosmology_uniforms
        )
        coefficients = basis.project_curves(form.distances.compute_curves(cosmologies)).T[:, :, None]
        profiles = [
            profile_M0(
                form.compute_grams(points[:, block], FIRST_DATASET, basis)[0],
                coefficients[block],
                form.M0_prior,
            )
            for block in (slice(start, start + _BLOCK_SIZE) for start in range(0, draw_count, _BLOCK_SIZE))
        ]
        chi2, M0_mean, M0_std = (np.concatenate(column).ravel() for column in zip(*profiles, strict=True))
        M0, log_M0_integral = _draw_M0(M0_mean, M0_std, form.M0_prior, M0_uniforms[:, 0])
        values, log_density = prior.draw_probe_parameters(cosmologies, probe_uniforms)
        log_weights += log_density - log_proposal + log_M0_integral - chi2 / 2
        # In many dimensions one draw in a heavy tail can outweigh all others. The cap is that of Ionides (2008).
        weights = np.minimum(softmax(log_weights), draw_count**-0.5)
        kept_mass = weights.sum()
        weights /= kept_mass
        ess = float(1 / (weights @ weights))
        if ess >= MIN_ESS and kept_mass > 0.95:
            values |= form.nuisance.to_dict(points[0]) | {"M0": M0}
            draws = {name: values[name] for name in form.priors}
            return Posterior(draws, weights, ess, float(logsumexp(log_weights) - np.log(draw_count)))
        if draw_count >= MAX_DRAWS:
            raise ConvergenceError(
                f"{draw_count:,} draws gave an effective sample size of only {ess:.0f}, where {MIN_ESS:,} is "
                'needed. The posterior is far from Gaussian: narrow the priors, or try method="emcee".'
            )
        laplace.update_moments(u, weights[None], FIRST_DATASET)
        draw_count *= 2


def draw_sobol_points(point_count: int, dimensions: int, seed: int) -> Array:
    """Draw `point_count` Sobol points, scrambled by `seed`, inside the unit cube of `dimensions` dimensions."""
    from scipy.stats import qmc  # Slow to import, and the χ² test's mocks never need it.

    return qmc.Sobol(dimensions, rng=seed).random(point_count) + 0.5**31


def _draw_cosmologies(
    laplace: LaplaceApproximation, u: Array, points: Array, cell_uniforms: Array, position_uniforms: Array
) -> tuple[Array, Array, Basis]:
    """Return a universe for each of the nuisance `points`, its log proposal density, and a basis for them all.

    The proposal is the cosmology's posterior on a grid, slightly widened, at the first few points: the pilots.
    """
    form = laplace.grid.form
    parameters = form.distances.prior.parameters
    pilot_count = 4 if form.is_large and not form.is_coupled else 16
    pilots = points[:, : pilot_count if len(form.nuisance) else 1]
    # Smaller cells give more even weights, but cost more the more dimensions there are.
    spacing = SPACING * {0: 1, 1: 1 / 3, 2: 1}.get(len(parameters), 1.1 if form.is_large else 1.5)
    grid = laplace.grid
    # With no nuisance parameters that grid suffices, unless it was thinned for its size.
    if len(form.nuisance) or spacing < SPACING or len(grid.cells) >= TARGET_CELL_COUNT * 0.8:
        covered = (
            np.hstack([pilots, laplace.get_extreme_points(FIRST_DATASET)]) if form.is_coupled else pilots
        )
        grid = build_grid(form, covered, FIRST_DATASET, spacing, max_spacing=spacing)
    grams = form.compute_grams(pilots, FIRST_DATASET, grid.basis)[0]
    chi2, _, _ = profile_M0(grams, grid.coefficients[None], form.M0_prior)
    extents = grid.cells.get_fractions("extent")
    log_volumes = np.log(extents).sum(axis=1)
    probabilities = softmax(log_volumes + (grid.log_weights - log_volumes - chi2 / 2) / 1.1, axis=1)
    # Where the cosmology depends on the nuisance parameters, each point gives most weight to its nearest pilot.
    nearest_weight = 0.6 if form.is_coupled else 0.0
    probabilities = nearest_weight * probabilities + (1 - nearest_weight) * probabilities.mean(axis=0)
    x = np.linalg.solve(laplace.covariance_factor[0], u.T).T
    pilot_x = x[: len(probabilities)]
    nearest = ((pilot_x**2).sum(axis=1) - 2 * x @ pilot_x.T).argmin(axis=1)
    cells = np.searchsorted(probabilities.cumsum(), nearest + cell_uniforms) - nearest * len(extents)
    cells = cells.clip(0, len(extents) - 1)
    fractions = grid.cells[cells].get_fractions("corner") + extents[cells] * position_uniforms
    return (
        parameters.from_fractions(fractions),
        np.log(probabilities[nearest, cells]) - log_volumes[cells],
        grid.basis,
    )


def _draw_M0(mean: Array, std: Array, prior: Prior, uniforms: Array) -> tuple[Array, Array]:
    """Draw M0 from N(`mean`, `std`²) inside `prior`, and return it with ln ∫ exp(-Δχ² / 2) p(M0) dM0."""
    from scipy.stats import truncnorm

    low = (prior.low - mean) / std
    high = (prior.high - mean) / std
    distance_outside = np.maximum(low, -high)
    pulls = ndtri(uniforms)
    is_truncated = distance_outside > -7
    pulls[is_truncated] = truncnorm.ppf(uniforms[is_truncated], low[is_truncated], high[is_truncated])
    log_mass = (np.maximum(distance_outside, 0) ** 2 + LOG_2PI) / 2 + compute_log_mass_inside(
        mean, std, prior
    )
    return mean + std * pulls, log_mass + prior.log_norm + np.log(std / (prior.high - prior.low))
