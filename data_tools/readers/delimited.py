"""Reads delimited text: finds its separator and header, and skips damaged lines."""

import codecs
import collections
import csv
import io
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import NamedTuple, TextIO

import pandas as pd
import pyarrow as pa
import pyarrow.csv

from data_tools import files
from data_tools.config import DataConfig, format_flag
from data_tools.io import sources
from data_tools.readers import damage
from hgrl_jax import errors

FOREIGN_FORMAT_REMEDY = "save the data as a table in CSV or Parquet"
_BLOCK_CHARACTERS = 2**24
_MAX_LINES_PER_CELL = 100
_HEAD_BYTES, _HEAD_LINES = 2**18, 60
_SEPARATORS = ",;\t| "
# A date, a time, or a number other than a small integer, which can name a column.
_VALUE_CELL = re.compile(r"-?\d+[.,:/-]\d[\d.,:/ TZ+-]*|\d{5,}|-\d+")
# BaseStation (SBS) messages, as sent on port 30003, have fixed fields and no header.
_SBS_STATUS_MESSAGES = ("SEL", "ID", "AIR", "STA", "CLK")
_SBS_LINE = re.compile(rf"(MSG|MLAT|{'|'.join(_SBS_STATUS_MESSAGES)}),\d?,")
_HEADER_LINE = re.compile(r"([^,]*[a-z][^,]*,){5}", re.IGNORECASE)
_SBS_FIELDS = (
    *("sbs_message", "transmission", "session", "aircraft_number", "hex", "flight_number"),
    *("date", "time", "logged_date", "logged_time", "callsign", "altitude", "groundspeed"),
    *("track", "latitude", "longitude", "vertical_rate", "squawk", "alert", "emergency"),
    *("spi", "onground"),
)
# Writers that omit empty cells at the end give many short rows of one length; torn lines do not.
_MAX_TORN_ROWS_PER_WIDTH = 2
# The error handler `surrogateescape` gives these for bytes that are not in the encoding.
_UNDECODED = re.compile("[\udc80-\udcff]")
_CONTROL_CHARACTER = re.compile(r"[\0-\x08\x0e-\x1f]")

ColumnFilter = Callable[[str], bool]


class Layout(NamedTuple):
    """The `separator`, the line index of the header (-1 if none), and the column `names`."""

    separator: str
    header_index: int
    names: list[str]


def filter_names(names: list[str], column_filter: ColumnFilter) -> list[str]:
    """Returns the `names` that `column_filter` accepts, or all if it accepts none."""
    return list(filter(column_filter, names)) or names


def detect_layout(
    source: sources.Source, config: DataConfig, column_filter: ColumnFilter = lambda name: True
) -> Layout:
    """Returns the layout of `source`, from its first lines."""
    source.reject_foreign_format(FOREIGN_FORMAT_REMEDY)
    head = source.read_head(_HEAD_BYTES)
    with _convert_decoding_errors(config):
        text = codecs.getincrementaldecoder(config.encoding)("surrogateescape").decode(head)
        lines = re.split(r"\r\n|\r|\n", text)
        lines = lines[:-1] if len(head) == _HEAD_BYTES else lines
        lines = [line[: csv.field_size_limit()] for line in lines[:_HEAD_LINES]]
        if layout := _detect_sbs_layout(lines):
            return layout
        _check_decoded(lines[:1])
        layout = _find_header(lines, column_filter)
        _check_decoded(layout.names)
    return layout


def iter_batches(
    source: sources.Source,
    config: DataConfig,
    column_filter: ColumnFilter,
    on_damage: Callable[[str], None] | None,
) -> Iterator[tuple[pd.DataFrame, list[str]]]:
    """Yields the columns of `column_filter` as text, in batches, each with all column names.

    `on_damage` is called with the cause for each damaged line, which is skipped. Without it,
    such a line is an error, and every short row is padded.
    """
    layout = detect_layout(source, config, column_filter)
    selected_names = filter_names([name for name in layout.names if name], column_filter)
    if duplicates := [name for name, n in collections.Counter(selected_names).items() if n > 1]:
        raise errors.InputError(f"The header has {duplicates[0]!r} twice; rename one.")
    with source.open() as stream, _convert_decoding_errors(config):
        lines = io.TextIOWrapper(stream, config.encoding, "surrogateescape")
        for _ in range(layout.header_index + 1):
            lines.readline()
        while block := _read_block(lines):
            try:
                frame = _parse_regular_block(block, layout, selected_names)
            except pa.ArrowInvalid:
                frame = _parse_irregular_block(block, layout, selected_names, on_damage)
            yield _drop_non_data_rows(frame), layout.names


def _read_block(lines: TextIO) -> str:
    """Returns the next whole rows of `lines`, where a quoted cell may span several lines."""
    parts = [lines.read(_BLOCK_CHARACTERS), lines.readline()]
    quote_count = sum(part.count('"') for part in parts)
    while quote_count % 2 and len(parts) < _MAX_LINES_PER_CELL:
        parts.append(lines.readline())
        quote_count += parts[-1].count('"')
    return "".join(parts)


def _parse_regular_block(block: str, layout: Layout, selected_names: list[str]) -> pd.DataFrame:
    """Parses `block` with Arrow, which is several times faster but needs rows of equal length."""
    content = block.encode(errors="surrogateescape")
    table = pyarrow.csv.read_csv(
        pa.BufferReader(content),
        pyarrow.csv.ReadOptions(
            column_names=layout.names, block_size=len(content) + 1, use_threads=False
        ),
        pyarrow.csv.ParseOptions(delimiter=layout.separator, newlines_in_values=True),
        pyarrow.csv.ConvertOptions(
            column_types=dict.fromkeys(selected_names, pa.string()),
            include_columns=selected_names,
            null_values=[""],
            strings_can_be_null=True,
        ),
    )
    return table.to_pandas()


