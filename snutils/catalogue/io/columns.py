"""Identification of a table's columns by their names, and parsing of their values."""

import re
import unicodedata
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ..._utils.types import Array
from ...errors import CatalogueError, format_list
from . import snana
from .builder import CatalogueBuilder
from .limits import MAX_SURVEYS


def _list_error_names(*names: str) -> list[str]:
    suffixes = ("err", "error", "uncert", "uncertainty", "unc", "sigma")
    prefixes = ("d", "e", "err", "sig", "sigma")
    return [form for name in names for form in (*(name + s for s in suffixes), *(p + name for p in prefixes))]


def _list_covariance_names(first: Iterable[str], second: Iterable[str]) -> list[str]:
    pairs = [pair for a in first for b in second for pair in (a + b, b + a)]
    return [form for pair in pairs for form in (f"cov{pair}", f"{pair}cov")]


_Z = ["zhd", "zcmb", "z", "redshift"]
_MB = ["mb", "mbstar"]
_C = ["c", "color", "colour"]
_S = ["s", "stretch"]

_MU = ["mu", "mush0es", "distmod", "distancemodulus"]

#: DES's errors of its distances, once its likely contaminants are weighted down.
FINAL_ERRORS = ["muerrfinal", "muerrrenorm"]

#: Pantheon+'s errors of its distances, which its authors give for plots and not for fits.
PLOT_ERRORS = ["mbcorrerrdiag", "mush0eserrdiag"]

#: The names of each column after `normalise_name`, the preferred one first. Those after host_mass are
#: other forms of mb, x1, the covariances and P(Ia), which are converted on loading.
ALIASES = {
    "name": ["name", "cid", "snid", "snname", "sn", "supernova", "ztfname", "objid", "object", "id", "row"],
    "survey": ["survey", "idsurvey", "set", "sample", "dataset"],
    "z": _Z,
    "z_hel": ["zhel", "zhelio", "zheliocentric"],
    "z_err": _list_error_names(*_Z),
    "mb": _MB,
    "mb_err": _list_error_names(*_MB),
    "x1": ["x1"],
    "x1_err": _list_error_names("x1", *_S),
    "c": _C,
    "c_err": _list_error_names(*_C),
    "cov_mb_x1": _list_covariance_names(["mb", "m"], ["x1", *_S]),
    "cov_mb_c": [*_list_covariance_names(["mb", "m"], _C), "covm"],  # SNLS3's name is truncated.
    "cov_x1_c": _list_covariance_names(["x1", *_S], _C),
    "host_mass": ["hostmass", "hostlogmass", "logmass", "logmst", "3rdvar"],
    "mu": _MU,
    "mu_err": [*FINAL_ERRORS, *_list_error_names(*_MU), PLOT_ERRORS[1]],
    "mb_corrected": ["mbcorrected", "mbcorr"],
    "mb_corrected_err": [*_list_error_names("mbcorrected", "mbcorr"), PLOT_ERRORS[0]],
    "stretch": _S,
    "s_minus_1": ["sminus1"],
    "x0": ["x0"],
    "x0_err": _list_error_names("x0"),
    "p_ia": ["pia", "probiabeams", "probia", "probsnia"],
    "p_non_ia": ["probccbeams", "probcc"],
    "cov_x0_x1": _list_covariance_names(["x0"], ["x1"]),
    "cov_x0_c": _list_covariance_names(["x0"], _C),
}
_COLUMN_BY_ALIAS = {alias: column for column, aliases in ALIASES.items() for alias in aliases}

REQUIRED_COLUMNS = ("z", "mb", "mb_err", "x1", "x1_err", "c", "c_err")
#: Numbers that catalogues write for a missing value.
MISSING_CODES = (-9, -99, -999, -9999, -9.99, -99.9, -99.99, 99, 99.9, 99.99, 999, 9999)

TEXT_COLUMNS = ("name", "survey")


def normalise_name(column_name: str) -> str:
    """Return `column_name` without letter case, punctuation, LaTeX fonts and units: "m_B (mag)" becomes "mb"."""
    fonts = r"\\(?:math\w\w|text(?:\w\w)?|rm|it|bf)\b"
    units = r"\s*\[.*\]|\s+\(.*\)|\(mag\)"
    return re.sub(rf"{fonts}|{units}|[\W_]", "", column_name.casefold())


def count_recognised_columns(column_names: Iterable[str], column_map: Mapping[str, str]) -> int:
    """Return how many standard columns `column_names` provide, by `ALIASES` and the user's `column_map`."""
    column_by_alias = _COLUMN_BY_ALIAS | {
        normalise_name(column_name): column for column, column_name in column_map.items()
    }
    return len({column_by_alias[key] for key in map(normalise_name, column_names) if key in column_by_alias})


