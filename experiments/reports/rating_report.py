"""The rating report: level timelines, sustained overloads, data gaps and a replay."""

import dataclasses
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pandas as pd

from data_tools.config import DataConfig
from data_tools.readers import times
from data_tools.receipt import Receipt, format_names
from experiments.inference import rating
from experiments.reports import formats, packing, replay
from hgrl_jax import errors, levels, trained, units

# The minimum number of consecutive overloaded minutes in a sustained overload.
SUSTAINED_MINUTES = 5

_MINUTE_S = units.SECONDS_PER_MINUTE
_MAX_TABLE_ROWS = 200


class Report:
    """Accumulates batches of rated minutes and renders them as a page."""

    def __init__(self, config: DataConfig, model: trained.Trained | None) -> None:
        self._config, self._model = config, model
        self._num_levels = 1 + len(
            model.cuts if model and not model.has_common_scale else levels.LOAD_CUTS
        )
        self._batches: list[rating.RatedMinutes] = []
        self._airspaces: dict[str, Any] = {}
        # By sector: the summed `load`, and the count of stored aircraft `positions`.
        self._totals = pd.DataFrame(columns=["load", "positions"], dtype=float)
        self._omitted_sectors: list[str] = []

    def record_batches(
        self, batches: Iterable[rating.RatedMinutes]
    ) -> Iterator[rating.RatedMinutes]:
        """Yields `batches` unchanged, and stores the page data of each."""
        for batch in batches:
            if not self._batches:
                self._airspaces = replay.describe_airspaces(self._config, batch.traffic)
            self._batches.append(_omit_traffic(batch, self._omitted_sectors))
            counts = batch.rows[["sector", "load"]].assign(
                positions=self._batches[-1].traffic.counts
            )
            self._totals = self._totals.add(counts.groupby("sector").sum(), fill_value=0)
            self._enforce_size_limit()
            yield batch

    def _rank_sectors(self) -> pd.DataFrame:
        return self._totals.sort_values("load", ascending=False, kind="stable")

    def _enforce_size_limit(self) -> None:
        """Omits the traffic of the least loaded sectors until the page fits `MAX_POSITIONS`."""
        row_count = sum(len(batch.rows) for batch in self._batches)
        positions = self._rank_sectors()["positions"].drop(self._omitted_sectors)
        is_over_limit = row_count + positions.cumsum() > replay.MAX_POSITIONS
        if is_over_limit.all():
            raise errors.InputError(
                f"--report exceeds its limit of {replay.MAX_POSITIONS:,} aircraft positions by "
                f"{self._batches[-1].rows['time'].iloc[-1]:%Y-%m-%d}. Use fewer days, select "
                "sectors with --select=NAMES, or omit --report."
            )
        if names := positions.index[is_over_limit].tolist():
            self._omitted_sectors += names
            self._batches = [_omit_traffic(batch, names) for batch in self._batches]

    def render_page(self, receipt: Receipt) -> str:
        """Returns the HTML of the stored batches and of `receipt`."""
        rows = pd.concat([batch.rows for batch in self._batches], ignore_index=True)
        rows["time_s"] = times.to_epoch_seconds(rows["time"])
        uses_ratings = self._model is not None and self._model.labels == "ratings"
        causes = rows["overload"].fillna("")
        overloads = find_sustained_overloads(rows[causes != ""])
        names = self._rank_sectors().index.tolist()
        rows_by_sector = rows.groupby("sector")
        gaps = find_gaps(rows)
        data = {
            "scenes": packing.pack_data([_encode_batch(batch) for batch in self._batches]),
            "airspaces": [
                (name, self._airspaces[name] | {"omits_traffic": name in self._omitted_sectors})
                for name in names
            ],
            "num_levels": self._num_levels,
            "overloads": overloads[["sector", "first_s", "last_s"]].values.tolist(),
        }
        return replay.render_page(
            "report",
            data,
            model=self._model,
            num_levels=self._num_levels,
            uses_ratings=uses_ratings,
            exceeds_limits=not causes.isin(["", "load"]).all(),
            span=formats.format_period(rows["time_s"].min(), rows["time_s"].max()),
            sectors=[
                _summarize_sector(name, rows_by_sector.get_group(name), self._num_levels, receipt)
                for name in names
            ],
            omitted_count=len(self._omitted_sectors),
            sustained_minutes=SUSTAINED_MINUTES,
            overloads=_summarize_intervals(overloads),
            gaps=_summarize_intervals(gaps, gaps["sector_count"]),
            unfamiliar=receipt.notes.get("Unfamiliar", []),
            receipt=str(receipt),
        )


def _omit_traffic(batch: rating.RatedMinutes, names: list[str]) -> rating.RatedMinutes:
    """Returns `batch` without unused columns, or the aircraft and reasons of sectors `names`."""
    is_omitted = batch.rows["sector"].isin(names)
    is_kept = ~is_omitted.to_numpy()[batch.traffic.minute_of_row]
    new_row = np.cumsum(is_kept) - 1
    scene_rows = {name: batch.traffic.rows[name] for name in replay.SCENE_COLUMNS}
    rows = batch.rows.drop(columns="drivers", errors="ignore")
    if "why" in rows:
        rows["why"] = rows["why"].mask(is_omitted, "")
    pairs = batch.pairs.take(is_kept[batch.pairs.first])
    return rating.RatedMinutes(
        rows,
        dataclasses.replace(batch.traffic, rows=scene_rows).filter_rows(is_kept),
        pairs._replace(first=new_row[pairs.first], second=new_row[pairs.second]),
        *(new_row[indices[is_kept[indices]]] for indices in (batch.drivers, batch.explained_rows)),
    )


