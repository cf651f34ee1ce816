"""The batched Newton minimiser."""

import numpy as np
import pytest

from snutils.inference.optimisers import find_minima


@pytest.mark.parametrize("dimensions", [20, 44])
def test_find_minima_converges_from_linear_region_in_many_dimensions(dimensions):
    """Far from the minimum every axis takes its longest step, so the trust radius must shrink on each axis."""
    centre = np.linspace(0.1, 0.3, dimensions)

    def compute_objective(points, rows):
        return np.sqrt(1e-4 + (points - centre) ** 2).sum(axis=-1)

    position, _ = find_minima(compute_objective, np.zeros((1, dimensions)), np.arange(1), 1e-4)
    np.testing.assert_allclose(position[0], centre, atol=2e-3)
