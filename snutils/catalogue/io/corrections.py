"""The record of whether a table's mb is corrected for selection, and by how much."""

import numpy as np

from ..._utils.types import Array
from ...errors import CatalogueError, format_list
from ..core import CORRECTION_COLUMN
from . import jla
from .builder import CatalogueBuilder

#: Supernovae of each of SNLS3's surveys. Its table is the only one in stretch that has them.
_SNLS3_NAMES = (
    "sn2004s",
    "sn1999ac",
    "sn2006bh",
    "03D1au",
    "04D2gp",
    "06D3et",
    "Lancaster",
    "Aphrodite",
    "SDSS3901",
)


def parse_corrected_option(text: str) -> bool | str:
    """Return the `corrected` argument of `load` for `text`, which is yes, no, true, false or a column name."""
    return {"yes": True, "true": True, "no": False, "false": False}.get(text.lower(), text)


def set_correction(builder: CatalogueBuilder, corrected: bool | str) -> None:
    """Record `corrected` in `builder`: False for none, True for an unknown amount, or the name of its column."""
    if not isinstance(corrected, str):
        builder.columns[CORRECTION_COLUMN] = np.full(len(builder["z"]), np.nan if corrected else 0.0)
        return
    values = builder.columns.get(corrected)
    if values is None or values.dtype.kind not in "fiu" or (np.abs(values) > 1).any():
        raise CatalogueError(
            f"corrected={corrected!r} must name a column of what was added to mb, at most 1 mag. "
            f"{builder.name} has {format_list(builder.columns, 40)}."
        )
    builder.columns[CORRECTION_COLUMN] = values.astype(float)


def infer_correction(builder: CatalogueBuilder) -> None:
    """Infer the correction of a `builder` that records none: an outside table, or one saved in format 1."""
    if CORRECTION_COLUMN in builder.columns or "x1" not in builder.columns:
        return
    bias = builder.columns.get("biascor", np.zeros(1))
    if builder.stretch and np.isin(_SNLS3_NAMES, builder["name"]).any():
        builder.columns[CORRECTION_COLUMN] = np.full(len(builder["z"]), np.nan)
    elif bias.dtype.kind == "f" and np.nan_to_num(bias).any():
        builder.columns[CORRECTION_COLUMN] = _convert_biascor(builder, np.nan_to_num(bias))


def _convert_biascor(builder: CatalogueBuilder, bias: Array) -> Array:
    """Return `bias` with the sign that dims the supernovae. JLA subtracts its biascor from mb, and mocks add theirs."""
    if np.isin(bias, jla.read_published_table()["biascor"]).all():
        return 0 - bias
    added = bias.mean() > 0
    builder.notes.append(
        f"mb is taken to be corrected for selection, by {'adding' if added else 'subtracting'} biascor. "
        "If it is not, give corrected=False."
    )
    return bias if added else 0 - bias
