"""The .dataset files of CosmoMC and Cobaya, which name a table and its matrices."""

import re
from collections.abc import Mapping
from pathlib import Path, PureWindowsPath

import numpy as np
import pandas as pd

from ...errors import CatalogueError
from .builder import CatalogueBuilder
from .columns import parse_strings, resolve_columns
from .convert import convert_table, detect_layout
from .covariance import attach_covariance, is_diagonal_too_small, read_matrix
from .files import read_file, read_unpacked

#: What V0, Va, Vb, V0a, V0b and Vab are called in the settings.
_MATRICES = ("mag", "stretch", "colour", "mag_stretch", "mag_colour", "stretch_colour")

#: What CosmoMC takes for a setting that the file leaves out.
_DEFAULTS = {"pecz": "0.001", "intrinsicdisp": "0.13"}

_SNLS3_SURVEYS = {"0": "SNLS", "1": "low-z", "2": "HST", "3": "SDSS"}


class Dataset:
    """The ``key = value`` lines of a .dataset file."""

    def __init__(self, path: Path) -> None:
        text = read_unpacked(path).decode("utf-8-sig", errors="replace").replace("\r", "\n")
        lines = re.findall(r"^\s*(\w+)\s*=([^#\n]*)", text, re.MULTILINE)
        self.path = path
        self.settings = {key.lower(): value.strip().strip("\"'") for key, value in lines if value.strip()}

    def is_set(self, key: str) -> bool:
        """Return whether the logical setting `key` is true."""
        return self.settings.get(key, "F").upper().startswith(("T", ".T", "Y", "1"))

    def get_number(self, key: str, default: float = 0.0) -> float:
        """Return the numerical setting `key`, which may have Fortran's D for an exponent, or else `default`."""
        try:
            return float(self.settings.get(key, str(default)).upper().replace("D", "E"))
        except ValueError as error:
            raise CatalogueError(
                f"{self.path.name}: {key} is {self.settings[key]!r}, which is not a number."
            ) from error

    def get_path(self, key: str) -> Path:
        """Return the path in the setting `key` if that file exists, or else the same file name beside the .dataset."""
        configured = PureWindowsPath(self.settings.get(key, ""))
        if not configured.name:
            raise CatalogueError(f"{self.path.name} has no line '{key} = ...' that names a file.")
        candidate = self.path.parent / configured.as_posix()
        return candidate if candidate.is_file() else self.path.with_name(configured.name)

    def get_matrix_paths(self) -> dict[str, Path]:
        """Return the path of each matrix. Cobaya's newer data sets name theirs without has_mag_covmat."""
        kinds = [kind for kind in _MATRICES if self.is_set(f"has_{kind}_covmat")]
        if "has_mag_covmat" not in self.settings and "mag_covmat_file" in self.settings:
            kinds.insert(0, "mag")
        return {kind: self.get_path(f"{kind}_covmat_file") for kind in kinds}


def read_dataset(
    path: Path, column_map: Mapping[str, str], raw: bool | None, systematics: bool
) -> CatalogueBuilder:
    """Read the table that `path` names, with its settings. Light-curve fits get matrices only with `systematics`."""
    dataset = Dataset(path)
    matrices = dataset.get_matrix_paths()
    if systematics and not matrices:
        raise CatalogueError(f"{path.name} names no systematics matrices.")
    frame = read_file(dataset.get_path("data_file"), column_map)
    source_names = resolve_columns(list(frame.columns), column_map, path.name)
    has_distances = detect_layout(source_names) != "lcparams" and bool(
        {"mu", "mb_corrected"} & set(source_names)
    )
    builder = convert_table(
        frame, column_map, path.name, raw, with_matrix=has_distances and "mag" in matrices and not raw
    )
    # Cobaya's newer likelihoods read tables of other layouts, or with no errors, and add nothing to those.
    if builder.layout == "lcparams" and builder["mb_err"].any():
        dataset.settings = _DEFAULTS | dataset.settings

    builder.columns["z_err"] = np.hypot(
        builder.columns.get("z_err", 0 * builder["z"]), dataset.get_number("pecz")
    )
    if "x1" not in builder.columns:
        _add_scatter(builder, dataset, frame)
        if "mag" in matrices:
            _add_covariance(builder, dataset, matrices["mag"])
    elif systematics:
        builder.matrices = np.zeros((len(_MATRICES), len(frame), len(frame)))
        for kind, file in matrices.items():
            builder.matrices[_MATRICES.index(kind)] = read_matrix(file, builder)

    if dataset.settings.get("name", "").casefold() == "snls 3rd year":
        # SNLS3 is set up as March et al. (2014) fit it, whether it is loaded by name or by path.
        if "survey" not in column_map:
            builder.columns["survey"] = np.array(
                [_SNLS3_SURVEYS.get(label, label) for label in builder["survey"]]
            )
        builder.notes.append(
            "SNLS3 is fitted with one absolute magnitude; mass_step=True gives its twoscriptmfit."
        )
    elif dataset.is_set("twoscriptmfit"):
        _set_mass_split(builder, dataset)
    return builder


def _add_scatter(builder: CatalogueBuilder, dataset: Dataset, frame: pd.DataFrame) -> None:
    """Add intrinsicdisp from `dataset` to the errors of the distances in `builder`."""
    # The scatters are indexed by the file's sets, whichever column the surveys are taken from.
    column_name = resolve_columns(list(frame.columns), {}, builder.name).get("survey")
    sets = parse_strings(frame[column_name]) if column_name else [""] * len(frame)
    scatter = [
        dataset.get_number(f"intrinsicdisp{label}", dataset.get_number("intrinsicdisp")) for label in sets
    ]
    if any(scatter):
        builder.columns["mb_err"] = np.hypot(builder["mb_err"], scatter)
        builder.notes.append(
            f"intrinsicdisp ({np.median(scatter):g} mag) was added to the errors in quadrature."
        )


def _add_covariance(builder: CatalogueBuilder, dataset: Dataset, file: Path) -> None:
    """Attach the matrix in `file`. CosmoMC's and DES's of 2024 hold only systematics, unlike Pantheon+'s and covtot."""
    matrix = read_matrix(file, builder)
    by_convention = dataset.is_set("has_mag_covmat") or builder.layout in ("des", "lcparams")
    by_convention = by_convention and file.suffix.lower() != ".npz"
    systematics_only = by_convention or is_diagonal_too_small(matrix, np.nan_to_num(builder["mb_err"]))
    attach_covariance(builder, matrix, systematics_only and builder.layout != "pantheon+")


def _set_mass_split(builder: CatalogueBuilder, dataset: Dataset) -> None:
    if "host_mass" not in builder.columns:
        raise CatalogueError(
            f"{builder.name} sets twoscriptmfit, but its table has no 3rdvar to split the hosts by."
        )
    cut = dataset.get_number("scriptmcut", 10.0)
    heavy = builder["host_mass"] > cut
    if heavy.any() and not heavy.all():
        # CosmoMC counts a host at the cut as light, where a mass step counts it as heavy.
        builder.mass_split = float(np.nextafter(cut, np.inf))
        builder.notes.append(f"As twoscriptmfit asks, fits have a mass step for hosts above {cut:g}.")
