"""Renders the printable page of a plan. It holds aggregates only, and no track."""

from typing import Any

import numpy as np
import pandas as pd

from data_tools import receipt
from data_tools.readers import times
from experiments.load import capacity, schemes
from experiments.load.planner import Plan
from experiments.reports import formats, live_page, scheme_table, templates, timeline
from hgrl_jax import levels, units
from hgrl_jax.load import overload as overloads
lazy from experiments.reports import hot_spots, page

_MAX_UNFOLDED_SPAN = pd.Timedelta(hours=24)
# Below either share of coverage, the page warns that a sector's figures may be too low.
_MIN_TIME_SHARE, _MIN_VOLUME_SHARE = 0.9, 0.5


def render_page(plan: Plan) -> str:
    """Returns the HTML of `plan`."""
    recording, rows = plan.recording, plan.scheme.rows
    airspace = plan.airspace
    names, statistics = list(airspace.named_groups), plan.statistics
    table = capacity.build_capacity_table(plan)
    # The table's loads are rounded, which could make one an overload.
    loads = pd.DataFrame(statistics.load, columns=names)
    table["mean_load"], table["peak_load"] = map(table["sector"].map, (loads.mean(), loads.max()))
    coverage = pd.DataFrame(plan.receipt.coverage).T
    table["volume_fraction"] = table["sector"].map(coverage["volume_fraction"])
    observed_share = coverage["observed_minutes"] / coverage["minutes"]
    is_incomplete = (observed_share < _MIN_TIME_SHARE) | (
        coverage["volume_fraction"] < _MIN_VOLUME_SHARE
    )

    time = pd.Series(times.to_utc(recording.time_s))
    is_folded = time.iloc[-1] - time.iloc[0].floor("h") > _MAX_UNFOLDED_SPAN
    hour = time.dt.hour if is_folded else time.dt.floor("h")
    load = loads.groupby(hour).mean()
    overload = pd.DataFrame(statistics.is_overloaded, columns=names).groupby(hour).sum()
    # A recording that ends on the hour has one minute in its last hour.
    hours = load.index[(hour.value_counts()[load.index] > 1) | (len(load) == 1)]
    position_counts = _count_positions(rows[schemes.flag_positions(rows)], recording.time_s)
    positions = position_counts.groupby(hour).agg(["mean", "max"])
    layout = timeline.build_timeline(plan.scheme, names, airspace.display_order)
    intervals = scheme_table.list_intervals(plan, layout["excerpt"])
    # A live page is written every minute, and this figure would take most of the time.
    figure, spots = (None, []) if plan.is_live else hot_spots.draw_hot_spots(plan)
    return templates.ENVIRONMENT.get_template("plan.html").render(
        start=time.iloc[0],
        end=time.iloc[-1],
        minute_count=len(time),
        sector_count=len(airspace.sectors),
        unions=airspace.unions,
        settings=plan.settings,
        totals=schemes.summarise_scheme(rows),
        optimum=schemes.summarise_scheme(plan.optimum.rows) if plan.given else None,
        day=plan.day,
        all_split_hours=len(airspace.sectors) * _count_hours(rows),
        is_simulated=recording.is_simulated,
        incomplete_count=is_incomplete.sum(),
        unobserved_names=receipt.format_names(plan.unobserved_names),
        unobserved_min=live_page.count_unobserved_minutes(recording.is_observed),
        is_live=plan.is_live,
        advice=_list_advice(rows, time.iloc[-1], plan.is_live),
        intervals=intervals,
        max_listed_positions=scheme_table.MAX_LISTED_POSITIONS,
        peak_times=_find_peak_times(plan, time),
        ranking=table.astype(object).where(table.notna(), None).to_dict("records"),
        max_load=max(table["mean_load"].max(), 1) if table["mean_load"].notna().any() else 1,
        is_folded=is_folded,
        hours=[f"{value if is_folded else value.hour:02}" for value in hours],
        grid=[
            (name, list(zip(load[name][hours], overload[name][hours], strict=True)))
            for name in table["sector"]
        ],
        positions=positions.loc[hours].to_numpy(),
        timeline=layout,
        label_width=12 + 8 * min(max(map(len, names)), 18),
        timeline_width=timeline.WIDTH,
        rows_per_panel=timeline.ROWS_PER_PANEL,
        hot_spot_map=figure and page.encode_figure(figure),
        hot_spots=spots,
        sustained_minutes=capacity.SUSTAINED_MINUTES,
        receipt=str(plan.receipt),
        get_level=_get_level,
        format_load=formats.format_load,
    )


def _list_advice(rows: pd.DataFrame, now: pd.Timestamp, is_live: bool) -> list[list[Any]]:
    """Returns the `rows` of the last interval, or if `is_live`, of each that ends after `now`."""
    is_shown = rows["end"] > now if is_live else rows["end"] == rows["end"].max()
    return [group.to_dict("records") for _, group in rows[is_shown].groupby("start")]


def _find_peak_times(plan: Plan, time: pd.Series) -> dict[str, dict[str, str]]:
    """Returns, by column of the capacity table and by sector, the first `time` of each peak."""
    statistics, time_s = plan.statistics, plan.recording.time_s
    occupancy = statistics.measures[..., overloads.AIRCRAFT]
    declared_min = plan.named_groups.limits.sustained_minutes
    durations_min = np.nan_to_num(declared_min, nan=capacity.SUSTAINED_MINUTES)
    measures = {
        "peak_load": statistics.load,
        "peak_hourly_entries": overloads.count_hourly_entries(time_s, statistics.entries),
        "peak_occupancy": occupancy,
        "sustained_occupancy": overloads.compute_sustained_occupancy(
            time_s, occupancy, durations_min
        ),
    }
    pattern = "%H:%M" if time.iloc[0].date() == time.iloc[-1].date() else "%m-%d %H:%M"
    return {
        column: {
            name: time[values.argmax()].strftime(pattern) if values.any() else ""
            for name, values in zip(plan.airspace.named_groups, np.nan_to_num(array).T, strict=True)
        }
        for column, array in measures.items()
    }


def _get_level(load: Any) -> int:
    """Returns the level of `load`, or 0 if it is unknown."""
    return 0 if pd.isna(load) else int(levels.assign_load_levels(load))


def _count_hours(rows: pd.DataFrame) -> float:
    intervals = rows.drop_duplicates("start")
    return (intervals["end"] - intervals["start"]).sum().total_seconds() / units.SECONDS_PER_HOUR


def _count_positions(rows: pd.DataFrame, time_s: np.ndarray) -> pd.Series:
    """Returns the number of `rows` that are open at each of `time_s`; NaN if there is none."""
    opened, closed = (
        np.searchsorted(np.sort(times.to_epoch_seconds(rows[name])), time_s, side="right")
        for name in ("start", "end")
    )
    return pd.Series(opened - closed).where(opened > closed)
