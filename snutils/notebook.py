"""Helpers for the notebooks: parameter validation, computed text, and captioned figures and tables.

They emit plain Jupyter output, which renders the same in JupyterLab, after papermill and in the built book.
"""

import ast
import base64
import html
import io
import json
import re
import warnings
from collections.abc import Collection, Iterable, Mapping
from inspect import cleandoc, signature
from numbers import Integral
from pathlib import Path
from typing import Any

from astropy.table import Table
from IPython import get_ipython
from IPython.display import display
from matplotlib.figure import Figure
from PIL import Image

from . import plot
from ._utils.formatting import format_by_std
from .catalogue.core import Catalogue
from .catalogue.io.load import load
from .catalogue.io.releases import RELEASES_WITH_RAW
from .errors import CatalogueError, CatalogueWarning, format_list
from .inference.result import Fit

#: The minimum value of each integer parameter.
_MINIMUM_VALUES = {"seed": 0, "n_sims": 1, "n_mocks": 2, "n_fits": 500}

_DPI = 150
_default_show_warning = warnings.showwarning


class Chapter:
    """One run of a notebook, which numbers its figures and tables and writes its results.

    The constructor validates the parameters, sets the plot style, and makes each `CatalogueWarning` appear as a note.

    Parameters
    ----------
    name : str
        The prefix of the name of every file that the run writes.
    output : str or pathlib.Path
        The directory for those files. If it is empty, nothing is written.
    **parameters
        Every other variable of the notebook's ``parameters`` cell.
    """

    def __init__(self, name: str, *, output: str | Path = "", **parameters: Any) -> None:
        _validate_parameters(parameters, _list_injected_names())
        self.name = name
        # papermill reads "-p output 2024" as a number.
        self.output_directory = None if output in ("", None) else Path(str(output)).expanduser()
        if self.output_directory:
            self.output_directory.mkdir(parents=True, exist_ok=True)
        self._results: dict[str, Any] = {}
        self._captioned_names: dict[str, list[str]] = {"Figure": [], "Table": []}
        self.record(**parameters)
        plot.use_style()
        warnings.showwarning = _show_warning

    def figure(self, figure: Figure, name: str, *, caption: str, alt: str) -> None:
        """Display `figure` above its numbered `caption`, save it under `name` as PNG and PDF, and close it.

        `caption` is Markdown. `alt` is plain text that describes the figure to a reader who cannot see it.
        """
        buffer = io.BytesIO()
        figure.savefig(buffer, format="png", dpi=_DPI, facecolor="white")
        if self.output_directory:
            (self.output_directory / f"{self.name}_{name}.png").write_bytes(buffer.getvalue())
            figure.savefig(self.output_directory / f"{self.name}_{name}.pdf")
        plot.close(figure)
        alt = " ".join(alt.split())
        display(
            {"image/png": _compress_png(buffer), "text/plain": f"<Figure: {alt}>"},
            metadata={"image/png": {"alt": alt, "width": round(100 * figure.get_figwidth())}},
            raw=True,
        )
        self._show_caption("Figure", name, caption)

    def table(self, table: Table, name: str, *, caption: str, rows: int = 25) -> None:
        """Display the first `rows` rows of `table` above its numbered `caption`, and save it under `name` as ECSV.

        Give each column of floats a ``format``: unrounded digits differ from one machine to the next.
        """
        if self.output_directory:
            table.write(self.output_directory / f"{self.name}_{name}.ecsv", overwrite=True)
        head = format_by_std(table[:rows])
        no_limits = {"max_lines": -1, "max_width": -1}
        markup = head.pformat(html=True, tableid=f"table-{name}", **no_limits)
        display(
            {"text/html": "\n".join(markup), "text/plain": "\n".join(head.pformat(**no_limits))}, raw=True
        )
        truncation_note = f" These are the first {rows} of {len(table):,} rows." if len(table) > rows else ""
        self._show_caption("Table", name, caption + truncation_note)

    def record(self, **numbers: Any) -> None:
        """Add the results `numbers` to the run's JSON file, which also holds the parameters."""
        self._results |= numbers
        if self.output_directory:
            text = json.dumps(self._results, indent=2, default=convert_for_json)
            (self.output_directory / f"{self.name}.json").write_text(text + "\n", encoding="utf-8")

    def _show_caption(self, kind: str, name: str, caption: str) -> None:
        """Display `caption` for the "Figure" or "Table" `name`, which keeps its number if its cell is run again."""
        names = self._captioned_names[kind]
        if name not in names:
            names.append(name)
        text = f"**{kind} {names.index(name) + 1}.** {cleandoc(caption)}"
        say(f'<div class="chapter-caption">\n\n{text}\n\n</div>')


def say(text: str) -> None:
    """Display `text` as Markdown with ``$maths$``. Escape names that come from the data with `plain`."""
    display({"text/markdown": cleandoc(text)}, raw=True)


