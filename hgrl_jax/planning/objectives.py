"""The costs and constraints of an opening scheme. Needs no JAX."""

import dataclasses
import numbers

from hgrl_jax import errors

_MAX_VALUE = 1_000_000


@dataclasses.dataclass(frozen=True)
class Objective:
    """What a scheme minimises, in position-minutes: an open sector costs 1 each minute.

    An overloaded minute of a group of `m` sectors counts `2m - 1` times, more than the same
    minute in all its members. Counted once, it would reward merging overloaded sectors.

    Attributes:
        max_positions: the maximum number of open sectors; 0 for no limit.
        min_duration_min: the minimum time between reconfigurations.
        reconfiguration_cost: the cost of a change of configuration.
        overload_cost: the cost of an overloaded minute; 0 ranks overload above all other costs.
    """

    max_positions: int = 0
    min_duration_min: int = 20
    reconfiguration_cost: int = 10
    overload_cost: int = 0

    def __post_init__(self) -> None:
        for name in (field.name for field in dataclasses.fields(Objective)):
            value = getattr(self, name)
            if not (isinstance(value, numbers.Integral) and 0 <= int(value) <= _MAX_VALUE):
                raise errors.InputError(
                    f"{name} is {value!r}; use an integer from 0 to {_MAX_VALUE:,}."
                )

    def check_positions(self, min_positions: int) -> None:
        """Raises `InputError` if `max_positions` is below the candidates' `min_positions`."""
        if 0 < self.max_positions < min_positions:
            raise errors.InputError(
                f"max_positions is {self.max_positions}, but the candidate groups need at least "
                f"{min_positions} positions. Raise it, or list larger groups."
            )
