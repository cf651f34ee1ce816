"""Render the executed notebook as one HTML page that needs no other file, script or network."""

import re
from html import escape, unescape
from itertools import cycle
from pathlib import Path

from nbconvert import HTMLExporter
from nbformat import NotebookNode

_PAGE_TEMPLATE = """<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<link rel="icon" href="data:,">
<title>{title}</title>
<style>{style}</style>
</head>
<body><main>{body}</main></body>
</html>
"""
_CELL_PATTERN = re.compile(r"<t[dh]>(.*?)</t[dh]>", re.DOTALL)

#: The widest tables, in characters, that fit a phone and a desktop screen. The page has no script to measure them.
_PHONE_WIDTH = 40
_DESKTOP_WIDTH = 100


def render_page(notebook: NotebookNode, title: str) -> str:
    """Return an HTML page called `title` with the prose, tables and figures of `notebook`, but not its code."""
    exporter = HTMLExporter(
        template_name="basic",
        exclude_input=True,
        exclude_input_prompt=True,
        exclude_output_prompt=True,
        exclude_anchor_links=True,
    )
    body, _ = exporter.from_notebook_node(notebook)
    return _PAGE_TEMPLATE.format(
        title=escape(title),
        style=Path(__file__).with_name("page.css").read_text(encoding="utf-8"),
        body=re.sub(r"<table.*?</table>", _mark_wide_table, body, flags=re.DOTALL),
    )


def _mark_wide_table(table: re.Match[str]) -> str:
    """Return the HTML of `table`, with the labels and classes that page.css uses to stack a wide table's cells."""
    header, *rows = (_CELL_PATTERN.findall(row) for row in re.findall(r"<tr>.*?</tr>", table[0], re.DOTALL))
    width = sum(2 + max(len(unescape(text)) for text in column) for column in zip(header, *rows, strict=True))
    if width <= _PHONE_WIDTH:
        return table[0]
    labels = cycle(escape(unescape(column_name)) for column_name in header)
    labelled_table = re.sub("<td>", lambda _: f'<td data-label="{next(labels)}">', table[0])
    css_classes = "wide" if width <= _DESKTOP_WIDTH else "wide wider"
    return f'<div class="{css_classes}">{labelled_table}</div>'
