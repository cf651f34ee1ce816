"""Reading of a paper's deluxetable, tabular or longtable.

astropy's LaTeX readers require one header line and plain numbers, which published tables seldom have.
"""

import re
from collections.abc import Mapping

import pandas as pd

from .columns import count_recognised_columns
from .text import decode_text, read_text

_GROUP = r"\{(?:[^{}]|\{(?:[^{}]|\{[^{}]*\})*\})*\}"
_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)"
_WITH_ERROR = re.compile(rf"({_NUMBER}) ?(?:± ?({_NUMBER})|\( ?({_NUMBER}) ?\))")

#: What is replaced in the whole table, in this order.
_LAYOUT = (
    (r"(?<!\\)%.*", ""),
    (r"\s+", " "),
    (r"\\\\\*?(?: ?\[[-\d.]+ ?[a-z]{2}\])?|\\(?:tabularnewline|cr|nl|startdata|enddata|tablehead)\b", "\n"),
    (rf"\\(?:begin|end)\{{[^}}]*\}}(?:\[\w*\])?(?: ?{_GROUP})*", "\n"),
    (rf"\\(?:cutinhead|sidehead|(?:table)?caption|tablecomments|tablerefs|tablenotetext)(?: ?{_GROUP})+", ""),
    (
        rf"\\(?:tablenotemark|footnote|tnote|label|phantom|[hv]space|noalign|cline|textsuperscript)\*?{_GROUP}",
        "",
    ),
    (r"\\cmidrule(?:\(\w*\))?\{[^}]*\}", ""),
    (r"\\(?:hline|tableline|toprule|midrule|bottomrule|endhead|endfirsthead|endfoot|endlastfoot)\b", ""),
)

#: What is replaced in each cell, in this order.
_MARKUP = (
    (r"\\(?:ph[nds]|d?colhead|(?:math|text)(?:rm|it|bf|sf|tt|cal)|text|mbox)(?![a-zA-Z])", ""),
    (r"\\(?:nodata|[lc]?dots|rm|it|bf|sc|cal|left|right|ensuremath)(?![a-zA-Z])", ""),
    (r"\\pm", "±"),
    (r"\\[,;:! ]|~", " "),
    (r"\^(?:\{ ?(?:[a-z](?:,[a-z])*|\\d?dagger|\\ast) ?\}|[a-z]\b|\\d?dagger|\\ast)", ""),
    (r'[${}\\"]', ""),
    (r"\s+", " "),
    (r"^ ?(?:--?|\N{MINUS SIGN}) ?(?=[\d.])", "-"),
    (r"^ ?-+ ?$", ""),
)


def read_latex(data: bytes, name: str, column_map: Mapping[str, str]) -> pd.DataFrame:
    r"""Return the LaTeX table in `data` with the most recognised columns.

    ``1.2 \pm 0.1`` or ``1.2(1)`` gives a value and its error.
    """
    text = decode_text(data, name)
    tables = [
        _split_rows(table) for table in re.split(r"\\end\{(?:\w*deluxetable|tabular|longtable)[^}]*\}", text)
    ]
    candidates = [(row, rows) for rows in tables for row in rows if not _has_numbers(row)]
    column_names = max(
        candidates, key=lambda pair: count_recognised_columns(pair[0], column_map), default=([], [])
    )[0]
    # A long table is often printed in parts, each with the same header.
    parts = [rows[rows.index(column_names) + 1 :] for rows in tables if column_names in rows]
    rows = [row for part in parts for row in part if _has_numbers(row)]
    paired = {i for row in rows for i, cell in enumerate(row) if _WITH_ERROR.fullmatch(cell)}
    lines = [[f"{cell}\t{cell}_err" if i in paired else cell for i, cell in enumerate(column_names)]]
    lines += [
        [_split_value_and_error(cell) if i in paired else cell for i, cell in enumerate(row)] for row in rows
    ]
    return read_text("\n".join("\t".join(line) for line in lines), column_map, name)


def _split_rows(table: str) -> list[list[str]]:
    for pattern, replacement in _LAYOUT:
        table = re.sub(pattern, replacement, table)
    # A cell over several columns is put in the last of them.
    table = re.sub(rf"\\multicolumn ?\{{(\d\d?)\}} ?{_GROUP}", lambda match: "&" * (int(match[1]) - 1), table)
    return [
        [_strip_markup(cell) for cell in re.split(r"(?<!\\)&", line)]
        for line in table.split("\n")
        if "&" in line
    ]


def _strip_markup(cell: str) -> str:
    for pattern, replacement in _MARKUP:
        cell = re.sub(pattern, replacement, cell)
    return cell.strip()


def _has_numbers(row: list[str]) -> bool:
    """Return whether `row` holds a supernova, and not column names, units or a section's title."""
    return sum(map(bool, row)) > 1 and any(re.match(r"[-+<>]?\d*\.\d", cell) for cell in row)


def _split_value_and_error(cell: str) -> str:
    match = _WITH_ERROR.fullmatch(cell)
    if not match:
        return f"{cell}\t"
    value, error, bracketed = match.groups()
    if bracketed and "." not in bracketed:
        # A whole number in brackets counts in the value's last digits.
        return f"{value}\t{int(bracketed) / 10 ** len(value.partition('.')[2])}"
    return f"{value}\t{error or bracketed}"
