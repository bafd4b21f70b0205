"""Estimates the wind and nominal airspeeds from the ground velocities of a recording.

Similar aircraft at one level have similar airspeeds in every direction. So the wind is the
vector that, subtracted from their ground velocities, makes their speeds most nearly equal.
"""

from typing import NamedTuple

import numpy as np
from scipy import ndimage

from hgrl_jax import units

# Airspeeds are compared within levels of this height.
_LEVEL_FT = 1_000
# The wind is a sum of fields that are constant in boxes of these degrees north and east, feet
# and hours. A box with too few directions keeps the wind of the coarser boxes.
_WIND_BOXES = ((180, 360, 10_000, 24), (10, 10, 6_000, 12), (4, 4, 6_000, 6), (2, 2, 6_000, 3))
# The ridge penalty of a box, in samples; one flight takes about this many to cross a small box.
_RIDGE_SAMPLES = 20.0
# The scale of the Cauchy loss, which discounts aircraft that are much slower than the others.
_RESIDUAL_SCALE_KT = 30.0
_ITERATION_COUNT = 5


class Velocities(NamedTuple):
    """`[R]` states of flights, a minute apart."""

    flight: np.ndarray  # non-negative integers
    aircraft_type: np.ndarray  # non-negative integers, or -1 if unknown
    time_s: np.ndarray
    latitude: np.ndarray
    longitude: np.ndarray
    altitude_ft: np.ndarray
    groundspeed_kt: np.ndarray
    track_deg: np.ndarray


def estimate_nominal_kt(states: Velocities) -> np.ndarray:
    """Returns `[R]` the median airspeed of the aircraft type of each of `states` at its level.

    A flight of unknown type is a type of its own.
    """
    if not len(states.flight):
        return np.zeros(0)
    kind = np.where(states.aircraft_type >= 0, states.aircraft_type, -1 - states.flight)
    group = _number_groups(kind, np.round(states.altitude_ft / _LEVEL_FT))
    medians_kt = ndimage.median(estimate_airspeed_kt(states), group, np.arange(group.max() + 1))
    return np.asarray(medians_kt)[group]


def estimate_airspeed_kt(states: Velocities) -> np.ndarray:
    """Returns `[R]` the speed of `states` after subtracting the fitted wind.

    Each iteration takes one reweighted Gauss-Newton step for each field of `_WIND_BOXES`.
    """
    track_rad = np.radians(states.track_deg)
    air_kt = np.stack([np.sin(track_rad), np.cos(track_rad)]) * states.groundspeed_kt
    peers = _number_groups(states.aircraft_type, np.round(states.altitude_ft / _LEVEL_FT))
    hours = states.time_s / units.SECONDS_PER_HOUR
    position = (states.latitude + 90, states.longitude % 360, states.altitude_ft, hours)
    boxes = [
        _number_groups(*(np.floor(axis / size) for axis, size in zip(position, sizes, strict=True)))
        for sizes in _WIND_BOXES
    ]
    winds_kt = [np.zeros((2, box.max() + 1)) for box in boxes]
    weight = np.ones(len(peers))
    for _ in range(_ITERATION_COUNT):
        for box, wind_kt in zip(boxes, winds_kt, strict=True):
            speed_kt = np.sqrt(air_kt[0] ** 2 + air_kt[1] ** 2)
            mean_kt = np.bincount(peers, weight * speed_kt) / np.bincount(peers, weight)
            residual_kt = speed_kt - mean_kt[peers]
            heading = air_kt / np.maximum(speed_kt, 1)
            step_kt = _solve_wind_step(box, heading, residual_kt, weight, wind_kt)
            wind_kt += step_kt
            air_kt -= step_kt.take(box, axis=1)
        weight = 1 / (1 + (residual_kt / _RESIDUAL_SCALE_KT) ** 2)
    return np.hypot(*air_kt)


def _solve_wind_step(
    box: np.ndarray,
    heading: np.ndarray,
    residual_kt: np.ndarray,
    weight: np.ndarray,
    wind_kt: np.ndarray,
) -> np.ndarray:
    """Returns `[2, B]` the change of `wind_kt` in each `box` that best explains `residual_kt`."""
    (x, y), (weighted_x, weighted_y) = heading, heading * weight
    xx = np.bincount(box, weighted_x * x) + _RIDGE_SAMPLES
    yy = np.bincount(box, weighted_y * y) + _RIDGE_SAMPLES
    xy = np.bincount(box, weighted_x * y)
    east = np.bincount(box, weighted_x * residual_kt) - _RIDGE_SAMPLES * wind_kt[0]
    north = np.bincount(box, weighted_y * residual_kt) - _RIDGE_SAMPLES * wind_kt[1]
    return np.stack([yy * east - xy * north, xx * north - xy * east]) / (xx * yy - xy**2)


def _number_groups(*keys: np.ndarray) -> np.ndarray:
    """Returns consecutive numbers for the distinct combinations of the integer-valued `keys`."""
    combined = np.zeros(len(keys[0]), np.int64)
    for key in keys:
        offset = (key - key.min()).astype(np.int64)
        combined = combined * (offset.max() + 1) + offset
    return np.unique(combined, return_inverse=True)[1]
