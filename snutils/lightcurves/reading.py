"""Real light curves, in SNANA's text format."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import sncosmo
from astropy.table import Table

from ..catalogue.io.files import read_unpacked
from ..cosmology.distances import LIGHT_SPEED
from ..errors import CatalogueError
from .directories import IgnoreRules, ReleaseDirectory, find_ignore_version

#: For each SURVEY, the prefix that turns a band's letter into sncosmo's name. All these bands use the AB system.
BAND_PREFIXES = {
    "FOUNDATION": "ps1::",
    "PS1MD": "ps1::",
    "SDSS": "sdss",
    "DES": "des",
    "LSST": "lsst",
    "ZTF": "ztf",
}

Bands = Mapping[str, Any] | None


def read_snana(path: str | os.PathLike[str], survey: str | None = None, bands: Bands = None) -> Table:
    """Read the SNANA text file `path`, which may be gzipped, as sncosmo's table of photometry.

    Its `meta` holds name, survey, z, z_hel, z_err, mwebv, host_mass, vpec (km/s, not applied to z), and the
    notes on what was assumed. The points that the directory's .IGNORE rejects are left out.

    Parameters
    ----------
    path : str or path
        The file.
    survey : str, optional
        Overrides the file's SURVEY, which names the survey and chooses the bandpasses.
    bands : dict, optional
        For a band of the file: sncosmo's bandpass or its name, if the fluxes are AB; a pair of that and a
        magnitude system; or None to leave the band out.

    Returns
    -------
    astropy.table.Table
        sncosmo's columns: time, band, flux, fluxerr, zp and zpsys.

    Examples
    --------
    >>> photometry = sn.lightcurves.read_snana("photometry/2005hk.dat")  # doctest: +SKIP
    """
    path = Path(path).expanduser()
    directory = ReleaseDirectory(path.parent, find_ignore_version(path.parent))
    table = read_photometry(path, survey, bands, directory.ignore)
    table.meta["notes"] += directory.notes
    return table


def read_photometry(path: Path, survey: str | None, bands: Bands, ignore: IgnoreRules) -> Table:
    """Read the SNANA text file `path` as a table of photometry, without the points that `ignore` rejects."""
    header, rows = _parse_file(path)
    meta = _extract_metadata(header, path.name)
    meta["survey"] = survey or header.get("SURVEY", ["unknown"])[0]
    try:
        letters = np.array([row["FLT" if "FLT" in row else "BAND"] for row in rows])
        time, flux, error = np.array([[r["MJD"], r["FLUXCAL"], r["FLUXCALERR"]] for r in rows], float).T
        flags = np.zeros(len(rows), np.int64)
        if ignore.mask:
            flags[:] = [int(float(row.get("PHOTFLAG", 0))) for row in rows]
    except KeyError as missing_key:
        raise CatalogueError(f"VARLIST has no {missing_key}") from None
    except (ValueError, OverflowError) as parse_error:
        raise CatalogueError(f"an OBS line holds something other than a number ({parse_error})") from None
    band_systems = {
        letter: _resolve_band(letter, meta["survey"], bands or {})
        for letter in dict.fromkeys(letters.tolist())
    }
    mask = np.isfinite([time, flux, error]).all(axis=0) & (error > 0)
    if not mask.all():
        meta["notes"].append("Left out points with no flux or no positive error")
    rejected = ignore.flag_rejected_points(meta["name"], time, letters, flags)
    if rejected.any():
        meta["notes"].append(f"Left out the points that {ignore.name} rejects")
    mask &= ~rejected
    # Other seasons do not constrain the fit, and an outlier in one would bias the initial value of t0.
    is_near_peak = np.abs(time - _get_number(header, "PEAKMJD", "SEARCH_PEAKMJD")) < 100 * (1 + meta["z_hel"])
    mask &= np.array([band_systems[letter] is not None for letter in letters])
    if is_near_peak.any():
        mask &= is_near_peak
    if not mask.any():
        raise CatalogueError("it has no usable point")
    band, system = zip(*(band_systems[letter] for letter in letters[mask]), strict=True)
    zp = np.full(mask.sum(), np.nan_to_num(_get_number(header, "ZP_FLUXCAL"), nan=27.5))
    columns = [time[mask], band, flux[mask], error[mask], zp, system]
    return Table(columns, names=["time", "band", "flux", "fluxerr", "zp", "zpsys"], meta=meta)


def _parse_file(path: Path) -> tuple[dict[str, list[str]], list[dict[str, str]]]:
    """Return the header and the OBS rows of `path`. sncosmo's reader drops errors, and parses comments as data."""
    data = read_unpacked(path)
    if data.startswith(b"SIMPLE  ="):
        raise CatalogueError("it is FITS, and only SNANA's text format is read")
    header: dict[str, list[str]] = {}
    rows: list[dict[str, str]] = []
    for line_number, line in enumerate(data.decode("utf-8-sig", "replace").splitlines(), start=1):
        key, _, remainder = line.partition("#")[0].partition(":")
        key = key.strip().upper()
        words = re.sub(r"\+/?-|±", " +- ", remainder).split()
        if key == "SNID" and rows:
            raise CatalogueError(
                f"a second supernova starts at line {line_number}. Give each a separate file"
            )
        if key == "OBS" and "VARLIST" in header:
            if len(words) != len(header["VARLIST"]):
                raise CatalogueError(
                    f"line {line_number} has {len(words)} values for VARLIST's {len(header['VARLIST'])}"
                )
            rows.append(dict(zip(map(str.upper, header["VARLIST"]), words, strict=True)))
        elif words or key.startswith("END"):
            header[key] = words
            # A line may hold several keys, as in "NOBS: 29  NVAR: 8".
            header |= {
                word[:-1].upper(): words[index + 1 :]
                for index, word in enumerate(words[:-1])
                if word.endswith(":")
            }
    if not rows:
        raise CatalogueError(
            "it is no SNANA light curve, which is UTF-8 text with a VARLIST line and then OBS lines"
        )
    if len(rows) < _get_number(header, "NOBS") and not header.keys() & {"END", "END_PHOTOMETRY"}:
        raise CatalogueError("it is cut short: it has no END, and fewer OBS lines than NOBS")
    return header, rows


