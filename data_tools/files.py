"""Path validation and table output with spreadsheet formulas escaped."""

import contextlib
import functools
import glob
import gzip
import os
import pathlib
import re
import sys
from collections.abc import Iterable
from typing import Any, TextIO

lazy import pandas as pd
lazy import pyarrow as pa
lazy from pyarrow import csv, parquet

from data_tools import samples
from data_tools.config import STREAM
from hgrl_jax import columns, errors
from hgrl_jax.io import atomic

# The start of a spreadsheet formula, after any apostrophes that escape it.
FORMULA = r"'*[=+\-@\t\r]"
PAGE_SUFFIXES = (".html", ".htm")
_TABLE_SUFFIXES = (".csv", ".csv.gz", ".parquet")
_DICTIONARY_COLUMNS = ["time", "sector", *columns.IDENTITY, *columns.SECTOR, *columns.LIMITS]


def expand_pattern(pattern: str) -> list[pathlib.Path]:
    """Returns `pattern` itself if that path exists, otherwise its sorted glob matches."""
    path = os.path.expanduser(pattern)
    matches = [path] if os.path.exists(path) else glob.glob(path, recursive=True)
    return [pathlib.Path(match) for match in sorted(matches)]


def require_paths(pattern: str) -> list[pathlib.Path]:
    """Returns the paths that match `pattern`, or raises `InputError` if there are none."""
    if paths := expand_pattern(pattern):
        return paths
    raise errors.InputError(f"{pattern} does not exist.")


def check_outputs(inputs: Iterable[str], table: str = "", page: str = "", model: str = "") -> None:
    """Raises `InputError` unless the outputs are valid, distinct and not inputs.

    Args:
        inputs: paths or globs that the command reads.
        table: output path of a table, or `-` for standard output.
        page: output path of an HTML page.
        model: output path of a model. At least one of the three must be set.
    """
    outputs = [output for output in (table, page, model) if output]
    if not outputs:
        raise errors.InputError("No output is set; pass --out=FILE.")
    _check_table_suffix(table)
    if page and not page.lower().endswith(PAGE_SUFFIXES):
        raise errors.InputError(f"Cannot write a page to {page}; use an .html file.")
    resolved = [pathlib.Path(output).resolve() for output in outputs]
    input_paths = [path.resolve() for pattern in inputs for path in expand_pattern(pattern)]
    for output, path in zip(outputs, resolved, strict=True):
        if resolved.count(path) > 1:
            raise errors.InputError(f"{output} is used for two outputs; use distinct paths.")
        if output == STREAM:
            continue
        if path.is_dir():
            raise errors.InputError(f"{output} is a directory; use a file path.")
        if path.parent == samples.get_cache_directory().resolve():
            raise errors.InputError(f"{output} is in the cache of samples; write it elsewhere.")
        for source in input_paths:
            if path.is_file() and source.is_file() and path.samefile(source):
                raise errors.InputError(f"{output} is an input; write to another file.")
            # A later run would read a table in an input directory as input.
            if output == table and source.is_dir() and path.is_relative_to(source):
                raise errors.InputError(
                    f"{output} is in the input directory {source}; write it elsewhere."
                )
        with contextlib.suppress(OSError):  # Standard input may be closed.
            if path.is_file() and os.path.samestat(path.stat(), os.fstat(0)):
                raise errors.InputError(f"{output} is the standard input; write to another file.")


def _check_table_suffix(path: str) -> None:
    if pathlib.Path(path).suffix and not path.lower().endswith(_TABLE_SUFFIXES):
        raise errors.InputError(f"Cannot write {path}; use a .csv, .csv.gz or .parquet file.")


def format_as_text(frame: pd.DataFrame) -> pd.DataFrame:
    """Returns `frame` with ISO 8601 UTC times and an apostrophe before each formula."""
    formatted = {}
    for name, column in frame.items():
        if column.dtype.kind == "M":
            codes, times = column.factorize()
            times = times.tz_convert("UTC") if times.tz else times
            text = times.strftime("%Y-%m-%dT%H:%M:%SZ").array
            formatted[name] = text.take(codes, allow_fill=True)
        elif column.dtype.kind in "OU":
            formatted[name] = _escape_formulas(column)
    frame = frame.copy(deep=False)
    for name, column in formatted.items():
        frame[name] = column
    return frame.rename(columns=lambda name: f"'{name}" if re.match(FORMULA, str(name)) else name)


def _escape_formulas(column: pd.Series) -> pd.Series:
    text = column.astype("str")
    is_formula = text.str.match(FORMULA)
    if column.dtype == object:  # Negative numbers in mixed columns are not escaped.
        is_formula &= column.map(lambda cell: isinstance(cell, str))
    return text.mask(is_formula, "'" + text) if is_formula.any() else text


def write_tables(
    tables: Iterable[pd.DataFrame], target: atomic.PathLike | TextIO, *, use_arrow: bool = False
) -> None:
    """Writes consecutive `tables` as one table, flushing after each.

    Args:
        tables: DataFrames with identical columns.
        target: a text stream, `-` for standard output, or a path, which is replaced
            atomically and whose suffix selects CSV, gzipped CSV or Parquet.
        use_arrow: whether Arrow formats the CSV. It quotes all text, and formats
            floats ten times faster than pandas.
    """
    stream: Any = sys.stdout if target == STREAM else target
    with contextlib.ExitStack() as stack:
        if isinstance(stream, str | os.PathLike):
            _check_table_suffix(os.fspath(stream))
            suffix = pathlib.Path(stream).suffix.lower()
            path = stack.enter_context(atomic.write_atomically(stream))
            if suffix == ".parquet":
                _write_parquet(tables, path)
                return
            opener = functools.partial(gzip.open, compresslevel=1) if suffix == ".gz" else open
            stream = stack.enter_context(opener(path, "wt", encoding="utf-8", newline=""))
        for index, table in enumerate(map(format_as_text, tables)):
            if use_arrow:
                if index == 0:
                    stream.buffer.write(f"{','.join(table.columns)}\n".encode())
                rows = pa.Table.from_pandas(table, preserve_index=False)
                csv.write_csv(rows, stream.buffer, csv.WriteOptions(include_header=False))
            else:
                table.to_csv(stream, header=index == 0, index=False, lineterminator="\n")
            stream.flush()


def write_csv(frame: pd.DataFrame, target: atomic.PathLike | TextIO) -> None:
    """Writes a single `frame` to `target`, as `write_tables` does."""
    write_tables([frame], target)


def _write_parquet(tables: Iterable[pd.DataFrame], path: pathlib.Path) -> None:
    parts = (pa.Table.from_pandas(table, preserve_index=False) for table in tables)
    part: Any = next(parts)
    with parquet.ParquetWriter(path, part.schema, use_dictionary=_DICTIONARY_COLUMNS) as writer:
        while part is not None:
            writer.write_table(part)
            part = next(parts, None)
