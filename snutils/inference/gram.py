"""From a Gram matrix to χ² in any universe, with M0 minimised or integrated in closed form."""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import log_ndtr

from .._utils.jit import compile_kernel, exp
from .._utils.types import Array, Indices
from ..priors import M_PIVOT, Prior

#: Nodes whose log posterior lies this far below the maximum are left out of the marginal.
_NEGLIGIBLE_LOG_RATIO = 14.0

_BLOCK_SIZE = 512  # Universes at a time, so that they stay in the fastest cache.
_FASTMATH = {"contract", "reassoc", "nsz", "arcp", "nnan"}


class _KernelPrior(NamedTuple):
    """The prior of M0 - `M_PIVOT`: its ends, and the mean and the precision of its Gaussian."""

    low: float
    high: float
    mean: float
    precision: float


def _to_kernel_prior(prior: Prior) -> _KernelPrior:
    return _KernelPrior(
        prior.low - M_PIVOT, prior.high - M_PIVOT, prior.mean - M_PIVOT, float(prior.std) ** -2
    )


def profile_M0(grams: Array, coefficients: Array, prior: Prior) -> tuple[Array, Array, Array]:
    """Return the minimum of χ² over the `prior` of M0, and the Gaussian in M0 that the prior's ends then truncate.

    Parameters
    ----------
    grams : numpy.ndarray
        Shape (matrices, K + 2, K + 2).
    coefficients : numpy.ndarray
        Shape (1, K + 1, universes) for universes that all matrices share, or (matrices, K + 1, 1).

    Returns
    -------
    chi2, mean : numpy.ndarray
        Shape (matrices, universes). χ² is infinite for a universe whose coefficients are NaN.
    std : numpy.ndarray
        Shape (matrices,).
    """
    chi2, mean = np.empty((2, len(grams), coefficients.shape[2]))
    std = np.empty(len(grams))
    is_excluded = np.isnan(coefficients[:, 0])
    if is_excluded.any():
        coefficients = np.nan_to_num(coefficients)
    _fill_profiles(chi2, mean, std, grams, np.ascontiguousarray(coefficients), _to_kernel_prior(prior))
    np.copyto(chi2, np.inf, where=is_excluded)
    return chi2, mean + M_PIVOT, std


def compute_log_marginal(
    grams: Array, coefficients: Array, nodes: Indices, log_weights: Array, node_sets: Indices, prior: Prior
) -> Array:
    """Return ln Σ weight ∫ L p(M0) dM0, for `grams` of shape (rows, points, K + 2, K + 2) and the `prior` of M0.

    Each row of `nodes` is a set of columns of `coefficients` to sum over, with a row of `log_weights`. `node_sets`
    gives the set for each row of `grams`.
    """
    result = np.empty(grams.shape[:2])
    _fill_log_marginals(result, grams, coefficients, nodes, log_weights, node_sets, _to_kernel_prior(prior))
    return result + prior.log_norm + math.log(math.sqrt(2 * math.pi) / (prior.high - prior.low))


def subsample_nodes(
    grams: Array, coefficients: Array, log_weights: Array, prior: Prior, node_count: int
) -> tuple[Indices, Array]:
    """Return `node_count` columns of `coefficients` for each of `grams`, with log weights that keep its marginal."""
    nodes = np.empty((len(grams), node_count), dtype=np.intp)
    node_log_weights = np.empty(nodes.shape)
    _fill_subsamples(nodes, node_log_weights, grams, coefficients, log_weights, _to_kernel_prior(prior))
    return nodes, node_log_weights


def compute_log_mass_inside(mean: Array, std: Array, prior: Prior) -> Array:
    """Return ln of the mass of N(`mean`, `std`²) that lies between the ends of `prior`."""
    distance = np.abs(mean - (prior.low + prior.high) / 2)
    half_width = (prior.high - prior.low) / 2
    to_near_end = log_ndtr((half_width - distance) / std)
    beyond_far_end = log_ndtr(-(half_width + distance) / std)
    return to_near_end + np.log(-np.expm1(beyond_far_end - to_near_end))


@compile_kernel(fastmath=_FASTMATH, inline="always")
def _complete_square(all_chi2: Array, all_means: Array, G: Array, a: Array, prior: _KernelPrior) -> float:
    """Fill in the χ² and the mean of `profile_M0` for the matrix `G` and the coefficients `a`, and return its std.

    With t = G[1] / G[1, 1] and H = G - G[1, 1] t tᵀ, the best offset is t₀ - Σ tₖ aₖ - a₀, and there
    χ² = H₀₀ - 2 Σ H₀ₖ aₖ + Σ Hⱼₖ aⱼ aₖ.
    """
    variance = 1 / G[1, 1]
    precision = G[1, 1] + prior.precision
    shrinkage = prior.precision / precision
    for start in range(0, len(all_chi2), _BLOCK_SIZE):
        chi2 = all_chi2[start : start + _BLOCK_SIZE]
        means = all_means[start : start + _BLOCK_SIZE]
        a_0 = a[0, start:]
        for g in range(len(chi2)):
            chi2[g] = G[0, 0] - G[0, 1] * G[0, 1] * variance
            means[g] = G[0, 1] * variance - a_0[g]
        for k in range(1, len(a)):
            a_k = a[k, start:]
            t = G[1, k + 1] * variance
            linear = -2 * (G[0, k + 1] - t * G[0, 1])
            quadratic = G[k + 1, k + 1] - t * G[1, k + 1]
            for g in range(len(chi2)):
                chi2[g] += a_k[g] * (linear + quadratic * a_k[g])
                means[g] -= t * a_k[g]
            for j in range(1, k):
                a_j = a[j, start:]
                cross = 2 * (G[j + 1, k + 1] - t * G[1, j + 1])
                for g in range(len(chi2)):
                    chi2[g] += cross * a_j[g] * a_k[g]
        for g in range(len(chi2)):
            difference = prior.mean - means[g]
            mean = means[g] + shrinkage * difference
            outside = max(max(prior.low - mean, mean - prior.high), 0.0)
            means[g] = mean
            chi2[g] += shrinkage * G[1, 1] * difference * difference + precision * outside * outside
    return 1 / math.sqrt(precision)


