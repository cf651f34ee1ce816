"""The releases' files: located in SNUTILS_DATA or the cache, or else downloaded and verified."""

import csv
import os
import warnings
from functools import cache
from importlib.resources import files
from pathlib import Path

from ...errors import CatalogueError


class DownloadError(CatalogueError):
    """A release's file is not on this machine, and could not be downloaded."""


@cache
def read_download_sources() -> dict[str, dict[str, str]]:
    """Return the checksum, URL and credit of each downloadable file, by file name."""
    lines = (files("snutils") / "data" / "downloads.tsv").read_text(encoding="utf-8").splitlines()
    return {row["file"]: row for row in csv.DictReader(lines, delimiter="\t")}


def fetch_file(file: str) -> Path:
    """Return the local path of `file`, a key of `read_download_sources`. Download and verify it if necessary."""
    # pooch is slow to import, and in a notebook it warns that it would like a widget for its progress bar.
    with warnings.catch_warnings(action="ignore"):
        import pooch

    source = read_download_sources().get(file)
    if source is None:
        raise CatalogueError(
            f"file={file!r} is not a name in the first column of the package's data/downloads.tsv."
        )
    data_directory = os.environ.get("SNUTILS_DATA")
    if data_directory and (local_path := Path(data_directory).expanduser() / file).exists():
        if pooch.file_hash(str(local_path)) != source["sha256"]:
            raise CatalogueError(
                f"{local_path} is not the published file: its checksum differs. Get it from {source['url']}"
            )
        return local_path
    target = pooch.os_cache("snutils") / file
    try:
        downloader = pooch.HTTPDownloader(progressbar=True, timeout=30)
        pooch.get_logger().setLevel("WARNING")
        pooch.retrieve(source["url"], source["sha256"], target.name, target.parent, downloader=downloader)
    except (OSError, ValueError) as error:
        cause = "its checksum is wrong" if "hash" in str(error) else type(error).__name__
        raise DownloadError(
            f"Could not download {source['url']} ({cause}). Fetch it yourself and put it at {target}, "
            f"or at {file} in a directory that SNUTILS_DATA names."
        ) from error
    return target
