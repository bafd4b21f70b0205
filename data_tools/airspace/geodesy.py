"""Positions and directions on the WGS84 ellipsoid."""

from collections.abc import Callable

import numpy as np
import pyproj

from hgrl_jax import units

_ELLIPSOID = pyproj.Geod(ellps="WGS84")


def wrap_deg(angle_deg: np.ndarray) -> np.ndarray:
    """Returns `angle_deg` wrapped to [-180, 180]. Values in that range are unchanged."""
    return angle_deg - 360 * np.round(angle_deg / 360)


def solve_direct(
    latitude: np.ndarray | float,
    longitude: np.ndarray | float,
    track_deg: np.ndarray,
    distance_nm: np.ndarray | float,
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the latitude and longitude after `distance_nm` from initial `track_deg`."""
    start = np.broadcast_arrays(longitude, latitude, track_deg, distance_nm * units.METRES_PER_NM)
    end = _call_pyproj(_ELLIPSOID.fwd, start)
    return end[1], end[0]


def solve_inverse(
    from_latitude: np.ndarray | float,
    from_longitude: np.ndarray | float,
    latitude: np.ndarray,
    longitude: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns the initial and final track (degrees) and length (NM) between two points."""
    endpoints = np.broadcast_arrays(from_longitude, from_latitude, longitude, latitude)
    initial_deg, reverse_deg, distance_m = _call_pyproj(_ELLIPSOID.inv, endpoints)
    return initial_deg, (reverse_deg + 180) % 360, distance_m / units.METRES_PER_NM


def _call_pyproj(method: Callable, arrays: tuple[np.ndarray, ...]) -> list[np.ndarray]:
    # pyproj treats an array of size 1 as a scalar.
    arguments = [array.tolist() if array.size == 1 else array for array in arrays]
    return [np.asarray(result, float) for result in method(*arguments)]
