"""Doctest configuration: the names that examples use without importing them, and which examples are collected."""

import doctest
from importlib.util import find_spec

import numpy as np
import pytest

import snutils as sn

# Without sncosmo these modules cannot be imported. The light curves' own tests skip, and give the reason.
collect_ignore = [] if find_spec("sncosmo") else ["snutils/lightcurves"]


@pytest.fixture(autouse=True)
def _populate_doctest_namespace(request):
    if isinstance(request.node, pytest.DoctestItem):
        request.getfixturevalue("doctest_namespace").update(sn=sn, np=np)


def pytest_collection_modifyitems(items):
    """Remove from `items` the doctests whose examples are all marked +SKIP, which need a user's files or display."""
    items[:] = [item for item in items if not _is_fully_skipped(item)]


def _is_fully_skipped(item):
    examples = item.dtest.examples if isinstance(item, pytest.DoctestItem) else []
    return bool(examples) and all(doctest.SKIP in example.options for example in examples)
