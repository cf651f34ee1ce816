"""Plots of individual supernovae: points by survey, the Hubble diagram, and a mock beside the data."""

from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from .._utils.types import Array
from ..catalogue.core import Catalogue
from ..inference.result import Fit
from .style import BLACK, GREY, PALETTE, colours, label, legend

#: With more points than this, error bars are omitted and the points are rasterised.
_MAX_VECTOR_POINTS = 3000


def by_survey(
    ax: Axes, survey: ArrayLike, x: ArrayLike, y: ArrayLike, y_err: ArrayLike | None = None
) -> dict[str, plt.Line2D]:
    """Draw one point for each supernova in the colour of its `survey`, with small surveys on top of large ones.

    If there are more surveys than colours in `PALETTE`, the smallest are all grey.

    Parameters
    ----------
    ax : matplotlib.axes.Axes
        The axes to draw on.
    survey : array_like
        Each supernova's survey.
    x, y : array_like
        Its coordinates.
    y_err : array_like, optional
        Its error in y. Error bars are left out above 3,000 points.

    Returns
    -------
    dict
        A marker for each survey, largest first, to pass to `legend`.

    Examples
    --------
    >>> import matplotlib.pyplot as plt
    >>> figure, ax = plt.subplots()
    >>> jla = sn.load("jla")
    >>> markers = sn.plot.by_survey(ax, jla["survey"], jla["z"], jla["c"])
    """
    x = np.asarray(x)
    y = np.asarray(y)
    names, survey_indices, sizes = np.unique(np.asarray(survey), return_inverse=True, return_counts=True)
    order = np.argsort(-sizes, kind="stable")
    labelled = order if len(order) <= len(PALETTE) else order[: len(PALETTE) - 1]
    survey_colours = colours(str(names[index]) for index in labelled)
    groups = [
        (name, colour, survey_indices == index, 2)
        for (name, colour), index in zip(survey_colours.items(), labelled, strict=True)
    ]
    if unlabelled_count := len(order) - len(labelled):
        groups.append((f"{unlabelled_count} smaller surveys", GREY, ~np.isin(survey_indices, labelled), 1))

    is_dense = len(x) > _MAX_VECTOR_POINTS
    marker_style: dict[str, Any] = {
        "ms": float(np.clip(90 / np.sqrt(len(x)), 0.8, 4.5)),
        "mew": 0,
        "alpha": 0.8,
    }
    for _, colour, mask, zorder in groups:
        if y_err is not None and not is_dense:
            errors = np.asarray(y_err)[mask]
            ax.vlines(x[mask], y[mask] - errors, y[mask] + errors, color=colour, lw=0.6, alpha=0.35, zorder=0)
        ax.plot(x[mask], y[mask], "o", color=colour, zorder=zorder, rasterized=is_dense, **marker_style)
    return {name: plt.Line2D([], [], marker="o", ls="", color=colour) for name, colour, _, _ in groups}


def redshift_axis(ax: Axes) -> None:
    """Make the x axis of `ax` a logarithmic redshift axis with decimal tick labels. Call it after drawing.

    Parameters
    ----------
    ax : matplotlib.axes.Axes
        Axes with redshift along x.

    Examples
    --------
    >>> import matplotlib.pyplot as plt
    >>> figure, ax = plt.subplots()
    >>> lines = ax.plot([0.01, 1], [33, 44])
    >>> sn.plot.redshift_axis(ax)
    """
    ax.set(xscale="log", xlabel=label("z"))
    low, high = ax.get_xlim()
    if high > 30 * low:
        multiples = [1]
    elif high > 5 * low:
        multiples = [1, 2, 5]
    else:
        multiples = list(range(1, 10))
    ax.xaxis.set_major_locator(plt.LogLocator(subs=tuple(multiples)))
    ax.xaxis.set_major_formatter("{x:g}")
    ax.xaxis.set_minor_formatter("")


