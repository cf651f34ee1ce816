"""Time the loading of 100,000 rows against pandas.read_csv, and the rejection of an oversized file."""

import contextlib
import tempfile
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from timing import print_table, time_call

import snutils as sn

warnings.simplefilter("ignore", sn.CatalogueWarning)
row_count = 100_000
cat = sn.load("jla")[np.arange(row_count) % 740].replace(name=[f"sn{i}" for i in range(row_count)])
cat = cat.replace(dec=np.random.default_rng(0).uniform(-90, 30, row_count))  # Avoid duplicates.
mock = sn.simulate(cat, sn.Truth(sigma_int=0.1))
frame = mock.to_table().to_pandas()
directory = tempfile.TemporaryDirectory()
paths = {
    format_name: Path(directory.name, f"mock.{format_name.lower()}")
    for format_name in ("CSV", "ECSV", "FITRES", "FITS")
}
frame.to_csv(paths["CSV"], index=False, float_format="%.6g")
frame.set_index(pd.Index(["SN:"] * row_count, name="VARNAMES:")).to_csv(
    paths["FITRES"], sep=" ", float_format="%.6g"
)
mock.write(paths["ECSV"])
mock.write(paths["FITS"])

pandas_options = {"CSV": {}, "ECSV": {"sep": " ", "comment": "#"}, "FITRES": {"sep": r"\s+"}}
rows = []
for format_name, path in paths.items():
    text_format = format_name if format_name in pandas_options else "CSV"
    pandas_seconds = time_call(partial(pd.read_csv, paths[text_format], **pandas_options[text_format]), 7)[0]
    load_seconds = time_call(partial(sn.load, path), 7)[0]
    rows.append(
        [
            format_name,
            f"{load_seconds * 1e3:.0f} ms",
            f"{pandas_seconds * 1e3:.0f} ms",
            f"{load_seconds / pandas_seconds:.1f}",
        ]
    )
print_table(["Format", "`sn.load`", "`pandas.read_csv`", "Ratio"], rows)

header, body = paths["CSV"].read_text().split("\n", 1)
paths["CSV"].write_text(header + "\n" + body * 20)


def load_oversized_file():
    with contextlib.suppress(sn.CatalogueError):
        sn.load(paths["CSV"])


print(f"\nTwo million rows are refused in {time_call(load_oversized_file, 1)[0]:.1f} s.")
