"""The options of the load commands, validated without importing JAX or pandas."""

import dataclasses
import numbers

from hgrl_jax import errors
from hgrl_jax.forecasting import horizons, weights
from hgrl_jax.planning import objectives

OVERLOAD = "load,limits"
_MAX_PERIOD_MIN = 24 * 60


def parse_criteria(overload: str) -> list[str]:
    """Returns the criteria in `overload`, a value of `--overload`."""
    criteria = [item.strip().lower() for item in str(overload).split(",")]
    if not set(criteria) <= set(OVERLOAD.split(",")):
        raise errors.InputError(f"overload is {overload!r}; use load, limits or {OVERLOAD}.")
    return criteria


@dataclasses.dataclass(frozen=True)
class PlanSettings(objectives.Objective):
    """The objective of an opening scheme, its candidates and its timing.

    Attributes:
        groups: the candidate merged sectors, such as `A+B,C*`; empty for connected groups.
        period_min: a configuration changes only at multiples of this many minutes.
        horizon_min: how long before it applies a configuration is decided; 0 for hindsight.
        model: the path of the forecaster's weights, or `pretrained`.
        overload: the criteria of an overload.
    """

    groups: str = ""
    period_min: int = 5
    horizon_min: int = 0
    model: str = weights.PRETRAINED
    overload: str = OVERLOAD

    def __post_init__(self) -> None:
        super().__post_init__()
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
    "above all other costs.",
    "horizon_min": "Decide each configuration this many minutes ahead, from forecasts; 0 plans "
    "with hindsight.",
    "model": "The forecaster.npz of a --config=pretrain run.",
    "overload": "What makes an overload: a `load` of 1, the declared `limits` on counts, or both.",
}
