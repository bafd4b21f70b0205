"""The capacity figures of each sector, and limits calibrated to its own traffic."""

import dataclasses

import numpy as np
import pandas as pd
from scipy import optimize

from data_tools.airspace import volumes
from data_tools.receipt import format_names
from experiments.load.planner import Plan
from hgrl_jax import levels
from hgrl_jax.load import overload

# The duration of `sustained_occupancy` for a sector that declares none.
SUSTAINED_MINUTES = 10
# A reference density needs this many minutes with two or more aircraft.
_MIN_BUSY_MINUTES = 30


def build_capacity_table(plan: Plan) -> pd.DataFrame:
    """Returns a row for each sector and selected union of `plan`, by descending mean load."""
    statistics, groups = plan.statistics, plan.airspace.named_groups
    durations_min = np.nan_to_num(plan.named_groups.limits.sustained_minutes, nan=SUSTAINED_MINUTES)
    time_s, occupancy = plan.recording.time_s, statistics.measures[..., overload.AIRCRAFT]
    entries, load = statistics.entries.sum(axis=0), pd.DataFrame(statistics.load)
    # Little's law, which needs no complete transit.
    transit_min = statistics.flight_minutes.sum(axis=0) / np.where(entries, entries, np.nan)
    sustained = overload.compute_sustained_occupancy(time_s, occupancy, durations_min)
    counts = {
        "overload_minutes": statistics.is_overloaded.sum(axis=0),
        "entries": entries,
        "peak_hourly_entries": overload.count_hourly_entries(time_s, statistics.entries).max(
            axis=0
        ),
        "peak_occupancy": np.fmax.reduce(occupancy),
        "sustained_occupancy": sustained.max(axis=0),
    }
    table = pd.DataFrame(
        {
            "mean_load": load.mean().round(4),
            "peak_load": load.max().round(4),
            **{name: pd.array(values, "Int64") for name, values in counts.items()},
            "mean_transit_min": transit_min.round(2),
        }
    )
    monitor_alert = pd.array(overload.compute_monitor_alert(transit_min), "Int64")
    table = table.where(load.notna().any() | (entries > 0), axis=0)
    table.insert(0, "sector", list(groups))
    table["observed_minutes"] = statistics.is_observed.sum(axis=0)
    table["monitor_alert"] = monitor_alert
    return table.sort_values("mean_load", ascending=False, kind="stable", ignore_index=True)


def fit_typical_density(occupancy: np.ndarray, density: np.ndarray, count: float) -> float:
    """Returns the median `density` at an `occupancy` of `count`; NaN for too little traffic.

    Pair terms make the mean density per aircraft a rising line in the occupancy. The result is
    that line at `count`, scaled to the median of the minutes whose occupancy is nearest to it.
    """
    if np.sum(occupancy > 1) < _MIN_BUSY_MINUTES or np.isnan(count):
        return np.nan
    design = np.column_stack([occupancy, occupancy * (occupancy - 1)])
    coefficients = optimize.nnls(design, density)[0]
    distance = np.where(occupancy > 1, abs(occupancy - count), np.inf)
    is_near = distance <= np.sort(distance)[_MIN_BUSY_MINUTES - 1]
    ratios = density[is_near] / (design[is_near] @ coefficients)
    return float(np.median(ratios) * count * (coefficients[0] + coefficients[1] * (count - 1)))


def calibrate_sectors(plan: Plan) -> list[volumes.Sector]:
    """Returns the sectors of `plan` with a `peak_occupancy` and a `reference_density`.

    The first is the Monitor Alert count, and the second makes 1 the typical load at the first.
    Declared values are kept. The receipt names the sectors with too little traffic for a fit.
    """
    counts = build_capacity_table(plan).set_index("sector")["monitor_alert"].astype(float)
    names, calibrated = list(plan.airspace.named_groups), []
    for sector in [*plan.airspace.sectors, *plan.airspace.combined]:
        count = counts[sector.name] if np.isnan(sector.peak_occupancy) else sector.peak_occupancy
        column, reference = names.index(sector.name), sector.reference_density
        if np.isnan(reference):
            measures = plan.statistics.measures[plan.statistics.is_observed[:, column], column]
            density = fit_typical_density(measures[:, 0], measures[:, 1], count)
            reference = round(density / levels.OVERLOAD_RATIO, 2)
        calibrated.append(
            dataclasses.replace(sector, peak_occupancy=float(count), reference_density=reference)
        )
    if quiet := [sector.name for sector in calibrated if np.isnan(sector.reference_density)]:
        plan.receipt.add_note(
            "Calibration", f"too little traffic to fit a reference in {format_names(quiet)}"
        )
    return sorted(calibrated, key=lambda sector: sector.name)
