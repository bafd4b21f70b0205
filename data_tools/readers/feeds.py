"""Flattens nested JSON formats: OpenSky REST responses, readsb and SCAT."""

import dataclasses
import math
import re
from collections.abc import Callable, Iterator
from typing import Any

import pandas as pd

from data_tools.io import sources
from data_tools.readers import exclusions
from hgrl_jax import errors

Rows = Iterator[tuple]

_COMMON_COLUMNS = ("timestamp", "last_position", "icao24", "callsign", "latitude", "longitude")
_STATUS_COLUMNS = ("onground", "squawk", "category")
_AVIATION_COLUMNS = ("altitude", "groundspeed", "track", "vertical_rate", *_STATUS_COLUMNS)
_SI_COLUMNS = ("altitude_m", "groundspeed_ms", "track", "vertical_rate_ms", *_STATUS_COLUMNS)
_SCAT_COLUMNS = ("timestamp", "flight_id", "callsign", "latitude", "longitude", "altitude_fl")
# Emitter categories of surface vehicles and obstacles, which also carry transponders.
_OPENSKY_SURFACE_CATEGORIES = range(16, 21)
_GNSS_ALTITUDE_FLAG = 8
_MALFORMED_RECORD = "a record has too few fields, or a field of the wrong type"
# The members of a SCAT archive or readsb directory that are not flights.
NOT_FLIGHTS = re.compile(r"(airspace|grib_meteo|outline)")


@dataclasses.dataclass(frozen=True)
class Feed:
    """A nested JSON format: its `columns`, and `iter_rows`, which flattens one document."""

    name: str
    columns: tuple[str, ...]
    iter_rows: Callable[[dict], Rows]

    def flatten_document(self, document: dict) -> list[tuple]:
        """Returns the rows of `document`."""
        try:
            return list(self.iter_rows(document))
        except (KeyError, IndexError, TypeError, AttributeError, ValueError) as error:
            problem = f"{error} is missing" if isinstance(error, KeyError) else _MALFORMED_RECORD
            raise sources.CorruptFileError(f"Invalid {self.name} document: {problem}.") from error

    def to_table(self, rows: list[tuple]) -> pd.DataFrame:
        """Returns `rows` as a table for `formats.ReportBuilder`."""
        try:
            frame = pd.DataFrame(rows, columns=list(self.columns))
        except ValueError as error:  # The records have too few fields.
            raise errors.InputError(
                f"Invalid {self.name} document: {_MALFORMED_RECORD}."
            ) from error
        frame.attrs["format"] = self.name
        return frame


def detect_feed(document: Any) -> Feed | None:
    """Returns the feed that `document` belongs to, or None for a plain table."""
    if not isinstance(document, dict):
        return None
    if "states" in document:
        return OPENSKY
    if "plots" in document:
        return SCAT
    if "trace" in document:
        return TRACE
    return AIRCRAFT if "now" in document else None


def _flatten_opensky(response: dict) -> Rows:
    for state in response["states"] or ():
        category = state[17] if len(state) > 17 else None
        on_ground = state[8] or category in _OPENSKY_SURFACE_CATEGORIES
        codes = (
            state[14] if len(state) > 14 else None,
            exclusions.convert_opensky_category(category),
        )
        common = (response["time"], state[3], state[0], state[1], state[6], state[5])
        yield *common, state[7], state[9], state[10], state[11], on_ground, *codes


def iter_readsb_aircraft(document: dict) -> Iterator[tuple[float, dict]]:
    """Yields the epoch seconds and JSON object of each aircraft in a readsb `document`."""
    now_s = document["now"] / (1000 if document["now"] > 1e11 else 1)
    aircraft_list = document.get("aircraft", document.get("ac"))
    for aircraft in [document] if "hex" in document else aircraft_list or ():
        yield now_s, aircraft


def _flatten_aircraft(document: dict) -> Rows:
    for now_s, aircraft in iter_readsb_aircraft(document):
        # The second name of each pair is that of older versions of dump1090.
        altitude = aircraft.get("alt_baro", aircraft.get("altitude"))
        speed = aircraft.get("gs", aircraft.get("speed"))
        if (rate := aircraft.get("baro_rate", aircraft.get("vert_rate"))) is None:
            rate = aircraft.get("geom_rate")
        on_ground = altitude == "ground" or aircraft.get("ground") is True
        on_ground |= (aircraft.get("category") or "").startswith("C")
        position_s = now_s - (aircraft.get("seen_pos") or 0)
        yield (
            *(now_s, position_s, aircraft["hex"], aircraft.get("flight")),
            *(aircraft.get("lat"), aircraft.get("lon"), None if on_ground else altitude),
            *(speed, aircraft.get("track"), rate, on_ground),
            *(aircraft.get("squawk"), aircraft.get("category")),
        )


def _flatten_trace(document: dict) -> Rows:
    for point in document["trace"]:
        time_s, on_ground = document["timestamp"] + point[0], point[3] == "ground"
        altitude = None if on_ground or point[6] & _GNSS_ALTITUDE_FLAG else point[3]
        details = get_trace_details(point)
        common = (time_s, time_s, document["icao"], details.get("flight"))
        codes = (details.get("squawk"), details.get("category"))
        yield *common, *point[1:3], altitude, *point[4:6], point[7], on_ground, *codes


def get_trace_details(point: list) -> dict:
    return (point[8] if len(point) > 8 else None) or {}


def _flatten_scat(flight: dict) -> Rows:
    plans = flight.get("fpl", {}).get("fpl_base") or [{}]
    for plot in flight["plots"]:
        position, velocity = plot.get("I062/105") or {}, plot.get("I062/185") or {}
        vx, vy = velocity.get("vx", math.nan), velocity.get("vy", math.nan)
        yield (
            *(plot["time_of_track"] + "Z", str(flight["id"]), plans[0].get("callsign")),
            *(position.get("lat"), position.get("lon")),
            (plot.get("I062/136") or {}).get("measured_flight_level"),
            *(math.hypot(vx, vy), math.degrees(math.atan2(vx, vy)) % 360),
            (plot.get("I062/220") or {}).get("rocd"),
        )


OPENSKY = Feed("OpenSky REST", (*_COMMON_COLUMNS, *_SI_COLUMNS), _flatten_opensky)
AIRCRAFT = Feed("readsb aircraft.json", (*_COMMON_COLUMNS, *_AVIATION_COLUMNS), _flatten_aircraft)
TRACE = Feed("readsb trace", (*_COMMON_COLUMNS, *_AVIATION_COLUMNS), _flatten_trace)
SCAT = Feed("SCAT", (*_SCAT_COLUMNS, "groundspeed_ms", "track", "vertical_rate"), _flatten_scat)
