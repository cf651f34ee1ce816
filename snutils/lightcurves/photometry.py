"""The photometry of one mock supernova."""

from functools import cache

import numpy as np
import sncosmo
from astropy.table import Table

from ..cosmology.distances import LIGHT_SPEED, distance_modulus
from ..errors import CatalogueError
from ..models.simulation.truth import Truth
from .fitter import PHASE_RANGE, WAVELENGTH_RANGE, amplitude, salt2
from .surveys import Survey, resolve_survey

_FLUX_ZERO_POINT = 27.5
_MIN_WAVELENGTH = 3000.0  # Å in the rest frame. Below it, SALT2's colour dispersion exceeds 0.17 mag.
_MAX_SELECTION_DRAWS = 20_000
_MAX_CUT_ATTEMPTS = 200


def light_curve(
    survey: str | Survey,
    truth: Truth,
    z: float,
    seed: int | np.random.Generator = 0,
    *,
    smearing: bool = True,
) -> Table:
    """Simulate the photometry of a supernova at redshift `z` that `survey` selects and that passes its cuts.

    Parameters
    ----------
    survey : Survey, or the name of one in `SURVEYS`
        How the supernova is observed and selected.
    truth : Truth
        The cosmology and standardisation. Its M0 is on SNANA's scale of mb.
    z : float
        The observed redshift. The distance is that of z less a peculiar velocity.
    seed : int or numpy.random.Generator
        The random seed or generator.
    smearing : bool
        Whether the fluxes scatter about SALT2 by its own model covariance: an offset for each band that depends
        on its rest wavelength, and a smaller one for each point.

    Returns
    -------
    astropy.table.Table
        sncosmo's columns: time, band, flux, fluxerr, zp and zpsys. Its `meta` has the model's z, t0, x0, x1 and c;
        mb, which includes the coherent scatter; z_err; the true sim_mb (without scatter), sim_x1 and sim_c;
        and how many supernovae before this one were not_selected or cut.

    Examples
    --------
    >>> truth = sn.Truth(M0=-19.25)  # doctest: +SKIP
    >>> photometry = sn.lightcurves.light_curve("SNLS", truth, z=0.5)  # doctest: +SKIP
    """
    survey = resolve_survey(survey)
    rng = np.random.default_rng(seed)
    model = salt2()
    if truth.mass_step:
        raise CatalogueError(
            f"Mock light curves have no hosts. Give a truth without mass_step={truth.mass_step}."
        )
    bands = _select_bands(survey, z, model)
    dispersions = {band: _compute_colour_dispersion(model, band) if smearing else 0.0 for band in bands}
    unselected_count = 0
    for cut_count in range(_MAX_CUT_ATTEMPTS):
        true_values, flux_factors, rejected_count = _draw_selected_supernova(
            survey, truth, z, model, rng, dispersions
        )
        unselected_count += rejected_count
        visits = np.arange(
            rng.uniform(*survey.first_phase) * (1 + z), PHASE_RANGE[1] * (1 + z), survey.cadence
        )
        visits += rng.uniform(0, survey.cadence)
        visits = visits[(rng.random(len(visits)) >= survey.weather) & (visits < PHASE_RANGE[1] * (1 + z))]
        if len(visits) < max(survey.min_epochs, 1) or visits[0] > 0:
            continue
        time = np.repeat(visits, len(bands))
        band = np.tile([*bands], len(visits))
        sky_error = 10 ** (0.4 * (_FLUX_ZERO_POINT - np.tile([*bands.values()], len(visits)))) / 5
        flux, covariance = model.bandfluxcov(band, time, _FLUX_ZERO_POINT, "ab")
        error = np.hypot(sky_error, survey.floor * flux)
        correlated_error = flux * [dispersions[name] for name in band]
        variance = error**2 + smearing * np.diag(covariance) - correlated_error**2
        flux = rng.normal(flux * [flux_factors[name] for name in band], np.sqrt(variance))
        if len(set(band[flux / error >= survey.min_snr])) >= survey.min_bands:
            columns = {"time": time, "band": band, "flux": flux, "fluxerr": error}
            zero_point_columns = {
                "zp": np.full(len(time), _FLUX_ZERO_POINT),
                "zpsys": np.full(len(time), "ab"),
            }
            return Table(
                columns | zero_point_columns,
                meta=true_values | {"not_selected": unselected_count, "cut": cut_count},
            )
    raise CatalogueError(
        f"No light curve of {survey.name} at z = {z:.3f} passed the cuts in {_MAX_CUT_ATTEMPTS} tries. "
        "Increase its depths, shorten its cadence, loosen the cuts, or lower its redshifts."
    )


