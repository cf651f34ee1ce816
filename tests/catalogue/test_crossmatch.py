"""Identification of the rows that belong to one supernova."""

import numpy as np
import pytest

import snutils as sn
from snutils.catalogue.crossmatch import label_supernovae
from snutils.catalogue.io.builder import CatalogueBuilder
from snutils.catalogue.io.validate import remove_duplicates

EVENT = {"RA": [150.0, 150.0], "DEC": [2.0, 2.0], "PKMJD": [55000.0, 55001.0]}
ARCSECOND = 1 / 3600


def build_two_rows(**columns):
    defaults = {"name": ["one", "two"], "survey": ["A", "B"], "z": [0.05, 0.05], "mb_err": [0.05, 0.04]}
    return {key: np.array(values) for key, values in (defaults | columns).items()}


def is_one_supernova(**columns):
    return len(set(label_supernovae(build_two_rows(**columns)))) == 1


@pytest.mark.parametrize("other", ["2011FE", "SN2011fe", "sn 2011 fe", "AT2011fe", "AT_2011fe", "SN-2011fe"])
def test_names_match_up_to_case_spacing_and_prefix(other):
    assert is_one_supernova(name=["2011fe", other], z=[0.05, 0.059])
    assert not is_one_supernova(name=["2011fe", other], z=[0.05, 0.061])


@pytest.mark.parametrize("names", [["2011fe", "2011ff"], ["1-23", "12-3"], ["007", "7"], ["row 1", "row 1"]])
def test_different_names_do_not_match(names):
    assert not is_one_supernova(name=names, z=[0.05, 0.051])


@pytest.mark.parametrize(
    "columns",
    [
        EVENT,
        EVENT | {"z": [0.05, 0.08]},
        EVENT | {"DEC": [2, 2 + 4 * ARCSECOND]},
        EVENT | {"RA": [-10.0, 350.0]},
        EVENT | {"RA": [359.9999, 0.0001]},
        EVENT | {"RA": ["10:00:00.0", "150.0"], "DEC": ["-00:30:00", "-0.5"]},
        EVENT | {"PKMJD": [55000, 2455001.5]},
        EVENT | {"PKMJD": [55000, 55008], "z": [1.3, 1.3]},
        EVENT | {"PKMJD": [55000, np.nan], "tmax": [np.nan, 55000]},
        {"ra (deg)": [150, 150], "Decl": [2, 2], "T0": [55000, 55000]},
    ],
)
def test_equal_position_and_date_match(columns):
    assert is_one_supernova(**columns)


@pytest.mark.parametrize(
    "columns",
    [
        EVENT | {"PKMJD": [55000, 55008]},
        EVENT | {"DEC": [2, 2 + 6 * ARCSECOND]},
        EVENT | {"DEC": [2, 2 + 3 * ARCSECOND], "z": [0.38, 0.63]},
        EVENT | {"SIM_x1": [0.1, 0.2]},
        *(EVENT | {"RA": [code] * 2, "DEC": [code] * 2} for code in (0, -9, -99, -999, 99, np.nan)),
        *(EVENT | {"PKMJD": [code] * 2} for code in (0, -9, -999, 9999, 2005.3)),
        {"HOST_RA": [150, 150], "HOST_DEC": [2, 2], "PKMJD": [55000, 55000]},
    ],
)
def test_siblings_neighbours_and_placeholders_do_not_match(columns):
    assert not is_one_supernova(**columns)


def test_shared_field_centre_is_ignored():
    columns = {key: np.repeat(values[0], 6) for key, values in build_two_rows(**EVENT).items()}
    columns |= {"name": np.array(list("abcdef")), "z": np.linspace(0.1, 0.6, 6)}
    assert len(set(label_supernovae(columns))) == 6


def test_simulated_names_match_only_within_survey_and_run():
    simulated = {"name": ["1", "1"], "SIM_ZCMB": [0.05, 0.05]}
    assert not is_one_supernova(**simulated)
    assert is_one_supernova(**simulated, survey=["A", "A"])
    assert not is_one_supernova(**simulated | {"SIM_ZCMB": [0.05, 0.051]}, survey=["A", "A"])


def test_remove_duplicates_keeps_smaller_error_and_names_both_rows():
    builder = CatalogueBuilder("mine", build_two_rows(**EVENT))
    remove_duplicates(builder)
    assert list(builder["name"]) == ["two"]
    assert "one (A) for two (B)" in builder.notes[0]


@pytest.mark.download
@pytest.mark.usefixtures("cached_matrix_files")
@pytest.mark.filterwarnings("ignore::snutils.CatalogueWarning")
def test_pantheon_plus_has_eight_supernovae_under_two_names():
    cat = sn.load("pantheon+")
    labels = label_supernovae({column: cat[column] for column in cat.columns})
    assert len(set(cat["name"])) - len(set(labels)) == 8
    assert set(cat["name"][labels == labels[cat["name"] == "7876"]]) == {"7876", "2005ir"}
