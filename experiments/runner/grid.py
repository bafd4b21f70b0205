"""Expands `--grid` flags into the trials of a sweep. Imports no JAX."""

import copy
import csv
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from experiments.runner import settings
from hgrl_jax import configs, errors, models

MAX_POINTS = 10_000


class Point(NamedTuple):
    """One trial: `model` with the grid `values` that apply to it, overriding `base`."""

    model: str
    values: dict[str, Any]
    base: settings.Config

    def build_config(self) -> settings.Config:
        """Returns the config of a standalone run of this trial."""
        config = copy.deepcopy(self.base)
        settings.update_config(config, self.values | {"models": self.model})
        return config

    def get_batch_key(self) -> str:
        """Returns a key that is equal for trials that can train in one batch."""
        traced = {"seed", *(f"{self.model}.{name}" for name in configs.TRACED)}
        static_values = {key: v for key, v in self.values.items() if key not in traced}
        return repr((self.model, static_values))


def parse_axes(
    grid_flags: Sequence[str], parse_value: Callable[[str, str], Any]
) -> dict[str, list]:
    """Returns the values of each `KEY=A,B,C` in `grid_flags`, using `parse_value(key, text)`.

    A value that contains a comma must be quoted.
    """
    axes: dict[str, list] = {}
    for text in grid_flags:
        key, _, values_text = (part.strip() for part in text.partition("="))
        key = key.removeprefix("config.")
        if not values_text:
            raise errors.InputError(f"--grid={text} has no values; write --grid=KEY=A,B,C.")
        if key in axes:
            raise errors.InputError(f"{key} is in --grid twice. List all its values in one flag.")
        row = next(csv.reader([values_text], skipinitialspace=True))
        axes[key] = list(dict.fromkeys(parse_value(key, value.strip()) for value in row))
    if not axes:
        raise errors.InputError("The grid is empty. Pass --grid=KEY=A,B,C.")
    if (point_count := math.prod(map(len, axes.values()))) > MAX_POINTS:
        raise errors.InputError(
            f"The grid has {point_count:,} points; the limit is {MAX_POINTS:,}."
        )
    return axes


def _get_model_name(key: str) -> str | None:
    """Returns the model that `key` configures, or None for a shared key."""
    prefix = key.rpartition(".")[0]
    return prefix if prefix in models.CATALOGUE or models.is_user_defined(prefix) else None


def expand_points(config: settings.Config, axes: dict[str, list]) -> list[Point]:
    """Returns a trial for each model of `config` and each combination of its `axes`."""
    names = settings.get_model_names({"models": ",".join(axes.get("models", [config.models]))})
    for key in axes:
        if _get_model_name(key) not in (None, *names):
            raise errors.InputError(
                f"The grid varies {key}, but the models are {','.join(names)}. Pass "
                f"--config.models={_get_model_name(key)}."
            )
    config = copy.deepcopy(config)
    config.models = ",".join(names)
    points = []
    for name in names:
        models.default_config(name)
        model_axes = {
            k: v for k, v in axes.items() if k != "models" and _get_model_name(k) in (None, name)
        }
        for values in itertools.product(*model_axes.values()):
            points.append(Point(name, dict(zip(model_axes, values, strict=True)), config))
    return points


def shard_points(points: Sequence[Point], job_index: int, job_count: int) -> list[list[Point]]:
    """Returns the `points` of shard `job_index` of `job_count`, grouped into batches."""
    ordered = sorted(points, key=Point.get_batch_key)
    shard = ordered[
        job_index * len(points) // job_count : (job_index + 1) * len(points) // job_count
    ]
    return [list(group) for _, group in itertools.groupby(shard, Point.get_batch_key)]
