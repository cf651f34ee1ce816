import gzip
import io
import json
import sys

import numpy as np
import pandas as pd
import pytest
from astropy.io.votable import from_table
from astropy.table import Table

import snutils as sn
from snutils.catalogue.io.files import FORMATS, read_file

pytestmark = pytest.mark.filterwarnings("ignore::snutils.CatalogueWarning")


@pytest.fixture(scope="module")
def frame(jla):
    columns = ["name", "survey", "z", "mb", "mb_err", "x1", "x1_err", "c", "c_err", "host_mass"]
    part = jla[::31]
    return pd.DataFrame({column: part[column] for column in columns}).round(3)


@pytest.fixture
def save_file(tmp_path):
    def save(content):
        path = tmp_path / "table.txt"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return save


def assert_loads_as(path, frame):
    cat = sn.load(path)
    for column in frame:
        np.testing.assert_array_equal(cat[column], frame[column], err_msg=column)


def format_csv(frame, **options):
    return frame.to_csv(**{"index": False} | options)


def format_with_astropy(frame, kind):
    file = io.BytesIO() if kind == "votable" else io.StringIO()
    Table.from_pandas(frame).write(file, format=kind)
    return file.getvalue()


def format_vizier(frame, separator="\t"):
    header, rows = format_csv(frame.map(lambda value: f"{value:>8}"), sep=separator).split("\n", 1)
    units = separator.join([" ", " ", " ", "mag", "mag", " ", " ", " ", " ", "[Msun]"])
    rule = separator.join(["--------"] * 10)
    columns = "".join(
        f"#Column\t{column_name}\t(F6.3)\tThe z, c or mb\t[ucd=meta.id]\n" for column_name in frame
    )
    other = "#Table\tJ_table1:\nname\tz\n \t \n---\t---\nsn1\t0.1\n\n"
    return f"#\n#RESOURCE=yCat\n{other}#Table\tJ_table2:\n{columns}\n{header}\n{units}\n{rule}\n{rows}\n"


def format_snana(frame, key):
    rows = "".join(f"{key} {row} # fitted\n" for row in format_csv(frame, sep=" ", header=False).splitlines())
    return f'# a "title\nNVAR: 10\nVARNAMES: {" ".join(frame)}\n{rows}# end of table\nEND:\n'


FORMATTERS = {
    "unnamed index": lambda table: format_csv(table, sep=" ", index=True),
    "unnamed index after a cut": lambda table: format_csv(
        table.set_axis(table.index * 3 + 5), sep=" ", index=True
    ),
    "unnamed index, aligned": lambda table: table.to_string(),
    "row numbers from R": lambda table: format_csv(
        table.set_axis(table.index + 1), sep="\t", index=True, index_label=False
    ),
    "names as an unnamed index": lambda table: format_csv(table.rename(columns={"name": ""})),
    "separators after the rows only": lambda table: (
        format_csv(table).replace("\n", ",\n").replace(",\n", "\n", 1)
    ),
    "a cell of two lines": lambda table: format_csv(table.assign(note="seen twice,\nby eye")),
    "a first cell of two lines": lambda table: format_csv(table.assign(note="a,\nb").iloc[:, ::-1]),
    "inches": lambda table: format_csv(table.assign(telescope="60in")).replace("60in", '60"'),
    "units under the header": lambda table: format_csv(table).replace(
        "\n", "\n,,,mag,mag,,,mag,mag,dex\n", 1
    ),
    "SNANA SN": lambda table: format_snana(table, "SN:"),
    "SNANA ROW": lambda table: format_snana(table, "ROW:"),
    "VOTable": lambda table: format_with_astropy(table, "votable"),
    "machine-readable": lambda table: format_with_astropy(table, "ascii.mrt"),
    "machine-readable with CR": lambda table: format_with_astropy(table, "ascii.mrt").replace("\n", "\r"),
    "deluxetable": lambda table: format_with_astropy(table, "ascii.aastex"),
    "tabular": lambda table: format_with_astropy(table, "ascii.latex"),
    "VizieR": format_vizier,
    "VizieR with bars": lambda table: format_vizier(table, "|"),
}


@pytest.mark.parametrize("format_name", FORMATTERS)
def test_each_format_loads_same_values(save_file, frame, format_name):
    assert_loads_as(save_file(FORMATTERS[format_name](frame)), frame)


