"""Tables of factors and levels: computed from tracks, or read from a user's file."""

import dataclasses
import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from data_tools import config as data_settings
from data_tools import receipt
from data_tools.annotations import ratings
from data_tools.readers import tables, values
from experiments.datasets import dataset
from hgrl_jax import errors, levels
from hgrl_jax import factors as complexity
from hgrl_jax.ensembles import classifier

_LEVEL_ALIASES = ("rating", "complexity", "complexity_level", "class", "label")
_WORD_LEVELS = {"low": 1, "normal": 2, "medium": 2, "high": 3}
# The metadata columns of an exported table, and their valid values.
_METADATA_VALUES = {"labels": {"proxy", "ratings"}, "traffic": {"real", "simulated"}}
# Also matches a trailing unit or per cent sign, which parsing then rejects.
_NUMBER = "[-+\u2212]?[.,]?\\d[\\d.,' \u2019\u00a0\u202f]*([eE][-+]?\\d+)? ?[%a-z]*"
# Columns that identify a row or leak its label. They are factors only if requested.
_NON_FACTOR_NAME = (
    r"|unnamed_\d+|(\w+_)?id|index|row|no|nr|number|sample|time(stamp)?|date|minute"
    rf"|sector|rater|value|volume_nm2_ft|level|{'|'.join(_LEVEL_ALIASES)}"
)


@dataclasses.dataclass(frozen=True)
class Table:
    """`B` samples.

    Attributes:
        names: the names of the `F` factors.
        factors: `[B, F]` finite values.
        level: `[B]` from 1; 0 where there is none.
        num_levels: `C`.
        others: the columns that are neither a factor nor the level.
        labels: `proxy` or `ratings`.
        traffic: `real` or `simulated`; `unspecified` if a file has no such column.
    """

    names: tuple[str, ...]
    factors: np.ndarray
    level: np.ndarray
    num_levels: int
    others: pd.DataFrame
    labels: str
    traffic: str

    def to_frame(self) -> pd.DataFrame:
        """Returns the table in the format that `read` accepts."""
        return self.others.assign(
            **dict(zip(self.names, self.factors.T, strict=True)),
            level=pd.Series(self.level, dtype="Int64").mask(self.level == 0),
            labels=self.labels,
            traffic=self.traffic,
        )

    def build_predictions(
        self, rows: np.ndarray, probabilities: np.ndarray, level: np.ndarray
    ) -> pd.DataFrame:
        """Returns the other columns of `[S]` `rows` with `[S, C]` `probabilities` and `level`."""
        true_level = pd.array(self.level[rows], dtype="Int64")
        true_level[self.level[rows] == 0] = pd.NA
        return self.others.iloc[rows].assign(
            data_row=rows + 1,
            true_level=true_level,
            level=level,
            **{f"p{n}": p.round(5) for n, p in enumerate(probabilities.T, 1)},
        )

    def __str__(self) -> str:
        counts = np.bincount(self.level, minlength=self.num_levels + 1)
        unused = ", ".join(map(str, self.others.columns)) or "none"
        return (
            f"{len(self.level):,} rows; in levels 1 to {self.num_levels}: "
            f"{', '.join(map(str, counts[1:]))}; with no level: {counts[0]}.\n"
            f"{len(self.names)} factors: {', '.join(self.names)}.\n"
            f"Other columns: {unused}."
        )


def from_dataset(data: dataset.Dataset) -> Table:
    """Returns the 28 factors of each minute of `data`, with cuts fitted on all minutes."""
    level = np.zeros(len(data.value), int)
    if data.labeled.any():
        cuts = data.compute_cuts(np.flatnonzero(data.labeled))
        level = levels.assign_levels(data.value, cuts) * data.labeled
    others = {
        "time": pd.to_datetime(data.minutes.time_s, unit="s", utc=True),
        "sector": data.minutes.sector,
        "volume_nm2_ft": data.minutes.constants["volume_nm2_ft"],
        "value": data.value,
    }
    return Table(
        complexity.NAMES,
        complexity.complexity_factors(data.minutes),
        level,
        data.num_levels,
        pd.DataFrame(others),
        data.labels,
        data.traffic,
    )


