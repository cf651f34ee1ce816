"""Tables that hold both light-curve fits and distances, or only a flux amplitude."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from reference import REFERENCE, check_fit

import snutils as sn
from snutils.catalogue.io.load import get_input_files

pytestmark = pytest.mark.filterwarnings("ignore::snutils.CatalogueWarning")


@pytest.fixture(scope="module")
def mixed_table(jla):
    """A mock with SNANA's column names, whose first five rows are likely not of type Ia."""
    mock = sn.simulate(jla[::8], sn.Truth(sigma_int=0.1))
    column_names = {
        "CID": "name",
        "zHD": "z",
        "mB": "mb",
        "mBERR": "mb_err",
        "x1ERR": "x1_err",
        "cERR": "c_err",
    }
    table = pd.DataFrame({column_name: mock[column] for column_name, column in column_names.items()})
    is_ia = np.arange(len(mock)) >= 5
    return table.assign(
        x1=mock["x1"], c=mock["c"], MU=sn.distance_modulus(mock["z"]), MUERR=0.2, PROBCC_BEAMS=1.0 - is_ia
    )


def test_salt2mu_output_loads_as_fits_without_non_ia(mixed_table):
    cat = sn.load(mixed_table)
    np.testing.assert_array_equal(cat["mb"], mixed_table["mB"][5:])
    assert "Read as light-curve fits" in " ".join(cat.notes) and "Dropped 5" in " ".join(cat.notes)
    distances = sn.load(mixed_table, raw=False)
    np.testing.assert_allclose(distances["mb"], mixed_table["MU"] - 19.3)


@pytest.mark.parametrize("column_name", ["MUERR_FINAL", "MUERR_RENORM"])
def test_des_layout_loads_as_distances_with_final_errors(mixed_table, column_name):
    table = mixed_table.assign(**{column_name: 0.3})
    cat = sn.load(table)
    assert cat.standardised and cat["mb_err"] == pytest.approx(0.3) and "Read as distances" in cat.notes[0]
    np.testing.assert_array_equal(sn.load(table, raw=True)["mb"], mixed_table["mB"][5:])


def test_plot_errors_require_covariance(mixed_table):
    table = mixed_table.drop(columns=["MU", "MUERR"]).assign(
        m_b_corr=mixed_table["MU"] - 19.3, m_b_corr_err_DIAG=0.2
    )
    table.loc[7, "zHD"] = 0.005
    with pytest.raises(sn.CatalogueError, match="for plots only.*covariance="):
        sn.load(table)
    cat = sn.load(table, covariance=0.02 * np.eye(len(table)))
    assert len(cat) == len(table) - 1 and cat["z"].min() > 0.01


def test_raw_requires_light_curve_fits(mixed_table):
    with pytest.raises(sn.CatalogueError, match="raw=True asks for light-curve fits"):
        sn.load(mixed_table[["zHD", "MU", "MUERR"]], raw=True)


def test_mb_is_derived_from_x0(mixed_table):
    x0 = 10 ** (0.4 * (10.635 - mixed_table["mB"]))
    table = mixed_table.drop(columns=["mB", "mBERR", "MU", "MUERR", "PROBCC_BEAMS"]).assign(
        x0=x0, x0_err=0.03 * x0, cov_x0_c=-1e-4 * x0
    )
    cat = sn.load(table.rename(columns={"CID": "ztfname", "zHD": "redshift"}))
    np.testing.assert_allclose(cat["mb"], mixed_table["mB"])
    assert cat["mb_err"] == pytest.approx(0.0326, abs=1e-4) and cat["cov_mb_c"] == pytest.approx(
        1.0857e-4, rel=1e-4
    )
    assert "10.635" in cat.notes[0] and list(cat["name"]) == list(mixed_table["CID"])


def test_unused_alias_columns_are_kept(mixed_table):
    cat = sn.load(
        mixed_table.assign(
            name="x" + mixed_table["CID"], survey="A", sample=["007"] * len(mixed_table), s=1.5
        )
    )
    assert cat["sample"][0] == "007" and cat["s"][0] == 1.5 and "CID" in cat and "MU" in cat


