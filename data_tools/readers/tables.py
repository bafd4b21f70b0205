"""Reads tables from delimited text, Parquet, Feather and JSON."""

import io
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet

from data_tools.config import DataConfig, format_flag
from data_tools.io import sources
from data_tools.readers import delimited, values
from data_tools.readers.delimited import ColumnFilter
from data_tools.receipt import format_names
from hgrl_jax import errors

BATCH_ROWS = 2**18
_COLUMNAR_MAGIC = (b"PAR1", b"ARROW1")


def read(pattern: str, config: DataConfig | None = None, numeric: bool = False) -> pd.DataFrame:
    """Returns the rows of a file, directory or glob, with trimmed column names.

    Detects the separator and the header, and skips titles, comments and empty rows.

    Args:
        pattern: as for `sources.find_sources`.
        config: supplies the encoding.
        numeric: whether to convert text columns that contain only numbers and blanks to
            float64, with either decimal mark.
    """
    frames = []
    for source in sources.find_sources(pattern):
        with source.annotate_errors():
            frame = read_source(source, config or DataConfig())
            frames.append(_convert_numeric_columns(frame) if numeric else frame)
    if not frames:
        raise errors.InputError(f"{pattern} contains no data file.")
    return pd.concat(frames, ignore_index=True)


def read_source(
    source: sources.Source, config: DataConfig, may_be_empty: bool = False
) -> pd.DataFrame:
    """Returns all rows of `source`. A file with none is an error unless `may_be_empty`."""
    frames = list(iter_batches(source, config))
    if not (may_be_empty or any(len(frame) for frame in frames)):
        raise errors.InputError("The file has no rows.")
    return pd.concat(frames) if frames else pd.DataFrame(columns=read_column_names(source, config))


def read_column_names(source: sources.Source, config: DataConfig) -> list[str]:
    """Returns the column names of `source`, reading only the start of a text file."""
    if source.read_head(6).startswith(_COLUMNAR_MAGIC):
        return list(next(iter_batches(source, config), pd.DataFrame()).columns)
    return delimited.detect_layout(source, config).names


def iter_batches(
    source: sources.Source,
    config: DataConfig,
    column_filter: ColumnFilter = lambda name: True,
    on_damage: Callable[[str], None] | None = None,
) -> Iterator[pd.DataFrame]:
    """Yields the rows of `source` in batches, with at least the columns of `column_filter`.

    `get_header` returns all column names of a batch, including those that were not read.
    `on_damage` is as for `delimited.iter_batches`.
    """
    magic = source.read_head(6)
    if magic.startswith(_COLUMNAR_MAGIC):
        frames = _iter_columnar(source, magic, column_filter)
    elif source.is_json:
        frames = iter([from_json(list(source.iter_documents()))])
    else:
        batches = delimited.iter_batches(source, config, column_filter, on_damage)
        frames = (_attach_header(*batch) for batch in batches)
    row_offset = 0
    for frame in frames:
        frame.index = pd.RangeIndex(row_offset, row_offset + len(frame))
        row_offset += len(frame)
        yield frame


def get_header(frame: pd.DataFrame) -> list[str]:
    """Returns the column names of `frame`, including those that `iter_batches` left out."""
    return list(map(str, frame.attrs.get("header", frame.columns)))


def flatten_lists(documents: Iterable[Any]) -> Iterator[Any]:
    """Yields `documents`, with each list replaced by its items."""
    for document in documents:
        yield from document if isinstance(document, list) else [document]


def from_json(documents: list[Any]) -> pd.DataFrame:
    """Returns `documents` (records, JSON lines or any pandas JSON layout) as a table."""
    if len(documents) == 1 and isinstance(table := documents[0], dict):
        try:
            if isinstance(table.get("data"), list):
                return pd.DataFrame(table["data"], columns=table.get("columns"))
            if table and all(isinstance(cells, dict | list) for cells in table.values()):
                frame = pd.DataFrame(table)
                return frame.T if all(name.isdigit() for name in table) else frame
        except ValueError as error:
            raise sources.NoTableError(f"The JSON is not a rectangular table: {error}") from error
    records = list(flatten_lists(documents))
    if not all(isinstance(record, dict) for record in records):
        raise sources.NoTableError("The JSON is not a list of records.")
    return pd.DataFrame(records)


def select_columns(
    frame: pd.DataFrame,
    names: Mapping[str, Sequence[str]],
    required: Collection[str],
    config: DataConfig,
) -> dict[str, pd.Series]:
    """Returns the columns of `frame` that are present, keyed by canonical name.

    Args:
        frame: any table.
        names: the aliases of each canonical name, normalised by `values.normalize_name`.
        required: the canonical names that must be present.
        config: its `columns` holds the user's aliases, which take precedence.
    """
    indices = {values.normalize_name(name): index for index, name in enumerate(frame.columns)}
    user_aliases = {
        values.normalize_name(k): values.normalize_name(v)
        for k, v in config.parse_pairs("columns").items()
    }
    selected = {}
    for name, aliases in names.items():
        overrides = [user_aliases[alias] for alias in (name, *aliases) if alias in user_aliases]
        for candidate in (*overrides, name, *aliases):
            if candidate in indices:
                selected[name] = frame.iloc[:, indices[candidate]]
                break
    if missing := [name for name in required if name not in selected]:
        raise errors.InputError(
            f"No column matches {', '.join(missing)}; the table has "
            f"{format_names(get_header(frame), 40) or 'no columns'}. Set its "
            f"name with {format_flag('columns', f'{missing[0]}=NAME')}."
        )
    return selected


def _convert_numeric_columns(frame: pd.DataFrame) -> pd.DataFrame:
    decimal = values.detect_decimal_mark(frame)
    for name in frame.select_dtypes(["str", "object"]).columns:
        cells = values.parse_text(frame[name])
        is_numeric = values.is_blank(cells) | cells.str.fullmatch(
            "[-+\u2212]?[.,]?\\d[\\d.,' \u00a0\u202f]*([eE][-+]?\\d+)?"
        )
        frame[name] = values.parse_numbers(frame[name], decimal) if is_numeric.all() else cells
    return frame


def _iter_columnar(
    source: sources.Source, magic: bytes, column_filter: ColumnFilter
) -> Iterator[Any]:
    with source.open() as stream:
        if not isinstance(stream, io.BufferedReader):
            stream = pa.BufferReader(stream.read())
        if magic.startswith(b"PAR1"):
            file = pyarrow.parquet.ParquetFile(stream)
            header = file.schema_arrow.names
            names = delimited.filter_names(header, column_filter)
            batches = file.iter_batches(BATCH_ROWS, columns=names)
        else:
            table = pyarrow.feather.read_table(stream)
            header = table.column_names
            names = delimited.filter_names(header, column_filter)
            batches = table.select(names).to_batches(BATCH_ROWS)
        for batch in batches:
            yield _attach_header(batch.to_pandas(ignore_metadata=True), header)


def _attach_header(frame: pd.DataFrame, header: list[str]) -> pd.DataFrame:
    frame.attrs["header"] = tuple(filter(None, header))
    return frame
