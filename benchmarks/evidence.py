"""The χ² evidence and the consistency test against MultiNest and dynesty, on JLA's SNLS and SDSS.

Needs the benchmark extra, and MultiNest's shared library on the loader's path.
"""

import os
import tempfile

import dynesty
from multinest_reference import cat, jla, log_likelihood, run_multinest, scatter, transform_prior
from timing import print_table, time_call, time_in_subprocess

import snutils as sn
from snutils._utils.parallel import limit_blas_threads


def run_dynesty():
    sampler = dynesty.NestedSampler(log_likelihood, transform_prior, 4, nlive=500)
    sampler.run_nested(print_progress=False)
    return f"{sampler.results.logz[-1]:.2f} ± {sampler.results.logzerr[-1]:.2f}"


# The real data come first in the batch, so that the three ln Z can be compared.
batch = sn.simulate_many(cat, sn.Truth(**sn.fit_chi2(jla).best), 4000)
batch[0] = cat["mb"], cat["x1"], cat["c"]
with limit_blas_threads():
    multinest_wall, multinest_cpu, multinest_log_z = time_call(run_multinest, 9)
    _, dynesty_cpu, dynesty_log_z = time_call(run_dynesty, 1)
_, cpu, evidences = time_call(lambda: sn.log_evidences(cat, batch, sigma_int=scatter), 7)
cpu /= len(batch)
print_table(
    ["Method", "CPU time for one evidence", "ln Z", "Times MultiNest's speed"],
    [
        ["MultiNest, 400 live points", f"{multinest_cpu:.2f} s", multinest_log_z, 1],
        [
            "dynesty, 500 live points",
            f"{dynesty_cpu:.2f} s",
            dynesty_log_z,
            f"{multinest_cpu / dynesty_cpu:.2f}",
        ],
        [
            f"snutils, in a batch of {len(batch):,}",
            f"{cpu * 1e6:.1f} µs",
            f"{evidences[0][0]:.3f}",
            f"{multinest_cpu / cpu:,.0f}",
        ],
    ],
)

setup = "import snutils as sn; jla = sn.load('jla')"
rows = []
for n_sims in 10_000, 50_000:
    wall, memory = time_in_subprocess(
        f"sn.consistency(jla, {n_sims}, method='chi2')", f"{setup}; sn.fit_chi2(jla)"
    )
    rows.append(
        [
            f"`consistency(jla, {n_sims:_}, method='chi2')`",
            f"{wall:.1f} s, or {wall / multinest_wall:.1f} MultiNest runs; {memory:.0f} MB",
        ]
    )
rows.append(["`fit_chi2(jla)`, warm", f"{time_call(lambda: sn.fit_chi2(jla), 9)[0] * 1e3:.0f} ms"])
rows.append(["`import snutils`", f"{time_in_subprocess('import snutils')[0]:.2f} s"])
with tempfile.TemporaryDirectory() as cache_directory:
    for label in "First fit after installing, which compiles", "First fit of a later session":
        seconds, _ = time_in_subprocess(
            "sn.fit_chi2(jla)", setup, os.environ | {"NUMBA_CACHE_DIR": cache_directory}
        )
        rows.append([label, f"{seconds:.1f} s"])
print_table(["Call", "Wall time and peak memory"], rows)
