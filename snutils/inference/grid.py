"""A Gauss-Legendre grid over the cosmological parameters, kept only where the posterior is."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
from scipy.special import roots_legendre

from .._utils.jit import compile_kernel
from .._utils.linalg import build_lattice
from .._utils.types import Array, Indices, Mask
from ..cosmology.basis import Basis
from ..errors import ConvergenceError
from ..models.gram_form import GramForm
from .gram import compute_log_marginal, profile_M0, subsample_nodes

SPACING = 1.4  # In standard deviations. A Gaussian summed at this spacing is wrong by 1e-4.
TARGET_CELL_COUNT = 15_000  # With more cells than this, the nodes are spread further apart.
_EXTENT_SIGMAS = 6.0  # From the mode of any of the posteriors that the grid is for.
_SUBSAMPLE_SIZE = 384
_MAX_CELLS = 5_000_000
_MAX_NODES_PER_AXIS = 20_000


@dataclass(frozen=True)
class GridCells:
    """Some cells of a grid with `node_counts` nodes along each axis. Each row of `indices` is one cell."""

    indices: Indices
    node_counts: Indices

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, selection: Mask | Indices) -> GridCells:
        return GridCells(self.indices[selection], self.node_counts)

    def get_fractions(self, quantity: str) -> Array:
        """Return each cell's `quantity`, which is "node", "corner" or "extent", as fractions of the priors' ranges."""
        fractions = np.empty(self.indices.shape)
        for axis, node_count in enumerate(self.node_counts):
            fractions[:, axis] = _build_axis_rule(int(node_count))[quantity][self.indices[:, axis]]
        return fractions

    def refine_cells(self, node_counts: Indices) -> GridCells:
        """Return the cells of the finer grid with `node_counts` whose nodes lie in these cells."""
        cells = self.indices
        for axis in reversed(range(len(node_counts))):
            edges = np.append(_build_axis_rule(int(self.node_counts[axis]))["corner"], 1)
            first_children = np.searchsorted(_build_axis_rule(int(node_counts[axis]))["node"], edges)
            child_counts = np.diff(first_children)[cells[:, axis]]
            cells = np.repeat(cells, child_counts, axis=0)
            offsets = np.arange(len(cells)) - np.repeat(np.cumsum(child_counts) - child_counts, child_counts)
            cells[:, axis] = first_children[cells[:, axis]] + offsets
        # Neighbours stay adjacent, so that a systematic sample of the cells is spread evenly.
        order = np.argsort(np.ravel_multi_index(tuple(cells.T), tuple(node_counts), order="F"))
        return GridCells(cells[order], node_counts)


@dataclass(frozen=True)
class Grid:
    """Cells of the prior, each with a node and a weight, and a distance basis for just these cells.

    Attributes
    ----------
    nodes : numpy.ndarray
        The cosmological parameters at each node.
    log_weights : numpy.ndarray
        Each cell's log prior probability.
    coefficients : numpy.ndarray
        Each node's coefficients in `basis`.
    summed_nodes, summed_log_weights : numpy.ndarray
        The nodes that `compute_log_marginal` sums over, and their log weights: one row for all data sets, or for each.
    """

    form: GramForm
    cells: GridCells
    nodes: Array
    log_weights: Array
    basis: Basis
    coefficients: Array
    summed_nodes: Indices
    summed_log_weights: Array

    def subsample_nodes(self, points: Array) -> Grid:
        """Return the grid with `_SUBSAMPLE_SIZE` nodes for each data set and its row of `points`, if it has far more.

        They are a systematic sample of a widened posterior of the cosmology at that nuisance point, and their weights
        give the whole grid's sum there. The cosmology depends little on the point, so they serve for all other points.
        """
        if len(self.nodes) < 3 * _SUBSAMPLE_SIZE or not len(self.form.nuisance):
            return self
        grams = self.form.compute_grams(points[:, None], np.arange(len(points)), self.basis)[:, 0]
        nodes, log_weights = subsample_nodes(
            grams, self.coefficients, self.log_weights, self.form.M0_prior, _SUBSAMPLE_SIZE
        )
        return replace(self, summed_nodes=nodes, summed_log_weights=log_weights)

    def compute_log_marginal(
        self, points: Array, datasets: Indices, powers: Sequence[float] = (1.0,)
    ) -> Array:
        """Return ln ⟨Lᵏ⟩ over the priors of the cosmology and M0, with shape (`powers` k, `datasets`, `points`)."""
        result = np.empty((len(powers), *points.shape[:2]))
        block_size = 1 + 8000 // points.shape[1]  # So that the Gram matrices stay in the processor's cache.
        for start in range(0, len(datasets), block_size):
            block = slice(start, start + block_size)
            grams = self.form.compute_grams(points[block], datasets[block], self.basis)
            node_sets = datasets[block] % len(self.summed_nodes)
            for index, power in enumerate(powers):
                result[index, block] = compute_log_marginal(
                    grams if power == 1 else power * grams,
                    self.coefficients,
                    self.summed_nodes,
                    self.summed_log_weights,
                    node_sets,
                    self.form.M0_prior,
                )
        return result


def build_grid(
    form: GramForm, points: Array, datasets: Indices, spacing: float = SPACING, max_spacing: float = 4.0
) -> Grid:
    """Return a grid that holds and resolves the cosmology's posterior in `form`, at each of the nuisance `points`.

    It starts coarse. Each round drops the cells that cannot come within `_EXTENT_SIGMAS` of a mode, measures the
    narrowest posterior along each axis, and refines the remaining cells to suit. Nodes lie `spacing` standard
    deviations apart, or up to `max_spacing` in a very large grid.
    """
    distances = form.distances
    prior = distances.prior
    dimensions = len(prior.parameters)
    grams = form.compute_grams(points, datasets, distances.prior_basis)
    grams = grams.reshape(-1, *grams.shape[2:])
    # The edge of the region with a big bang cuts through cells, so a curved cosmology needs more of them.
    node_count = 32 if prior.cosmology.is_curved and dimensions <= 3 else 10
    cells = GridCells(
        build_lattice(np.arange(node_count), dimensions)[:, ::-1], np.full(dimensions, node_count)
    )
    is_resolved = not dimensions
    while True:
        nodes = prior.parameters.from_fractions(cells.get_fractions("node"))
        curves = distances.compute_curves(nodes)
        penalty = prior.compute_penalty(nodes)
        delta_chi2 = np.full(len(cells), np.inf)
        for block in np.array_split(grams, min(len(grams), 1 + len(grams) * len(cells) // 500_000)):
            _update_delta_chi2(delta_chi2, _compute_chi2(form, block, curves), penalty)
        if is_resolved:
            break
        narrowest = grams[[grams[:, 1, 1].argmax()]]
        needed_counts, is_relevant = _measure_resolution(
            form, narrowest, cells, delta_chi2, spacing, max_spacing
        )
        if (needed_counts <= cells.node_counts).all():
            break
        is_resolved = bool((needed_counts <= (8 if dimensions == 1 else 3) * cells.node_counts).all())
        node_counts = needed_counts.clip(cells.node_counts, None if is_resolved else 3 * cells.node_counts)
        cell_count = is_relevant.sum() * np.prod(node_counts / cells.node_counts)
        if cell_count > _MAX_CELLS or needed_counts.max() > _MAX_NODES_PER_AXIS:
            raise ConvergenceError(
                "The posterior is too thin for the cosmology grid. Narrow the priors around it."
            )
        cells = cells[is_relevant].refine_cells(node_counts)

    is_near = delta_chi2 < _EXTENT_SIGMAS**2
    is_kept = is_near if is_near.sum() > 200 or len(cells) > 1000 else np.isfinite(delta_chi2)
    basis = distances.build_basis(curves[is_near])
    cells = cells[is_kept]
    log_weights = np.log(cells.get_fractions("extent")).sum(axis=1) + prior.compute_log_density(
        nodes[is_kept]
    )
    coefficients = basis.project_curves(curves[is_kept])
    return Grid(
        form,
        cells,
        nodes[is_kept],
        log_weights,
        basis,
        coefficients,
        np.arange(len(cells))[None],
        log_weights[None],
    )


@compile_kernel()
def _update_delta_chi2(delta_chi2: Array, chi2: Array, penalty: Array) -> None:
    """Lower each cell's `delta_chi2` to its `chi2` + `penalty` above the best cell's, in any row of `chi2`."""
    for row in chi2:
        minimum = np.inf
        for g in range(len(row)):
            minimum = min(minimum, row[g] + penalty[g])
        for g in range(len(row)):
            delta_chi2[g] = min(delta_chi2[g], row[g] + penalty[g] - minimum)


def _compute_chi2(form: GramForm, grams: Array, curves: Array) -> Array:
    return profile_M0(grams, form.distances.prior_basis.project_curves(curves)[None], form.M0_prior)[0]


def _measure_resolution(
    form: GramForm, gram: Array, cells: GridCells, delta_chi2: Array, spacing: float, max_spacing: float
) -> tuple[Indices, Mask]:
    """Return the nodes that each axis needs, and which `cells` may come within `_EXTENT_SIGMAS` of a mode.

    `delta_chi2` is each cell's χ² above the minimum, and `gram` the Gram matrix with the narrowest posterior.
    """
    prior = form.distances.prior
    dimensions = len(prior.parameters)
    # On a large grid, a sample of the cells that matter stands for them all.
    sample = np.arange(len(cells)) if len(cells) <= 5000 else np.flatnonzero(delta_chi2 < 16)
    sample = sample[:: 1 + len(sample) // 5001]
    # Steps are taken in the angle arccos(1 - 2 x), in which the nodes are evenly spaced.
    steps = np.pi / (2 * cells.node_counts + 1) * np.eye(dimensions)
    angles = (
        np.arccos(1 - 2 * cells[sample].get_fractions("node"))
        + np.vstack([0 * steps[0], steps, -steps])[:, None]
    )
    points = prior.parameters.from_fractions((1 - np.cos(angles)) / 2).reshape(-1, dimensions)
    chi2 = _compute_chi2(form, gram, form.distances.compute_curves(points)) + prior.compute_penalty(points)
    centre, above, below = np.split(chi2.reshape(-1, len(sample)), [1, 1 + dimensions])
    with np.errstate(invalid="ignore"):
        curvature = np.abs(above + below - 2 * centre) / 2
        gradient = np.abs(above - below).sum(axis=0) / 2
    is_finite = np.isfinite(curvature).all(axis=0)
    is_core = is_finite & (delta_chi2[sample] <= delta_chi2[sample][is_finite].min() + 9)
    # The few cells of highest curvature are ignored: next to a bounce no number of nodes would be enough.
    high_curvature = np.quantile(curvature[:, is_core], 0.95, axis=1, method="higher")
    ideal_counts = np.maximum(cells.node_counts * 2 * np.sqrt(high_curvature) / spacing, cells.node_counts)
    # A posterior that fills very many cells is a wide, curved sheet. The nodes then meet it at all phases,
    # their errors cancel, and they may lie further apart.
    filled_count = np.count_nonzero(delta_chi2 < _EXTENT_SIGMAS**2) * np.prod(
        ideal_counts / cells.node_counts
    )
    thinning = np.clip((filled_count / TARGET_CELL_COUNT) ** (1 / dimensions), 1, max_spacing / spacing)
    needed_counts = np.ceil(ideal_counts / thinning).astype(int)
    thresholds = np.maximum(
        (_EXTENT_SIGMAS + np.sqrt(curvature).sum(axis=0)) ** 2, _EXTENT_SIGMAS**2 + gradient
    )
    if len(sample) < len(cells):
        return needed_counts, delta_chi2 <= np.quantile(thresholds[is_finite], 0.95)
    has_finite_neighbour = np.isfinite(np.minimum(above, below)).any(axis=0)
    return needed_counts, np.where(is_finite, delta_chi2 <= thresholds, has_finite_neighbour)


@cache
def _build_axis_rule(node_count: int) -> dict[str, Array]:
    """Return `node_count` Gauss-Legendre nodes on (0, 1), each in a cell as wide as its weight."""
    if node_count <= 300:
        nodes, weights = roots_legendre(node_count)
    else:  # The exact rule costs node_count², and its asymptotic form is then as accurate.
        angles = np.pi * (np.arange(node_count) + 0.75) / (node_count + 0.5)
        nodes = -np.cos(angles)
        weights = 2 * np.sin(angles) / np.sin(angles).sum()
    return {"node": (nodes + 1) / 2, "corner": (np.cumsum(weights) - weights) / 2, "extent": weights / 2}
