"""A row of three sectors with random crossing traffic, which is busy in the middle half hour."""

import functools

import numpy as np
import pandas as pd

from data_tools.config import DataConfig
from experiments.load import planner
from experiments.load.settings import PlanSettings
from tests.support import traffic

SECTORS = ";".join(
    f"{name}=box:{west},-1,{west + 1},1,FL245,FL660" for west, name in enumerate("ABC", -1)
)


@functools.cache
def make_tracks():
    """Returns 100 minutes of traffic. Flights from minutes 32 to 48 are 10 times denser."""
    random = np.random.default_rng(0)
    starts_min = [*range(0, 96, 3), *random.uniform(32, 48, 48)]
    # Flights start and end outside the sectors, as any other would look like an outage.
    flights = [
        traffic.make_flight(
            f"{0x400000 + index:x}",
            range(int(start_min) * 60, min(int(start_min) + 20, 100) * 60, 20),
            latitude=1.05 if index % 2 else -1.05,
            longitude=random.uniform(-0.8, 1.8),
            altitude=random.choice([35_000, 36_000, 37_000]),
            track=180 * (index % 2) + random.uniform(-20, 20),
            rate=random.choice([0, 0, -500]),
        )
        for index, start_min in enumerate(starts_min)
    ]
    # A sector is unobserved until its first report.
    first_flights = [
        traffic.make_flight(f"50000{n}", range(0, 600, 20), longitude=n - 0.9, track=0)
        for n in range(3)
    ]
    return traffic.concat_tracks(*flights, *first_flights)


def make_plan(tracks=None, sectors=SECTORS, data_options=None, **settings):
    """Returns the plan of `tracks`, by default `make_tracks()`."""
    config = DataConfig(sectors=sectors, **(data_options or {}))
    tracks = make_tracks() if tracks is None else tracks
    plan = planner.make_plan(config, PlanSettings(**settings), tracks)
    assert len(plan.scheme.rows)
    return plan


def get_open_sectors(rows, minute):
    """Returns the names of the sectors that are open `minute` minutes after `traffic.T0`."""
    time = traffic.T0 + pd.Timedelta(minutes=minute)
    return rows["sector"][(rows["start"] <= time) & (time < rows["end"])].tolist()


def write_sectors(directory, names="ABC", **properties):
    """Writes `SECTORS` with `names` and `properties` to `directory`, and returns the path."""
    features = [
        traffic.make_feature(
            west, -1, west + 1, 1, name=name, floor_fl=245, ceiling_fl=660, **properties
        )
        for west, name in enumerate(names, -1)
    ]
    return traffic.write_geojson(directory, *features)
