"""Cross-validates, calibrates and refits models."""

import dataclasses
import hashlib
import re
import sys
import time
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from experiments.datasets import dataset
from experiments.runner import run_directory
from hgrl_jax import columns, errors, models, trained
from hgrl_jax.evaluation import calibration, metrics, splits
from hgrl_jax.models import base


class ModelSpec(NamedTuple):
    """The model of a trial: its name, its config and its seed."""

    name: str
    config: Any
    seed: int


class _Task(NamedTuple):
    """One fit. `fold_number` starts at 1, and is 0 for the refit on all labels."""

    trial: ModelSpec
    fold: splits.Fold
    fold_number: int
    cache_key: str


@dataclasses.dataclass(frozen=True)
class CrossValidationResult:
    """A trial's predictions for the `S` test minutes of all folds, in fold order.

    Attributes:
        index: `[S]` indices into the dataset.
        fold: `[S]` 1-based fold numbers.
        truth: `[S]` true levels, under the cuts of each fold.
        raw: `[S, C]` probabilities before calibration.
        prediction: calibrated on each fold's validation minutes.
        validation: `mae`, `accuracy` and `log_loss` on those minutes; NaN if there are none.
        histories: `[epochs, 2]` training and validation losses for each fold of a network.
    """

    index: np.ndarray
    fold: np.ndarray
    truth: np.ndarray
    raw: np.ndarray
    prediction: calibration.Prediction
    validation: dict[str, float]
    histories: list[np.ndarray]

    @property
    def errors(self) -> np.ndarray:
        """`[S]` absolute errors in levels."""
        return np.abs(self.prediction.level - self.truth)


def log_progress(text: str) -> None:
    """Prints `text` to standard error."""
    print(text, file=sys.stderr, flush=True)


def make_folds(
    data: dataset.Dataset,
    split: str,
    seed: int,
    model_names: Sequence[str] = (),
    *,
    fixed_test: bool = False,
) -> list[splits.Fold]:
    """Returns the folds of `data`, with margins for the longest horizon of `model_names`.

    See `splits.make_folds` for `split`, `seed` and `fixed_test`.
    """
    return splits.make_folds(
        split,
        data.minutes.time_s,
        data.labeled,
        seed,
        sector=data.minutes.sector,
        recording=np.array([data.recordings.get(name, "") for name in data.minutes.sector]),
        span_s=data.span_s,
        horizon_s=max([columns.HORIZON_S, *(models.get(name).horizon_s for name in model_names)]),
        fixed_test=fixed_test,
    )


def _get_cache_key(trial: ModelSpec, data: dataset.Dataset, fold: splits.Fold) -> str:
    fold_digests = [hashlib.sha256(part.tobytes()).hexdigest() for part in fold]
    parts = data.fingerprint, models.get_source_digest(trial.name), trial.config, trial.seed
    return f"{trial.name}-{run_directory.compute_digest(*parts, fold_digests)}"


def _get_log_name(task: _Task) -> str:
    """Returns the TensorBoard run name of `task`, which shows the non-default settings."""
    name, config, seed = task.trial
    defaults = vars(models.default_config(name))
    changes = [f"{key}={value}" for key, value in vars(config).items() if value != defaults[key]]
    label = re.sub(r"[^\w=,.+-]", "_", ",".join([name, f"seed={seed}", *changes]))[:200]
    fold = f"fold_{task.fold_number}" if task.fold_number else "refit"
    return f"{label}/{fold}-{task.cache_key[-6:]}"


def _iter_states(
    tasks: Sequence[_Task],
    data: dataset.Dataset,
    inputs: Any,
    directory: run_directory.RunDirectory,
) -> Iterator[base.State]:
    """Fits all `tasks` on `inputs`, the encoded `data`, in one call; yields their states."""
    samples_by_fold, trials = {}, []
    for task in tasks:
        fold = task.fold
        if id(fold) not in samples_by_fold:
            cuts = data.compute_cuts(fold.train)
            samples_by_fold[id(fold)] = (
                data.select_samples(inputs, fold.train, cuts, unlabelled=fold.unlabelled),
                data.select_samples(inputs, fold.validation, cuts),
            )
        key = jax.random.fold_in(jax.random.key(task.trial.seed), task.fold_number)
        log_directory = str(directory.path / "tensorboard" / _get_log_name(task))
        trials.append(base.Trial(task.trial.config, *samples_by_fold[id(fold)], key, log_directory))
    return models.get(tasks[0].trial.name).iter_states(trials)


