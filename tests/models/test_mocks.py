"""Mock catalogues under a selection: their correction and their preserved columns."""

import numpy as np
import pytest

import snutils as sn
from snutils.models.simulation.gaussian import GaussianSimulator
from snutils.models.simulation.mocks import Mocks

pytestmark = pytest.mark.filterwarnings("ignore::snutils.CatalogueWarning")


def test_take_and_join_keep_the_correction(jla):
    mocks = Mocks.from_array(jla, sn.simulate_many(jla, sn.Truth(), 2, selection=sn.Selection()))
    assert np.ptp(mocks.correction) > 0.01
    first, second = np.arange(0, len(jla), 2), np.arange(1, len(jla), 2)
    np.testing.assert_array_equal(mocks.take(first).correction, mocks.correction[first])
    joined = mocks.take(first).join(mocks.take(second))
    np.testing.assert_array_equal(joined.correction, mocks.correction[np.append(first, second)])
    uncorrected = Mocks(mocks.observed, mocks.variances).take(first)
    np.testing.assert_array_equal(uncorrected.join(mocks).correction, np.append(0 * first, mocks.correction))


@pytest.mark.parametrize("keep_columns", [True, False])
def test_selection_preserves_fixed_x1_and_c(jla, keep_columns):
    cat = jla.select("SNLS")

    def draw_observed(selection):
        simulator = GaussianSimulator(
            cat, sn.Truth(sigma_int=0.1), selection, [np.arange(len(cat))] if keep_columns else []
        )
        return simulator.draw_mocks(np.random.default_rng(0), 20).observed

    selected = draw_observed(sn.Selection({"SNLS": 23.5}, corrected=False))
    assert np.allclose(selected[:, 1:], cat.observed[1:]) == keep_columns
    assert selected[:, 0].mean() < draw_observed(None)[:, 0].mean() - 0.02
