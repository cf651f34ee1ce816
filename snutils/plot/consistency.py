"""Plots of a consistency test: contours of survey pairs, null distributions and magnitude offsets."""

from collections.abc import Mapping, Sequence
from itertools import combinations

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from ..analysis.consistency.result import Consistency
from ..errors import CatalogueError, format_list
from ..inference.result import Fit
from .regions import Regions, compute_common_extent, draw_regions, make_legend_handle
from .style import BLACK, PALETTE, colours, label, legend, shorten_name

_DATA_COLOUR = "#b2182b"
_NULL_COLOUR = "#c8c8c8"
_TAIL_COLOUR = "#707070"
_REST_COLOUR = "#555555"
_UNDETECTABLE_COLOUR = "#e4e4e4"
#: The longest survey name that fits across a panel at the default font size.
_MAX_NAME_LENGTH = 12

type _PValues = Mapping[frozenset[str], float]


def pair_contours(
    test: Consistency | Mapping[str, Fit],
    x: str,
    y: str,
    *,
    surveys: Sequence[str] | None = None,
    most: int | None = None,
) -> Figure:
    """Plot the 68.3% and 95.4% regions of each pair of surveys, as in Figures 2 to 5 of Karpenka et al. (2015).

    Each panel has separate axis limits, so that a small survey's wide contours affect only its panels. For a
    test with ``against="rest"``, each panel has one survey beside all the others together.

    Parameters
    ----------
    test : Consistency or dict
        A consistency test, or the fit of each survey by name.
    x, y : str
        The parameters.
    surveys : list of str, optional
        The surveys to show, in order.
    most : int, optional
        The maximum number of surveys if `surveys` is not given. Those in the pairs of lowest p are chosen or, from a
        dict, the largest. By default 5, or 6 against the rest.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> jla = sn.load("jla")
    >>> fits = {name: sn.fit_chi2(jla.select(name)) for name in ("SNLS", "SDSS")}
    >>> figure = sn.plot.pair_contours(fits, "Om", "M0")
    """
    rest_fits: Mapping[str, Fit] = {}
    if isinstance(test, Mapping):
        fits = test
        p_values = {}
        ranking = sorted(fits, key=lambda name: -len(fits[name].catalogue))
        criterion = "the largest"
    else:
        if test.table["survey_b"][0] not in test.surveys:
            rest_fits = test.rest_fits
        fits = test.fits
        pair_rows = _rank_pairs(test)
        p_values = {frozenset(pair): test.table["p"][row] for pair, row in pair_rows.items()}
        ranking = list(
            dict.fromkeys(name for pair in pair_rows for name in (pair[:1] if rest_fits else pair))
        )
        criterion = "lowest $p$"
    if most is None:
        most = 6 if rest_fits else 5
    names = [name for name in fits if name in ranking[:most]] if surveys is None else list(surveys)
    if unknown := [repr(name) for name in names if name not in fits]:
        raise CatalogueError(
            f"There is no fit of {format_list(unknown)}. There are fits of {format_list(fits, 30)}."
        )
    if len(names) < (1 if rest_fits else 2):
        raise CatalogueError(
            f"Pair contours need at least two surveys, not {len(names)}. For one, use plot.contours."
        )

    survey_colours = colours(fits if len(fits) <= len(PALETTE) else names)
    selected_fits = {name: fits[name] for name in names}
    if rest_fits:
        figure = _plot_against_rest(selected_fits, rest_fits, x, y, survey_colours, p_values)
    else:
        figure = _plot_pair_triangle(selected_fits, x, y, survey_colours, p_values)
    if len(names) < len(fits):
        figure.suptitle(
            f"{len(names)} of {len(fits)} surveys" + (f" ({criterion})" if surveys is None else "")
        )
    return figure


def _plot_pair_triangle(
    fits: Mapping[str, Fit], x: str, y: str, survey_colours: Mapping[str, str], p_values: _PValues
) -> Figure:
    """Plot the regions of `x` and `y` for each pair of `fits`, in a lower triangle of panels."""
    regions = {name: Regions.of(fit, x, y) for name, fit in fits.items()}
    row_count = len(fits) - 1
    side_length = max(4.5, 1 + 2 * row_count)
    figure = plt.figure(figsize=(side_length, side_length), layout="constrained")
    grid = figure.add_gridspec(row_count, row_count)
    for (column, a), (row, b) in combinations(enumerate(fits), 2):
        ax = figure.add_subplot(grid[row - 1, column])
        draw_regions(ax, {name: regions[name] for name in (a, b)}, survey_colours)
        _format_pair_axes(ax, {name: fits[name] for name in (a, b)}, x, y, p_values)
        ax.set(xlabel=label(x) if row == row_count else "", ylabel=label(y) if column == 0 else "")
    handles = {name: make_legend_handle(survey_colours[name]) for name in fits}
    if row_count > 1 and max(map(len, fits)) <= _MAX_NAME_LENGTH:
        legend_axes = figure.add_subplot(grid[0, -1])
        legend_axes.set_axis_off()
        legend(legend_axes, handles, loc="upper right")
    else:
        legend(figure, handles, loc="outside lower center", ncols=len(handles))
    return figure


