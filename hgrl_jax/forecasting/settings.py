"""The hyperparameters of pretraining. Needs no JAX."""

import dataclasses

from hgrl_jax import configs, errors


@dataclasses.dataclass(frozen=True)
class Settings:
    """The hyperparameters of pretraining.

    Attributes:
        steps: the number of optimiser steps.
        batch_size: the number of aircraft states in a step.
        learning_rate: the peak of the schedule.
        weight_decay: the decoupled weight decay of the kernels.
        precedent_dropout: the fraction of examples that lose all of their precedents.
    """

    steps: int = 40_000
    batch_size: int = 192
    learning_rate: float = 3e-3
    weight_decay: float = 0.03
    precedent_dropout: float = 0.08

    def __post_init__(self) -> None:
        for name in ("steps", "batch_size", "learning_rate"):
            if not getattr(self, name) > 0:
                raise errors.InputError(f"{name}={getattr(self, name)} must be greater than 0.")
        configs.check_range(self, "weight_decay", 0)
        configs.check_range(self, "precedent_dropout", 0, 1)
