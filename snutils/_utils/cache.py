"""A disk cache of finished batches, so that an interrupted run resumes."""

import os
import tempfile
from functools import cache
from importlib.metadata import distributions
from pathlib import Path
from typing import Any

import numpy as np

from .types import Array

#: A directory; True for the user's cache directory; or False or None for no cache.
CacheLocation = str | os.PathLike[str] | bool | None

_NUMERICAL_LIBRARIES = {"astropy", "iminuit", "numba", "numpy", "scipy", "sncosmo"}


class BatchCache:
    """The results of one run's jobs, in a directory named by a hash of everything that they depend on.

    That is the `inputs`, the source and data of snutils, and the versions of the numerical libraries.
    Any change to these is a cache miss, so a result is never stale.
    """

    def __init__(self, directory: Path, inputs: Any) -> None:
        self.directory = directory / _compute_hash((inputs, _read_software_state()))
        self.directory.mkdir(parents=True, exist_ok=True)

    @classmethod
    def from_location(cls, cache: CacheLocation, *inputs: Any) -> BatchCache | None:
        """Return the cache for `inputs` at the location `cache`, or None if caching is off."""
        if cache is True:
            import platformdirs

            return cls(platformdirs.user_cache_path("snutils") / "batches", inputs)
        return cls(Path(cache).expanduser(), inputs) if cache else None

    def load_result(self, job: Any) -> Array | None:
        """Return the result of `job`, or None if its file is missing or corrupt."""
        try:
            return np.load(self.directory / f"{_compute_hash(job)}.npy")
        except OSError, ValueError, EOFError:
            return None

    def save_result(self, job: Any, result: Array) -> None:
        """Write the `result` of `job` atomically."""
        with tempfile.NamedTemporaryFile(dir=self.directory, suffix=".part", delete=False) as file:
            np.save(file, result, allow_pickle=False)
        os.replace(file.name, self.directory / f"{_compute_hash(job)}.npy")


def _compute_hash(value: Any) -> str:
    import joblib  # Slow to import, and most runs use no cache.

    return joblib.hash(value, "sha1")


@cache
def _read_software_state() -> tuple[list[bytes], list[tuple[str, str]]]:
    """Return the contents of the package's files, and the versions of `_NUMERICAL_LIBRARIES`."""
    package = Path(__file__).parents[1]
    files = sorted(path for pattern in ("**/*.py", "**/*.toml", "data/*") for path in package.glob(pattern))
    versions = {
        (library.name.lower(), library.version)
        for library in distributions()
        if library.name.lower() in _NUMERICAL_LIBRARIES
    }
    return [path.read_bytes() for path in files if path.is_file()], sorted(versions)
