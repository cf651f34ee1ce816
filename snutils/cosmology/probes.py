"""Probes: Gaussian measurements of cosmological quantities by experiments other than supernova surveys."""

from collections.abc import Sequence
from itertools import combinations
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import block_diag

from .._utils.types import Array, Indices, Mask, Values
from ..errors import CatalogueError, format_list
from ..priors import DEFAULT_PRIORS, Prior
from .early_universe import PIVOT_DENSITIES, RateTerms, SoundHorizonDistances
from .models import CURVED_W0WA, Cosmology

#: Distances over the sound horizon, each at a redshift: transverse, radial, and their average over directions.
BAO = ("DM", "DH", "DV")
#: The quantities that need both H0 and omega_b to predict.
EARLY_QUANTITIES = ("theta_star", "omega_b", "omega_m", "omega_bc", "rd")
QUANTITIES = ("Om", "Ode", "w0", "wa", "H0", "hrd", *EARLY_QUANTITIES, *BAO)

#: The values of the probes' parameters from which optimisers start.
START_VALUES = {"H0": 68.0, "omega_b": PIVOT_DENSITIES["omega_b"], "hrd": 100.0}


class Probe:
    """A correlated Gaussian on some cosmological quantities, to give to a fit among its `probes`.

    Parameters
    ----------
    quantities : list of str
        Any of Om, Ode, w0 and wa; H0 in km/s/Mpc; the physical densities omega_b, omega_m and omega_bc, which lacks the
        neutrino; the sound horizon rd in Mpc, and hrd; the acoustic angle theta_star; and BAO's DM, DH and DV over rd.
    mean : array_like
        The value of each.
    covariance : array_like
        Their covariance matrix.
    z : array_like, optional
        The redshift of each. Only BAO's need one.
    name : str
        What tables and plots call it.
    source : str, optional
        The experiment. Two probes with one source share data, and are never combined.

    Examples
    --------
    >>> prior = sn.Probe(["Om", "w0"], [0.3, -1], [[1e-4, 2e-4], [2e-4, 1e-2]])
    >>> round(sn.fit_probes([prior], "flat_wcdm").std["w0"], 2)
    0.1
    """

    def __init__(
        self,
        quantities: Sequence[str],
        mean: ArrayLike,
        covariance: ArrayLike,
        z: ArrayLike | None = None,
        name: str = "Gaussian",
        source: str | None = None,
    ) -> None:
        self.quantities = np.array(quantities, dtype=str, ndmin=1)
        self.mean = np.array(mean, dtype=float, ndmin=1)
        self.covariance = np.array(covariance, dtype=float, ndmin=2)
        self.z = np.full(len(self), np.nan) if z is None else np.array(z, dtype=float, ndmin=1)
        self.name = name
        self.source = source
        self._validate_arrays()

    def _validate_arrays(self) -> None:
        if unknown := [repr(str(name)) for name in self.quantities if name not in QUANTITIES]:
            raise CatalogueError(
                f"{self.name}: a probe cannot measure {format_list(unknown)}. "
                f"It can measure {format_list(QUANTITIES, 20)}. For a parameter of the supernovae, use priors=."
            )
        size = len(self)
        if not size or (self.mean.shape, self.z.shape, self.covariance.shape) != (
            (size,),
            (size,),
            (size, size),
        ):
            raise CatalogueError(
                f"{self.name} has {size} quantities, {self.mean.size} values and a covariance of shape "
                f"{self.covariance.shape}. They must match."
            )
        if (
            not (self.z[self.is_bao] > 0).all()
            or not np.isfinite([*self.mean, *self.covariance.ravel()]).all()
        ):
            raise CatalogueError(
                f"{self.name} needs finite values, and a redshift above 0 for each of BAO's."
            )
        if (np.diag(self.covariance) <= 0).any():
            raise CatalogueError(f"The covariance of {self.name} has a variance that is not positive.")
        errors = np.sqrt(np.diag(self.covariance))
        correlation = self.covariance / errors / errors[:, None]
        if np.abs(correlation - correlation.T).max() > 1e-4 or np.linalg.eigvalsh(correlation)[0] < 1e-10:
            raise CatalogueError(f"The covariance of {self.name} is not symmetric and positive definite.")

    def __len__(self) -> int:
        return len(self.quantities)

    def __repr__(self) -> str:
        return f"<Probe {self.name}: {len(self)} of {format_list(dict.fromkeys(self.quantities))}>"

    @property
    def is_bao(self) -> Mask:
        """Whether each quantity is one of BAO's distances."""
        return np.isin(self.quantities, BAO)

    def take(self, rows: Indices) -> Probe:
        """The probe with only some of its measurements.

        Parameters
        ----------
        rows : array of int or bool
            Those to keep.

        Returns
        -------
        Probe
        """
        covariance = self.covariance[np.ix_(rows, rows)]
        return Probe(
            self.quantities[rows].tolist(), self.mean[rows], covariance, self.z[rows], self.name, self.source
        )

    def with_values(self, mean: ArrayLike) -> Probe:
        """The probe with other values and the same errors, such as a mock.

        Parameters
        ----------
        mean : array_like
            The value of each quantity.

        Returns
        -------
        Probe
        """
        return Probe(self.quantities.tolist(), mean, self.covariance, self.z, self.name, self.source)

    def predict(self, **values: float) -> Array:
        """The value of each quantity in one universe.

        Parameters
        ----------
        **values : float
            Om, and any of Ode, w0 and wa that differ from flat ΛCDM. BAO also need hrd, or H0 and omega_b, and the
            CMB needs H0 and omega_b.

        Returns
        -------
        numpy.ndarray

        Examples
        --------
        >>> sn.Probe(["omega_m"], [0.14], [[1e-6]]).predict(Om=0.3, H0=70, omega_b=0.022).round(3)
        array([0.147])
        """
        probes = CombinedProbes([self], CURVED_W0WA)
        required = ["Om", "H0", "omega_b"] if "omega_b" in values else ["Om", *probes.priors]
        allowed = [*CURVED_W0WA.priors, *START_VALUES]
        if not set(required) <= set(values) <= set(allowed):
            raise CatalogueError(
                f"A prediction for {self.name} needs {format_list(required)}, and takes only {format_list(allowed)}. "
                f"It was given {format_list(values) or 'nothing'}."
            )
        arrays = {name: np.array([value], dtype=float) for name, value in values.items()}
        return probes.predict_quantities(CURVED_W0WA.fill_defaults(arrays))[0]

    def shares_data(self, other: Probe) -> bool:
        """Whether the two come from one experiment, or hold the same measurement.

        Parameters
        ----------
        other : Probe

        Returns
        -------
        bool
        """
        same = (self.quantities[:, None] == other.quantities) & (self.mean[:, None] == other.mean)
        same &= np.diag(self.covariance)[:, None] == np.diag(other.covariance)
        return bool(same.any() or (self.source and self.source == other.source))


