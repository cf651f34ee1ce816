"""Recognition of copies of JLA's table, whose published errors include scatter that a catalogue's must not."""

from functools import cache
from importlib.resources import files
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ...cosmology.distances import LIGHT_SPEED
from ..core import CORRECTION_COLUMN
from .builder import CatalogueBuilder

PATH = Path(str(files("snutils") / "data" / "jla_lcparams.txt"))

_SURVEYS = np.array(["SNLS", "SDSS", "low-z", "HST"])
_COHERENT_SCATTER = np.array([0.080, 0.108, 0.134, 0.100])
_Z_ERR = 150 / LIGHT_SPEED
_ROUNDING_TOLERANCE = 0.0051  # A copy may have been saved with as few as two decimals.


@cache
def read_published_table() -> pd.DataFrame:
    """Return the table as Betoule et al. (2014) publish it."""
    return pd.read_csv(PATH, sep=" ")


def apply_conventions(builder: CatalogueBuilder, reduce_errors: bool, relabel: bool) -> bool:
    """Convert the rows of `builder` that are JLA's, and return whether their errors were reduced.

    `reduce_errors` removes from mb_err what Betoule et al. (2014) add to it: coherent scatter, lensing and peculiar
    velocity. `relabel` replaces JLA's set numbers by the surveys' names.
    """
    if "x1" not in builder.columns:
        return False
    rows, jla_rows = _match_by_name(builder)
    if not len(rows):
        rows, jla_rows = _match_by_value(builder)
    if not len(rows):
        return False
    jla = read_published_table().iloc[jla_rows]
    columns = builder.columns
    z = jla["zcmb"].to_numpy()
    sets = jla["set"].to_numpy()
    if reduce_errors:
        added_variance = (
            _COHERENT_SCATTER[sets - 1] ** 2 + (0.055 * z) ** 2 + (5 / np.log(10) * _Z_ERR / z) ** 2
        )
        columns["mb_err"] = builder["mb_err"].copy()
        columns["z_err"] = np.zeros(len(builder["z"])) + columns.get("z_err", 0)
        columns["mb_err"][rows] = np.sqrt(jla["dmb"] ** 2 - added_variance)
        columns["z_err"][rows] = _Z_ERR
    bias = jla["biascor"].to_numpy()
    # The correction is known even if its column was lost, unless it was already removed from mb.
    is_uncorrected = np.allclose(builder["mb"][rows], jla["mb"] + bias, rtol=0, atol=1e-4)
    columns.setdefault(
        CORRECTION_COLUMN, np.bincount(rows, 0 - bias * (not is_uncorrected), minlength=len(builder["z"]))
    )
    labels = np.strings.replace(builder["survey"][rows], ".0", "")
    if relabel and ((labels == sets.astype(str)) | (labels == "all")).all():
        columns["survey"] = builder["survey"].astype(np.result_type(builder["survey"], _SURVEYS))
        columns["survey"][rows] = _SURVEYS[sets - 1]
    return reduce_errors


def _match_by_name(builder: CatalogueBuilder) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Return the indices in `builder` and in JLA of rows that agree in name and, mostly, in mb_err."""
    jla = read_published_table()
    rows = np.flatnonzero(builder["mb_err"] > jla["dmb"].min() - _ROUNDING_TOLERANCE)
    names = [name.lower() for name in builder["name"][rows].tolist()]
    jla_rows = pd.Index(jla["#name"].str.lower(), dtype=object).get_indexer(pd.Index(names, dtype=object))
    rows = rows[jla_rows >= 0]
    jla_rows = jla_rows[jla_rows >= 0]
    is_match = np.abs(builder["mb_err"][rows] - jla["dmb"].to_numpy()[jla_rows]) < _ROUNDING_TOLERANCE
    is_match &= 2 * is_match.sum() > max(len(is_match), min(len(builder["z"]) - 1, 10))
    return rows[is_match], jla_rows[is_match]


def _match_by_value(builder: CatalogueBuilder) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Return the indices in `builder` and in JLA of rows that agree in four values, provided that most rows do."""
    jla = read_published_table()
    is_match = np.array(len(builder["z"]) <= 1000, ndmin=2)
    if is_match.any():
        for column, jla_column in {"z": "zcmb", "mb_err": "dmb", "x1": "x1", "c": "color"}.items():
            is_match = is_match & (
                np.abs(builder[column][:, None] - jla[jla_column].to_numpy()) < _ROUNDING_TOLERANCE
            )
    rows = np.flatnonzero(is_match.any(axis=1) & (is_match.any(axis=1).mean() > 0.5))
    return rows, is_match[rows].argmax(axis=1)
