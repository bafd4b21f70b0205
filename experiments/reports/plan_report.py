"""Renders the printable page of a plan. It holds aggregates only, and no track."""

from typing import Any

import numpy as np
import pandas as pd

from data_tools import receipt
from data_tools.readers import times
from experiments.load import capacity, schemes
from experiments.load.planner import Plan
from experiments.reports import hot_spots, page, templates, timeline
from hgrl_jax import levels, units

_MAX_UNFOLDED_SPAN = pd.Timedelta(hours=24)
# Below either share of coverage, the page warns that a sector's figures may be too low.
_MIN_TIME_SHARE, _MIN_VOLUME_SHARE = 0.9, 0.5


def render_page(plan: Plan) -> str:
    """Returns the HTML of `plan`."""
    recording, rows = plan.recording, plan.scheme.rows
    airspace = plan.airspace
    names, statistics = list(airspace.named_groups), plan.statistics
    table = capacity.build_capacity_table(plan)
    coverage = pd.DataFrame(plan.receipt.coverage).T
    table["volume_fraction"] = table["sector"].map(coverage["volume_fraction"])
    observed_share = coverage["observed_minutes"] / len(recording.time_s)
    is_incomplete = (observed_share < _MIN_TIME_SHARE) | (
        coverage["volume_fraction"] < _MIN_VOLUME_SHARE
    )

    time = pd.Series(times.to_utc(recording.time_s))
    is_folded = time.iloc[-1] - time.iloc[0].floor("h") > _MAX_UNFOLDED_SPAN
    hour = time.dt.hour if is_folded else time.dt.floor("h")
    load = pd.DataFrame(statistics.load, columns=names).groupby(hour).mean()
    overload = pd.DataFrame(statistics.is_overloaded, columns=names).groupby(hour).sum()
    # A recording that ends on the hour has one minute in its last hour.
    hours = load.index[(hour.value_counts()[load.index] > 1) | (len(load) == 1)]
    positions = _count_positions(rows, recording.time_s).groupby(hour).agg(["mean", "max"])
    return templates.ENVIRONMENT.get_template("plan.html").render(
        start=time.iloc[0],
        end=time.iloc[-1],
        minute_count=len(time),
        sector_count=len(airspace.sectors),
        unions=airspace.unions,
        settings=plan.settings,
        totals=schemes.summarise_scheme(rows),
        all_split_hours=len(airspace.sectors) * _count_hours(rows),
        is_simulated=recording.is_simulated,
        incomplete_count=is_incomplete.sum(),
        unobserved_names=receipt.format_names(plan.unobserved_names),
        advice=rows[rows["end"] == rows["end"].max()].to_dict("records"),
        ranking=table.astype(object).where(table.notna(), None).to_dict("records"),
        max_load=max(table["mean_load"].max(), 1) if table["mean_load"].notna().any() else 1,
        is_folded=is_folded,
        hours=[f"{value if is_folded else value.hour:02}" for value in hours],
        grid=[
            (name, list(zip(load[name][hours], overload[name][hours], strict=True)))
            for name in table["sector"]
        ],
        positions=positions.loc[hours].to_numpy(),
        timeline=timeline.build_timeline(plan.scheme, names, airspace.display_order),
        label_width=12 + 8 * min(max(map(len, names)), 18),
        timeline_width=timeline.WIDTH,
        rows_per_panel=timeline.ROWS_PER_PANEL,
        hot_spots=page.encode_figure(hot_spots.draw_hot_spots(plan)),
        sustained_minutes=capacity.SUSTAINED_MINUTES,
        receipt=str(plan.receipt),
        get_level=_get_level,
    )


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
