"""Repairs and bounds JAX's compilation cache, which never replaces or removes an entry."""

import contextlib
import os
import pathlib
from compression import zstd

MAX_BYTES = 2**30
_ENTRY_PATTERN = "*-cache"
# Its modification time is the start of the last complete check.
_STAMP_NAME = ".checked"
_ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"


def remove_corrupt_entries(directory: pathlib.Path) -> None:
    """Deletes the truncated entries in `directory`, so that JAX writes them again.

    Only entries that changed since the last call are read. A cache that is missing or
    read-only is left as it is.
    """
    stamp = directory / _STAMP_NAME
    with contextlib.suppress(OSError):
        checked_ns = stamp.stat().st_mtime_ns if stamp.exists() else 0
        new_stamp = stamp.with_suffix(f".{os.getpid()}")
        new_stamp.touch()
        try:
            for path, status in _list_entries(directory):
                with contextlib.suppress(FileNotFoundError):
                    if status.st_ctime_ns >= checked_ns and _is_corrupt(path.read_bytes()):
                        path.unlink()
            new_stamp.replace(stamp)
        finally:
            new_stamp.unlink(missing_ok=True)


def evict_entries(directory: pathlib.Path, max_bytes: int = MAX_BYTES) -> None:
    """Deletes the least recently used entries in `directory` beyond `max_bytes` in total."""
    entries = _list_entries(directory)
    entries.sort(key=lambda entry: -max(entry[1].st_atime, entry[1].st_mtime))
    total_bytes = 0
    for path, status in entries:
        total_bytes += status.st_size
        if total_bytes > max_bytes:
            with contextlib.suppress(OSError):
                path.unlink()


def _list_entries(directory: pathlib.Path) -> list[tuple[pathlib.Path, os.stat_result]]:
    entries = []
    for path in directory.glob(_ENTRY_PATTERN):
        with contextlib.suppress(FileNotFoundError):  # Another process has deleted it.
            entries.append((path, path.stat()))
    return entries


def _is_corrupt(content: bytes) -> bool:
    """Returns whether `content` is empty, zeroed or an incomplete Zstandard frame."""
    if not content.startswith(_ZSTD_MAGIC):
        # Under an older Python that shares the directory, JAX compresses with zlib.
        return len(content) < len(_ZSTD_MAGIC) or content[0] == 0
    try:
        zstd.decompress(content)
    except zstd.ZstdError:
        return True
    return False
