"""The SALT2 fit of one light curve, by sncosmo."""

from collections.abc import Iterable, Mapping
from typing import Any

import joblib
import numpy as np
import sncosmo
from sncosmo.fitting import DataQualityError
from sncosmo.photdata import photometric_data
from sncosmo.utils import integration_grid

from ..catalogue.core import ERROR_ENTRIES
from .tabulated import TabulatedModel

#: The fitted ranges in the rest frame: the phase in days, and a band's mean wavelength in Å.
PHASE_RANGE = (-15.0, 45.0)
WAVELENGTH_RANGE = (2800.0, 7000.0)

#: The keys of the dict that `fit` returns.
RESULT_KEYS = ("mb", "x1", "c", *ERROR_ENTRIES, "t0", "t0_err", "x0", "chi2", "ndof")

#: SNANA's mb is 10.635 - 2.5 log10 x0, and for the same x0 its SALT2 is 0.27 mag fainter than sncosmo's.
_ZERO_POINT = 10.635 - 0.27

_FREE_PARAMETERS = ["t0", "x0", "x1", "c"]


class FitError(RuntimeError):
    """A light curve could not be fitted. The message gives the reason."""


def magnitude(x0: Any) -> Any:
    """Convert sncosmo's `x0` to mb on SNANA's scale.

    Parameters
    ----------
    x0 : float or numpy.ndarray
        SALT2's amplitude.

    Returns
    -------
    float or numpy.ndarray
        In magnitudes.

    Examples
    --------
    >>> print(round(sn.lightcurves.magnitude(1e-5) - sn.lightcurves.magnitude(1e-3), 3))
    5.0
    """
    return _ZERO_POINT - 2.5 * np.log10(x0)


def amplitude(mb: Any) -> Any:
    """Convert `mb` on SNANA's scale to sncosmo's x0.

    Parameters
    ----------
    mb : float or numpy.ndarray
        The peak magnitude.

    Returns
    -------
    float or numpy.ndarray
        SALT2's amplitude.

    Examples
    --------
    >>> print(round(sn.lightcurves.magnitude(sn.lightcurves.amplitude(24.0)), 3))
    24.0
    """
    return 10 ** (0.4 * (_ZERO_POINT - mb))


def salt2(effects: Mapping[str, sncosmo.PropagationEffect] | None = None) -> sncosmo.Model:
    """Return the SALT2.4 model with Milky Way dust, whose E(B - V) is the parameter `mwebv`.

    Parameters
    ----------
    effects : dict of sncosmo.PropagationEffect, optional
        Further effects by name, which act in the rest frame.

    Returns
    -------
    sncosmo.Model

    Examples
    --------
    >>> model = sn.lightcurves.salt2()  # doctest: +SKIP
    """
    model = sncosmo.Model(sncosmo.get_source("salt2", "2.4"), [sncosmo.F99Dust()], ["mw"], ["obs"])
    for name, effect in (effects or {}).items():
        model.add_effect(effect, name, "rest")
    return model


def compute_calibration_checksum(bands: Iterable[tuple[Any, Any]]) -> str:
    """Return a checksum of the SALT2.4 model, and of the transmission and zero point of each of `bands`.

    `bands` are pairs of a bandpass and a magnitude system. Either may be a name.
    """
    # The model is sampled, because its pickle differs between processes.
    source = salt2().source
    source.set(x0=1, x1=1, c=0.1)
    flux = source.flux(
        np.arange(source.minphase(), source.maxphase()), np.arange(source.minwave(), source.maxwave(), 10)
    )
    narrow_bands = [
        sncosmo.Bandpass([edge, edge + 100], [1, 1]) for edge in np.arange(*WAVELENGTH_RANGE, 100)
    ]
    phases = np.arange(*PHASE_RANGE, 5)
    covariance = source.bandflux_rcov(
        np.repeat(np.array(narrow_bands), len(phases)), np.tile(phases, len(narrow_bands))
    )
    samples: list[Any] = [(flux, covariance)]
    for name, system in bands:
        band = sncosmo.get_bandpass(name)
        wave, _ = integration_grid(band.minwave(), band.maxwave(), 1.0)
        samples.append((wave, band(wave), float(sncosmo.get_magsystem(system).zpbandflux(band))))
    return joblib.hash(samples, "sha1")


