"""Reads tables from delimited text, Parquet, Feather and JSON."""

import codecs
import collections
import csv
import io
import itertools
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.feather
import pyarrow.parquet

from data_tools import files
from data_tools.config import DataConfig, format_flag
from data_tools.io import sources
from data_tools.readers import values
from data_tools.receipt import format_names
from hgrl_jax import errors

BATCH_ROWS = 2**18
FOREIGN_FORMAT_REMEDY = "save the data as a table in CSV or Parquet"
_BATCH_BYTES = 2**24
_HEAD_BYTES, _HEAD_LINES = 2**18, 60
_COLUMNAR_MAGIC = (b"PAR1", b"ARROW1")
_SEPARATORS = ",;\t| "
# A date, a time, or a number other than a small integer, which can name a column.
_VALUE_CELL = re.compile(r"-?\d+[.,:/-]\d[\d.,:/ TZ+-]*|\d{5,}|-\d+")
# BaseStation (SBS) messages, as sent on port 30003, have fixed fields and no header.
_SBS_LINE = re.compile(r"(MSG|MLAT|SEL|ID|AIR|STA|CLK),\d?,")
_HEADER_LINE = re.compile(r"([^,]*[a-z][^,]*,){5}", re.IGNORECASE)
_SBS_FIELDS = (
    *("sbs_message", "transmission", "session", "aircraft_number", "hex", "flight_number"),
    *("date", "time", "logged_date", "logged_time", "callsign", "altitude", "groundspeed"),
    *("track", "latitude", "longitude", "vertical_rate", "squawk", "alert", "emergency"),
    *("spi", "onground"),
)

ColumnFilter = Callable[[str], bool]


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
    return _detect_layout(source, config)[2]


def iter_batches(
    source: sources.Source, config: DataConfig, column_filter: ColumnFilter = lambda name: True
) -> Iterator[pd.DataFrame]:
    """Yields the rows of `source` in batches, with at least the columns of `column_filter`.

    `get_header` returns all column names of a batch, including those that were not read.
    """
    magic = source.read_head(6)
    if magic.startswith(_COLUMNAR_MAGIC):
        frames = _iter_columnar(source, magic, column_filter)
    elif source.is_json:
        frames = iter([from_json(list(source.iter_documents()))])
    else:
        frames = _iter_delimited(source, config, column_filter)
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
            raise errors.InputError(f"The JSON is not a rectangular table: {error}") from error
    records = list(flatten_lists(documents))
    if not all(isinstance(record, dict) for record in records):
        raise errors.InputError("The JSON is not a list of records.")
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
            batches = file.iter_batches(BATCH_ROWS, columns=_filter_names(header, column_filter))
        else:
            table = pyarrow.feather.read_table(stream)
            header = table.column_names
            batches = table.select(_filter_names(header, column_filter)).to_batches(BATCH_ROWS)
        for batch in batches:
            yield _attach_header(batch.to_pandas(ignore_metadata=True), header)


def _filter_names(names: list[str], column_filter: ColumnFilter) -> list[str]:
    """Returns the accepted `names`, or all if none is accepted."""
    return list(filter(column_filter, names)) or names


def _attach_header(frame: pd.DataFrame, header: list[str]) -> pd.DataFrame:
    frame.attrs["header"] = tuple(filter(None, header))
    return frame


def _detect_layout(
    source: sources.Source, config: DataConfig, column_filter: ColumnFilter = lambda name: True
) -> tuple[str, int, list[str]]:
    """Returns the separator, the header's line index (-1 if none), and the column names."""
    source.reject_foreign_format(FOREIGN_FORMAT_REMEDY)
    head = source.read_head(_HEAD_BYTES)
    with _convert_decoding_errors(config):
        text = codecs.getincrementaldecoder(config.encoding)().decode(head)
    lines = re.split(r"\r\n|\r|\n", text)
    lines = lines[:-1] if len(head) == _HEAD_BYTES else lines
    lines = lines[:_HEAD_LINES]
    # A capture can start in the middle of a message, so the first line may be a fragment.
    messages = list(filter(None, lines[1:])) or lines[:1]
    if messages and all(map(_SBS_LINE.match, messages)) and not _HEADER_LINE.match(lines[0]):
        field_count = max(line.count(",") + 1 for line in messages)
        padding = [""] * (field_count - len(_SBS_FIELDS))
        return ",", -1 if _SBS_LINE.match(lines[0]) else 0, [*_SBS_FIELDS, *padding]
    return _find_header(lines, column_filter)


@contextmanager
def _convert_decoding_errors(config: DataConfig) -> Iterator[None]:
    try:
        yield
    except (UnicodeError, LookupError) as error:
        raise errors.InputError(
            f"The file is not text in {config.encoding}. Save it as CSV UTF-8, or name "
            f"its encoding, as in {format_flag('encoding', 'cp1252')}, or utf-16."
        ) from error


