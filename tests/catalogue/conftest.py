"""Fixtures for the catalogue tests."""

from functools import cache

import pytest

from snutils.catalogue.io import covariance

read_matrix_file_once = cache(covariance._read_matrix_file)


@pytest.fixture
def cached_matrix_files(monkeypatch):
    """Read each matrix file only once in the session. A release's has three million numbers."""
    monkeypatch.setattr(covariance, "_read_matrix_file", lambda path: read_matrix_file_once(path).copy())
