"""A split omits the rows that have a missing-value sentinel, and no others."""

import numpy as np
import pytest

import snutils as sn


def count_assigned_rows(jla, others, value, count):
    """Return the number of rows that a split keeps, by a column of `others` with `count` rows set to `value`."""
    values = np.resize(others, len(jla))
    values[:count] = value
    test = sn.consistency(jla.replace(extra=values), 1, split="extra", method="chi2")
    return sum(map(len, test.members.values()))


SSFR = np.random.default_rng(0).normal(-10, 0.7, 740)


@pytest.mark.parametrize(
    ("others", "sentinel", "count"),
    [
        (SSFR, -999, 1),
        (SSFR, -99, 500),
        (SSFR, -9, 200),
        (SSFR.astype(np.float32), -99.99, 3),
        (np.linspace(0, 30, 740), -9, 1),
        (np.linspace(-1, 1, 740), -9, 1),
        (np.linspace(15, 25, 740), 99, 20),
        (np.array([0, 1]), -9, 50),
    ],
)
def test_sentinel_is_omitted_with_warning(jla, others, sentinel, count):
    with pytest.warns(sn.CatalogueWarning, match="no value to split by"):
        assert count_assigned_rows(jla, others, sentinel, count) == 740 - count


@pytest.mark.parametrize(
    ("others", "value", "count"),
    [
        (np.linspace(0, 360, 740), 99, 2),
        (np.linspace(-60, 60, 740), -9, 2),
        (SSFR, -9, 3),
        (SSFR.round().clip(-11, -9), -9, 100),
    ],
)
def test_valid_value_equal_to_sentinel_is_kept(jla, others, value, count):
    assert count_assigned_rows(jla, others, value, count) == 740


def test_column_of_only_sentinels_raises(jla):
    with pytest.raises(sn.CatalogueError, match="all are missing"):
        count_assigned_rows(jla, SSFR, -999, 740)


@pytest.mark.parametrize("split", [("z", []), ("z", np.nan), ("z", "high"), ("z", None), ("z",)])
def test_split_without_valid_threshold_raises(jla, split):
    with pytest.raises(sn.CatalogueError, match="at least one threshold"):
        sn.consistency(jla, split=split)
