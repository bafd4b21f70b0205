"""Scores a saved model on other traffic, beside baselines cross-validated on that traffic."""

import dataclasses
from typing import Any

import jax
import numpy as np

from data_tools import config as data_settings
from data_tools.annotations import votes
from experiments.datasets import dataset, digests
from experiments.inference import rating
from experiments.runner import cross_validation, provenance, score_tables
from hgrl_jax import columns, errors, levels, minutes, models, trained
from hgrl_jax.evaluation import calibration, familiarity, metrics, splits
from hgrl_jax.load import scenarios

BASELINES = ("count", "dead_reckoning")
_SCALE_TEXT = {
    "ratings": "ratings",
    "load": "proxy labels (the level of the load two minutes later, not ratings)",
    "model": "proxy labels (dynamic density two minutes later at the model's cuts, not ratings)",
    "quantiles": "proxy labels (quantiles of dynamic density two minutes later, not ratings)",
}


def _select_scale(model: trained.Trained, data: dataset.Dataset) -> str:
    """Returns the key of `_SCALE_TEXT` on which `model` is scored against `data`."""
    if data.labels == "ratings":
        return "ratings"
    if model.has_common_scale:
        return "load"
    return "model" if model.labels == "proxy" else "quantiles"


def _predict_levels(
    model: trained.Trained, table: minutes.Minutes, use_load: bool
) -> calibration.Prediction:
    return (
        trained.predict_load(model, table).prediction if use_load else trained.predict(model, table)
    )


def _cross_validate_baseline(
    name: str, data: dataset.Dataset, folds: list[splits.Fold], cuts: np.ndarray | None
) -> calibration.Prediction:
    """Returns the test predictions of baseline `name` for the labelled minutes of `data`.

    The levels are those of `cuts`, or of the common scale if `cuts` is None.
    """
    model, config = models.get(name), models.default_config(name)
    inputs, parts = model.encode(config, data.minutes), []
    for fold in folds:
        fold_cuts = data.compute_cuts(fold.train) if cuts is None else cuts
        train, validation = (data.select_samples(inputs, part, fold_cuts) for part in fold[:2])
        state = model.fit(config, train, validation, jax.random.key(0))
        raw = model.probabilities(config, state, validation)
        calibrated = calibration.fit(raw, validation.level, model.ordinal)
        metadata = data.labels, data.traffic, {"minute_means": False}
        baseline = trained.Trained(name, config, state, fold_cuts, calibrated, *metadata)
        parts.append(_predict_levels(baseline, data.minutes.take(fold.test), cuts is None))
    order = np.argsort(np.concatenate([fold.test for fold in folds]))
    return calibration.Prediction(*(np.concatenate(v)[order] for v in zip(*parts, strict=True)))


def _compute_labels(
    model: trained.Trained, data: dataset.Dataset, scale: str
) -> tuple[np.ndarray, np.ndarray | None]:
    """Returns the levels of `data`'s labelled minutes on `scale`, and their cuts, if fixed."""
    index, table = np.flatnonzero(data.labeled), data.minutes
    if scale == "load":
        later_index = table.find_minutes(
            table.time_s[index] + columns.HORIZON_S, table.sector[index]
        )
        return levels.assign_load_levels(scenarios.measure_minutes(table)[0][later_index, 2]), None
    cuts = model.cuts if scale == "model" else data.compute_cuts(index)
    return levels.assign_levels(data.value[index], cuts), cuts


def evaluate_model(path: str, config: data_settings.DataConfig) -> dict[str, Any]:
    """Returns the scores of the model file at `path` on the traffic of `config`, as JSON values."""
    model = trained.load(path)
    config = dataclasses.replace(config, minute_means=model.inputs["minute_means"])
    forecaster = trained.get_forecaster(model)
    data = dataset.read(config, len(model.cuts) + 1, forecaster=forecaster)
    scale = _select_scale(model, data)
    use_load = model.has_common_scale and (scale == "load" or data.num_levels == 4)
    prediction = _predict_levels(model, data.minutes, use_load)
    num_levels = prediction.probabilities.shape[1]
    if data.num_levels != num_levels and (config.ratings or config.num_levels):
        raise errors.InputError(
            f"The labels have {data.num_levels} levels and the model has {num_levels}. If no "
            f"rating reaches the top of the scale, pass --num_levels={num_levels}."
        )
    data = dataclasses.replace(data, value=np.where(prediction.level > 0, data.value, np.nan))
    if not len(index := np.flatnonzero(data.labeled)):
        raise errors.InputError("No observed minute has a label. Use a longer recording.")
    labels, cuts = _compute_labels(model, data, scale)
    name = f"{model.name} (saved)" if model.name in BASELINES else model.name
    predictions = {name: calibration.Prediction(*(values[index] for values in prediction))}
    notes = [f"{name} is not refitted; the baselines are cross-validated on this traffic."]
    try:
        folds = cross_validation.make_folds(data, "blocked", 0)
        predictions |= {n: _cross_validate_baseline(n, data, folds, cuts) for n in BASELINES}
    except errors.InputError as error:
        notes = [f"The baselines cannot be cross-validated on this traffic. {error}"]
    notes += rating.list_model_warnings(model)
    flags = familiarity.flag_unfamiliar(model.inputs, data.minutes)
    if unfamiliar_count := np.any(list(flags.values()), axis=0)[index].sum():
        is_forecast = use_load and trained.flag_forecast_only(model, data.minutes).any()
        notes.append(
            f"{unfamiliar_count:,} of the sector-minutes are unlike the model's training traffic"
            f"{', so their level is that of the forecast alone' * bool(is_forecast)}; "
            "the column `unfamiliar` of rate says how."
        )
    track_digests = digests.compute_input_digests([config.tracks]).values()
    if set(track_digests) & set(model.provenance.get("inputs", {}).values()):
        notes.append("The model was trained on these tracks, so its scores are not held out.")
    if data.labels == "ratings":
        notes.append(votes.describe_agreement(data.rater_agreement))
    predicted_levels = {name: prediction.level for name, prediction in predictions.items()}
    return {
        "model": model.source,
        "labels": data.labels,
        "traffic": data.traffic,
        "scale": scale,
        "samples": len(index),
        "num_levels": num_levels,
        "notes": notes,
        "models": metrics.compare_predictions(labels, predictions, data.assign_blocks(index)),
        "sectors": score_tables.score_sectors(predicted_levels, labels, index, data),
        "raters": data.rater_agreement,
        "receipt": data.receipt,
        "provenance": provenance.build_record(data.inputs | digests.compute_input_digests([path])),
    }


def format_result(result: dict[str, Any]) -> str:
    """Returns the terminal summary of `result`, from `evaluate_model`."""
    basis = (
        f"{result['model']}, scored on {result['samples']:,} sector-minutes of {result['traffic']} "
        f"traffic with {_SCALE_TEXT[result['scale']]} in {result['num_levels']} levels."
    )
    table = score_tables.build_score_table(result["models"]).to_string(index=False)
    winner = score_tables.describe_winner(result["models"], next(iter(result["models"])))
    return "\n".join([basis, *result["notes"], table, winner])
