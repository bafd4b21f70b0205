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
        median_weight: the weight in the loss of the 3-D error of the mixture's median.
        maneuver_weight: the weight of `mixture.compute_maneuver_loss`.
        optimizer: an optax optimiser, as in `configs.GraphConfig`.
        initial_weights: `pretrained` or a `forecaster.npz` to fine-tune; "" for random weights.
        network: the import path of a Flax module from `Features` to a `Mixture`; "" for
            `ForecastNetwork`.
    """

    steps: int = 32_000
    batch_size: int = 768
    learning_rate: float = 3e-3
    weight_decay: float = 0.05
    precedent_dropout: float = 0.08
    median_weight: float = 5.0
    maneuver_weight: float = 2.0
    optimizer: str = "chain(clip_by_global_norm(5.0), muon(consistent_rms=0.2))"
    initial_weights: str = ""
    network: str = ""

    def __post_init__(self) -> None:
        for name in ("steps", "batch_size", "learning_rate"):
            if not getattr(self, name) > 0:
                raise errors.InputError(f"{name}={getattr(self, name)} must be greater than 0.")
        for name in ("weight_decay", "median_weight", "maneuver_weight"):
            configs.check_range(self, name, 0)
        configs.check_range(self, "precedent_dropout", 0, 1)
