"""Reads an archive that `split` has cut into `NAME.tar.aa`, `NAME.tar.ab`... as one stream."""

import bisect
import glob
import io
import itertools
import pathlib
import re
import string
from collections.abc import Sequence
from typing import Any

from hgrl_jax import errors

_PART_SUFFIXES = [f".a{letter}" for letter in string.ascii_lowercase]
_PART_SUFFIX = re.compile(r"(?:(?<=\.tar)|(?<=\.tar\.gz))\.a[a-z]$")


def strip_suffix(name: str) -> str:
    """Returns the file name `name` without the suffix of a part, if it has one."""
    return _PART_SUFFIX.sub("", name)


def find_parts(path: pathlib.Path) -> tuple[pathlib.Path, ...]:
    """Returns all parts of the archive that `path` is a part of, or only `path`."""
    archive_name = strip_suffix(path.name)
    if archive_name == path.name:
        return (path,)
    siblings = path.parent.glob(f"{glob.escape(archive_name)}.*")
    parts = sorted(
        part for part in siblings if _PART_SUFFIX.fullmatch(part.name, len(archive_name))
    )
    if [part.suffix for part in parts] != _PART_SUFFIXES[: len(parts)]:
        raise errors.InputError(f"A part before {parts[-1]} is missing; put all in one directory.")
    return tuple(parts)


def open_parts(parts: Sequence[pathlib.Path]) -> io.BufferedReader:
    """Returns a seekable stream of the concatenated bytes of `parts`."""
    return io.BufferedReader(_ConcatenatedFiles(parts))


class _ConcatenatedFiles(io.RawIOBase):
    def __init__(self, parts: Sequence[pathlib.Path]) -> None:
        self._parts, self._offset = parts, 0
        self._starts = [0, *itertools.accumulate(part.stat().st_size for part in parts)]

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._offset = offset + (0, self._offset, self._starts[-1])[whence]
        return self._offset

    def readinto(self, buffer: Any) -> int:
        index = bisect.bisect_right(self._starts, self._offset) - 1
        if index == len(self._parts):
            return 0
        with self._parts[index].open("rb", buffering=0) as part:
            part.seek(self._offset - self._starts[index])
            byte_count = part.readinto(buffer) or 0
        self._offset += byte_count
        return byte_count