def plain(text: object) -> str:
    """Escape `text`, such as a survey's name, so that it is not parsed as Markdown, HTML or maths."""
    line = html.escape(" ".join(str(text).split()), quote=False)
    return re.sub(r"[\\`*_\[\]${}|~]|^[#+-]|:(?=//)", lambda match: f"&#{ord(match[0])};", line)


def in_words(items: Iterable[object], most: int = 8) -> str:
    """Escape `items` with `plain` and join them as "A, B and C". Items after the first `most` are only counted."""
    words = [plain(item) for item in items]
    if len(words) < 2 or len(words) > most:
        return format_list(words, most)
    return f"{', '.join(words[:-1])} and {words[-1]}"


def quote(fit: Fit, name: str, digits: int = 3) -> str:
    """Format the parameter `name` of `fit` as "mean ± standard deviation", with `digits` decimal places.

    A tuned sigma_int has no standard deviation, and a parameter that was not fitted is "–".
    """
    if name in fit.names:
        return f"{fit.mean[name]:.{digits}f} ± {fit.std[name]:.{digits}f}"
    return f"{fit.sigma_int:.{digits}f}" if name == "sigma_int" else "–"


def fit_table(heading: str, fits: Mapping[str, Fit], **digits: int) -> Table:
    """Return a table with a row for each of `fits`, whose keys are in the column named `heading`.

    Each keyword in `digits` adds a column: that parameter, formatted by `quote` with that many decimal places.
    """
    table = Table({heading: list(fits)})
    for name, decimal_places in digits.items():
        table[name] = [quote(fit, name, decimal_places) for fit in fits.values()]
    return table


def require_light_curves(cat: Catalogue) -> None:
    """Raise `CatalogueError` if `cat` holds standardised distances, and so has no x1 or c."""
    if cat.standardised:
        remedy = "the table of light-curve fits"
        if cat.name in RELEASES_WITH_RAW:
            remedy += f', which sn.load("{cat.name}", raw=True).write("fits.ecsv") saves'
        raise CatalogueError(
            f"{cat.name} holds distances that are already standardised, and this notebook needs each "
            f"supernova's x1 and c. Test the distances with `snutils report`, or give the notebook {remedy}."
        )


def _validate_parameters(parameters: dict[str, Any], injected_names: Collection[str]) -> None:
    """Raise `CatalogueError` if a value in `parameters` is invalid, or one of `injected_names` is not a parameter."""
    valid_names = [*parameters, "output"]
    if unknown := [repr(name) for name in injected_names if name not in valid_names]:
        raise CatalogueError(
            f"This notebook has no parameter {format_list(unknown)}. It has {format_list(valid_names, 20)}."
        )
    _validate_load_options(parameters.get("load_options", {}))
    for name in _MINIMUM_VALUES.keys() & parameters.keys():
        value = parameters[name]
        if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < _MINIMUM_VALUES[name]:
            raise CatalogueError(
                f"{name} must be a whole number of at least {_MINIMUM_VALUES[name]}, not {value!r}. "
                f"With papermill, write it in digits after -p {name}."
            )


def _validate_load_options(options: object) -> None:
    valid_names = list(signature(load).parameters)[1:]
    if not isinstance(options, Mapping) or not set(options) <= set(valid_names):
        raise CatalogueError(
            f"load_options is a dict of some of {format_list(valid_names, 20)}; not {options!r}. "
            'With papermill, write it as in -y "load_options: {survey: sample}".'
        )


def _list_injected_names() -> list[str]:
    """Return the names of the variables that papermill injected. papermill itself only warns of an unknown name."""
    shell = get_ipython()
    history = shell.user_ns["In"] if shell else []
    cells = [cell for cell in history if cell.startswith("# Parameters\n")]
    nodes = ast.walk(ast.parse(cells[-1])) if cells else ()
    return [node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)]


def _show_warning(message: Warning | str, category: type[Warning], *args: Any, **kwargs: Any) -> None:
    """Display `message` as a note without a source line if `category` is a `CatalogueWarning`, or else as usual."""
    if issubclass(category, CatalogueWarning):
        say(f"> **Note.** {plain(message)}")
    else:
        _default_show_warning(message, category, *args, **kwargs)


def _compress_png(png: io.BytesIO) -> str:
    """Return `png` as base64 with a palette of 256 colours, which reduces its size to about a third."""
    buffer = io.BytesIO()
    Image.open(png).convert("RGB").quantize(method=Image.Quantize.MAXCOVERAGE).save(buffer, format="png")
    return base64.b64encode(buffer.getvalue()).decode()


def convert_for_json(value: Any) -> Any:
    """Convert `value`, a numpy value or a path, to a type that `json.dumps` can serialise."""
    return value.tolist() if hasattr(value, "tolist") else str(value)