def resolve_columns(column_names: list[str], column_map: Mapping[str, str], name: str) -> dict[str, str]:
    """Return the name in `column_names` of each standard column that the table called `name` has.

    The user's `column_map` takes precedence, then the standard name, then the first of `ALIASES`.
    """
    if unknown := [repr(column) for column in column_map if column not in ALIASES]:
        raise CatalogueError(
            f"columns= maps standard names to the file's names, and there is no column {format_list(unknown)}. "
            f"The standard names are {format_list(ALIASES, 30)}."
        )
    spellings: dict[str, list[str]] = {}
    for column_name in column_names:
        spellings.setdefault(normalise_name(column_name), []).append(column_name)

    def find_matches(
        column: str, exact: str, aliases: list[str], used_names: Iterable[str] = ()
    ) -> list[str]:
        groups = [
            [candidate for candidate in column_names if candidate == exact],
            *(spellings.get(alias, []) for alias in aliases),
        ]
        matches = next(
            filter(
                None, ([candidate for candidate in group if candidate not in used_names] for group in groups)
            ),
            [],
        )
        if len(matches) > 1:
            raise CatalogueError(
                f"{name} has {len(matches)} columns that could be {column}: {format_list(matches)}. "
                "Rename all but one, or choose with columns=."
            )
        return matches

    source_names = {}
    for column, column_name in column_map.items():
        if not (match := find_matches(column, column_name, [normalise_name(column_name)])):
            raise CatalogueError(
                f"{name} has no column {column_name!r}. It has {format_list(column_names, 30)}."
            )
        source_names[column] = match[0]
    # A column that splits the surveys, such as host mass, still serves its usual purpose too.
    used_names = {column_name for column, column_name in source_names.items() if column != "survey"}
    for column, aliases in ALIASES.items():
        if column not in source_names and (match := find_matches(column, column, aliases, used_names)):
            source_names[column] = match[0]
    return source_names


def parse_strings(values: pd.Series) -> NDArray[np.str_]:
    """Return `values` as stripped strings. An integral float has no decimals, and a missing value is ""."""
    if values.dtype.kind == "f":
        values = values.astype(str).str.removesuffix(".0").mask(values.isna())
    text = values.to_numpy(dtype=object).astype(str)
    # isna is slow, so apply it only to the values whose text is that of a missing value.
    candidates = np.flatnonzero((text == "nan") | (text == "None") | (text == "<NA>"))
    text[candidates[values.iloc[candidates].isna()]] = ""
    return np.strings.strip(text)


def parse_numbers(
    values: pd.Series,
    column_name: str,
    builder: CatalogueBuilder,
    missing_codes: tuple[float, ...] = MISSING_CODES,
) -> Array:
    """Return `values` as floats, with NaN for blanks and `missing_codes`. Errors cite `column_name`."""
    if values.dtype.kind not in "fiu":
        text = pd.Series(parse_strings(values)).str.replace("\N{MINUS SIGN}", "-")
        values = pd.to_numeric(text, errors="coerce")
        is_invalid = values.isna() & ~text.str.casefold().isin(
            ["", "nan", "na", "n/a", "#n/a", "null", "none", "-", "--", "..."]
        )
        if is_invalid.any():
            row = int(np.argmax(is_invalid))
            raise CatalogueError(
                f"{builder.name}: {column_name} is {text[row]!r} in row {row + 1} ({builder['name'][row]}), "
                "which is not a number. Correct it, or remove the row if it is not a supernova."
            )
    result = values.to_numpy(dtype=float, na_value=np.nan)
    if missing_codes and not (result.min() > -9 and result.max() < 99):
        result = np.where(np.isin(result.round(4), missing_codes), np.nan, result)
    return result


def parse_extra_column(values: pd.Series) -> NDArray[Any]:
    """Return the `values` of a non-standard column as numbers if possible. Labels such as 007 stay strings."""
    if values.dtype.kind in "fiub":
        return values.to_numpy()
    if values[:1000].astype(str).str.match(r"0\d").any():
        return parse_strings(values)
    try:
        return values.to_numpy(dtype=float)
    except ValueError, TypeError:
        return parse_strings(values)


def parse_survey_names(values: pd.Series, column_name: str, builder: CatalogueBuilder) -> NDArray[np.str_]:
    """Return the survey for each of `values`, with SNANA's numbers named and one spelling for each survey."""
    codes, distinct = pd.factorize(values, use_na_sentinel=False)
    if len(distinct) > MAX_SURVEYS:
        raise CatalogueError(
            f"{builder.name}: {column_name} has {len(distinct):,} different values, and the limit is "
            f"{MAX_SURVEYS} surveys. Group them, or name another column with survey=."
        )
    labels = [str(label) for label in parse_strings(pd.Series(distinct))]
    if normalise_name(column_name) == "idsurvey":
        labels = [snana.SURVEYS.get(label.removesuffix(".0"), label) for label in labels]
    keys = [unicodedata.normalize("NFKC", label).casefold().rstrip(".") for label in labels]
    canonical = dict(zip(reversed(keys), reversed(labels), strict=True))
    if merged := sorted(set(labels) - set(canonical.values())):
        builder.notes.append(
            f"Joined to the survey whose name differs only in how it is typed: {format_list(merged)}."
        )
        labels = [canonical[key] for key in keys]
    return np.array(labels)[codes]
