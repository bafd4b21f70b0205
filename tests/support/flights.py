"""States of aircraft that fly straight near the equator."""

import numpy as np
import pandas as pd

from hgrl_jax import columns
from tests.support import routes


def make_states(*aircraft, minutes=range(-8, 1)):
    """Returns a state table; each of `aircraft` is x and y (NM), altitude and track at minute 0."""
    minutes, tables = np.array(minutes), []
    for index, (x_nm, y_nm, altitude_ft, track_deg) in enumerate(aircraft):
        distance_nm, track_rad = routes.SPEED_KT * minutes / 60, np.radians(track_deg)
        table = {
            "time": routes.START + pd.to_timedelta(minutes, unit="min"),
            "flight": f"f{index}",
            "callsign": f"ABC{index}",
            "latitude": (y_nm + distance_nm * np.cos(track_rad)) / routes.NM_PER_DEG,
            "longitude": (x_nm + distance_nm * np.sin(track_rad)) / routes.NM_PER_DEG,
            "altitude_ft": float(altitude_ft),
            "groundspeed_kt": routes.SPEED_KT,
            "track_deg": float(track_deg),
        }
        zeros = dict.fromkeys(("vertical_rate_fpm", *columns.CHANGES), 0.0)
        tables.append(pd.DataFrame(table | zeros))
    return pd.concat(tables, ignore_index=True)


def find_rows(history, states):
    """Returns the row in `history` of each aircraft of `states` at minute 0, in their order."""
    present = states[states["time"] == routes.START]
    keys = [type(history).from_table(present.iloc[[i]]).keys[0] for i in range(len(present))]
    return np.searchsorted(history.keys, keys)
