"""Newton's method on many small problems at once, with finite differences and a trust region.

scipy solves one problem at a time. benchmarks/handwritten.py shows what that would cost for a batch of mocks.
"""

import math
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np

from .._utils.jit import compile_kernel
from .._utils.types import Array, Indices, Mask
from ..errors import ConvergenceError

#: A function of points with shape (rows, points, dimensions), and of the problem that each row belongs to.
type BatchObjective = Callable[[Array, Indices], Array]

_DELTA = 3e-5  # The step of the finite differences, in coordinates whose range is of order 1.
_MAX_RADIUS = 0.7  # The longest step along any principal axis.
_MIN_CURVATURE = 1e-3  # A direction with less curvature than this is one that the data do not constrain.
_MAX_ITERATIONS = 5000


class NewtonState(NamedTuple):
    """The state of Newton's method, with a row for each problem.

    Attributes
    ----------
    position, value : numpy.ndarray
        The lowest point so far. The value is infinite if it was so at the start.
    derivatives : numpy.ndarray
        The gradient there, followed by the rows of the Hessian.
    step, predicted_gain : numpy.ndarray
        The next step, which has not been tried, and the decrease that it should give.
    radius : numpy.ndarray
        The trust radius along each principal axis.
    covariance_factor : numpy.ndarray
        A matrix A with A Aᵀ = the inverse Hessian.
    """

    position: Array
    value: Array
    derivatives: Array
    step: Array
    predicted_gain: Array
    radius: Array
    covariance_factor: Array


def run_newton(objective: BatchObjective, start: Array, problems: Indices, tolerance: float) -> NewtonState:
    """Minimise `objective` for `problems` from the rows of `start`, until a step should gain less than `tolerance`."""
    size, dimensions = start.shape
    state = NewtonState(
        position=start.copy(),
        value=np.full(size, np.inf),
        derivatives=np.zeros((size, 1 + dimensions, dimensions)),
        step=np.zeros(start.shape),
        predicted_gain=np.zeros(size),
        radius=np.full(size, _MAX_RADIUS),
        covariance_factor=np.empty((size, dimensions, dimensions)),
    )
    checkpoint = np.full(size, np.inf)
    active = np.arange(size)
    for iteration in range(1, _MAX_ITERATIONS):
        if not len(active):
            return state
        trials = (state.position[active] + state.step[active])[:, None] + _build_stencil(dimensions)
        active = active[
            _update_state(state, active, np.ascontiguousarray(objective(trials, problems[active])), tolerance)
        ]
        if (
            iteration % 25 == 0
        ):  # Along a flat, curved valley the steps never converge, but they cease to matter.
            active = active[checkpoint[active] - state.value[active] > tolerance]
            checkpoint = state.value.copy()
    raise ConvergenceError(f"The search for the best fit did not converge in {_MAX_ITERATIONS:,} steps.")


def find_minima(
    objective: BatchObjective, start: Array, problems: Indices, tolerance: float
) -> tuple[Array, Array]:
    """Return each minimum of `objective` and its value, by `run_newton` with its last step taken where that helps."""
    state = run_newton(objective, start, problems, tolerance)
    last_values = objective((state.position + state.step)[:, None], problems)[:, 0]
    return state.position + state.step * (last_values < state.value)[:, None], np.minimum(
        last_values, state.value
    )


@cache
def _build_stencil(dimensions: int) -> Array:
    """Return offsets that determine a quadratic in `dimensions`: 0, ±δ on each axis, then +δ on each pair of axes."""
    eye = np.eye(dimensions)
    first, second = np.triu_indices(dimensions, 1)
    return _DELTA * np.vstack([np.zeros(dimensions), eye, -eye, eye[first] + eye[second]])


@compile_kernel(inline="always")
def _fill_derivatives(derivatives: Array, values: Array) -> None:
    """Fill `derivatives` with the gradient and the Hessian, from `values` on the stencil."""
    dimensions = derivatives.shape[1]
    corner = 1 + 2 * dimensions
    for i in range(dimensions):
        above = values[1 + i] - values[0]
        below = values[1 + dimensions + i] - values[0]
        derivatives[0, i] = (above - below) / (2 * _DELTA)
        derivatives[1 + i, i] = (above + below) / _DELTA**2
        for j in range(i + 1, dimensions):
            derivatives[1 + i, j] = derivatives[1 + j, i] = (
                values[corner] - values[1 + j] - above
            ) / _DELTA**2
            corner += 1