def read(
    path: str,
    config: data_settings.DataConfig,
    names: Sequence[str] = (),
    *,
    require_levels: bool = True,
) -> Table:
    """Reads a table with a row for each sample.

    Args:
        path: a file, directory or glob.
        config: the encoding, the name of the level column and the number of levels.
        names: the factors; by default all numeric columns except identifiers and labels.
        require_levels: whether the table must contain at least two different levels.
    """
    frame = tables.read(path, config)
    try:
        return _parse_table(frame, config, names, require_levels)
    except errors.InputError as error:
        raise errors.InputError(f"{path}: {error}") from None


def _parse_table(
    frame: pd.DataFrame,
    config: data_settings.DataConfig,
    names: Sequence[str],
    require_levels: bool,
) -> Table:
    selected = tables.select_columns(
        frame, {"level": _LEVEL_ALIASES}, ["level"] * require_levels, config
    )
    decimal, level = values.detect_decimal_mark(frame), np.zeros(len(frame), int)
    if selected:
        level = ratings.parse_levels(
            selected["level"], _WORD_LEVELS, config.num_levels or classifier.MAX_LEVELS
        )
        frame = frame.drop(columns=selected["level"].name)
    if require_levels and len(np.unique(level[level > 0])) < 2:
        raise errors.InputError("Training needs rows of at least two different levels.")
    columns = _find_named_columns(frame, names) if names else _find_numeric_columns(frame)
    factors = np.transpose([_parse_finite_numbers(frame[name], decimal) for name in columns])
    others = frame.drop(columns=columns).apply(values.parse_text)
    metadata = {"labels": "ratings", "traffic": "unspecified"}
    for name in [name for name in others if values.normalize_name(name) in metadata]:
        if (
            declared := set(others[name].str.lower())
            & _METADATA_VALUES[values.normalize_name(name)]
        ):
            metadata[values.normalize_name(name)] = " and ".join(sorted(declared))
            del others[name]
    return Table(
        tuple(map(str, names or columns)),
        factors,
        level,
        config.num_levels or int(level.max(initial=0)),
        others,
        **metadata,
    )


def _find_named_columns(frame: pd.DataFrame, names: Sequence[str]) -> list[str]:
    by_normalized_name = {values.normalize_name(name): name for name in frame.columns}
    columns = [
        name if name in frame else by_normalized_name.get(values.normalize_name(name))
        for name in names
    ]
    if missing := [n for n, c in zip(names, columns, strict=True) if c is None]:
        raise errors.InputError(f"The table lacks the factors {receipt.format_names(missing)}.")
    return [name for name in columns if name is not None]


def _find_numeric_columns(frame: pd.DataFrame) -> list[str]:
    """Returns the mostly numeric columns, so that a typo raises instead of dropping one."""

    def is_mostly_numeric(column: pd.Series) -> bool:
        cells = values.parse_text(column)
        is_number = cells[~values.is_blank(cells)].str.fullmatch(_NUMBER)
        return 2 * is_number.sum() > len(is_number)

    candidates = [n for n in frame if not re.fullmatch(_NON_FACTOR_NAME, values.normalize_name(n))]
    columns = [name for name in candidates if is_mostly_numeric(frame[name])]
    if not 0 < len(columns) <= classifier.MAX_FACTORS:
        raise errors.InputError(
            f"{len(columns)} columns hold factors; use 1 to {classifier.MAX_FACTORS}."
        )
    return columns


def _parse_finite_numbers(column: pd.Series, decimal: str) -> np.ndarray:
    numbers = values.parse_numbers(column, decimal)
    if not np.isfinite(numbers).all():
        raise errors.InputError(
            f"{values.describe_cell(column.fillna(''), ~np.isfinite(numbers))} is blank or "
            "infinite; every factor needs a number in every row."
        )
    return numbers
