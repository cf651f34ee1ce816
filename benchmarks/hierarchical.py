"""The hierarchical fit against NumPyro's NUTS on the same model with all its latent variables, on JLA.

Needs the benchmark extra.
"""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro.diagnostics import effective_sample_size
from numpyro.infer import MCMC, NUTS, init_to_median
from timing import print_table, time_call

import snutils as sn
from snutils.cosmology.models import COSMOLOGIES

numpyro.enable_x64()
WARM_UP, DRAWS = 500, 1000
jla = sn.load("jla")

# NUTS uses precomputed terms: distances from a table in Om, and the matrices that whiten
# each supernova's errors.
OM_INTERVAL_COUNT = 1000
distance_table = jnp.array(
    [sn.distance_modulus(jla["z"], Om, z_hel=jla["z_hel"]) for Om in np.linspace(0, 1, OM_INTERVAL_COUNT + 1)]
)
errors = jla.error_matrices.copy()
errors[:, 0, 0] += jla.redshift_variance
whitening = np.linalg.inv(np.linalg.cholesky(errors))
observed = np.column_stack([jla["mb"], jla["x1"], jla["c"]])
PRIORS = {
    "Om": dist.Uniform(0, 1),
    "M0": dist.Normal(-19.3, 2),
    "alpha": dist.Uniform(0, 1),
    "beta": dist.Uniform(1, 5),
    "sigma_int": dist.LogUniform(0.001, 1),
    "Rx": dist.LogUniform(0.001, 10),
    "Rc": dist.LogUniform(0.001, 1),
}


def sample_model():
    Om, M0, alpha, beta, sigma_int, Rx, Rc = (numpyro.sample(name, prior) for name, prior in PRIORS.items())
    x_star, c_star = numpyro.sample("means", dist.Normal(0, 1).expand([2]))
    with numpyro.plate("supernovae", len(jla)):
        # The data constrain x1 and c well and M poorly, so only M is drawn in units of its population's width.
        M = M0 + sigma_int * numpyro.sample("M_offset", dist.Normal(0, 1))
        x1 = numpyro.sample("x1", dist.Normal(x_star, Rx))
        c = numpyro.sample("c", dist.Normal(c_star, Rc))
    row = jnp.minimum((Om * OM_INTERVAL_COUNT).astype(int), OM_INTERVAL_COUNT - 1)
    mu = distance_table[row] + (Om * OM_INTERVAL_COUNT - row) * (
        distance_table[row + 1] - distance_table[row]
    )
    residual = observed - jnp.column_stack([mu + M - alpha * x1 + beta * c, x1, c])
    numpyro.factor("data", -0.5 * jnp.sum(jnp.sum(whitening * residual[:, None], axis=2) ** 2))


def run_nuts(key):
    kernel = NUTS(sample_model, init_strategy=init_to_median)
    mcmc = MCMC(kernel, num_warmup=WARM_UP, num_samples=DRAWS, progress_bar=False)
    mcmc.run(key)
    return {name: mcmc.get_samples()[name] for name in PRIORS}


key = jax.random.key(0)
compile_seconds, _, compiled = time_call(lambda: jax.jit(run_nuts).lower(key).compile(), 1)
sampling_seconds, _, chain = time_call(lambda: jax.device_get(compiled(key)), 1)
nuts_ess, min_ess_name = min((effective_sample_size(draws[None]), name) for name, draws in chain.items())
nuts_Om = f"{chain['Om'].mean():.4f} ± {chain['Om'].std():.4f}"

fit_shared = partial(sn.fit_bhm, jla, population="shared")
first_seconds, _, _ = time_call(fit_shared, 1)
warm_seconds, _, fit = time_call(fit_shared, 9)
Om = f"{fit.mean['Om']:.4f} ± {fit.std['Om']:.4f}"
print_table(
    ["Method", "Wall time", "ESS", "ESS a second", "Times NUTS without compilation", "Om"],
    [
        [
            label,
            f"{wall:.3f} s",
            f"{ess:,.0f}",
            f"{ess / wall:,.1f}",
            f"{ess / wall * sampling_seconds / nuts_ess:,.1f}",
            Om_summary,
        ]
        for label, wall, ess, Om_summary in [
            ("NUTS, with compilation", compile_seconds + sampling_seconds, nuts_ess, nuts_Om),
            ("NUTS, without compilation", sampling_seconds, nuts_ess, nuts_Om),
            ("snutils, first fit of this process", first_seconds, fit.ess, Om),
            ("snutils, warm", warm_seconds, fit.ess, Om),
        ]
    ],
)
print(
    f"\nNUTS: one chain, {WARM_UP} steps of warm-up, {DRAWS:,} draws. Its ESS is the lowest, that of {min_ess_name}."
)

rows = []
for name in COSMOLOGIES:
    for population in "shared", "drifting":
        wall, _, fit = time_call(partial(sn.fit_bhm, jla, name, population=population), 5)
        rows.append([f"`{name}`", population, f"{wall * 1e3:.0f} ms", f"{fit.ess:,.0f}"])
print_table(["Model", "Population", "Warm fit of JLA", "ESS"], rows)