@pytest.mark.download
@pytest.mark.usefixtures("cached_matrix_files")
@pytest.mark.parametrize("release", ["pantheon+", "des-dovekie", "union3"])
def test_release_is_equal_by_name_path_and_dataset(release, tmp_path):
    table, matrix = (path.absolute() for path in get_input_files(release)[:2])
    (tmp_path / "config.dataset").write_text(f"data_file = {table}\nmag_covmat_file = {matrix}\n")
    by_name = sn.load(release)
    expected = by_name.covariance
    for cat in sn.load(table, covariance=matrix), sn.load(tmp_path / "config.dataset"):
        np.testing.assert_array_equal(cat["mb"], by_name["mb"])
        np.testing.assert_array_equal(cat["z_err"], by_name["z_err"])
        assert np.allclose(cat.covariance, expected, rtol=1e-7, atol=0)


@pytest.mark.download
def test_union3_gives_published_matter_density():
    check_fit(sn.fit_chi2(sn.load("union3")), {"n": 22, "Om": [0.358, 0.027]})


@pytest.mark.download
@pytest.mark.usefixtures("cached_matrix_files")
def test_dovekie_metadata_matches_release():
    distances, matrix, metadata = get_input_files("des-dovekie")
    cat = sn.load(metadata)
    assert len(cat) == REFERENCE["des-dovekie"]["n"]
    assert sn.fit_chi2(cat).mean["Om"] == pytest.approx(sn.fit_chi2(sn.load(distances)).mean["Om"], abs=1e-4)
    assert set(sn.load(metadata, raw=True)["name"]) == set(sn.load("des-dovekie", raw=True)["name"])
    with pytest.raises(sn.CatalogueError, match="another order"):
        sn.load(metadata, covariance=matrix)


@pytest.mark.skipif("SNUTILS_DATA" not in os.environ, reason="needs the sample files in SNUTILS_DATA")
def test_des_2024_table_gives_expected_fit():
    path = Path(os.environ["SNUTILS_DATA"], "des_sn5yr/DES-SN5YR_HD+MetaData.csv")
    cat = sn.load(path)
    assert sn.fit_chi2(cat).mean["Om"] == pytest.approx(0.363, abs=0.002)
    assert sn.consistency(cat, 500).p_adjusted > 0.05
    assert "rounded to zero" in " ".join(sn.load(path, raw=True).notes)


@pytest.mark.parametrize(("column_name", "offset"), [("m_b_corr", -19.3), ("MU_SH0ES", 0)])
def test_pantheon_plus_without_errors_gets_release_cut(column_name, offset):
    z = np.geomspace(0.005, 1, 20)
    table = pd.DataFrame({"zHD": z, column_name: sn.distance_modulus(z) + offset})
    cat = sn.load(table, covariance=0.02 * np.eye(20))
    np.testing.assert_array_equal(cat["z"], z[z > 0.01])
    with pytest.raises(sn.CatalogueError, match="covariance="):
        sn.load(table)


def test_salt2mu_bins_load_as_distances(tmp_path):
    path = tmp_path / "bins.M0DIF"
    path.write_text(
        "VARNAMES: ROW zMIN zMAX z MUDIF MUDIFERR MUREF NFIT\n"
        "ROW: 1 0.05 0.15 0.1 0.01 0.02 38.31 40\n"
        "ROW: 2 0.15 0.25 0.2 0.00 999.0 39.96 0\n"
        "ROW: 3 0.25 0.35 0.3 -0.03 0.04 40.96 25\n"
    )
    cat = sn.load(path, drop_invalid=True)
    np.testing.assert_allclose(cat["mb"], [19.02, 21.63])
    np.testing.assert_allclose(cat["mb_err"], [0.02, 0.04])


def test_native_columns_keep_published_errors_and_narrow_x1(jla):
    published = sn.load("jla", included_scatter=0)
    for cat in (published, jla[np.abs(jla["x1"]) < 0.2]):
        reloaded = sn.load(pd.DataFrame({column: cat[column] for column in cat.columns}))
        for column in ("mb_err", "z_err", "x1"):
            np.testing.assert_array_equal(reloaded[column], cat[column])


def test_jla_loads_with_vizier_column_names(jla):
    column_names = {
        "Name": "name", "zcmb": "z", "mb": "mb", "e_mb": "mb_err", "x1": "x1", "e_x1": "x1_err", "c": "c",
        "e_c": "c_err", "logMst": "host_mass", "cov(mb,s)": "cov_mb_x1", "cov(mb,c)": "cov_mb_c",
        "cov(s,c)": "cov_x1_c",
    }  # fmt: skip
    cat = sn.load(pd.DataFrame({column_name: jla[column] for column_name, column in column_names.items()}))
    for column in column_names.values():
        np.testing.assert_array_equal(cat[column], jla[column])
