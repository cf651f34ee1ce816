"""Reference values, and their tolerances."""

import json
from pathlib import Path

import pytest

REFERENCE = json.loads(Path(__file__).with_name("reference.json").read_text())


def check_fit(fit, expected, evidence_tolerance=0.01):
    """Assert that `fit` matches `expected`, in which a list is a [mean, std] and a number is an attribute."""
    for name, value in expected.items():
        if name == "n":
            assert len(fit.catalogue) == value
        elif name == "log_evidence":
            assert fit.log_evidence == pytest.approx(value, abs=evidence_tolerance)
        elif isinstance(value, list):
            assert fit.mean[name] == pytest.approx(value[0], abs=0.1 * value[1]), name
            assert fit.std[name] == pytest.approx(value[1], rel=0.1), name
        else:
            assert getattr(fit, name) == pytest.approx(value, abs=0.0005)
    assert fit.ess >= 2000


def check_pairs(result, expected):
    """Assert that the consistency `result` has the `expected` ln R and approximate p for each pair "a/b"."""
    rows = {frozenset([row["survey_a"], row["survey_b"]]): row for row in result.table}
    for pair, values in expected.items():
        row = rows[frozenset(pair.split("/"))]
        min_survey_size = min(result.catalogue.sizes[survey] for survey in pair.split("/"))
        assert row["log_r"] == pytest.approx(values["log_r"], abs=0.02 if min_survey_size >= 30 else 0.05), (
            pair
        )
        if p_approx := values.get("p_approx"):
            assert (
                p_approx / 2 < row["p"] < 2 * p_approx if p_approx < 0.05 else abs(row["p"] - p_approx) < 0.05
            ), pair
