"""Builds state tables and snapshot tables from a live feed, on a sliding window."""

import itertools
import math
import sys
from collections.abc import Callable, Iterable, Iterator

import numpy as np
import pandas as pd

from data_tools.airspace import sectors
from data_tools.annotations import instructions
from data_tools.config import STREAM, DataConfig
from data_tools.readers import times
from data_tools.receipt import Receipt, format_names
from data_tools.snapshots import builder, sector_table
from data_tools.streaming import lines, watermark
from data_tools.tracks import cleaning, windowing
from hgrl_jax import errors, units

LATE_REASON = "late reports"

_MINUTE_S = units.SECONDS_PER_MINUTE
_WARNING_DELAY_MINUTES = 15


class SlidingWindow:
    """The last `cleaning.WINDOW_S` seconds of a feed, and the reports of open minutes."""

    def __init__(self, config: DataConfig, receipt: Receipt) -> None:
        self._builder = builder.StateBuilder(config, receipt, is_streaming=True)
        self._overlap: list[pd.DataFrame] = []
        self._pending: list[pd.DataFrame] = []
        self._next_minute_s: int | None = None
        self._latest_s = -math.inf
        self._simulated = False

    def add_reports(self, reports: pd.DataFrame) -> None:
        """Buffers `reports`, whose minutes were open on arrival."""
        if len(reports):
            self._pending.append(reports)
            self._latest_s = max(self._latest_s, reports["time_s"].max())
            self._simulated |= bool(reports["simulated"].any())

    def close_minutes(self, last_s: float) -> Iterator[pd.DataFrame]:
        """Yields the state table of the open minutes up to `last_s`, if there are any."""
        first_s = self._get_first_open_s()
        if last_s < first_s:
            return
        minutes_s = np.arange(first_s, last_s + 1, _MINUTE_S).astype(np.int64)
        overlap_count = sum(map(len, self._overlap))
        reports = pd.concat(self._overlap + self._pending, ignore_index=True)
        is_due = reports["time_s"].to_numpy() <= last_s
        reports, self._pending = reports[is_due], [reports[~is_due]]
        self._overlap = [reports[reports["time_s"] > last_s - cleaning.WINDOW_S]]
        self._next_minute_s = int(last_s) + _MINUTE_S
        # A gap in a simulated feed means no traffic only once a later report has arrived.
        simulated = self._simulated and bool(self._latest_s > minutes_s[-1] - _MINUTE_S)
        window = windowing.Window(reports, overlap_count, minutes_s, simulated)
        yield self._builder.build_table([window])

    def flush_recording(self) -> Iterator[pd.DataFrame]:
        """Yields the remaining minutes that batch input would give, and resets the window."""
        if self._pending:
            last_s = self._latest_s // _MINUTE_S * _MINUTE_S
            if self._next_minute_s is None:
                last_s = max(last_s, self._get_first_open_s())
            yield from self.close_minutes(last_s)
        self._overlap, self._pending, self._next_minute_s = [], [], None
        self._latest_s = -math.inf

    def _get_first_open_s(self) -> float:
        if self._next_minute_s is not None:
            return self._next_minute_s
        if not self._pending:
            return math.inf
        earliest_s = min(part["time_s"].min() for part in self._pending)
        return math.ceil(earliest_s / _MINUTE_S) * _MINUTE_S


def iter_snapshot_tables(
    batches: Iterable[lines.Batch],
    config: DataConfig,
    wait_s: float,
    receipt: Receipt,
    on_states: Callable[[pd.DataFrame], None] | None = None,
) -> Iterator[pd.DataFrame]:
    """Yields a snapshot table whenever minutes of `batches` close, `wait_s` after their end.

    `on_states` receives each chunk of the state table before its snapshots are yielded.
    """
    warned_names: set[str] = set()

    def warn_overflow(name: str, message: str) -> None:
        if name not in warned_names:
            warned_names.add(name)
            print(f"{message} It has no data while it is over the limit.", file=sys.stderr)

    join = sector_table.SectorJoin(sectors.read(config, receipt), warn_overflow)
    stream_log = instructions.StreamLog()
    file_log = instructions.read(config) if config.instructions not in ("", STREAM) else None
    for states in iter_state_tables(batches, config, wait_s, receipt, stream_log.add_instructions):
        if on_states:
            on_states(states)
        for table in join.iter_tables(states):
            if config.instructions == STREAM:
                yield stream_log.apply(table)
            else:
                yield instructions.apply(table, file_log) if file_log else table
    join.coverage.update_receipt(receipt)


