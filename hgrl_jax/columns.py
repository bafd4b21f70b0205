"""The columns of the snapshot table, the interface between `data_tools` and the library.

The table has a row per aircraft per sector-minute, sorted by time, then sector. A
minute with no aircraft keeps one row whose `flight` is empty, whose `inside` is
false and whose aircraft columns are null. Needs no JAX.
"""

import re

# The proxy label is dynamic density this long after the snapshot.
HORIZON_S = 120
# An aircraft outside the sector is inbound if `entry_s` is below this.
INBOUND_S = 300

# Constant across the rows of a sector-minute.
MINUTE = (
    "time",  # hh:mm:00 UTC
    "sector",
    "has_data",  # the recording observes the sector; see `data_tools.snapshots.coverage`
    "simulated",
)
# Also constant: the flights that entered in the minute; see `data_tools.snapshots.crossings`.
ENTRIES = "entries"
# Null unless the sector declares them. Tables of versions 0.1 and 0.2 lack these and `ENTRIES`.
LIMITS = ("peak_occupancy", "sustained_occupancy", "sustained_minutes", "hourly_capacity")
SECTOR = (
    "floor_ft",
    "ceiling_ft",
    "volume_nm2_ft",
    "reference_density",  # null unless the sector declares it
    "separation_nm",
    "separation_ft",
)

IDENTITY = ("flight", "callsign")
MEMBERSHIP = (
    "inside",
    "entered",  # inside now, and not at the flight's previous state
    "inside_ahead",  # inside after HORIZON_S along its velocity and vertical rate
)
POSITION = ("latitude", "longitude")
# In the sector's plane; in the order of the fields of `Aircraft`.
STATE = ("x_nm", "y_nm", "altitude_ft", "vx_kt", "vy_kt", "vertical_rate_fpm")
MOTION = ("groundspeed_kt", "track_deg")  # the track is from true north
# Signed (right, faster and up are positive), since the flight's state two minutes
# ago, else one minute ago, inside the sector or not. Null if neither exists.
CHANGES = ("track_change_deg", "speed_change_kt", "altitude_change_ft")
# The same since one minute ago.
RECENT_CHANGES = tuple(f"recent_{name}" for name in CHANGES)
BOUNDARY = (
    "boundary_nm",  # horizontal distance to the outline; negative outside it
    # Along the current velocity and vertical rate; null if not within 20 minutes.
    "entry_s",  # 0 for an aircraft inside
    "exit_s",  # the first exit after that entry
)
# The signed change that the latest instruction of each kind in (time - 60 s, time]
# requests, from the current state. 0 with no instruction; null with no log.
INSTRUCTIONS = ("instructed_height_ft", "instructed_speed_kt", "instructed_turn_deg")
# Present only on request: STATE averaged over (time - 60 s, time].
MEANS = tuple(f"mean_{name}" for name in STATE)

# The two-minute forecast, which `experiments.load.forecast_columns` adds for a model that reads
# it. These are constant within a sector-minute, and no file stores them.
FORECASTS = (
    *("forecast_dynamic_density", "forecast_aircraft"),
    *("forecast_load", "forecast_load_variance", "forecast_overload_probability"),
)
# For each aircraft, the forecast probability that it is inside and meets each condition of
# `density.WEIGHTS`.
EXPECTED_TERMS = (
    *("expected_inside", "expected_track_change", "expected_speed_change"),
    *("expected_altitude_change", "expected_nearest_0_5_nm", "expected_nearest_5_10_nm"),
    *("expected_conflict_0_25_nm", "expected_conflict_25_40_nm", "expected_conflict_40_70_nm"),
)

AIRCRAFT = (
    *IDENTITY,
    *MEMBERSHIP,
    *POSITION,
    *STATE,
    *MOTION,
    *CHANGES,
    *RECENT_CHANGES,
    *BOUNDARY,
    *INSTRUCTIONS,
)
# A later flight of an address or a callsign. Its number depends on when the recording started.
NUMBERED_FLIGHT = re.compile(r"(~?[0-9a-f]{6}|[A-Z]{3}\d[A-Z\d]{0,3})#(\d+)")
