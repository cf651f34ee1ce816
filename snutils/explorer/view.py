"""The explorer widget, which recomputes the results whenever a control changes."""

import os
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from importlib.resources import files
from typing import Any

import ipywidgets as widgets
from IPython import get_ipython

from ..errors import CatalogueError, CatalogueWarning, ConvergenceError
from .analysis import Analysis
from .background import BackgroundTask
from .choice import Choice
from .controls import ControlPanel, append_control_hints
from .results import DRAWING_LOCK, ResultPanel, render_html_image

#: The errors whose messages are shown without a traceback.
_USER_ERRORS = (CatalogueError, ConvergenceError, OSError)

_PAIR_NOTE = (
    "This p is of the pair alone. Chapter 5 and the report fit all the surveys and draw other mocks, "
    "and chapter 5 uses χ², so theirs differ."
)


def is_live() -> bool:
    """Return whether the current cell runs in an interactive front end, such as JupyterLab.

    Returns
    -------
    bool
        False outside a Jupyter kernel, and under papermill and nbval, whose requests do not allow input.

    Examples
    --------
    >>> from snutils.explorer import is_live
    >>> is_live()
    False
    """
    kernel = getattr(get_ipython(), "kernel", None)
    return kernel is not None and bool(kernel.get_parent().get("content", {}).get("allow_stdin"))


