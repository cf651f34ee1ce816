"""Linear algebra: spectral functions, and symmetric 3 × 3 matrices for the kernels."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from .jit import compile_kernel
from .types import Array

type Vector = tuple[float, float, float]

#: A symmetric 3 × 3 matrix, as its entries 00, 11, 22, 01, 02 and 12.
type PackedMatrix = tuple[float, float, float, float, float, float]

#: The index in a `PackedMatrix` of each entry of the square matrix.
UNPACK = np.array([[0, 3, 4], [3, 1, 5], [4, 5, 2]])


@compile_kernel(fastmath=True, inline="always")
def invert_packed(S: PackedMatrix) -> tuple[PackedMatrix, float]:
    """Return the inverse and the determinant of `S`."""
    s00, s11, s22, s01, s02, s12 = S
    cofactors = (s11 * s22 - s12 * s12, s02 * s12 - s01 * s22, s01 * s12 - s02 * s11)
    determinant = s00 * cofactors[0] + s01 * cofactors[1] + s02 * cofactors[2]
    scale = 1 / determinant
    return (
        cofactors[0] * scale,
        (s00 * s22 - s02 * s02) * scale,
        (s00 * s11 - s01 * s01) * scale,
        cofactors[1] * scale,
        cofactors[2] * scale,
        (s01 * s02 - s00 * s12) * scale,
    ), determinant


@compile_kernel(fastmath=True, inline="always")
def multiply_packed(S: PackedMatrix, x: Vector) -> Vector:
    """Return the product of the matrix `S` and the vector `x`."""
    return (
        S[0] * x[0] + S[3] * x[1] + S[4] * x[2],
        S[3] * x[0] + S[1] * x[1] + S[5] * x[2],
        S[4] * x[0] + S[5] * x[1] + S[2] * x[2],
    )


def clip_eigenvalues(matrix: Array, minimum: float) -> Array:
    """Return the symmetric `matrix` with its eigenvalues made positive and raised to `minimum`."""
    try:
        np.linalg.cholesky(matrix - minimum * np.eye(len(matrix)))
    except np.linalg.LinAlgError:
        values, vectors = np.linalg.eigh(matrix)
        return vectors * np.maximum(np.abs(values), minimum) @ vectors.T
    return matrix


def compute_matrix_power(matrix: Array, exponent: float, minimum: float = 1e-9) -> Array:
    """Return the symmetric `matrix` to the power `exponent`, after raising its eigenvalues to `minimum`."""
    values, vectors = np.linalg.eigh(matrix)
    return vectors * np.maximum(values, minimum) ** exponent @ vectors.T


def build_lattice(values: NDArray[Any], dimensions: int) -> NDArray[Any]:
    """Return every row of `dimensions` entries drawn from `values`, with the last column varying fastest."""
    return values[np.indices((len(values),) * dimensions).reshape(dimensions, len(values) ** dimensions).T]
