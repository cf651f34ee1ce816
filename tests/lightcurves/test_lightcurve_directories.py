"""SNANA's .LIST and .IGNORE files, and cache invalidation when sncosmo's models or bands change."""

import gzip
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from copy import copy
from pathlib import Path

import numpy as np
import pytest

import snutils as sn
from snutils._utils.parallel import get_process_pool

sncosmo = pytest.importorskip("sncosmo", reason="needs sncosmo, which needs Python 3.14")

from snutils.lightcurves import amplitude, fit_files, read_snana, salt2, tabulated  # noqa: E402

pytestmark = [
    pytest.mark.skipif("SNCOSMO_DATA_DIR" not in os.environ, reason="needs SALT2.4 in SNCOSMO_DATA_DIR"),
    pytest.mark.filterwarnings("ignore::snutils.CatalogueWarning"),
]

HEADER = """SURVEY: FOUNDATION
SNID: {}
MWEBV: 0
REDSHIFT_FINAL: 0.05
VARLIST: MJD FLT FLUXCAL FLUXCALERR PHOTFLAG
"""


def format_light_curve(name, peak_scale=1.0):
    """A noiseless supernova of mb 17.4, x1 0 and c 0. Its g at the peak is flagged, and scaled by `peak_scale`."""
    model = salt2()
    model.set(z=0.05, t0=60000, x0=amplitude(17.4))
    text = HEADER.format(name)
    for time in (59994, 60000, 60007, 60014, 60024):
        for band in "gri":
            flux = model.bandflux(f"ps1::{band}", time, 27.5, "ab")
            if (time, band) == (60000, "g"):
                text += f"OBS: {time} {band} {peak_scale * flux} {0.02 * flux} 24\n"
            else:
                text += f"OBS: {time} {band} {flux} {0.02 * flux} 1\n"
    return text


@pytest.fixture
def release(tmp_path):
    directory = tmp_path / "DR1"
    directory.mkdir()
    (directory / "one.dat").write_text(format_light_curve("one", 0.6))
    (directory / "dropped.dat").write_text(format_light_curve("dropped"))
    (directory / "DR1.LIST").write_text("# dropped.dat\none.dat  # a comment\n\none.dat")
    (directory / "DR1.IGNORE").write_text("IGNORE: one 60000.000 g")
    (directory / "DR1.README").write_text("A release.")
    return directory


def assert_true_values(cat):
    assert list(cat["name"]) == ["one"]
    assert [cat[key][0] for key in ("mb", "x1", "c")] == pytest.approx([17.4, 0, 0], abs=0.005)
    assert "failed" not in str(cat.notes)


@pytest.mark.parametrize(
    "relative_path", ["DR1", "DR1/*", "DR1/*.dat", "DR1/one.dat", "DR1/DR1.LIST", "D*", "*/*.LIST"]
)
def test_list_and_ignore_files_apply_to_every_path_form(release, relative_path):
    cat = fit_files(release.parent / relative_path)
    assert_true_values(cat)
    assert "DR1.IGNORE rejects (one)" in str(cat.notes)


def test_all_points_are_fitted_without_list_and_ignore_files(release):
    assert "Left out, as not in DR1.LIST: dropped.dat." in fit_files(release).notes
    (release / "DR1.LIST").unlink()
    (release / "DR1.IGNORE").unlink()
    cat = fit_files(release)
    assert list(cat["name"]) == ["dropped", "one"]
    assert abs(cat["x1"][1]) > 1


def test_working_directory_name_selects_version(release, monkeypatch):
    (release / "old.LIST").write_text("dropped.dat")
    monkeypatch.chdir(release)
    assert_true_values(fit_files([".", "one.dat"]))
    assert len(read_snana("one.dat")) == 14


@pytest.mark.parametrize("relative_path", ["", "*"])
def test_renamed_and_gzipped_release_is_fitted(release, relative_path):
    for file in list(release.iterdir()):
        Path(f"{file}.gz").write_bytes(gzip.compress(file.read_bytes()))
        file.unlink()
    assert_true_values(fit_files(release.rename(release.with_name("mine")) / relative_path))


def test_unlisted_file_is_fitted_if_named(release):
    assert "Fitted as asked, though not in DR1.LIST: dropped.dat." in fit_files(release / "dropped.dat").notes
    with pytest.raises(sn.CatalogueError, match="no files to fit.*not in DR1.LIST"):
        fit_files(release / "drop*")


def test_missing_listed_file_is_reported(release):
    (release / "DR1.LIST").write_text("one.dat lost.dat")
    assert any(note.startswith("lost.dat:") for note in fit_files(release).notes)


def test_ambiguous_list_files_raise_error(release):
    (release / "DR2.LIST").write_text("dropped.dat")
    directory = release.rename(release.with_name("mine"))
    with pytest.raises(sn.CatalogueError, match="DR1.LIST.*DR2.LIST"):
        fit_files(directory)
    assert_true_values(fit_files(directory / "DR1.LIST"))
    assert_true_values(fit_files(directory / "one.dat"))
    assert "DR1.IGNORE is not DR2's, and was not applied." in fit_files(directory / "DR2.LIST").notes


