"""Loading of probes by name, and of BAO measurements in Cobaya's format."""

import os
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ...cosmology.probes import CMB, Probe
from ...errors import CatalogueError, format_list
from .downloads import fetch_file
from .files import read_unpacked
from .text import read_headerless_table

type File = str | os.PathLike[str]
#: A name, a file of BAO values, that with the file of its covariance, or a probe.
type ProbeSource = File | tuple[File, File] | Probe
type ProbeSources = ProbeSource | Sequence[ProbeSource]

_DESI = {
    "desi-dr1": "desi_dr1/desi_2024_gaussian_bao_ALL_GCcomb",
    "desi-dr2": "desi_dr2/desi_gaussian_bao_ALL_GCcomb",
}
_QUANTITIES = {
    f"{name}_over_{horizon}".lower(): name for name in ("DM", "DH", "DV") for horizon in ("rs", "rd")
}


def load_probe(source: ProbeSource) -> Probe:
    """Return the probe that `source` names, to inspect or modify. Fits accept the same sources directly.

    Parameters
    ----------
    source : str, path or (path, path)
        "desi-dr1", "desi-dr2", "planck" or "planck-desi"; or BAO in Cobaya's format, as the file of values and that of
        their covariance. The first is enough if the second lies beside it, with "cov" in its name for "mean".

    Returns
    -------
    Probe

    Examples
    --------
    >>> sn.load_probe("planck")
    <Probe planck: 3 of theta_star, omega_b, omega_m>
    """
    if isinstance(source, Probe):
        return source
    if isinstance(source, str) and source.lower() in (*CMB, *_DESI):
        return CMB.get(source.lower()) or _load_desi(source.lower())
    return _read_bao(*get_probe_files(source))


def load_probes(sources: Any) -> tuple[Probe, ...]:
    """Return the probes for `sources`, which is None, one source or a list of them."""
    if isinstance(sources, str | os.PathLike | Probe):
        sources = [sources]
    return tuple(map(load_probe, sources or ()))


def get_probe_files(source: Any) -> list[Path]:
    """Return the paths of the values and the covariance of `source`, or none for a built-in CMB probe."""
    if isinstance(source, str) and source.lower() in (*CMB, *_DESI):
        return [
            fetch_file(f"{_DESI[source.lower()]}_{part}.txt")
            for part in ("mean", "cov")
            if source.lower() in _DESI
        ]
    if isinstance(source, tuple | list) and len(source) == 2:
        return [Path(file).expanduser() for file in source]
    if not isinstance(source, str | os.PathLike) or not (path := Path(source).expanduser()).is_file():
        raise CatalogueError(
            f"{source!r} is neither a file nor a probe. The probes are {format_list([*_DESI, *CMB])}."
        )
    covariance_path = path.with_name("cov".join(path.name.rsplit("mean", 1)))
    if covariance_path == path or not covariance_path.is_file():
        raise CatalogueError(
            f"No covariance lies beside {path}. Give both files, as probes=[(values, covariance)]."
        )
    return [path, covariance_path]


@cache
def _load_desi(name: str) -> Probe:
    probe = _read_bao(*get_probe_files(name))
    probe.name = name
    probe.source = "DESI"
    return probe


def _read_bao(values_path: Path, covariance_path: Path) -> Probe:
    table = read_headerless_table(read_unpacked(values_path), values_path.name)
    quantities = table.iloc[:, -1].str.lower().map(_QUANTITIES)
    if table.shape[1] != 3 or quantities.isna().any():
        raise CatalogueError(
            f"Each row of {values_path.name} must be a redshift, a value, and one of DM_over_rs, DH_over_rs and "
            "DV_over_rs."
        )
    z, mean = _convert_to_floats(table.iloc[:, :2], values_path).T
    matrix = _convert_to_floats(
        read_headerless_table(read_unpacked(covariance_path), covariance_path.name), covariance_path
    )
    if matrix.size == len(z) ** 2:
        matrix = matrix.reshape(len(z), len(z))
    return Probe(quantities.tolist(), mean, matrix, z, values_path.stem)


def _convert_to_floats(table: pd.DataFrame, path: Path) -> np.ndarray:
    try:
        return table.to_numpy(dtype=float)
    except ValueError as error:
        raise CatalogueError(f"{path.name} has text where a number should be: {error}.") from error
