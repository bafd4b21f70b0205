"""Synthetic snapshot tables, built directly without tracks."""

import numpy as np

from hgrl_jax import columns, minutes

_DEFAULTS = {
    "sector": "a",
    "has_data": True,
    "simulated": True,
    "floor_ft": 0,
    "volume_nm2_ft": 6e8,
    "ceiling_ft": 60_000,
    "separation_nm": 5,
    "separation_ft": 1000,
    "inside": True,
    "inside_ahead": True,
    "callsign": "",
} | dict.fromkeys(columns.INSTRUCTIONS, np.nan)
EMPTY_ROW = {"flight": ""} | dict.fromkeys(columns.STATE, np.nan)


def from_rows(*rows):
    """Returns minutes from dicts with a `minute`, a `flight` and any other columns."""
    names = (*columns.MINUTE[1:], *columns.SECTOR, *columns.AIRCRAFT)
    table = {n: [(_DEFAULTS | row).get(n, 0) for row in rows] for n in names}
    table["time"] = np.array([row["minute"] for row in rows], "datetime64[m]")
    return minutes.Minutes.from_table(table)


def from_counts(counts, seed=0):
    """Returns a minute of dense random traffic for each of `counts`."""
    rng = np.random.default_rng(seed)
    low, high = [-20, -20, 33e3, -450, -450, -900], [20, 20, 37e3, 450, 450, 900]
    rows = []
    for minute, count in enumerate(counts):
        for flight, state in enumerate(rng.uniform(low, high, (count, 6))):
            state_columns = dict(zip(columns.STATE, state, strict=True))
            rows.append({"minute": minute, "flight": str(flight)} | state_columns)
        if not count:
            rows.append({"minute": minute} | EMPTY_ROW)
    return from_rows(*rows)
