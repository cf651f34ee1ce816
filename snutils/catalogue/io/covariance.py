"""Reading of a covariance matrix, and checks that it belongs to its table of distances."""

import gzip
import os
import zipfile
import zlib
from array import array
from pathlib import Path

import numpy as np
import pandas as pd
from astropy.io import fits
from numpy.typing import ArrayLike
from scipy.linalg import cholesky

from ..._utils.types import Array
from ...errors import CatalogueError, format_list
from .builder import CatalogueBuilder
from .columns import parse_strings
from .limits import MAX_DENSE, check_dense
from .text import normalise_separators

type MatrixSource = ArrayLike | str | os.PathLike[str]


def read_matrix(source: MatrixSource, builder: CatalogueBuilder) -> Array:
    """Return a matrix over the rows of `builder`, from an array, a DataFrame or a file: .npy, .npz, FITS or text.

    A text `source` may start with the size.
    """
    size = len(builder["name"])
    check_dense(size, builder.name)
    if isinstance(source, pd.DataFrame):
        source = _reorder_by_name(source, builder)
    label = "the covariance"
    try:
        if isinstance(source, str | os.PathLike):
            label = Path(source).name
            values = _read_matrix_file(Path(source).expanduser())
        else:
            values = np.array(source, float)
    except CatalogueError:
        raise
    except (OSError, EOFError, zlib.error) as error:
        raise CatalogueError(f"Cannot read {source}: {getattr(error, 'strerror', None) or error}.") from error
    except (ValueError, TypeError, KeyError, zipfile.BadZipFile) as error:
        raise CatalogueError(
            f"Cannot read {label} as a matrix of numbers ({str(error)[:100]}). Save it with no header or row names."
        ) from error
    if values.ndim == 1 and values.size and values.size == 1 + values[0] ** 2:
        values = values[1:]
    elif values.shape == (2 + size**2,) and (values[:2] == size).all():
        values = values[2:]
    if values.shape not in ((size, size), (size * size,)):
        description = f"shape {values.shape}" if values.ndim > 1 else f"{values.size:,} numbers"
        raise CatalogueError(
            f"{label} is the wrong size: it has {description}, but {builder.name} has {size:,} rows. "
            "Load the whole table with its whole matrix (no header or index), and cut the catalogue afterwards."
        )
    if not np.isfinite(values).all():
        raise CatalogueError(f"{label} holds NaN or infinity.")
    return values.reshape(size, size)


def _reorder_by_name(frame: pd.DataFrame, builder: CatalogueBuilder) -> pd.DataFrame:
    """Return `frame` in the order of the names in `builder`. An axis with no labels follows the other."""
    names = builder["name"]
    labelled = [parse_strings(axis.to_series()) for axis in frame.axes if _has_labels(axis, names)]
    if not labelled or frame.shape[0] != frame.shape[1]:
        return frame
    indices = []
    for labels in (labelled[0], labelled[-1]):
        if np.array_equal(labels, names):
            indices.append(np.arange(len(names)))
            continue
        if unmatched := sorted(set(names) - set(labels)):
            raise CatalogueError(
                f"The covariance is labelled ({format_list(labels, 3)}), but has no row for "
                f"{format_list(unmatched, 3)} of "
                f"{builder.name}. Label it with the names, or give its .to_numpy() if it is in the table's order."
            )
        if len(set(labels)) < len(labels) or len(set(names)) < len(names):
            raise CatalogueError(
                f"The covariance is in another order than {builder.name}, and some names repeat, so its rows cannot "
                "be matched. Put both in one order."
            )
        indices.append(pd.Index(labels).get_indexer(names))
    return frame.iloc[indices[0], indices[1]]


def _has_labels(axis: pd.Index, names: np.ndarray) -> bool:
    """Return whether `axis` has real labels, and not pandas' default numbering, unless `names` are those numbers."""
    is_numbered = np.array_equal(axis.astype(str), np.arange(len(axis)).astype(str))
    return not is_numbered or (not isinstance(axis, pd.RangeIndex) and set(axis.astype(str)) == set(names))


def _read_matrix_file(path: Path) -> Array:
    suffix = path.name.lower().removesuffix(".gz").rpartition(".")[2]
    if suffix in ("fits", "fit", "fts"):
        return np.array(fits.getdata(path), dtype=float)
    if suffix == "npy":
        return np.load(path).astype(float, copy=False)
    if suffix == "npz":
        return _read_archive(path)
    return _read_text_matrix(path)


def _read_archive(path: Path) -> Array:
    """Read the .npz at `path`: one array, or SNANA's size and upper triangle of the matrix or of its inverse."""
    with np.load(path) as archive:
        if len(archive) == 1:
            return archive[archive.files[0]].astype(float, copy=False)
        size = int(archive["nsn"].item())
        check_dense(size, path.name)
        matrix = np.zeros((size, size))
        upper = np.tri(size, dtype=bool).T
        matrix[upper] = matrix.T[upper] = archive["cov"]
    # The file does not say which it is. A distance's variance is far below 1 mag², and its inverse far above.
    if np.median(np.diag(matrix)) > 1:
        return np.linalg.inv(matrix).astype(float, copy=False)
    return matrix


def _read_text_matrix(path: Path) -> Array:
    """Return all the numbers at `path`, read in blocks, since the whole text would take many times their memory."""
    values = array("d")
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    with opener(path, "rt", encoding="utf-8-sig") as file:
        while block := file.read(2**20) + file.readline():
            # Fortran writes its exponents with a D.
            cells = normalise_separators(block).replace("D", "E").split()
            values.frombytes(np.array(cells, dtype=float).tobytes())
            if len(values) > MAX_DENSE**2 + 2:
                check_dense(MAX_DENSE + 1, path.name)
    return np.frombuffer(values)


