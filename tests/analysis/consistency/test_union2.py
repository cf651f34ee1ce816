"""UNION2 against the brute-force reference, with and without the covariances borrowed from JLA."""

import numpy as np
import pytest
from reference import REFERENCE, check_fit, check_pairs

import snutils as sn

pytestmark = [pytest.mark.download, pytest.mark.filterwarnings("ignore::snutils.CatalogueWarning")]

FITS = REFERENCE["union2"]["chi2_flat_lcdm"]


@pytest.fixture(scope="module")
def union2():
    return sn.load("union2")


def split_cfa(cat, jla):
    """Return `cat` with CfA divided into CfA-1, the supernovae that are also in `jla`, and CfA-2."""
    shared = {name.lower().removeprefix("sn") for name in jla.select("low-z")["name"]}
    labels = ["CfA-1" if name.lower() in shared else "CfA-2" for name in cat["name"]]
    return cat.replace(survey=np.where(cat["survey"] == "CfA", labels, cat["survey"]))


def test_survey_sizes_match_table_3_within_one_supernova(union2, jla):
    assert union2.sizes == {"ESSENCE": 74, "HST": 41, "SDSS": 131, "SNLS": 72, "CfA": 100}
    sizes = split_cfa(union2, jla).sizes
    assert (sizes["CfA-1"], sizes["CfA-2"]) == (51, 49)


def test_notes_state_that_correlations_are_from_jla(union2):
    assert any("correlations" in note and "JLA" in note for note in union2.notes)


@pytest.mark.parametrize("survey", FITS)
def test_fits_match_the_reference(union2, survey):
    check_fit(sn.fit_chi2(union2 if survey == "all" else union2.select(survey)), FITS[survey])


@pytest.mark.parametrize("halves", [False, True], ids=["surveys", "halves"])
@pytest.mark.parametrize("case", ["union2", "union2_no_covariances"])
def test_pairs_match_the_reference(union2, jla, choose_size, case, halves):
    cat = union2
    if case == "union2_no_covariances":
        cat = cat.replace(**dict.fromkeys(["cov_mb_x1", "cov_mb_c", "cov_x1_c"], np.zeros(len(cat))))
    truth = sn.Truth(**sn.fit_chi2(cat).best)
    if halves:
        cat = split_cfa(cat, jla).select("CfA-1", "CfA-2", "SNLS", "SDSS")
    expected = {pair: row for pair, row in REFERENCE[case]["pairs"].items() if ("CfA-" in pair) == halves}
    assert len(expected) == (4 if halves else 10)
    check_pairs(
        sn.consistency(
            cat, 10_000 if halves else choose_size(2000, 4000), truth=truth, method="chi2", progress=False
        ),
        expected,
    )


@pytest.mark.parametrize(
    "truth",
    [None, sn.Truth(Om=0.3, M0=-19.3, alpha=0.12, beta=2.6, sigma_int=0.106)],
    ids=["fitted", "karpenka"],
)
def test_pairs_flagged_by_karpenka_have_lowest_p(union2, truth):
    table = sn.consistency(union2, 4000, truth=truth, method="chi2", progress=False).table
    table.sort("p")
    lowest = ["/".join(sorted([row["survey_a"], row["survey_b"]])) for row in table[:4]]
    assert set(lowest) == {"CfA/SNLS", "HST/SNLS", "CfA/SDSS", "ESSENCE/SNLS"}
    assert lowest[0] == "CfA/SNLS" and 0.005 < table["p"][0] < 0.02
    assert table["p"][1] > 0.05
