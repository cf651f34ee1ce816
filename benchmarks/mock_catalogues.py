"""Mock catalogues of any size, independent of the data that the package was developed on."""

import numpy as np

import snutils as sn


def build_mock(row_count, survey_count):
    """Return `row_count` supernovae with JLA's errors at 0.01 < z < 2.3, in `survey_count` overlapping surveys."""
    rng = np.random.default_rng(row_count + survey_count)
    survey_index = np.arange(row_count) % survey_count
    z = 0.01 * 230 ** ((survey_index + 2 * rng.random(row_count)) / (survey_count + 1))
    cat = sn.load("jla")[rng.integers(740, size=row_count)]
    cat = cat.replace(
        name=np.arange(row_count).astype(str), survey=np.char.add("S", survey_index.astype(str)), z=z, z_hel=z
    )
    return sn.simulate(cat, sn.Truth(M0=-19.2, sigma_int=0.1))
