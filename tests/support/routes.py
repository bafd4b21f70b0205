"""A synthetic route with a turn, whose future only precedents reveal."""

import numpy as np
import pandas as pd

from hgrl_jax import columns

START = pd.Timestamp("2024-03-14T10:00:00Z")
START_MINUTE = int(START.timestamp()) // 60
# One degree of a great circle is 60.04 NM on the forecaster's sphere.
NM_PER_DEG, SPEED_KT, TURN_MIN, DURATION_MIN = 60.0405, 450.0, 20, 40
STEP_DEG = SPEED_KT / 60 / NM_PER_DEG


def make_route_states(departures_min, longitude=0.0):
    """Returns states of flights that go east on the equator, and turn north at `longitude`."""
    age = np.arange(DURATION_MIN + 1)
    tables = [
        pd.DataFrame(
            {
                "time": START + pd.to_timedelta(departure + age, unit="min"),
                "flight": f"f{departure}",
                "callsign": f"ABC{departure}",
                "latitude": STEP_DEG * np.maximum(age - TURN_MIN, 0),
                "longitude": (longitude + STEP_DEG * np.minimum(age - TURN_MIN, 0) + 180) % 360
                - 180,
                "altitude_ft": 35_000.0,
                "groundspeed_kt": SPEED_KT,
                "track_deg": np.where(age > TURN_MIN, 0.0, 90.0),
                "vertical_rate_fpm": 0.0,
                **dict.fromkeys(columns.CHANGES, 0.0),
            }
        )
        for departure in departures_min
    ]
    return pd.concat(tables, ignore_index=True)


def find_row(history, departure_min, age_min):
    """Returns the row in `history` of the flight of `departure_min`, `age_min` later."""
    flights = make_route_states([departure_min]).iloc[[age_min]]
    return int(np.searchsorted(history.keys, type(history).from_table(flights).keys[0]))
