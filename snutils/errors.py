"""The exceptions and the warning of snutils, and a helper for their messages."""

from collections.abc import Iterable
from itertools import islice


class CatalogueError(ValueError):
    """Input that cannot be used. The message names the file, row or column, and the remedy."""


class CatalogueWarning(UserWarning):
    """Rows were dropped or repaired, or a fit suggests that the catalogue violates an assumption."""


class ConvergenceError(RuntimeError):
    """An integral or a sampler did not reach its accuracy within its iteration limit."""


def format_list(items: Iterable[object], max_count: int = 8) -> str:
    """Join the first `max_count` of `items` with commas, and count the rest."""
    remaining = iter(items)
    text = ", ".join(str(item) for item in islice(remaining, max_count))
    omitted_count = sum(1 for _ in remaining)
    return f"{text} and {omitted_count} more" if omitted_count else text
