"""The suspiciousness of Handley & Lemos (2019), from the fits of two data sets and their joint fit."""

import numpy as np
from scipy.special import chdtrc, chdtri

from .._utils.types import Array


def compute_suspiciousness(joint: Array, a: Array, b: Array) -> tuple[Array, Array, Array, Array]:
    """Return ln R, ln S, the number d of parameters that both data sets constrain, and p.

    `joint`, `a` and `b` each hold a fit's ln Z, ⟨ln L⟩ and dimensionality 2 Var(ln L) along their last axis.
    ln S is ln R without the prior volume. If the data sets agree, d - 2 ln S is about χ² with d degrees of freedom.
    """
    log_r, log_s, minus_d = (joint - a - b).T
    return log_r, log_s, -minus_d, compute_suspiciousness_p(log_s, -minus_d)


def compute_suspiciousness_p(log_s: Array, d: Array) -> Array:
    """Return the probability that χ² with `d` degrees of freedom, but at least 1, exceeds `d` - 2 `log_s`."""
    d = np.maximum(d, 1)
    return chdtrc(d, np.maximum(d - 2 * log_s, 0))


def compute_suspiciousness_quantile(p: Array | float, d: Array) -> Array:
    """Return the ln S at which `compute_suspiciousness_p` gives `p` for `d` degrees of freedom."""
    d = np.maximum(d, 1)
    return (d - chdtri(d, p)) / 2
