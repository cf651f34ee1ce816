"""Selection of the members, rows and priors that a consistency test uses, with a note on each omission."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import combinations, pairwise
from typing import Any

import numpy as np
from astropy.table import Table
from numpy.typing import NDArray

from ..._utils.formatting import set_decimals
from ..._utils.types import Indices
from ...catalogue.core import COLUMNS, MIN_SUPERNOVAE, Catalogue
from ...errors import CatalogueError, format_list
from ...inference.fitting import fit_specification
from ...models.linear_terms import estimate_magnitudes
from ...models.registry import build_likelihood, get_method
from ...models.specification import Specification
from ...priors import Prior, change_prior

Split = str | tuple[str, float | Sequence[float]]

REST = "rest"

_NINES = (9, 9.9, 9.99, 9.999, 99, 99.9, 99.99, 99.999, 999, 999.9, 999.99, 999.999, 9999, 99999, 999999)

#: Sentinels that tables use for a missing value. Some can be valid values too.
_SENTINELS = (*(-value for value in _NINES), *(value for value in _NINES if value >= 99))

#: The fraction of a column that can validly have one round value, as when some sources round more coarsely.
_MAX_REPEATED_FRACTION = 0.03

#: A gross outlier is further from its survey's median than both of these, in standard deviations and in magnitudes.
_OUTLIER_SIGMA = 7.0
_OUTLIER_MAGNITUDES = 0.8

#: The error in magnitudes that a rough M0 can have from its assumed cosmology, alpha and beta.
_M0_TOLERANCE = 0.3

#: A prior conflicts with the supernovae if it is more standard deviations than this from their posterior.
_CONFLICT_SIGMA = 2.5


def get_split_column(cat: Catalogue, split: Split) -> str:
    """Return the column of `cat` that `split` names. Distances keep x1 and c as salt2_x1 and salt2_c."""
    column = split if isinstance(split, str) else split[0]
    return f"salt2_{column}" if column not in cat and f"salt2_{column}" in cat else column


def select_members(
    cat: Catalogue, groups: Mapping[str, Sequence[str]] | None, split: Split | None
) -> tuple[dict[str, Indices], tuple[str, ...]]:
    """Return the rows of each member under `groups` or `split` that is large enough, and notes on omitted rows."""
    if groups and split:
        raise CatalogueError("Give groups or split, not both. To split some surveys only, select them first.")
    masks = _split_rows(cat, split) if split else _group_surveys(cat, groups or {})
    sizes = {name: int(rows.sum()) for name, rows in masks.items()}
    members = {name: np.flatnonzero(rows) for name, rows in masks.items() if sizes[name] >= MIN_SUPERNOVAE}
    if len(members) < 2:
        raise CatalogueError(
            f"The test needs at least two surveys of {MIN_SUPERNOVAE} or more supernovae, and {cat.name} has "
            f"{'only one' if members else 'none'}. Its surveys: "
            f"{format_list(f'{name} ({size})' for name, size in sizes.items()) or 'none'}."
        )
    notes = []
    if too_small := [f"{name} ({size})" for name, size in sizes.items() if name not in members]:
        notes.append(f"Left out, with fewer than {MIN_SUPERNOVAE} supernovae: {format_list(too_small, 200)}.")
    if unassigned := list(cat["name"][~np.any(list(masks.values()), axis=0)]):
        notes.append(f"Left out, with no value to split by: {format_list(unassigned, 20)}.")
    return members, tuple(notes)


def build_pairs(
    members: Mapping[str, Indices], against: str, row_count: int
) -> tuple[dict[str, Indices], list[tuple[str, str]]]:
    """Return `members` with the complements among `row_count` rows that `against` needs, and the pairs to test."""
    if against == "pairs":
        return dict(members), list(combinations(members, 2))
    if against != REST:
        raise CatalogueError(f'against is "pairs" or "rest"; not {against!r}.')
    if REST in members:
        raise CatalogueError(
            f'A survey is called "{REST}". Rename it, as with groups={{"other": ["{REST}"]}}.'
        )
    complements = {f"\0{name}": np.setdiff1d(np.arange(row_count), rows) for name, rows in members.items()}
    return dict(members) | complements, list(zip(members, complements, strict=True))


def _group_surveys(cat: Catalogue, groups: Mapping[str, Sequence[str]]) -> dict[str, NDArray[np.bool_]]:
    group_by_survey: dict[str, str] = {}
    for group, surveys in groups.items():
        for survey in cat.select(surveys).surveys:
            if group_by_survey.setdefault(survey, group) != group:
                raise CatalogueError(f"{survey} is in two groups, {group_by_survey[survey]} and {group}.")
    if clashing_names := [group for group in groups if group in cat.sizes and group not in group_by_survey]:
        raise CatalogueError(
            f"The group {format_list(clashing_names)} has the name of a survey that is not in it."
        )
    masks: dict[str, NDArray[np.bool_]] = {}
    for survey in cat.surveys:
        name = group_by_survey.get(survey, survey)
        masks[name] = masks.get(name, False) | (cat["survey"] == survey)
    return masks


def _split_rows(cat: Catalogue, split: Split) -> dict[str, NDArray[np.bool_]]:
    """Return the mask of each part into which `split` divides `cat`, by label."""
    column = get_split_column(cat, split)
    name = split if isinstance(split, str) else split[0]
    if column == "mb":
        raise CatalogueError(
            "A split by mb selects on the very residuals that are tested. Split by z instead."
        )
    values: NDArray[Any] = cat[column]
    if column not in COLUMNS and values.dtype.kind in "fiu":
        values = _mask_sentinels(values)
    distinct = np.unique(values[values == values])
    if values.dtype.kind == "U":
        distinct = distinct[distinct != ""]
    if not len(distinct):
        raise CatalogueError(f"{cat.name} has no value of {name} to split by: all are missing.")
    if isinstance(split, str) and (values.dtype.kind not in "fiu" or len(distinct) <= 10):
        if len(distinct) > 200:
            raise CatalogueError(
                f"{name} has {len(distinct):,} different values, and the limit is 200 surveys."
            )
        return {
            str(value) if values.dtype.kind == "U" else f"{name} = {value:.15g}": values == value
            for value in distinct
        }
    if values.dtype.kind not in "fiu":
        raise CatalogueError(f"{name} holds text, so split by it without a threshold.")
    edges = np.unique(np.nanmedian(values) if isinstance(split, str) else _parse_thresholds(split))
    # A median needs few digits, but explicit thresholds must stay distinct.
    digits = 4 if isinstance(split, str) else 15
    edge_labels = {edge: f"{edge:.{digits}g}" for edge in edges}
    masks = {f"{name} < {edge_labels[edges[0]]}": values < edges[0]}
    masks |= {
        f"{edge_labels[low]} ≤ {name} < {edge_labels[high]}": (low <= values) & (values < high)
        for low, high in pairwise(edges)
    }
    return masks | {f"{name} ≥ {edge_labels[edges[-1]]}": values >= edges[-1]}


def _parse_thresholds(split: Split) -> NDArray[np.float64]:
    try:
        edges = np.array(split[1], dtype=float).ravel()
    except TypeError, ValueError, IndexError:
        edges = np.array([])
    if len(split) != 2 or not len(edges) or not np.isfinite(edges).all():
        raise CatalogueError(
            f'split={split!r} needs at least one threshold, and each a finite number, as in ("z", [0.1, 0.5]). '
            f"To split at the median, give split={split[0]!r}."
        )
    return edges


def _mask_sentinels(values: NDArray[Any]) -> NDArray[Any]:
    """Return `values` with NaN for each sentinel, such as -999, that is implausible among the other values."""
    # The tolerance is for sentinels that were stored in single precision.
    masks = {sentinel: np.isclose(values, sentinel, rtol=1e-7, atol=0) for sentinel in _SENTINELS}
    others = values[np.isfinite(values) & ~np.any(list(masks.values()), axis=0)].astype(float)
    for sentinel, rows in masks.items():
        if rows.any() and not _is_plausible_value(sentinel, int(rows.sum()), others):
            values = np.where(rows, np.nan, values)
    return values


def _is_plausible_value(sentinel: float, count: int, others: NDArray[np.float64]) -> bool:
    """Return whether `count` rows can validly equal `sentinel`, in a column whose other values are `others`."""
    distinct, counts = np.unique(others, return_counts=True)
    if not len(distinct) or (sentinel < 0 <= distinct[0]):
        return False
    low, high = np.percentile(distinct, [5, 95], method="nearest")
    # In a column of few values, such as integers, the next value in the sequence is plausible too.
    step = (high - low) / max(len(distinct) - 1, 1)
    margin = max((high - low) / 2, step)
    if not np.minimum(low - margin, distinct[0]) <= sentinel <= np.maximum(high + margin, distinct[-1]):
        return False
    # A sentinel inside the range of valid values is far more frequent than its neighbours.
    nearest = np.argsort(np.abs(distinct - sentinel))[:10]
    return count <= max(5 * int(counts[nearest].max()), _MAX_REPEATED_FRACTION * len(others))


def find_gross_outliers(cat: Catalogue, members: Mapping[str, Indices]) -> tuple[NDArray[np.bool_], Table]:
    """Return the mask of the rows of `cat` far from their median in `members`, and a table of them, worst first."""
    magnitudes, variance = estimate_magnitudes(cat)
    residual = magnitudes - np.median(magnitudes)
    error = np.sqrt(variance + 0.1**2)
    for rows in members.values():
        residual[rows] -= np.median(residual[rows])
        error[rows] *= max(np.median(np.abs(residual / error)[rows]) / 0.6745, 1)
    is_outlier = np.abs(residual) > np.maximum(_OUTLIER_SIGMA * error, _OUTLIER_MAGNITUDES)
    if is_outlier.any():
        # If most of a survey's rows are flagged, they are an offset of that survey, which the test must see.
        survey = cat.survey_numbers
        is_outlier &= (np.bincount(survey, is_outlier) < np.maximum(np.bincount(survey) / 2, 3))[survey]
    table = Table(
        {column: cat[column][is_outlier] for column in ("name", "survey", "z")}
        | {"residual": residual[is_outlier]}
    )
    return is_outlier, set_decimals(table[np.argsort(-np.abs(table["residual"]))])


def require_M0_inside_prior(cat: Catalogue, members: Mapping[str, Indices], spec: Specification) -> None:
    """Raise if the M0 of one of `members` is outside its prior in `spec`. Its fit would absorb that as scatter."""
    default = get_method(spec.method).likelihoods[0].default_M0_prior
    user_prior = change_prior("M0", default, (spec.priors or {}).get("M0", default))
    # `drop_conflicting_priors` handles a user's prior that is narrower than the default.
    prior = Prior(min(default.low, user_prior.low), max(default.high, user_prior.high))
    magnitudes, _ = estimate_magnitudes(cat)
    M0_by_member = {name: float(np.median(magnitudes[rows])) for name, rows in members.items()}
    outside = [
        name
        for name, M0 in M0_by_member.items()
        if not prior.low - _M0_TOLERANCE < M0 < prior.high + _M0_TOLERANCE
    ]
    if not outside:
        return
    other_M0 = [M0 for name, M0 in M0_by_member.items() if name not in outside]
    description = format_list(f"{name} has an M0 of about {M0_by_member[name]:.1f}" for name in outside)
    comparison = (
        f", where the other surveys have {np.median(other_M0):.1f}. So the surveys disagree"
        if other_M0
        else ""
    )
    raise CatalogueError(
        f"{cat.name}: {description}, outside its prior ({prior.low:g}, {prior.high:g}){comparison}. Check the zero "
        "point, and that mb is an apparent magnitude and not a distance modulus."
    )


def drop_conflicting_priors(cat: Catalogue, spec: Specification) -> tuple[Specification, list[str]]:
    """Return `spec` without the priors that `cat` contradicts, and a note on each.

    Such a prior would bias every survey's fit, and the test would report that as a disagreement between them.
    """
    if not spec.priors:
        return spec, []
    default_fit = fit_specification(cat, replace(spec, priors=None))
    reported = build_likelihood(cat, spec).reported_prior
    notes = {}
    for name in [name for name in spec.priors if name in default_fit.names]:
        prior = reported.priors.get(name) or Prior(reported.fixed[name], reported.fixed[name])
        distance = max(
            max(prior.low - default_fit.mean[name], default_fit.mean[name] - prior.high)
            / default_fit.std[name],
            abs(default_fit.mean[name] - prior.mean) / np.hypot(prior.std, default_fit.std[name]),
        )
        if distance > _CONFLICT_SIGMA:
            notes[name] = (
                f"The prior on {name} conflicts with the supernovae, by {distance:.1f} standard deviations: together "
                f"they give {default_fit.mean[name]:.3f} ± {default_fit.std[name]:.3f}. The surveys were "
                "compared without it."
            )
    compatible_priors = {name: prior for name, prior in spec.priors.items() if name not in notes}
    return replace(spec, priors=compatible_priors), list(notes.values())
