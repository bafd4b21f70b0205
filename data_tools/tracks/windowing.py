"""Partitions reports from any number of files by time and aircraft, in bounded memory."""

import collections
import dataclasses
import functools
import tempfile
from collections.abc import Iterable, Iterator

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import compute

from data_tools import parallel
from data_tools.readers import times
from data_tools.receipt import Receipt
from data_tools.tracks import cleaning
from hgrl_jax import errors, units

# The number of reports buffered in memory; the rest spill to temporary files. A window with
# more is at most an hour long, and is split by aircraft into shards of about `SHARD_ROWS`.
WINDOW_ROWS, SHARD_ROWS = 2**19, 2**18
# A window with more reports than this is shortened, down to one slot.
_MAX_WINDOW_ROWS = 2**22
# Reports are indexed by their slot of time and by a hash bucket of their identifier.
_SLOT_S, _BUCKET_COUNT = cleaning.WINDOW_S, 64
# A longer gap separates two recordings, and has no rows in the table.
MAX_GAP_H = 24
MAX_DAYS = 1_500
TIME_OUTLIER_REASON = "with a stray time"
# A small group of reports this far from the median hour has invalid timestamps.
_OUTLIER_DISTANCE_H, _MAX_OUTLIER_ROWS = 30 * 24, 10
_TEXT_COLUMNS = ("identifier", "callsign", "airframe")
_MINUTE_S, _HOUR_S = units.SECONDS_PER_MINUTE, units.SECONDS_PER_HOUR
_SLOTS_PER_HOUR = _HOUR_S // _SLOT_S


@dataclasses.dataclass(frozen=True)
class Window:
    """Consecutive minutes, and all the reports of some aircraft that they depend on.

    Attributes:
        reports: as `formats.ReportBuilder` returns them, but text may be categorical, and
            floats float32.
        overlap_count: the number of leading reports that were also in the previous window.
        minutes_s: whole minutes, in Unix seconds.
        simulated: whether the recording has simulated reports, so gaps are not missing data.
    """

    reports: pd.DataFrame
    overlap_count: int
    minutes_s: np.ndarray
    simulated: bool


@dataclasses.dataclass(frozen=True)
class _SortedRun:
    """Reports sorted by key, as a table or a file's path, and each distinct key's first row."""

    source: pa.Table | str
    keys: np.ndarray
    starts: np.ndarray

    def get_reports(self, first_keys: np.ndarray, key_count: int) -> list[pa.Table]:
        """Returns the reports of the `key_count` keys from each of `first_keys`."""
        starts, ends = self.starts[np.searchsorted(self.keys, [first_keys, first_keys + key_count])]
        if not (starts < ends).any():
            return []
        table = self.source
        if isinstance(table, str):
            with pa.memory_map(table) as mapped:
                table = pa.ipc.open_file(mapped).read_all()
        parts = [table[start:end] for start, end in zip(starts, ends, strict=True) if start < end]
        # The copy releases the mapping, whose pages would stay resident.
        return [pa.table(pa.concat_batches(pa.concat_tables(parts).to_batches()))]


