"""SNANA's photometry directories: VERSION.LIST names the light curves, and VERSION.IGNORE the points to reject."""

import glob
import os
import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import takewhile
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from .._utils.types import Array
from ..catalogue.io.files import read_unpacked
from ..errors import CatalogueError, format_list

Paths = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]

#: SNANA's tolerance, in days, for an MJD in an .IGNORE file.
_MJD_TOLERANCE = 0.002
_METADATA_SUFFIXES = (".LIST", ".IGNORE", ".README")


@dataclass
class IgnoreRules:
    """The points that an .IGNORE file rejects.

    Attributes
    ----------
    name : str
        The file's name.
    epochs : dict
        For each SNID, pairs of an MJD and a band.
    mask : int
        A point is rejected if its PHOTFLAG has any of these bits.
    """

    name: str = ""
    epochs: dict[str, list[tuple[float, str]]] = field(default_factory=dict)
    mask: int = 0

    def flag_rejected_points(
        self, snid: str, time: Array, bands: Iterable[str], flags: NDArray[np.int64]
    ) -> NDArray[np.bool_]:
        """Return the mask of the rejected points of supernova `snid`, from their `time`, `bands` and `flags`."""
        # To SNANA a band is its last character: SDSS-g is g, and SDSS-g/a is a.
        letters = np.array([band[-1] for band in bands])
        rejected = (flags & self.mask) != 0
        for mjd, band in self.epochs.get(snid, []):
            rejected |= (np.abs(time - mjd) < _MJD_TOLERANCE) & (letters == band[-1])
        return rejected


class ReleaseDirectory:
    """The .LIST and .IGNORE files of `version` in the directory `path`. Either file may be absent.

    The default `version` is the directory's name, or else the only version that it holds.

    Attributes
    ----------
    list_file : Path or None
        The .LIST file.
    listed : dict
        The files that `list_file` names, keyed by their paths without .gz.
    ignore : IgnoreRules
        The rules in the .IGNORE file.
    notes : list of str
        If `version` has no .IGNORE file, a note for each one of another version.
    """

    def __init__(self, path: Path, version: str | None = None) -> None:
        list_files = _list_versions(path, ".LIST")
        ignore_files = _list_versions(path, ".IGNORE")
        version = version or _select_version(path, list_files or ignore_files)
        self.list_file = list_files.get(version)
        names = (
            [word for _, words in _tokenise_lines(self.list_file) for word in words] if self.list_file else []
        )
        self.listed_files = {_strip_gz(path / name): _resolve_listed_file(path / name) for name in names}
        self.ignore = _read_ignore_rules(ignore_files[version]) if version in ignore_files else IgnoreRules()
        unused_files = [] if version in ignore_files else ignore_files.values()
        self.notes = [f"{file.name} is not {version}'s, and was not applied." for file in unused_files]


def find_files(paths: Paths) -> tuple[dict[Path, IgnoreRules], list[str]]:
    """Expand `paths` into light-curve files. Return the ignore rules by file, and notes on unlisted files."""
    paths = [paths] if isinstance(paths, str | os.PathLike) else list(paths)
    collector = _FileCollector()
    for path in paths:
        collector.add_path(Path(os.path.abspath(Path(path).expanduser())))
    if not collector.files:
        names = format_list(list(map(str, paths)), 3)
        raise CatalogueError(" ".join([f"There are no files to fit in {names}.", *collector.list_notes()]))
    return dict(collector.files.values()), collector.list_notes()


class _FileCollector:
    """Collects light-curve files, and reads each directory's .LIST and .IGNORE once."""

    def __init__(self) -> None:
        self.files: dict[Path, tuple[Path, IgnoreRules]] = {}
        self._directories: dict[tuple[Path, str | None], ReleaseDirectory] = {}
        self._unlisted: dict[Path, str] = {}

    def add_path(self, path: Path) -> None:
        if path.is_dir():
            directory = self._get_directory(path)
            curves = filter(_is_curve_candidate, sorted(path.iterdir()))
            self._add_files([*directory.listed_files.values(), *curves], directory)
        elif path.is_file() and _get_suffix(path) == ".LIST":
            directory = self._get_directory(path.parent, _strip_gz(path).stem)
            self._add_files(directory.listed_files.values(), directory)
        elif path.exists() or not (matches := sorted(map(Path, glob.glob(str(path))))):
            directory = self._get_directory(path.parent, find_ignore_version(path.parent))
            self._add_files([path], directory, include_unlisted=True)
        else:
            self._add_matches(matches)

    def list_notes(self) -> list[str]:
        notes = dict.fromkeys(note for directory in self._directories.values() for note in directory.notes)
        groups = defaultdict(list)
        for file, list_name in self._unlisted.items():
            outcome = "Fitted as asked, though" if _strip_gz(file) in self.files else "Left out, as"
            groups[f"{outcome} not in {list_name}"].append(file.name)
        return list(notes) + [f"{reason}: {format_list(names, 3)}." for reason, names in groups.items()]

    def _add_matches(self, matches: list[Path]) -> None:
        curves = [match for match in matches if _is_curve_candidate(match)]
        for file in curves:
            self._add_files([file], self._get_directory(file.parent))
        # A pattern such as "photometry/*" also matches any .LIST or subdirectory beside the light curves.
        parents = {file.parent for file in curves}
        for match in matches:
            is_standalone = match.parent not in parents and (match.is_dir() or _get_suffix(match) == ".LIST")
            if is_standalone or _list_versions(match, ".LIST"):
                self.add_path(match)

    def _get_directory(self, path: Path, version: str | None = None) -> ReleaseDirectory:
        if (path, version) not in self._directories:
            self._directories[path, version] = ReleaseDirectory(path, version)
        return self._directories[path, version]

    def _add_files(
        self, files: Iterable[Path], directory: ReleaseDirectory, include_unlisted: bool = False
    ) -> None:
        """Add `files`. Record any that the .LIST of `directory` omits, and skip it unless `include_unlisted`."""
        for file in files:
            if directory.list_file and _strip_gz(file) not in directory.listed_files:
                self._unlisted[file] = directory.list_file.name
                if not include_unlisted:
                    continue
            self.files.setdefault(_strip_gz(file), (file, directory.ignore))


