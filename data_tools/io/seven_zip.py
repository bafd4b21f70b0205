"""Reads the members of a 7z archive, the form in which EUROCONTROL distributes SO6 files."""

import functools
import io
import lzma
import pathlib
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

lazy import py7zr

from hgrl_jax import errors


def iter_members(path: pathlib.Path) -> Iterator[tuple[str, Callable[[], io.BytesIO]]]:
    """Yields the name of each file in the archive `path`, and a function that opens it.

    A member is decompressed into memory when it is first opened.
    """
    with _open_archive(path) as archive:
        names = sorted(member.filename for member in archive.list() if not member.is_directory)
    read_member = functools.lru_cache(maxsize=1)(functools.partial(_read_member, path))

    def open_member(name: str) -> io.BytesIO:
        return io.BytesIO(read_member(name))

    for name in names:
        yield name, functools.partial(open_member, name)


def _read_member(path: pathlib.Path, name: str) -> bytes:
    factory = py7zr.io.BytesIOFactory(sys.maxsize)
    with _open_archive(path) as archive:
        archive.extract(targets=[name], factory=factory)
    return b"".join(member.read() for member in factory.products.values())


@contextmanager
def _open_archive(path: pathlib.Path) -> Iterator[py7zr.SevenZipFile]:
    try:
        with py7zr.SevenZipFile(path) as archive:
            yield archive
    except py7zr.PasswordRequired as error:
        raise errors.InputError("The 7z archive is encrypted; extract it first.") from error
    except (py7zr.exceptions.ArchiveError, lzma.LZMAError, EOFError) as error:
        raise errors.InputError(f"The 7z archive is corrupt or truncated: {error}") from error
