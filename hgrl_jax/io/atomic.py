"""Atomic file replacement. Imports no JAX."""

import contextlib
import errno
import os
import pathlib
import shutil
import tempfile
from collections.abc import Iterator

from hgrl_jax import errors

PathLike = str | os.PathLike[str]


@contextlib.contextmanager
def write_atomically(path: PathLike) -> Iterator[pathlib.Path]:
    """Yields a temporary path that atomically replaces `path` unless the `with` block raises."""
    target = pathlib.Path(path)
    if target.is_dir():
        raise errors.InputError(f"{target} is a directory; specify a file path.")
    if target.exists() and not target.is_file():
        yield target  # A device or a pipe must not be replaced.
        return
    target = target.resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=target.parent) as directory:
        temporary_path = pathlib.Path(directory, target.name)
        try:
            yield temporary_path
            with temporary_path.open("rb+") as file:
                os.fsync(file.fileno())
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                error.filename = os.fspath(path)
            raise
        if target.exists():
            shutil.copymode(target, temporary_path)
        temporary_path.replace(target)