def fit(
    photometry: Any,
    z_hel: float,
    mwebv: float = 0.0,
    guess: Mapping[str, float] | None = None,
    modelcov: bool = True,
) -> dict[str, float]:
    """Fit SALT2.4 to one light curve with `sncosmo.fit_lc`, with the model's covariance.

    It uses rest-frame phases from -15 to 45 days, and bands centred from 2800 to 7000 Å in the rest frame.

    Parameters
    ----------
    photometry : astropy.table.Table or dict
        sncosmo's columns: time, band, flux, fluxerr, zp and zpsys.
    z_hel : float
        The heliocentric redshift.
    mwebv : float
        The Milky Way's E(B - V).
    guess : dict, optional
        Starting values for any of t0, x0, x1 and c.
    modelcov : bool
        Whether to allow for the model's covariance. Real supernovae need it; mocks without smearing do not.

    Returns
    -------
    dict
        mb (on SNANA's scale), x1, c, their errors and covariances as a Catalogue names them, t0, t0_err,
        sncosmo's x0, chi2 and ndof.

    Raises
    ------
    FitError
        If the light curve does not determine the four parameters.

    Examples
    --------
    >>> photometry = sn.lightcurves.light_curve("SNLS", sn.Truth(), z=0.5)  # doctest: +SKIP
    >>> result = sn.lightcurves.fit(photometry, z_hel=0.5)  # doctest: +SKIP
    """
    if not (0 <= z_hel < np.inf and 0 <= mwebv < np.inf):
        raise FitError(f"the redshift ({z_hel}) and E(B-V) ({mwebv}) must be 0 or more")
    model = salt2()
    guess = guess or {}
    model.set(z=z_hel, mwebv=mwebv, **guess)
    data = photometric_data(photometry)
    if not (np.isfinite([data.time, data.flux, data.fluxerr, data.zp]).all() and (data.fluxerr > 0).all()):
        raise FitError("a time, flux or error is not finite, or an error is not positive")
    bands = [
        band
        for band in dict.fromkeys(data.band)
        if WAVELENGTH_RANGE[0] < band.wave_eff / (1 + z_hel) < WAVELENGTH_RANGE[1] and model.bandoverlap(band)
    ]
    if len(bands) < 2:
        raise FitError(f"a colour needs two bands within SALT2's wavelengths, and it has {len(bands)}")
    try:
        with np.errstate(all="ignore"):  # Minuit's trial steps can overflow.
            result, _ = sncosmo.fit_lc(
                data,
                TabulatedModel(model, bands),
                _FREE_PARAMETERS,
                modelcov=modelcov,
                phase_range=PHASE_RANGE,
                guess_t0="t0" not in guess,
                guess_amplitude="x0" not in guess,
                minsnr=3,
                warn=False,
            )
    except DataQualityError as error:
        raise FitError("no point has a signal-to-noise ratio above 3") from error
    except (RuntimeError, ValueError, IndexError, ZeroDivisionError) as error:
        raise FitError(f"sncosmo could not fit it ({error})") from error
    return _convert_result(result, len(set(data.band[result.data_mask])))


def _convert_result(result: sncosmo.utils.Result, band_count: int) -> dict[str, float]:
    t0, x0, x1, c = result.parameters[1:5]
    if result.ndof < 1 or band_count < 2:
        raise FitError(
            f"too few points near the peak: {result.ndof + len(_FREE_PARAMETERS)} in {band_count} band(s)"
        )
    if not result.success or "forced" in result.message or x0 <= 0:
        raise FitError("Minuit found no clear minimum")
    gradient = np.array([-2.5 / np.log(10) / x0, 1, 1])
    covariance = result.covariance[1:, 1:] * np.outer(gradient, gradient)
    errors = [covariance[i, j] ** 0.5 if i == j else covariance[i, j] for i, j in ERROR_ENTRIES.values()]
    values = [magnitude(x0), x1, c, *errors, t0, result.errors["t0"], x0, result.chisq, result.ndof]
    return dict(zip(RESULT_KEYS, map(float, values), strict=True))
