import gzip
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from astropy.table import Table

import snutils as sn
from snutils.catalogue.core import COLUMNS
from snutils.catalogue.io import limits
from snutils.catalogue.io.jla import PATH as JLA_PATH

pytestmark = pytest.mark.filterwarnings("ignore::snutils.CatalogueWarning")


@pytest.fixture(scope="module")
def mock(jla):
    part = jla[::8].replace(name=[f"00{i}" for i in range(93)])
    return sn.simulate(part, sn.Truth(sigma_int=0.1))


@pytest.fixture
def frame(mock):
    frame = mock.to_table()[COLUMNS].to_pandas()
    frame.attrs.clear()
    return frame


@pytest.fixture
def load_text(tmp_path):
    def load(text, name="table.csv", **options):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return sn.load(tmp_path / name, **options)

    return load


def assert_same(actual, expected, columns=COLUMNS):
    for column in columns:
        if expected[column].dtype.kind == "U":
            np.testing.assert_array_equal(actual[column], expected[column])
        else:
            np.testing.assert_allclose(actual[column], expected[column], rtol=1e-12, err_msg=column)


def format_csv(frame, **options):
    return frame.to_csv(**{"index": False} | options)


FORMATTERS = {
    "tabs": lambda table: format_csv(table, sep="\t"),
    "spaces": lambda table: format_csv(table, sep=" "),
    "aligned": lambda table: table.map(str).to_string(index=False),
    "semicolons and decimal commas": lambda table: format_csv(table, sep=";", decimal=","),
    "capitals": lambda table: format_csv(table.rename(columns=str.upper)),
    "units": lambda table: format_csv(
        table.rename(columns={"mb": "m_B (mag)", "mb_err": "e_mB [mag]", "c": "Colour"})
    ),
    "CRLF and BOM": lambda table: "\ufeff" + format_csv(table, lineterminator="\r\n"),
    "CR": lambda table: format_csv(table, lineterminator="\r"),
    "blank rows": lambda table: format_csv(table).replace("\n003", "\n\n" + "," * 14 + "\n003"),
    "title": lambda table: "Table 2, with z and mb\n\n" + format_csv(table),
    "comments": lambda table: "# made by hand\n# " + format_csv(table).replace("\n005", "\n# more\n005"),
    "index": lambda table: format_csv(table, index=True),
    "padding": lambda table: format_csv(table).replace(",", " , "),
    "trailing separator": lambda table: format_csv(table).replace("\n", ",\n"),
    "typeset minus": lambda table: format_csv(table).replace(",-", ",\N{MINUS SIGN}"),
}


@pytest.mark.parametrize("variant", FORMATTERS)
def test_text_variants_load_same_catalogue(load_text, frame, mock, variant):
    cat = load_text(FORMATTERS[variant](frame))
    assert_same(cat, mock)
    assert not cat.notes


def test_tables_and_dataframes_load_same_catalogue(tmp_path, frame, mock):
    Table.from_pandas(frame).write(tmp_path / "astropy.fits")
    Table.from_pandas(frame).write(tmp_path / "astropy.ecsv")
    for source in frame, frame.set_index("name"), Table.from_pandas(frame), *tmp_path.iterdir():
        assert_same(sn.load(source), mock)


def format_fitres(frame):
    x0 = 10 ** (0.4 * (10.635 - frame["mb"]))
    table = frame.rename(columns={"name": "CID", "z": "zHD", "z_hel": "zHEL", "z_err": "zHDERR", "mb": "mB"})
    table["IDSURVEY"] = table.pop("survey").map({"SNLS": 4, "SDSS": 1, "HST": 100, "low-z": 777})
    table["zCMB"], table["x0"] = frame["z"] + 0.001, x0
    table["COV_x1_x0"], table["COV_c_x0"] = (
        -0.4 * np.log(10) * x0 * table.pop(f"cov_mb_{k}") for k in ("x1", "c")
    )
    table.insert(0, "VARNAMES:", "SN:")
    return "NVAR: 17\n" + format_csv(table, sep=" ").replace("\n", "\n# cuts\nNSN: 93\n\n", 1)


def test_fitres_loads_plain_and_gzipped(load_text, frame, mock):
    expected = mock.replace(survey=np.where(mock["survey"] == "low-z", "777", mock["survey"]))
    assert_same(load_text(format_fitres(frame), "a.FITRES"), expected)
    assert_same(load_text(gzip.compress(format_fitres(frame).encode()), "a.FITRES.gz"), expected)


