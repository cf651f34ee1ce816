"""Which survey differs in which parameter. The mocks' mean is each estimate's bias, and their scatter is its error.

`scores` is always the `Shifts.score` of the data in row 0, followed by those of consistent mocks.
"""

from collections.abc import Sequence

import numpy as np
from astropy.table import Row, Table
from scipy.special import ndtr

from ..._utils.formatting import set_decimals
from ..._utils.types import Array, Indices
from ...models.linear_terms import COEFFICIENTS
from .calibration import MAX_P_BY_STRENGTH, SIGNIFICANCE_LEVEL, compute_rank_p
from .shifts import Shifts

#: A shift of another survey fits about as well if its squared significance is lower by less than this.
_MAX_DELTA_CHI2 = 4.0

#: The largest p that is reported as a hint of disagreement.
HINT_LEVEL = MAX_P_BY_STRENGTH["low"]

_AFFECTED_SUPERNOVAE = {"M0": "supernovae", "alpha": "slowly fading supernovae", "beta": "red supernovae"}


def build_diagnosis_table(shifts: Shifts, scores: Array, names: Sequence[str]) -> Table:
    """Return the shift of each group in `names` in M0, alpha or beta, with only that shift free, strongest first."""
    parameters = [name for name in shifts.widths if name in COEFFICIENTS]
    indices = shifts.indices[: len(names), : len(parameters)]
    estimates = scores[:, indices.ravel()] / np.diag(shifts.precision)[indices.ravel()].clip(1e-9)
    shift, error = _calibrate_estimates(estimates)
    pulls = np.abs(estimates - estimates[1:].mean(axis=0)) / error
    worst_group = pulls[0].argmax() // len(parameters)
    table = Table(
        {
            "survey": np.repeat(names, len(parameters)),
            "parameter": np.tile(parameters, len(names)),
            "shift": shift,
            "error": error,
            "significance": shift / error,
            "p": compute_rank_p(-pulls[0, :, None], -pulls[1:].max(axis=1, keepdims=True))[:, 0],
            "remaining": _compute_partial_significances(shifts, scores, indices[worst_group])[
                indices.ravel()
            ],
        }
    )
    return set_decimals(table[np.argsort(-pulls[0], kind="stable")])


def _compute_partial_significances(shifts: Shifts, scores: Array, free_indices: Indices) -> Array:
    """Return each shift's significance with those at `free_indices` free too, or 0 if it is degenerate with them."""
    rows = shifts.precision[free_indices]
    regression_coefficients = np.linalg.pinv(rows[:, free_indices], 1e-10, hermitian=True) @ rows
    shift, error = _calibrate_estimates(scores - scores[:, free_indices] @ regression_coefficients)
    # With only two groups, the shifts of one are degenerate with those of the other.
    is_measured = (error > 0.05 * scores[1:].std(axis=0)) & (len(shifts.indices) > 2)
    return np.where(is_measured, shift / error, 0)


def build_shift_table(
    shifts: Shifts, scores: Array, pairs: Sequence[tuple[int, int | None]], labels: Sequence[tuple[str, str]]
) -> Table:
    """Return the first group's parameters less the second's, for each of `pairs`, whose names are `labels`."""
    shift, error = _calibrate_estimates(shifts.compute_differences(scores, pairs)[0])
    table = Table(np.repeat(labels, len(shifts.widths), axis=0), names=["survey_a", "survey_b"])
    table.update(
        {
            "parameter": np.tile(list(shifts.widths), len(pairs)),
            "shift": shift.ravel(),
            "error": error.ravel(),
        }
    )
    return set_decimals(table)


def describe_diagnosis(table: Table, p_adjusted: float) -> str:
    """Return `table` from `build_diagnosis_table` as sentences, for a `p_adjusted` of at most `HINT_LEVEL`."""
    top = table[0]
    is_significant = p_adjusted <= SIGNIFICANCE_LEVEL
    if top["p"] > HINT_LEVEL:
        return "No one survey's M0, alpha or beta accounts for it." if is_significant else ""
    claim = f"{_describe_shift(top)}." if is_significant else f"If the hint is real, {_describe_shift(top)}."
    others = table[table["survey"] != top["survey"]]
    if len(set(others["survey"])) == 1:
        return (
            f"{claim} With only two surveys, the data cannot tell {top['survey']} from {others['survey'][0]} "
            "as the cause."
        )
    fits_as_well = others["significance"] ** 2 > top["significance"] ** 2 - _MAX_DELTA_CHI2
    alternatives = others[fits_as_well & (np.abs(others["remaining"]) < np.abs(others["significance"]) / 2)]
    sentences = [claim]
    if len(alternatives):
        sentences.append(
            f"The data cannot tell {top['survey']} from {alternatives['survey'][0]}: it fits as well that "
            f"{_describe_shift(alternatives[0])}."
        )
    worst = others[np.abs(others["remaining"]).argmax()]
    # Bonferroni's bound on the probability that any other row is as significant.
    if len(others) * 2 * ndtr(-abs(worst["remaining"])) <= SIGNIFICANCE_LEVEL:
        sentences.append(
            f"Once {top['survey']} is corrected, {worst['survey']} still differs in {worst['parameter']}, at "
            f"{abs(worst['remaining']):.1f} sigma."
        )
    elif not len(alternatives):
        sentences.append(f"Once {top['survey']} is corrected, the other surveys agree.")
    return " ".join(sentences)


def _describe_shift(row: Row) -> str:
    digits = max(2, 1 - int(np.floor(np.log10(row["error"]))))
    unit = " mag" if row["parameter"] == "M0" else ""
    direction = "fainter" if (row["shift"] > 0) == (row["parameter"] != "alpha") else "brighter"
    return (
        f"{row['survey']} differs in {row['parameter']}, by {row['shift']:+.{digits}f} ± {row['error']:.{digits}f}"
        f"{unit} ({abs(row['significance']):.1f} sigma): its {_AFFECTED_SUPERNOVAE[row['parameter']]} are "
        f"{direction} than the others'"
    )


def _calibrate_estimates(estimates: Array) -> tuple[Array, Array]:
    """Return row 0 of `estimates` less the mean of the other rows, and the standard deviation of those rows."""
    return estimates[0] - estimates[1:].mean(axis=0), estimates[1:].std(axis=0) + 1e-12
