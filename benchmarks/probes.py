"""Dovekie with BAO and the CMB in flat w0waCDM against Cobaya's MCMC, and the comparison of models.

Needs the benchmark extra, CAMB, and MultiNest's shared library on the loader's path. It downloads the data once.
"""

import argparse
import logging
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
from cobaya import get_model
from cobaya.likelihoods.base_classes import BAO
from cobaya.sampler import get_sampler
from multinest_reference import time_multinest
from scipy.integrate import cumulative_trapezoid
from scipy.stats import multivariate_normal
from timing import print_table, time_call

import snutils as sn
from snutils.catalogue.io.bao import get_probe_files
from snutils.cosmology.early_universe import MASSIVE_NEUTRINO_DENSITY

sys.path.append(str(Path(__file__).parents[1] / "tests" / "references"))
from cobaya_peer import FlatWCDM, build_cobaya_input

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument(
    "--samples", type=int, default=500, help="accepted steps with CAMB; without, five times as many"
)
samples = parser.parse_args().samples

warnings.simplefilter("ignore", sn.CatalogueWarning)
PROBES = ["desi-dr2", "planck"]
NAMES = ["Om", "w0", "wa", "H0", "omega_b"]

multinest_seconds = time_multinest()

# Both times exclude reading the files. That of snutils includes factorising the matrix; Cobaya's does not.
des = sn.load("des-dovekie")
sn.fit_chi2(des, "flat_w0wa", probes=PROBES)
uncached_cats = [sn.load("des-dovekie") for _ in range(3)]
wall, cpu, fit = time_call(
    lambda: sn.fit_chi2(uncached_cats.pop(), "flat_w0wa", probes=PROBES), len(uncached_cats)
)


class FlatW0Wa(FlatWCDM):
    """The supernovae's distances from one short trapezoid sum."""

    params = dict.fromkeys(["Om", "w0", "wa"])

    def calculate(self, state, want_derived=True, *, Om, w0, wa):
        a = 1 / (1 + self.nodes)
        rate = np.sqrt(Om / a**3 + (1 - Om) * a ** (-3 * (1 + w0 + wa)) * np.exp(-3 * wa * (1 - a)))
        state["ratio"] = np.r_[1, cumulative_trapezoid(1 / rate, self.nodes) / self.nodes[1:]]


class LocalBAO(BAO):
    """Cobaya's likelihood, on files that do not come from its installer."""

    install_options = {}


def add_snutils_probes(cobaya_input):
    """Add snutils' likelihood of the probes to `cobaya_input`."""
    likelihood = sn.likelihood(None, "flat_w0wa", probes=PROBES)
    cobaya_input["likelihood"]["probes"] = {
        "external": lambda **values: likelihood(**values),
        "input_params": NAMES,
    }


def add_camb_probes(cobaya_input):
    """Add Cobaya's BAO likelihood and the CMB's Gaussian to `cobaya_input`, with CAMB as the theory."""
    planck = sn.load_probe("planck")
    errors = np.sqrt(np.diag(planck.covariance))
    pulls = multivariate_normal(cov=planck.covariance / errors / errors[:, None])

    def compute_cmb_log_likelihood(_self):
        theta, baryons, matter = map(_self.provider.get_param, ["thetastar", "ombh2", "omegamh2"])
        return pulls.logpdf(([theta / 100, baryons, matter] - planck.mean) / errors)

    values, covariance = get_probe_files("desi-dr2")
    files = {"path": str(values.parent), "measurements_file": values.name, "cov_file": covariance.name}
    cobaya_input["theory"] = {
        "camb": {"extra_args": {"dark_energy_model": "ppf", "num_massive_neutrinos": 1}}
    }
    cobaya_input["likelihood"] |= {
        "bao": {"external": LocalBAO, "rs_fid": 1, **files},
        "cmb": {"external": compute_cmb_log_likelihood, "requires": ["thetastar", "ombh2", "omegamh2"]},
    }
    params = cobaya_input["params"]
    for name in "Om", "w0", "omega_b":
        params[name]["drop"] = True
    params |= {
        "mnu": 0.06,
        "w": {"value": lambda w0: w0},
        "ombh2": {"value": lambda omega_b: omega_b},
        "omch2": {"value": lambda Om, H0, omega_b: Om * (H0 / 100) ** 2 - omega_b - MASSIVE_NEUTRINO_DENSITY},
        "omegamh2": {"value": lambda Om, H0: Om * (H0 / 100) ** 2},
    }


