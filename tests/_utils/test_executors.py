"""Batches give the same results on every executor, and resume from the cache."""

import gc
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor, wait
from functools import partial
from importlib.util import find_spec
from textwrap import dedent

import numpy as np
import pytest

import snutils as sn
from snutils._utils.cache import BatchCache
from snutils._utils.parallel import get_process_pool, run_batches

TRUTH = sn.Truth(M0=-19.05, sigma_int=0.1)


# Each run has a full batch and a shorter one, so that two workers tend to finish them out of order.
def run_consistency(**options):
    return sn.consistency(
        sn.load("jla").select("SNLS", "low-z"), 1100, 1, method="chi2", progress=False, **options
    ).null


def run_comparison(**options):
    study = sn.compare(sn.load("jla")[::8], TRUTH, 5, 1, model="flat_lcdm", progress=False, **options)
    return np.array([study.estimates[method]["Om"] for method in study.methods])


def run_light_curves(cache=False, **options):
    return sn.lightcurves.simulate(["SDSS"], TRUTH, 23, 1, cache=cache, progress=False, **options).observed


needs_models = pytest.mark.skipif(
    "SNCOSMO_DATA_DIR" not in os.environ or not find_spec("sncosmo"),
    reason="needs sncosmo, which needs Python 3.14, and SALT2 in SNCOSMO_DATA_DIR",
)
pytestmark = pytest.mark.filterwarnings("ignore::snutils.CatalogueWarning")


@pytest.fixture(scope="module")
def client():
    # Imported here, because the subprocesses that import this module do not use Dask.
    from distributed import Client, LocalCluster

    options = {
        "n_workers": 1,
        "threads_per_worker": 1,
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
    }
    with LocalCluster(**options) as cluster, Client(cluster) as client:
        yield client


def kill_after_first_batch(run, cache_directory):
    """Call `run` in a subprocess that receives SIGKILL when one batch is in `cache_directory`."""
    script = f"""
        import os, signal, test_executors
        from concurrent.futures import ThreadPoolExecutor
        from snutils._utils.cache import BatchCache

        def save_and_kill(*arguments, save_result=BatchCache.save_result):
            save_result(*arguments)
            os.kill(os.getpid(), signal.SIGKILL)

        BatchCache.save_result = save_and_kill
        test_executors.{run.__name__}(executor=ThreadPoolExecutor(1), cache={str(cache_directory)!r})
    """
    process = subprocess.run([sys.executable, "-c", dedent(script)], cwd=os.path.dirname(__file__))
    assert process.returncode == -signal.SIGKILL


def abort_after_first_batch(run, cache_directory):
    """Call `run`, and stop it with an exception when one batch is in `cache_directory`."""

    def save_and_abort(*arguments, save_result=BatchCache.save_result):
        save_result(*arguments)
        raise InterruptedError

    with pytest.MonkeyPatch.context() as patch, ThreadPoolExecutor(1) as executor:
        patch.setattr(BatchCache, "save_result", save_and_abort)
        with pytest.raises(InterruptedError):
            run(executor=executor, cache=cache_directory)


@pytest.mark.parametrize(
    "run", [run_consistency, run_comparison, pytest.param(run_light_curves, marks=needs_models)]
)
def test_seed_gives_same_results_on_every_executor_and_after_resuming(
    counting_executor, client, run, tmp_path, choose_size
):
    with counting_executor() as serial:
        expected = run(executor=serial)
    np.testing.assert_array_equal(run(executor=get_process_pool()), expected)
    np.testing.assert_array_equal(run(executor=client.get_executor()), expected)

    # Killing a process costs an interpreter start, so two of the three runs do it only with --long.
    if run is run_consistency or choose_size(False, True):
        kill_after_first_batch(run, tmp_path)
    else:
        abort_after_first_batch(run, tmp_path)
    with counting_executor() as resumed:
        np.testing.assert_array_equal(run(executor=resumed, cache=tmp_path), expected)
    assert resumed.count == serial.count - 1 > 0


def test_killed_worker_does_not_change_results(client, tmp_path):
    def run_batch(rng, size):
        # The first batch to get here kills its own worker.
        try:
            (tmp_path / "killed").touch(exist_ok=False)
        except FileExistsError:
            return rng.random(size)
        os.kill(os.getpid(), signal.SIGKILL)

    # The second worker is started only here, because each one imports snutils and loads its kernels.
    client.cluster.scale(2)
    client.wait_for_workers(2)
    results = run_batches(run_batch, [3] * 8, 0, client.get_executor(), False)
    assert (tmp_path / "killed").exists()
    np.testing.assert_array_equal(
        results, run_batches(lambda rng, size: rng.random(size), [3] * 8, 0, None, False)
    )


