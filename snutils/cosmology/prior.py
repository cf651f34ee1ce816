"""The prior over a cosmology's parameters, and its product with the likelihood of any probes.

The solvers see probes only through these classes, as part of what is known before any supernova.
"""

import copy
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

import numpy as np
from scipy.special import ndtri

from .._utils.linalg import build_lattice
from .._utils.types import Array, Indices, Mask, Values
from ..errors import CatalogueError
from ..priors import LOG_2PI, JointPrior, Prior
from .models import Cosmology
from .probes import CombinedProbes

#: A χ² for each universe of some cosmological parameters by name.
type Chi2Function = Callable[[Values], Array]

_LOG_STEP = 1e-3  # The finite difference in the logarithm of a probe's parameter.
_BLOCK_SIZE = 1024  # Universes at a time, so that they stay in the processor's cache.
_NORMALISATION_POINTS = 40_000


class CosmologyPrior:
    """The `priors` of a `cosmology`, restricted to the universes that are allowed.

    `points` have a row of the free cosmological parameters for each universe.

    Parameters
    ----------
    extra_chi2 : list of callable
        Terms that other data add to χ².
    requires_matter_era : bool
        Whether matter must outweigh dark energy at early times, as every probe assumes.

    Attributes
    ----------
    parameters, probe_parameters : JointPrior
        The priors of the cosmology's parameters, and of those that only probes have.
    observed : numpy.ndarray
        The probes' values, with a row for each data set.
    """

    probe_parameters = JointPrior({})
    observed = np.empty((1, 0))

    def __init__(
        self,
        cosmology: Cosmology,
        priors: Mapping[str, Prior],
        extra_chi2: Sequence[Chi2Function] = (),
        requires_matter_era: bool = False,
    ) -> None:
        self.cosmology = cosmology
        self.parameters = JointPrior({name: priors[name] for name in cosmology.priors})
        self._extra_chi2 = extra_chi2
        self._requires_matter_era = requires_matter_era
        self.log_norm = self.parameters.log_norm - float(np.log(self._compute_allowed_fraction()))

    def to_values(self, points: Array) -> dict[str, Any]:
        """Return `points` by name, in the form that the methods of `Cosmology` take."""
        values = self.parameters.to_dict(points)
        if "Om" in self.parameters.fixed:
            values["Om"] = np.full(len(points), float(values["Om"]))
        return values

    def _is_allowed(self, values: Values) -> Mask:
        allowed = self.cosmology.has_big_bang(values)
        return allowed & self.cosmology.has_matter_era(values) if self._requires_matter_era else allowed

    def _compute_allowed_fraction(self) -> float:
        """Return the prior probability of the allowed universes, by the midpoint rule."""
        if not self.cosmology.is_curved and not self._requires_matter_era:
            return 1.0
        # In a flat universe, Om does not affect what is allowed.
        priors = self.parameters.priors
        varied = JointPrior(
            {name: priors[name] for name in priors if self.cosmology.is_curved or name != "Om"}
        )
        axis_size = round(_NORMALISATION_POINTS ** (1 / max(len(varied), 2)))
        points = varied.from_fractions(build_lattice((np.arange(axis_size) + 0.5) / axis_size, len(varied)))
        values = {"Om": 0.3} | self.parameters.fixed | varied.to_dict(points)
        allowed = self._is_allowed(values | {"Om": np.broadcast_to(values["Om"], len(points))})
        if not allowed.any():
            raise CatalogueError("With probes, w0 + wa must be below 0, and these priors never allow that.")
        return float(np.average(allowed, weights=np.exp(varied.compute_log_density(points))))

    def _compute_extra_chi2(self, values: Values) -> Array:
        if not self._extra_chi2 and not self._requires_matter_era:
            return np.zeros(len(values["Om"]))
        return np.where(self._is_allowed(values), sum(term(values) for term in self._extra_chi2), np.inf)

    def compute_penalty(self, points: Array, datasets: Indices | None = None) -> Array:
        """Return what each of `points` adds to χ², in its entry of `datasets` or else in the first data set."""
        return self.parameters.compute_penalty(points) + self._compute_extra_chi2(self.to_values(points))

    def compute_log_density(self, points: Array) -> Array:
        """Return ln(prior × the probes' likelihood) at `points`, per unit fraction of each prior's range."""
        return self.log_norm - self.compute_penalty(points) / 2

    def compute_log_likelihood(self, values: Values) -> Array:
        """Return ln L of the data other than supernovae, at `values` of every parameter."""
        return -self._compute_extra_chi2(values) / 2

    def fit_probe_parameters(self, points: Array, datasets: Indices) -> dict[str, Any]:
        """Return `points` by name, with the best values of the probes' parameters in each of `datasets`."""
        return self.parameters.to_dict(points)

    def draw_probe_parameters(self, points: Array, uniforms: Array) -> tuple[dict[str, Any], Array]:
        """Return `points` by name with the probes' parameters drawn by `uniforms`, and estimates of the log density."""
        return self.parameters.to_dict(points), self.compute_log_density(points)

    def draw_probe_data(self, truth: Values, rng: np.random.Generator, mock_count: int) -> Array:
        """Draw `mock_count` mocks of the probes' values in the universe `truth`, with the generator `rng`."""
        return np.empty((mock_count, 0))

    def with_probe_data(self, observed: Array) -> Self:
        """Return a copy in which the probes' values are `observed`, with a row for each data set."""
        other = copy.copy(self)
        other.observed = observed
        return other


