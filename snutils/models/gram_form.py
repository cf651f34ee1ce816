"""The Gram form: what the grid, quadrature and importance sampling need of a likelihood."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import Self

import numpy as np

from .._utils.jit import compile_kernel
from .._utils.types import Array, Indices
from ..cosmology.basis import Basis, DistanceEmulator
from ..priors import M_PIVOT, JointPrior, Prior
from .simulation.mocks import Mocks

#: The index of the only data set, for a form that has just the real data.
FIRST_DATASET = np.zeros(1, dtype=np.intp)

_LARGE_ROW_COUNT = 10_000


class GramForm(ABC):
    """A likelihood of one or many data sets, whose -2 ln L is quadratic in M0 and the distance moduli.

    Attributes
    ----------
    all_priors, priors : dict of Prior
        The priors of every parameter, and of the free ones.
    mocks : Mocks
        The data sets.
    scatter : numpy.ndarray
        A fixed variance that is added to the measurements', with shape (data sets, groups of supernovae).
    is_coupled : bool
        Whether a nuisance parameter may be strongly correlated with the cosmology.
    """

    all_priors: dict[str, Prior]
    priors: dict[str, Prior]
    distances: DistanceEmulator
    mocks: Mocks
    scatter = np.zeros((1, 1))
    is_coupled = False

    @abstractmethod
    def get_start_point(self, names: Sequence[str]) -> Array:
        """Return the values of the parameters `names` from which optimisers start."""

    @abstractmethod
    def compute_grams(self, points: Array, datasets: Indices, basis: Basis) -> Array:
        """Return Gram matrices G such that -2 ln L = vᵀ G v, with v = (1, M_PIVOT - M0 - a₀, -a₁, ..., -aₖ).

        They are symmetric, and only their upper triangles need be filled in.

        Parameters
        ----------
        points : numpy.ndarray
            Values of the nuisance parameters, with shape (rows, points, parameters).
        datasets : numpy.ndarray
            The data set of each row of `points`.
        basis : Basis
            Defines the coefficients a.
        """

    @cached_property
    def nuisance(self) -> JointPrior:
        """The priors of the parameters other than M0 and those of the cosmology and the probes."""
        prior = self.distances.prior
        excluded = {
            "M0",
            *prior.cosmology.priors,
            *prior.probe_parameters.names,
            *prior.probe_parameters.fixed,
        }
        return JointPrior({name: self.all_priors[name] for name in self.all_priors if name not in excluded})

    @cached_property
    def M0_prior(self) -> Prior:
        """The prior over which M0 is integrated. If M0 is fixed or absent, it is a negligibly narrow range."""
        value = self.all_priors["M0"].low if "M0" in self.all_priors else M_PIVOT
        return self.priors.get("M0") or Prior(value - 1e-6, value + 1e-6)

    @property
    def row_count(self) -> int:
        """The number of supernovae in each data set."""
        return len(self.distances.hubble_law)

    @property
    def is_large(self) -> bool:
        """Whether there are so many supernovae that evaluations are costly and the posterior is nearly Gaussian."""
        return self.row_count >= _LARGE_ROW_COUNT

    def with_mocks(self, mocks: Mocks, scatter: Array | None = None) -> Self:
        """Return a copy for the data sets `mocks`, with their `scatter` or else this form's."""
        other = copy.copy(self)
        other.mocks = mocks
        other.scatter = np.repeat(self.scatter, len(mocks), axis=0) if scatter is None else scatter
        return other

    def with_probe_data(self, observed: Array) -> Self:
        """Return a copy in which the probes' values are `observed`, with a row for each data set."""
        other = copy.copy(self)
        other.distances = copy.copy(self.distances)
        other.distances.prior = self.distances.prior.with_probe_data(observed)
        return other


def convert_moments_to_grams(
    moments: Array, points: Array, basis: Basis, first_rows: Array | None = None
) -> Array:
    """Return Gram matrices in `basis` from `moments`, Dᵀ C⁻¹ D, of shape (rows or 1, points or 1, columns, columns).

    D's columns are the magnitudes less the Hubble law and `M_PIVOT`, what each parameter in `points` adds to them,
    and the matrix that interpolates a distance curve from its nodes. `first_rows` are added to the first row and
    column for each data set, which is all that differs between mocks.
    """
    data_columns = 1 + points.shape[2]
    size = len(basis.vectors) + 2
    to_basis = np.zeros((moments.shape[-1], data_columns + size - 1))
    to_basis[:data_columns, :data_columns] = np.eye(data_columns)
    to_basis[data_columns:, 0] = -basis.node_offset
    to_basis[data_columns:, data_columns:] = np.column_stack(
        [np.ones(len(basis.node_offset)), basis.node_vectors]
    )
    reduced = to_basis.T @ moments @ to_basis
    row = reduced[..., 0, :] + np.einsum("...i,...ij->...j", points, reduced[..., 1:data_columns, :])
    corner = row[..., 0] + (row[..., 1:data_columns] * points).sum(axis=-1)
    if first_rows is not None:
        change = (first_rows @ to_basis)[:, None]
        row = row + change
        corner = corner + 2 * (change[..., 0] + (change[..., 1:data_columns] * points).sum(axis=-1))
    grams = np.empty((*points.shape[:2], size, size))
    grams[..., 1:, 1:] = reduced[..., data_columns:, data_columns:]
    grams[..., 0, 1:] = grams[..., 1:, 0] = row[..., data_columns:]
    grams[..., 0, 0] = corner
    return grams


@compile_kernel(fastmath=True, inline="always")
def add_triangle(gram: Array, sums: tuple[float, ...]) -> None:
    """Add the 15 `sums`, row by row, to the upper triangle of the first five rows and columns of `gram`."""
    for j in range(5):
        for k in range(j, 5):
            gram[j, k] += sums[j * (9 - j) // 2 + k]


@compile_kernel(fastmath=True, inline="always")
def sum_weighted_products(weights: Array, x: Array, y: Array) -> float:
    """Return Σ `weights` `x` `y`, over as many entries as there are weights."""
    total = 0.0
    for i in range(len(weights)):
        total += weights[i] * x[i] * y[i]
    return total
