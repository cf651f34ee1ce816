"""Plots of the overlaid posteriors of one or more fits."""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from itertools import combinations, cycle, takewhile
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ..errors import CatalogueError
from ..inference.result import Fit
from ..models.simulation.truth import Truth
from .regions import Regions, compute_common_extent, draw_regions, make_legend_handle
from .style import BLACK, FIT_COLOURS, MAX_LABEL_LENGTH, colours, label, legend

type Fits = Fit | Iterable[Fit] | Mapping[str, Fit]


def contours(fits: Fits, x: str, y: str, ax: Axes | None = None) -> Figure:
    """Plot the 68.3% and 95.4% credible regions of the parameters `x` and `y` in each of `fits`.

    Parameters
    ----------
    fits : Fit, list of Fit or dict
        A dict's keys are the labels. A fit labelled with its survey's name takes that survey's colour.
    x, y : str
        The parameters. Both must be free in every fit.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default a new figure is created.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> fit = sn.fit_chi2(sn.load("jla"))
    >>> figure = sn.plot.contours(fit, "alpha", "beta")
    """
    fits_by_label = _label_fits(fits)
    regions = {name: Regions.of(fit, x, y) for name, fit in fits_by_label.items()}
    # Long labels would cover the contours, so they go below the axes, unless the caller owns the figure.
    is_legend_below = ax is None and max(map(len, fits_by_label)) > MAX_LABEL_LENGTH
    if ax is None:
        _, ax = plt.subplots(figsize=(5.5, 4.4), layout="constrained")
    fit_colours = _assign_colours(fits_by_label)
    draw_regions(ax, regions, fit_colours)
    ax.set(
        xlabel=label(x),
        ylabel=label(y),
        xlim=compute_common_extent(fits_by_label.values(), x),
        ylim=compute_common_extent(fits_by_label.values(), y),
    )
    handles = {name: make_legend_handle(fit_colours[name]) for name in fits_by_label}
    figure = ax.get_figure(root=True)
    assert figure is not None
    if is_legend_below:
        legend(figure, handles, loc="outside lower center", ncols=2)
    else:
        legend(ax, handles, ncols=1 + len(fits_by_label) // 11, frameon=True, edgecolor="none")
    return figure


def corner(
    fits: Fits, parameters: Sequence[str] | None = None, truths: Mapping[str, float] | Truth | None = None
) -> Figure:
    """Plot each parameter's posterior in `fits`, and the 68.3% and 95.4% credible regions of each pair.

    Parameters
    ----------
    fits : Fit, list of Fit or dict
        A dict's keys are the labels. A fit labelled with its survey's name takes that survey's colour.
    parameters : list of str, optional
        By default, those that are free in all the fits, without those specific to the dusty model.
    truths : dict or Truth, optional
        Values to mark with dashed lines, such as those that a mock was drawn from.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> fit = sn.fit_chi2(sn.load("jla"))
    >>> figure = sn.plot.corner(fit, ["Om", "beta"], truths={"Om": 0.3})
    """
    # corner imports ArviZ if it is installed, which is slow and emits a FutureWarning once a day.
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        import corner as corner_library

    fits_by_label = _label_fits(fits)
    first_fit = next(iter(fits_by_label.values()))
    common_names = [
        name for name in first_fit.names if all(name in fit.names for fit in fits_by_label.values())
    ]
    names = list(parameters or takewhile(lambda name: name != "beta_int", common_names))
    ranges = [compute_common_extent(fits_by_label.values(), name) for name in names]
    true_values = [
        truths.get(name) if isinstance(truths, Mapping) else getattr(truths, name, None) for name in names
    ]
    for i, true_value in enumerate(true_values):
        if true_value is not None:
            margin = 0.03 * (ranges[i][1] - ranges[i][0])
            ranges[i] = min(ranges[i][0], true_value - margin), max(ranges[i][1], true_value + margin)

    side_length = max(4, 1 + 1.5 * len(names))
    figure = plt.figure(figsize=(side_length, side_length), layout="none")
    fit_colours = _assign_colours(fits_by_label)
    for key, fit in fits_by_label.items():
        # corner draws the frame and the histograms. Its contours would ignore the priors' boundaries.
        corner_library.corner(
            np.column_stack([fit.draws[name] for name in names]),
            weights=fit.weights,
            range=ranges,
            bins=36,
            color=fit_colours[key],
            fig=figure,
            max_n_ticks=4,
            hist_kwargs={"linewidth": 1.4},
            plot_datapoints=False,
            plot_density=False,
            plot_contours=False,
            quiet=True,
        )
    axes = np.array(figure.axes).reshape(len(names), len(names))
    for i, j in combinations(range(len(names)), 2):
        regions = {key: Regions.of(fit, names[i], names[j]) for key, fit in fits_by_label.items()}
        draw_regions(axes[j, i], regions, fit_colours)
        axes[j, i].set(xlim=ranges[i], ylim=ranges[j])
    for i, name in enumerate(names):
        # corner scales a histogram's axes to the last fit alone.
        axes[i, i].set_ylim(0, 1.1 * axes[i, i].dataLim.ymax)
        axes[-1, i].set_xlabel(label(name))
        axes[i, 0].set_ylabel(label(name) if i else "")

    handles: dict[str, Any] = {key: make_legend_handle(fit_colours[key]) for key in fits_by_label}
    if any(true_value is not None for true_value in true_values):
        corner_library.overplot_lines(figure, true_values, color=BLACK, ls="--", lw=0.9)
        handles["Truth"] = plt.Line2D([], [], color=BLACK, ls="--", lw=0.9)
    legend(figure, handles, loc="upper right")
    figure.align_labels()
    # A constrained layout would widen each gap that a rotated tick label extends into.
    figure.tight_layout(pad=0.5, w_pad=0, h_pad=0)
    figure.subplots_adjust(wspace=0.07, hspace=0.07)
    return figure


def _label_fits(fits: Any) -> dict[str, Fit]:
    """Return `fits` by legend label. The labels are numbered if they are not unique."""
    if isinstance(fits, Mapping):
        fits_by_label = {str(key): fit for key, fit in fits.items()}
    else:
        fits = list(fits) if isinstance(fits, Iterable) else [fits]
        is_unique = len({fit.label for fit in fits}) == len(fits)
        fits_by_label = {
            fit.label if is_unique else f"{i}: {fit.label}": fit for i, fit in enumerate(fits, 1)
        }
    if not fits_by_label:
        raise CatalogueError("There is no fit to draw: `fits` is empty.")
    return fits_by_label


def _assign_colours(fits: Mapping[str, Fit]) -> dict[str, str]:
    """Return a colour for each label in `fits`: that of the survey it names, or the next unused of `FIT_COLOURS`."""
    survey_colours = colours(key for key, fit in fits.items() if key in fit.catalogue.surveys)
    unused = cycle(colour for colour in FIT_COLOURS if colour not in survey_colours.values())
    return {key: survey_colours.get(key) or next(unused) for key in fits}
