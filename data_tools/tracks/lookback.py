"""Finds and compares earlier reports in columns that are sorted by aircraft, then time."""

import numpy as np

from data_tools.airspace import geodesy
from hgrl_jax import units

Columns = dict[str, np.ndarray]
Index = np.ndarray | slice

# An airliner in a jet stream exceeds 700 kt over the ground.
TOLERANCE_NM, PLAUSIBLE_SPEED_KT = 1.0, 850.0
TOLERANCE_FT, PLAUSIBLE_RATE_FPM = 400.0, 6_000.0
# WGS84: the length of a degree on the equator, and the squared eccentricity.
_NM_PER_DEG, _ECCENTRICITY2 = 60.107716, 0.00669438


def take_rows(rows: Columns, index: Index) -> Columns:
    """Returns every column of `rows` at `index`."""
    return {name: values[index] for name, values in rows.items()}


def find_earlier_rows(rows: Columns, index: np.ndarray, min_age_s: float) -> np.ndarray:
    """Returns the index of the last of `rows` at least `min_age_s` before each of `index`.

    The result may be another aircraft's row, or -1; the caller must check.
    """
    # Complex numbers sort by their real part, then their imaginary part.
    keys = rows["aircraft"] + 1j * rows["time_s"]
    return np.searchsorted(keys, keys[index] - 1j * min_age_s, side="right") - 1


def find_last_true(mask: np.ndarray, index: np.ndarray) -> np.ndarray:
    """Returns the index of the last true entry of `mask` at or before each of `index`, or -1."""
    true_index = np.append(-1, np.flatnonzero(mask))
    position = np.searchsorted(true_index, index, side="right") - 1
    return true_index[np.maximum(position, 0)]


def flag_unchanged(values: np.ndarray) -> np.ndarray:
    """Flags the entries of `values` that equal their predecessor."""
    is_unchanged = np.zeros(len(values), bool)
    np.equal(values[1:], values[:-1], out=is_unchanged[1:])
    return is_unchanged


def compute_interval_s(rows: Columns, column: str = "position_s") -> np.ndarray:
    """Returns the increase in `column` of `rows` since the aircraft's previous row, or infinity."""
    interval_s = np.empty(len(rows[column]))
    np.subtract(rows[column][1:], rows[column][:-1], out=interval_s[1:])
    interval_s[~flag_unchanged(rows["aircraft"])] = np.inf
    return interval_s


def compute_age_s(rows: Columns, index: Index, past_index: np.ndarray) -> np.ndarray:
    """Returns the seconds from `past_index` to `index`; NaN for -1 or another aircraft's row."""
    is_same_aircraft = (past_index >= 0) & (rows["aircraft"][index] == rows["aircraft"][past_index])
    age_s = rows["position_s"][index] - rows["position_s"][past_index]
    age_s[~is_same_aircraft] = np.nan
    return age_s


def compute_displacement(
    rows: Columns, index: Index, past_index: Index
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns the displacement from `past_index` to `index`: east (NM), north (NM) and up (ft).

    It is a second-order expansion on WGS84, in the tangent plane at `index`, in float32.
    """
    north_deg, east_deg, up_ft = (
        (rows[name][index] - rows[name][past_index]).astype(np.float32)
        for name in ("latitude", "longitude", "altitude")
    )
    east_deg = geodesy.wrap_deg(east_deg)
    past_rad = rows["latitude"][past_index].astype(np.float32) * (np.pi / 180)
    sine = np.sin(past_rad)
    flattening = _ECCENTRICITY2 / 2 * sine * sine
    east_nm = east_deg * np.cos(past_rad) * (1 + flattening) * _NM_PER_DEG
    north_nm = north_deg * (1 - _ECCENTRICITY2 + 3 * flattening) * _NM_PER_DEG
    return east_nm, north_nm - east_nm * east_deg * sine * (np.pi / 360), up_ft


def flag_unreachable(
    rows: Columns, index: np.ndarray, past_index: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Flags lateral and vertical displacements from `past_index` to `index` that are too fast."""
    east_nm, north_nm, up_ft = compute_displacement(rows, index, past_index)
    age_s = np.abs(rows["position_s"][index] - rows["position_s"][past_index])

    def compute_limit(name: str) -> np.ndarray:
        present, past = rows[name][index], rows[name][past_index]
        return 1.5 * np.minimum(abs(present), abs(past))

    speed_kt, rate_fpm = compute_limit("groundspeed"), compute_limit("vertical_rate")
    max_nm = TOLERANCE_NM + age_s * np.fmax(speed_kt, PLAUSIBLE_SPEED_KT) / units.SECONDS_PER_HOUR
    max_ft = TOLERANCE_FT + age_s * np.fmax(rate_fpm, PLAUSIBLE_RATE_FPM) / units.SECONDS_PER_MINUTE
    return east_nm**2 + north_nm**2 > max_nm**2, np.abs(up_ft) > max_ft
