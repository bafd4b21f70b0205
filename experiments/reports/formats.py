"""Formats the loads, periods and causes that several pages show."""

import time
from typing import Any

import numpy as np
import pandas as pd

from hgrl_jax import levels


def to_hundredths(load: Any) -> Any:
    """Returns 100 times `load`, rounded down so that a load below 1 never reads as 1.00."""
    return np.floor(100 * (load + levels.LOAD_TOLERANCE))


def format_load(load: Any) -> str:
    """Returns `load` with two decimals, rounded down, or a dash if it is unknown."""
    return "\N{EN DASH}" if pd.isna(load) else f"{to_hundredths(load) / 100:.2f}"


def format_period(first_s: int, last_s: int) -> str:
    """Returns the UTC period between two Unix times, with the date of `last_s` if it differs."""
    first, last = (time.strftime("%Y-%m-%d %H:%M", time.gmtime(s)) for s in (first_s, last_s))
    return f"{first} to {last.removeprefix(first[:11])}"


def format_causes(causes: Any) -> str:
    """Returns the distinct causes in `causes`, values of the column `overload`, as words."""
    names = dict.fromkeys(name for text in causes for name in text.split("+") if name)
    return ", ".join(names).replace("_", " ")
