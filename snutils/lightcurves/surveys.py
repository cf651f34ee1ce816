"""Surveys, described as data."""

import os
import tomllib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ..errors import CatalogueError, format_list


@dataclass(frozen=True)
class Survey:
    """How a survey observes, and which supernovae it keeps.

    Parameters
    ----------
    name : str
        The value of the column survey for its supernovae.
    depths : dict
        For each band, by its name in sncosmo, the AB magnitude that one visit measures at 5σ.
    cadence : float
        Days between visits. A visit takes every band.
    redshifts : list of float
        Evenly spaced quantiles of the kept supernovae's redshifts, from the lowest to the highest.
    weather : float
        The fraction of visits that are lost.
    first_phase : (float, float)
        Visits start at a phase drawn uniformly from this range, in rest-frame days from the peak.
    floor : float
        An error in proportion to the flux, added in quadrature to the sky's.
    x1, c : (float, float)
        The mean and the width of the Gaussian populations, before selection.
    sigma_int : float
        The coherent scatter in magnitudes, for a truth that gives none.
    peculiar_velocity : float
        In km/s.
    search_band, limit, width : str, float, float
        A supernova that peaks at AB magnitude m in this band is selected with probability Φ((limit - m) / width).
        Without a band, all are.
    min_snr, min_bands, min_epochs : float, int, int
        The cuts: `min_bands` bands must reach a signal-to-noise ratio of `min_snr`, and there must be
        `min_epochs` visits.
    radius : float, optional
        The distance in cm from the centre of the focal plane, for bands that depend on it, as MegaCam's do.

    Examples
    --------
    >>> survey = sn.lightcurves.Survey("mine", {"sdssg": 23, "sdssr": 23}, cadence=4, redshifts=[0.05, 0.3])
    """

    name: str
    depths: Mapping[str, float]
    cadence: float
    redshifts: Sequence[float]
    weather: float = 0.0
    first_phase: tuple[float, float] = (-15.0, -15.0)
    floor: float = 0.015
    x1: tuple[float, float] = (0.0, 1.0)
    c: tuple[float, float] = (0.0, 0.07)
    sigma_int: float = 0.1
    peculiar_velocity: float = 150.0
    search_band: str | None = None
    limit: float | None = None
    width: float = 0.2
    min_snr: float = 5.0
    min_bands: int = 2
    min_epochs: int = 5
    radius: float | None = None

    def __post_init__(self) -> None:
        z = self.redshifts
        spreads = (self.floor, self.sigma_int, self.peculiar_velocity, self.width)
        rules = {
            "a finite depth in each of two or more bands": lambda: (
                len(self.depths) >= 2 and np.isfinite([*self.depths.values()]).all()
            ),
            "a cadence above 0": lambda: 0 < self.cadence < np.inf,
            "two or more redshifts above 0, in rising order": lambda: (
                len(z) >= 2 and z[0] > 0 and (np.diff(z) >= 0).all()
            ),
            "weather from 0 to under 1": lambda: 0 <= self.weather < 1,
            "first_phase as [earliest, latest]": lambda: np.diff(self.first_phase).item() >= 0,
            "x1 and c as [mean, width]": lambda: all(len(p) == 2 and p[1] >= 0 for p in (self.x1, self.c)),
            "floor, sigma_int, peculiar_velocity and width of 0 or more": lambda: min(spreads) >= 0,
            "min_snr, min_bands and min_epochs of 0 or more": lambda: (
                min(self.min_snr, self.min_bands, self.min_epochs) >= 0
            ),
            "a search_band from its depths together with a limit, or neither": lambda: (
                (self.limit is None and self.search_band is None)
                or (self.limit is not None and self.search_band in self.depths and np.isfinite(self.limit))
            ),
        }
        for rule, is_satisfied in rules.items():
            with suppress(TypeError, ValueError, AttributeError):
                if is_satisfied():
                    continue
            raise CatalogueError(f"Survey {self.name} needs {rule}.")

    @classmethod
    def read(cls, path: str | os.PathLike[str], name: str | None = None) -> Survey:
        """Read a survey from a TOML file.

        Parameters
        ----------
        path : str or path
            The file, with a table for each survey.
        name : str, optional
            Which survey, if there are several.

        Returns
        -------
        Survey
        """
        surveys = _read_surveys(Path(path).expanduser())
        if name is None and len(surveys) == 1:
            (name,) = surveys
        if name not in surveys:
            raise CatalogueError(
                f"{path} describes {format_list(surveys) or 'no survey'}. Name one, with name=."
            )
        return surveys[name]


def _read_surveys(path: Path) -> dict[str, Survey]:
    try:
        return {name: Survey(name, **keys) for name, keys in tomllib.loads(path.read_text("utf-8")).items()}
    except (OSError, ValueError, TypeError) as error:
        raise CatalogueError(
            f"{path}: {str(error).rstrip('.')}. It must hold a [name] table for each survey, with Survey's keys."
        ) from error


#: JLA's four surveys, by name.
SURVEYS = _read_surveys(Path(__file__).with_name("surveys.toml"))


def resolve_survey(survey: str | Survey) -> Survey:
    """Return `survey` if it is a Survey, or else the entry of `SURVEYS` with that name."""
    if isinstance(survey, Survey):
        return survey
    if survey not in SURVEYS:
        raise CatalogueError(
            f"There is no survey {survey!r}. Choose from {format_list(SURVEYS)}, or give a Survey."
        )
    return SURVEYS[survey]
