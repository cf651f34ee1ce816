"""The widgets that show a result and save its figure."""

import base64
import io
import threading
from collections.abc import Iterable
from html import escape
from pathlib import Path

import ipywidgets as widgets
from matplotlib.figure import Figure

#: Held while drawing, because matplotlib's fonts and mathtext are not thread-safe.
DRAWING_LOCK = threading.Lock()

_FIGURE_SUFFIXES = (".pdf", ".png", ".svg")


class ResultPanel(widgets.VBox):
    """The figure, its notes and its code. `message` is not a child, so that the parent can show it at the top."""

    _figure: Figure | None = None

    def __init__(self) -> None:
        self.message = widgets.HTML()
        self.picture = widgets.HTML()
        self.notes = widgets.HTML()
        self.code = widgets.HTML()
        self._save_status = widgets.HTML()
        file_box = widgets.Text(
            "contours.pdf",
            description="File",
            layout={"flex": "1", "width": "auto"},
            style={"description_width": "30px"},
        )
        self._save_button = widgets.Button(description="Save figure", disabled=True)
        self._save_button.on_click(lambda button: self._handle_save(file_box.value.strip()))
        children = [
            self.picture,
            widgets.HBox([file_box, self._save_button]),
            self._save_status,
            widgets.Accordion([self.code], titles=["The code for this result"]),
            self.notes,
        ]
        super().__init__(children, layout={"flex": "1 1 380px", "max_width": "520px"})

    def mark_stale(self) -> None:
        """Fade the figure of the previous choice, and clear its other output."""
        self.picture.add_class("sn-stale")
        self.show_message("Working…")
        self._figure = None
        self._save_button.disabled = True
        for widget in (self.notes, self.code, self._save_status):
            widget.value = ""

    def show_message(self, *sentences: str | None) -> None:
        """Show the non-empty `sentences` as the status message."""
        self.message.value = _format_paragraph(" ".join(filter(None, sentences)), role="status")

    def show_error(self, *sentences: str) -> None:
        """Show `sentences` as the reason that there is no result, and remove the figure if it is stale."""
        self.show_message(*sentences)
        self.code.value = ""
        if self._figure is None:
            self.picture.value = ""

    def show_figure(self, figure: Figure, image: str) -> None:
        """Show `image`, which is the result of `render_html_image` for `figure`, and enable saving."""
        self.picture.value = image
        self.picture.remove_class("sn-stale")
        self._figure = figure
        self._save_button.disabled = False

    def show_notes(self, notes: Iterable[str]) -> None:
        """Show `notes` without duplicates."""
        self.notes.value = _format_paragraph(" ".join(dict.fromkeys(notes)))

    def show_code(self, code: str) -> None:
        """Show `code`, the Python source that reproduces the result."""
        self.code.value = f"<pre>{escape(code)}</pre>"

    def _handle_save(self, filename: str) -> None:
        if figure := self._figure:
            self._save_status.value = _format_paragraph(_save_figure(figure, filename), role="log")


def render_html_image(figure: Figure, alt: str) -> str:
    """Return `figure` as an HTML image element with the alternative text `alt`."""
    data = base64.b64encode(_render_figure(figure, "png", dpi=130)).decode()
    return f'<img alt="{escape(alt)}" src="data:image/png;base64,{data}">'


def _render_figure(figure: Figure, file_format: str, dpi: int) -> bytes:
    with DRAWING_LOCK, io.BytesIO() as buffer:
        figure.savefig(buffer, format=file_format, dpi=dpi, facecolor="white")
        return buffer.getvalue()


def _save_figure(figure: Figure, filename: str) -> str:
    """Write `figure` to `filename` unless that file exists, and return a status message."""
    suffix = Path(filename).suffix.lower()
    if suffix not in _FIGURE_SUFFIXES:
        return f"Not saved: end the name {filename!r} with one of {', '.join(_FIGURE_SUFFIXES)}."
    contents = _render_figure(figure, suffix[1:], dpi=300)
    try:
        path = Path(filename).expanduser().absolute()
        with path.open("xb") as file:
            file.write(contents)
    except FileExistsError:
        return f"Not saved: {filename} exists. Choose another name."
    except (OSError, RuntimeError) as error:
        return f"Not saved: {error}."
    return f"Saved as {path}."


def _format_paragraph(text: str, role: str = "note") -> str:
    # The classes stop MathJax from parsing a survey's name or a path as mathematics.
    return f'<p class="tex2jax_ignore mathjax_ignore" role="{role}">{escape(text)}</p>'
