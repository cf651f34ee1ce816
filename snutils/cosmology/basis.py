"""The distance basis: μ(z) of every universe in a prior as a sum of a few fixed vectors."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from .._utils.linalg import build_lattice
from .._utils.types import Array
from ..errors import CatalogueError
from .distances import RedshiftNodes, compute_hubble_law
from .prior import CosmologyPrior

#: The largest error of the basis in any universe's μ, as the square root of a χ² over all the redshifts.
TOLERANCE = 2e-3

_BLOCK_SIZE = 4096  # Universes at a time, so that they stay in the processor's cache.

#: For each number of free parameters, the trial universes along each axis of the prior.
_TRIALS_PER_AXIS = {1: 17, 2: 13, 3: 7, 4: 5}


@dataclass(frozen=True)
class Basis:
    """μ = offset + a₀ + Σₖ aₖ vectors[k - 1], where the coefficients a depend on the cosmological parameters alone.

    Attributes
    ----------
    offset, vectors : numpy.ndarray
        Values at each supernova.
    node_offset, node_vectors : numpy.ndarray
        The same at the redshift nodes, without the Hubble law.
    projection : numpy.ndarray
        The matrix from a distance curve less `node_offset` to its coefficients.
    """

    offset: Array
    vectors: Array
    node_offset: Array
    node_vectors: Array
    projection: Array

    def project_curves(self, curves: Array) -> Array:
        """Return the coefficients a of each row of `curves`, as a column."""
        return self.projection.T @ curves.T - (self.node_offset @ self.projection)[:, None]


class DistanceEmulator:
    """The distance moduli at the redshifts `z` and `z_hel`, in every universe that `prior` allows.

    `weights` are approximately the inverse variances of the measurements, and set the accuracy of the basis.
    """

    def __init__(self, z: Array, z_hel: Array, prior: CosmologyPrior, weights: Array) -> None:
        self.prior = prior
        dimensions = len(prior.parameters)
        fractions = np.linspace(0.001, 0.999, _TRIALS_PER_AXIS.get(dimensions, 3))
        trials = prior.parameters.from_fractions(build_lattice(fractions, dimensions))
        for node_count in (6, 8, 12, 16, 24, 32):
            self.nodes = RedshiftNodes(z.max(initial=0), node_count)
            curves = self.compute_curves(trials)
            self.prior_curves = curves[np.isfinite(curves).all(axis=1)]
            if not len(self.prior_curves):
                raise CatalogueError("These priors allow no big bang, or no positive distances. Change them.")
            # The few universes next to a bounce are singular, and no number of nodes would resolve them.
            if np.quantile(np.abs(self.prior_curves @ self.nodes.to_series[-1]), 0.97) < 2e-6:
                break
        self.hubble_law = compute_hubble_law(z, z_hel)
        self.interpolation = self.nodes.build_interpolation(z)
        self._to_mean = weights / weights.sum() @ self.interpolation
        weighted = (self.interpolation - self._to_mean) * np.sqrt(weights)[:, None]
        self._metric = np.asarray(np.linalg.qr(weighted, mode="r"))

    def compute_curves(self, points: Array) -> Array:
        """Return μ less the Hubble law at the redshift nodes, for each row of cosmological parameters in `points`."""
        if len(points) <= _BLOCK_SIZE:
            return self.nodes.compute_curves(self.prior.cosmology, self.prior.to_values(points))
        blocks = np.array_split(points, 1 + len(points) // _BLOCK_SIZE)
        return np.concatenate([self.compute_curves(block) for block in blocks])

    def compute_moduli(self, points: Array) -> Array:
        """Return μ at every supernova without the basis, with shape (rows of `points`, supernovae)."""
        return self.hubble_law + self.compute_curves(points) @ self.interpolation.T

    def compute_coefficients(self, points: Array) -> Array:
        """Return the coefficients in `prior_basis` of each row of `points`, as a column."""
        return self.prior_basis.project_curves(self.compute_curves(points))

    def build_basis(self, curves: Array) -> Basis:
        """Return the fewest principal components that reproduce each row of `curves` within `TOLERANCE`."""
        node_offset = curves.mean(axis=0)
        curves = curves[:: 1 + len(curves) // 500] - node_offset
        left, singular_values, _ = np.linalg.svd(curves @ self._metric.T, full_matrices=False)
        errors = np.sqrt(np.cumsum((left * singular_values)[:, ::-1] ** 2, axis=1).max(axis=0))
        rank = int((errors > TOLERANCE).sum())
        # The χ² kernel needs at least three vectors, so any beyond the rank are 0.
        components = np.zeros((len(node_offset), max(rank, 3)))
        components[:, :rank] = curves.T @ left[:, :rank] / singular_values[:rank]
        node_vectors = components - self._to_mean @ components
        return Basis(
            offset=self.hubble_law + self.interpolation @ node_offset,
            vectors=node_vectors.T @ self.interpolation.T,
            node_offset=node_offset,
            node_vectors=node_vectors,
            projection=np.column_stack([self._to_mean, self._metric.T @ self._metric @ components]),
        )

    @cached_property
    def prior_basis(self) -> Basis:
        """A basis for `prior_curves`, the curves of universes that are spread evenly over the prior."""
        return self.build_basis(self.prior_curves)
