"""The cuts that most cosmological analyses make."""

import warnings
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from ..errors import CatalogueError, CatalogueWarning, format_list
from .core import Catalogue

#: Each cut's default, and the columns that it may be in, in lower case.
_LIMITS = {
    "x1": (3.0, ("x1", "salt2_x1")),
    "c": (0.3, ("c", "salt2_c")),
    "x1_err": (1.5, ("x1_err", "salt2_x1_err")),
    "c_err": (0.2, ("c_err", "salt2_c_err")),
    "t0_err": (2.0, ("t0_err", "pkmjderr", "dtmax")),
    "mwebv": (0.25, ("mwebv",)),
}


def usual_cuts(cat: Catalogue, *, z: float | None = 0.01, **limits: float | None) -> Catalogue:
    """Apply the usual cuts, and say what each removed: in one warning, and in the new catalogue's `notes`.

    They are z > 0.01, ``|x1|`` < 3, ``|c|`` < 0.3, x1_err < 1.5, c_err < 0.2, an error in the date of the peak
    t0_err < 2 days, and Milky Way reddening mwebv < 0.25. A stretch has a tenth of x1's limits. A cut needs its
    column, and keeps the rows that have no value in it.

    Parameters
    ----------
    cat : Catalogue
        Light-curve fits, or distances that came with them.
    z : float or None
        The lowest redshift.
    **limits : float or None
        Another limit for any of x1, c, x1_err, c_err, t0_err and mwebv. None drops a cut.

    Returns
    -------
    Catalogue

    Examples
    --------
    >>> bool(sn.usual_cuts(sn.load("jla"), z=0.02, t0_err=None)["z"].min() > 0.02)
    True
    """
    if unknown := [repr(name) for name in limits if name not in _LIMITS]:
        raise CatalogueError(
            f"There is no cut {format_list(unknown)}. The cuts are z, {format_list(_LIMITS)}."
        )
    is_kept = np.ones(len(cat), dtype=bool)
    notes = []
    for description, is_rejected in _evaluate_cuts(cat, z, limits):
        names = cat["name"][is_rejected & is_kept]
        removed = "nothing"
        if len(names):
            removed = f"{len(names):,} {'rows' if len(names) > 1 else 'row'}: {format_list(names, 5)}"
        notes.append(f"The cut {description} removed {removed}.")
        is_kept &= ~is_rejected
    notes.append(f"{is_kept.sum():,} of {len(cat):,} rows are left.")
    warnings.warn(f"{cat.name}: {' '.join(notes)}", CatalogueWarning, stacklevel=2)
    result = cat[is_kept]
    result.notes = (*cat.notes, *notes)
    return result


def _evaluate_cuts(
    cat: Catalogue, z: float | None, limits: dict[str, float | None]
) -> Iterator[tuple[str, NDArray[np.bool_]]]:
    """Yield the description of each cut in `z` and `limits`, and the mask of the rows of `cat` that fail it."""
    if z is not None:
        yield f"z > {z:g}", cat["z"] <= z
    numeric = {column.lower(): column for column in cat.columns if cat[column].dtype.kind == "f"}
    for name, (default, columns) in _LIMITS.items():
        limit = limits.get(name, default / 10 if cat.stretch and name.startswith("x1") else default)
        column = next((numeric[column] for column in columns if column in numeric), None)
        if column and limit is not None:
            signed = name in ("x1", "c")
            values = np.abs(cat[column]) if signed else cat[column]
            yield f"{f'|{name}|' if signed else name} < {limit:g}", values >= limit