def _parse_irregular_block(
    block: str, layout: Layout, selected_names: list[str], on_damage: Callable[[str], None] | None
) -> pd.DataFrame:
    rows = filter(None, _iter_rows(io.StringIO(block), layout.separator, on_damage))
    cells = pd.DataFrame(
        _pad_rows(list(rows), layout, on_damage), columns=layout.names, dtype=object
    )
    # This raises `UnicodeError` for an undecoded byte.
    frame = cells[selected_names].astype("str")
    return frame.mask(frame == "")


def _pad_rows(
    rows: list[list[str]], layout: Layout, on_damage: Callable[[str], None] | None
) -> list[list[str]]:
    """Returns the data in `rows` at the width of `layout`, as for `iter_batches`."""
    separator, width = layout.separator, len(layout.names)
    is_sbs = layout.names[0] == _SBS_FIELDS[0]
    rows = [
        row
        for row in rows
        if row[0][:1] != "#"
        and not (is_sbs and row[0] in _SBS_STATUS_MESSAGES)
        and any(map(str.strip, row))
    ]
    torn_widths = _find_torn_widths(rows, width) if on_damage else set()
    padded_rows = []
    for row in rows:
        text = separator.join(row)
        if len(row) in torn_widths:
            problem = f"ends after {len(row)} of {width} cells."
        elif len(row) > width and any(row[width:]):
            problem = (
                f"has {len(row)} cells and the header {width}; put quotes around text and "
                f"numbers that contain {separator!r}."
            )
        elif on_damage and _UNDECODED.search(text) and _CONTROL_CHARACTER.search(text):
            problem = "is not text."
        else:
            padded_rows.append(row if len(row) == width else (row + [""] * width)[:width])
            continue
        (on_damage or _raise_input_error)(f"The row {text[:100]!r} {problem}")
    return padded_rows


def _find_torn_widths(rows: list[list[str]], width: int) -> set[int]:
    """Returns the cell counts under `width` that are so rare in `rows` that the lines were cut."""
    counts = collections.Counter(map(len, rows))
    rare_counts = {
        row_width: count
        for row_width, count in counts.items()
        if row_width < width and count <= _MAX_TORN_ROWS_PER_WIDTH
    }
    rare_count = sum(rare_counts.values())
    is_exception = rare_count <= max(1, damage.MAX_SHARE * len(rows)) and 2 * rare_count < len(rows)
    return set(rare_counts) if is_exception else set()


def _raise_input_error(problem: str) -> None:
    raise errors.InputError(problem)


def _check_decoded(texts: list[str]) -> None:
    if any(map(_UNDECODED.search, texts)):
        raise UnicodeError


@contextmanager
def _convert_decoding_errors(config: DataConfig) -> Iterator[None]:
    try:
        yield
    except (UnicodeError, LookupError) as error:
        raise errors.InputError(
            f"The file is not text in {config.encoding}. Save it as CSV UTF-8, or name "
            f"its encoding, as in {format_flag('encoding', 'cp1252')}, or utf-16."
        ) from error


def _iter_rows(
    lines: Iterable[str], separator: str, on_damage: Callable[[str], None] | None = None
) -> Iterator[list[str]]:
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    while True:
        try:
            yield from reader
            return
        except csv.Error as error:
            (on_damage or _raise_input_error)(f"The file is not valid CSV: {error}.")


def _detect_sbs_layout(lines: list[str]) -> Layout | None:
    """Returns the layout of an SBS log that starts with `lines`, or None if it is not one."""
    # A capture can start in the middle of a message, so the first line may be a fragment.
    later_lines = list(filter(None, lines[1:])) or lines[:1]
    messages = [line for line in later_lines if _SBS_LINE.match(line)]
    if 2 * len(messages) <= len(later_lines):
        return None
    if _HEADER_LINE.match(lines[0]) and not _SBS_LINE.match(lines[0]):
        return None
    # A torn line may be followed directly by the next message.
    field_counts = [line.count(",") + 1 for line in messages if not _SBS_LINE.search(line, 1)]
    padding = [""] * (max(field_counts, default=0) - len(_SBS_FIELDS))
    return Layout(",", -1 if _SBS_LINE.match(lines[0]) else 0, [*_SBS_FIELDS, *padding])


def _drop_non_data_rows(frame: pd.DataFrame) -> pd.DataFrame:
    """Drops empty rows, and repeated headers such as those of concatenated files."""
    last_name = frame.columns[-1]
    is_header = frame[last_name].str.strip() == last_name
    if is_header.any():
        is_header &= frame.iloc[:, 0].str.contains(frame.columns[0], regex=False)
    is_dropped = is_header | frame.isna().all(axis=1)
    return frame[~is_dropped] if is_dropped.any() else frame


def _clean_header_cell(cell: str) -> str:
    return re.sub(f"^#+ *|^'(?={files.FORMULA})", "", cell.strip())


def _find_header(lines: list[str], column_filter: ColumnFilter) -> Layout:
    """Returns the layout of a file that starts with `lines`.

    The header is the line with the most non-numeric cells that precedes the data. Cells that
    `column_filter` accepts count twice.
    """
    best = (0.0, ",", 0, [""])
    for separator in _SEPARATORS:
        rows = [next(_iter_rows([line.strip(" ")], separator), []) for line in lines]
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
    if not any(line.strip() for line in lines):
        raise sources.NoTableError("The file is empty.")
    if not best[0]:
        is_binary = bool(_CONTROL_CHARACTER.search("".join(lines)))
        error_type = sources.CorruptFileError if is_binary else errors.InputError
        raise error_type("The file has no header; add a line of column names.")
    return Layout(*best[1:])
