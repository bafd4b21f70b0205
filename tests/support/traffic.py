"""Small synthetic recordings whose snapshots can be computed by hand."""

import json

import numpy as np
import pandas as pd

from data_tools import pipeline
from data_tools.config import DataConfig
from data_tools.readers import formats
from data_tools.receipt import Receipt

T0 = pd.Timestamp("2024-03-14T10:00:00Z")
T0_S = int(T0.timestamp())
BOX = "box:-2,-2,2,2,0,FL660"
# The WGS84 ellipsoid at the equator.
NM_PER_DEG_EAST, NM_PER_DEG_NORTH = 60.1077, 59.7054


def make_flight(
    address="3944e1",
    seconds=range(0, 181, 10),
    *,
    latitude=0.0,
    longitude=0.0,
    altitude=35_000.0,
    speed=450.0,
    track=90.0,
    rate=0.0,
    **columns,
):
    """Returns a straight flight near the equator, reported at `seconds`, from an initial state."""
    seconds = np.asarray(seconds, float)
    elapsed_s = seconds - seconds[0]
    north, east = np.cos(np.radians(track)), np.sin(np.radians(track))
    return pd.DataFrame(
        {
            "timestamp": T0 + pd.to_timedelta(seconds, unit="s"),
            "icao24": address,
            "callsign": f"T{address.upper()}",
            "latitude": latitude + north * speed * elapsed_s / 3600 / NM_PER_DEG_NORTH,
            "longitude": longitude + east * speed * elapsed_s / 3600 / NM_PER_DEG_EAST,
            "altitude": altitude + rate * elapsed_s / 60,
            "groundspeed": speed,
            "track": track,
            "vertical_rate": rate,
        }
    ).assign(**columns)


def concat_tracks(*flights):
    """Returns `flights` as one recording, sorted by time."""
    tracks = pd.concat(flights).sort_values("timestamp", kind="stable")
    return tracks.reset_index(drop=True)


def build_reports(tracks):
    """Returns the DataFrame `tracks` with the standard columns and units of reports."""
    return formats.ReportBuilder(DataConfig(), Receipt()).build_reports(tracks)


def run_pipeline(tracks, sectors=BOX, **settings):
    """Returns the snapshot table and receipt of `tracks`, a DataFrame or a path."""
    if isinstance(tracks, pd.DataFrame):
        return pipeline.snapshot_table(DataConfig("", str(sectors), **settings), tracks)
    return pipeline.snapshot_table(DataConfig(str(tracks), str(sectors), **settings))


def build_table(tracks, sectors=BOX, **settings):
    """Returns the snapshot table of `run_pipeline`."""
    return run_pipeline(tracks, sectors, **settings)[0]


def select_minute(snapshots, minute):
    """Returns the aircraft rows of `snapshots` at `minute` minutes after `T0`."""
    is_at_minute = snapshots["time"] == T0 + pd.Timedelta(minutes=minute)
    return snapshots[is_at_minute & snapshots["flight"].notna()]


def get_flight_minutes(snapshots, name):
    """Returns the minutes after `T0` at which flight `name` has a row in `snapshots`."""
    times = snapshots["time"][snapshots["flight"] == name]
    return ((times - T0).dt.total_seconds() // 60).tolist()


def write_file(directory, name, content):
    """Writes `content` (as JSON unless a string) to `directory / name`; returns the path string."""
    text = content if isinstance(content, str) else json.dumps(content)
    (directory / name).write_text(text, encoding="utf-8", newline="")
    return str(directory / name)


def make_feature(west, south, east, north, **properties):
    """Returns a box as a GeoJSON feature."""
    ring = [[west, south], [east, south], [east, north], [west, north], [west, south]]
    geometry = {"type": "Polygon", "coordinates": [ring]}
    return {"type": "Feature", "properties": properties, "geometry": geometry}


def write_geojson(directory, *features):
    """Writes `features` to a file in `directory` and returns the path string."""
    collection = {"type": "FeatureCollection", "features": features}
    return write_file(directory, "sectors.geojson", collection)