@compile_kernel(fastmath=_FASTMATH)
def _fill_profiles(
    chi2: Array, means: Array, stds: Array, grams: Array, a: Array, prior: _KernelPrior
) -> None:
    for p in range(len(grams)):
        stds[p] = _complete_square(chi2[p], means[p], grams[p], a[p if len(a) > 1 else 0], prior)


@compile_kernel(fastmath=_FASTMATH, inline="always")
def _fill_terms(
    terms: Array, scratch: Array, G: Array, a: Array, log_weights: Array, prior: _KernelPrior
) -> tuple[float, float]:
    """Fill `terms` with each node's term of the marginal, divided by the largest term if `prior` had no ends.

    Return ln of that divisor, and the standard deviation of M0.
    """
    std = _complete_square(terms, scratch, G, a, prior)
    half_width = (prior.high - prior.low) / 2
    log_scale = -1e300
    max_distance = 0.0
    distances = scratch
    for g in range(len(terms)):
        terms[g] = log_weights[g] - terms[g] / 2
        log_scale = max(log_scale, terms[g])
        distances[g] = abs(scratch[g] - prior.low - half_width)
        max_distance = max(max_distance, distances[g])
    for g in range(len(terms)):
        terms[g] = exp(terms[g] - log_scale) if terms[g] - log_scale > -_NEGLIGIBLE_LOG_RATIO else 0.0
    if max_distance > half_width - 4 * std:
        for g in range(len(terms)):
            if terms[g] and distances[g] > half_width - 4 * std:
                terms[g] *= _compute_scaled_mass(
                    (distances[g] - half_width) / std, (distances[g] + half_width) / std
                )
    return log_scale, std


@compile_kernel(fastmath=_FASTMATH)
def _fill_log_marginals(
    result: Array,
    grams: Array,
    coefficients: Array,
    nodes: Indices,
    log_weights: Array,
    node_sets: Indices,
    prior: _KernelPrior,
) -> None:
    terms, scratch = np.empty((2, nodes.shape[1]))
    a = np.empty((len(coefficients), nodes.shape[1]))
    for r, node_set in enumerate(node_sets):
        if not r or node_set != node_sets[r - 1]:
            for k in range(len(a)):
                for g in range(len(terms)):
                    a[k, g] = coefficients[k, nodes[node_set, g]]
        for p in range(grams.shape[1]):
            log_scale, std = _fill_terms(terms, scratch, grams[r, p], a, log_weights[node_set], prior)
            total = 0.0
            for g in range(len(terms)):
                total += terms[g]
            result[r, p] = log_scale + math.log(total * std)


@compile_kernel(fastmath=_FASTMATH)
def _fill_subsamples(
    nodes: Indices, node_log_weights: Array, grams: Array, a: Array, log_weights: Array, prior: _KernelPrior
) -> None:
    """Take a systematic sample of the nodes, each with a probability of its cell's prior times √likelihood."""
    terms, scratch, probabilities = np.empty((3, len(log_weights)))
    cell_priors = np.exp(log_weights - log_weights.max())
    for r in range(len(grams)):
        _fill_terms(terms, scratch, grams[r], a, log_weights, prior)
        total_probability = marginal = 0.0
        for g in range(len(terms)):
            probabilities[g] = math.sqrt(terms[g] * cell_priors[g])
            total_probability += probabilities[g]
            marginal += terms[g]
        g = 0
        cumulative = estimate = 0.0
        for n in range(nodes.shape[1]):
            while cumulative + probabilities[g] < total_probability * (n + 0.5) / nodes.shape[1]:
                cumulative += probabilities[g]
                g += 1
            nodes[r, n] = g
            estimate += terms[g] / probabilities[g]
        for n, g in enumerate(nodes[r]):
            node_log_weights[r, n] = log_weights[g] + math.log(marginal / (estimate * probabilities[g]))


@compile_kernel()
def _compute_scaled_mass(near: float, far: float) -> float:
    """Return the mass of a standard normal from `near` to `far`, over the largest exp(-x² / 2) between them."""
    if near > 25:
        return (1 - 1 / near**2) * -math.expm1((near**2 - far**2) / 2) / (near * math.sqrt(2 * math.pi))
    mass = math.erfc(near / math.sqrt(2)) / 2
    if far < max(near, 0.0) + 5:
        mass -= math.erfc(far / math.sqrt(2)) / 2
    return mass * math.exp(near**2 / 2) if near > 0 else mass