def _get_number(header: Mapping[str, list[str]], *keys: str) -> float:
    """Return the first valid value of `keys` in `header`, or NaN. SNANA writes -9, -99 or -999 for a missing one."""
    for key in keys:
        try:
            value = float(header.get(key, ["nan"])[0])
        except ValueError:
            raise CatalogueError(f"{key} is {header[key][0]!r}, which is not a number") from None
        if np.isfinite(value) and value not in (-9, -99, -999, -9999):
            return value
    return np.nan


def _extract_metadata(header: dict[str, list[str]], filename: str) -> dict[str, Any]:
    errors = {f"{key}_ERR": words[2:] for key, words in header.items() if words[1:2] == ["+-"] and words[2:]}
    header = errors | header
    notes = []
    z = _get_number(header, "REDSHIFT_FINAL", "REDSHIFT_CMB")
    z_hel = _get_number(header, "REDSHIFT_HELIO")
    if not z > 0:
        raise CatalogueError("it needs a positive REDSHIFT_FINAL or REDSHIFT_CMB")
    if not (mwebv := _get_number(header, "MWEBV")) >= 0:
        raise CatalogueError(
            "it needs MWEBV, the Milky Way's E(B-V); write 0 if the fluxes are corrected for it"
        )
    if not z_hel > 0:
        z_hel = z
        notes.append("z_hel is taken as z, for want of REDSHIFT_HELIO")
    if not (velocity_err := _get_number(header, "VPEC_ERR")) > 0:
        velocity_err = 300
        notes.append("z_err includes 300 km/s, for want of VPEC_ERR")
    if vpec := np.nan_to_num(_get_number(header, "VPEC")):
        notes.append(
            "VPEC is in the column vpec but not applied to z, because its sign differs between releases"
        )
    z_err = np.nan_to_num(_get_number(header, "REDSHIFT_FINAL_ERR", "REDSHIFT_CMB_ERR"))
    return {
        "name": header.get("SNID", [filename])[0],
        "z": z,
        "z_hel": z_hel,
        "z_err": np.hypot(z_err, velocity_err / LIGHT_SPEED),
        "host_mass": _get_number(header, "HOSTGAL_LOGMASS"),
        "mwebv": mwebv,
        "vpec": vpec,
        "notes": notes,
    }


def _resolve_band(letter: str, survey: str, bands: Mapping[str, Any]) -> Any:
    """Return sncosmo's bandpass and magnitude system for the band `letter`, or None if `bands` excludes it."""
    # Newer files write g as SDSS-g, or as SDSS-g/a, where a is only a label. ZTF-g is another telescope's.
    name = letter.partition("/")[0]
    prefix = BAND_PREFIXES.get(survey.upper(), "")
    telescope = name[:-1].rstrip("-_:").upper()
    if letter in bands:
        band_spec = bands[letter]
    elif prefix and (
        survey.upper().startswith(telescope) or telescope.startswith(prefix.rstrip(":").upper())
    ):
        band_spec = prefix + name[-1:]
    else:
        raise CatalogueError(
            f'band {letter} of SURVEY {survey} is unknown. Name it for sncosmo, as in bands={{"{letter}": '
            '("bessellb", "vega")}'
        )
    if band_spec is None:
        return None
    band, system = band_spec if isinstance(band_spec, tuple | list) else (band_spec, "ab")
    try:
        sncosmo.get_magsystem(system).zpbandflux(band)
    except Exception as error:  # sncosmo raises nothing narrower for an unregistered name.
        reason = str(error).partition(". ")[0]
        raise CatalogueError(
            f"sncosmo cannot load {band_spec!r} for band {letter} ({reason}). Name it in bands=, or give None there"
        ) from error
    return band, system
