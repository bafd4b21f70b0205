"""Reads tracks of any format as batches of reports; see `formats.ReportBuilder`."""

import collections
import math
from collections.abc import Iterator, Sequence
from typing import Any

import pandas as pd

from data_tools.airspace import volumes
from data_tools.config import DataConfig
from data_tools.io import sources
from data_tools.readers import (
    damage,
    delimited,
    feeds,
    formats,
    prefetch,
    tables,
    times,
    trace_filter,
    track_columns,
    values,
)
from data_tools.receipt import Receipt, format_names
from hgrl_jax import errors, units


def read(
    pattern: str,
    config: DataConfig,
    receipt: Receipt,
    airspaces: Sequence[volumes.Sector] = (),
    margin_nm: float = 300.0,
) -> Iterator[pd.DataFrame]:
    """Yields the reports of `pattern`, a file, directory or glob, in batches.

    Damaged records, and files that hold something other than tracks, are skipped and listed.
    `InputError` is raised after the last batch if the damage exceeds `damage.MAX_SHARE`.

    Args:
        pattern: as for `sources.find_sources`.
        config: overrides column names and units.
        receipt: records formats, row counts, and what is skipped.
        airspaces: if any, readsb traces are cropped to their surroundings.
        margin_nm: the minimum distance around the bounds of `airspaces` that is retained.
    """
    builder = formats.ReportBuilder(config, receipt)
    region = trace_filter.TraceFilter(airspaces, margin_nm)
    # Feeds consist of many small files, which are faster to standardise together.
    pending_rows: dict[feeds.Feed, list[tuple]] = {}
    stem_counts: collections.Counter[str] = collections.Counter()
    next_run_s, far_file_count = 0.0, 0
    damage_log = damage.DamageLog()
    # The cause for each file that holds no tracks, by name.
    other_files: dict[str, sources.NoTableError] = {}

    def build_reports(frame: pd.DataFrame) -> pd.DataFrame:
        """Returns the reports of `frame`, without the rows that have an invalid cell."""
        feed_name, row_count = frame.attrs.get("format"), len(frame)
        while True:
            try:
                reports = builder.build_reports(frame)
                break
            except values.CellError as error:
                frame = frame.drop(error.rows)
                if not feed_name:
                    damage_log.add_damaged(str(error), len(error.rows))
                    continue
                # The rows of a feed come from many files, so they are judged as one batch.
                if row_count - len(frame) > max(1, damage.MAX_SHARE * row_count):
                    raise
                receipt.dropped[damage.REASON] += len(error.rows)
                receipt.add_note("Damaged", f"{feed_name}: {error}")
        damage_log.add_valid(0 if feed_name else len(frame))
        return region.filter_reports(reports, receipt) if feed_name == feeds.TRACE.name else reports

    for source in sources.find_sources(pattern, receipt):
        if feeds.NOT_FLIGHTS.fullmatch(source.stem):
            receipt.add_note("Skipped", f"{source.stem}, which has no tracks")
            continue
        try:
            with damage_log.track_file(source):
                if region.is_far_trace(source):
                    far_file_count += 1
                    continue
                stem_counts[source.stem] += 1
                count = stem_counts[source.stem]
                builder.start_file(source.stem if count == 1 else f"{source.stem} ({count})")
                shift_s = next_run_s
                for frame in _iter_frames(source, config, pending_rows, damage_log):
                    reports = build_reports(frame)
                    is_bluesky = track_columns.detect_format(frame) is track_columns.BLUESKY
                    if is_bluesky and len(reports):
                        reports[["time_s", "position_s"]] += shift_s
                        next_run_s = _compute_next_run_s(
                            reports["time_s"].max() - times.parse_start_s(config)
                        )
                    yield reports
        except sources.NoTableError as error:
            other_files[source.base_name] = error
    for feed, rows in pending_rows.items():
        yield build_reports(feed.to_table(rows))
    damage_log.close(receipt)
    if other_files:
        if not (receipt.rows or far_file_count):
            raise next(iter(other_files.values()))
        receipt.add_note("Skipped", f"files without tracks: {format_names([*other_files], 20)}")
    builder.exclusions.check_codes()
    if far_file_count:
        if not receipt.rows:
            raise errors.InputError(
                f"None of the {far_file_count:,} traces in {pattern} comes within {margin_nm:.0f} "
                "NM of a sector. Check that longitude comes first in the sectors."
            )
        receipt.add_note("Skipped", f"{far_file_count:,} traces far from the sectors")


def from_frame(frame: pd.DataFrame, config: DataConfig, receipt: Receipt) -> Iterator[pd.DataFrame]:
    """Yields the reports of `frame` in batches, without modifying it."""
    if any(frame.index.names):
        frame = frame.reset_index(drop=bool(set(frame.index.names) & set(frame)))
    builder = formats.ReportBuilder(config, receipt)
    for start in range(0, len(frame), tables.BATCH_ROWS):
        yield builder.build_reports(frame.iloc[start : start + tables.BATCH_ROWS])
    builder.exclusions.check_codes()


class DocumentReader:
    """Reads the successive JSON lines of one feed with `config`, updating `receipt`."""

    def __init__(self, config: DataConfig, receipt: Receipt) -> None:
        self._builder = formats.ReportBuilder(config, receipt)

    def read_reports(self, documents: list[Any]) -> pd.DataFrame:
        """Returns the reports in `documents`, one or more parsed lines of the same format."""
        feed = feeds.detect_feed(documents[0])
        if feed is None:
            return self._builder.build_reports(tables.from_json(documents))
        rows = [row for document in documents for row in feed.flatten_document(document)]
        return self._builder.build_reports(feed.to_table(rows))


def _iter_frames(
    source: sources.Source,
    config: DataConfig,
    pending_rows: dict[feeds.Feed, list[tuple]],
    damage_log: damage.DamageLog,
) -> Iterator[pd.DataFrame]:
    """Yields the tables of `source`. The rows of feeds wait in `pending_rows` for a full batch."""
    if not source.is_json:
        column_filter = track_columns.make_column_filter(config)
        problems: list[str] = []  # Appended to by the background thread.
        batches = tables.iter_batches(source, config, column_filter, problems.append)
        for frame in prefetch.prefetch_items(batches):
            while problems:
                damage_log.add_damaged(problems.pop(0))
            yield frame
        return
    source.reject_foreign_format(delimited.FOREIGN_FORMAT_REMEDY)
    records, has_feed = [], False
    for document in tables.flatten_lists(source.iter_documents(damage_log.add_damaged)):
        if feed := feeds.detect_feed(document):
            has_feed = True
            try:
                pending_rows.setdefault(feed, []).extend(feed.flatten_document(document))
                damage_log.add_valid(1)
            except sources.CorruptFileError as error:
                damage_log.add_damaged(str(error))
            if len(pending_rows[feed]) > tables.BATCH_ROWS:
                yield feed.to_table(pending_rows.pop(feed))
            continue
        records.append(document)
        if len(records) == tables.BATCH_ROWS:
            yield tables.from_json(records)
            records = []
    if records and has_feed:  # Such as an API's error responses among its polls.
        problem = f"{str(records[0])[:100]} is not in the format of the other documents."
        damage_log.add_damaged(problem, len(records))
    elif records:
        yield tables.from_json(records)


def _compute_next_run_s(end_s: float) -> float:
    """Returns an offset over a day after `end_s`, since every BlueSky run starts at time 0."""
    return (math.ceil(end_s / units.SECONDS_PER_DAY) + 2) * units.SECONDS_PER_DAY
