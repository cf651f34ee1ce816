"""The fixtures that several test modules share."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np
import pytest

import snutils as sn
from snutils.catalogue.io.downloads import DownloadError
from snutils.models.simulation.gaussian import estimate_population


def pytest_addoption(parser):
    parser.addoption("--long", action="store_true", help="run the statistical studies at full size")


@pytest.fixture(scope="session")
def choose_size(pytestconfig):
    """Return a function that returns `short`, or `full` with --long. See benchmarks/long_studies.py."""
    return lambda short, full: full if pytestconfig.getoption("long") else short


@pytest.fixture(scope="session")
def jla():
    return sn.load("jla")


@pytest.fixture(scope="session")
def jla_dusty_fit(jla):
    return sn.fit_bhm(jla)


@pytest.fixture(scope="session")
def load_release():
    """Return `sn.load` with a cache, so that the tests parse each release once."""
    return cache(sn.load)


@pytest.fixture(scope="session")
def sample_rows():
    """Return a function that returns `row_count` rows of `cat`, chosen by `seed`."""
    return lambda cat, row_count, seed: cat[np.random.default_rng(seed).permutation(len(cat))[:row_count]]


@pytest.fixture(scope="session")
def counting_executor():
    """Return a single-thread executor class, whose `count` is the number of jobs submitted to it."""

    class CountingExecutor(ThreadPoolExecutor):
        def __init__(self):
            super().__init__(1)
            self.count = 0

        def submit(self, *arguments):
            self.count += 1
            return super().submit(*arguments)

    return CountingExecutor


@pytest.fixture(scope="session")
def build_gaussian_pool():
    """Return a function that builds a pool of `copy_count` Gaussian copies of `cat`, with errors times `noise`."""

    def build_pool(cat, copy_count, noise=1.0):
        rng = np.random.default_rng(0)
        copies = cat[np.tile(np.arange(len(cat)), copy_count)]
        x1, c = np.empty((2, len(copies)))
        for survey in cat.surveys:
            mask = copies["survey"] == survey
            for values, column in (x1, "x1"), (c, "c"):
                values[mask] = rng.normal(*estimate_population(cat.select(survey), column), mask.sum())
        mb = sn.distance_modulus(copies["z"], Om=0.9) - 19.5 - 0.2 * x1 + 2 * c
        errors = (
            noise
            * (np.linalg.cholesky(copies.error_matrices) @ rng.normal(size=(len(copies), 3, 1)))[..., 0].T
        )
        fitted = {
            "mb": mb + errors[0] + rng.normal(0, 0.11, len(copies)),
            "x1": x1 + errors[1],
            "c": c + errors[2],
        }
        return sn.Pool(copies.replace(**fitted, sim_mb=mb, sim_x1=x1, sim_c=c))

    return build_pool


@pytest.fixture(scope="session")
def chromium_options():
    """Return Playwright's arguments to launch the Chromium on the PATH, with no host but the loopback resolvable."""
    path = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if not path:
        pytest.skip("chromium is not on the PATH")
    return {
        "executable_path": path,
        "args": ["--disable-gpu", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"],
    }


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    """Report a `DownloadError` in a test marked `download` as a skip, with its message."""
    report = yield
    if call.excinfo and call.excinfo.errisinstance(DownloadError) and item.get_closest_marker("download"):
        report.outcome, report.longrepr = "skipped", (str(item.path), 0, str(call.excinfo.value))
    return report