def format_with_stray_quotes(frame, rows):
    return format_csv(frame.assign(note=np.where(frame.index.isin(rows), "DITTO", "ok"))).replace(
        "DITTO", '"'
    )


def remove_cell(text, separator):
    lines = text.split("\n")
    cells = lines[3].split(separator)
    lines[3] = separator.join(cells[:6] + cells[7:])
    return "\n".join(lines)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda table: format_with_stray_quotes(table, [2, 14]), "quote.*row 3 "),
        (lambda table: format_with_stray_quotes(table, [2, 3]), "quote.*row 3 "),
        (lambda table: format_with_stray_quotes(table, [2]), "quote"),
        (lambda table: format_with_stray_quotes(table, [23]), "quote"),
        (lambda table: remove_cell(format_csv(table), ","), "row 3 .*fewer"),
        (lambda table: remove_cell(format_csv(table, sep="\t"), "\t"), "row 3 .*fewer"),
        (lambda table: remove_cell(format_csv(table).replace("\n", ",\n"), ","), "row 3 .*fewer"),
        (lambda table: format_csv(table).replace("host_mass", "host_mass,ra"), "row 1 .*fewer"),
        (lambda table: format_csv(table.assign(ra=1.5), sep=" ").replace(" ra", ""), "row 1 .*more"),
        (
            lambda table: format_snana(table, "SN:") + format_snana(table.iloc[:, ::-1], "SN:"),
            "VARNAMES differ",
        ),
        (lambda table: format_with_astropy(table, "votable")[:1500], "damaged VOTable"),
        (lambda table: '<VOTABLE><FITS><STREAM href="rows.fits"/></FITS></VOTABLE>', "only links"),
    ],
)
def test_malformed_file_is_rejected(save_file, frame, change, message):
    with pytest.raises(sn.CatalogueError, match=message):
        sn.load(save_file(change(frame)))


def test_lcparams_may_omit_last_column(save_file):
    header = "#name zcmb zhel dz mb dmb x1 dx1 color dcolor 3rdvar d3rdvar cov_m_s cov_m_c cov_s_c set ra dec"
    rows = [f"s{i} 0.{i} 0.{i} 0 2{i}.5 0.1" + " 0" * 12 + "\n" for i in range(1, 5)]
    table = read_file(save_file(f"{header} biascor\n" + "".join(rows)), {})
    assert list(table.columns) == header[1:].split()
    assert list(table["mb"]) == [21.5, 22.5, 23.5, 24.5]
    rows[0] = rows[0].replace("\n", " 0\n")
    with pytest.raises(sn.CatalogueError, match="row 2 .*fewer"):
        read_file(save_file(f"{header} biascor\n" + "".join(rows)), {})


def test_extra_columns_keep_their_dtype(save_file, frame):
    extra = {"tile": "007", "count": 7, "good": True, "small": 1e-5}
    cat = sn.load(save_file(format_csv(frame.assign(**extra))))
    for column, value in extra.items():
        assert cat[column][0] == value
        assert cat[column].dtype.kind == np.array(value).dtype.kind


DELUXETABLE = r"""
\begin{deluxetable*}{lccccc}[t]
\tablecaption{Fits of $z$ \& $m_B$ \label{tab:fits}}
\tablehead{
  \colhead{} & \colhead{} & \multicolumn{3}{c}{SALT2} & \colhead{} \\ \cline{3-5}
  \colhead{SN} & \colhead{$z_{\rm CMB}$\tablenotemark{a}} & \colhead{$m_B$} &
  \colhead{$x_1$} & \colhead{$c$} & \colhead{$\mu$} \\
  \colhead{} & \colhead{} & \colhead{(mag)} & \colhead{} & \colhead{} & \colhead{(mag)}}
\startdata
\cutinhead{Nearby}
2004ef\tablenotemark{b} & 0.031 & $16.85 \pm 0.03$ & $-$1.25(0.10) & 0.120(025) & \nodata \\ % a comment
% 2004eo & 0.015 & 15.07 \pm 0.03 & 1.0(0.1) & 0.1(0.1) & 34.0 \\
2005M & 0.022 & 15.90 $\pm$ 0.04 & \phs1.30(0.20) & $-0.010(30)$ & 35.1
\enddata
\tablenotetext{a}{Errors are 0.001 \& less.}
\end{deluxetable*}
"""
TABULAR = r"""
\begin{table}\caption{Fits}\centering
\begin{tabular}{@{}l|ccccc@{}}\toprule
SN & $z_\mathrm{CMB}$$^{a}$ & $m_{B}$ & $x_{1}$ & $c$ & $\mu$ \\
(1) & (2) & (3) & (4) & (5) & (6) \\ \midrule
\multicolumn{6}{c}{Nearby} \\
2004ef$^b$ & 0.031 & 16.85$\,\pm\,$0.03 & --1.25 (0.10) & 0.120 (25) & --- \\[2pt]
\textbf{2005M} & 0.022 & 15.90$\pm$0.04 & $1.30 \pm 0.20$ & $-$0.010 (30) & 35.1 \\ \bottomrule
\end{tabular}\end{table}
"""


