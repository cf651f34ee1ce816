"""The comparison of two catalogues on their common supernovae."""

import numpy as np
from astropy.table import Table

from .._utils.formatting import set_decimals
from ..catalogue.concatenate import label_across_catalogues
from ..catalogue.core import Catalogue
from ..models.linear_terms import estimate_magnitudes


def match(a: Catalogue, b: Catalogue) -> Table:
    """Return the supernovae that are in both `a` and `b`, by the rule with which `load` finds duplicates.

    Where one has several rows, those from a survey of the same name are preferred, and then the smallest errors.

    Parameters
    ----------
    a, b : Catalogue
        Distances or light-curve fits.

    Returns
    -------
    astropy.table.Table
        One row per supernova, in a's order: its name in a; from each catalogue the row's index, name, survey, z, mb and
        mb_err, and x1 and c if both have them, as in mb_a and mb_b; and the `difference` of a's Hubble residual from
        b's. Each residual is taken at its own redshift, so that a revised redshift does not appear as a change
        in brightness, with Om = 0.3 and typical alpha and beta. A constant in it is only a convention for M0.

    Examples
    --------
    >>> jla = sn.load("jla")
    >>> table = sn.match(jla.replace(mb=jla["mb"] + 0.02), jla.select("HST"))
    >>> len(table), float(table["difference"].mean().round(2))
    (9, 0.02)
    """
    labels_a, labels_b = label_across_catalogues([a, b])
    order = np.argsort(labels_b, kind="stable")
    starts, stops = (np.searchsorted(labels_b[order], labels_a, side) for side in ("left", "right"))
    # Rows i of `a` and j of `b` list every pair of rows with the same label.
    i = np.repeat(np.arange(len(a)), stops - starts)
    j = order[starts[i] + np.arange(len(i)) - np.searchsorted(i, i)]
    preference_order = np.lexsort(
        (a["mb_err"][i] ** 2 + b["mb_err"][j] ** 2, a["survey"][i] != b["survey"][j])
    )
    selected = np.sort(preference_order[np.unique(labels_a[i][preference_order], return_index=True)[1]])
    i = i[selected]
    j = j[selected]
    table = Table(
        {"name": a["name"][i], "difference": estimate_magnitudes(a)[0][i] - estimate_magnitudes(b)[0][j]}
    )
    table.update({"row_a": i, "row_b": j})
    for column in ("name", "survey", "z", "mb", "mb_err", "x1", "c"):
        if column in a and column in b:
            table.update({f"{column}_a": a[column][i], f"{column}_b": b[column][j]})
    return set_decimals(table, 4)
