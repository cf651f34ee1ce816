"""sncosmo's model with its band integrals done once for a fit, and not at each of Minuit's steps."""

from functools import cache
from typing import Any

import numpy as np
import sncosmo
from scipy.interpolate import CubicHermiteSpline
from scipy.special import factorial
from sncosmo.constants import HC_ERG_AA, MODEL_BANDFLUX_SPACING
from sncosmo.utils import integration_grid

from .._utils.types import Array

#: The powers of c that are kept. While |c k| < 1, the truncation error is below 1 / 10! = 3e-7 of the flux.
_POWERS = np.arange(10)


class TabulatedModel(sncosmo.Model):
    """A copy of `salt2()`, at its current redshift and dust, for one call of `sncosmo.fit_lc` in these bands.

    SALT2's flux is x0 (M0 + x1 M1) exp(c k), where k = -0.4 ln 10 times the colour law. With k taken about its
    mean in the band, the exponential's series converges fast, and each term's integral over the band depends on
    the phase alone. A band's flux is then a short sum of interpolated curves.
    """

    def __init__(self, model: sncosmo.Model, bands: list[sncosmo.Bandpass]) -> None:
        super().__init__(model.source, model.effects, model.effect_names, ["obs"])
        self.parameters = model.parameters
        self._scale_factor = 1 / (1 + self["z"])
        self._band_indices = {band: index for index, band in enumerate(bands)}
        self._rest_bands = np.array([band.shifted(self._scale_factor) for band in bands])
        self._phases, self._templates = _load_templates(self.source.name, self.source.version)
        curves, self._means, max_deviations = map(
            np.array, zip(*map(self._integrate_band, bands), strict=True)
        )
        self._max_abs_c = 1 / max_deviations.max()
        # The bands are concatenated along one axis, so that one call interpolates them all.
        self._band_offsets = 2 * np.ptp(self._phases) * np.arange(len(bands))
        self._curves = CubicHermiteSpline(
            np.add.outer(self._band_offsets, self._phases).ravel(),
            np.concatenate(curves),
            np.concatenate(np.gradient(curves, self._phases, axis=1)),
        )
        self._band: Any = None
        self._time: Array | None = None
        self._t0: float | None = None

    def _integrate_band(self, band: sncosmo.Bandpass) -> tuple[Array, float, float]:
        """Return the series terms of `band`, shape (phases, 2 × powers), the mean of k, and the maximum |k - mean|."""
        wave, step = integration_grid(band.minwave(), band.maxwave(), MODEL_BANDFLUX_SPACING)
        weights = self.effects[0].propagate(wave, band(wave) * wave * step * self._scale_factor / HC_ERG_AA)
        k = -0.4 * np.log(10) * self.source.colorlaw(wave * self._scale_factor)
        mean = np.average(k, weights=weights)
        series = np.vander(k - mean, len(_POWERS), increasing=True) / factorial(_POWERS) * weights[:, None]
        terms = self._templates(wave * self._scale_factor).T @ series
        return terms.reshape(-1, 2 * len(_POWERS)), mean, np.abs(k - mean).max()

    def __copy__(self) -> TabulatedModel:
        return self  # fit_lc copies to protect its caller's model, and a copy would be a plain Model.

    def bandoverlap(self, band: Any, z: None = None) -> Any:
        """Return whether each bandpass in `band` is tabulated."""
        return np.array([bandpass in self._band_indices for bandpass in band])

    def bandflux(self, band: Any, time: Array, zp: Any = None, zpsys: Any = None) -> Array:
        """Return the flux as `sncosmo.Model.bandflux` does. `time` must be an array, and `zp` is required."""
        t0, x0, x1, c = self.parameters[1:5].tolist()
        if not abs(c) < self._max_abs_c:
            return super().bandflux(band, time, zp, zpsys)
        # Minuit passes the same arrays at every step, and most steps do not change t0.
        if band is not self._band or time is not self._time:
            self._band = band
            self._time = time
            self._t0 = None
            rows = list(
                zip(*(np.broadcast_to(column, time.shape).tolist() for column in (band, zpsys)), strict=True)
            )
            zero_point_fluxes = {
                (b, system): sncosmo.get_magsystem(system).zpbandflux(b) for b, system in set(rows)
            }
            self._units = 10 ** (0.4 * zp) / np.array([zero_point_fluxes[row] for row in rows])
            indices = [self._band_indices[b] for b, _ in rows]
            self._row_offsets = self._band_offsets[indices]
            self._row_means = self._means[indices]
        if t0 != self._t0:
            phase = (time - t0) * self._scale_factor
            units = self._units * ((phase >= self._phases[0]) & (phase <= self._phases[-1]))
            self._t0 = t0
            self._terms = self._curves(phase + self._row_offsets) * units[:, None]
        powers = x0 * c**_POWERS
        return self._terms.dot(np.concatenate([powers, x1 * powers])) * np.exp(c * self._row_means)

    def bandfluxcov(self, band: Any, time: Array, zp: Any = None, zpsys: Any = None) -> tuple[Array, Array]:
        """Return the flux and covariance as `sncosmo.Model.bandfluxcov` does, with cached rest-frame bands."""
        flux = self.bandflux(band, time, zp, zpsys)
        rest_bands = self._rest_bands[[self._band_indices[bandpass] for bandpass in band]]
        relative_covariance = self.source.bandflux_rcov(rest_bands, (time - self["t0"]) * self._scale_factor)
        return flux, relative_covariance * np.outer(flux, flux)


@cache
def _load_templates(name: str, version: str) -> tuple[Array, CubicHermiteSpline]:
    """Return the phase grid of the source `name`, and M0 and M1 at those phases as a spline in wavelength.

    sncosmo interpolates by cubic convolution, which is the Hermite spline with central differences as derivatives.
    """
    source = sncosmo.get_source(name, version, copy=True)
    phases = np.arange(source.minphase(), source.maxphase() + 1)
    wave = np.arange(source.minwave(), source.maxwave() + 1, 10)
    source.set(x0=1, x1=0, c=0)
    m0 = source.flux(phases, wave)
    source.set(x1=1)
    values = np.stack([m0, source.flux(phases, wave) - m0], axis=1).reshape(-1, len(wave)).T
    return phases, CubicHermiteSpline(wave, values, np.gradient(values, wave, axis=0))
