"""Fit many light-curve files into one catalogue."""

from collections import defaultdict
from concurrent.futures import Executor
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import sncosmo
from astropy.table import Table

from .._utils.cache import BatchCache, CacheLocation
from .._utils.parallel import get_process_pool, run_jobs
from ..catalogue.core import Catalogue
from ..catalogue.io.builder import CatalogueBuilder
from ..catalogue.io.validate import build_catalogue
from ..errors import CatalogueError, format_list
from .directories import Paths, find_files
from .fitter import RESULT_KEYS, FitError, compute_calibration_checksum, fit, salt2
from .reading import Bands, read_photometry

_BATCH_SIZE = 20
#: Up to this many light curves, fitting in one process is faster than starting a process pool.
_MAX_SERIAL_COUNT = 500
_RESULT_DTYPE = np.dtype([*((key, float) for key in RESULT_KEYS), ("failure", "U200")])


def fit_files(
    paths: Paths,
    survey: str | None = None,
    executor: Executor | None = None,
    cache: CacheLocation = False,
    progress: bool = True,
    *,
    bands: Bands = None,
) -> Catalogue:
    """Fit SALT2.4 to light curves in SNANA's text format, as `fit` does. No cut or bias correction is applied.

    A file that cannot be read or fitted is left out, and named with the reason in the notes and in one warning.

    As in SNANA, a directory's .LIST names its light curves, and its .IGNORE the points to reject. A file that is
    given by name is fitted even if it is not listed.

    Parameters
    ----------
    paths : path or list of paths
        Files, directories, .LIST files, or patterns such as ``"photometry/*.dat"``.
    survey : str, optional
        Overrides each file's SURVEY, which names the survey and chooses the bandpasses.
    executor : concurrent.futures.Executor, optional
        By default, a process for each core if there are over 500 light curves.
    cache : path or bool
        A directory in which to store finished batches, or True for the user's cache directory.
    progress : bool
        Whether to show a progress bar.
    bands : dict, optional
        For a band of the files: sncosmo's bandpass or its name, if the fluxes are AB; a pair of that and a
        magnitude system, as in ``{"B": ("bessellb", "vega")}``; or None to leave the band out.

    Returns
    -------
    Catalogue
        A row for each light curve that could be fitted.

    Examples
    --------
    >>> cat = sn.lightcurves.fit_files("photometry/*.dat")  # doctest: +SKIP
    """
    files, directory_notes = find_files(paths)
    curves = {}
    failures = defaultdict(list)
    notes = defaultdict(list)
    salt2()  # If sncosmo must download the model, it does so here, and not in every worker.
    for path, ignore in files.items():
        try:
            curves[path] = read_photometry(path, survey, bands, ignore)
        except CatalogueError as error:
            failures[str(error).rstrip(".")].append(path.name)
    tables, band_systems = _index_bands(list(curves.values()))
    jobs = [tables[start : start + _BATCH_SIZE] for start in range(0, len(tables), _BATCH_SIZE)]
    executor = executor or (get_process_pool() if len(tables) > _MAX_SERIAL_COUNT else None)
    batch_cache = BatchCache.from_location(cache, "fit_files", compute_calibration_checksum(band_systems))
    batches = run_jobs(
        partial(_fit_batch, band_systems), jobs, list(map(len, jobs)), executor, progress, batch_cache, "fits"
    )
    rows = []
    for (path, table), result in zip(curves.items(), chain.from_iterable(batches), strict=True):
        if failure := np.array(result)["failure"].item():
            failures[failure].append(path.name)
            continue
        for note in table.meta.pop("notes"):
            notes[note].append(table.meta["name"])
        rows.append(dict(table.meta) | {key: result[key] for key in RESULT_KEYS})
    if not rows:
        raise CatalogueError(f"No light curve could be fitted. {' '.join(_format_failures(failures, 3)[:8])}")
    builder = CatalogueBuilder(
        "fitted light curves", {key: np.array([row[key] for row in rows]) for key in rows[0]}, is_native=True
    )
    builder.notes += directory_notes
    if failures:
        builder.notes += [
            f"{len(files) - len(rows)} of {len(files)} files failed.",
            *_format_failures(failures, len(files)),
        ]
    builder.notes += [f"{note} ({format_list(names, 3)})." for note, names in notes.items()]
    cat = build_catalogue(builder, None, None, drop_invalid=True)
    builder.emit_warning()
    return cat


def _format_failures(failures: dict[str, list[str]], max_names: int) -> list[str]:
    return [f"{format_list(names, max_names)}: {reason}." for reason, names in failures.items()]


def _index_bands(curves: list[Table]) -> tuple[list[Table], list[tuple[Any, Any]]]:
    """Return `curves` with an index for each (band, magnitude system), and sncosmo's objects for each index.

    Workers receive the objects, because in their process a name may be unregistered or mean another bandpass.
    """
    indices: dict[tuple[Any, Any], int] = {}
    tables = []
    for curve in curves:
        table = curve["time", "flux", "fluxerr", "zp"]
        points = zip(curve["band"], curve["zpsys"], strict=True)
        table["pair"] = [indices.setdefault(pair, len(indices)) for pair in points]
        tables.append(table)
    return tables, [(sncosmo.get_bandpass(band), sncosmo.get_magsystem(system)) for band, system in indices]


def _fit_batch(band_systems: list[tuple[Any, Any]], tables: list[Table]) -> Any:
    results = np.zeros(len(tables), _RESULT_DTYPE)
    for row, table in enumerate(tables):
        band, system = np.array(band_systems, object)[table["pair"]].T
        photometry = dict(table.columns, band=band, zpsys=system)
        try:
            results[row] = (*fit(photometry, table.meta["z_hel"], table.meta["mwebv"]).values(), "")
        except FitError as error:
            results["failure"][row] = str(error)
    return results
