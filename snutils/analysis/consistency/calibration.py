"""Calibration of a statistic on mocks: its p-values, rejection limits and power. Low values mean disagreement."""

from collections.abc import Callable, Sequence
from functools import cache

import numpy as np
from scipy.optimize import brentq
from scipy.special import betaincinv

from ..._utils.types import Array
from ...errors import CatalogueError

#: The p at or below which a test rejects.
SIGNIFICANCE_LEVEL = 0.05

#: Table 2 of Karpenka et al. (2015): each presumption against consistency, and the largest p that gets it.
MAX_P_BY_STRENGTH = {
    "very strong": np.nextafter(0.01, 0),
    "strong": SIGNIFICANCE_LEVEL,
    "low": 0.10,
    "no": 1.0,
}


#: The probability with which the test rejects an offset that counts as detectable.
POWER = 0.8

#: The search for a detectable offset follows only this many of a survey's pairs, those closest to rejection.
_MAX_TRACKED_PAIRS = 6

#: Takes a member's name, an offset in its mb and indices of pairs. Returns the statistic in a fixed set of mocks, in
#: which the sign of the offset alternates, with shape (mocks, pairs).
type OffsetTrial = Callable[[str, float, Sequence[int]], Array]


def get_verdict(p: float) -> str:
    """Return the presumption against consistency that `MAX_P_BY_STRENGTH` assigns to `p`."""
    return next(f"{strength} presumption" for strength, max_p in MAX_P_BY_STRENGTH.items() if p <= max_p)


def compute_rank_p(values: Array, null: Array) -> Array:
    """Return (1 + mocks below) / (1 + mocks) for `values`, each column against that column of `null`."""
    return (1 + _count_mocks_below(values, null)) / (1 + len(null))


def _count_mocks_below(values: Array, null: Array) -> Array:
    counts = np.empty(values.shape)
    for column, sorted_null in enumerate(np.sort(null.T)):
        counts[..., column] = np.searchsorted(sorted_null, values[..., column])
    return counts


def compute_p_values(data: Array, null: Array) -> dict[str, Array]:
    """Return the p of `data` in each column of `null`, its Clopper-Pearson 95% interval, and the adjusted p.

    p_adjusted is the fraction of all catalogues, including the real one, in which some pair has a p as small
    (Westfall and Young's method). It allows for the number of pairs and for the surveys that they share.
    """
    from scipy.stats import rankdata  # Slow to import.

    n = len(null)
    below = _count_mocks_below(data, null)
    pooled = np.vstack([data, null])
    # Every pair has a catalogue of each rank. The distance from the median breaks those ties, or else the
    # adjusted p could never fall below pairs / mocks.
    low, median, high = np.quantile(pooled, [0.25, 0.5, 0.75], axis=0)
    scores = rankdata(pooled, "ordinal", axis=0) + np.arctan2(pooled - median, high - low) / 4
    return {
        "p": compute_rank_p(data, null),
        "p_low": np.where(below > 0, betaincinv(np.maximum(below, 1), n - below + 1, 0.025), 0),
        "p_high": np.where(below < n, betaincinv(below + 1, np.maximum(n - below, 1), 0.975), 1),
        "p_adjusted": np.searchsorted(np.sort(scores.min(axis=1)), scores[0], side="right") / (1 + n),
    }


def compute_rejection_limits(null: Array) -> Array:
    """Return the value in each column of `null` below which the adjusted p rejects, or -inf with too few mocks."""
    from scipy.stats import rankdata  # Slow to import.

    if len(null) < mocks_needed(SIGNIFICANCE_LEVEL):
        return np.full(null.shape[1], -np.inf)
    rank = np.quantile(rankdata(null, "ordinal", axis=0).min(axis=1), SIGNIFICANCE_LEVEL, method="lower")
    return np.sort(null, axis=0)[int(rank) - 1]


def mocks_needed(p: float = SIGNIFICANCE_LEVEL, pairs: int = 1) -> int:
    """Return the least number of mocks with which the consistency test's adjusted p can fall to `p`.

    Parameters
    ----------
    p : float
        The adjusted p that is to count as a disagreement.
    pairs : int
        A gross disagreement needs no more mocks for there being many pairs. Give their number for the mocks with which
        any pair that lies below them all is sure to reach p, so that the verdict is never "undecided".

    Returns
    -------
    int

    Examples
    --------
    >>> sn.mocks_needed(0.05), sn.mocks_needed(0.05, pairs=6)
    (19, 119)
    """
    if not (0 < p <= 1 and pairs >= 1):
        raise CatalogueError(f"p is a probability above 0, and pairs 1 or more; not {p} and {pairs}.")
    return int(np.ceil(pairs / p * (1 - 1e-12))) - 1


def find_detectable_offset(
    trial: OffsetTrial, pairs: Sequence[tuple[str, str]], limits: Array, survey: str, guess: float
) -> float:
    """Return the offset of `survey` at which one of its `pairs` is below `limits` in `POWER` of the mocks of `trial`.

    The search starts from `guess`, and returns infinity beyond 1 mag. With many pairs it can overestimate the offset.
    """
    pair_indices = [index for index, pair in enumerate(pairs) if survey in pair]
    if np.isinf(limits[pair_indices]).all():
        return np.inf

    @cache
    def compute_margin(offset: float) -> float:
        margins = trial(survey, offset, pair_indices) - limits[pair_indices]
        pair_indices[:] = [
            pair_indices[i] for i in np.argsort(np.median(margins, axis=0))[:_MAX_TRACKED_PAIRS]
        ]
        return float(np.quantile(margins.min(axis=1), POWER))

    # Offsets are rounded so that the root finder gets the ends of its bracket from the cache.
    low = 0.0
    high = round(min(float(guess), 1.0), 12)
    while compute_margin(high) > 0:
        if high == 1:
            return np.inf
        low = high
        high = round(min(1.6 * high, 1.0), 12)
    if compute_margin(low) <= 0:
        return low
    # The statistic is nearly linear in the square of the offset, so the search is in that variable.
    return float(np.sqrt(brentq(lambda x: compute_margin(round(x**0.5, 12)), low**2, high**2, rtol=0.04)))