def _plot_against_rest(
    fits: Mapping[str, Fit],
    rest_fits: Mapping[str, Fit],
    x: str,
    y: str,
    survey_colours: Mapping[str, str],
    p_values: _PValues,
) -> Figure:
    """Plot the regions of `x` and `y` for each of `fits` and its entry in `rest_fits`, in one panel for each survey."""
    column_count = 2 if len(fits) == 4 else min(3, len(fits))
    row_count = int(np.ceil(len(fits) / column_count))
    figure = plt.figure(figsize=(7, 1.1 + 2.3 * row_count), layout="constrained")
    for index, name in enumerate(fits):
        ax = figure.add_subplot(row_count, column_count, index + 1)
        pair = {name: fits[name], "rest": rest_fits[name]}
        draw_regions(
            ax,
            {key: Regions.of(fit, x, y) for key, fit in pair.items()},
            {**survey_colours, "rest": _REST_COLOUR},
        )
        _format_pair_axes(ax, pair, x, y, p_values)
        ax.set(
            xlabel=label(x) if index + column_count >= len(fits) else "",
            ylabel="" if index % column_count else label(y),
        )
    handles = {name: make_legend_handle(survey_colours[name]) for name in fits} | {
        "The rest": make_legend_handle(_REST_COLOUR)
    }
    legend(figure, handles, loc="outside lower center", ncols=4)
    return figure


def _format_pair_axes(ax: Axes, pair: Mapping[str, Fit], x: str, y: str, p_values: _PValues) -> None:
    """Set the limits and the title of `ax`, which shows the parameters `x` and `y` of the two fits in `pair`."""
    ax.set(xlim=compute_common_extent(pair.values(), x), ylim=compute_common_extent(pair.values(), y))
    ax.locator_params(nbins=4)
    _set_pair_title(ax, list(pair), f"\np = {_format_p(p_values[frozenset(pair)])}" if p_values else "")


def null_histograms(
    test: Consistency, *, pairs: Sequence[tuple[str, str]] | None = None, most: int = 12
) -> Figure:
    """Plot each pair's ln R on its null distribution, as in Figures 6 and 7 of Karpenka et al. (2015).

    The null distribution is that of consistent mocks. For the hierarchical model the statistic is ln S, and a pair
    without mocks is shown on the χ² distribution.

    Parameters
    ----------
    test : Consistency
        The result of `consistency`.
    pairs : list of (str, str), optional
        The pairs to show, in order.
    most : int
        The maximum number of pairs if `pairs` is not given. Those of lowest p are chosen.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> test = sn.consistency(sn.load("jla").select("SNLS", "SDSS"), n_sims=100)
    >>> figure = sn.plot.null_histograms(test)
    """
    pair_rows = _rank_pairs(test)
    if pairs is None:
        rows = sorted(list(pair_rows.values())[:most])
    else:
        pair_rows |= {(b, a): row for (a, b), row in pair_rows.items()}
        if unknown := [f"({a}, {b})" for a, b in pairs if (a, b) not in pair_rows]:
            raise CatalogueError(
                f"The test has no pair {format_list(unknown)}. Its surveys are {format_list(test.surveys, 30)}."
            )
        rows = [pair_rows[a, b] for a, b in pairs]
    if not rows:
        raise CatalogueError(f"There is no pair to draw with {pairs=} and {most=}.")

    column_count = min(3, len(rows))
    row_count = int(np.ceil(len(rows) / column_count))
    figure = plt.figure(figsize=(7, 1.1 + 2 * row_count), layout="constrained")
    for index, row in enumerate(rows):
        ax = figure.add_subplot(row_count, column_count, index + 1)
        pair = test.table[row]
        null = test.null_values(row)
        value = pair[test.statistic]
        has_mocks = np.isfinite(test.null[:, row]).any()
        y_label = "Mocks" if has_mocks else "Density"
        if not has_mocks:
            ax.set_yticks([])
        # The long lower tail would compress the rest into a few bins, so the lowest 0.1% is off the axis.
        edges = np.linspace(np.quantile(null, 1e-3), null.max() + 1e-6, int(np.clip(len(null) ** 0.5, 8, 40)))
        for values, colour in ((null, _NULL_COLOUR), (null[null < value], _TAIL_COLOUR)):
            ax.stairs(np.histogram(values, edges)[0], edges, fill=True, color=colour)
        ax.axvline(value, color=_DATA_COLOUR, lw=1.8)
        suffix = f"\nln {test.symbol} = {value:.1f}, p = {_format_p(pair['p'])}".replace("-", "−")
        _set_pair_title(ax, [pair["survey_a"], pair["survey_b"]], suffix)
        ax.set(
            xlabel=rf"$\ln {test.symbol}$" if index + column_count >= len(rows) else "",
            ylabel="" if index % column_count else y_label,
        )
    all_have_mocks = len(test.null) and np.isfinite(test.null).all()
    handles = {
        f"{test.n_sims:,} consistent mocks" if all_have_mocks else "If they agree": Patch(color=_NULL_COLOUR),
        "Mocks below the data" if all_have_mocks else "Below the data": Patch(color=_TAIL_COLOUR),
        "Data": plt.Line2D([], [], color=_DATA_COLOUR, lw=1.8),
    }
    legend(figure, handles, loc="outside lower center", ncols=3)
    if len(rows) < len(test.table):
        figure.suptitle(
            f"{len(rows)} of {len(test.table)} pairs" + (" (lowest $p$)" if pairs is None else "")
        )
    return figure