def _strip_gz(path: Path) -> Path:
    return path.with_name(re.sub(r"(?i)(?<=.)\.gz$", "", path.name))


def _get_suffix(path: Path) -> str:
    return _strip_gz(path).suffix.upper()


def _is_curve_candidate(path: Path) -> bool:
    return path.is_file() and not path.name.startswith(".") and _get_suffix(path) not in _METADATA_SUFFIXES


def _resolve_listed_file(path: Path) -> Path:
    """Return the existing form of `path`, which may have been gzipped or gunzipped since it was listed."""
    return next(filter(Path.is_file, [path, Path(f"{path}.gz"), _strip_gz(path)]), path)


def _list_versions(directory: Path, suffix: str) -> dict[str, Path]:
    """Return the files in `directory` with `suffix`, by version. A plain file overrides its gzipped copy."""
    files = sorted(directory.glob("[!.]*"), reverse=True)
    return {_strip_gz(file).stem: file for file in files if _get_suffix(file) == suffix and file.is_file()}


def find_ignore_version(directory: Path) -> str:
    """Return the version for a file that is named directly: that of `directory`, or of its only .IGNORE."""
    name = directory.resolve().name
    if name in _list_versions(directory, ".LIST"):
        return name
    return _select_version(directory, _list_versions(directory, ".IGNORE"))


def _select_version(directory: Path, files: dict[str, Path]) -> str:
    name = directory.resolve().name
    if name in files or not files:
        return name
    if len(files) > 1:
        names = sorted(file.name for file in files.values())
        raise CatalogueError(
            f"{directory} has {format_list(names, 5)}, and none is named after the directory. Give the path of "
            "the .LIST to use, or rename that file after the directory."
        )
    return next(iter(files))


def _tokenise_lines(path: Path) -> list[tuple[int, list[str]]]:
    """Return the number and the words of each line in `path`, without comments or DOCUMENTATION blocks."""
    lines = []
    in_documentation = False
    for line_number, line in enumerate(
        read_unpacked(path).decode("utf-8-sig", "replace").splitlines(), start=1
    ):
        words = re.split(r"#|(?:^|\s)[!%]", line)[0].replace(",", " ").split()
        if words[:1] in (["DOCUMENTATION:"], ["DOCUMENTATION_END:"]):
            in_documentation = words[0] == "DOCUMENTATION:"
        elif not in_documentation:
            lines.append((line_number, words))
    return lines


def _read_ignore_rules(path: Path) -> IgnoreRules:
    """Read from `path` the three keys that SNANA reads. Any other text is a comment, with or without a #."""
    ignore = IgnoreRules(path.name)
    masks = []
    bits = []
    for line_number, words in _tokenise_lines(path):
        try:
            for index, word in enumerate(words):
                values = words[index + 1 :]
                if word == "IGNORE:":
                    snid, mjd, band = values[:3]
                    ignore.epochs.setdefault(snid, []).append((float(mjd), band))
                elif word == "PHOTFLAG_MSKREJ:":
                    masks.append(int(values[0]))
                elif word == "PHOTFLAG_BITLIST_REJECT:":
                    bits = [int(values[0]), *map(int, takewhile(str.isdecimal, values[1:]))]
        except ValueError, IndexError:
            raise CatalogueError(
                f"Line {line_number} of {path} cannot be read. Write it as in 'IGNORE: 2016W 57420.613 g', "
                "'PHOTFLAG_MSKREJ: 24' or 'PHOTFLAG_BITLIST_REJECT: 3,4'."
            ) from None
    # As in SNANA, the first mask overrides later masks and a list of bits.
    ignore.mask = masks[0] if masks else sum(2**bit for bit in set(bits))
    return ignore
