"""Trains and tests a model over all the runs of one training size."""

import dataclasses
import functools
import time
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from experiments.datasets import dataset, factor_tables
from experiments.runner import run_directory
from experiments.studies.small_samples import draws as sampling
from hgrl_jax import models
from hgrl_jax.ensembles import settings, stages, tuning
from hgrl_jax.evaluation import calibration, metrics

# For each criterion, its value in each run; the runs are the last axis.
Criteria = dict[str, np.ndarray]


def _get_level_criteria(num_levels: int) -> list[str]:
    return [f"Acc{n}" for n in ("LNH" if num_levels == 3 else range(1, num_levels + 1))]


def stack_criteria(parts: Sequence[Criteria]) -> Criteria:
    """Stacks `parts` along a new first axis."""
    return {name: np.stack([part[name] for part in parts]) for name in parts[0]}


@dataclasses.dataclass(frozen=True)
class TrialRunner:
    """Evaluates models on the `draws` from `table`, and caches results in `directory`.

    `data` holds the minutes from which `table` was computed, or None for a supplied table.
    """

    table: factor_tables.Table
    data: dataset.Dataset | None
    draws: sampling.Draws
    seed: int
    directory: run_directory.RunDirectory

    def truncate_runs(self, run_count: int) -> TrialRunner:
        """Returns a runner with only the first `run_count` runs."""
        return dataclasses.replace(self, draws=self.draws.select_runs(slice(run_count)))

    def evaluate_model(self, name: str, config: Any, size: int) -> run_directory.Tree:
        """Returns each run's `confusion` and `base` accuracy, and the first run's predictions."""
        digest = run_directory.compute_digest(
            models.get_source_digest(name), config, size, self.draws.test.shape
        )
        return self.directory.load_or_compute(
            f"{name}-{digest}", lambda: self._compute_result(name, config, size)
        )

    def compute_criteria(self, name: str, config: Any, size: int) -> Criteria:
        """Returns `[R]` Acc, the accuracy on each level and, for subspaces, AccBC."""
        result = self.evaluate_model(name, config, size)
        scores = metrics.compute_scores(result["confusion"])
        recall = np.where(result["confusion"].any(-1), scores["recall"], np.nan)
        names = _get_level_criteria(self.table.num_levels)
        criteria = {"Acc": scores["accuracy"], **dict(zip(names, recall.T, strict=True))}
        return criteria | ({"AccBC": result["base"]} if "base" in result else {})

    def compute_curve(self, name: str, config: Any, sizes: Sequence[int]) -> Criteria:
        """Returns `[sizes, R]` criteria for model `name` with `config`."""
        return stack_criteria([self.compute_criteria(name, config, size) for size in sizes])

    def measure_times(self, name: str, config: settings.Scaled, size: int) -> Criteria:
        """Returns `[R]` PPT and PMTT in seconds at training `size`, after a warm-up run."""

        def time_runs() -> Criteria:
            run_indices = [0, *range(len(self.draws.test))]
            single_runs = (
                self.draws.select_runs(slice(run_index, run_index + 1)) for run_index in run_indices
            )
            seconds = np.array([self._fit_runs(config, draws, size)[1] for draws in single_runs])
            return {"PPT": seconds[1:, 0], "PMTT": seconds[1:, 1]}

        return self.directory.load_or_compute(
            f"{name}-times-{run_directory.compute_digest(config, size)}", time_runs
        )

    def _make_key(self, size: int) -> jax.Array:
        return jax.random.fold_in(jax.random.key(self.seed), size)

    def _fit_runs(
        self, config: settings.Scaled, draws: sampling.Draws, size: int, first_run: int = 0
    ) -> tuple[stages.State, np.ndarray]:
        """Returns the runs' states, and the seconds to pre-process and to train."""
        table, train = self.table, draws.get_train_rows(size)
        key = jax.random.fold_in(self._make_key(size), first_run)
        sets = stages.TrainingSets(table.factors[train], table.level[train], table.num_levels)
        unlabelled = draws.get_unused_rows(size)[:, : None if config.unlabelled else 0]
        timestamps = [time.perf_counter()]
        state = stages.analyze_factors(config, sets.factors, table.factors[unlabelled])
        if config.is_tunable and config.tune:
            config = tuning.tune_config(config, sets, state, key)
        state = jax.block_until_ready(stages.choose_subsets(config, sets, state, key))
        timestamps.append(time.perf_counter())
        state = jax.block_until_ready(stages.train(config, sets, state, key))
        return state, np.diff([*timestamps, time.perf_counter()])

    def _predict_from_factors(self, config: settings.Scaled, size: int) -> stages.Prediction:
        run_count = len(self.draws.test)
        # Tuning selects different settings for each run, so tuned runs cannot be batched.
        step = 1 if config.tune else run_count
        parts = []
        for start in range(0, run_count, step):
            draws = self.draws.select_runs(slice(start, start + step))
            state, _ = self._fit_runs(config, draws, size, start)
            parts.append(stages.predict(state, self.table.factors[draws.test]))
        return stages.Prediction._make(map(np.concatenate, zip(*parts, strict=True)))

    def _predict_from_tracks(self, name: str, config: Any, size: int) -> stages.Prediction:
        data, model = self.data, models.get(name)
        assert data is not None
        inputs = model.encode(config, data.minutes)
        cuts = data.compute_cuts(np.flatnonzero(data.labeled))
        select_samples = functools.partial(data.select_samples, inputs, cuts=cuts)
        keys = jax.random.split(self._make_key(size), len(self.draws.test))
        probabilities = []
        for train, test, key in zip(
            self.draws.get_train_rows(size), self.draws.test, keys, strict=True
        ):
            state = model.fit(config, select_samples(train), select_samples(train[:0]), key)
            probabilities.append(model.probabilities(config, state, select_samples(test)))
        level = np.array([calibration.select_level(p, model.ordinal) for p in probabilities])
        return stages.Prediction(level, np.array(probabilities), level[..., None])

    def _compute_result(self, name: str, config: Any, size: int) -> run_directory.Tree:
        needs_factors = models.get(name).needs_factors
        if needs_factors:
            level, probabilities, votes = self._predict_from_factors(config, size)
        else:
            level, probabilities, votes = self._predict_from_tracks(name, config, size)
        truth = self.table.level[self.draws.test]
        run_index = np.indices(truth.shape)[0].ravel()
        result = {
            "confusion": metrics.compute_confusion(
                truth.ravel(), level.ravel(), self.table.num_levels, run_index
            ),
            "level": level[0],
            "probabilities": probabilities[0],
        }
        if needs_factors and config.is_subspace:
            result["base"] = np.mean(votes == truth[..., None], axis=(1, 2))
        return result
