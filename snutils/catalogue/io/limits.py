"""Limits on the size of the input."""

from ...errors import CatalogueError

MAX_ROWS = 1_000_000
MAX_SURVEYS = 200
MAX_DENSE = 10_000
MAX_BYTES = 2 * 10**9


def check_rows(count: int, name: str) -> None:
    """Raise a `CatalogueError` if the row `count` of the table called `name` exceeds `MAX_ROWS`."""
    if count > MAX_ROWS:
        raise CatalogueError(f"{name} has more than {MAX_ROWS:,} rows, which is the limit. Split or thin it.")


def check_bytes(count: int, name: str) -> None:
    """Raise a `CatalogueError` if the byte `count` of the file called `name` exceeds `MAX_BYTES`."""
    if count > MAX_BYTES:
        raise CatalogueError(f"{name} is over 2 GB unpacked, which is the limit. Drop rows or columns.")


def check_dense(count: int, name: str) -> None:
    """Raise a `CatalogueError` if the row `count` of the covariance of `name` exceeds `MAX_DENSE`."""
    if count > MAX_DENSE:
        raise CatalogueError(
            f"{name} has {count:,} rows, and the limit with a covariance matrix is {MAX_DENSE:,}."
        )
