"""The SALT2 fit: against sncosmo, against SNANA's fits of real light curves, and on variants of the file format."""

import gzip
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from scipy.stats import median_abs_deviation

import snutils as sn

sncosmo = pytest.importorskip("sncosmo", reason="needs sncosmo, which needs Python 3.14")

from snutils.lightcurves import FitError, amplitude, fit, fit_files, magnitude, read_snana, salt2  # noqa: E402
from snutils.lightcurves.tabulated import TabulatedModel  # noqa: E402

pytestmark = [
    pytest.mark.skipif("SNCOSMO_DATA_DIR" not in os.environ, reason="needs SALT2.4 in SNCOSMO_DATA_DIR"),
    pytest.mark.filterwarnings("error::snutils.CatalogueWarning"),
]

HEADER = """SURVEY: SDSS
SNID: {name}
MWEBV: 0.05 +- 0.003
REDSHIFT_HELIO: 0.2 +- 0.001
REDSHIFT_FINAL: 0.201 +- 0.001 (CMB)
VPEC_ERR: 250
HOSTGAL_LOGMASS: 10.5 +- 0.1
PEAKMJD: 55001
NOBS: 48
NVAR: 4
VARLIST: MJD FLT FLUXCAL FLUXCALERR
"""


def simulate_photometry(z=0.2, seed=0, x1=0.5, c=0.05):
    model = salt2()
    model.set(z=z, t0=55000, x0=amplitude(20.5), x1=x1, c=c, mwebv=0.05)
    time, band = np.repeat(54975.3 + 6.1 * np.arange(16), 3), np.tile(["sdssg", "sdssr", "sdssi"], 16)
    flux = model.bandflux(band, time, 27.5, "ab") + np.random.default_rng(seed).normal(0, 15, 48)
    return {
        "time": time,
        "band": band,
        "flux": flux,
        "fluxerr": [15.0] * 48,
        "zp": [27.5] * 48,
        "zpsys": ["ab"] * 48,
    }


def format_snana_file(name="a"):
    curve = simulate_photometry()
    rows = zip(curve["time"], curve["band"], curve["flux"], strict=True)
    return HEADER.format(name=name) + "".join(f"OBS: {t} {b[-1]} {f} 15\n" for t, b, f in rows) + "END:\n"


def write_file(path, content):
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


@pytest.mark.parametrize("c", [-0.3, 0, 0.4, 3])
@pytest.mark.parametrize("z", [0.01, 0.4])
def test_tabulated_fluxes_and_covariance_match_sncosmo(z, c):
    model, rng = salt2(), np.random.default_rng(0)
    model.set(z=z, mwebv=0.2)
    bands = [sncosmo.get_bandpass(name) for name in ("sdssg", "sdssr", "standard::b")]
    tabulated = TabulatedModel(model, bands)
    time = np.sort([-40, *rng.uniform(-16, 46, 40), 70]) * (1 + z)
    points = rng.choice(bands, 42), time, rng.uniform(25, 26, 42), rng.choice(["ab", "vega"], 42)
    for t0 in (0, 0.7):
        for target_model in (model, tabulated):
            target_model.set(t0=t0, x0=1e-4, x1=-1.5, c=c)
        for actual, expected in zip(tabulated.bandfluxcov(*points), model.bandfluxcov(*points), strict=True):
            np.testing.assert_allclose(actual, expected, rtol=1e-6)


@pytest.mark.parametrize(("z", "x1", "c"), [(0.1, -2, 0.25), (0.2, 0.5, 0.05), (0.35, 2, -0.2)])
@pytest.mark.parametrize("guess", [None, {"t0": 55002, "x0": 1e-4, "x1": 1, "c": 0.1}])
def test_fit_matches_sncosmo_fit_lc(z, x1, c, guess):
    curve = simulate_photometry(z, 1, x1, c)
    model = sncosmo.Model(sncosmo.get_source("salt2", "2.4"), [sncosmo.F99Dust()], ["mw"], ["obs"])
    model.set(z=z, mwebv=0.05)
    free_parameters = ["t0", "x0", "x1", "c"]
    reference, reference_model = sncosmo.fit_lc(
        curve, model, free_parameters, modelcov=True, phase_range=(-15, 45), wave_range=(2800, 7000)
    )
    actual = fit(curve, z, 0.05, guess)
    assert (actual["ndof"], actual["chi2"]) == (reference.ndof, pytest.approx(reference.chisq, abs=0.2))
    for name in free_parameters:  # fit_lc stops refitting when nothing moves by a tenth of its error.
        assert actual[name] == pytest.approx(reference_model[name], abs=0.1 * reference.errors[name])
    draws = np.random.default_rng(0).multivariate_normal(
        reference.parameters[1:5], reference.covariance, 100_000
    )
    draws = {"t0": draws[:, 0], "mb": magnitude(draws[:, 1]), "x1": draws[:, 2], "c": draws[:, 3]}
    for name, values in draws.items():
        assert actual[f"{name}_err"] == pytest.approx(values.std(), rel=0.05)
    for a, b in [("mb", "x1"), ("mb", "c"), ("x1", "c")]:
        correlation = actual[f"cov_{a}_{b}"] / actual[f"{a}_err"] / actual[f"{b}_err"]
        assert correlation == pytest.approx(np.corrcoef(draws[a], draws[b])[0, 1], abs=0.05)