def offsets(test: Consistency, *, most: int = 30) -> Figure:
    """Plot each survey's magnitude offset from the rest, on a band of the offsets that `test` could miss.

    The band ends at `Consistency.sensitivity`, the offset that the test detects in 80% of mocks. If no offset
    is large enough for that, the band spans the whole panel.

    Parameters
    ----------
    test : Consistency
        The result of `consistency`.
    most : int
        The maximum number of surveys. Those with the most significant offsets are chosen.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> test = sn.consistency(sn.load("jla").select("SNLS", "SDSS"), n_sims=100)
    >>> figure = sn.plot.offsets(test)
    """
    table = test.offsets
    table = table[np.sort(np.argsort(-np.abs(table["significance"]), kind="stable")[:most])]
    names = [str(name) for name in table["survey"]]
    detectable = dict(test.sensitivity.iterrows("survey", "detectable"))
    sensitivities = np.array([detectable[name] for name in names])
    # The axis limits follow the measurements, since one tiny survey's band could be ten times as wide.
    x_limit = 1.15 * max(
        *(np.abs(table["offset"]) + table["offset_err"]), np.median(np.minimum(sensitivities, 1))
    )

    figure, ax = plt.subplots(figsize=(7, 1.7 + 0.28 * len(names)), layout="constrained")
    half_widths = np.minimum(sensitivities, x_limit)
    ax.barh(range(len(names)), 2 * half_widths, left=-half_widths, height=0.7, color=_UNDETECTABLE_COLOUR)
    ax.axvline(0, color=BLACK, lw=0.8)
    for index, (row, colour) in enumerate(zip(table, colours(names).values(), strict=True)):
        ax.errorbar(row["offset"], index, xerr=row["offset_err"], fmt="o", color=colour, ms=5, lw=1.6)
    tick_labels = [f"{shorten_name(name)} ({size:,})" for name, size in zip(names, table["n"], strict=True)]
    ax.set_yticks(range(len(names)), tick_labels, parse_math=False)
    ax.set(xlim=(-x_limit, x_limit), ylim=(len(names) - 0.4, -0.6), ylabel="Survey (supernovae)")
    ax.set_xlabel(f"{label('offset')} from the rest; positive is fainter")
    handles = {
        "Measured, ±1σ": plt.Line2D([], [], marker="o", color=BLACK, ms=5),
        "Found in under 80% of mocks": Patch(color=_UNDETECTABLE_COLOUR),
    }
    legend(figure, handles, loc="outside lower center", ncols=2)
    if len(names) < len(test.offsets):
        figure.suptitle(f"{len(names)} of {len(test.offsets)} surveys (most significant)")
    return figure


def _rank_pairs(test: Consistency) -> dict[tuple[str, str], int]:
    """Return each pair's row index in the table of `test`, in order of increasing p, with ties broken by ln R."""
    table = test.table
    order = np.lexsort((table["log_r"], table["p"]))
    return {(str(table["survey_a"][row]), str(table["survey_b"][row])): int(row) for row in order}


def _set_pair_title(ax: Axes, names: Sequence[str], suffix: str) -> None:
    """Set the title of `ax` to the two survey `names`, followed by `suffix`."""
    separator = " / " if sum(map(len, names)) <= 16 else " /\n"
    font_size = "medium" if max(map(len, names)) <= _MAX_NAME_LENGTH else "small"
    ax.set_title(separator.join(map(shorten_name, names)) + suffix, parse_math=False, fontsize=font_size)


def _format_p(p: float) -> str:
    return np.format_float_positional(p, precision=2, fractional=False, trim="-")
