"""Reads tracks of any format as batches of reports; see `formats.ReportBuilder`."""

import collections
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import pandas as pd

from data_tools.airspace import volumes
from data_tools.config import DataConfig
from data_tools.io import sources
from data_tools.readers import feeds, formats, prefetch, tables, times, trace_filter, track_columns
from data_tools.receipt import Receipt
from hgrl_jax import errors, units


def read(
    pattern: str,
    config: DataConfig,
    receipt: Receipt,
    airspaces: Sequence[volumes.Sector] = (),
    margin_nm: float = 300.0,
) -> Iterator[pd.DataFrame]:
    """Yields the reports of `pattern`, a file, directory or glob, in batches.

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

    def build_reports(frame: pd.DataFrame) -> pd.DataFrame:
        reports = builder.build_reports(frame)
        is_trace = frame.attrs.get("format") == feeds.TRACE.name
        return region.filter_reports(reports, receipt) if is_trace else reports

    for source in sources.find_sources(pattern, receipt):
        if feeds.NOT_FLIGHTS.fullmatch(source.stem):
            receipt.add_note("Skipped", f"{source.stem}, which has no tracks")
            continue
        with source.annotate_errors():
            if region.is_far_trace(source):
                far_file_count += 1
                continue
            stem_counts[source.stem] += 1
            count = stem_counts[source.stem]
            builder.start_file(source.stem if count == 1 else f"{source.stem} ({count})")
            shift_s = next_run_s
            for frame in _iter_frames(source, config, pending_rows):
                reports = build_reports(frame)
                if track_columns.detect_format(frame) is track_columns.BLUESKY and len(reports):
                    reports[["time_s", "position_s"]] += shift_s
                    next_run_s = _compute_next_run_s(
                        reports["time_s"].max() - times.parse_start_s(config)
                    )
                yield reports
    for feed, rows in pending_rows.items():
        yield build_reports(feed.to_table(rows))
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
    source: sources.Source, config: DataConfig, pending_rows: dict[feeds.Feed, list[tuple]]
) -> Iterator[pd.DataFrame]:
    if not source.is_json:
        yield from prefetch.prefetch_items(
            tables.iter_batches(source, config, track_columns.make_column_filter(config))
        )
        return
    source.reject_foreign_format(tables.FOREIGN_FORMAT_REMEDY)
    for feed, documents in itertools.groupby(
        tables.flatten_lists(source.iter_documents()), feeds.detect_feed
    ):
        if feed is None:
            while batch := list(itertools.islice(documents, tables.BATCH_ROWS)):
                yield tables.from_json(batch)
            continue
        for document in documents:
            pending_rows.setdefault(feed, []).extend(feed.flatten_document(document))
            if len(pending_rows[feed]) > tables.BATCH_ROWS:
                yield feed.to_table(pending_rows.pop(feed))


def _compute_next_run_s(end_s: float) -> float:
    """Returns an offset over a day after `end_s`, since every BlueSky run starts at time 0."""
    return (math.ceil(end_s / units.SECONDS_PER_DAY) + 2) * units.SECONDS_PER_DAY
