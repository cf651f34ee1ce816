"""The χ² fit by direct quadrature and minimisation, sharing no numerical code with snutils."""

import numpy as np
from numpy.polynomial.legendre import leggauss
from scipy.optimize import brentq, minimize
from scipy.special import log_ndtr, logsumexp

BOUNDS = {"Om": (0, 1), "alpha": (0, 1), "beta": (1, 5)}
M0_RANGE = (-20.3, -18.3)
NODES, NODE_WEIGHTS = leggauss(24)


def compute_moduli(cat, Om, Ode=None, w0=-1.0, wa=0.0):
    """Return μ of `cat` by direct quadrature, shape (cosmologies, supernovae)."""
    Ode = 1 - np.asarray(Om) if Ode is None else Ode
    Om, Ode, w0, wa = (np.reshape(value, (-1, 1, 1)) for value in (Om, Ode, w0, wa))
    y = 1 + cat["z"][:, None] * (NODES + 1) / 2
    dark_energy = y ** (3 * (1 + w0 + wa)) * np.exp(-3 * wa * (1 - 1 / y))
    comoving = (Om * y**3 + (1 - Om - Ode) * y**2 + Ode * dark_energy) ** -0.5 @ NODE_WEIGHTS * cat["z"] / 2
    sqrt_curvature = np.sqrt((1 - Om - Ode)[..., 0] + 1e-30j)
    return 25 + 5 * np.log10(
        (1 + cat["z_hel"]) * 299792.458 / 73 * (np.sinh(sqrt_curvature * comoving) / sqrt_curvature).real
    )


def compute_chi2_terms(cat, Om, M0, alpha, beta, sigma_int):
    """Return each row's χ² in `cat`. `M0`, `alpha`, `beta` and `sigma_int` are scalars or have one value a row."""
    psi = np.column_stack(np.broadcast_arrays(np.ones(len(cat)), alpha, -beta))
    variance = np.einsum("ni,nij,nj->n", psi, cat.error_matrices, psi) + cat.redshift_variance + sigma_int**2
    residual = cat["mb"] - M0 + alpha * cat["x1"] - beta * cat["c"] - compute_moduli(cat, Om)[0]
    return residual**2 / variance


def profile_M0(cat, mu, alpha, beta, sigma_int):
    """Return the minimum χ² over M0, that M0 and its precision: shapes (points, cosmologies) and (points, 1)."""
    alpha, beta, z = np.reshape(alpha, (-1, 1)), np.reshape(beta, (-1, 1)), cat["z"]
    variance = (
        cat["mb_err"] ** 2
        + (alpha * cat["x1_err"]) ** 2
        + (beta * cat["c_err"]) ** 2
        + 2 * (alpha * cat["cov_mb_x1"] - beta * cat["cov_mb_c"] - alpha * beta * cat["cov_x1_c"])
        + (5 / np.log(10) * cat["z_err"] * (1 + z) / (z * (1 + z / 2))) ** 2
        + sigma_int**2
    )
    w, y, mu = 1 / variance, cat["mb"] + alpha * cat["x1"] - beta * cat["c"] + 19.3 - mu[0], mu - mu[0]
    precision = w.sum(axis=1, keepdims=True)
    mean = ((w * y).sum(axis=1, keepdims=True) - w @ mu.T) / precision
    chi2 = (w * y * y).sum(axis=1, keepdims=True) - 2 * (w * y) @ mu.T + w @ (mu * mu).T
    return chi2 - precision * mean**2, mean - 19.3, precision


