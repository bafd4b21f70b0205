"""Parses table cells as numbers, booleans and text."""

import re
import unicodedata

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import compute

from data_tools import files
from hgrl_jax import errors

_BLANK = "(?i)(|na|n/a|#n/a|nan|nat|null|none|<na>|-+|\u2013|\u2014|[?])"
_TRUE_WORDS = ("true", "t", "yes", "y", "1", "1.0", "-1", "wahr", "vrai", "x")
_FALSE_WORDS = ("false", "f", "no", "n", "0", "0.0", "falsch", "faux")
# Matches numbers whose mark cannot be a thousands separator.
_DECIMAL = r"[-+]?(?:0?{0}\d+|\d{{4,}}{0}\d+|[\d{1}]*{0}(?:\d{{1,2}}|\d{{4,}}))"
_GROUPED = r"[-+]?[1-9]\d{{0,2}}(?:{0}\d{{3}})+(?:{1}\d*)?"


class CellError(errors.InputError):
    """The cells of `column` where `mask` is true have `problem`; `rows` has their index labels."""

    def __init__(self, column: pd.Series, mask: pd.Series | np.ndarray, problem: str) -> None:
        super().__init__(f"{describe_cell(column, mask)} {problem}")
        self.rows = column.index[np.asarray(mask)]


def normalize_name(name: object) -> str:
    """Returns `name` in lower case, with underscores between its words."""
    lowercase = unicodedata.normalize("NFKC", str(name)).lower()
    return re.sub(r"[\W_]+", "_", lowercase).strip("_")


def parse_text(column: pd.Series) -> pd.Series:
    """Returns `column` as trimmed text, null if empty, undoing `files.write_csv`'s escaping."""
    if column.dtype.kind == "f" and (column.dropna() % 1 == 0).all():
        column = column.astype("Int64")
    codes, cells = pd.factorize(column if column.dtype == "category" else column.astype("str"))
    cells = cells.astype("str")
    cells = (cells if cells.str.isascii().all() else cells.str.normalize("NFC")).str.strip()
    cells = cells.str.replace(f"^'({files.FORMULA})", r"\1", regex=True)
    cells = cells.where(cells != "")
    return pd.Series(cells.array.take(codes, allow_fill=True), column.index)


def normalize_identifiers(identifiers: pd.Series) -> pd.Series:
    """Returns text `identifiers` in lower case, with an address such as `0xA1B2C` as `0a1b2c`."""
    lowercase = identifiers.str.lower()
    is_prefixed = lowercase.str.fullmatch("0x[0-9a-f]+")
    return lowercase.mask(is_prefixed, lowercase.str.slice(2).str.pad(6, fillchar="0"))


def is_blank(cells: pd.Series) -> pd.Series:
    """Returns which text `cells` are null, empty or a missing-value marker such as `N/A`."""
    return cells.isna() | cells.str.fullmatch(_BLANK)


def detect_decimal_mark(frame: pd.DataFrame) -> str:
    """Returns the decimal mark of the text in `frame`, or "" if every cell is ambiguous."""
    sample = frame.head(500).select_dtypes(["str", "object"]).to_numpy().ravel()
    cells = pd.Series(sample, dtype="str").str.strip()
    point_count = cells.str.fullmatch(_DECIMAL.format(r"\.", ",")).sum()
    comma_count = cells.str.fullmatch(_DECIMAL.format(",", ".")).sum()
    return "," if comma_count > point_count else "." if point_count else ""


def parse_numbers(column: pd.Series, decimal: str = "") -> np.ndarray:
    """Returns `column` as float64, NaN where blank. Other text raises `InputError`.

    Args:
        column: numbers, or text with any decimal mark and thousands separator.
        decimal: the table's decimal mark, which disambiguates `35,000` and `35.000`.
    """
    if column.dtype.kind in "fiub":
        return column.to_numpy(float, na_value=np.nan)
    column = column.astype("str")
    if decimal != ",":
        try:
            return np.asarray(compute.cast(pa.array(column), pa.float64()))
        except pa.ArrowInvalid:
            pass  # Some cell is not a plain number.
    cells = parse_text(column).str.normalize("NFKC")
    cells = cells.mask(is_blank(cells)).str.replace("\u2212", "-")
    # Thousands separators, the degree sign, and the arrow that precedes a course.
    cells = cells.str.replace("[ '\u2019\u00b0\u2190-\u2199]", "", regex=True)
    if decimal == ",":
        is_grouped = cells.str.fullmatch(_GROUPED.format(r"\.", ","))
        cells = cells.mask(is_grouped, cells.str.replace(".", ""))
    else:
        is_grouped = cells.str.fullmatch(_GROUPED.format(",", r"\."))
        if not decimal and is_grouped.any():
            raise errors.InputError(
                f"{describe_cell(column, is_grouped)} could have a decimal comma or a thousands "
                "separator; save the table with decimal points."
            )
        cells = cells.mask(is_grouped, cells.str.replace(",", ""))
    cells = cells.str.replace(",", ".")
    is_invalid = cells.notna() & ~cells.str.fullmatch(
        r"(?i)[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf)"
    )
    if is_invalid.any():
        raise CellError(column, is_invalid, "is not a number.")
    return np.asarray(compute.cast(pa.array(cells), pa.float64()))


def parse_flags(column: pd.Series) -> np.ndarray:
    """Returns `column` as 1.0 for true, 0.0 for false and NaN for blank."""
    if column.dtype.kind in "fiub":
        return np.abs(np.sign(parse_numbers(column)))
    codes, cells = pd.factorize(column.astype("str"))
    words = parse_text(pd.Series(cells)).str.lower()
    is_boolean = words.isin(_TRUE_WORDS + _FALSE_WORDS)
    is_invalid = np.append(~is_boolean & ~is_blank(words), False)[codes]
    if is_invalid.any():
        raise CellError(column, is_invalid, "is neither true nor false.")
    return np.append(np.where(is_boolean, words.isin(_TRUE_WORDS), np.nan), np.nan)[codes]


def describe_cell(column: pd.Series, mask: pd.Series | np.ndarray) -> str:
    """Returns the value, name and row of the first cell of `column` where `mask` is true."""
    index = int(np.argmax(np.asarray(mask)))
    label = column.index[index]
    row_number = label + 1 if isinstance(label, int | np.integer) else index + 1
    return f"{str(column.iloc[index])[:60]!r} ({column.name}, data row {row_number:,})"
