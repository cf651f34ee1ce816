"""Do the surveys in a supernova compilation agree, and what cosmology do they give?"""

from importlib import import_module
from importlib.metadata import version
from types import ModuleType

from ._utils.latex import to_latex
from .analysis.consistency.calibration import compute_p_values, mocks_needed
from .analysis.consistency.result import Consistency
from .analysis.consistency.runner import consistency
from .analysis.matching import match
from .analysis.method_comparison import Comparison, compare
from .analysis.model_comparison import ModelComparison, compare_models
from .analysis.tension import Tension, tension
from .catalogue.concatenate import concatenate
from .catalogue.core import MIN_SUPERNOVAE, Catalogue
from .catalogue.cuts import usual_cuts
from .catalogue.io.bao import load_probe
from .catalogue.io.downloads import fetch_file
from .catalogue.io.load import load
from .cosmology.distances import distance_modulus
from .cosmology.probes import Probe
from .errors import CatalogueError, CatalogueWarning, ConvergenceError
from .inference.evaluation import bhm_log_likelihood, chi_squared, likelihood, log_evidences
from .inference.fitting import fit_bhm, fit_chi2, fit_likelihood, fit_probes
from .inference.result import Fit, read_fit
from .models.base import Likelihood
from .models.simulate import simulate, simulate_many
from .models.simulation.pool import Pool
from .models.simulation.selection import Selection
from .models.simulation.truth import Truth
from .models.specification import Specification
from .priors import Gaussian, Prior

__version__ = version("snutils")
__all__ = [
    "MIN_SUPERNOVAE",
    "Catalogue",
    "CatalogueError",
    "CatalogueWarning",
    "Comparison",
    "Consistency",
    "ConvergenceError",
    "Fit",
    "Gaussian",
    "Likelihood",
    "ModelComparison",
    "Pool",
    "Prior",
    "Probe",
    "Selection",
    "Specification",
    "Tension",
    "Truth",
    "bhm_log_likelihood",
    "chi_squared",
    "compare",
    "compare_models",
    "compute_p_values",
    "concatenate",
    "consistency",
    "distance_modulus",
    "fetch_file",
    "fit_bhm",
    "fit_chi2",
    "fit_likelihood",
    "fit_probes",
    "likelihood",
    "load",
    "load_probe",
    "log_evidences",
    "match",
    "mocks_needed",
    "read_fit",
    "simulate",
    "simulate_many",
    "tension",
    "to_latex",
    "usual_cuts",
]


def __getattr__(name: str) -> ModuleType:
    # matplotlib is slow to import and sncosmo is optional, so these subpackages are imported on first use.
    if name in ("plot", "lightcurves"):
        return import_module(f".{name}", __name__)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
