"""Configs of the graph models and the baselines. Imports no JAX."""

import dataclasses
import math
from typing import Any

from hgrl_jax import errors, expressions

# Trials that differ only in these fields, the fold and the seed train together. They share one
# compiled program, unless their optimisers differ in more than floats.
TRACED = (
    "learning_rate",
    "weight_decay",
    "patience",
    "max_epochs",
    "steps",
    "optimizer",
    "schedule",
)


def check_range(config: Any, name: str, low: float, high: float = math.inf) -> None:
    """Raises `InputError` unless field `name` of `config` is finite and in `[low, high]`."""
    value = getattr(config, name)
    if not (low <= value <= high and math.isfinite(value)):
        bounds = f"of at least {low}" if high == math.inf else f"from {low} to {high}"
        raise errors.InputError(f"{name} is {value}; use a finite number {bounds}.")


def _check_network(config: Any) -> None:
    check_range(config, "num_layers", 1, 16)
    check_range(config, "width", 2, 4096)
    check_range(config, "pool_ratio", 0.01, 1)
    check_range(config, "learning_rate", 1e-12)
    check_range(config, "weight_decay", 0)
    check_range(config, "batch_size", 1, 1_000_000)
    expressions.parse_expression("optimizer", config.optimizer)
    if config.schedule:
        expressions.parse_expression("schedule", config.schedule)


@dataclasses.dataclass(frozen=True)
class EmptyConfig:
    """The config of the baselines, which have no hyperparameters."""


@dataclasses.dataclass(frozen=True)
class GraphConfig:
    """A graph network and its training; the defaults are the HGRL paper's.

    Attributes:
        num_layers: `K`, the number of graph convolutions.
        width: `D`, the size of a node's representation.
        pool_ratio: the fraction of the nodes that each pool retains.
        instructions: whether node features include instructions, if there is a log.
        learning_rate: the optimiser's step size.
        weight_decay: the optimiser's if it has one; otherwise an L2 penalty in the gradient.
        batch_size: graphs per step.
        max_epochs: the maximum number of passes over the training samples.
        patience: epochs without a lower validation loss before early stopping.
        averaging: if positive, disables early stopping; the result is a running mean of
            the weights over about this final fraction of the steps.
        optimizer: an optax optimiser, such as `sgd(momentum=0.9)`.
        schedule: an optax schedule of the learning rate, such as
            `cosine_decay_schedule(learning_rate, steps)`; "" for a constant rate.
    """

    num_layers: int = 4
    width: int = 128
    pool_ratio: float = 0.8
    instructions: bool = True
    learning_rate: float = 1e-3
    weight_decay: float = 1e-3
    batch_size: int = 512
    max_epochs: int = 1000
    patience: int = 100
    averaging: float = 0.0
    optimizer: str = "adam"
    schedule: str = ""

    def __post_init__(self) -> None:
        _check_network(self)
        check_range(self, "averaging", 0, 1)
        for name in ("max_epochs", "patience"):
            check_range(self, name, 1, 1_000_000)


# Components that an ablation can remove from `hgrl`: traffic outside the sector, three
# of `features.GROUPS`, the per-aircraft loss and, with ratings, training on the proxy.
PARTS = ("inbound", "boundary", "history", "terms", "shares", "proxy")


@dataclasses.dataclass(frozen=True)
class AdditiveConfig:
    """The config of the model `hgrl`.

    Attributes:
        num_layers: see `GraphConfig`, which also describes `width`, `pool_ratio`,
            `instructions` and `learning_rate`.
        weight_decay: the decay when the training minutes hold 16,000 aircraft. The applied
            decay is inversely proportional to that count, like the weight of a prior.
        batch_size: minutes per step.
        steps: optimiser steps for 16,000 aircraft; scales with the root of the count.
        members: the number of networks trained and averaged.
        max_degree: the maximum look-ahead edges into each aircraft; 0 for none.
        waves: the number of Fourier features of position; 0 for none.
        forecast: whether the forecaster gives each node a prior, if the input allows a forecast.
        without: for ablations, a subset of `PARTS`, joined by `+`.
        optimizer: see `GraphConfig`, which also describes `schedule`.
    """

    num_layers: int = 2
    width: int = 32
    pool_ratio: float = 0.5
    instructions: bool = True
    learning_rate: float = 0.01
    weight_decay: float = 0.004
    batch_size: int = 32
    steps: int = 250
    members: int = 2
    max_degree: int = 4
    waves: int = 256
    forecast: bool = True
    without: str = ""
    optimizer: str = "adam"
    schedule: str = ""

    def __post_init__(self) -> None:
        _check_network(self)
        check_range(self, "steps", 1, 1_000_000)
        check_range(self, "members", 1, 64)
        check_range(self, "max_degree", 0, 16)
        check_range(self, "waves", 0, 8192)
        if not set(self.without.split("+")) <= {"", *PARTS}:
            raise errors.InputError(
                f"without is {self.without!r}; use a subset of {', '.join(PARTS)}, joined by +."
            )

    @property
    def excluded_parts(self) -> tuple[str, ...]:
        """The parts in `without`, plus "instructions" and "forecast" if those are disabled."""
        parts = tuple(part for part in self.without.split("+") if part)
        return *parts, *(name for name in ("instructions", "forecast") if not getattr(self, name))