@pytest.mark.parametrize(
    ("text", "rejected"),
    [
        ("May 6: from the README\r\n\r\nIGNORE:\tone 60000.0019 g (chi2= 20.5) too faint\r\n", True),
        ("IGNORE: two 60007 r IGNORE: one 59999.9981 g", True),
        ("IGNORE: one 60000.0021 g", False),
        ("IGNORE: one 60000 G", False),
        ("IGNORE: on 60000 g\nIGNORE: one1 60000 g", False),
        ("# IGNORE: one 60000 g\n! IGNORE: one 60000 g", False),
        ("DOCUMENTATION:\n  USAGE: IGNORE: CID MJD BAND\nDOCUMENTATION_END:\nIGNORE: one 60000 g", True),
        ("PHOTFLAG_MSKREJ: 10", True),
        ("PHOTFLAG_BITLIST_REJECT: 2,4", True),
        ("PHOTFLAG_BITLIST_REJECT: 2,4\nPHOTFLAG_MSKREJ: 6", False),
        ("", False),
    ],
)
@pytest.mark.parametrize("band", ["g", "PS1-g"])
def test_ignore_rules_reject_matching_points(release, text, rejected, band):
    (release / "DR1.IGNORE").write_text(text)
    (release / "one.dat").write_text(format_light_curve("one").replace(" g ", f" {band} "))
    table = read_snana(release / "one.dat")
    assert len(table) == 15 - rejected
    assert ("ps1::g" not in table["band"][table["time"] == 60000]) == rejected


@pytest.mark.parametrize("line", ["IGNORE: one 60000", "IGNORE: one g 60000", "PHOTFLAG_MSKREJ:"])
def test_malformed_ignore_line_raises_error(release, line):
    (release / "DR1.IGNORE").write_text(f"\n{line}")
    with pytest.raises(sn.CatalogueError, match="Line 2 of .*DR1.IGNORE"):
        fit_files(release)


def test_cache_is_invalidated_by_ignore_file(release, tmp_path):
    fit_files(release, cache=tmp_path / "cache")
    (release / "DR1.IGNORE").unlink()
    assert abs(fit_files(release, cache=tmp_path / "cache")["x1"][0]) > 1


def register_band(shift=0, offset=0):
    g = sncosmo.get_bandpass("ps1::g")
    band = sncosmo.Bandpass(g.wave + shift, g.trans)
    sncosmo.register(band, "my-g", force=True)
    sncosmo.register(sncosmo.CompositeMagSystem({band: ("ab", offset)}), "my-system", force=True)


@pytest.mark.parametrize("change", [{"shift": 100}, {"offset": 0.1}])
def test_cache_is_invalidated_by_redefined_band_or_system(release, tmp_path, change):
    bands = {"g": ("my-g", "my-system")}
    closed_executor = ThreadPoolExecutor()
    closed_executor.shutdown()
    register_band()
    first = fit_files(release, bands=bands, cache=tmp_path / "cache")
    register_band()
    assert (
        fit_files(release, bands=bands, cache=tmp_path / "cache", executor=closed_executor)["c"] == first["c"]
    )
    register_band(**change)
    second = fit_files(release, bands=bands, cache=tmp_path / "cache")
    assert second["c"] == fit_files(release, bands=bands)["c"] != first["c"]


def test_workers_use_bands_registered_by_caller(release, monkeypatch):
    monkeypatch.setattr("snutils._utils.parallel.get_cpu_count", lambda: 1)
    register_band(shift=100, offset=0.1)
    bands = {"g": ("my-g", "my-system")}
    worker_result = fit_files(release, bands=bands, executor=get_process_pool())
    assert worker_result["c"] == pytest.approx(fit_files(release, bands=bands)["c"])


def test_cache_is_reused_by_another_process(release, tmp_path):
    cache = tmp_path / "cache"
    code = (
        "import sys, snutils; print(snutils.lightcurves.fit_files(sys.argv[1], cache=sys.argv[2])['mb'][0])"
    )
    # The same model files at another path must give the same checksum.
    data_link = tmp_path / "sncosmo"
    data_link.symlink_to(Path(os.environ["SNCOSMO_DATA_DIR"]).absolute())
    environment = os.environ | {"SNCOSMO_DATA_DIR": str(data_link)}
    expected = fit_files(release, cache=cache)["mb"][0]
    assert (
        float(subprocess.check_output([sys.executable, "-c", code, release, cache], env=environment))
        == expected
    )
    assert len(list(cache.rglob("*.npy"))) == 1


def test_cache_is_invalidated_by_model_files(release, tmp_path, monkeypatch):
    original_mb = fit_files(release, cache=tmp_path / "cache")["mb"][0]
    template = Path(os.environ["SNCOSMO_DATA_DIR"]) / "models/salt2/salt2-4/salt2_template_0.dat"
    np.savetxt(tmp_path / "brighter.dat", np.loadtxt(template) * [1, 1, 10**0.4])
    source = sncosmo.SALT2Source(
        template.parent, m0file=str(tmp_path / "brighter.dat"), name="salt2", version="2.4"
    )
    monkeypatch.setattr(sncosmo, "get_source", lambda *args, **kwargs: copy(source))
    monkeypatch.setattr(tabulated, "_load_templates", tabulated._load_templates.__wrapped__)
    assert fit_files(release, cache=tmp_path / "cache")["mb"][0] == pytest.approx(original_mb + 1, abs=0.01)


def test_mock_cache_is_invalidated_by_redefined_band(tmp_path):
    survey = sn.lightcurves.Survey(
        name="mine", depths={"my-g": 24, "ps1::r": 24}, cadence=4, redshifts=(0.05, 0.1)
    )

    def simulate_colours(cache):
        with ThreadPoolExecutor(1) as pool:
            mocks = sn.lightcurves.simulate(
                survey, sn.Truth(), 3, corrected=False, executor=pool, cache=cache
            )
        return list(mocks["c"])

    register_band()
    first = simulate_colours(tmp_path)
    register_band(shift=100)
    assert simulate_colours(tmp_path) == simulate_colours(False) != first
