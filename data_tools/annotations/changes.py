"""The change that an instruction asks for, given the state of its aircraft.

`issued` has the fields of `phraseology.Instruction`, and `state` the matching rows of the
snapshot table. A simulator has no wind and no compass, so in simulated traffic a plain
target is a ground speed or a true track.
"""

import functools

import numpy as np
import pandas as pd
import pygeomag

from data_tools.airspace import geodesy

# A turn "left" to a heading just to the right is wind drift, not a full circle.
_MAX_DRIFT_DEG = 30
# The years that the World Magnetic Models of pygeomag cover.
_FIRST_YEAR, _LAST_YEAR = 2010, 2029
# Outside polar regions, the variation changes by under half a degree across a cell.
_CELLS_PER_DEG = 2


def compute_climb_ft(issued: pd.DataFrame, state: pd.DataFrame) -> np.ndarray:
    """Returns the `issued` altitudes minus those of `state`."""
    return issued["value"].to_numpy() - state["altitude_ft"].to_numpy()


def compute_turn_deg(issued: pd.DataFrame, state: pd.DataFrame) -> np.ndarray:
    """Returns the turns, positive right, from the tracks of `state` to the `issued` headings."""
    true_deg = issued["value"].to_numpy(copy=True)
    is_magnetic = (issued["form"] == "target").to_numpy() & ~state["simulated"].to_numpy(bool)
    true_deg[is_magnetic] += _compute_variation_deg(state[is_magnetic])
    shortest = geodesy.wrap_deg(true_deg - state["track_deg"].to_numpy())
    direction = issued["direction"].to_numpy()
    return shortest + 360 * direction * (shortest * direction < -_MAX_DRIFT_DEG)


def compute_speed_change_kt(issued: pd.DataFrame, state: pd.DataFrame) -> np.ndarray:
    """Returns the `issued` speeds, as true airspeeds, minus the ground speeds of `state`."""
    value, form, direction = (issued[n].to_numpy() for n in ("value", "form", "direction"))
    current_kt = state["groundspeed_kt"].to_numpy()
    sound_kt, pressure = _compute_isa(state["altitude_ft"].to_numpy())
    # Calibrated airspeed to Mach number, through the impact pressure.
    impact = (1 + 0.2 * (value / _compute_isa(np.zeros(1))[0]) ** 2) ** 3.5 - 1
    mach = np.sqrt(5 * ((impact / pressure + 1) ** (1 / 3.5) - 1))
    is_ground_speed = (form == "ground") | ((form == "target") & state["simulated"].to_numpy(bool))
    is_mach = np.isin(form, ("mach", "minimum_mach", "maximum_mach"))
    target_kt = np.select([is_mach, is_ground_speed], [value * sound_kt, value], mach * sound_kt)
    change_kt = target_kt - current_kt
    is_met = np.isin(form, ("minimum", "minimum_mach")) & (change_kt < 0)
    is_met |= np.isin(form, ("maximum", "maximum_mach")) & (change_kt > 0)
    # The wind is unknown, so an explicit `direction` determines the sign.
    return np.select([direction != 0, is_met], [direction * np.abs(change_kt), 0.0], change_kt)


def _compute_isa(altitude_ft: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the ISA speed of sound (kt) and pressure ratio at `altitude_ft`."""
    above_ft = np.maximum(altitude_ft - 36_089, 0)
    temperature = 1 - 6.87559e-6 * (altitude_ft - above_ft)
    pressure = temperature**5.25588 * np.exp(-above_ft / 20_806)
    return 661.479 * np.sqrt(temperature), pressure


def _compute_variation_deg(state: pd.DataFrame) -> list[float]:
    """Returns the magnetic variation, positive east, at the position and year of `state`."""
    cells = (state[["latitude", "longitude"]] * _CELLS_PER_DEG).round() / _CELLS_PER_DEG
    years = state["time"].dt.year.clip(_FIRST_YEAR, _LAST_YEAR)
    return list(map(_evaluate_model, cells["latitude"], cells["longitude"], years, strict=True))


@functools.lru_cache(2**16)
def _evaluate_model(latitude: float, longitude: float, year: int) -> float:
    return _load_model(year).calculate(latitude, longitude, alt=0, time=year + 0.5).d


@functools.cache
def _load_model(year: int) -> pygeomag.GeoMag:
    return pygeomag.GeoMag(base_year=year)
