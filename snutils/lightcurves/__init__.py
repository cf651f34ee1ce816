"""Light curves, real and simulated, fitted with sncosmo's SALT2.4."""

import sys
from importlib.util import find_spec

if not find_spec("sncosmo") and sys.version_info >= (3, 15):
    raise ModuleNotFoundError(
        "Light curves need Python 3.14: sncosmo depends on h5py, which has no build for Python 3.15. "
        'With Python 3.14, run pip install ".[lightcurves]" in a checkout of snutils.',
        name="sncosmo",
    )
if not (find_spec("sncosmo") and find_spec("iminuit")):
    raise ModuleNotFoundError(
        'Light curves need sncosmo and iminuit: run pip install ".[lightcurves]" in a checkout of snutils.',
        name="sncosmo",
    )

from .batch import fit_files
from .fitter import FitError, amplitude, fit, magnitude, salt2
from .photometry import light_curve
from .reading import read_snana
from .simulation import simulate
from .surveys import SURVEYS, Survey

__all__ = [
    "SURVEYS",
    "Survey",
    "light_curve",
    "simulate",
    "FitError",
    "amplitude",
    "fit",
    "fit_files",
    "magnitude",
    "read_snana",
    "salt2",
]
