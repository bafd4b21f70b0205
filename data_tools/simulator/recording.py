"""Runs the simulation and converts its events to tracks, sectors and an instruction log."""

import dataclasses
from typing import Any

import numpy as np
import pandas as pd

from data_tools.simulator import controller, demand, flight_model, layouts, settings
from hgrl_jax import columns, units

_WARM_UP_S = 2400  # longer than a flight
_HISTORY_S = 180  # recorded before the first minute, for lagged features and means
# Sectors lie on the equator, where two scale factors suffice as the projection.
_NM_PER_DEG_NORTH, _NM_PER_DEG_EAST = 59.705, 60.108
_LAYOUT_SAMPLERS = {"approach": layouts.sample_approach, "enroute": layouts.sample_enroute}
_REPORT_FIELDS = ("flight_index", "position", "altitude_ft", "speed_kt", "track_deg", "rate_fpm")


@dataclasses.dataclass(frozen=True)
class Recording:
    """The contents of the three files; `sectors` is a GeoJSON feature collection."""

    tracks: pd.DataFrame
    sectors: dict[str, Any]
    instructions: pd.DataFrame


def run(simulation: settings.Simulation) -> Recording:
    """Simulates all sectors and days of `simulation` as one batch."""
    kind_index = settings.KINDS.index(simulation.kind)
    sample_layout = _LAYOUT_SAMPLERS[simulation.kind]

    def make_rng(*stream: int) -> np.random.Generator:
        return np.random.default_rng([simulation.seed, kind_index, *stream])

    sectors = [sample_layout(make_rng(1, i)) for i in range(simulation.sectors)]
    fixes = layouts.Fixes.from_routes([route for layout in sectors for route in layout.routes])
    first_s, last_s = simulation.working_s
    first_s -= _HISTORY_S
    # Record up to the minute that provides the label of the last working minute.
    last_s += columns.HORIZON_S - units.SECONDS_PER_MINUTE
    last_s += (simulation.days - 1) * units.SECONDS_PER_DAY
    sector_days: list[np.ndarray] = []
    for day in range(simulation.days):
        for i, layout in enumerate(sectors):
            flights = demand.schedule_flights(
                layout, fixes, i * len(layout.routes), make_rng(2, i, day)
            )
            flights["sector_day"] = len(sector_days)
            start_s = flights["start_s"] + day * units.SECONDS_PER_DAY
            sector_days.append(flights[(start_s > first_s - _WARM_UP_S) & (start_s < last_s)])
    flights = np.concatenate(sector_days)
    flights = flights[np.argsort(flights["start_s"])]
    flights["flight_index"] = np.arange(len(flights))
    atc = controller.Controller(fixes, sectors[0].separation_nm, make_rng(3), simulation.controller)
    reports, instructions = _simulate_flights(flights, atc, min(last_s, units.SECONDS_PER_DAY))

    days, sector_index = np.divmod(flights["sector_day"], simulation.sectors)
    origins_deg = -170.0 + 5 * kind_index + 10 * np.arange(simulation.sectors)
    prefix, first_address = f"SIM{simulation.kind[0].upper()}", 0xF00000 + 0x80000 * kind_index
    callsigns = pd.array([f"{prefix}{n:05d}" for n in range(len(flights))], "str")
    addresses = pd.array([f"{first_address + n:06x}" for n in range(len(flights))], "str")

    def select_recorded(events: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        time_s = events["time_s"] + units.SECONDS_PER_DAY * days[events["flight_index"]]
        (indices,) = np.nonzero((time_s >= first_s) & (time_s <= last_s))
        indices = indices[np.argsort(time_s[indices], kind="stable")]
        return {name: column[indices] for name, column in (events | {"time_s": time_s}).items()}

    reports, instructions = select_recorded(reports), select_recorded(instructions)
    flight_index = reports["flight_index"]
    longitude, latitude = _to_lon_lat(reports["position"], origins_deg[sector_index[flight_index]])
    tracks = {
        "timestamp": _to_timestamps(reports["time_s"]),
        "icao24": addresses.take(flight_index),
        "callsign": (report_callsigns := callsigns.take(flight_index)),
        "flight_id": report_callsigns,
        "latitude": latitude,
        "longitude": longitude,
        "altitude": 25 * np.round(reports["altitude_ft"] / 25),
        "groundspeed": np.round(reports["speed_kt"]),
        "track": np.round(reports["track_deg"], 1) % 360,
        "vertical_rate": 64 * np.round(reports["rate_fpm"] / 64),
        "simulated": True,
    }
    instruction_columns = {
        "time": _to_timestamps(instructions["time_s"]),
        "flight": callsigns.take(instructions["flight_index"]),
        "kind": np.take(controller.KINDS, instructions["kind"]),
        "value": np.round(instructions["value"]).astype(int),
    }
    features = [
        _build_feature(f"simulated-{simulation.kind}-{i + 1}", layout, origins_deg[i])
        for i, layout in enumerate(sectors)
    ]
    return Recording(
        pd.DataFrame(tracks, copy=False),
        {"type": "FeatureCollection", "features": features},
        pd.DataFrame(instruction_columns),
    )


def _simulate_flights(
    pending: np.ndarray, atc: controller.Controller, until_s: float
) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
    """Returns report and instruction columns for `pending` flights, sorted by `start_s`."""
    flights, instruction_batches = pending[:0], []
    reports: dict[str, list[np.ndarray]] = {name: [] for name in ("time_s", *_REPORT_FIELDS)}
    first_scan_s = int(pending["start_s"][0] // controller.SCAN_S) * controller.SCAN_S
    scans_s = np.arange(first_scan_s, until_s, controller.SCAN_S, dtype=int)
    start_batches = np.split(pending, np.searchsorted(pending["start_s"], scans_s))
    for scan_s, starting in zip(scans_s.tolist(), start_batches, strict=False):
        if len(starting):
            flights = np.concatenate([flights, starting], dtype=flight_model.FLIGHT)
        (airborne,) = np.nonzero(~flights["finished"])
        flights = flights.take(airborne[np.argsort(flights["sector_day"][airborne], kind="stable")])
        instruction_batches.append(atc.issue_instructions(flights, scan_s))
        for now_s in range(scan_s, scan_s + controller.SCAN_S, flight_model.STEP_S):
            is_active = ~flights["finished"]
            flight_model.advance_flights(flights, atc.fixes, now_s)
            reports["time_s"].append(np.full(is_active.sum(), now_s + flight_model.STEP_S))
            for name in _REPORT_FIELDS:
                reports[name].append(flights[name][is_active])
    instructions = np.concatenate(instruction_batches)
    return (
        {name: np.concatenate(parts) for name, parts in reports.items()},
        {name: instructions[name] for name in ("time_s", "flight_index", "kind", "value")},
    )


def _to_timestamps(time_s: np.ndarray) -> pd.DatetimeIndex:
    return pd.to_datetime(settings.FIRST_MIDNIGHT_S + time_s, unit="s", utc=True)


def _to_lon_lat(
    position: np.ndarray, origin_deg: np.ndarray | float
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the longitude and latitude of `position`, rounded to about a metre."""
    longitude = origin_deg + position.imag / _NM_PER_DEG_EAST
    return np.round(longitude, 5), np.round(position.real / _NM_PER_DEG_NORTH, 5)


def _build_feature(name: str, layout: layouts.Layout, origin_deg: float) -> dict[str, Any]:
    # GeoJSON rings are closed and run anticlockwise.
    ring = np.append(layout.outline, layout.outline[0])[::-1]
    limits = {key: getattr(layout, key) for key in ("floor_ft", "ceiling_ft", "separation_nm")}
    coordinates = [np.column_stack(_to_lon_lat(ring, origin_deg)).tolist()]
    geometry = {"type": "Polygon", "coordinates": coordinates}
    return {"type": "Feature", "properties": {"name": name} | limits, "geometry": geometry}
