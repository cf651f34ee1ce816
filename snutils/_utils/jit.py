"""How the numerical kernels are compiled, and an exp and a normal distribution whose loops vectorise."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numba import njit
from numpy.polynomial import Chebyshev, Polynomial
from scipy.special import erfcx

from .types import Array


def compile_kernel(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    """Return a decorator that compiles a function with `numba.njit` and these further `options`.

    The function releases the GIL and divides by zero as numpy does. Its machine code is kept on disk if
    numba has a directory to write to, and is otherwise compiled again in each process.
    """
    options = {"nogil": True, "error_model": "numpy", **options}

    def compile_function(function: Callable[..., Any]) -> Any:
        try:
            return njit(cache=True, **options)(function)
        except RuntimeError:  # numba raises nothing narrower when no directory is writable.
            return njit(**options)(function)

    return compile_function


#: For a small function that a vectorised loop calls. It keeps the order of its arithmetic, whatever its caller does.
inline_kernel = compile_kernel(forceinline=True, fastmath=False)


_TAYLOR = tuple(1 / math.factorial(n) for n in reversed(range(10)))

#: Adding this rounds a float to an integer, and leaves that integer's biased exponent in the lowest bits.
_ROUNDER = 1.5 * 2.0**52 + 1023

#: Products of a few numbers no smaller than exp(-460) rarely fall among the subnormals, which are slow.
_MAX_EXPONENT = 460.0

_TAIL_SCALE = 5.0


def _compute_tail_ratio(u: Array) -> Array:
    """Return Φ(-t) exp(t² / 2) / `u`, which is smooth in u = s / (s + t), with s = `_TAIL_SCALE`."""
    return erfcx(_TAIL_SCALE * (1 / u - 1) / math.sqrt(2)) / (2 * u)


_TAIL = tuple(
    Chebyshev.interpolate(_compute_tail_ratio, 11, (0.14, 1)).convert(kind=Polynomial).coef[::-1].tolist()
)


@inline_kernel
def _evaluate_polynomial(coefficients: tuple[float, ...], x: float) -> float:
    """Return the polynomial at `x` with an even number of `coefficients`, highest first. Pairs halve the latency."""
    total = coefficients[0] * x + coefficients[1]
    for n in range(2, len(coefficients), 2):
        total = total * (x * x) + (coefficients[n] * x + coefficients[n + 1])
    return total


@inline_kernel
def exp(x: float) -> float:
    """Return exp(`x`) to a relative error of 1e-11, as 2ⁿ exp(x - n ln 2). It is constant beyond |x| = 460."""
    x = min(max(x, -_MAX_EXPONENT), _MAX_EXPONENT)
    rounded = np.float64(x * (1 / math.log(2)) + _ROUNDER)
    power = np.int64(rounded.view(np.int64) << 52).view(np.float64)
    return power * _evaluate_polynomial(_TAYLOR, x - (rounded - _ROUNDER) * math.log(2))


@inline_kernel
def normal_cdf_and_pdf(t: float) -> tuple[float, float]:
    """Return the standard normal's Φ(`t`) and φ(`t`), each to a relative error of 2e-9 for |t| ≤ 30."""
    gaussian = exp(-t * t / 2)
    u = _TAIL_SCALE / (_TAIL_SCALE + abs(t))
    tail = gaussian * u * _evaluate_polynomial(_TAIL, u)
    return tail if t < 0 else 1 - tail, gaussian * (1 / math.sqrt(2 * math.pi))
