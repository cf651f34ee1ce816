"""Run batches of work on any concurrent.futures executor."""

import os
import sys
import threading
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import FIRST_COMPLETED, Executor, Future, ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, ExitStack
from functools import cache, partial
from itertools import islice
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController
from tqdm import tqdm

from ..errors import CatalogueError
from .cache import BatchCache
from .types import Array

#: A function that returns a batch's results, given its random generator and its size.
Task = Callable[[np.random.Generator, int], Array]

_MAX_SUBMITTED_JOBS = 500

#: The time allowed for a Dask cluster to replace its last worker.
WORKER_TIMEOUT_SECONDS = 20


def get_cpu_count() -> int:
    """Return the number of processors that this process may use."""
    return os.process_cpu_count() or 1


def get_process_pool() -> Executor:
    """Return a reusable pool of one process per core. Unlike multiprocessing, it does not rerun the user's script."""
    import loky

    return loky.get_reusable_executor(get_cpu_count(), timeout=60)


def get_thread_pool() -> Executor:
    """Return a reusable pool of one thread per core, for very short jobs. Its jobs must not wait for each other."""
    return _create_thread_pool(os.getpid())


@cache
def _create_thread_pool(process_id: int) -> Executor:
    """Create one pool for each `process_id`, because a forked process inherits a pool without its threads."""
    return ThreadPoolExecutor(get_cpu_count())


@cache
def _get_threadpool_controller() -> ThreadpoolController:
    return ThreadpoolController()


def limit_blas_threads() -> AbstractContextManager[Any]:
    """Limit BLAS to one thread. The matrices are too small to gain from more, which would change rounding."""
    return _get_threadpool_controller().limit(limits=1, user_api="blas")


def split_into_batches(total: int, size: int, name: str) -> list[int]:
    """Return batch sizes of at most `size` that sum to `total`. An error calls `total` by the argument `name`."""
    if isinstance(total, bool) or not isinstance(total, int | np.integer) or total < 1:
        raise CatalogueError(f"{name} must be a whole number, 1 or more; not {total!r}.")
    return [int(min(size, total - first)) for first in range(0, total, size)]


def resolve_seed(seed: int | None) -> Any:
    """Return `seed`, or fresh entropy if it is None, so that an unseeded run reuses no cached batch."""
    return np.random.SeedSequence(seed).entropy


def run_batches(
    task: Task,
    sizes: Sequence[int],
    seed: int,
    executor: Executor | None,
    progress: bool,
    batch_cache: BatchCache | None = None,
) -> list[Array]:
    """Run `task` once for each of the batch `sizes`. The other arguments are those of `run_jobs`.

    Batch i draws from the i-th child of `seed`, so the results do not depend on the executor or the scheduling.
    """
    entropy = resolve_seed(seed)
    jobs = [(entropy, index, size) for index, size in enumerate(sizes)]
    return run_jobs(partial(_run_seeded_batch, task), jobs, sizes, executor, progress, batch_cache)


def run_jobs(
    function: Callable[[Any], Array],
    jobs: Sequence[Any],
    sizes: Sequence[int],
    executor: Executor | None,
    progress: bool,
    batch_cache: BatchCache | None = None,
    unit: str = "mocks",
) -> list[Array]:
    """Return `function(job)` for each of `jobs`, in order.

    The jobs run on `executor`, or on threads if it is None. Results are loaded from and saved to any `batch_cache`.
    If `progress` is true, each job advances a progress bar by its entry in `sizes`, counted in `unit`.
    """
    results = {
        index: result
        for index, job in enumerate(jobs)
        if batch_cache and (result := batch_cache.load_result(job)) is not None
    }
    pending = iter([index for index in range(len(jobs)) if index not in results])
    running: dict[Future[Array], int] = {}
    with ExitStack() as stack:
        stack.enter_context(limit_blas_threads())
        cached_size = sum(sizes[index] for index in results)
        bar = stack.enter_context(create_progress_bar(progress, unit, total=sum(sizes), initial=cached_size))
        pool = executor or stack.enter_context(ThreadPoolExecutor(get_cpu_count()))
        # After Ctrl-C or an error, only the batches that have already started are waited for.
        stack.callback(lambda: [future.cancel() for future in running])
        while len(results) < len(jobs):
            for index in islice(pending, _MAX_SUBMITTED_JOBS - len(running)):
                running[pool.submit(_run_single_threaded, function, jobs[index])] = index
            for future in _wait_for_any(running, pool):
                index = running.pop(future)
                results[index] = future.result()
                if batch_cache:
                    batch_cache.save_result(jobs[index], results[index])
                bar.update(sizes[index])
    return [results[index] for index in range(len(jobs))]


class _ProgressBar(tqdm):
    """A tqdm bar with a thread lock. The default lock holds a named semaphore, which a killed process leaks."""


_ProgressBar.set_lock(threading.RLock())


def create_progress_bar(enabled: bool, unit: str, **options: Any) -> tqdm:
    """Return a bar that counts in `unit`. If `enabled`, it appears after a second, in a terminal or notebook only."""
    is_interactive = sys.stderr.isatty() or "ipykernel" in type(sys.stderr).__module__
    return _ProgressBar(
        disable=not (enabled and is_interactive), unit=f" {unit}", delay=1, leave=False, **options
    )


def _wait_for_any(running: Iterable[Future[Array]], executor: Executor) -> set[Future[Array]]:
    """Wait for any of `running` to finish. Raise if `executor` has lost all its workers, where Dask would hang."""
    had_no_workers = False
    while not (finished := wait(running, WORKER_TIMEOUT_SECONDS, FIRST_COMPLETED).done):
        has_no_workers = _has_lost_all_workers(executor)
        if had_no_workers and has_no_workers:
            raise RuntimeError(
                f"The Dask cluster has had no workers for {WORKER_TIMEOUT_SECONDS} s. Start new "
                "ones and call again: with cache=, the run resumes from the batches that were finished."
            )
        had_no_workers = has_no_workers
    return finished


def _has_lost_all_workers(executor: Executor) -> bool:
    """Return whether `executor` is a Dask cluster that had workers and now has none. A new one may still be queued."""
    client = getattr(executor, "_client", None)
    if client is None or client.nthreads():
        return False
    return any(event.get("action") == "remove-worker" for _, event in client.get_events("all"))


def _run_single_threaded(function: Callable[[Any], Array], job: Any) -> Array:
    with limit_blas_threads():
        return function(job)


def _run_seeded_batch(task: Task, job: tuple[int, int, int]) -> Array:
    seed, index, size = job
    return task(create_batch_rng(seed, index), size)


def create_batch_rng(entropy: int, index: int) -> np.random.Generator:
    """Return the random generator of batch `index` in the run seeded by `entropy`."""
    return np.random.default_rng(np.random.SeedSequence(entropy, spawn_key=[index]))