def test_cosmomc_dataset_loads_stretch(load_text, tmp_path, frame, mock):
    column_names = {
        "name": "#name",
        "z": "zcmb",
        "z_err": "dz",
        "mb_err": "dmb",
        "x1": "s",
        "x1_err": "ds",
        "survey": "set",
    }
    table = frame.assign(x1=1 + frame["x1"] / 10, x1_err=frame["x1_err"] / 10, z_err=0.0003)
    table[["cov_mb_x1", "cov_x1_c"]] /= 10
    (tmp_path / "rows.txt").write_text(format_csv(table.rename(columns=column_names), sep=" "))
    cat = load_text("data_file = data/rows.txt\npecz = 0.0004 # 120 km/s\n", "mine.dataset")
    assert cat.stretch and cat["z_err"] == pytest.approx(0.0005)
    assert sn.fit_chi2(cat).mean["alpha"] == pytest.approx(10 * sn.fit_chi2(mock).mean["alpha"], rel=0.005)


def test_columns_and_survey_options_select_columns(load_text, frame, mock):
    text = format_csv(
        frame.rename(columns={"mb": "peak"}).assign(host=np.where(frame["host_mass"] > 10, "big", "small"))
    )
    with pytest.raises(sn.CatalogueError, match="no column for mb.*peak.*columns="):
        load_text(text)
    cat = load_text(text, columns={"mb": "peak"}, survey="host")
    assert_same(cat, mock, ["mb"])
    assert cat.sizes["big"] == (mock["host_mass"] > 10).sum()


def test_table_without_survey_can_be_fitted(load_text, frame, mock):
    assert sn.fit_chi2(load_text(format_csv(frame.drop(columns="survey")))).mean == sn.fit_chi2(mock).mean


JLA_EDITS = {
    "as it is": lambda table: table,
    "rounded and shuffled": lambda table: table.round({"dmb": 3, "tmax": 0}).sample(frac=1, random_state=0),
    "capitals, no set": lambda table: table.assign(**{"#name": table["#name"].str.upper()}).drop(
        columns="set"
    ),
    "no names": lambda table: table.drop(columns="#name"),
    "one survey": lambda table: table[table["set"] == 4],
}


@pytest.mark.parametrize("variant", JLA_EDITS)
def test_jla_is_recognised(load_text, jla, variant):
    table = JLA_EDITS[variant](pd.read_csv(JLA_PATH, sep=" "))
    cat = load_text(format_csv(table))
    assert_same(cat, jla[table.index.to_numpy()], ["survey", "mb_err", "z_err"])
    assert "Recognised as JLA" in cat.notes[0]


def test_scatter_is_removed_only_on_request(frame, mock):
    padded = frame.assign(mb_err=np.hypot(frame["mb_err"], np.where(frame["survey"] == "SDSS", 0.1, 0)))
    np.testing.assert_array_equal(sn.load(padded)["mb_err"], padded["mb_err"])
    assert_same(sn.load(padded, included_scatter={"SDSS": 0.1}), mock)
    with pytest.raises(sn.CatalogueError, match="below included_scatter"):
        sn.load(padded, included_scatter=0.1)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda table: format_csv(table.assign(mb_err=table["mb_err"] ** 2)), "variance"),
        (lambda table: format_csv(table.assign(x1=1 + table["x1"] / 10)), "stretch"),
        (lambda table: format_csv(table.rename(columns={"x1": "s"})), "stretch varies"),
        (lambda table: format_csv(table.assign(cov_mb_c=0.5)), "covariances are too large"),
        (lambda table: format_csv(table.assign(z_err=300)), "km/s"),
        (
            lambda table: format_csv(table.assign(x1=table["x1"].mask(table.index == 4, -999))),
            "x1 is missing.*004",
        ),
        (
            lambda table: format_csv(
                table.assign(mb=table["mb"].astype(object).mask(table.index == 4, "22.1?"))
            ),
            r"'22.1\?' in row 5",
        ),
        (
            lambda table: format_csv(table.assign(Color=0.1, colour=0.2).rename(columns={"c": "color"})),
            "could be c",
        ),
        (lambda table: format_csv(table, sep=" ").replace("low-z", "low z"), "more values"),
        (
            lambda table: format_csv(table.assign(c=table["c"].mask(table.index == 4)), sep=" "),
            "row 5.*fewer values",
        ),
        (lambda table: format_csv(table, header=False), "no header"),
        (lambda table: format_csv(table[:0]), "no rows"),
        (lambda table: "", "no header"),
        (lambda table: format_csv(table).replace("SNLS", "é").encode("cp1252"), "UTF-8"),
        (lambda table: format_csv(table).encode("utf-16"), "UTF-8"),
    ],
)
def test_ambiguous_input_is_rejected(load_text, frame, change, message):
    with pytest.raises(sn.CatalogueError, match=message):
        load_text(change(frame))


