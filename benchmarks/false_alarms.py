"""Measure the false positive rate of the hierarchical model's test on consistent mocks of JLA."""

import numpy as np
from timing import print_table

import snutils as sn
from snutils._utils.parallel import limit_blas_threads
from snutils.analysis.consistency.calibration import compute_rank_p
from snutils.analysis.suspiciousness import compute_suspiciousness_p
from snutils.models.simulation.mocks import Mocks

MOCK_COUNT = 1000


def format_rates(p):
    """Return the fractions of `p` that are at most 0.05 and at most 0.01, as text."""
    return f"{np.mean(p <= 0.05):.1%} / {np.mean(p <= 0.01):.1%}"


jla = sn.load("jla")
test = sn.consistency(jla, method="bhm")
mocks = Mocks.from_array(jla, sn.simulate_many(jla, test.truth, MOCK_COUNT, seed=1))
with limit_blas_threads():
    log_s, _, d, _ = test._statistic.evaluate_mocks(mocks).transpose(2, 0, 1)
formula_p = compute_suspiciousness_p(log_s, d)
rank_p = compute_rank_p(log_s, test.null)
rows = [
    [
        f"{row['survey_a']} / {row['survey_b']}",
        format_rates(formula_p[:, pair_index]),
        format_rates(rank_p[:, pair_index]) if row["calibration"] == "mocks" else "",
    ]
    for pair_index, row in enumerate(test.table)
]
print_table(["Pair", "By the χ² formula", "By mocks"], rows)
