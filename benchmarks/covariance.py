"""Pantheon+ with its covariance against Cobaya's MCMC, and the fits at the size of LSST.

Needs the benchmark extra, and downloads Pantheon+ once.
"""

import logging
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
from cobaya import get_model
from cobaya.sampler import get_sampler
from timing import print_table, time_call, time_in_subprocess

import snutils as sn

sys.path.append(str(Path(__file__).parents[1] / "tests" / "references"))
from cobaya_peer import FlatWCDM, build_cobaya_input

warnings.simplefilter("ignore", sn.CatalogueWarning)
NAMES = ["Om", "w0"]

# Run the subprocesses first: outside Linux, their peak memory includes that of this process.
imports = (
    "import warnings, numpy as np, snutils as sn; warnings.simplefilter('ignore', sn.CatalogueWarning)\n"
)
calls = {
    "Every pair of Pantheon+, 10,000 mocks": (
        "sn.consistency(cat, 10_000, method='chi2', progress=False)",
        "cat = sn.load('pantheon+'); sn.fit_chi2(cat)",
    )
}
# A large mock has JLA's errors, and its redshifts spread by 2% so that no two are the same.
# A first fit of part of it loads the compiled code.
MOCK_SETUP = """
jla, rng = sn.load('jla'), np.random.default_rng(0)
table = jla.to_table()[rng.integers(len(jla), size={size})]
table['name'] = np.arange(len(table)).astype(str)
table['z'] = table['z_hel'] = table['z'] * rng.uniform(0.98, 1.02, len(table))
mock = sn.simulate(sn.load(table), sn.Truth(sigma_int=0.1))
sn.{function}(mock[:5000])
"""
for function in "fit_chi2", "fit_bhm":
    for row_count in 10_000, 100_000:
        setup = MOCK_SETUP.format(function=function, size=row_count)
        calls[f"`{function}`, a mock of {row_count:,} supernovae"] = f"sn.{function}(mock)", setup
rows = []
for name, (statement, setup) in calls.items():
    seconds, megabytes = time_in_subprocess(statement, imports + setup)
    rows.append([name, f"{seconds:.2f} s", f"{megabytes:,.0f} MB"])
print_table(["Call", "Wall time", "Peak memory"], rows)

# Both times exclude reading the files. That of snutils includes factorising the matrix; Cobaya's does not.
sn.fit_chi2(sn.load("pantheon+"), "flat_wcdm")
uncached_cats = [sn.load("pantheon+") for _ in range(3)]
wall, cpu, fit = time_call(lambda: sn.fit_chi2(uncached_cats.pop(), "flat_wcdm"), len(uncached_cats))

# Cobaya starts at the mode with the posterior's own covariance as its proposal, so it needs no burn-in.
with tempfile.TemporaryDirectory() as directory:
    priors = {name: (fit.priors[name].low, fit.priors[name].high) for name in NAMES}
    cobaya_input = build_cobaya_input("pantheon+", Path(directory), FlatWCDM, priors)
    for name in NAMES:
        cobaya_input["params"][name]["ref"] = fit.best[name]
    model = get_model(cobaya_input | {"debug": logging.ERROR})
proposal = {
    "covmat": np.cov([fit.draws[name] for name in NAMES], aweights=fit.weights),
    "covmat_params": NAMES,
}
sampler = get_sampler({"mcmc": proposal | {"max_samples": 1500, "Rminus1_stop": 0, "seed": 0}}, model)
cobaya_wall, cobaya_cpu, _ = time_call(sampler.run, 1)
chain = sampler.samples(to_getdist=True)
cobaya_ess = min(chain.getEffectiveSamples(j) for j in range(len(NAMES)))


def format_row(name, mean, std, ess, wall, cpu):
    posterior = [f"{mean(key):.3f} ± {std(key):.3f}" for key in NAMES]
    speed = ess / wall
    times = [f"{wall:.2f} s", f"{cpu:.2f} s", f"{speed:,.0f}", f"{speed / (cobaya_ess / cobaya_wall):,.0f}"]
    return [name, *posterior, f"{ess:,.0f}", *times]


print_table(
    [
        "Pantheon+, flat wCDM",
        *NAMES,
        "Effective samples",
        "Wall",
        "CPU",
        "Per second",
        "Times Cobaya's speed",
    ],
    [
        format_row("Cobaya's MCMC", chain.mean, chain.std, cobaya_ess, cobaya_wall, cobaya_cpu),
        format_row("`fit_chi2`", fit.mean.get, fit.std.get, fit.ess, wall, cpu),
    ],
)
