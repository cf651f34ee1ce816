"""Reading of a file into a DataFrame with the file's own column names.

To add a format, write a `Reader` and add it to `FORMATS` with its signature.
"""

import gzip
import io
import re
import warnings
import zlib
from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np
import pandas as pd
from astropy.io import fits, votable
from astropy.table import Table

from ...errors import CatalogueError
from .columns import count_recognised_columns
from .latex import read_latex
from .limits import MAX_ROWS, check_bytes, check_rows
from .native import restore_table
from .text import decode_text, read_text
from .writing import MATRICES, META_KEY

_CHUNK_BYTES = 2**25
_FITS_SIGNATURE = b"SIMPLE  ="
_PARQUET_SIGNATURE = b"PAR1"

#: The number of leading bytes in which a format's signature is searched for.
_SIGNATURE_RANGE = 200_000

#: A function that returns the table in a file, from the file's bytes, its name and the user's `columns`.
type Reader = Callable[[bytes, str, Mapping[str, str]], pd.DataFrame]


def read_file(path: Path, column_map: Mapping[str, str]) -> pd.DataFrame:
    """Return the table at `path`, from the first of `FORMATS` whose signature it has, or else as delimited text."""
    data = read_unpacked(path)
    for format_name, (signature, reader) in FORMATS.items():
        if re.search(signature, data[:_SIGNATURE_RANGE]):
            try:
                with warnings.catch_warnings(action="ignore"):
                    return reader(data, path.name, column_map)
            except CatalogueError:
                raise
            except (OSError, TypeError, ValueError, LookupError, fits.VerifyError) as error:
                raise CatalogueError(f"{path.name} is a damaged {format_name} file: {error}.") from error
    if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise CatalogueError(f"{path.name} is a workbook or an archive. Save the table as CSV.")
    return read_text(
        decode_text(data, path.name), column_map, path.name, None if path.suffix.lower() == ".gz" else path
    )


def read_unpacked(path: Path) -> bytes:
    """Return the bytes at `path`, decompressed if its name ends in .gz. Raise as soon as a size limit is exceeded."""
    chunks: list[bytes] = []
    line_count = 0
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        check_bytes(path.stat().st_size, path.name)
        with opener(path, "rb") as file:
            while chunk := file.read(_CHUNK_BYTES):
                chunks.append(chunk)
                check_bytes(sum(map(len, chunks)), path.name)
                if len(chunk) == _CHUNK_BYTES and not chunks[0].startswith(
                    (_FITS_SIGNATURE, _PARQUET_SIGNATURE, b"<")
                ):
                    line_count += chunk.count(b"\n")
                    check_rows(line_count - MAX_ROWS // 10, path.name)  # Some lines are comments or blank.
    except (OSError, EOFError, zlib.error) as error:
        raise CatalogueError(f"Cannot read {path}: {getattr(error, 'strerror', None) or error}.") from error
    return b"".join(chunks)


def convert_astropy_table(table: Table) -> pd.DataFrame:
    """Return the one-dimensional columns of `table` as a DataFrame. Masked values become missing ones."""
    columns = {}
    for column_name in table.colnames:
        values = np.asarray(table[column_name])
        if column_name == MATRICES:
            columns[column_name] = pd.Series(list(values), dtype=object)
        elif values.ndim == 1:
            if values.dtype.kind == "S":
                values = np.array([cell.decode(errors="replace") for cell in values.tolist()], dtype=object)
            dtype = object if values.dtype.kind in "UO" else values.dtype.newbyteorder("=")
            series = pd.Series(values.astype(dtype, copy=False), dtype=dtype, copy=False)
            mask = np.ma.getmask(table[column_name])
            columns[column_name] = series.mask(mask) if np.any(mask) else series
    frame = pd.DataFrame(columns, copy=False)
    frame.attrs = {META_KEY: table.meta.get(META_KEY) or table.meta.get(META_KEY.upper())}
    return restore_table(frame)


def _read_fits(data: bytes, name: str, column_map: Mapping[str, str]) -> pd.DataFrame:
    with fits.open(io.BytesIO(data), character_as_bytes=True) as hdus:
        tables = [hdu for hdu in hdus if isinstance(hdu, fits.BinTableHDU | fits.TableHDU)]
        if not tables:
            raise CatalogueError(f"{name} holds no table.")
        check_rows(tables[0].header["NAXIS2"], name)
        return convert_astropy_table(Table.read(tables[0], mask_invalid=False))


def _read_parquet(data: bytes, name: str, column_map: Mapping[str, str]) -> pd.DataFrame:
    try:
        frame = pd.read_parquet(io.BytesIO(data), engine="pyarrow")
    except ImportError as error:
        raise CatalogueError(
            f"{name} is a Parquet file, which needs pyarrow: pip install pyarrow."
        ) from error
    if frame.index.inferred_type == "string" and not frame.index.name and "name" not in frame:
        frame.index.name = "name"
    return frame.reset_index(drop=not any(frame.index.names), allow_duplicates=True)


def _read_votable(data: bytes, name: str, column_map: Mapping[str, str]) -> pd.DataFrame:
    # astropy would fetch whatever address the file names.
    if re.search(rb"<(?:\w+:)?STREAM\b[^<]*href\s*=", data):
        raise CatalogueError(f"{name} only links to its rows. Save it with the rows inside, as TABLEDATA.")
    parsed = votable.parse(io.BytesIO(data), verify="ignore")
    tables = [table.to_table(use_names_over_ids=True) for table in parsed.iter_tables()]
    if not tables:
        raise CatalogueError(f"{name} holds no table.")
    return convert_astropy_table(
        max(tables, key=lambda table: count_recognised_columns(table.colnames, column_map))
    )


def _read_mrt(data: bytes, name: str, column_map: Mapping[str, str]) -> pd.DataFrame:
    lines = decode_text(data, name).rstrip().splitlines()
    return convert_astropy_table(Table.read(lines, format="ascii.mrt", guess=False))


#: Each format but delimited text: a regular expression that identifies its contents, and its reader.
FORMATS: dict[str, tuple[bytes, Reader]] = {
    "FITS": (rb"\A" + _FITS_SIGNATURE, _read_fits),
    "Parquet": (rb"\A" + _PARQUET_SIGNATURE, _read_parquet),
    "VOTable": (rb"(?s)\A.{0,10000}<VOTABLE", _read_votable),
    "machine-readable": (rb"(?is)\A(?:\xef\xbb\xbf|.{0,100000}[\r\n])? *Byte-by-byte Description", _read_mrt),
    "LaTeX": (rb"(?m)^[^#%\n]*\\(?:begin\{(?:\w*deluxetable|tabular|longtable)|startdata)", read_latex),
}
