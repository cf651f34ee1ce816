"""The wall time of functions, plots and commands on mocks of 30 to 100,000 rows in 2 to 40 surveys.

python benchmarks/scaling.py [calls] [plots] [commands]
"""

import io
import subprocess
import sys
import tempfile
import warnings
from functools import partial
from pathlib import Path

import matplotlib
from mock_catalogues import build_mock
from timing import print_table, time_call, time_in_subprocess

import snutils as sn
from snutils.cosmology.models import COSMOLOGIES

matplotlib.use("agg")
warnings.simplefilter("ignore", sn.CatalogueWarning)
SHAPES = [(30, 2), (1000, 2), (1000, 40), (100_000, 2)]
HEADER = [f"{row_count:,} in {survey_count}" for row_count, survey_count in SHAPES]


def format_wall_time(function):
    return f"{time_call(function, 1)[0]:.2f}"


def time_consistency(cat, **options):
    """Format the seconds of `consistency(cat, **options)` and its mock count, which is lower for slow cases."""
    has_many_pairs, has_options = len(cat.surveys) ** 2 > 100, bool(options)
    n_sims = (
        20
        if len(cat) > 10_000 or options.get("model") == "flat_w0wa"
        else 100
        if has_many_pairs or has_options
        else 10_000
    )
    wall, _, result = time_call(
        partial(sn.consistency, cat, n_sims, progress=False, **{"method": "chi2"} | options), 1
    )
    return f"{wall:.1f}" + (f" ({result.n_sims:,})" if result.n_sims else " (0)")


def render_plot(plot, *arguments):
    figure = plot(*arguments)
    figure.savefig(io.BytesIO())
    sn.plot.close(figure)


def time_calls(cats):
    fits = {"`fit_chi2`": sn.fit_chi2, "`fit_bhm`": sn.fit_bhm}
    rows = [
        [f"{name}, {model}", *(format_wall_time(partial(fit, cat, model)) for cat in cats)]
        for name, fit in fits.items()
        for model in COSMOLOGIES
    ]
    rows.append(["`consistency`, chi2 (mocks)", *map(time_consistency, cats)])
    rows.append(["`consistency`, dusty (mocks)", *(time_consistency(cat, method="dusty") for cat in cats)])
    for label, call in {
        "`fit_chi2`, flat_w0wa, with a CMB": partial(sn.fit_chi2, model="flat_w0wa", probes="planck"),
        "`compare_models` with a CMB, 100 mocks": partial(sn.compare_models, probes="planck", n_sims=100),
        "`blinded`, `usual_cuts` and `match`": lambda cat: sn.match(cat, sn.usual_cuts(cat.blinded("a"))),
    }.items():
        rows.append([label, *(format_wall_time(partial(call, cat)) for cat in cats)])
    two_survey_cats = [cat if len(cat.surveys) == 2 else None for cat in cats]
    for options in [*({"model": model} for model in list(COSMOLOGIES)[1:]), {"method": "bhm"}]:
        label = f"`consistency`, {next(iter(options.values()))} (mocks)"
        rows.append([label, *(time_consistency(cat, **options) if cat else "" for cat in two_survey_cats)])
    print_table(["Seconds, warm", *HEADER], rows)


def time_plots(cats):
    fits, results = (
        [sn.fit_chi2(cat) for cat in cats],
        [sn.consistency(cat, 4, method="chi2", progress=False) for cat in cats],
    )
    render_plot(sn.plot.hubble, fits[0])
    rows = [
        [f"`plot.{plot.__name__}`", *(format_wall_time(partial(render_plot, plot, fit)) for fit in fits)]
        for plot in (sn.plot.hubble, sn.plot.corner)
    ]
    rows.append(
        [
            "`plot.pair_contours`, with its fits",
            *(
                format_wall_time(partial(render_plot, sn.plot.pair_contours, result, "Om", "M0"))
                for result in results
            ),
        ]
    )
    rows.append(
        [
            "`plot.null_histograms`",
            *(format_wall_time(partial(render_plot, sn.plot.null_histograms, result)) for result in results),
        ]
    )
    print_table(["Seconds, drawn and saved", *HEADER], rows)


def time_commands(cats):
    script_directory, chapter = (
        Path(sys.executable).parent,
        Path(__file__).parents[1] / "notebooks" / "04_pair_contours.ipynb",
    )
    with tempfile.TemporaryDirectory() as output_directory:
        paths = [f"{output_directory}/{i}.csv" for i in range(len(cats))]
        for cat, path in zip(cats, paths, strict=True):
            cat.write(path)

        def time_command(*command):
            return format_wall_time(partial(subprocess.run, command, check=True, capture_output=True))

        script = "import snutils as sn; sn.fit_chi2(sn.load({!r}))"
        time_report = partial(time_command, script_directory / "snutils", "report", "-o", output_directory)
        rows = [
            [
                "A script that loads and fits",
                *(f"{time_in_subprocess(script.format(path))[0]:.2f}" for path in paths),
            ],
            [
                "papermill, chapter 4",
                *(
                    time_command(
                        script_directory / "papermill",
                        chapter,
                        f"{output_directory}/4.ipynb",
                        "-p",
                        "catalogue",
                        path,
                    )
                    for path in paths
                ),
            ],
            ["`snutils report`, 20 mocks", *(time_report(path, "--n-sims", "20") for path in paths)],
        ]
        print_table(["Seconds, cold", *HEADER], rows)
        print(f"\n`snutils report jla`, with its 10,000 mocks, takes {time_report('jla')} s.")


if __name__ == "__main__":
    catalogues = [build_mock(*shape) for shape in SHAPES]
    sn.consistency(catalogues[1], 4)
    sn.fit_chi2(catalogues[1])
    sections = {"calls": time_calls, "plots": time_plots, "commands": time_commands}
    for name in sys.argv[1:] or sections:
        sections[name](catalogues)