class CombinedProbes:
    """The measurements of independent `probes`, concatenated, and their predictions in a `cosmology`.

    Attributes
    ----------
    priors : dict of Prior
        The defaults of the parameters that the probes add to the cosmology's: hrd, or H0 with omega_b, or fewer.
    quantities, mean : numpy.ndarray
        The name and the value of every measurement.
    cholesky : numpy.ndarray
        The lower Cholesky factor of their covariance.
    """

    def __init__(self, probes: Sequence[Probe], cosmology: Cosmology) -> None:
        for a, b in combinations(probes, 2):
            if a.shares_data(b):
                raise CatalogueError(
                    f"{a.name} and {b.name} share data, so they cannot be combined. Choose one."
                )
        self._cosmology = cosmology
        self.quantities = np.concatenate([probe.quantities for probe in probes])
        self.mean = np.concatenate([probe.mean for probe in probes])
        self.cholesky = block_diag(*(np.linalg.cholesky(probe.covariance) for probe in probes))
        self._whitening = np.linalg.inv(self.cholesky).T
        self.priors: dict[str, Prior] = {name: DEFAULT_PRIORS[name] for name in self._list_parameters()}
        bao_rows = np.flatnonzero(np.isin(self.quantities, BAO))
        z, z_indices = np.unique(np.concatenate([probe.z for probe in probes])[bao_rows], return_inverse=True)
        self._z_index_by_row = dict(zip(bao_rows, z_indices, strict=True))
        self.distances = SoundHorizonDistances(cosmology, z, "theta_star" in self.quantities)

    def _list_parameters(self) -> list[str]:
        measured = set(self.quantities)
        needs_horizon = bool(measured & {*BAO, "hrd"})
        if measured & set(EARLY_QUANTITIES) or (needs_horizon and "H0" in measured):
            return ["H0", "omega_b"]
        if needs_horizon:
            return ["hrd"]
        return ["H0"] if "H0" in measured else []

    def __len__(self) -> int:
        return len(self.mean)

    def estimate_parameters(self, Om: Array) -> dict[str, Any]:
        """Return starting values of the probes' parameters for each of `Om`. The CMB nearly fixes Om h²."""
        values = {name: np.full(len(Om), START_VALUES[name]) for name in self.priors}
        densities = self.mean[np.isin(self.quantities, ["omega_m", "omega_bc"])]
        if len(densities):
            values["H0"] = 100 * np.sqrt(densities[0] / Om)
        return values

    def predict_quantities(self, values: Values, terms: RateTerms | None = None) -> Array:
        """Return every quantity for each universe of `values`, in rows. Pass their `terms` if already computed."""
        terms = terms or self.distances.compute_rate_terms(values)
        by_name = self.distances.predict_quantities(values, terms) | self._cosmology.fill_defaults(values)
        predicted = np.empty((len(self), len(values["Om"])))
        for row, name in enumerate(self.quantities):
            predicted[row] = by_name[name][self._z_index_by_row[row]] if name in BAO else by_name[name]
        return predicted.T

    def compute_pulls(self, predicted: Array, observed: Array) -> Array:
        """Return `predicted` less `observed` as independent standard normals, whose squares sum to χ²."""
        return (predicted - observed) @ self._whitening


# Planck's constraint on the early universe, whatever happens later, from the chains of Lemos & Lewis (2023).
_MEAN = [0.01041027, 0.02223208, 0.14207901]
_COVARIANCE = [
    [6.62099420e-12, 1.24442058e-10, -1.19287532e-09],
    [1.24442058e-10, 2.13441666e-08, -9.40008323e-08],
    [-1.19287532e-09, -9.40008323e-08, 1.48841714e-06],
]

#: In the chains the third number has the massive neutrino in it. DESI's results follow if it is taken not to.
CMB = {
    name: Probe(["theta_star", "omega_b", third], _MEAN, _COVARIANCE, name=name, source="Planck")
    for name, third in {"planck": "omega_m", "planck-desi": "omega_bc"}.items()
}
