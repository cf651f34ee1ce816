"""The time from a change of the explorer's controls to its contours and to its first p, in the kernel."""

import time

import numpy as np
from timing import print_table

from snutils.explorer import REST, Explorer
from snutils.models.registry import get_default_method


def time_redraw(catalogue, settings):
    """Return a table row with the median seconds after a new cut, which invalidates every cached fit and test."""
    explorer = Explorer(catalogue)
    for name, value in ({"Mocks": 100} | settings).items():
        explorer.controls[name].value = value
    timestamps = []
    explorer.message.observe(lambda change: timestamps.append(time.perf_counter()), "value")
    seconds = []
    for max_colour in (0.2, 0.19, 0.18):
        timestamps.clear()
        explorer.controls["Colour"].value = (-0.3, max_colour)
        assert "against" in explorer.message.value, explorer.message.value
        start, contours_time, first_p_time, *_ = timestamps
        seconds.append(np.subtract([contours_time, first_p_time], start))
    choice = explorer.choice
    method = choice.method or get_default_method(explorer.analysis.catalogue).test_name
    medians = [f"{median:.2f} s" for median in np.median(seconds, axis=0)]
    return [catalogue, f"{choice.a} / {choice.b}", method, choice.model, *medians]


if __name__ == "__main__":
    # With the default of 1,000 mocks the slow cases have the same first p, but take long to finish.
    cases = [
        ("jla", {"Mocks": 1000}),
        ("jla", {"Model": "flat_w0wa"}),
        ("jla", {"Method": "chi2", "Mocks": 1000}),
        ("jla", {"Method": "chi2", "Model": "flat_w0wa"}),
        ("jla", {"Method": "bhm"}),
        ("jla", {"Method": "bhm", "Model": "flat_w0wa"}),
        ("jla", {"Survey B": "HST", "Method": "bhm"}),
        ("pantheon+", {"Mocks": 1000}),
        ("pantheon+", {"Model": "flat_w0wa"}),
        ("pantheon+", {"Survey B": REST, "Mocks": 1000}),
    ]
    column_names = ["Catalogue", "Pair", "Method", "Model", "Contours", "First p"]
    print_table(column_names, [time_redraw(*case) for case in cases])
