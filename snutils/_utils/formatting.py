"""The display of result tables in a terminal or a notebook."""

from html import escape

from astropy.table import Table

from .latex import count_decimals, to_latex


def set_decimals(table: Table, decimals: int = 3) -> Table:
    """Set the float columns of `table` to show `decimals` decimals, and return it."""
    for column in table.itercols():
        if column.dtype.kind == "f":
            column.format = f".{decimals}f"
    return table


def format_by_std(table: Table) -> Table:
    """Return `table` for display, with each row's floats rounded to two significant figures of its std column.

    Further digits of a posterior summary are sampling noise. A table without a std column is returned unchanged.
    """
    if "std" not in table.colnames:
        return table
    decimals = [count_decimals(std) if std > 0 else 3 for std in table["std"]]
    formatted = table.copy()
    for column in table.itercols():
        if column.dtype.kind == "f":
            formatted[column.name] = [
                f"{value:.{digits}f}" for value, digits in zip(column, decimals, strict=True)
            ]
    return formatted


class TableDisplay:
    """A result that is displayed as a caption above a table, in a terminal or in a notebook."""

    def _build_display(self) -> tuple[str, Table]:
        """Return the caption and the table."""
        raise NotImplementedError

    def to_latex(self) -> str:
        """Return the table as a LaTeX tabular, using `snutils.to_latex`.

        Returns
        -------
        str
        """
        return to_latex(self._build_display()[1])

    def __repr__(self) -> str:
        caption, table = self._build_display()
        return "\n".join([caption, *format_by_std(table).pformat()])

    def _repr_html_(self) -> str:
        caption, table = self._build_display()
        # astropy's first line names the table by its address in memory, which would differ in every run.
        return "\n".join(
            [f"<p>{escape(caption)}</p>", "<table>", *format_by_std(table).pformat(html=True)[1:]]
        )
