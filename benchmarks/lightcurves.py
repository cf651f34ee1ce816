"""Light-curve fits per second, against a plain loop over sncosmo.fit_lc.

    python benchmarks/lightcurves.py [directory of SNANA light curves]

The default directory is Foundation DR1's, in SNUTILS_DATA. Every row fits the same points with the model's covariance.
"""

import os
import sys
import warnings
from pathlib import Path

import numpy as np
import sncosmo
from timing import print_table, time_call

from snutils import CatalogueWarning
from snutils._utils.parallel import get_cpu_count, get_process_pool, limit_blas_threads
from snutils.lightcurves import fit, fit_files, magnitude, read_snana, salt2
from snutils.lightcurves.fitter import PHASE_RANGE, WAVELENGTH_RANGE


def fit_with_sncosmo(curves):
    model, magnitudes = salt2(), []
    for curve in curves:
        z = curve.meta["z_hel"]
        model.set(z=z, mwebv=curve.meta["mwebv"])
        # Given wave_range, fit_lc would spend its first pass on bands that it then drops.
        rest_wavelengths = np.array([sncosmo.get_bandpass(band).wave_eff for band in curve["band"]]) / (1 + z)
        points = curve[(rest_wavelengths > WAVELENGTH_RANGE[0]) & (rest_wavelengths < WAVELENGTH_RANGE[1])]
        _, fitted_model = sncosmo.fit_lc(
            points, model, ["t0", "x0", "x1", "c"], modelcov=True, phase_range=PHASE_RANGE
        )
        magnitudes.append(magnitude(fitted_model["x0"]))
    return np.array(magnitudes)


def fit_with_snutils(curves):
    return np.array([fit(curve, curve.meta["z_hel"], curve.meta["mwebv"])["mb"] for curve in curves])


if __name__ == "__main__":
    if len(sys.argv) < 2 and "SNUTILS_DATA" not in os.environ:
        sys.exit(__doc__)
    directory = Path(sys.argv[1] if sys.argv[1:] else f"{os.environ['SNUTILS_DATA']}/foundation/light_curves")
    paths = sorted(directory.iterdir())
    curves = [read_snana(path) for path in paths]
    warnings.simplefilter("ignore", CatalogueWarning)
    with limit_blas_threads():
        fit_with_sncosmo(curves[:1]), fit_with_snutils(curves[:1])  # Loads the model and the bandpasses.
        runs = {
            "Plain `sncosmo.fit_lc` loop": time_call(lambda: fit_with_sncosmo(curves), 1),
            "`fit`, one core": time_call(lambda: fit_with_snutils(curves)),
        }
    runs["`fit_files` as it comes, reading included"] = time_call(
        lambda: fit_files(paths, progress=False)["mb"]
    )
    for label, repeats in [("as they start", 1), ("already started", 3)]:
        runs[f"`fit_files` on {get_cpu_count()} processes, {label}"] = time_call(
            lambda: fit_files(paths, executor=get_process_pool(), progress=False)["mb"], repeats
        )
    baseline_seconds, _, expected = runs["Plain `sncosmo.fit_lc` loop"]
    print_table(
        [f"{len(curves)} light curves", "Fits per second", "Against the loop", "Largest difference in mb"],
        [
            [
                name,
                f"{len(curves) / seconds:.0f}",
                f"{baseline_seconds / seconds:.1f}×",
                f"{np.abs(mb - expected).max():.4f}",
            ]
            for name, (seconds, _, mb) in runs.items()
        ],
    )
