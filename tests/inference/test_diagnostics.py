"""The notes on a posterior that its prior truncates."""

import pytest

import snutils as sn
from snutils.cosmology.models import COSMOLOGIES

pytestmark = pytest.mark.filterwarnings("ignore::snutils.CatalogueWarning")


def get_truncated_names(fit):
    return [name for name in fit.names if any(f"of {name} is cut off" in note for note in fit.notes)]


@pytest.mark.parametrize(
    ("column", "offset", "name"), [("mb", 19.3, "M0"), ("c", None, "beta"), ("x1", None, "alpha")]
)
def test_wrong_zero_point_or_sign_warns(jla, column, offset, name):
    with pytest.warns(sn.CatalogueWarning, match="piles up") as records:
        sn.fit_chi2(jla.replace(**{column: jla[column] + offset if offset else -jla[column]}))
    assert any(f"{name} piles up" in str(warning.message) for warning in records)


@pytest.mark.download
def test_truncated_wa_of_dovekie_warns(load_release):
    cat = load_release("des-dovekie")
    with pytest.warns(sn.CatalogueWarning, match="wa is cut off"):
        sn.fit_chi2(cat, "flat_w0wa")
    assert not get_truncated_names(sn.fit_chi2(cat, "flat_w0wa", priors={"wa": (-30, 5), "w0": (-3, 2)}))


def test_sigma_int_above_prior_range_is_noted(jla):
    mock = sn.simulate(jla[::4], sn.Truth(sigma_int=1.3))
    assert "sigma_int" in get_truncated_names(sn.fit_bhm(mock, population="shared"))
    assert "sigma_int" not in get_truncated_names(
        sn.fit_bhm(mock, population="shared", priors={"sigma_int": (0.01, 5)})
    )


@pytest.mark.parametrize("model", COSMOLOGIES)
def test_jla_fits_have_no_notes(jla, model):
    assert sn.fit_chi2(jla, model).notes == ()
    assert sn.fit_bhm(jla, model, "drifting").notes == ()
