"""The horizons that the forecaster predicts. Needs no JAX."""

from collections.abc import Sequence

import numpy as np

from hgrl_jax import errors

# The longest horizon of an aircraft, and that of a sector.
MAX_HORIZON_MIN, MAX_FORECAST_MIN = 30, 360
DEFAULT_HORIZONS_MIN = (2, 5, 15, 30)
DEFAULT_PATH_MIN = 15


def check_horizons(horizons_min: Sequence[object], max_min: int = MAX_HORIZON_MIN) -> None:
    """Raises `InputError` unless `horizons_min` are whole minutes up to `max_min`."""
    if not len(horizons_min) or any(h not in range(1, max_min + 1) for h in horizons_min):
        raise errors.InputError(
            f"horizons is {','.join(map(str, horizons_min))!r}; use whole minutes from 1 to "
            f"{max_min}, such as 2,5,15,30."
        )


def parse_horizons(values: Sequence[int] | int | str) -> list[int]:
    """Returns the distinct minutes in `values`, numbers or comma-separated text, ascending."""
    items = values.split(",") if isinstance(values, str) else np.ravel(values).tolist()
    numbers = [int(v) if isinstance(v, str) and v.strip().isdecimal() else v for v in items]
    check_horizons(numbers, MAX_FORECAST_MIN)
    return sorted(set(map(int, numbers)))