@compile_kernel()
def _update_state(state: NewtonState, active: Indices, values: Array, tolerance: float) -> Mask:
    """Accept each `active` row's step if its `values` on the stencil are lower, and plan its next step.

    Return which of those rows have not converged to `tolerance`.
    """
    dimensions = state.position.shape[1]
    is_unconverged = np.empty(len(active), dtype=np.bool_)
    diagonalised, axes = np.empty((2, dimensions, dimensions))
    for n, row in enumerate(active):
        step = state.step[row]
        gain = state.value[row] - values[n, 0] if math.isfinite(values[n].sum()) else -math.inf
        squared_length = 0.0
        for i in range(dimensions):
            squared_length += step[i] ** 2
            state.position[row, i] += step[i] if gain > 0 else 0.0
            step[i] = 0
        if gain > state.predicted_gain[row] / 4:
            radius = min(1.5 * state.radius[row], _MAX_RADIUS)
        else:  # The radius bounds each axis, so in many dimensions a step can be several times longer than it.
            radius = min(math.sqrt(squared_length), state.radius[row]) / 3
        state.radius[row] = radius
        if gain > 0:
            state.value[row] = values[n, 0]
            _fill_derivatives(state.derivatives[row], values[n])

        _diagonalise_matrix(state.derivatives[row, 1:], diagonalised, axes)
        predicted_gain = longest_move = 0.0
        for j in range(dimensions):
            curvature = diagonalised[j, j]
            clipped_curvature = max(abs(curvature), _MIN_CURVATURE)
            gradient = 0.0
            for i in range(dimensions):
                gradient += state.derivatives[row, 0, i] * axes[i, j]
            # On a ridge the gradient may vanish, so the step leaves it by the whole radius.
            move = math.copysign(radius, -gradient)
            if curvature >= -_MIN_CURVATURE:
                move = min(max(-gradient / clipped_curvature, -radius), radius)
            predicted_gain -= move * (gradient + curvature * move / 2)
            longest_move = max(longest_move, abs(move))
            for i in range(dimensions):
                step[i] += axes[i, j] * move
                state.covariance_factor[row, i, j] = axes[i, j] / math.sqrt(clipped_curvature)
        state.predicted_gain[row] = predicted_gain
        # The last step must be short enough for the quadratic to hold.
        is_small = predicted_gain < tolerance and longest_move < min(radius, math.sqrt(tolerance) / 3)
        is_unconverged[n] = predicted_gain > 1e-6 and not is_small
    return is_unconverged


@compile_kernel()
def _diagonalise_matrix(matrix: Array, A: Array, axes: Array) -> None:
    """Put the eigenvalues of the symmetric `matrix` on the diagonal of `A`, and its eigenvectors in columns of `axes`.

    Jacobi's rotations take a fraction of LAPACK's time for matrices as small as most of ours.
    """
    size = len(A)
    for i in range(size):
        for j in range(size):
            A[i, j] = matrix[i, j]
            axes[i, j] = i == j
    for _ in range(30):
        has_rotated = False
        for p in range(size):
            for q in range(p):
                if A[p, q] ** 2 <= 1e-12 * abs(A[p, p] * A[q, q]):
                    continue
                has_rotated = True
                ratio = (A[q, q] - A[p, p]) / (2 * A[p, q])
                tangent = math.copysign(1, ratio) / (abs(ratio) + math.sqrt(ratio * ratio + 1))
                cosine = 1 / math.sqrt(tangent * tangent + 1)
                for target in (A, axes):
                    for k in range(size):
                        previous = target[k, p]
                        target[k, p] = cosine * (previous - tangent * target[k, q])
                        target[k, q] = cosine * (tangent * previous + target[k, q])
                for k in range(size):
                    previous = A[p, k]
                    A[p, k] = cosine * (previous - tangent * A[q, k])
                    A[q, k] = cosine * (tangent * previous + A[q, k])
        if not has_rotated:
            return
