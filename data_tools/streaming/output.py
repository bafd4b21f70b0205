"""Writes the rows of a live feed as they arrive, continuing an earlier process's file."""

import io
import itertools
import mmap
import pathlib
import re
import sys
from collections.abc import Iterable

import pandas as pd

from data_tools import files
from data_tools.config import STREAM
from hgrl_jax import errors

_ROW_START = re.compile(rb"(\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ),")


def append_tables(tables: Iterable[pd.DataFrame], output_path: str) -> None:
    """Appends `tables`, whose first column is `time`, to the CSV `output_path`, or stdout for `-`.

    The first table creates the file. An existing file must have the same columns; minutes
    up to its last row are then skipped, and an incomplete last line is removed.
    """
    tables = iter(tables)
    if (first := next(tables, None)) is None:
        return
    tables = itertools.chain([first], tables)
    if output_path == STREAM:
        files.write_tables(tables, output_path)
        return
    path = pathlib.Path(output_path)
    path.parent.mkdir(parents=True, exist_ok=True)
    header = _format_rows(first[:0], has_header=True)
    is_resumed = path.is_file() and path.stat().st_size > 0
    last_time = _prepare_resume(path, header) if is_resumed else None
    with path.open("ab") as file:
        file.write(b"" if is_resumed else header)
        for table in tables:
            new_rows = table if last_time is None else table[table["time"] > last_time]
            if len(new_rows):
                last_time = None
                file.write(_format_rows(new_rows, has_header=False))
                file.flush()


def _format_rows(table: pd.DataFrame, has_header: bool) -> bytes:
    buffer = io.BytesIO()
    files.format_as_text(table).to_csv(buffer, header=has_header, index=False, lineterminator="\n")
    return buffer.getvalue()


def _prepare_resume(path: pathlib.Path, header: bytes) -> pd.Timestamp | None:
    """Truncates `path` to complete lines, and returns the time of its last row, if any."""
    with path.open("r+b") as file:
        if file.read(len(header)) != header:
            raise errors.InputError(
                f"{path} exists and does not have the columns of this feed; restart with the "
                "same model and flags, or pass a new path to --out."
            )
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
            start = size = content.rfind(b"\n") + 1
            time_text = ""
            while start > len(header) and not time_text:
                start = content.rfind(b"\n", 0, start - 1) + 1
                if match := _ROW_START.match(content[start : start + 32]):
                    time_text = match[1].decode()
        file.truncate(size)
    if not time_text:
        return None
    print(f"Continuing {path}; minutes up to {time_text} are skipped.", file=sys.stderr)
    return pd.Timestamp(time_text)