def _iter_delimited(
    source: sources.Source, config: DataConfig, column_filter: ColumnFilter
) -> Iterator[pd.DataFrame]:
    separator, header_index, names = _detect_layout(source, config, column_filter)
    selected_names = _filter_names([name for name in names if name], column_filter)
    if duplicates := [name for name, n in collections.Counter(selected_names).items() if n > 1]:
        raise errors.InputError(f"The header has {duplicates[0]!r} twice; rename one.")
    read_options = pyarrow.csv.ReadOptions(
        # Arrow reads UTF-8 itself, with or without a byte order mark.
        encoding=config.encoding.removesuffix("-sig"),
        skip_rows=header_index + 1,
        column_names=names,
        block_size=_BATCH_BYTES,
        use_threads=False,
    )
    parse_options = pyarrow.csv.ParseOptions(delimiter=separator, newlines_in_values=True)
    convert_options = pyarrow.csv.ConvertOptions(
        column_types=dict.fromkeys(selected_names, pa.string()),
        include_columns=selected_names,
        null_values=[""],
        strings_can_be_null=True,
    )
    row_count = 0
    # Arrow is several times faster than the fallback below, but requires rows of equal length.
    with source.open() as stream, _convert_decoding_errors(config), suppress(pa.ArrowInvalid):
        for batch in pyarrow.csv.open_csv(stream, read_options, parse_options, convert_options):
            row_count += len(batch)
            yield _attach_header(_drop_non_data_rows(batch.to_pandas()), names)
        return
    with source.open() as stream, _convert_decoding_errors(config):
        lines = io.TextIOWrapper(stream, config.encoding)
        rows = _iter_csv_rows(itertools.islice(lines, header_index + 1, None), separator)
        rows = itertools.islice(filter(None, rows), row_count, None)
        while batch := list(itertools.islice(rows, BATCH_ROWS)):
            batch = [row for row in batch if row[0][:1] != "#"]
            for row in batch:
                if any(row[len(names) :]):
                    raise errors.InputError(
                        f"The row {separator.join(row)[:100]!r} has {len(row)} cells "
                        f"and the header {len(names)}; put quotes around text and "
                        f"numbers that contain {separator!r}."
                    )
            padded_rows = [(row + [""] * len(names))[: len(names)] for row in batch]
            frame = pd.DataFrame(padded_rows, columns=names, dtype="str")[selected_names]
            yield _attach_header(_drop_non_data_rows(frame.mask(frame == "")), names)


def _drop_non_data_rows(frame: pd.DataFrame) -> pd.DataFrame:
    """Drops empty rows, and repeated headers such as those of concatenated files."""
    last_name = frame.columns[-1]
    is_header = frame[last_name].str.strip() == last_name
    if is_header.any():
        is_header &= frame.iloc[:, 0].str.contains(frame.columns[0], regex=False)
    is_dropped = is_header | frame.isna().all(axis=1)
    return frame[~is_dropped] if is_dropped.any() else frame


def _iter_csv_rows(lines: Any, separator: str) -> Iterator[list[str]]:
    try:
        yield from csv.reader(lines, delimiter=separator, skipinitialspace=True)
    except csv.Error as error:
        raise errors.InputError(f"The file is not valid CSV: {error}.") from error


def _clean_header_cell(cell: str) -> str:
    return re.sub(f"^#+ *|^'(?={files.FORMULA})", "", cell.strip())


def _find_header(lines: list[str], column_filter: ColumnFilter) -> tuple[str, int, list[str]]:
    """Returns the separator, the header's index in `lines`, and the column names.

    The header is the line with the most non-numeric cells that precedes the data. Cells that
    `column_filter` accepts count twice.
    """
    best = (0.0, ",", 0, [""])
    for separator in _SEPARATORS:
        rows = [next(_iter_csv_rows([line.strip(" ")], separator), []) for line in lines]
        width_counts = collections.Counter(len(row) for row in rows if len(row) > 1)
        for header_index, row in enumerate(rows):
            names = [_clean_header_cell(cell) for cell in row]
            words = [name for name in names if re.match(r"[^\W\d]", name)]
            # A title may contain separators too, but few lines share its cell count.
            is_common_width = 2 * width_counts[len(row)] > width_counts.total()
            score = (len(words) + sum(map(column_filter, words))) * (1 if is_common_width else 0.4)
            if len(words) > 1 and score > best[0] and not any(map(_VALUE_CELL.fullmatch, names)):
                best = (score, separator, header_index, names)
            number_count = sum(bool(re.match(r"-?\d", name)) for name in names)
            if is_common_width and number_count and words and len(row) > 2:
                break  # This is the first data row.
        if best[0] and separator == "|":
            break  # Try spaces only if no other separator yields a header.
    if not best[0]:
        problem = "has no header; add a line of column names" if any(lines) else "is empty"
        raise errors.InputError(f"The file {problem}.")
    return best[1:]
