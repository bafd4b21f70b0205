"""Writes the rows of a live feed as they arrive, continuing an earlier process's file."""

import contextlib
import csv
import io
import itertools
import mmap
import pathlib
import re
import sys
from collections.abc import Generator, Iterable
from typing import BinaryIO
lazy import fcntl

import pandas as pd

from data_tools import files
from data_tools.config import STREAM
from hgrl_jax import errors

_ROW_START = re.compile(rb"(\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ),")
# A line break between quotes is within a cell.
_COMPLETE_ROWS = re.compile(rb'(?:(?:[^"\n]|"[^"]*+")*+\n)*+')


def append_tables(tables: Iterable[pd.DataFrame], output_path: str) -> None:
    """Appends `tables`, whose first column is `time`, to the CSV `output_path`, or stdout for `-`.

    The first table creates the file, which is then locked against other processes. An existing
    file must have the same columns. Its incomplete last row is removed, the rows that its last
    minute lacks are added, and earlier minutes are skipped.
    """
    if output_path == STREAM:
        tables = iter(tables)
        if (first := next(tables, None)) is not None:
            files.write_tables(itertools.chain([first], tables), output_path)
        return
    with contextlib.closing(start_appender(output_path)) as appender:
        for table in tables:
            appender.send(table)


def start_appender(output_path: str) -> Generator[None, pd.DataFrame]:
    """Returns a coroutine that does `append_tables` to `output_path` as it is sent them."""
    appender = _run_appender(output_path)
    next(appender)
    return appender


def _run_appender(output_path: str) -> Generator[None, pd.DataFrame]:
    table = yield
    path = pathlib.Path(output_path)
    path.parent.mkdir(parents=True, exist_ok=True)
    header = _format_rows(table[:0], has_header=True)
    with path.open("ab") as file:
        stored_rows = []
        if path.is_file():
            _lock_file(file, path)
            stored_rows = _prepare_resume(path, header)
        if not path.is_file() or not path.stat().st_size:
            file.write(header)
        if stored_rows:
            print(
                f"Continuing {path}; minutes up to {stored_rows[0][0]} are skipped.",
                file=sys.stderr,
            )
        while True:
            new_rows = _select_new_rows(table, stored_rows) if stored_rows else table
            if len(new_rows):
                stored_rows = []
                file.write(_format_rows(new_rows, has_header=False))
            file.flush()
            table = yield


def _lock_file(file: BinaryIO, path: pathlib.Path) -> None:
    """Takes an exclusive lock on `file`, which ends when it is closed or the process dies."""
    if sys.platform == "win32":
        return
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise errors.InputError(
            f"Another process is writing to {path}; stop it, or pass a new path to --out."
        ) from None


def _format_rows(table: pd.DataFrame, has_header: bool) -> bytes:
    buffer = io.BytesIO()
    files.format_as_text(table).to_csv(buffer, header=has_header, index=False, lineterminator="\n")
    return buffer.getvalue()


def _parse_rows(content: bytes) -> list[list[str]]:
    return list(csv.reader(io.StringIO(content.decode(errors="replace"), newline="")))


def _select_new_rows(table: pd.DataFrame, stored_rows: list[list[str]]) -> pd.DataFrame:
    """Returns the rows of `table` that follow `stored_rows`, the last minute in the file."""
    last_time = pd.Timestamp(stored_rows[0][0])
    is_last = table["time"] == last_time
    is_new = table["time"] > last_time
    rows = _parse_rows(_format_rows(table[is_last][: len(stored_rows)], has_header=False))
    # The second column names the sector or position. Other values may differ after a restart.
    if [row[:2] for row in rows] == [row[:2] for row in stored_rows]:
        is_new |= is_last & (is_last.cumsum() > len(stored_rows))
    return table[is_new]


def _prepare_resume(path: pathlib.Path, header: bytes) -> list[list[str]]:
    """Truncates `path` to complete rows, and returns the cells of those of its last minute."""
    with path.open("r+b") as file:
        start = file.read(len(header))
        if not header.startswith(start):
            raise errors.InputError(
                f"{path} exists and does not have the columns of this feed; restart with the "
                "same model and flags, or pass a new path to --out."
            )
        if start != header:
            file.truncate(0)
            return []
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
            # The last minute may be only an incomplete row, so the one before is read too.
            offset = _find_minute_start(content, len(content), len(header))
            offset = _find_minute_start(content, offset, len(header))
            tail = _COMPLETE_ROWS.match(content[offset:])[0]  # type: ignore[index]
        file.truncate(offset + len(tail))
    rows = [row for row in _parse_rows(tail) if row and _ROW_START.match(f"{row[0]},".encode())]
    return [row for row in rows if row[0] == rows[-1][0]]


def _find_minute_start(content: mmap.mmap, end: int, header_size: int) -> int:
    """Returns the offset of the first row of the last minute that starts before `end`."""
    start, time_text = header_size, None
    while end > header_size:
        end = content.rfind(b"\n", 0, end - 1) + 1
        if match := _ROW_START.match(content[end : end + 32]):
            if time_text not in (None, match[1]):
                break
            start, time_text = end, match[1]
    return start