def test_run_times_out_without_workers_and_resumes(counting_executor, tmp_path, monkeypatch):
    from distributed import Client, LocalCluster

    monkeypatch.setattr("snutils._utils.parallel.WORKER_TIMEOUT_SECONDS", 0.2)
    batch_cache = BatchCache.from_location(tmp_path / "cache", "lost workers")
    release_file = tmp_path / "release"

    def run_batch(rng, size):
        while size == 3 and not release_file.exists():
            time.sleep(0.01)
        return rng.random(size)

    def run_task(executor, sizes, batch_cache=batch_cache):
        return np.concatenate(run_batches(run_batch, sizes, 0, executor, False, batch_cache))

    options = {"processes": False, "protocol": "tcp", "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(n_workers=0, threads_per_worker=3, **options) as cluster,
        Client(cluster, set_as_default=False) as client,
        ThreadPoolExecutor(1) as caller,
    ):
        try:
            # Neither waiting for the first worker nor a slow worker causes a timeout.
            running = caller.submit(run_task, client.get_executor(), [1, 2, 3])
            assert not wait([running], 1).done
            cluster.scale(1)
            while len(list(tmp_path.rglob("*.npy"))) < 2:
                assert not wait([running], 0.05).done
            assert not wait([running], 1).done
            (worker,) = cluster.workers.values()
            cluster.sync(worker.close, executor_wait=False)
            with pytest.raises(RuntimeError, match="no workers.*cache="):
                running.result(60)
        finally:
            release_file.touch()
    with counting_executor() as resumed:
        np.testing.assert_array_equal(
            run_task(resumed, [1, 2, 3]), run_task(None, [1, 2, 3], batch_cache=None)
        )
    assert resumed.count == 1


@pytest.mark.parametrize("kind", ["consistency", pytest.param("light curves", marks=needs_models)])
def test_unseeded_run_reuses_no_cached_batch(counting_executor, jla, tmp_path, kind):
    def draw_mocks(seed):
        with counting_executor() as executor:
            options = {"executor": executor, "cache": tmp_path, "progress": False}
            if kind == "consistency":
                return sn.consistency(jla.select("SNLS", "low-z"), 10, seed, method="chi2", **options).null
            return sn.lightcurves.simulate(["SDSS"], TRUTH, 3, seed, **options)["mb"]

    assert not np.isin(draw_mocks(None), draw_mocks(None)).any()
    np.testing.assert_array_equal(draw_mocks(1), draw_mocks(1))


def test_cache_misses_after_changed_input_or_corrupt_file(counting_executor, jla, tmp_path):
    cat = jla.select("SNLS", "low-z")[::3]

    def count_computed_batches(cat=cat, **options):
        with counting_executor() as executor:
            sn.consistency(cat, 10, executor=executor, cache=tmp_path, **options)
        return executor.count

    assert (count_computed_batches(), count_computed_batches()) == (1, 0)
    changes = [
        {"seed": 1},
        {"truth": TRUTH},
        {"model": "lcdm"},
        {"priors": {"beta": (0, 6)}},
        {"against": "rest"},
    ]
    assert all(count_computed_batches(**change) for change in changes) and count_computed_batches(
        cat.replace(c_err=cat["c_err"] * 1.01)
    )
    for path in tmp_path.rglob("*.npy"):
        path.write_bytes(path.read_bytes()[:100])
    assert (count_computed_batches(), count_computed_batches()) == (1, 0)


def test_interrupt_cancels_pending_batches(request):
    # A shell starts its background jobs with Ctrl-C ignored.
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(partial(signal.signal, signal.SIGINT, previous_handler))
    # Python ignores an interrupt that arrives in a finaliser, so earlier tests' garbage is collected first.
    gc.collect()
    started = []

    def run_batch(main_thread_id, rng, size):
        started.append(size)
        if len(started) == 3:
            signal.pthread_kill(main_thread_id, signal.SIGINT)
        time.sleep(0.01)
        return rng.random(size)

    with pytest.raises(KeyboardInterrupt):
        run_batches(partial(run_batch, threading.get_ident()), [1] * 400, 0, None, False)
    assert len(started) < 400
