"""Conversions between the units of aviation and SI, and the radius of the Earth. Needs no JAX."""

METERS_PER_FT = 0.3048
METRES_PER_NM = 1852.0
FT_PER_NM = METRES_PER_NM / METERS_PER_FT
FT_PER_FLIGHT_LEVEL = 100.0
SECONDS_PER_MINUTE = 60
SECONDS_PER_HOUR = 3600
SECONDS_PER_DAY = 86400

# The mean radius, 6,371 km.
EARTH_RADIUS_NM = 3440.065