def iter_state_tables(
    batches: Iterable[lines.Batch],
    config: DataConfig,
    wait_s: float,
    receipt: Receipt,
    on_instructions: Callable[[list[pd.DataFrame]], None] = lambda _: None,
) -> Iterator[pd.DataFrame]:
    """Yields a state table whenever minutes close. They equal `pipeline.iter_state_tables`.

    Minutes are consecutive, except that a feed that returns from a wrong clock repeats those
    that the jump skipped.

    Args:
        batches: the lines of the feed, as `lines.read` yields them.
        config: the reader options.
        wait_s: how long after its end a minute accepts reports, in event time.
        receipt: records counts of reports, and of late and malformed lines.
        on_instructions: receives the instructions of each batch.
    """
    window, parser = SlidingWindow(config, receipt), lines.Parser(config, receipt)
    event_time = watermark.Watermark(wait_s)
    unclassified: list[pd.DataFrame] = []
    wall_s, logged_drops = 0.0, ""

    def mask_incomplete(table: pd.DataFrame) -> pd.DataFrame:
        time_s = times.to_epoch_seconds(table["time"])
        is_incomplete = np.isin(time_s, list(event_time.incomplete_s))
        event_time.incomplete_s.difference_update(np.unique(time_s).tolist())
        return table.assign(has_data=table["has_data"] & ~is_incomplete)

    for batch in itertools.chain(batches, [None]):
        if batch is not None:
            wall_s = batch.wall_s
            report_tables, instruction_tables = parser.parse_lines(batch.lines)
            on_instructions(instruction_tables)
            unclassified += report_tables
        if unclassified:
            reports = pd.concat(unclassified, ignore_index=True)
            time_s = reports["time_s"].to_numpy()
            statuses = event_time.classify_reports(time_s, wall_s, has_ended=batch is None)
            unclassified = [reports[len(statuses) :]] if len(statuses) < len(time_s) else []
            yield from map(mask_incomplete, _dispatch_reports(reports, statuses, window, receipt))
        if batch is not None and batch.is_drained:
            event_time.advance_wall_clock(wall_s)
        for table in window.close_minutes(event_time.closed_s):
            yield mask_incomplete(table)
            if (drops := _format_drops(receipt)) != logged_drops:
                closed_time, logged_drops = times.format_iso(event_time.closed_s), drops
                print(f"Dropped up to {closed_time}: {drops}", file=sys.stderr)
    yield from map(mask_incomplete, window.flush_recording())
    if not math.isfinite(event_time.now_s):
        raise errors.InputError(
            "The feed contained no reports. Write one JSON object per line, with timestamp, "
            "icao24, latitude, longitude and altitude."
        )


def warn_unentered_sectors(tables: Iterable[pd.DataFrame]) -> Iterator[pd.DataFrame]:
    """Yields `tables` unchanged, and warns once about sectors that no track has entered.

    Batch input rejects a mislocated sector. A stream cannot distinguish one from a period
    without traffic, and would report no data indefinitely.
    """
    remaining = iter(tables)
    empty_names, minute_count = None, 0
    for table in remaining:
        empty_names = set(table["sector"]) if empty_names is None else empty_names
        empty_names -= set(table["sector"][table["inside"]])
        minute_count += table["time"].nunique()
        yield table
        if not empty_names or minute_count >= _WARNING_DELAY_MINUTES:
            break
    if empty_names:
        print(
            f"No track has entered {format_names(sorted(empty_names))} in {minute_count:,} "
            "minutes. Check the heights, their units, and that longitude comes first.",
            file=sys.stderr,
        )
    yield from remaining


def _dispatch_reports(
    reports: pd.DataFrame, statuses: np.ndarray, window: SlidingWindow, receipt: Receipt
) -> Iterator[pd.DataFrame]:
    """Adds the accepted `reports` to `window`, flushing it before each new recording."""
    status = watermark.ReportStatus
    receipt.dropped[LATE_REASON] += int(np.sum(statuses == status.LATE))
    receipt.dropped[windowing.TIME_OUTLIER_REASON] += int(np.sum(statuses == status.OUTLIER))
    accepted = np.flatnonzero(statuses <= status.FIRST)
    current, *recordings = np.split(accepted, np.flatnonzero(statuses[accepted] == status.FIRST))
    window.add_reports(reports.iloc[current])
    for indices in recordings:
        yield from window.flush_recording()
        window.add_reports(reports.iloc[indices])


def _format_drops(receipt: Receipt) -> str:
    reasons = (LATE_REASON, lines.MALFORMED_REASON, windowing.TIME_OUTLIER_REASON)
    counts = {reason: receipt.dropped[reason] for reason in reasons}
    return ", ".join(f"{count:,} {reason}" for reason, count in counts.items() if count)