class ProbeCosmologyPrior(CosmologyPrior):
    """The prior times the likelihood of `probes`, whose parameters are fitted or integrated out in each universe.

    Given the universe, the probes' residuals are nearly linear in the logarithms x of those parameters. So a few
    Gauss-Newton steps find the minimum of χ² and the Gaussian about it. Draws are weighted by the exact likelihood.
    """

    def __init__(
        self,
        cosmology: Cosmology,
        priors: Mapping[str, Prior],
        probes: CombinedProbes,
        extra_chi2: Sequence[Chi2Function] = (),
    ) -> None:
        super().__init__(cosmology, priors, extra_chi2, requires_matter_era=True)
        self.probes = probes
        self.probe_parameters = JointPrior({name: priors[name] for name in probes.priors})
        self.observed = probes.mean[None]
        bounds = [(prior.low, prior.high) for prior in self.probe_parameters.priors.values()]
        self._log_bounds = np.log(np.reshape(bounds, (-1, 2)).clip(1e-9)).T
        self._step_count = 1 if "theta_star" in probes.quantities or not bounds else 4

    def compute_penalty(self, points: Array, datasets: Indices | None = None) -> Array:
        return super().compute_penalty(points) + self._minimise_chi2(points, datasets)[0]

    def compute_log_density(self, points: Array) -> Array:
        chi2, x, precision = self._minimise_chi2(points)
        log_volume = len(self.probe_parameters) * LOG_2PI - np.linalg.slogdet(precision)[1]
        return self._compute_log_prior(x) + (log_volume - chi2 - super().compute_penalty(points)) / 2

    def compute_log_likelihood(self, values: Values) -> Array:
        with np.errstate(all="ignore"):
            pulls = self.probes.compute_pulls(self.probes.predict_quantities(values), self.observed[0])
            chi2 = (pulls**2).sum(axis=1)
        return np.where(np.isfinite(chi2), -chi2 / 2, -np.inf) + super().compute_log_likelihood(values)

    def fit_probe_parameters(self, points: Array, datasets: Indices) -> dict[str, Any]:
        _, x, _ = self._minimise_chi2(points, datasets)
        return self.parameters.to_dict(points) | self.probe_parameters.to_dict(np.exp(x))

    def draw_probe_parameters(self, points: Array, uniforms: Array) -> tuple[dict[str, Any], Array]:
        _, x, precision = self._minimise_chi2(points)
        normals = ndtri(uniforms)
        cholesky = np.linalg.cholesky(precision)
        x = x + np.linalg.solve(cholesky.mT, normals[..., None])[..., 0]
        log_proposal = (np.log(np.einsum("nii->ni", cholesky)) - (normals**2 + LOG_2PI) / 2).sum(axis=1)
        values = self.to_values(points) | self.probe_parameters.to_dict(np.exp(x))
        log_density = self._compute_log_prior(x) + self.compute_log_likelihood(values) - log_proposal
        log_density -= (
            self.parameters.compute_penalty(points) + self.probe_parameters.compute_penalty(np.exp(x))
        ) / 2
        low, high = self._log_bounds
        return values, np.where(((low < x) & (x < high)).all(axis=1), log_density, -np.inf)

    def draw_probe_data(self, truth: Values, rng: np.random.Generator, mock_count: int) -> Array:
        names = [*self.cosmology.priors, *self.probes.priors]
        mean = self.probes.predict_quantities({name: np.array([truth[name]], dtype=float) for name in names})
        return mean + rng.standard_normal((mock_count, len(self.probes))) @ self.probes.cholesky.T

    def _compute_log_prior(self, x: Array) -> Array:
        """Return the log prior density of a universe and of `x`, without the pulls of any Gaussian priors."""
        low, high = np.exp(self._log_bounds)
        return self.log_norm + self.probe_parameters.log_norm + (x - np.log(high - low)).sum(axis=1)

    def _minimise_chi2(self, points: Array, datasets: Indices | None = None) -> tuple[Array, Array, Array]:
        """Return the minimum χ² at each of `points` in its entry of `datasets`, the x there, and the precision of x."""
        shape = (len(points), len(self.probes))
        observed = np.broadcast_to(self.observed[0 if datasets is None else datasets], shape)
        blocks = [slice(start, start + _BLOCK_SIZE) for start in range(0, len(points) or 1, _BLOCK_SIZE)]
        with np.errstate(all="ignore"):
            results = [
                self._run_gauss_newton(self.to_values(points[block]), observed[block]) for block in blocks
            ]
        chi2, x, precision = map(np.concatenate, zip(*results, strict=True))
        is_excluded = ~np.isfinite(chi2)
        chi2[is_excluded] = np.inf
        x[is_excluded] = self._log_bounds.mean(axis=0)
        precision[is_excluded] = np.eye(len(self.probe_parameters))
        return chi2, x, precision

    def _run_gauss_newton(self, values: Values, observed: Array) -> tuple[Array, Array, Array]:
        parameters = self.probe_parameters
        terms = self.probes.distances.compute_rate_terms(values)
        gaussians = {name: prior for name, prior in parameters.priors.items() if prior.is_gaussian}

        def compute_pulls(x: Array) -> Array:
            probe_values = parameters.to_dict(np.exp(x))
            pulls = self.probes.compute_pulls(
                self.probes.predict_quantities({**probe_values, **values}, terms), observed
            )
            prior_pulls = [prior.compute_pull(probe_values[name]) for name, prior in gaussians.items()]
            return np.column_stack([pulls, *prior_pulls])

        start = parameters.to_points(self.probes.estimate_parameters(values["Om"]), len(observed))
        x = np.log(start).clip(*self._log_bounds)
        # The prior's width in x regularises a parameter that no probe measures.
        regularisation = np.diag(4 / np.ptp(self._log_bounds, axis=0) ** 2)
        for _ in range(self._step_count):
            pulls = compute_pulls(x)
            differences = [compute_pulls(x + step) - pulls for step in _LOG_STEP * np.eye(len(parameters))]
            jacobian = np.reshape(differences, (len(parameters), *pulls.shape)) / _LOG_STEP
            precision = np.einsum("inm,jnm->nij", jacobian, jacobian) + regularisation
            step = _solve_small_systems(precision, -np.einsum("inm,nm->ni", jacobian, pulls))
            step = (x + step.clip(-1, 1)).clip(*self._log_bounds) - x
            x = x + step
        pulls = pulls + np.einsum("inm,ni->nm", jacobian, step)
        return np.einsum("nm,nm->n", pulls, pulls), x, precision


def _solve_small_systems(matrices: Array, vectors: Array) -> Array:
    """Solve `matrices` x = `vectors` for symmetric systems of at most two equations, faster than LAPACK does."""
    if vectors.shape[1] < 2:
        return vectors / np.einsum("nii->ni", matrices)
    (a, b), (_, d) = matrices.transpose(1, 2, 0)
    first, second = vectors.T
    return np.column_stack([d * first - b * second, a * second - b * first]) / (a * d - b * b)[:, None]
