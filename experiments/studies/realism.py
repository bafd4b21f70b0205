"""Compares simulated traffic with real traffic, and validates the simulated controller.

python -m experiments.studies.realism
"""

import dataclasses
import tempfile

import jax
import numpy as np
import pandas as pd
import shapely

from data_tools import cli, config, pipeline, simulate
from data_tools.simulator import recording, settings
from hgrl_jax import conflicts, density, minutes

_LEVEL_FPM = 375  # 750 ft in two minutes, as in dynamic density
_NM_PER_DEG = 60  # simulated sectors lie on the equator
# For each instruction kind: the track column, the tolerance within which the target is reached,
# and the minimum change that counts as approaching it.
_MANEUVERS = {
    "height": ("altitude", 100, 500),
    "speed": ("groundspeed", 4, 10),
    "heading": ("track", 3, 10),
}


def compute_statistics(table: minutes.Minutes) -> dict[str, float]:
    """Returns statistics of the in-sector aircraft over the minutes of `table` that have data."""
    inside = table.take(table.constants["has_data"]).inside()

    def compute_isolated_percent(separation_nm: float) -> float:
        def has_edge(padded: minutes.Padded) -> jax.Array:
            aircraft = minutes.get_aircraft(padded)
            return conflicts.conflict_adjacency(aircraft, separation_nm).any(axis=-1)

        return 100 * (1 - inside.map_rows(has_edge).mean())

    is_changing_level = abs(inside.rows["vertical_rate_fpm"]) > _LEVEL_FPM
    total_density = density.compute_dynamic_density(inside).sum()
    return {
        "sector-minutes": len(inside),
        "aircraft, mean": inside.counts.mean(),
        "aircraft, s.d.": inside.counts.std(),
        "climbing or descending, %": 100 * is_changing_level.mean(),
        "without an edge at 5 NM, %": compute_isolated_percent(5.0),
        "without an edge at 3 NM, %": compute_isolated_percent(3.0),
        "density per aircraft": total_density / inside.counts.sum(),
    }


def count_separation_losses(simulated: recording.Recording) -> int:
    """Counts the flight pairs of `simulated` that lose separation in a sector in any report."""
    pairs = set()
    for feature in simulated.sectors["features"]:
        sector, tracks = feature["properties"], simulated.tracks
        outline = shapely.geometry.shape(feature["geometry"])
        tracks = tracks[
            tracks.altitude.between(sector["floor_ft"], sector["ceiling_ft"], "left")
            & shapely.contains_xy(outline, tracks.longitude, tracks.latitude)
        ].sort_values(["timestamp", "flight_id"])
        time, flight = tracks.timestamp.array.asi8, tracks.flight_id.to_numpy()
        position_nm = _NM_PER_DEG * (tracks.latitude + 1j * tracks.longitude).to_numpy()
        altitude_ft = tracks.altitude.to_numpy()
        for offset in range(1, tracks.timestamp.value_counts().max()):
            first, second = slice(None, -offset), slice(offset, None)
            is_loss = (
                (time[first] == time[second])
                & (abs(position_nm[first] - position_nm[second]) < sector["separation_nm"])
                & (abs(altitude_ft[first] - altitude_ft[second]) < 1000)
            )
            pairs |= set(zip(flight[first][is_loss], flight[second][is_loss], strict=True))
    return len(pairs)


def flag_followed_instructions(simulated: recording.Recording) -> pd.Series:
    """Flags each instruction of `simulated` whose target is reached or approached in two minutes.

    Instructions issued in the last two minutes of a flight's track are omitted.
    """
    tracks = simulated.tracks.set_index(["flight_id", "timestamp"])
    flags = []
    for kind, instructions in simulated.instructions.groupby("kind"):
        column, tolerance, min_change = _MANEUVERS[str(kind)]
        start_time = instructions.time.dt.floor("10s")
        report_keys = (
            pd.MultiIndex.from_arrays([instructions.flight, start_time + pd.Timedelta(seconds=s)])
            for s in range(0, 121, 10)
        )
        error = np.array([tracks[column].reindex(rows) for rows in report_keys])
        error -= instructions.value.to_numpy()
        error = abs((error + 180) % 360 - 180 if kind == "heading" else error)
        is_followed = error[1:].min(axis=0) <= np.maximum(tolerance, error[0] - min_change)
        flags.append(pd.Series(is_followed, instructions.index)[np.isfinite(error).all(axis=0)])
    return pd.concat(flags)


def _load_minutes(data: config.DataConfig) -> minutes.Minutes:
    return minutes.Minutes.from_table(pipeline.snapshot_table(data)[0])


def main() -> None:
    """Prints the two tables of docs/results.md."""
    traffic, control = {}, {}
    for real, kind in (("swiss", "enroute"), ("paris", "approach")):
        traffic[real] = compute_statistics(_load_minutes(config.DataConfig(real, sectors=real)))
        simulation = settings.Simulation(kind, days=2, sectors=6)
        with tempfile.TemporaryDirectory() as directory:
            table = _load_minutes(simulate.write(simulation, directory))
        working = table.take(simulation.covers(table.time_s))
        traffic[f"simulated {kind}"] = compute_statistics(working)

        controlled = recording.run(simulation)
        uncontrolled = recording.run(dataclasses.replace(simulation, controller=False))
        controlled_losses, uncontrolled_losses = (
            count_separation_losses(controlled),
            count_separation_losses(uncontrolled),
        )
        is_followed = flag_followed_instructions(controlled)
        control[f"simulated {kind}"] = {
            "flights": controlled.tracks.flight_id.nunique(),
            "losses of separation, controller off": uncontrolled_losses,
            "losses of separation, controller on": controlled_losses,
            "times rarer": uncontrolled_losses // controlled_losses
            if controlled_losses
            else f"over {uncontrolled_losses}",
            "instructions checked": len(is_followed),
            "instructions not followed": (~is_followed).sum(),
        }
    for rows in (pd.DataFrame(traffic).round(2), pd.DataFrame(control)):
        print(rows.to_string(), end="\n\n")


if __name__ == "__main__":
    cli.run(main)
