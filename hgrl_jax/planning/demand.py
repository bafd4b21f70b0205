"""The uncertainty of a day's demand: which flights fly, when, and how high the load is."""

import numpy as np

from hgrl_jax.load import overload

# A copy is this many minutes from its original, so that the two are not in conflict throughout.
_MIN_COPY_SHIFT_MIN, _MAX_COPY_SHIFT_MIN = 3, 30
_GOLDEN_RATIO = (1 + 5**0.5) / 2


def draw_flights(
    minutes: np.ndarray,
    spans: np.ndarray,
    growth: float,
    jitter_min: float,
    random: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray]:
    """Returns `[K]` indices of `F` flights, about `growth` times each, and their shifts in minutes.

    The flights that are copied or removed are spread evenly over time. With equal states of
    `random`, a higher `growth` draws the same flights with the same shifts, and more.

    Args:
        minutes: `[F]` the middle minute of each flight.
        spans: `[2, F]` the first and last minute of the continuous recording that holds it. A
            shift is reflected there, so that the ends of a recording keep their traffic.
        growth: the ratio of `K` to `F`.
        jitter_min: the standard deviation of a normal shift of every flight.
        random: the source of the draws.
    """
    flight_count = len(minutes)
    rank = np.argsort(np.argsort(minutes, kind="stable"))
    thresholds = (rank * _GOLDEN_RATIO + random.random()) % 1
    indices, shifts = [], []
    for copy in range(int(np.ceil(growth))):
        shift = random.normal(0, jitter_min, flight_count)
        if copy:
            sign = random.choice([-1, 1], flight_count)
            shift += sign * random.uniform(_MIN_COPY_SHIFT_MIN, _MAX_COPY_SHIFT_MIN, flight_count)
        shift = _reflect_minutes(minutes + np.round(shift).astype(int), spans) - minutes
        if copy:
            shift[np.abs(shift) < _MIN_COPY_SHIFT_MIN] = _MIN_COPY_SHIFT_MIN
        indices.append(np.flatnonzero(copy + thresholds < growth))
        shifts.append(shift[indices[-1]])
    return np.concatenate(indices), np.concatenate(shifts)


def compute_risk(measures: np.ndarray, limits: overload.Limits, error_scale: float) -> np.ndarray:
    """Returns `[..., G]` the probability of `overload.flag_overload` for uncertain `measures`.

    The `[..., G, MEASURES]` `measures` share a factor whose logarithm is logistic, with the scale
    `error_scale`. For the highest ratio `r` of a measure to its threshold in `limits`, the result
    is `1 / (1 + r ** (-1 / error_scale))`. It is 0 where every ratio is NaN.
    """
    ratio, thresholds = np.zeros(measures.shape[:-1], "f"), limits.thresholds
    for measure in np.flatnonzero(np.isfinite(thresholds).any(axis=0)):
        measure_ratio = measures[..., measure] / thresholds[:, measure]
        np.fmax(ratio, measure_ratio, out=ratio)
    with np.errstate(divide="ignore", over="ignore"):
        return 1 / (1 + ratio ** np.float32(-1 / error_scale))


def _reflect_minutes(minutes: np.ndarray, spans: np.ndarray) -> np.ndarray:
    """Returns `[F]` `minutes` mirrored into the inclusive `[2, F]` `spans`."""
    first, last = spans
    period = 2 * (last - first + 1)
    offset = (minutes - first) % period
    return first + np.minimum(offset, period - 1 - offset)