def run_cobaya(add_probes, sample_count):
    """Run Cobaya for `sample_count` steps with `add_probes`, and return its moments, ESS and times.

    The chain starts at the mode with the posterior's covariance as its proposal, so it needs no burn-in.
    """
    with tempfile.TemporaryDirectory() as directory:
        priors = {name: (fit.priors[name].low, fit.priors[name].high) for name in NAMES}
        cobaya_input = build_cobaya_input("des-dovekie", Path(directory), FlatW0Wa, priors)
        for name in NAMES:
            cobaya_input["params"][name]["ref"] = fit.best[name]
        cobaya_input["prior"] = {"matter_first": lambda w0, wa: 0 if w0 + wa < 0 else -np.inf}
        add_probes(cobaya_input)
        model = get_model(cobaya_input | {"debug": logging.ERROR})
    options = {
        "covmat": np.cov([fit.draws[name] for name in NAMES], aweights=fit.weights),
        "covmat_params": NAMES,
        "learn_proposal": False,
        "max_samples": sample_count,
        "Rminus1_stop": 0,
        "seed": 0,
    }
    sampler = get_sampler({"mcmc": options}, model)
    cobaya_wall, cobaya_cpu, _ = time_call(sampler.run, 1)
    chain = sampler.samples(to_getdist=True)
    ess = min(chain.getEffectiveSamples(chain.index[name]) for name in NAMES)
    return chain.mean, chain.std, ess, cobaya_wall, cobaya_cpu


def format_row(name, mean, std, ess, seconds, cpu_seconds):
    posterior = [f"{mean(key):.2f} ± {std(key):.2f}" for key in ("w0", "wa")]
    speed = ess / seconds
    times = [f"{seconds:.2f} s", f"{cpu_seconds:.2f} s", f"{speed:,.1f}", f"{fit.ess / wall / speed:,.0f}"]
    return [name, *posterior, f"{ess:,.0f}", *times]


print_table(
    [
        "Dovekie, BAO and the CMB",
        "w0",
        "wa",
        "Effective samples",
        "Wall",
        "CPU",
        "Per second",
        "Our speed over it",
    ],
    [
        format_row("Cobaya's MCMC, CAMB's background", *run_cobaya(add_camb_probes, samples)),
        format_row("Cobaya's MCMC, our formulae", *run_cobaya(add_snutils_probes, 5 * samples)),
        format_row("`fit_chi2`", fit.mean.get, fit.std.get, fit.ess, wall, cpu),
    ],
)

# A study caches `rests_on`, so each timing needs a new one.
studies = [sn.compare_models(des, probes=PROBES, n_sims=0) for _ in range(3)]
calls = {
    "`fit_chi2`, warm": lambda: sn.fit_chi2(des, "flat_w0wa", probes=PROBES),
    "`rests_on`": lambda: studies.pop().rests_on,
    "`compare_models`, 10,000 mocks": lambda: sn.compare_models(
        des, probes=PROBES, n_sims=10_000, progress=False
    ),
}
seconds = {name: time_call(call, 3)[0] for name, call in calls.items()}
print_table(
    ["Call", "Wall time", f"MultiNest runs of {multinest_seconds:.2f} s"],
    [
        [name, f"{duration:.2f} s", f"{duration / multinest_seconds:.2f}"]
        for name, duration in seconds.items()
    ],
)