@pytest.mark.parametrize(
    ("change", "z", "reason"),
    [
        ({"flux": np.zeros(48)}, 0.2, "signal-to-noise"),
        ({"fluxerr": np.zeros(48)}, 0.2, "not positive"),
        ({"band": ["sdssr"] * 48}, 0.2, "two bands"),
        ({}, 3, "two bands"),
        ({}, np.nan, "redshift"),
    ],
)
def test_unusable_photometry_raises_fit_error_with_reason(change, z, reason):
    with pytest.raises(FitError, match=reason):
        fit(simulate_photometry() | change, z)


def test_fit_rejects_four_points():
    with pytest.raises(FitError, match="too few"):
        fit({key: values[12:16] for key, values in simulate_photometry().items()}, 0.2)


@pytest.mark.parametrize(
    ("name", "transform"),
    [
        ("plain.dat", lambda s: s),
        ("zipped.DAT.gz", lambda s: gzip.compress(s.encode())),
        ("windows.txt", lambda s: s.replace("\n", "\r\n").encode("utf-8-sig")),
        ("tabs [1].dat", lambda s: s.replace(" ", "\t")),
        ("comments.dat", lambda s: s.replace("END:", "# OBS: 55000 g 1e5 1\n# MWEBV: 1 é").encode("latin-1")),
        ("newer.dat", lambda s: s.replace("FLT", "BAND").replace(" g ", " SDSS-g ").replace("NVAR: 4\n", "")),
        ("labelled.dat", lambda s: s.replace(" g ", " SDSS-g/r ")),
        ("plus_minus.dat", lambda s: s.replace(" +- ", "+/-")),
        ("one_line.dat", lambda s: s.replace("\nMWEBV", "  MWEBV")),
        ("other_season.dat", lambda s: s.replace("END:", "OBS: 55400 r 1e5 15\nEND:")),
    ],
)
def test_file_format_variants_give_same_fit(tmp_path, name, transform):
    cat = fit_files(write_file(tmp_path / name, transform(format_snana_file())))
    for key, value in fit(simulate_photometry(), 0.2, 0.05).items():
        assert cat[key][0] == pytest.approx(value)
    assert [cat[key][0] for key in ("name", "survey", "z", "host_mass")] == ["a", "SDSS", 0.201, 10.5]
    assert cat["z_err"][0] == pytest.approx(np.hypot(0.001, 250 / 299792.458))


def test_invalid_files_are_reported_and_valid_files_are_fitted(tmp_path):
    valid_text = format_snana_file()
    invalid_texts = {
        "no SNANA light curve": "",
        "FITS": "SIMPLE  = T",
        "cut short": "\n".join(valid_text.splitlines()[:30]),
        "line 12 has 3 values": valid_text.replace(" 15\n", "\n", 1),
        "other than a number": valid_text.replace(" 15\n", " 1,5\n", 1),
        "no 'FLUXCAL'": valid_text.replace("FLUXCAL ", "MAG "),
        "needs MWEBV": valid_text.replace("MWEBV: 0.05", "MWEBV: -9"),
        "MWEBV is 'low'": valid_text.replace("MWEBV: 0.05", "MWEBV: low"),
        "REDSHIFT_FINAL": valid_text.replace("0.201", "-9"),
        "band g of SURVEY MINE": valid_text.replace("SDSS", "MINE"),
        "cannot load 'sdssq'": valid_text.replace(" g ", " q "),
        "band ZTF-g of SURVEY SDSS": valid_text.replace(" g ", " ZTF-g "),
        "a second supernova": valid_text + format_snana_file("b"),
        "no usable point": valid_text.replace(" 15\n", " -9\n"),
        "signal-to-noise": valid_text.replace(" 15\n", " 1e5\n"),
    }
    for index, content in enumerate(invalid_texts.values()):
        write_file(tmp_path / f"bad{index}.dat", content)
    write_file(tmp_path / "good.dat", valid_text.replace("END:", "OBS: 55000 g nan 15\nEND:"))
    write_file(tmp_path / "release.README", "No light curve.")
    with pytest.warns(sn.CatalogueWarning, match="16 of 17 files failed") as warning_records:
        cat = fit_files([tmp_path, tmp_path / "absent.dat"])
    assert len(warning_records) == 1
    assert list(cat["mb"]) == pytest.approx([fit(simulate_photometry(), 0.2, 0.05)["mb"]])
    for index, reason in enumerate(invalid_texts):
        assert any(note.startswith(f"bad{index}.dat:") and reason in note for note in cat.notes), reason
    assert "absent.dat" in str(cat.notes) and "Left out points" in str(cat.notes)
    with pytest.raises(sn.CatalogueError, match="No light curve could be fitted. bad0.dat"):
        fit_files(tmp_path / "bad*.dat")