def attach_covariance(builder: CatalogueBuilder, matrix: Array, systematics_only: bool = False) -> None:
    """Make `matrix` the covariance of `builder`, and its diagonal the errors. `matrix` is modified in place.

    With `systematics_only`, the table's squared errors are added first. DES and CosmoMC publish such matrices, so for
    their tables a diagonal that is smaller than the squared errors implies `systematics_only`.
    """
    table_errors = np.nan_to_num(builder["mb_err"])
    _symmetrise_matrix(matrix, builder.name)
    if (
        not systematics_only
        and builder.layout in ("des", "lcparams")
        and is_diagonal_too_small(matrix, table_errors)
    ):
        _check_order_of_systematics(matrix, builder)
        builder.notes.append(
            "The matrix holds only systematics, so the squared errors were added to its diagonal."
        )
        systematics_only = True
    if systematics_only:
        matrix[np.diag_indices(len(matrix))] += table_errors**2
    try:
        cholesky(matrix, check_finite=False)
    except np.linalg.LinAlgError as error:
        raise CatalogueError(
            f"The covariance of {builder.name} is not positive definite. If it holds only systematics, add the squared "
            "statistical errors to its diagonal."
        ) from error
    errors = np.sqrt(np.diag(matrix))
    _check_diagonal(errors, table_errors, builder)
    builder.columns["mb_err"] = errors
    builder.matrices = matrix[None]


def is_diagonal_too_small(matrix: Array, errors: Array) -> bool:
    """Return whether the diagonal of `matrix` is too small to include `errors`, in any order of the rows."""
    return bool(np.mean(np.sort(np.diag(matrix)) < 0.8 * np.sort(errors) ** 2) > 0.1)


def _symmetrise_matrix(matrix: Array, name: str) -> None:
    """Remove rounding asymmetry from `matrix` in place, a row at a time to avoid a copy. Reject a larger one."""
    scale = np.sqrt(np.abs(np.diag(matrix)))
    for i in range(len(matrix)):
        row = matrix[i, :i]
        column = matrix[:i, i]
        if (is_asymmetric := np.abs(row - column) > 1e-4 * scale[i] * scale[:i]).any():
            j = is_asymmetric.argmax()
            raise CatalogueError(
                f"The covariance of {name} is not symmetric: row {j + 1}, column {i + 1} is {column[j]:g}, but the "
                f"reverse is {row[j]:g}. Is it only a triangle, or were the rows sorted without it?"
            )
        row[:] = column[:] = (row + column) / 2


def _check_diagonal(errors: Array, table_errors: Array, builder: CatalogueBuilder) -> None:
    """Compare the `errors` on a covariance's diagonal with `table_errors`, which are 0 if the table has none."""
    has_error = table_errors > 0
    matrix_log_errors = np.log(errors[has_error])
    table_log_errors = np.log(table_errors[has_error])
    ratio = np.exp(np.median(matrix_log_errors - table_log_errors)) if has_error.any() else np.nan
    subject = f"The covariance of {builder.name} gives errors of typically {np.median(errors):.2g} mag"
    if np.median(errors) > 0.99 and not ratio < 1.5:
        raise CatalogueError(f"{subject}. If it is an inverse or a correlation matrix, give the covariance.")
    if ratio < 0.5:
        raise CatalogueError(
            f"{subject}, {ratio:.2g} times the table's. If it holds only systematics, add the squared "
            "statistical errors to its diagonal. If it is whole, remove the table's column of errors."
        )
    if len(matrix_log_errors) >= 8 and _is_permuted(matrix_log_errors, table_log_errors):
        raise CatalogueError(
            f"The covariance of {builder.name} has errors like the table's, but on other rows: it is in another order. "
            "Give the table that was published with it. If the order is right, remove the table's column of errors."
        )
    if ratio < 0.9 and builder.layout != "pantheon+":
        builder.notes.append(
            f"The covariance's errors, which are the ones used, are typically {ratio:.2g} times the table's. "
            "It must include the statistical errors."
        )


def _is_permuted(matrix_log_errors: Array, table_log_errors: Array) -> bool:
    """Return whether the two sets of log errors agree only after both are sorted."""
    differences = matrix_log_errors - table_log_errors
    sorted_differences = np.sort(matrix_log_errors) - np.sort(table_log_errors)
    if len(matrix_log_errors) >= 20 and np.std(differences) > np.max(
        [0.05, np.std(table_log_errors), 3 * np.std(sorted_differences)]
    ):
        return True
    # Systematics only add, so no row of the matrix may fall below the table's by more than rounding explains.
    if sorted_differences.min() > -0.06:
        return bool(differences.min() < 2 * min(sorted_differences.min(), 0) - 0.03)
    # The table's errors are of another kind, as Pantheon+'s are, and only their pattern can be compared.
    return bool(
        np.median(np.abs(differences - np.median(differences))) > 0.03 + 3 * np.std(sorted_differences)
    )


def _check_order_of_systematics(matrix: Array, builder: CatalogueBuilder) -> None:
    """Check the row order of `matrix`: supernovae of one survey and redshift should share the most systematics."""

    def compute_roughness(order: np.ndarray) -> float:
        a = order[:-1]
        b = order[1:]
        return float(np.median(matrix[a, a] + matrix[b, b] - 2 * matrix[a, b]))

    original_roughness = compute_roughness(np.arange(len(matrix)))
    if (
        len(matrix) >= 50
        and compute_roughness(np.lexsort([builder["z"], builder["survey"]])) > 2 * original_roughness + 1e-12
    ):
        raise CatalogueError(
            f"The matrix of systematics is in another order than {builder.name}: its neighbouring rows are alike, but "
            "not those of like redshift. Give the table that was published with it."
        )
