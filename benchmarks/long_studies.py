"""Run at full size the statistical tests and the chapter that `make test` shortens. Any arguments go to pytest."""

import sys
from pathlib import Path

import pytest


class StudySelector:
    """A pytest plugin that keeps only notebooks' cells and the tests that depend on the `choose_size` fixture."""

    def pytest_collection_modifyitems(self, items):
        items[:] = [
            item for item in items if item.path.suffix == ".ipynb" or "choose_size" in item.fixturenames
        ]


if __name__ == "__main__":
    root = Path(__file__).parents[1]
    paths = [str(root / "tests"), str(root / "notebooks" / "06_chi2_against_bhm.ipynb")]
    nbval = ["--nbval", "--nbval-current-env", "--nbval-sanitize-with", str(root / "tests" / "nbval.cfg")]
    sys.exit(pytest.main([*paths, "--long", *nbval, *sys.argv[1:]], plugins=[StudySelector()]))
