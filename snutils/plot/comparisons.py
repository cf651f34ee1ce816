"""Plots of the comparison of fitting methods, and of the comparison of cosmologies."""

from collections.abc import Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.figure import Figure

from ..analysis.method_comparison import Comparison
from ..analysis.model_comparison import ModelComparison
from ..errors import CatalogueError, format_list
from .style import BLACK, GREY, METHOD_COLOURS, METHOD_LABELS, PALETTE, label, legend

#: The bar colour for each `kind` of row in `ModelComparison.rests_on`.
_KIND_COLOURS = {"none": BLACK, "offset": PALETTE[4], "survey": PALETTE[0], "bao": PALETTE[2], "probe": GREY}


def method_histograms(
    study: Comparison, parameters: Sequence[str] | None = None, a: str = "shared", b: str = "chi2"
) -> Figure:
    """Plot histograms of the estimates in `study`, as in Figures 2 to 4 of March et al. (2014).

    Each parameter has a column. The top row has every method's estimates from the mocks, with their means and the
    truth. The middle row has the difference a - b in each mock. The bottom row has τ, which is negative where `a` is
    nearer the truth.

    Parameters
    ----------
    study : Comparison
        The result of `compare`.
    parameters : list of str, optional
        By default all of the study's.
    a, b : str
        The two methods of the lower rows.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> study = sn.compare(sn.load("jla"), sn.Truth(), 100)  # doctest: +SKIP
    >>> figure = sn.plot.method_histograms(study, ["Om"])  # doctest: +SKIP
    """
    names = list(parameters or study.parameters)
    for kind, requested, available in (
        ("parameter", names, study.parameters),
        ("method", (a, b), study.methods),
    ):
        if unknown := [repr(name) for name in requested if name not in available]:
            raise CatalogueError(
                f"This study has no {kind} {format_list(unknown)}. It has {format_list(available, 12)}."
            )
    figure_size = (max(5, 1.2 + 1.55 * len(names)), 5.8)
    figure, axes = plt.subplots(
        3, len(names), sharey="row", squeeze=False, figsize=figure_size, layout="constrained"
    )
    bin_count = int(np.clip(1.5 * study.n_mocks**0.5, 5, 40))
    difference = study.difference(a, b)
    tau = study.tau(a, b)
    handles: dict[str, Any] = {}
    for (top, middle, bottom), name in zip(axes.T, names, strict=True):
        estimates = {method: study.estimates[method][name] for method in study.methods}
        edges = np.histogram_bin_edges(list(estimates.values()), bin_count)
        for method, estimate in estimates.items():
            colour = METHOD_COLOURS[method]
            counts = np.histogram(estimate, edges)[0]
            handles[METHOD_LABELS[method]] = top.stairs(counts, edges, color=colour, lw=1.3)
            top.plot(
                estimate.mean(), 1, "v", color=colour, transform=top.get_xaxis_transform(), clip_on=False
            )
        handles["Truth, or zero"] = top.axvline(study.truth_values[name], color=BLACK, ls="--", lw=0.9)
        top.set_xlabel(label(name))
        for ax, values, symbol in (
            (middle, difference[name], "Difference"),
            (bottom, tau.get(name), r"$\tau$"),
        ):
            if values is None:
                ax.text(0.5, 0.5, "No τ for\na truth of 0", ha="center", va="center", transform=ax.transAxes)
                ax.tick_params(bottom=False, labelbottom=False)
                continue
            ax.stairs(*np.histogram(values, bin_count), color=GREY, fill=True)
            ax.axvline(0, color=BLACK, ls="--", lw=0.9)
            ax.set_xlabel(f"{symbol} in {label(name)}")
    for ax in axes.flat:
        ax.locator_params(axis="x", nbins=3, steps=[1, 2, 4, 5, 10])
        ax.tick_params(labelsize="x-small")
    pair = f"{METHOD_LABELS[a]} − {METHOD_LABELS[b]}"
    for ax, row_label in zip(axes[:, 0], ("Estimates", pair, f"Error, {pair}"), strict=True):
        ax.set_ylabel(f"{row_label}\n(mocks)")
    legend(figure, handles, loc="outside upper center", ncols=len(handles))
    return figure


def rests_on(study: ModelComparison, *, most: int = 36) -> Figure:
    """Plot the Δχ² of `study` with each survey, offset and BAO point changed in turn.

    A short bar marks a change that removes much of the preference for one cosmology.

    Parameters
    ----------
    study : ModelComparison
        The result of `compare_models`.
    most : int
        The maximum number of rows of its `rests_on` to show. Those that change Δχ² most are chosen.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> study = sn.compare_models(sn.load("jla"), ["flat_lcdm", "flat_wcdm"], probes=["planck"], n_sims=0)
    >>> figure = sn.plot.rests_on(study)
    """
    table = study.rests_on
    baseline = table["delta_chi2"][0]
    order = 1 + np.argsort(-np.abs(table["delta_chi2"][1:] - baseline), kind="stable")
    table = table[[0, *np.sort(order[: most - 1])]]
    figure, ax = plt.subplots(figsize=(7, 1.2 + 0.24 * len(table)), layout="constrained")
    bars = ax.barh(
        range(len(table)), -table["delta_chi2"], color=[_KIND_COLOURS[kind] for kind in table["kind"]]
    )
    labels = [f"{sigma:.1f}σ" for sigma in table["sigma"]]
    ax.bar_label(bars, labels, padding=3, fontsize="small", bbox={"color": "white", "pad": 0.5})
    ax.axvline(-baseline, color=BLACK, lw=0.8, ls="--", zorder=0)
    ax.set_yticks(range(len(table)), table["change"], parse_math=False)
    ax.set_ylim(len(table) - 0.4, -0.6)
    ax.margins(x=0.12)
    first, *_, last = study.fits
    ax.set_xlabel(rf"$-\Delta\chi^2$ of {last} against {first}")
    return figure
