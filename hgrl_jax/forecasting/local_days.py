"""Relates a time to the same local clock time on earlier days. Needs no JAX."""

import datetime
import importlib.resources
import re
import zoneinfo

import numpy as np

from hgrl_jax import units
from hgrl_jax.forecasting import history

DAY_MIN = 24 * 60
_DAYS_PER_WEEK, _SATURDAY = 7, 5
# The weights of the same weekday, and of a working day for a weekend day or the reverse.
_SAME_WEEKDAY_WEIGHT, _OTHER_KIND_WEIGHT = 3.0, 0.25
_MEMORY_DAYS, _MIN_LIKE_COUNT = 21.0, 3
# A line of zone.tab: the degrees and minutes of a zone's principal city, and the zone's name.
_ZONE_LINE = re.compile(r"^\w\w\t([+-])(\d\d)(\d\d)\d*([+-])(\d{3})(\d\d)\d*\t(\S+)", re.MULTILINE)


def find_time_zone(latitude: float, longitude: float) -> zoneinfo.ZoneInfo:
    """Returns the IANA time zone whose principal city is nearest to `latitude`, `longitude`."""
    text = importlib.resources.read_text("tzdata.zoneinfo", "zone.tab", encoding="utf-8")
    lines = _ZONE_LINE.findall(text)
    cities = [
        [int(f"{line[i]}1") * (int(line[i + 1]) + int(line[i + 2]) / 60) for i in (0, 3)]
        for line in lines
    ]
    positions = np.array([(latitude, longitude), *cities])
    up = history.compute_local_axes(positions[:, 0], positions[:, 1])[0]
    return zoneinfo.ZoneInfo(lines[np.argmax(up[1:] @ up[0])][-1])


def compute_lags_min(minute: int, ages_days: np.ndarray, zone: datetime.tzinfo) -> np.ndarray:
    """Returns the minutes from the same clock time in `zone`, `ages_days` earlier, to `minute`.

    `minute` counts from 1970. A lag spans whole days, except across a daylight saving change.
    """
    local = datetime.datetime.fromtimestamp(minute * units.SECONDS_PER_MINUTE, zone)
    earlier_s = [(local - datetime.timedelta(age)).timestamp() for age in ages_days.tolist()]
    return minute - np.array(earlier_s, np.int64) // units.SECONDS_PER_MINUTE


def weigh_days(weekday: int, ages_days: np.ndarray) -> np.ndarray:
    """Returns the prior weights of the days `ages_days` before a `weekday`, 0 for Monday.

    Recent days weigh most, and so do like weekdays if there are several: a single one is noisy,
    and may be a holiday. No weight is 0.
    """
    weekdays = (weekday - ages_days) % _DAYS_PER_WEEK
    is_like = (weekdays >= _SATURDAY) == (weekday >= _SATURDAY)
    weights = np.where(is_like, 1, _OTHER_KIND_WEIGHT)
    weights[weekdays == weekday] = _SAME_WEEKDAY_WEIGHT
    contrast = np.clip((is_like.sum() - 1) / (_MIN_LIKE_COUNT - 1), 0, 1)
    return weights**contrast * np.exp(-ages_days / _MEMORY_DAYS)
