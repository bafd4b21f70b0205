"""Rounds array sizes to a few buckets, so that compiled programs are reused."""

import math

import numpy as np
from numpy.typing import ArrayLike


def round_up_to_power_of_two(count: ArrayLike) -> np.ndarray:
    """Returns the smallest of 1, 2, 4, 8... that is at least each `count`."""
    exponent = np.log2(np.maximum(count, 1))
    return 2 ** np.ceil(exponent).astype(int)


def round_up_size(count: ArrayLike) -> np.ndarray:
    """Returns the smallest of 1, 2, 3, 4, 6, 8, 12, 16... that is at least each `count`."""
    power = round_up_to_power_of_two(count)
    return np.where(3 * power >= 4 * np.maximum(count, 1), 3 * power // 4, power)


def round_up_to_step(count: int, step: int) -> int:
    """Rounds `count` up to a positive multiple of `step`, with four sizes per doubling."""
    step *= int(round_up_to_power_of_two(count / (8 * step)))
    return step * max(math.ceil(count / step), 1)
