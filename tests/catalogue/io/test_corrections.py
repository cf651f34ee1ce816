"""A catalogue records its correction for selection, so that no fit applies it twice."""

import json
import pickle

import numpy as np
import pytest
from astropy.table import Table

import snutils as sn
from snutils.catalogue.io.jla import PATH

pytestmark = pytest.mark.filterwarnings("ignore::snutils.CatalogueWarning")

TRUTH = sn.Truth(M0=-19.0, sigma_int=0.1)
LIMITS = {"SNLS": 24.0, "SDSS": 21.5}
SUFFIXES = ["ecsv", "fits", "csv", "tsv"]


@pytest.fixture(scope="module")
def corrected(jla):
    return sn.simulate(jla, TRUTH, 0, selection=sn.Selection(LIMITS))


@pytest.fixture(scope="module")
def uncorrected(jla):
    return sn.simulate(jla, TRUTH, 0, selection=sn.Selection(LIMITS, corrected=False))


def build_plain_table(cat, *excluded):
    """Return the columns of `cat`, except `excluded` and mb_correction, as a table without metadata."""
    table = cat.to_table()
    return Table({name: table[name] for name in table.colnames if name not in ("mb_correction", *excluded)})


def write_format_1(cat, path):
    """Save `cat` at `path` in format 1, which has biascor and no mb_correction."""
    table = build_plain_table(cat)
    if path.suffix == ".ecsv":
        table.meta["snutils"] = json.dumps(json.loads(cat.to_table().meta["snutils"]) | {"format": 1})
    table.write(path)
    return path


def test_jla_correction_dims_faintest_supernovae(jla):
    published = Table.read(PATH, format="ascii")
    np.testing.assert_array_equal(jla.correction, -published["biascor"])
    np.testing.assert_allclose(jla.uncorrected, published["mb"] + published["biascor"])
    assert jla.correction[(jla["survey"] == "SNLS") & (jla["z"] > 0.9)].mean() > 0.02


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_saved_catalogue_keeps_correction(jla, corrected, uncorrected, tmp_path, suffix):
    partly = jla.replace(mb_correction=np.where(jla["survey"] == "SDSS", np.nan, jla.correction))
    for number, full in enumerate([jla, corrected, uncorrected, partly, sn.load(PATH, corrected=False)]):
        cat = full[::10]
        cat.write(path := tmp_path / f"{number}.{suffix}")
        np.testing.assert_array_equal(sn.load(path).correction, cat.correction)


def test_jla_copy_is_recognised_with_or_without_biascor(jla):
    published = Table.read(PATH, format="ascii")
    without_correction = published.copy()
    without_correction["mb"] += without_correction["biascor"]
    without_biascor = published[[name for name in published.colnames if name != "biascor"]]
    for source in PATH, published, without_correction, without_biascor, build_plain_table(jla):
        np.testing.assert_allclose(sn.load(source).uncorrected, jla.uncorrected)


@pytest.mark.parametrize("suffix", ["ecsv", "csv"])
def test_format_1_migrates_with_either_sign_of_biascor(jla, corrected, uncorrected, tmp_path, suffix):
    for number, cat in enumerate([jla, jla.select("SDSS"), corrected, uncorrected]):
        path = write_format_1(cat, tmp_path / f"{number}.{suffix}")
        np.testing.assert_array_equal(sn.load(path).correction, cat.correction)


@pytest.mark.download
def test_snls3_correction_is_unknown(tmp_path):
    cat = sn.load("snls3")
    assert np.isnan(cat.correction).all()
    np.testing.assert_array_equal(cat.uncorrected, cat["mb"])
    for number, part in enumerate([cat, *map(cat.select, cat.surveys)]):
        assert np.isnan(sn.load(write_format_1(part, tmp_path / f"{number}.ecsv")).correction).all()
    assert np.isnan(sn.simulate(cat, sn.fit_bhm(cat).truth).correction).all()


def test_corrected_option_sets_correction(corrected):
    table = build_plain_table(corrected, "biascor")
    table["added"] = corrected.correction
    assert not sn.load(table).correction.any()
    assert not sn.load(build_plain_table(corrected), corrected=False).correction.any()
    assert np.isnan(sn.load(table, corrected=True).correction).all()
    np.testing.assert_array_equal(sn.load(table, corrected="added").correction, corrected.correction)
    for column in "absent", "mb", "survey":
        with pytest.raises(sn.CatalogueError, match="must name a column"):
            sn.load(table, corrected=column)


def test_concatenate_keeps_correction_of_each_part(jla):
    parts = [
        jla.select("SNLS"),
        sn.load(build_plain_table(jla.select("SDSS"), "biascor"), corrected=True),
        sn.load(build_plain_table(sn.simulate(jla, TRUTH).select("low-z"), "biascor")),
    ]
    joined = sn.concatenate(parts)
    np.testing.assert_array_equal(joined.correction, np.concatenate([part.correction for part in parts]))
    assert list(np.isnan(sn.fit_bhm(joined).population["limit"])) == [False, True, False]


def test_mock_does_not_inherit_template_correction(jla, corrected, uncorrected):
    np.testing.assert_allclose(corrected.uncorrected, uncorrected["mb"])
    for mock in uncorrected, sn.simulate(corrected, TRUTH), sn.simulate(jla, sn.fit_bhm(jla).truth):
        assert not mock.correction.any()
        assert not mock["biascor"].any()


def test_dusty_fit_is_independent_of_recorded_correction(corrected, uncorrected):
    fit = sn.fit_bhm(uncorrected)
    assert sn.fit_bhm(corrected).mean["Om"] == pytest.approx(fit.mean["Om"], abs=1e-8)
    double_corrected = sn.fit_bhm(corrected.replace(mb_correction=np.zeros(len(corrected))))
    assert double_corrected.mean["Om"] < fit.mean["Om"] - fit.std["Om"]


def test_simulate_many_records_correction(jla):
    cat = jla.select(*LIMITS)
    test = sn.consistency(cat, 20)
    raw = sn.simulate_many(cat, TRUTH, 2, selection=sn.Selection(LIMITS, corrected=False))
    mocks = sn.simulate_many(cat, TRUTH, 2, selection=sn.Selection(LIMITS))
    expected = test.log_ratios(raw)
    np.testing.assert_allclose(test.log_ratios(mocks), expected, atol=1e-6)
    np.testing.assert_allclose(
        test.log_ratios(pickle.loads(pickle.dumps(mocks[1:]))), expected[1:], atol=1e-6
    )
    np.testing.assert_array_equal(test.p_of(mocks), test.p_of(raw))
    assert np.abs(test.log_ratios(np.array(mocks)) - expected).max() > 0.1


def test_pool_mocks_record_correction(build_gaussian_pool, jla):
    cat = jla.select("SNLS", "low-z")
    pool = build_gaussian_pool(cat, 20)
    mock = sn.simulate(cat, TRUTH, pool=pool)
    assert np.isfinite(mock.correction).all()
    assert np.abs(mock.correction - cat.correction).max() > 0.01
    np.testing.assert_array_equal(sn.simulate_many(cat, TRUTH, 1, pool=pool).correction, mock.correction)
    assert np.isfinite(sn.consistency(cat, 5, method="dusty", pool=pool).null).all()


def test_replace_with_uncorrected_mb_resets_correction(jla):
    without_correction = jla.replace(mb=jla["mb"] + jla["biascor"])
    assert not without_correction.correction.any() and np.allclose(
        without_correction.uncorrected, jla.uncorrected
    )
    assert np.array_equal(jla.replace(mb=jla["mb"] + 0.1).correction, jla.correction)
