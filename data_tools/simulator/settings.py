"""Simulation settings. Imports no pandas, so that flags and configs can import it."""

import dataclasses

import numpy as np

from hgrl_jax import errors, units

KINDS = ("approach", "enroute")
FIRST_MIDNIGHT_S = 1_578_268_800  # 2020-01-06 UTC, in seconds since 1970
MAX_HOURS = 18
MAX_SECTORS = 24
MAX_SECTOR_DAYS = 100


@dataclasses.dataclass(frozen=True)
class Simulation:
    """The size and seed of a simulated recording.

    Attributes:
        kind: "approach" or "enroute".
        days: The number of days from 2020-01-06. The recording is continuous: the nights
            between them have light traffic, which `covers` excludes.
        hours: The working hours of each day: from 09:00 UTC, or so as to end at
            22:00 if there are more than 13.
        sectors: The number of sectors, each with a different layout.
        seed: The random seed of the layouts and the traffic.
        controller: If false, flights follow their plans without sequencing or separation.
    """

    kind: str = "enroute"
    days: int = 1
    hours: int = 11
    sectors: int = 1
    seed: int = 0
    controller: bool = True

    def __post_init__(self) -> None:
        if self.kind not in KINDS:
            raise errors.InputError(f"kind is {self.kind!r}; use 'approach' or 'enroute'.")
        for name, minimum, maximum in (
            ("days", 1, MAX_SECTOR_DAYS),
            ("hours", 1, MAX_HOURS),
            ("sectors", 1, MAX_SECTORS),
            ("seed", 0, 2**32 - 1),
        ):
            value = getattr(self, name)
            if not isinstance(value, int | np.integer) or not minimum <= value <= maximum:
                raise errors.InputError(
                    f"{name} is {value!r}; use an integer from {minimum} to {maximum}."
                )
        if self.days * self.sectors > MAX_SECTOR_DAYS:
            raise errors.InputError(
                f"days={self.days} times sectors={self.sectors} exceeds {MAX_SECTOR_DAYS}; "
                "reduce days or sectors."
            )

    @property
    def working_s(self) -> tuple[int, int]:
        """The start and end of each day's working hours, in seconds after midnight."""
        start_s = min(9, 22 - self.hours) * units.SECONDS_PER_HOUR
        return start_s, start_s + self.hours * units.SECONDS_PER_HOUR

    def covers(self, time_s: np.ndarray) -> np.ndarray:
        """Returns a mask of the `time_s` values (epoch seconds) that lie in the working hours."""
        day, time_of_day_s = np.divmod(time_s - FIRST_MIDNIGHT_S, units.SECONDS_PER_DAY)
        start_s, end_s = self.working_s
        return (day >= 0) & (day < self.days) & (time_of_day_s >= start_s) & (time_of_day_s < end_s)
