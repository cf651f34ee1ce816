"""The credible regions of two parameters, from a fit's weighted draws."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np
import scipy  # It loads `signal` and `interpolate`, which are slow to import, on first use.
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba
from matplotlib.patches import Patch

from .._utils.types import Array
from ..errors import CatalogueError, format_list
from ..inference.result import Fit

#: The probability inside the outer and the inner contour.
LEVELS = (0.954, 0.683)

_CELLS_PER_AXIS = 200


@dataclass(frozen=True)
class Regions:
    """A marginal posterior density on a grid, and the heights whose contours enclose 95.4% and 68.3% of it.

    Parameters
    ----------
    x, y : numpy.ndarray
        The grid's nodes along each parameter.
    density : numpy.ndarray
        The unnormalised density, shape (y, x).
    heights : numpy.ndarray
        The density on the 95.4% and the 68.3% contour.

    Examples
    --------
    >>> fit = sn.fit_chi2(sn.load("jla"))
    >>> sn.plot.Regions.of(fit, "alpha", "beta").heights.shape
    (2,)
    """

    x: Array
    y: Array
    density: Array
    heights: Array

    @classmethod
    def of(cls, fit: Fit, x: str, y: str) -> Regions:
        """Estimate the density of the parameters `x` and `y` by smoothing the draws of `fit`.

        The kernel has the shape of the posterior, so a thin degeneracy stays thin. Dividing by the fraction of
        the kernel that lies inside the prior keeps a mode on the prior's boundary from moving inwards. The
        heights are quantiles of the density at the draws, so smoothing cannot change the enclosed probability.

        Parameters
        ----------
        fit : Fit
            The fit whose draws are used.
        x, y : str
            Two of its free parameters.

        Returns
        -------
        Regions
        """
        if x == y:
            raise CatalogueError(f"Contours need two different parameters, not {x!r} twice.")
        edges = [
            np.linspace(*_compute_extent(fit, name, tail_probability=1e-4), _CELLS_PER_AXIS + 1)
            for name in (x, y)
        ]
        draws = np.column_stack([fit.draws[x], fit.draws[y]])
        weights = fit.weights
        counts = np.histogramdd(draws, bins=edges, weights=weights)[0]

        cell_size = np.array([edge[1] - edge[0] for edge in edges])
        # Scott's rule, with a minimum bandwidth of half a cell.
        bandwidth = (
            np.cov((draws / cell_size).T, aweights=weights) * (weights @ weights) ** (1 / 3) + np.eye(2) / 4
        )
        offsets = np.moveaxis(np.mgrid[-50:51, -50:51], 0, -1)
        kernel = np.exp(-np.einsum("...i,ij,...j", offsets, np.linalg.inv(bandwidth), offsets) / 2)
        normalisation = scipy.signal.fftconvolve(np.ones_like(counts), kernel, "same")
        density = np.pad(scipy.signal.fftconvolve(counts, kernel, "same") / normalisation, 1, mode="edge")

        # The padding has nodes at the grid's limits, so that a region can touch the prior's boundary.
        nodes = [np.r_[edge[0], (edge[1:] + edge[:-1]) / 2, edge[-1]] for edge in edges]
        draw_densities = scipy.interpolate.interpn(nodes, density, draws, bounds_error=False, fill_value=0)
        heights = np.quantile(draw_densities, 1 - np.array(LEVELS), weights=weights, method="inverted_cdf")
        return cls(nodes[0], nodes[1], density.T, heights)

    @property
    def area(self) -> float:
        """The area of the 68.3% region."""
        return float(np.mean(self.density[1:-1, 1:-1] >= self.heights[-1]) * np.ptp(self.x) * np.ptp(self.y))

    def draw(self, ax: Axes, colour: str) -> None:
        """Fill and outline the two regions on `ax` in `colour`.

        Parameters
        ----------
        ax : matplotlib.axes.Axes
            The axes to draw on.
        colour : str
            Any matplotlib colour.
        """
        grid = self.x, self.y, self.density
        fills = [to_rgba(colour, 0.12), to_rgba(colour, 0.35)]
        ax.contourf(*grid, [*self.heights, np.inf], colors=fills)
        ax.contour(*grid, self.heights, colors=colour, linewidths=(0.9, 1.5))


def draw_regions(ax: Axes, regions: Mapping[str, Regions], colour: Mapping[str, str]) -> None:
    """Draw each of `regions` on `ax` in its `colour`, the largest first so that it hides none of the others."""
    for name in sorted(regions, key=lambda name: -regions[name].area):
        regions[name].draw(ax, colour[name])


def make_legend_handle(colour: str) -> Patch:
    """Return the legend handle of regions that are drawn in `colour`."""
    return Patch(facecolor=to_rgba(colour, 0.35), edgecolor=colour)


def compute_common_extent(fits: Iterable[Fit], name: str) -> tuple[float, float]:
    """Return the axis limits that contain the posterior of the parameter `name` in all `fits`."""
    lows, highs = zip(*(_compute_extent(fit, name) for fit in fits), strict=True)
    return min(lows), max(highs)


def _compute_extent(fit: Fit, name: str, tail_probability: float = 2e-3) -> tuple[float, float]:
    """Return limits of `name` in `fit` that exclude `tail_probability` at each end, plus a margin inside the prior."""
    if name not in fit.names:
        if name in fit.fixed:
            raise CatalogueError(
                f"{name} is fixed at {fit.fixed[name]:g} in this fit, so it has no posterior to draw. "
                f"The free parameters are {format_list(fit.names, 12)}."
            )
        raise CatalogueError(f"This fit has no parameter {name!r}. It has {format_list(fit.names, 12)}.")
    low, high = np.quantile(
        fit.draws[name], (tail_probability, 1 - tail_probability), weights=fit.weights, method="inverted_cdf"
    )
    margin = 0.1 * (high - low)
    prior = fit.priors[name]
    return max(low - margin, prior.low), min(high + margin, prior.high)
