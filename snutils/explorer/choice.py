"""One setting of the explorer's controls."""

from dataclasses import dataclass, replace

from ..cosmology.models import get_cosmology
from ..models.registry import get_test_method

#: The value of `Choice.b` that selects every survey except `Choice.a`.
REST = "all the others"

#: The mock counts at which an intermediate p is shown.
_STAGE_MOCK_COUNTS = (100, 300, 1000, 3000)


@dataclass(frozen=True)
class Choice:
    """The surveys to compare, and the settings of their fits and test.

    Parameters
    ----------
    a, b : str
        The surveys. `b` may be `REST`.
    cuts : tuple of (str, float, float)
        Columns, each with the range to keep, ends included.
    offset : float
        Magnitudes added to every supernova of `a`.
    method : {"dusty", "chi2", "bhm"}, optional
        The test and its fits, as in `snutils.consistency`.
    model : {"flat_lcdm", "lcdm", "flat_wcdm", "flat_w0wa"}
        The cosmology.
    n_sims : int, optional
        The number of mocks. By default, few enough for a quick answer.
    keep_unknown : bool
        Whether a cut keeps the supernovae that have no value in its column, such as those of unknown host mass.

    Examples
    --------
    >>> from snutils.explorer import Choice
    >>> Choice("SNLS", "SDSS", cuts=(("z", 0.1, 0.8),)).mocks
    500
    """

    a: str
    b: str
    cuts: tuple[tuple[str, float, float], ...] = ()
    offset: float = 0.0
    method: str | None = None
    model: str = "flat_lcdm"
    n_sims: int | None = None
    keep_unknown: bool = False

    @property
    def mocks(self) -> int:
        """The number of mocks. The default falls by a factor of 5 for each additional cosmological parameter."""
        if self.n_sims is not None:
            return self.n_sims
        # A method has a smaller default mock count if its mocks are slow.
        if self.method and get_test_method(self.method).default_mock_count < 10_000:
            return 20
        return max(20, 500 // 5 ** (len(get_cosmology(self.model).priors) - 1))


def list_stages(choice: Choice) -> list[Choice]:
    """Return copies of `choice` with increasing `n_sims`, from the default count up to `choice` itself."""
    first_count = replace(choice, n_sims=None).mocks
    counts = sorted({first_count, *_STAGE_MOCK_COUNTS})
    return [
        *(replace(choice, n_sims=count) for count in counts if first_count <= count < choice.mocks),
        choice,
    ]


def format_number(value: float, sign: str = "-") -> str:
    """Return the shortest text that parses back to `value`. `sign` is the sign option of `format`."""
    return format(float(value), sign).removesuffix(".0")