class _ReportStore:
    """Reports indexed by their slot (s - 1, s] and bucket, which spill to files in `directory`."""

    def __init__(self, directory: str) -> None:
        self.counts: collections.Counter[int] = collections.Counter()
        self.simulated = False
        self._directory = directory
        self._runs: list[_SortedRun] = []
        # The code that stands for each value of `_TEXT_COLUMNS` in all runs.
        self._codes: dict[str, int] = {}

    def add_run(self, table: pa.Table, keys: np.ndarray, key_counts: np.ndarray) -> None:
        """Stores the result of `_sort_reports`, which spills beyond `WINDOW_ROWS`."""
        self.simulated |= compute.any(table["simulated"]).as_py()
        for slot, count in pd.Series(key_counts).groupby(keys // _BUCKET_COUNT).sum().items():
            self.counts[slot] += count
        for name in _TEXT_COLUMNS:
            column = table[name].chunk(0)
            texts = column.dictionary.to_pylist()
            codes = np.array([*(self._codes.setdefault(t, len(self._codes)) for t in texts), -1])
            indices = column.indices.fill_null(-1).to_numpy()
            table = table.drop_columns(name).append_column(name, [codes.astype(np.int32)[indices]])
        source = table
        if self.counts.total() > WINDOW_ROWS:
            source = f"{self._directory}/{len(self._runs)}.arrow"
            with pa.ipc.new_file(source, table.schema) as writer:
                writer.write_table(table)
        self._runs.append(_SortedRun(source, keys, np.append(0, np.cumsum(key_counts))))

    def get_reports(
        self, slots: list[int], buckets: range = range(_BUCKET_COUNT)
    ) -> list[pa.Table]:
        """Returns the reports of `slots` and `buckets`; those of one key are in arrival order."""
        first_keys = np.array(slots, int) * _BUCKET_COUNT + buckets.start
        return [part for run in self._runs for part in run.get_reports(first_keys, len(buckets))]

    @functools.cached_property
    def text_dtype(self) -> pd.CategoricalDtype:
        """The categories of the codes in `_TEXT_COLUMNS`, once all runs are stored."""
        return pd.CategoricalDtype(pd.Index(list(self._codes), "str"))

    def get_times_s(self, slot: int) -> np.ndarray:
        """Returns the time of each report in `slot`."""
        return np.concatenate([part["time_s"] for part in self.get_reports([slot])], dtype=float)


def _group_batches(batches: Iterable[pd.DataFrame]) -> Iterator[list[pd.DataFrame]]:
    """Yields consecutive `batches` in groups of at least `SHARD_ROWS` rows, and any remainder."""
    group, row_count = [], 0
    for batch in batches:
        group.append(batch)
        row_count += len(batch)
        if row_count >= SHARD_ROWS:
            yield group
            group, row_count = [], 0
    if row_count:
        yield group


def _sort_reports(batches: list[pd.DataFrame]) -> tuple[pa.Table, np.ndarray, np.ndarray]:
    """Returns `batches` sorted by slot and bucket, the distinct keys, and their row counts."""
    reports = pd.concat(batches, ignore_index=True)
    arrays = {name: _compress_column(name, column) for name, column in reports.items()}
    aircraft = arrays["identifier"].indices.to_numpy()
    identifiers = arrays["identifier"].dictionary.to_numpy(zero_copy_only=False)
    buckets = pd.util.hash_array(identifiers, categorize=False) % _BUCKET_COUNT
    slots = np.ceil(reports["time_s"].to_numpy() / _SLOT_S).astype(np.int64)
    codes, keys = pd.factorize(slots * _BUCKET_COUNT + buckets.astype(int)[aircraft], sort=True)
    # NumPy sorts narrow integers by radix.
    order = np.argsort(codes.astype(np.min_scalar_type(len(keys))), kind="stable")
    return pa.table(arrays).take(order), keys, np.bincount(codes)


def _compress_column(name: str, column: pd.Series) -> pa.Array:
    """Returns `column` dictionary-encoded if it is text, or as float32 if that is exact."""
    if name in _TEXT_COLUMNS:
        return pa.table({name: column})[name].combine_chunks().dictionary_encode()
    values = column.to_numpy()
    if values.dtype == float:
        with np.errstate(over="ignore"):
            narrow = values.astype(np.float32)
        values = values if ((narrow != values) & ~np.isnan(narrow)).any() else narrow
    return pa.array(values)


def iter_windows(batches: Iterable[pd.DataFrame], receipt: Receipt) -> Iterator[Iterator[Window]]:
    """Yields the shards of each window, from the first report of `batches` to the last.

    Shards have the same minutes and disjoint identifiers. They must be consumed before the
    next window. `receipt` records the time span and stray times.
    """
    with tempfile.TemporaryDirectory(prefix="hgrl_jax-") as directory:
        store = _ReportStore(directory)
        for run in parallel.map_items(_sort_reports, _group_batches(batches)):
            store.add_run(*run)
        for slots in _split_recordings(store.counts, receipt):
            yield from _iter_recording_windows(slots, store, receipt)


def _split_recordings(counts: collections.Counter[int], receipt: Receipt) -> list[list[int]]:
    """Returns the slots in `counts`, split at gaps over `MAX_GAP_H`, without outliers."""
    if not counts:
        return []
    all_slots = np.array(sorted(counts))
    totals = np.cumsum([counts[slot] for slot in all_slots.tolist()])
    median_h = all_slots[np.searchsorted(totals, totals[-1] / 2, side="right")] / _SLOTS_PER_HOUR
    min_absolute_h = times.RELATIVE_BELOW_S / _HOUR_S
    is_gap = np.diff(np.ceil(all_slots / _SLOTS_PER_HOUR)) > MAX_GAP_H
    recordings, day_count = [], 0
    for slots in np.split(all_slots, np.flatnonzero(is_gap) + 1):
        hours, row_count = slots / _SLOTS_PER_HOUR, sum(counts[slot] for slot in slots.tolist())
        is_small = row_count <= max(_MAX_OUTLIER_ROWS, totals[-1] / 100_000)
        is_distant = np.abs(hours - median_h).min() > _OUTLIER_DISTANCE_H
        if (is_small and is_distant) or hours[-1] < min_absolute_h < median_h:
            receipt.dropped[TIME_OUTLIER_REASON] += row_count
        else:
            recordings.append(slots.tolist())
            day_count += int(np.ptp(hours) // 24) + 1
    if day_count > MAX_DAYS:
        start = times.format_iso(recordings[0][0] * _SLOT_S)
        raise errors.InputError(
            f"The tracks cover {day_count:,} days from {start}, and the limit is {MAX_DAYS:,}. "
            "Check the timestamps, or split the files."
        )
    return recordings


def _group_slots(slots: list[int], counts: collections.Counter[int]) -> list[list[int]]:
    groups, row_count = [slots[:1]], counts[slots[0]]
    for slot in slots[1:]:
        row_count += counts[slot]
        duration_h = (slot - groups[-1][0]) / _SLOTS_PER_HOUR
        if duration_h >= 24 or row_count > (WINDOW_ROWS if duration_h >= 1 else _MAX_WINDOW_ROWS):
            groups.append([])
            row_count = counts[slot]
        groups[-1].append(slot)
    return groups


def _iter_recording_windows(
    slots: list[int], store: _ReportStore, receipt: Receipt
) -> Iterator[Iterator[Window]]:
    start_s, end_s = store.get_times_s(slots[0]).min(), store.get_times_s(slots[-1]).max()
    receipt.add_note("Time span", f"{times.format_iso(start_s)} to {times.format_iso(end_s)}")
    first_s = int(np.ceil(start_s / _MINUTE_S)) * _MINUTE_S
    # A recording that contains no whole minute is extrapolated to the next one.
    end_s = max(end_s, first_s)
    overlap_slots: list[int] = []
    for group in _group_slots(slots, store.counts):
        minutes_s = np.arange(first_s, int(min(group[-1] * _SLOT_S, end_s)) + 1, _MINUTE_S)
        yield _iter_shards(store, overlap_slots, group, minutes_s)
        overlap_slots, first_s = group[-1:], group[-1] * _SLOT_S + _MINUTE_S


def _iter_shards(
    store: _ReportStore, overlap_slots: list[int], slots: list[int], minutes_s: np.ndarray
) -> Iterator[Window]:
    row_count = sum(store.counts[slot] for slot in (*overlap_slots, *slots))
    if row_count > 2 * WINDOW_ROWS:
        # After a smaller window, faulting the pages in again costs more than they are worth.
        pa.default_memory_pool().release_unused()
    step = max(_BUCKET_COUNT * SHARD_ROWS // row_count, 1)
    for start in range(0, _BUCKET_COUNT, step):
        buckets = range(start, min(start + step, _BUCKET_COUNT))
        overlap = store.get_reports(overlap_slots, buckets)
        if parts := overlap + store.get_reports(slots, buckets):
            reports = pa.concat_tables(parts, promote_options="permissive").to_pandas(
                use_threads=False
            )
            for name in _TEXT_COLUMNS:
                reports[name] = pd.Categorical.from_codes(reports[name], dtype=store.text_dtype)
            overlap_count = sum(map(len, overlap))
            del parts, overlap
            yield Window(reports, overlap_count, minutes_s, store.simulated)
