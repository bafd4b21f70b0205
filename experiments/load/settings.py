"""The options of the load commands, validated without importing JAX or pandas."""

import dataclasses
import datetime
import numbers
import os
from typing import Any

from hgrl_jax import errors
from hgrl_jax.forecasting import horizons, weights
from hgrl_jax.planning import objectives

OVERLOAD = "load,limits"
_MAX_PERIOD_MIN = 24 * 60
_MIN_GROWTH, _MAX_GROWTH = 0.1, 3


def parse_criteria(overload: str) -> list[str]:
    """Returns the criteria in `overload`, a value of `--overload`."""
    criteria = [item.strip().lower() for item in str(overload).split(",")]
    if not set(criteria) <= set(OVERLOAD.split(",")):
        raise errors.InputError(f"overload is {overload!r}; use load, limits or {OVERLOAD}.")
    return criteria


def _is_set(source: object) -> bool:
    """Returns whether `source` is a table or a path that is not empty."""
    return not isinstance(source, str) or bool(source)


@dataclasses.dataclass(frozen=True)
class PlanSettings(objectives.Objective):
    """The objective of an opening scheme, its candidates and its timing.

    Attributes:
        groups: the candidate merged sectors, such as `A+B,C*`; empty for connected groups.
        period_min: a configuration changes only at multiples of this many minutes.
        horizon_min: how long before it applies a configuration is decided; 0 for hindsight.
        model: the path of the forecaster's weights, or `pretrained`.
        history: the path or DataFrame of the forecaster's earlier traffic; empty for none.
        overload: the criteria of an overload.
        date: the local day to plan from scenarios, as a date or ISO 8601 text; empty for none.
        growth: the ratio of the flights that are planned for to those of the tracks.
        scheme: the path or DataFrame of a scheme to score; empty for none.
    """

    groups: str = ""
    period_min: int = 5
    horizon_min: int = 0
    model: str = weights.PRETRAINED
    history: Any = ""
    overload: str = OVERLOAD
    date: datetime.date | str = ""
    growth: float = 1.0
    scheme: Any = ""

    @property
    def day(self) -> datetime.date | None:
        """`date`, parsed."""
        if isinstance(self.date, datetime.date):
            return datetime.date(self.date.year, self.date.month, self.date.day)
        try:
            return datetime.date.fromisoformat(str(self.date)) if self.date else None
        except ValueError as error:
            raise errors.InputError(f"date is {self.date!r}; write it as 2024-03-14.") from error

    @property
    def has_scheme(self) -> bool:
        """Whether `scheme` is set."""
        return _is_set(self.scheme)

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("history", "scheme"):
            if isinstance(source := getattr(self, name), os.PathLike | None):
                object.__setattr__(self, name, os.fspath(source or ""))
        for name, low, high in [
            ("period_min", 1, _MAX_PERIOD_MIN),
            ("horizon_min", 0, horizons.MAX_HORIZON_MIN),
        ]:
            value = getattr(self, name)
            if not (isinstance(value, numbers.Integral) and low <= int(value) <= high):
                raise errors.InputError(
                    f"{name} is {value!r}; use an integer from {low} to {high}."
                )
        parse_criteria(self.overload)
        if self.model != weights.PRETRAINED and not self.horizon_min:
            raise errors.InputError(
                "model is set, but a plan uses forecasts only with horizon_min."
            )
        if _is_set(self.history) and not self.horizon_min:
            raise errors.InputError(
                "history is set, but a plan reads it only with horizon_min. For date, pass the "
                "earlier days as the tracks."
            )
        if not (isinstance(self.growth, int | float) and _MIN_GROWTH <= self.growth <= _MAX_GROWTH):
            raise errors.InputError(
                f"growth is {self.growth!r}; use a ratio from {_MIN_GROWTH} to {_MAX_GROWTH}, such "
                "as 1.1 for 10% more flights."
            )
        if (self.day or self.growth != 1 or self.has_scheme) and self.horizon_min:
            raise errors.InputError(
                "horizon_min follows the tracks as they were flown; omit it to use date, growth or "
                "scheme."
            )
        if not isinstance(self.groups, str):
            raise errors.InputError(f"groups is {self.groups!r}; use text such as 'A+B,B+C'.")


HELP = {
    "groups": "The merged sectors that may open, such as `A+B,LSAZM*`. By default, connected "
    "groups of neighbouring sectors.",
    "period_min": "The configuration can change at multiples of this many minutes.",
    "min_duration_min": "The minimum time between reconfigurations.",
    "max_positions": "The maximum number of open sectors; 0 for no limit.",
    "reconfiguration_cost": "The cost of a reconfiguration, in position-minutes.",
    "overload_cost": "The cost of an overloaded minute, in position-minutes; 0 ranks overload "
    "above all other costs, or with --date fits the cost to a typical day's position-hours.",
    "horizon_min": "Decide each configuration this many minutes ahead, from forecasts; 0 plans "
    "with hindsight.",
    "model": "The forecaster.npz of a --config=pretrain run.",
    "history": "Earlier tracks or state tables, for the forecasts. With --tracks=-, a directory of "
    "state tables, in which the process also saves its history.",
    "overload": "What makes an overload: a `load` of 1, the declared `limits` on counts, or both.",
    "date": "Plan this local day, such as 2024-03-14, from the earlier days in the tracks, or from "
    "its filed trajectories.",
    "growth": "Copy or remove whole flights: 1.1 is 10% more traffic.",
    "scheme": "A table of start, sector[, end]: score this scheme, beside the optimum.",
}