def hubble(fit: Fit, *, bins: int = 12) -> Figure:
    """Plot the Hubble diagram of `fit` above its residuals, at the posterior mean.

    Supernovae whose errors are so large that they carry almost no weight are grey crosses, and do not set the
    axis limits. All error bars, including those of the binned means, omit any covariance between supernovae.

    Parameters
    ----------
    fit : Fit
        The fit whose catalogue and model are shown.
    bins : int
        The residuals' weighted means are shown in this many bins, of equal width in ln z. 0 shows none.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> fit = sn.fit_chi2(sn.load("jla"))
    >>> figure = sn.plot.hubble(fit)
    """
    table = fit.residuals()
    z, mu, error, residual = (np.asarray(table[key]) for key in ("z", "mu", "mu_err", "residual"))
    figure, (top, bottom) = plt.subplots(
        2, sharex=True, figsize=(7, 5.8), height_ratios=(3, 2), layout="constrained"
    )
    # Some releases give doubtful supernovae errors of many magnitudes, whose bars would span the panels.
    max_error = _compute_max_error(error)
    is_precise = error <= max_error
    surveys = table["survey"][is_precise]
    handles: dict[str, Any] = by_survey(top, surveys, z[is_precise], mu[is_precise], error[is_precise])
    by_survey(bottom, surveys, z[is_precise], residual[is_precise], error[is_precise])
    if not is_precise.all():
        for ax, values in ((top, mu), (bottom, residual)):
            (crosses,) = ax.plot(
                z[~is_precise], values[~is_precise], "x", color=GREY, ms=3, mew=0.6, zorder=1
            )
        handles[f"Error over {max_error:.2g} mag ({np.sum(~is_precise)})"] = crosses
    z_grid = np.geomspace(z.min(), z.max(), 200)
    (handles["Fitted model"],) = top.plot(z_grid, fit.distance_modulus(z_grid), color=BLACK, lw=1, zorder=3)
    bottom.axhline(0, color=BLACK, lw=0.8, zorder=3)
    if bins:
        handles["Binned mean"] = bottom.errorbar(
            *_compute_binned_means(z, residual, error, bins),
            fmt="s",
            color=BLACK,
            mfc="white",
            ms=4.5,
            lw=1.2,
            zorder=4,
        )
    y_limit = 1.1 * max(np.abs(residual[is_precise]).max(), 0.1)
    top.set(
        ylabel=r"Distance modulus $\mu$ (mag)", ylim=(mu[is_precise].min() - 0.6, mu[is_precise].max() + 0.6)
    )
    bottom.set(ylabel="Residual (mag)", ylim=(-y_limit, y_limit))
    redshift_axis(bottom)
    legend(top, handles, loc="upper left", ncols=1 + len(handles) // 8, fontsize="small")
    return figure


def mock_against_real(mock: Catalogue, real: Catalogue) -> Figure:
    """Plot mb, x1 and c against redshift in the catalogues `real` and `mock`, beside their histograms.

    This is the check of Figure 1 of Karpenka et al. (2015). A catalogue of distances has only the row of mb,
    without the supernovae whose errors would scatter their mocks over many magnitudes.

    Parameters
    ----------
    mock : Catalogue
        A mock, such as `simulate` makes.
    real : Catalogue
        The data that it imitates.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> jla = sn.load("jla")
    >>> figure = sn.plot.mock_against_real(sn.simulate(jla, sn.Truth()), jla)
    """
    max_error = _compute_max_error(real["mb_err"])
    omitted_count = np.sum(real["mb_err"] > max_error) if real.standardised else 0
    if omitted_count:
        mock, real = (cat[cat["mb_err"] <= max_error] for cat in (mock, real))
    columns = [key for key in ("mb", "x1", "c") if key in real and key in mock]
    figure, axes = plt.subplots(
        len(columns),
        3,
        sharey="row",
        squeeze=False,
        figsize=(7, 1.2 + 1.8 * len(columns)),
        width_ratios=(3, 3, 1.3),
        layout="constrained",
    )
    for (left, middle, right), key in zip(axes, columns, strict=True):
        handles: dict[str, Any] = {}
        for ax, cat in ((left, real), (middle, mock)):
            ax.sharex(axes[0, 0])
            handles |= by_survey(ax, cat["survey"], cat["z"], cat[key])
        edges = np.histogram_bin_edges(np.concatenate([real[key], mock[key]]), 24)
        for name, cat, style in (
            ("Data", real, {"color": GREY, "fill": True}),
            ("Mock", mock, {"color": BLACK}),
        ):
            counts = np.histogram(cat[key], edges)[0]
            handles[f"{name}, all surveys"] = right.stairs(counts, edges, orientation="horizontal", **style)
        left.set_ylabel(label(key))
    for ax in axes[:, :2].flat:
        redshift_axis(ax)
        ax.label_outer()
    for ax, title in zip(axes[0], ("Data", "Mock", "Both"), strict=True):
        ax.set_title(title)
    axes[-1, 2].set_xlabel("Supernovae")
    legend(figure, handles, loc="outside lower center", ncols=3 if len(handles) <= 6 else 4)
    if omitted_count:
        figure.suptitle(f"Without {omitted_count:,} supernovae whose errors are over {max_error:.2g} mag")
    return figure


def _compute_max_error(errors: Array) -> float:
    """Return the error, in magnitudes, above which a supernova has negligible weight in a sample with `errors`."""
    return max(1.0, 3 * float(np.median(errors)))


def _compute_binned_means(
    z: Array, values: Array, errors: Array, bin_count: int
) -> tuple[Array, Array, Array]:
    """Return the weighted means of `z` and `values`, and the latter's error, in each non-empty bin of ln z."""
    weights = errors**-2
    weight_sums, log_z_sums, value_sums = (
        np.histogram(np.log(z), bin_count, weights=weights * term)[0] for term in (1, np.log(z), values)
    )
    is_filled = weight_sums > 0
    weight_sums = weight_sums[is_filled]
    return np.exp(log_z_sums[is_filled] / weight_sums), value_sums[is_filled] / weight_sums, weight_sums**-0.5
