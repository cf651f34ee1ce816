"""BAO files in Cobaya's format, which go through the shared text reader."""

import pytest

import snutils as sn

VALUES = "0.51 13.59 DM_over_rs\n0.51 21.86 DH_over_rs\n"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (VALUES + "0.7 DM_over_rs\n", "row 3 .*fewer values"),
        (VALUES + "0.7 17.3 0.2 DM_over_rs\n", "row 3 .*more values"),
        (VALUES.replace("21.86", "n/a"), "text where a number should be"),
        ("0.51 13.59 1\n0.51 21.86 2\n", "one of DM_over_rs"),
        ("# z value quantity\n", "no row that starts with a number"),
        ("# café\n" + VALUES, "not UTF-8"),
    ],
)
def test_malformed_bao_file_is_rejected(tmp_path, content, message):
    (tmp_path / "bao_mean.txt").write_text(content, encoding="cp1252")
    (tmp_path / "bao_cov.txt").write_text("0.03 -0.03\n-0.03 0.18\n")
    with pytest.raises(sn.CatalogueError, match=message):
        sn.load_probe(tmp_path / "bao_mean.txt")