class Explorer(widgets.VBox):
    """Controls beside two surveys' contours and their p, which update after every change.

    The contours come first. Then p comes from a few mocks, and is refined as more arrive.

    Parameters
    ----------
    catalogue : str or path
        The release or file to load first.
    seed : int
        The random seed of the mocks.
    background : bool, optional
        Whether a change returns at once, so that the next can cancel its work. By default it does in a live
        notebook, and elsewhere it returns with the final result.

    Attributes
    ----------
    analysis : Analysis or None
        The catalogue and its results, if it could be loaded.
    controls : dict
        The widgets, by their labels. Each has a `value`.
    picture, message, notes, code : ipywidgets.HTML
        The figure; p, or why there is none; the notes from loading and fitting; and the code for the result.

    Examples
    --------
    >>> from snutils.explorer import Explorer  # doctest: +SKIP
    >>> Explorer("jla")  # doctest: +SKIP
    """

    analysis: Analysis | None = None
    _task: BackgroundTask | None = None
    _cache_key: tuple[Any, ...] = ()
    _is_updating = False

    def __init__(
        self, catalogue: str | os.PathLike[str] = "jla", seed: int = 0, background: bool | None = None
    ) -> None:
        self._panel = ControlPanel(os.fspath(catalogue))
        self._results = ResultPanel()
        self.controls = self._panel.controls
        self.picture = self._results.picture
        self.message = self._results.message
        self.notes = self._results.notes
        self.code = self._results.code
        css = files(__package__).joinpath("explorer.css").read_text("utf-8")
        style = widgets.HTML(f"<style>{css}</style>", layout={"display": "none"})
        body = widgets.HBox([self._panel, self._results], layout={"flex_flow": "row wrap"})
        super().__init__([self.message, body, style])
        self.add_class("sn-explorer")
        self._seed = seed
        self._background = is_live() if background is None else background
        self._lock = threading.RLock()
        self._panel.observe_controls(self._handle_change)
        self._handle_change()

    @property
    def choice(self) -> Choice:
        """The current values of the controls."""
        return self._panel.choice

    def wait(self) -> None:
        """Block until the result of the latest change is final."""
        if self._task:
            self._task.thread.join()

    def close(self) -> None:
        """Cancel the running task, and close the widget."""
        self._cancel_task()
        super().close()

    def _cancel_task(self) -> None:
        if self._task:
            self._task.request_cancellation()

    @contextmanager
    def _lock_widgets(self, task: BackgroundTask | None = None) -> Iterator[None]:
        """Lock the widgets for an update. Raise `CancelledError` instead if `task` has been cancelled."""
        with self._lock:
            if task:
                task.raise_if_cancelled()
            self._is_updating = True
            try:
                yield
            finally:
                self._is_updating = False

    def _handle_change(self) -> None:
        with self._lock:
            # An update sets other controls, whose change events must not start further updates.
            if self._is_updating:
                return
        try:
            with self._lock_widgets():
                self._restart_task()
            if not self._background:
                self.wait()
        except KeyboardInterrupt:
            with self._lock_widgets():
                self._cancel_task()
                self._results.show_error("Interrupted. Change a control to go on.")

    def _restart_task(self) -> None:
        self._cancel_task()
        self._results.mark_stale()
        try:
            analysis, change_notes = self._load_analysis()
            self._panel.sync_sliders()
            self._task = BackgroundTask(partial(self._run_redraw, analysis, self.choice, change_notes))
        except Exception as error:
            self._report_error(error)

    def _load_analysis(self) -> tuple[Analysis, list[str]]:
        """Return the analysis, reloaded if its inputs changed, and a sentence for each setting that was reset."""
        loading = self._panel.loading
        loading.update_visibility()
        previous = self.analysis
        self.analysis = None
        cache_key = loading.compute_cache_key()
        if previous and cache_key == self._cache_key:
            self.analysis = previous
            return previous, []
        with warnings.catch_warnings(action="ignore", category=CatalogueWarning):
            self.analysis = Analysis(loading.source, self._seed, **loading.options)
        self._cache_key = cache_key
        cat = self.analysis.catalogue
        return self.analysis, [*self._panel.update_surveys(cat), *self._panel.update_cuts(cat)]

    def _run_redraw(
        self, analysis: Analysis, choice: Choice, change_notes: list[str], task: BackgroundTask
    ) -> None:
        try:
            self._show_results(analysis, choice, change_notes, task)
        except Exception as error:
            # For a cancelled task, this raises CancelledError and shows nothing.
            with self._lock_widgets(task):
                self._report_error(error, *change_notes)

    def _show_results(
        self, analysis: Analysis, choice: Choice, change_notes: list[str], task: BackgroundTask
    ) -> None:
        """Show the contours of `choice` as soon as they are drawn, and then the p of each stage."""
        fits = analysis.fits(choice)
        with self._lock_widgets(task):
            common_names = [name for name in fits[choice.a].names if name in fits[choice.b].names]
            x, y = self._panel.update_axes(common_names)
        with DRAWING_LOCK:
            figure = analysis.figure(choice, x, y)
        image = render_html_image(figure, f"Contours of {choice.a} and {choice.b} in {x} and {y}")
        notes = [
            *analysis.catalogue.notes,
            *(f"{name}: {note}" for name, fit in fits.items() for note in fit.notes),
        ]
        status_notes = [*analysis.unknowns(choice), *change_notes]
        with self._lock_widgets(task):
            self._results.show_figure(figure, image)
            self._results.show_notes(notes)
            self._results.show_message("Working on p…", *status_notes)
        for stage in analysis.refinements(choice, task):
            test = analysis.test(stage)
            sentence = analysis.sentence(stage)
            with self._lock_widgets(task):
                self._results.show_message(
                    sentence, *status_notes, f"Refining, up to {choice.mocks:,} mocks…"
                )
                self._results.show_notes([_PAIR_NOTE, *test.notes, *notes])
                self._results.show_code(analysis.code(stage, x, y))
        finding = test.finding
        with self._lock_widgets(task):
            self._results.show_message(sentence, finding, *status_notes)

    def _report_error(self, error: Exception, *change_notes: str) -> None:
        """Show `error` and `change_notes` instead of a result. Re-raise an unexpected error, for its traceback."""
        if not isinstance(error, _USER_ERRORS):
            self._results.show_error(f"This failed unexpectedly. {type(error).__name__}: {error}")
            raise error
        text = append_control_hints(str(error))
        if isinstance(error, ConvergenceError):
            text += " Try a larger survey or a simpler model."
        self._results.show_error(text, *change_notes)
