"""Read-only installations, failed imports, and the versions of the dependencies."""

import os
import runpy
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import pytest
from numba.core.caching import NullCache
from packaging.requirements import Requirement

import snutils as sn
from snutils._utils.jit import compile_kernel

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
MODULE, FUNCTION = PROJECT["scripts"]["snutils"].split(":")
COMMAND = f"import sys; from {MODULE} import {FUNCTION}; sys.exit({FUNCTION}())"


def run_python(code, *arguments, **options):
    return subprocess.run([sys.executable, "-c", code, *arguments], capture_output=True, text=True, **options)


def test_package_runs_without_writable_directory(tmp_path):
    # A file at a directory's path blocks writes even for root, unlike permissions.
    shutil.copytree(ROOT / "snutils", tmp_path / "snutils", ignore=shutil.ignore_patterns("__pycache__"))
    for module in list(tmp_path.rglob("__init__.py")):
        module.with_name("__pycache__").touch()
    unwritable_paths = dict.fromkeys(
        ["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], str(tmp_path / "snutils/__pycache__")
    )
    code = "import snutils as sn; print(sn.__file__); print(sn.distance_modulus([0.5], 0.3)[0], flush=True); "
    result = run_python(code + COMMAND, "--version", cwd=tmp_path, env=os.environ | unwritable_paths)
    assert result.returncode == 0, result.stderr
    path, distance, version = result.stdout.splitlines()
    assert Path(path).is_relative_to(tmp_path.resolve())
    assert float(distance) == pytest.approx(sn.distance_modulus([0.5], 0.3)[0])
    assert version == f"snutils {sn.__version__}"


def test_kernel_is_cached_and_uses_numpy_division():
    inverse = compile_kernel()(lambda x: 1 / x)
    assert not isinstance(inverse._cache, NullCache)
    assert inverse(0.0) == np.inf


@pytest.mark.parametrize("statement", ["raise ImportError('broken')", "raise SystemExit('broken')"])
def test_failed_import_exits_3(tmp_path, statement):
    (tmp_path / "numba.py").write_text(statement)
    result = run_python(COMMAND, "report", "jla", cwd=tmp_path)
    assert result.returncode == 3
    assert "broken" in result.stderr


def test_closed_stderr_exits_3():
    reader, writer = os.pipe()
    os.close(reader)
    result = subprocess.run([sys.executable, "-u", "-c", COMMAND, "--no-such-option"], stderr=writer)
    os.close(writer)
    assert result.returncode == 3


def read_requirements(*extras):
    lines = PROJECT["dependencies"] + [
        line for extra in extras for line in PROJECT["optional-dependencies"][extra]
    ]
    return {requirement.name: requirement.specifier for requirement in map(Requirement, lines)}


@pytest.mark.parametrize(("name", "version"), [("nbconvert", "7.0.0"), ("iminuit", "2.25.2")])
def test_requirements_exclude_incompatible_versions(name, version):
    assert version not in read_requirements("lightcurves")[name]


def test_every_requirement_is_pinned_within_its_bounds():
    bounds = read_requirements("book", "dask", "lightcurves", "parquet", "test")
    pins = list(map(Requirement, (ROOT / "requirements.txt").read_text(encoding="utf-8").splitlines()))
    assert bounds.keys() <= {pin.name for pin in pins}
    for pin in pins:
        (exact,) = pin.specifier
        assert exact.operator == "=="
        assert pin.name not in bounds or exact.version in bounds[pin.name]


@pytest.mark.parametrize(("version", "remedy"), [((3, 14), ".[lightcurves]"), ((3, 15), "need Python 3.14")])
def test_import_without_sncosmo_names_the_remedy(version, remedy, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(ModuleNotFoundError) as error:
        patch.setitem(sys.modules, "sncosmo", None)
        patch.setattr(sys, "version_info", version)
        runpy.run_path(ROOT / "snutils" / "lightcurves" / "__init__.py")
    assert remedy in str(error.value)


def test_sncosmo_and_h5py_are_not_installed_on_python_315():
    pins = map(Requirement, (ROOT / "requirements.txt").read_text(encoding="utf-8").splitlines())
    markers = [pin.marker for pin in pins if pin.name in ("sncosmo", "h5py")]
    for version, expected in {"3.14.0": True, "3.15.0": False}.items():
        assert [marker.evaluate({"python_full_version": version}) for marker in markers] == [expected] * 2
