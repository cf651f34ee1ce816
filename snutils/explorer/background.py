"""A cancellable background task, which keeps the controls responsive during a redraw."""

import threading
import warnings
from collections.abc import Callable
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import suppress
from typing import Any

from .._utils.parallel import get_cpu_count
from ..errors import CatalogueWarning

_THREAD_NAME = "snutils explorer"


class _TaskWarningMeta(type):
    def __subclasscheck__(cls, category: type) -> bool:
        return issubclass(category, CatalogueWarning) and threading.current_thread().name.startswith(
            _THREAD_NAME
        )


class _TaskWarning(Warning, metaclass=_TaskWarningMeta):
    """A filter category that matches a CatalogueWarning only in a task's threads. The explorer shows it as a note.

    `warnings.catch_warnings` would also suppress the warnings of a cell that the user runs at the same time.
    """


class BackgroundTask(ThreadPoolExecutor):
    """A thread that calls `target` with this task, which is also the executor of that call's jobs.

    The thread starts at once. Once cancelled, it stops at the next job or call of `raise_if_cancelled`.
    """

    def __init__(self, target: Callable[[BackgroundTask], None]) -> None:
        super().__init__(get_cpu_count(), _THREAD_NAME)
        self._cancelled = threading.Event()
        self.thread = threading.Thread(target=self._run_target, args=[target], name=_THREAD_NAME)
        warnings.simplefilter("ignore", _TaskWarning)
        self.thread.start()

    def request_cancellation(self) -> None:
        """Cancel the task, without waiting for its thread to stop."""
        self._cancelled.set()

    def raise_if_cancelled(self) -> None:
        """Raise `CancelledError` if the task has been cancelled."""
        if self._cancelled.is_set():
            raise CancelledError

    def submit(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        def run_unless_cancelled() -> Any:
            self.raise_if_cancelled()
            return function(*args, **kwargs)

        return super().submit(run_unless_cancelled)

    def _run_target(self, target: Callable[[BackgroundTask], None]) -> None:
        with self, suppress(CancelledError):
            target(self)
