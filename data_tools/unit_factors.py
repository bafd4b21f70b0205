"""Conversion factors from input units to the internal unit, which is each table's first key."""

from hgrl_jax import units

FT = {"ft": 1.0, "m": 1 / units.METERS_PER_FT, "fl": units.FT_PER_FLIGHT_LEVEL}
NM = {"nm": 1.0, "m": 1 / units.METRES_PER_NM, "km": 1000 / units.METRES_PER_NM}
KT = {
    "kt": 1.0,
    "m/s": units.SECONDS_PER_HOUR / units.METRES_PER_NM,
    "km/h": NM["km"],
    "mph": 5280 / units.FT_PER_NM,
}
FPM = {
    "ft/min": 1.0,
    "m/s": FT["m"] * units.SECONDS_PER_MINUTE,
    "ft/s": units.SECONDS_PER_MINUTE,
}
