import numpy as np
import pytest

import snutils as sn


def test_jla_has_published_survey_sizes(jla):
    assert jla.sizes == {"SNLS": 239, "HST": 9, "SDSS": 374, "low-z": 118}
    assert not jla.standardised and not jla.notes


def test_jla_errors_exclude_added_scatter(jla):
    # 03D1au, from SNLS, is published with z = 0.503084 and dmb = 0.088031.
    added = 0.080**2 + (0.055 * 0.503084) ** 2 + (5 / np.log(10) * 150 / 299792.458 / 0.503084) ** 2
    assert jla["mb_err"][0] == pytest.approx(np.sqrt(0.088031**2 - added))
    assert np.linalg.eigvalsh(jla.error_matrices).min() > 0


def test_catalogue_supports_subsets_and_table_round_trip(jla):
    assert jla.select("SNLS", "SDSS").surveys == ["SNLS", "SDSS"]
    assert len(jla[jla["z"] > 0.02]) == np.count_nonzero(jla["z"] > 0.02) < len(jla)
    reloaded = sn.load(jla.to_table())
    assert reloaded.columns == jla.columns
    for column in jla.columns:
        np.testing.assert_array_equal(reloaded[column], jla[column])


def test_columns_are_read_only(jla):
    with pytest.raises(ValueError, match="read-only"):
        jla["mb"][0] = 0
    jla.to_table()["mb"][0] = 0
    assert jla["mb"][0] > 20


def test_peculiar_velocity_is_added_only_if_missing(jla):
    table = jla.to_table()
    del table["z_err"]
    with pytest.warns(sn.CatalogueWarning, match="300 km/s"):
        np.testing.assert_allclose(sn.load(table)["z_err"], 300 / 299792.458)
    np.testing.assert_allclose(sn.load(table, peculiar_velocity=200)["z_err"], 200 / 299792.458)


@pytest.mark.parametrize(
    ("column", "value", "message"),
    [
        ("mb", np.nan, "NaN"),
        ("z", 0, "not positive"),
        ("z", -0.1, "not positive"),
        ("c_err", -0.01, "negative"),
    ],
)
def test_invalid_value_error_names_column_and_row(jla, column, value, message):
    table = jla.to_table()
    table[column][2] = value
    with pytest.raises(sn.CatalogueError, match=f"{column} .*{message}.*03D1ax"):
        sn.load(table)


def test_missing_column_survey_or_release_is_named_in_error(jla):
    with pytest.raises(sn.CatalogueError, match="x1_err"):
        sn.load(jla.to_table()["z", "mb", "mb_err", "x1", "c", "c_err"])
    with pytest.raises(sn.CatalogueError, match="no survey 'DES'.*SNLS"):
        jla.select("DES")
    with pytest.raises(sn.CatalogueError, match="jal"):
        sn.load("jal")
