"""Blinding: a shift of the magnitudes to a hidden cosmology, derived from a passphrase."""

import hashlib

import numpy as np
from numpy.typing import NDArray

from .._utils.types import Array
from ..cosmology.distances import distance_modulus
from ..errors import CatalogueError
from .crossmatch import Columns, is_position_or_date

#: The minimum and maximum absolute shift of each parameter, which has either sign. A larger shift of w0, or one of wa,
#: would move the Hubble diagram away from every flat ΛCDM, and the consistency test would detect that.
SHIFT_RANGES = {"Om": (0.02, 0.07), "w0": (0.03, 0.07), "M0": (0.0, 0.05)}

_SAFE_COLUMNS = (
    *("p_ia", "salt2_x1", "salt2_c", "salt2_x1_err", "salt2_c_err"),
    *("zcmb", "vpec", "mwebv", "fitprob", "pkmjderr", "dtmax", "t0_err", "host_logmass_err"),
)
_MAX_CATEGORIES = 30


def compute_blinding_shift(z: Array, passphrase: str) -> Array:
    """Return the shift of mb at each redshift in `z`, for the cosmology that `passphrase` selects."""
    if not isinstance(passphrase, str) or not passphrase.strip():
        raise CatalogueError("passphrase must be a string that is not empty.")
    digest = hashlib.sha256(passphrase.encode()).digest()
    # Use the digest directly, since a library's random numbers may change from one release to the next.
    uniform = np.frombuffer(digest, "<u8", len(SHIFT_RANGES)) / 2.0**63 - 1
    low, high = np.transpose(list(SHIFT_RANGES.values()))
    Om, w0, M0 = np.copysign(low + (high - low) * np.abs(uniform), uniform)
    # With equal signs, the shift of w0 cannot cancel that of Om.
    shifted = distance_modulus(z, Om=0.3 + Om, w0=-1 + np.copysign(w0, Om))
    return shifted - distance_modulus(z, Om=0.3) + M0


def find_unblinding_columns(columns: Columns, safe_names: tuple[str, ...]) -> list[str]:
    """Return the `columns` that might reveal the true magnitudes: all but `safe_names` and other known safe ones."""
    return [
        name
        for name, values in columns.items()
        if name not in safe_names
        and name.lower() not in _SAFE_COLUMNS
        and not is_position_or_date(name)
        and not _is_categorical(values)
    ]


def _is_categorical(values: NDArray[np.generic]) -> bool:
    return values.dtype.kind != "f" and len(np.unique(values)) <= min(_MAX_CATEGORIES, len(values) / 4)