def test_one_warning_lists_all_changes(frame):
    table = pd.concat([frame, frame[5:6].assign(mb_err=0.5, survey="other")], ignore_index=True)
    table.loc[1, "c"], table.loc[2, "cov_mb_c"], table["z_err"] = -9, 0.1, 1e-5
    with pytest.warns(sn.CatalogueWarning) as caught:
        cat = sn.load(table, drop_invalid=True)
    assert len(caught) == 1 and len(cat) == 92 and "other" not in cat.surveys
    for phrase in "-999) for 001", "positive definite: 002", "005 (other)", "300 km/s":
        assert phrase in str(caught[0].message) and phrase in " ".join(cat.notes)
    assert np.linalg.eigvalsh(cat.error_matrices).min() > 0


def test_size_limits_are_enforced(load_text, frame, monkeypatch, tmp_path):
    with pytest.raises(sn.CatalogueError, match="limit is 200 surveys"):
        sn.load(pd.concat([frame] * 3).assign(survey=range(279)))
    with (tmp_path / "huge.csv").open("wb") as file:
        file.truncate(limits.MAX_BYTES + 1)
    with pytest.raises(sn.CatalogueError, match="2 GB"):
        sn.load(tmp_path / "huge.csv")
    with pytest.raises(sn.CatalogueError, match="1,000,000 rows"):
        load_text("z,mb,mb_err,x1,x1_err,c,c_err\n" + "1,2,3,4,5,6,7\n" * 1_000_001)
    monkeypatch.setattr(limits, "MAX_BYTES", 1000)
    with pytest.raises(sn.CatalogueError, match="2 GB"):
        load_text(gzip.compress(b" " * 2000), "small.csv.gz")


@pytest.mark.download
@pytest.mark.parametrize(
    ("release", "size", "surveys"),
    [
        ("union2", 418, {"ESSENCE": 74, "HST": 41, "SNLS": 72, "SDSS": 131, "CfA": 100}),
        ("union2.1", 580, {"Hamuy 96": 18, "HST cluster": 14}),
        ("snls3", 472, {"SNLS": 242, "low-z": 123, "HST": 14, "SDSS": 93}),
        ("pantheon", 1048, {"SDSS": 335, "PS1MD": 279}),
    ],
)
def test_release_has_expected_sizes(release, size, surveys):
    cat = sn.load(release)
    assert len(cat) == size and surveys.items() <= cat.sizes.items() and cat.stretch == (release == "snls3")
    assert not sn.fit_chi2(cat).notes


@pytest.mark.skipif("SNUTILS_DATA" not in os.environ, reason="needs the sample files in SNUTILS_DATA")
def test_sample_files_load_or_are_rejected(jla):
    def load_sample(file):
        return sn.load(Path(os.environ["SNUTILS_DATA"], file))

    assert_same(load_sample("user_files/jla_lcparams_commas.txt"), jla)
    csp, simulated = load_sample("user_files/CSP_lcparams.dat"), load_sample("user_files/SIM_0001.FITRES.gz")
    assert len(csp) == 1370 and (csp["z_hel"] == csp["z"]).all()
    assert (len(simulated), len(simulated.surveys)) == (3235, 13)
    assert len(load_sample("foundation/Foundation_DR1.FITRES.TEXT")) == 180
    assert "Mended 2 " in " ".join(load_sample("pantheon/Ancillary_G10.FITRES").notes)
    with pytest.raises(sn.CatalogueError, match="no column for mb"):
        load_sample("user_files/Gupta11_table2.tsv")
    with pytest.raises(sn.CatalogueError, match="no plausible error"):
        load_sample("user_files/collected_lc_fit_results.csv")
