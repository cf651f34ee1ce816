"""The unit of time: one MultiNest run for the evidence of JLA's SNLS and SDSS, at fixed scatter.

Needs the benchmark extra, and MultiNest's shared library on the loader's path.
"""

import tempfile

import numpy as np
import pymultinest
from timing import time_call

import snutils as sn
from snutils._utils.parallel import limit_blas_threads
from snutils.cosmology.distances import RedshiftNodes, compute_hubble_law
from snutils.cosmology.models import COSMOLOGIES

jla = sn.load("jla")
cat = jla.select("SNLS", "SDSS")
scatter = {survey: sn.fit_chi2(cat.select(survey)).sigma_int for survey in cat.surveys}

# The reference samplers' likelihood uses precomputed terms, and interpolates distances in a table over Om.
nodes = RedshiftNodes(cat["z"].max(), 16)
curves = nodes.compute_curves(COSMOLOGIES["flat_lcdm"], {"Om": np.linspace(0, 1, 1001)})
distance_table = curves @ nodes.build_interpolation(cat["z"]).T
data = np.array(
    [cat["mb"] - compute_hubble_law(cat["z"], cat["z_hel"]), cat["x1"], cat["c"], np.ones(len(cat))]
)
constant_variance = (
    cat["mb_err"] ** 2 + cat.redshift_variance + np.array([scatter[s] for s in cat["survey"]]) ** 2
)
errors = np.array(
    [
        constant_variance,
        cat["x1_err"] ** 2,
        cat["c_err"] ** 2,
        cat["cov_mb_x1"],
        cat["cov_mb_c"],
        cat["cov_x1_c"],
    ]
)
low, width = np.array([0, -20.3, 0, 1]), np.array([1, 2, 1, 4])


def log_likelihood(parameters):
    Om, M0, a, b = parameters
    row, fraction = divmod(Om * 999.999999, 1)
    residual = (
        np.array([1, a, -b, -M0]) @ data
        - np.array([1 - fraction, fraction]) @ distance_table[int(row) : int(row) + 2]
    )
    return -0.5 * residual @ (residual / (np.array([1, a * a, b * b, 2 * a, -2 * b, -2 * a * b]) @ errors))


def transform_prior(cube):
    return low + width * cube


def run_multinest():
    with tempfile.TemporaryDirectory() as directory:
        run = pymultinest.solve(
            log_likelihood,
            transform_prior,
            4,
            n_live_points=400,
            outputfiles_basename=f"{directory}/",
            verbose=False,
        )
    return f"{run['logZ']:.2f} ± {run['logZerr']:.2f}"


def time_multinest():
    """Return the median wall time of five runs."""
    with limit_blas_threads():
        return time_call(run_multinest, 5)[0]