def _encode_batch(batch: rating.RatedMinutes) -> dict[str, Any]:
    """Returns the scene of `batch`, with its ratings, drivers, named aircraft and pairs."""
    return replay.encode_scene_differences(batch.traffic) | {
        "rated": {
            name: replay.encode_dictionary(column.to_numpy())
            if pd.api.types.is_string_dtype(column)
            else column.astype(object).where(column.notna(), None).tolist()
            for name, column in batch.rows.drop(columns=["time", "sector"]).items()
        },
        "drivers": batch.drivers.tolist(),
        "named": batch.explained_rows.tolist(),
        "pairs": np.column_stack([batch.pairs.first, batch.pairs.second]).tolist(),
    }


def _find_intervals(
    rows: pd.DataFrame, keys: list[str], **aggregations: tuple[str, Any]
) -> pd.DataFrame:
    """Aggregates each interval of consecutive minutes with equal values in the columns `keys`."""
    rows = rows.sort_values([*keys, "time_s"])
    is_start = (rows["time_s"].diff() != _MINUTE_S) | (rows[keys] != rows[keys].shift()).any(axis=1)
    aggregations |= {"first_s": ("time_s", "min"), "last_s": ("time_s", "max")}
    return rows.groupby(is_start.cumsum()).agg(**{k: (k, "first") for k in keys}, **aggregations)


def _count_minutes(intervals: pd.DataFrame) -> pd.Series:
    return (intervals["last_s"] - intervals["first_s"]) // _MINUTE_S + 1


def find_sustained_overloads(overloaded_rows: pd.DataFrame) -> pd.DataFrame:
    """Returns `sector`, `first_s`, `last_s`, peak `aircraft` and `causes` of `overloaded_rows`."""
    intervals = _find_intervals(
        overloaded_rows,
        ["sector"],
        aircraft=("aircraft", "max"),
        causes=("overload", formats.format_causes),
    )
    return intervals[_count_minutes(intervals) >= SUSTAINED_MINUTES]


def find_gaps(rows: pd.DataFrame) -> pd.DataFrame:
    """Returns each interval of `rows` without a level, once for all sectors that share it.

    The columns are `first_s`, `last_s`, `source`, `sectors` (text) and `sector_count`.
    """
    sector_count = rows["sector"].nunique()
    intervals = _find_intervals(rows[rows["level"].isna()], ["sector", "source"])
    gaps = intervals.groupby(["first_s", "last_s", "source"], as_index=False).agg(
        sectors=("sector", lambda names: format_names(names.tolist(), 3)),
        sector_count=("sector", "size"),
    )
    # An outage of more than a day has no rows.
    time_s = np.unique(rows["time_s"])
    gap_indices = np.flatnonzero(np.diff(time_s) > _MINUTE_S)
    first_s, last_s = time_s[gap_indices] + _MINUTE_S, time_s[gap_indices + 1] - _MINUTE_S
    outages = pd.DataFrame({"first_s": first_s, "last_s": last_s, "source": rating.NO_DATA})
    gaps = pd.concat([gaps, outages.assign(sector_count=sector_count)], ignore_index=True)
    return gaps.assign(
        sectors=np.where(gaps["sector_count"] == sector_count, "all", gaps["sectors"])
    )


def _summarize_intervals(
    intervals: pd.DataFrame, sector_count: pd.Series | int = 1
) -> dict[str, Any]:
    """Returns the count, sector-minutes and longest of `intervals` of `sector_count` sectors."""
    intervals = intervals.assign(minutes=_count_minutes(intervals))
    longest = intervals.sort_values(["minutes", "first_s"], ascending=[False, True])
    records = longest[:_MAX_TABLE_ROWS].to_dict("records")
    return {
        "count": len(intervals),
        "minutes": int((intervals["minutes"] * sector_count).sum()),
        "longest": [
            row | {"period": formats.format_period(row["first_s"], row["last_s"])}
            for row in records
        ],
    }


def _summarize_sector(
    name: str, rows: pd.DataFrame, num_levels: int, receipt: Receipt
) -> dict[str, Any]:
    """Returns `name`, the formatted `cells` of its `rows`, and the time of its peak load."""
    load, aircraft = rows["load"], rows["aircraft"]
    minute_count = np.ptp(rows["time_s"].to_numpy()) // _MINUTE_S + 1
    statistics = [
        *(((rows["level"] == n + 1).sum(), ",") for n in range(num_levels)),
        *((formats.to_hundredths(value) / 100, ".2f") for value in (load.mean(), load.max())),
        ((rows["overload"].fillna("") != "").sum(), ","),
        (aircraft.mean(), ".1f"),
        (aircraft.max(), ","),
        (np.floor(1000 * aircraft.count() / minute_count) / 1000, ".1%"),
        # A saved snapshot table does not record the volume.
        (receipt.coverage.get(name, {}).get("volume_fraction"), ".0%"),
    ]
    cells = ["n/a" if pd.isna(value) else format(value, spec) for value, spec in statistics]
    peak_s = rows["time_s"][load.idxmax()] if load.notna().any() else None
    return {"name": name, "cells": cells, "peak_s": peak_s}
