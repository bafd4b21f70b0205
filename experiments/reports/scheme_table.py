"""Lists an opening scheme as intervals, each with its positions and its peak."""

import itertools
from typing import Any

import numpy as np
import pandas as pd

from data_tools.readers import times
from experiments.load import schemes
from experiments.load.planner import Plan

# An interval with more positions lists only those that have changed.
MAX_LISTED_POSITIONS = 12


def list_intervals(plan: Plan, day: pd.Timestamp | None = None) -> list[dict[str, Any]]:
    """Returns the intervals of the scheme of `plan`; with `day`, those that overlap that UTC day.

    Each has `start`, `end`, `positions`, `position_count` (of those observed), `overload_minutes`
    and `peak`: the load, sector and time of its highest load, or None.
    A position is a row of the scheme, with `is_new`, and `members` if its name is no list of them.
    """
    scheme, time = plan.scheme, times.to_utc(plan.recording.time_s)
    rows, names = scheme.rows.reset_index(drop=True), [s.name for s in plan.airspace.sectors]
    if day is not None:
        rows = rows[(rows["end"] > day) & (rows["start"] < day + pd.Timedelta(days=1))]
    masks, columns = np.unique(scheme.members[rows.index], axis=0, return_inverse=True)
    load = plan.recording.measure_groups(masks, plan.airspace.build_groups(masks).limits).load
    combined_names = {sector.name for sector in plan.airspace.combined}
    intervals: list[dict[str, Any]] = []
    for (start, end), group in rows.assign(column=columns).groupby(["start", "end"]):
        previous = intervals[-1]["positions"] if intervals and intervals[-1]["end"] == start else []
        previous_names = {position["sector"] for position in previous}
        positions = group.to_dict("records")
        for position in positions:
            position["is_new"] = position["sector"] not in previous_names
            if position["sector"] in combined_names:
                position["members"] = list(itertools.compress(names, masks[position["column"]]))
        first, last = time.searchsorted([start, end])
        loads, peak = load[first:last, group["column"].to_numpy()], None
        if np.isfinite(loads).any():
            minute, index = divmod(int(np.nanargmax(loads)), len(positions))
            peak = loads[minute, index], positions[index]["sector"], time[first + minute]
        intervals.append(
            {
                "start": start,
                "end": end,
                "positions": positions,
                "position_count": int(schemes.flag_positions(group).sum()),
                "overload_minutes": group["overload_minutes"].sum(),
                "peak": peak,
            }
        )
    return intervals