def train_folds(
    jobs: Sequence[tuple[ModelSpec, Sequence[splits.Fold]]],
    data: dataset.Dataset,
    directory: run_directory.RunDirectory,
) -> None:
    """Trains every fold of `jobs` that is not in `directory`, and caches its probabilities.

    `jobs` pairs each trial with its folds of `data`. They train as one batch, so all trials
    must use one model and differ only in the seed and `configs.TRACED`.
    """
    (name, config, _), first_folds = jobs[0]
    for fold in first_folds:
        # Rejects labels with too few distinct values before any file is written.
        data.compute_cuts(fold.train)
    directory.check_fingerprint(data.name, data.fingerprint, data.inputs)
    tasks = [
        _Task(trial, fold, number, _get_cache_key(trial, data, fold))
        for trial, folds in jobs
        for number, fold in enumerate(folds, 1)
    ]
    tasks = [task for task in tasks if directory.load_result(task.cache_key) is None]
    if not tasks:
        return
    tasks.sort(key=lambda task: task.fold_number)
    last_tasks = {task.fold_number: task for task in tasks}
    model, start_s = models.get(name), time.monotonic()
    inputs = model.encode(config, data.minutes)
    for task, state in zip(tasks, _iter_states(tasks, data, inputs, directory), strict=True):
        held_out = np.append(task.fold.validation, task.fold.test)
        samples = base.Samples(inputs, held_out, cuts=data.compute_cuts(task.fold.train))
        arrays = {"probabilities": model.probabilities(task.trial.config, state, samples)}
        if "history" in state:
            arrays["history"] = state["history"]
        directory.save_result(task.cache_key, arrays)
        if task is last_tasks[task.fold_number]:
            elapsed_s = time.monotonic() - start_s
            log_progress(
                f"{name}: fold {task.fold_number} of {len(first_folds)} after {elapsed_s:.1f} s"
            )


def evaluate_trial(
    trial: ModelSpec,
    data: dataset.Dataset,
    folds: Sequence[splits.Fold],
    directory: run_directory.RunDirectory,
) -> CrossValidationResult:
    """Cross-validates `trial` on `data`, training only the `folds` not cached in `directory`."""
    train_folds([(trial, folds)], data, directory)
    ordinal = models.get(trial.name).ordinal
    test_parts, validation_parts, histories = [], [], []
    for fold_number, fold in enumerate(folds, 1):
        arrays = directory.load_result(_get_cache_key(trial, data, fold)) or {}
        if not np.isfinite(arrays["probabilities"]).all():
            raise errors.InputError(
                f"{trial.name} diverged in fold {fold_number}. Reduce {trial.name}.learning_rate."
            )
        validation_raw, raw = np.split(arrays["probabilities"], [len(fold.validation)])
        validation_level, truth = (
            data.select_samples(None, part, data.compute_cuts(fold.train)).level
            for part in (fold.validation, fold.test)
        )
        calibrated = calibration.fit(validation_raw, validation_level, ordinal)
        prediction = calibration.predict(calibrated, raw, ordinal)
        test_parts.append((fold.test, np.full(len(truth), fold_number), truth, raw, *prediction))
        error = np.abs(calibration.select_level(validation_raw, ordinal) - validation_level)
        log_loss = calibration.compute_log_loss(validation_raw, validation_level)
        validation_parts.append(np.stack([error, error == 0, log_loss]))
        histories += [arrays["history"]] if "history" in arrays else []
    index, fold_numbers, truth, raw, *pooled = map(np.concatenate, zip(*test_parts, strict=True))
    means = [row.mean() if row.size else np.nan for row in np.hstack(validation_parts)]
    validation = dict(zip(("mae", "accuracy", "log_loss"), means, strict=True))
    prediction = calibration.Prediction(*pooled)
    return CrossValidationResult(index, fold_numbers, truth, raw, prediction, validation, histories)


def refit_model(
    trial: ModelSpec,
    data: dataset.Dataset,
    result: CrossValidationResult,
    directory: run_directory.RunDirectory,
) -> trained.Trained:
    """Fits `trial` on all labels of `data` and calibrates it on the predictions in `result`.

    Early stopping has no validation set, so a network trains for the folds' median best epoch.
    """
    model = models.get(trial.name)
    config = trained.resolve_config(trial.name, trial.config, data.minutes)
    validation_losses = [h[:, 1] for h in result.histories if np.isfinite(h[:, 1]).any()]
    if model.has_epoch_limit and validation_losses:
        best_epoch = np.median([np.nanargmin(losses) + 1 for losses in validation_losses])
        config = dataclasses.replace(config, max_epochs=round(best_epoch))
    trial, fold = trial._replace(config=config), splits.make_refit_fold(data.labeled)
    task = _Task(trial, fold, 0, _get_cache_key(trial, data, fold))

    def fit_trial() -> base.State:
        log_progress(f"{trial.name}: refitting on all {len(fold.train)} labelled minutes")
        (state,) = _iter_states([task], data, model.encode(config, data.minutes), directory)
        return state

    return trained.Trained(
        trial.name,
        config,
        directory.load_or_compute(task.cache_key, fit_trial),
        data.compute_cuts(fold.train),
        calibration.fit(result.raw, result.truth, model.ordinal),
        data.labels,
        data.traffic,
        trained.describe_inputs(data.minutes),
        model.horizon_s,
        directory.get_provenance(),
    )


def score_results(
    results: dict[str, CrossValidationResult], data: dataset.Dataset
) -> dict[str, Any]:
    """Returns the scores of `results` on `data`, with paired MAE differences between models."""
    first = next(iter(results.values()))
    predictions = {name: result.prediction for name, result in results.items()}
    scores = metrics.compare_predictions(first.truth, predictions, data.assign_blocks(first.index))
    for name, result in results.items():
        if result.histories:
            scores[name]["epochs"] = [len(history) for history in result.histories]
    return scores