def minimise_chi2(cat, sigma_int):
    """Return the minimum χ² of `cat` at `sigma_int` in flat ΛCDM, by L-BFGS-B from three nodes of a grid."""

    def compute_chi2(Om, alpha, beta):
        min_chi2, M0, precision = profile_M0(cat, compute_moduli(cat, Om), alpha, beta, sigma_int)
        return min_chi2 + precision * (M0 - M0.clip(*M0_RANGE)) ** 2

    Om = np.linspace(0, 1, 11)
    alpha, beta = (axis.ravel() for axis in np.meshgrid(np.linspace(0, 1, 21) ** 2, np.linspace(1, 5, 17)))
    scan = compute_chi2(Om, alpha, beta)
    starts = [(Om[scan[i].argmin()], alpha[i], beta[i]) for i in scan.min(axis=1).argsort()[[0, 3, 10]]]

    def compute_value_and_gradient(point, step=1e-8):
        """Return χ² and its forward differences at `point`, from one call on 3 (alpha, beta) and 2 Om."""
        values = compute_chi2(point[0] + step * np.arange(2), *(point[1:, None] + step * np.eye(3)[1:]))
        return values[0, 0], (values[[0, 1, 2], [1, 0, 0]] - values[0, 0]) / step

    return min(
        minimize(compute_value_and_gradient, start, jac=True, bounds=BOUNDS.values()).fun for start in starts
    )


def solve_sigma_int(cat):
    """Return the scatter at which the minimum χ² of `cat` equals the degrees of freedom, or 0."""

    def compute_excess_chi2(sigma):
        return minimise_chi2(cat, sigma) - (len(cat) - 4)

    return 0.0 if compute_excess_chi2(0) < 0 else brentq(compute_excess_chi2, 0, 10, xtol=1e-6)


def compute_log_evidence(cat, sigma_int, cosmology=("Om",), nodes=64, bounds=None):
    """Return ln Z of `cat` with `nodes` Gauss-Legendre nodes per axis, over the prior or `bounds` inside it."""
    prior = BOUNDS | {"Ode": (0, 2), "w0": (-3, 0)}
    bounds = prior | (bounds or {})

    def build_quadrature(names, node_count):
        x, weights = leggauss(node_count)
        grids = np.meshgrid(*[bounds[n][0] + np.ptp(bounds[n]) * (x + 1) / 2 for n in names])
        volume = np.prod(np.meshgrid(*[weights / 2 * np.ptp(bounds[n]) / np.ptp(prior[n]) for n in names]), 0)
        return {name: grid.ravel() for name, grid in zip(names, grids, strict=True)}, volume.ravel()

    (cosmologies, volumes), (points, areas) = (
        build_quadrature(cosmology, nodes),
        build_quadrature(["alpha", "beta"], nodes),
    )
    if "Ode" in cosmologies:
        y = np.geomspace(1, 1e4, 2000)[:, None]
        Om, Ode = cosmologies["Om"], cosmologies["Ode"]
        has_big_bang = (Om * y**3 + (1 - Om - Ode) * y**2 + Ode).min(axis=0) > 0
        cosmologies, volumes = (
            {"Om": Om[has_big_bang], "Ode": Ode[has_big_bang]},
            volumes[has_big_bang] / volumes[has_big_bang].sum(),
        )
    with np.errstate(invalid="ignore"):
        mu = compute_moduli(cat, **cosmologies)
    is_finite = np.isfinite(mu).all(axis=1)
    chi2, M0, precision = profile_M0(cat, mu[is_finite], points["alpha"], points["beta"], sigma_int)
    edge_distance = (np.abs(M0 + 19.3) - 1) * np.sqrt(precision)
    # Skip the nodes whose χ² inside M0_RANGE is 120 above the minimum: their relative weight is about e⁻⁶⁰.
    bounded_chi2 = chi2 + np.maximum(edge_distance, 0) ** 2
    rows, columns = np.nonzero(bounded_chi2 < bounded_chi2.min() + 120)
    chi2, edge_distance, precision = chi2[rows, columns], edge_distance[rows, columns], precision[rows, 0]
    log_near_tail, log_far_tail = log_ndtr(-edge_distance), log_ndtr(-edge_distance - 2 * np.sqrt(precision))
    log_prior_mass = log_near_tail + np.log1p(-np.exp(log_far_tail - log_near_tail))
    terms = log_prior_mass - chi2 / 2 + np.log(np.sqrt(2 * np.pi / precision) / 2)
    return logsumexp(terms, b=areas[rows] * volumes[is_finite][columns])