def _compute_colour_dispersion(model: sncosmo.Model, band: str) -> float:
    """Return SALT2's colour dispersion: the relative error that is common to all points in `band`."""
    flux, covariance = model.bandfluxcov([band, band], [0.0, 0.0])
    return float(np.sqrt(covariance[0, 1] / flux.prod()))


def _draw_selected_supernova(
    survey: Survey,
    truth: Truth,
    z: float,
    model: sncosmo.Model,
    rng: np.random.Generator,
    dispersions: dict[str, float],
) -> tuple[dict[str, float], dict[str, float], int]:
    """Draw until `survey` selects, updating `model`. Return true values, flux factors and the rejection count."""
    z_err = survey.peculiar_velocity / LIGHT_SPEED
    scatter = survey.sigma_int if truth.sigma_int is None else truth.sigma_int
    # The velocity is drawn once, as it barely changes the selection probability and distances are slow.
    z_true = max(z + z_err * rng.standard_normal(), z / 10)
    mu = distance_modulus([z_true], truth.Om, truth.Ode, truth.w0, truth.wa, z_hel=[z])[0]
    if np.isnan(mu):
        raise CatalogueError(f"{truth} has no big bang, or no positive distance at z = {z:.3f}.")
    for rejected_count in range(_MAX_SELECTION_DRAWS):
        x1 = rng.normal(*survey.x1)
        c = rng.normal(*survey.c)
        magnitude_deviate, colour_deviate, selection_deviate = rng.standard_normal(3)
        # Smearing is Gaussian in magnitudes. In flux, it would bias the ultraviolet faint and distant colours red.
        flux_factors = {band: np.exp(rng.normal(0, width)) for band, width in dispersions.items()}
        sim_mb = mu + truth.M0 - truth.alpha * x1 + truth.beta * c
        mb = sim_mb + scatter * magnitude_deviate
        parameters = {
            "z": z,
            "t0": 0.0,
            "x0": amplitude(mb),
            "x1": x1,
            "c": c + truth.colour_scatter * colour_deviate,
        }
        model.update(parameters)
        if survey.search_band and survey.limit is not None:
            search_band = _register_band(survey.search_band, survey.radius)
            peak_flux = flux_factors[search_band] * model.bandflux(search_band, 0.0, _FLUX_ZERO_POINT, "ab")
            if peak_flux < 10 ** (0.4 * (_FLUX_ZERO_POINT - survey.limit - survey.width * selection_deviate)):
                continue
        true_values = {"mb": mb, "z_err": z_err, "sim_mb": sim_mb, "sim_x1": x1, "sim_c": c}
        return parameters | true_values, flux_factors, rejected_count
    raise CatalogueError(
        f"{survey.name} selected none of {_MAX_SELECTION_DRAWS:,} supernovae at z = {z:.3f}. "
        "Raise its limit, lower its redshifts, or check M0."
    )


def list_band_names(survey: Survey) -> list[str]:
    """Return sncosmo's names for the bands that `survey` observes or searches in."""
    return [_register_band(name, survey.radius) for name in [*survey.depths, survey.search_band] if name]


def _select_bands(survey: Survey, z: float, model: sncosmo.Model) -> dict[str, float]:
    """Return the depth of each band of `survey` that the fit can use at redshift `z`."""
    if not 0 < z < np.inf:
        raise CatalogueError(f"A mock needs a redshift above 0; not z={z}.")
    model.set(z=z)
    depths = {_register_band(name, survey.radius): depth for name, depth in survey.depths.items()}
    usable_depths = {
        name: depth
        for name, depth in depths.items()
        if model.bandoverlap(name)
        and _MIN_WAVELENGTH < sncosmo.get_bandpass(name).wave_eff / (1 + z) < WAVELENGTH_RANGE[1]
    }
    if len(usable_depths) < 2 or (
        survey.search_band and _register_band(survey.search_band, survey.radius) not in usable_depths
    ):
        raise CatalogueError(
            f"At z = {z:.3f}, {survey.name} needs two bands, and its search band, within {_MIN_WAVELENGTH:.0f} to "
            f"{WAVELENGTH_RANGE[1]:.0f} Å in the rest frame. Add bands or narrow its redshifts."
        )
    return usable_depths


@cache
def _register_band(name: str, radius: float | None) -> str:
    """Return sncosmo's name for the band `name`. If `radius` is set, first register the band at that radius."""
    try:
        band = sncosmo.get_bandpass(name, *([] if radius is None else [radius]))
    except Exception as error:  # sncosmo's registry raises a bare Exception.
        raise CatalogueError(f"sncosmo could not load the band {name!r}: {str(error)[:200]}") from error
    if radius is not None:
        sncosmo.register(band, name := f"{name}@{radius:g}cm", force=True)
    return name
