"""The snapshot table as arrays, grouped by sector-minute."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Self

import jax
import numpy as np

from hgrl_jax import columns, errors
from hgrl_jax.graphs import bucketing, geometry

# A kernel's input batch: `mask` and aircraft columns as `[B, N]`, sector constants as `[B]`.
Padded = dict[str, Any]

_PAIRS_PER_BATCH = 2**19
_MIN_SLOTS = 32
# `iter_batches` gives every table with at least this many minutes the same shapes.
MAX_BATCH_SIZE = _PAIRS_PER_BATCH // _MIN_SLOTS**2


@dataclasses.dataclass(frozen=True)
class Minutes:
    """`B` sector-minutes and their `R` aircraft, in order of time, then sector.

    Attributes:
        time_s: `[B]` int64 seconds since 1970, which never reach a device.
        sector: `[B]` names.
        constants: `[B]` for each column that is constant within a minute.
        counts: `[B]` the number of rows in each minute.
        rows: `[R]` for each column that describes an aircraft.
    """

    time_s: np.ndarray
    sector: np.ndarray
    constants: dict[str, np.ndarray]
    counts: np.ndarray
    rows: dict[str, np.ndarray]

    @classmethod
    def from_table(cls, table: Any) -> Self:
        """Groups a snapshot `table`, a DataFrame or a mapping of columns, by sector-minute.

        If they are absent, `entries` is the sum of `entered`, and `columns.LIMITS` are NaN.
        """
        required = (*columns.MINUTE, *columns.SECTOR, *columns.AIRCRAFT)
        if missing := [name for name in required if name not in table]:
            raise errors.InputError(
                f"The snapshot table lacks {', '.join(missing)}; make it with data_tools.prepare."
            )
        time_s = np.asarray(table["time"], "datetime64[s]").astype(np.int64)
        sector = np.asarray(table["sector"], str)
        order = np.lexsort((sector, time_s))
        time_s, sector = time_s[order], sector[order]
        is_first = np.ones(len(order), bool)
        is_first[1:] = (time_s[1:] != time_s[:-1]) | (sector[1:] != sector[:-1])
        is_aircraft = _flag_aircraft_rows(table)[order]
        forecasts = (name for name in table if str(name).startswith("forecast_"))
        optional = (columns.ENTRIES, *columns.LIMITS)
        per_minute = ("has_data", "simulated", *columns.SECTOR, *forecasts, *optional)
        per_row = (*columns.AIRCRAFT, *columns.MEANS, *columns.EXPECTED_TERMS)
        first_rows, minute_of_row = order[is_first], (np.cumsum(is_first) - 1)[is_aircraft]
        constants = {n: _read_column(table, n)[first_rows] for n in per_minute if n in table}
        if columns.ENTRIES not in constants:
            entered = _read_column(table, "entered")[order[is_aircraft]]
            entries = np.bincount(minute_of_row[entered], minlength=len(first_rows))
            constants[columns.ENTRIES] = entries.astype(np.float32)
        for name in columns.LIMITS:
            constants.setdefault(name, np.full(len(first_rows), np.nan, np.float32))
        return cls(
            time_s=time_s[is_first],
            sector=sector[is_first],
            constants=constants,
            counts=np.bincount(minute_of_row, minlength=len(first_rows)),
            rows={n: _read_column(table, n)[order[is_aircraft]] for n in per_row if n in table},
        )

    def __len__(self) -> int:
        return len(self.time_s)

    @property
    def minute_of_row(self) -> np.ndarray:
        """`[R]` the minute index of each row."""
        return np.repeat(np.arange(len(self)), self.counts)

    @property
    def has_instructions(self) -> bool:
        """Whether the traffic has an instruction log; true if there are no aircraft."""
        logged = np.isfinite(self.rows[columns.INSTRUCTIONS[0]])
        return bool(logged.any()) or len(logged) == 0

    @property
    def has_forecast(self) -> bool:
        """Whether the traffic has the forecaster's `columns.EXPECTED_TERMS`."""
        return columns.EXPECTED_TERMS[0] in self.rows

    def get_row_indices(self, index: np.ndarray) -> np.ndarray:
        """Returns the concatenated row indices of the minutes at `index`."""
        counts = self.counts[index]
        shift = np.cumsum(self.counts)[index] - np.cumsum(counts)
        return np.arange(counts.sum()) + np.repeat(shift, counts)

    def take(self, index: np.ndarray) -> Self:
        """Returns the minutes selected by `index`, an integer or boolean array."""
        rows = self.get_row_indices(index)
        return type(self)(
            self.time_s[index],
            self.sector[index],
            {name: values[index] for name, values in self.constants.items()},
            self.counts[index],
            {name: values[rows] for name, values in self.rows.items()},
        )

    def filter_rows(self, mask: np.ndarray) -> Self:
        """Returns every minute, with only the rows where `mask`, `[R]`, is true."""
        return dataclasses.replace(
            self,
            counts=np.bincount(self.minute_of_row[mask], minlength=len(self)),
            rows={name: values[mask] for name, values in self.rows.items()},
        )

    def inside(self) -> Self:
        """Returns every minute, with only the aircraft inside the sector."""
        return self.filter_rows(self.rows["inside"])

    def find_minutes(self, time_s: np.ndarray, sector: np.ndarray) -> np.ndarray:
        """Returns the index of each (`time_s`, `sector`) pair, or -1 if it is absent."""
        names, codes = np.unique(np.append(self.sector, sector), return_inverse=True)
        keys = np.append(self.time_s, time_s) * len(names) + codes
        table_keys, query_keys = keys[: len(self)], keys[len(self) :]
        position = np.minimum(np.searchsorted(table_keys, query_keys), len(table_keys) - 1)
        return np.where(table_keys[position] == query_keys, position, -1)

    def sum_by_minute(self, values: np.ndarray) -> np.ndarray:
        """Sums `[R, ...]` `values` over each minute, giving `[B, ...]`."""
        totals = np.zeros((len(self), *values.shape[1:]), np.result_type(values, int))
        is_nonempty = self.counts > 0
        starts = (np.cumsum(self.counts) - self.counts)[is_nonempty]
        totals[is_nonempty] = np.add.reduceat(values, starts, dtype=totals.dtype)
        return totals

    def pad_columns(self, slots: int, count: int | None = None) -> Padded:
        """Returns the numeric columns, padded to `count` minutes of `slots` each."""
        pad_count = 0 if count is None else count - len(self)
        mask = np.arange(slots) < np.pad(self.counts, (0, pad_count))[:, None]
        padded = {
            name: np.append(values, np.ones(pad_count, values.dtype))
            for name, values in self.constants.items()
        }
        for name, values in self.rows.items():
            if name not in columns.IDENTITY:
                padded[name] = np.zeros(mask.shape, values.dtype)
                padded[name][mask] = values
        return padded | {"mask": mask}

    def iter_batches(self) -> Iterator[tuple[np.ndarray, Padded]]:
        """Yields the indices and padded columns of batches of similarly sized minutes.

        Bucketed shapes bound recompilation and memory. A batch may have more minutes than
        indices; the trailing ones are empty padding.
        """
        widths = bucketing.round_up_to_power_of_two(np.maximum(self.counts, _MIN_SLOTS))
        for slots in np.unique(widths).tolist() or [_MIN_SLOTS]:
            group = np.flatnonzero(widths == slots)
            count = max(_PAIRS_PER_BATCH // slots**2, 1)
            count = min(count, int(bucketing.round_up_to_power_of_two(len(self))))
            for start in range(0, max(len(group), 1), count):
                index = group[start : start + count]
                yield index, self.take(index).pad_columns(slots, count)

    def map_minutes(self, kernel: Callable[[Padded], jax.Array | np.ndarray]) -> np.ndarray:
        """Returns `[B, ...]` from a `kernel` that computes one result per minute."""
        return _concat_by_index(
            [(i, np.asarray(kernel(batch))[: len(i)]) for i, batch in self.iter_batches()]
        )

    def map_rows(self, kernel: Callable[[Padded], jax.Array]) -> np.ndarray:
        """Returns `[R, ...]` from a `kernel` that computes one result per aircraft."""
        return _concat_by_index(
            [
                (self.get_row_indices(index), np.asarray(kernel(batch))[batch["mask"]])
                for index, batch in self.iter_batches()
            ]
        )


def get_aircraft(
    padded: Mapping[str, Any], state: Sequence[str] = columns.STATE
) -> geometry.Aircraft:
    """Returns the `[B, N]` aircraft of `padded` minutes, read from the `state` columns."""
    return geometry.Aircraft._make(padded[name] for name in (*state, "mask"))


def _flag_aircraft_rows(table: Any) -> np.ndarray:
    """Flags the rows that hold an aircraft; raises `InputError` for a missing value."""
    is_aircraft = np.any([~np.isnan(_read_column(table, name)) for name in columns.STATE], axis=0)
    constants = (name for name in columns.SECTOR if name != "reference_density")
    required_columns = (*columns.STATE, *columns.POSITION, "boundary_nm", *constants)
    for name in (*required_columns, *(name for name in columns.MEANS if name in table)):
        if (is_missing := is_aircraft & ~np.isfinite(_read_column(table, name))).any():
            time = np.asarray(table["time"], "datetime64[s]")[is_missing][0]
            raise errors.InputError(
                f"The snapshot table has an aircraft with no {name} at {time}Z. Fill "
                "in the value, or regenerate the table with data_tools.prepare."
            )
    return is_aircraft


def _read_column(table: Any, name: str) -> np.ndarray:
    if name in columns.IDENTITY:
        return np.asarray(table[name], object)
    is_flag = name in ("has_data", "simulated", *columns.MEMBERSHIP)
    return np.asarray(table[name], bool if is_flag else np.float32)


def _concat_by_index(parts: list[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
    indices, values = (np.concatenate(part) for part in zip(*parts, strict=True))
    return values[np.argsort(indices)]