def test_bands_and_survey_arguments_override_file(tmp_path):
    path = write_file(tmp_path / "a.dat", format_snana_file().replace("SDSS", "MINE"))
    expected = fit_files(path, survey="SDSS")
    bands = {"g": "sdssg", "r": sncosmo.get_bandpass("sdssr"), "i": ("sdssi", "ab")}
    assert fit_files(path, bands=bands)["mb"] == expected["mb"]
    assert fit_files(path, bands=bands | {"i": None})["ndof"] < expected["ndof"]
    assert abs(fit_files(path, bands=bands | {"i": ("sdssi", "vega")})["c"] - expected["c"]) > 0.05


def test_cache_is_invalidated_by_file_contents(tmp_path):
    path, cache = write_file(tmp_path / "a.dat", format_snana_file()), tmp_path / "cache"
    first = fit_files(path, cache=cache)
    closed_executor = ThreadPoolExecutor()
    closed_executor.shutdown()
    assert fit_files(path, cache=cache, executor=closed_executor)["c"] == first["c"]
    write_file(path, format_snana_file().replace("MWEBV: 0.05", "MWEBV: 0.15"))
    assert fit_files(path, cache=cache)["c"] == pytest.approx(first["c"] - 0.1, abs=0.03)


@pytest.fixture(scope="module")
def foundation():
    directory = Path(os.environ.get("SNUTILS_DATA", "")) / "foundation"
    if not (directory / "light_curves").is_dir():
        pytest.skip("needs Foundation DR1's light curves in SNUTILS_DATA")
    return directory


def fit_foundation(directory, stride=1, **options):
    """Fit every `stride`-th light curve in `directory`. Return those fits and SNANA's, both sorted by name."""
    paths = sorted((directory / "light_curves").iterdir())[::stride]
    with pytest.warns(sn.CatalogueWarning, match="VPEC"):
        refitted = fit_files(paths, progress=False, **options)
    published = sn.load(directory / "Foundation_DR1.FITRES.TEXT")
    assert len(published) == 180 and len(refitted) == 180 // stride
    published = published[np.isin(published["name"], refitted["name"])]
    assert sorted(refitted["name"]) == sorted(published["name"])
    return refitted[np.argsort(refitted["name"])], published[np.argsort(published["name"])]


def test_foundation_matches_snana(foundation):
    refitted, published = fit_foundation(foundation)
    for key, limit in {"mb": 0.005, "x1": 0.02, "c": 0.005}.items():
        assert median_abs_deviation(refitted[key] - published[key], scale="normal") < limit
        assert abs(np.median(refitted[key] - published[key])) < limit
    for key in ("mb_err", "x1_err", "c_err", "cov_mb_c"):
        assert np.median(refitted[key] / published[key]) == pytest.approx(1, abs=0.05)


def test_foundation_x1_offset_vanishes_with_redder_g_band(foundation, choose_size):
    # The published fits use the redder g band of Jones et al. (2019), where sncosmo has Tonry et al.'s (2012).
    g = sncosmo.get_bandpass("ps1::g")
    refitted, published = fit_foundation(
        foundation, choose_size(4, 1), bands={"g": sncosmo.Bandpass(g.wave + 7, g.trans)}
    )
    assert abs(np.median(refitted["x1"] - published["x1"])) < 0.005


def test_read_snana_matches_sncosmo_reader(foundation):
    path = min((foundation / "light_curves").iterdir())
    meta, tables = sncosmo.read_snana_ascii(str(path), "OBS")
    curve = read_snana(path)
    assert list(curve["flux"]) == list(tables["OBS"]["FLUXCAL"])
    assert curve.meta["vpec"] == meta["VPEC"]
