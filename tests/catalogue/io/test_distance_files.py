"""Tables of distances with their covariances, loaded directly or through a .dataset file."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from astropy.io import fits

import snutils as sn
from snutils.report.options import apply_defaults
from snutils.report.study import get_skip_reason

pytestmark = pytest.mark.filterwarnings("ignore::snutils.CatalogueWarning")

ROW_COUNT = 60
Z = np.linspace(0.02, 1, ROW_COUNT)
ERRORS = np.random.default_rng(0).uniform(0.1, 0.3, ROW_COUNT)
SYSTEMATICS = 0.03**2 * np.outer(Z, Z) + 0.02**2 * np.eye(ROW_COUNT)
COVARIANCE = SYSTEMATICS + np.diag(ERRORS**2)
TABLE = pd.DataFrame(
    {
        "name": [f"mock{row}" for row in range(ROW_COUNT)],
        "set": np.arange(ROW_COUNT) % 2,
        "z": Z,
        "mu": sn.distance_modulus(Z, 0.3),
        "mu_err": ERRORS,
    }
)
TABLE_WITHOUT_ERRORS = TABLE.drop(columns="mu_err")


@pytest.mark.parametrize(
    ("table", "matrix", "message"),
    [
        (TABLE, SYSTEMATICS, "only systematics"),
        (TABLE, np.linalg.inv(COVARIANCE), "an inverse"),
        (TABLE_WITHOUT_ERRORS, np.linalg.inv(COVARIANCE), "an inverse"),
        (
            TABLE_WITHOUT_ERRORS,
            COVARIANCE / np.sqrt(np.outer(np.diag(COVARIANCE), np.diag(COVARIANCE))),
            "correlation matrix",
        ),
        (TABLE[::-1], COVARIANCE, "on other rows"),
        (TABLE.assign(mu=10 ** (TABLE["mu"] / 5 - 5)), None, "in Mpc"),
        (TABLE.assign(mu_err=[0, *ERRORS[1:]]), None, "error is 0 for mock0"),
    ],
)
def test_inconsistent_distances_or_covariance_are_rejected(table, matrix, message):
    with pytest.raises(sn.CatalogueError, match=message):
        sn.load(table, covariance=matrix)


def test_note_appears_only_if_matrix_is_below_table_errors():
    assert not sn.load(TABLE, covariance=COVARIANCE).notes
    assert not sn.load(TABLE.assign(mu_err=ERRORS / 5), covariance=COVARIANCE).notes
    assert "0.7 times" in sn.load(TABLE, covariance=np.diag(0.49 * ERRORS**2)).notes[0]


def test_labelled_matrix_is_reordered_by_name():
    labelled = pd.DataFrame(COVARIANCE, TABLE["name"], TABLE["name"])
    np.testing.assert_allclose(
        sn.load(TABLE_WITHOUT_ERRORS[::-1], covariance=labelled).covariance, COVARIANCE[::-1, ::-1]
    )


def test_matrix_loads_from_each_file_format(tmp_path):
    numbers = "\n".join(f"{value:.12E}" for value in COVARIANCE.flat)
    (tmp_path / "fortran.txt").write_text(f"{ROW_COUNT} # rows\n{numbers.replace('E', 'D')}")
    (tmp_path / "shape.txt").write_text(f"{ROW_COUNT} {ROW_COUNT}\n{numbers}")
    pd.DataFrame(COVARIANCE).to_csv(tmp_path / "sheet.csv", sep=";", decimal=",", header=False, index=False)
    np.savez(tmp_path / "one.npz", cov=COVARIANCE)
    fits.writeto(tmp_path / "image.fits", COVARIANCE)
    for path in tmp_path.iterdir():
        np.testing.assert_allclose(sn.load(TABLE, covariance=path).covariance, COVARIANCE)


@pytest.fixture
def load_dataset(tmp_path):
    TABLE.to_csv(tmp_path / "rows.txt", sep=" ", index=False)
    np.savetxt(tmp_path / "sys.txt", SYSTEMATICS)

    def load(lines, **options):
        (tmp_path / "mock.dataset").write_text("\n".join(lines), newline="\r")
        return sn.load(tmp_path / "mock.dataset", **options)

    return load


@pytest.mark.parametrize("survey", [None, "name"])
def test_dataset_adds_scatter_of_each_set(load_dataset, survey):
    cat = load_dataset(
        ['data_file = "rows.txt"', "intrinsicdisp = 1d-1", "intrinsicdisp1 = 0.2"], survey=survey
    )
    np.testing.assert_allclose(cat["mb_err"], np.hypot(ERRORS, [0.1, 0.2] * (ROW_COUNT // 2)))


def test_dataset_with_matrix_supports_consistency_test(load_dataset):
    lines = ["data_file = rows.txt", "has_mag_covmat = .true.", "mag_covmat_file = sys.txt"]
    np.testing.assert_allclose(load_dataset(lines).covariance, COVARIANCE)
    assert load_dataset([*lines, "has_mag_covmat = F"]).covariance is None
    cat = load_dataset(lines, systematics=True)
    np.testing.assert_allclose(cat.covariance, COVARIANCE)
    assert get_skip_reason(cat, apply_defaults({"systematics": True})) is None


def test_dataset_resolves_data_file_path(load_dataset, tmp_path):
    (tmp_path / "new").mkdir()
    TABLE[:20].to_csv(tmp_path / "new" / "rows.txt", index=False)
    assert len(load_dataset(["data_file = new/rows.txt"])) == 20
    assert len(load_dataset(["data_file = elsewhere/rows.txt"])) == ROW_COUNT
    with pytest.raises(sn.CatalogueError, match="names a file"):
        load_dataset(["data_file = ."])


def test_cobaya_dataset_loads_its_matrix(load_dataset, tmp_path):
    TABLE.rename(columns={"mu_err": "MUERR_FINAL"}).to_csv(tmp_path / "hd.csv", index=False)
    cat = load_dataset(["data_file = DES/hd.csv", "mag_covmat_file = DES/sys.txt"])
    np.testing.assert_allclose(cat.covariance, COVARIANCE)
    assert not cat["z_err"].any()
    np.testing.assert_allclose(
        sn.load(tmp_path / "hd.csv", covariance=tmp_path / "sys.txt").covariance, COVARIANCE
    )


@pytest.mark.parametrize("packed", [COVARIANCE, np.linalg.inv(COVARIANCE)], ids=["covtot", "covtot_inv"])
def test_snana_archive_is_unpacked(load_dataset, tmp_path, packed):
    np.savez(
        tmp_path / "cov.npz", nsn=[ROW_COUNT], cov=packed[np.triu_indices(ROW_COUNT)], allow_pickle_=False
    )
    np.testing.assert_allclose(sn.load(TABLE, covariance=tmp_path / "cov.npz").covariance, COVARIANCE)
    np.testing.assert_allclose(
        load_dataset(["data_file = rows.txt", "mag_covmat_file = cov.npz"]).covariance, COVARIANCE
    )


def write_lcparams(path, mb, errors, mass=0.0):
    """Write distances at `path` as CosmoMC does: zeros for the light-curve fit, and an empty last column."""
    table = pd.DataFrame({"#name": TABLE["name"], "zcmb": Z, "zhel": 0, "dz": 0, "mb": mb, "dmb": errors})
    table = table.assign(x1=0, dx1=0, color=0, dcolor=0, **{"3rdvar": mass}, set=0)
    path.write_text(table.to_csv(sep=" ", index=False).replace("\n", " biascor\n", 1))


def test_dataset_applies_cosmomc_defaults(load_dataset, tmp_path):
    write_lcparams(tmp_path / "lc.txt", TABLE["mu"] - 19.3, 0.1)
    cat = load_dataset(["data_file = lc.txt"])
    assert cat["mb_err"] == pytest.approx(0.164, abs=1e-4) and cat["z_err"] == pytest.approx(0.001)
    cat = load_dataset(["data_file = lc.txt", "pecz = 0", "intrinsicdisp = 0"])
    assert cat["mb_err"] == pytest.approx(0.1) and not cat["z_err"].any()


def test_zero_errors_require_a_matrix(load_dataset, tmp_path):
    write_lcparams(tmp_path / "lc.txt", TABLE["mu"], 0)
    np.savetxt(tmp_path / "whole.txt", COVARIANCE)
    with pytest.raises(sn.CatalogueError, match="errors of 0.*covariance="):
        sn.load(tmp_path / "lc.txt")
    by_dataset = load_dataset(["data_file = lc.txt", "has_mag_covmat = T", "mag_covmat_file = whole.txt"])
    for cat in by_dataset, sn.load(tmp_path / "lc.txt", covariance=COVARIANCE):
        np.testing.assert_allclose(cat.covariance, COVARIANCE)
        assert sn.fit_chi2(cat).best == pytest.approx({"Om": 0.3, "M0": -19.3}, abs=1e-3)


def test_twoscriptmfit_fits_mass_step_at_its_cut(load_dataset, tmp_path):
    mass = np.where(Z > 0.5, 10.6, 10.5)
    write_lcparams(tmp_path / "lc.txt", TABLE["mu"] - 19.3 - 0.2 * (mass > 10.5), 0.1, mass)
    cat = load_dataset(["data_file = lc.txt", "twoscriptmfit = T", "scriptmcut = 10.5"])
    cat.write(tmp_path / "saved.csv")
    for catalogue in cat, sn.load(tmp_path / "saved.csv"):
        assert sn.fit_chi2(catalogue).best == pytest.approx(
            {"Om": 0.3, "M0": -19.3, "mass_step": -0.2}, abs=2e-3
        )
    assert abs(sn.fit_chi2(cat, mass_step=False).best["Om"] - 0.3) > 0.05


@pytest.mark.parametrize("seed", range(10))
def test_permuted_matrix_is_rejected(seed):
    rng = np.random.default_rng(seed)
    errors = rng.uniform(0.1, rng.uniform(0.13, 0.3), ROW_COUNT)
    errors[:3] = 300  # Contaminants, which must not hide the order of the others.
    table = TABLE.assign(mu_err=errors.round(3))
    matrix = np.diag(errors**2) + 0.1 * SYSTEMATICS
    sn.load(table, covariance=matrix)
    with pytest.raises(sn.CatalogueError, match="another order"):
        sn.load(table.sample(frac=1, random_state=seed), covariance=matrix)


def test_permuted_systematics_are_rejected():
    table = TABLE.rename(columns={"mu_err": "MUERR_FINAL"}).assign(set=0)
    with pytest.raises(sn.CatalogueError, match="another order"):
        sn.load(table.sample(frac=1, random_state=0), covariance=0.05**2 * np.outer(Z, Z))


@pytest.mark.parametrize("ids", [np.arange(ROW_COUNT), 1000 + np.arange(ROW_COUNT)])
def test_matrix_with_numeric_labels_is_reordered(ids):
    table = TABLE_WITHOUT_ERRORS.assign(name=ids)[::-1]
    for labelled in pd.DataFrame(COVARIANCE, ids, ids), pd.DataFrame(COVARIANCE, columns=ids.astype(str)):
        np.testing.assert_allclose(sn.load(table, covariance=labelled).covariance, COVARIANCE[::-1, ::-1])
    np.testing.assert_allclose(sn.load(table, covariance=pd.DataFrame(COVARIANCE)).covariance, COVARIANCE)


def test_unmatched_matrix_labels_are_rejected():
    labels = "SN " + TABLE["name"]
    with pytest.raises(sn.CatalogueError, match="no row for mock0"):
        sn.load(TABLE_WITHOUT_ERRORS, covariance=pd.DataFrame(COVARIANCE, labels, labels))


def test_small_errors_are_accepted_only_for_binned_distances():
    fit = sn.fit_chi2(sn.load(TABLE.assign(mu_err=0.002)), "flat_wcdm")
    assert (fit.best["Om"], fit.best["w0"]) == pytest.approx((0.3, -1), abs=1e-3)
    scattered = TABLE["mu"] + np.random.default_rng(0).normal(0, 0.06, ROW_COUNT)
    with pytest.raises(sn.CatalogueError, match="variance"):
        sn.load(TABLE.assign(mu=scattered, mu_err=0.06**2))


def test_text_matrix_peak_memory_is_bounded(tmp_path):
    size = 800
    z = np.linspace(0.02, 1, size)
    zero, variance = f"{0:.18e}\n", f"{0.01:.18e}\n"
    (tmp_path / "big.txt").write_text((zero * size).join([variance] * size))
    table = pd.DataFrame({"z": z, "mu": sn.distance_modulus(z)})
    tracemalloc.start()
    sn.load(table, covariance=tmp_path / "big.txt")
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 2.5 * 8 * size**2