@pytest.mark.parametrize("text", [DELUXETABLE, TABULAR], ids=["deluxetable", "tabular"])
def test_latex_table_loads_values_and_errors(save_file, text):
    expected = {"name": ["2004ef", "2005M"], "z": [0.031, 0.022], "mb": [16.85, 15.9], "mb_err": [0.03, 0.04]}
    expected |= {"x1": [-1.25, 1.3], "x1_err": [0.1, 0.2], "c": [0.12, -0.01], "c_err": [0.025, 0.03]}
    assert_loads_as(save_file(text), expected)
    np.testing.assert_array_equal(read_file(save_file(text), {})["mu"], [np.nan, 35.1])


MACHINE_READABLE = """\
Title: Some supernovae
Authors: Someone A.
Table: Distances
================================================================================
Byte-by-byte Description of file: datafile1.txt
--------------------------------------------------------------------------------
   Bytes Format Units   Label  Explanations
--------------------------------------------------------------------------------
   1-  8 A8     ---     SN     Supernova identifier (1)
  10- 14 F5.3   ---     zCMB   Redshift in the frame of the
                                microwave background
  16- 20 F5.2   mag     mu     Distance modulus
  22- 25 F4.2   mag   e_mu     Uncertainty in mu
  27- 31 F5.2   [Msun]  Mass   ? Host mass
--------------------------------------------------------------------------------
Note (1): As the IAU names it.
--------------------------------------------------------------------------------
SN 2004a 0.031 35.61 0.15
SN 2005b 0.022 34.92 0.16 10.20
"""


def test_machine_readable_table_allows_blanks_and_notes(save_file):
    cat = sn.load(save_file(MACHINE_READABLE))
    assert list(cat["name"]) == ["SN 2004a", "SN 2005b"]
    np.testing.assert_array_equal(cat["mb_err"], [0.15, 0.16])
    np.testing.assert_array_equal(cat["Mass"], [np.nan, 10.2])


def test_gzipped_binary_votable_loads(tmp_path, frame):
    file = io.BytesIO()
    from_table(Table.from_pandas(frame)).to_xml(file, tabledata_format="binary2")
    (path := tmp_path / "table.vot.gz").write_bytes(gzip.compress(file.getvalue()))
    assert_loads_as(path, frame)


def test_parquet_loads_with_any_index(save_file, frame):
    pytest.importorskip("pyarrow")
    assert_loads_as(save_file(frame.to_parquet()), frame)
    assert_loads_as(save_file(frame.set_index("name").to_parquet()), frame)
    assert_loads_as(save_file(frame.set_index("name").rename_axis(None).to_parquet()), frame)


def test_parquet_without_pyarrow_names_the_package(save_file, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    with pytest.raises(sn.CatalogueError, match=r"pip install pyarrow"):
        sn.load(save_file(b"PAR1"))


def test_registered_format_is_loaded(save_file, frame, monkeypatch):
    def read_json(data, name, column_map):
        return pd.DataFrame(json.loads(data))

    monkeypatch.setitem(FORMATS, "JSON", (rb"\A\[", read_json))
    assert_loads_as(save_file(frame.to_json(orient="records")), frame)
    with pytest.raises(sn.CatalogueError, match="damaged JSON file"):
        sn.load(save_file("[{"))
