"""The default study: cross-validates models on one dataset and saves the first."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from data_tools.annotations import votes
from experiments.datasets import dataset
from experiments.reports import page
from experiments.runner import (
    cross_validation,
    data_loading,
    figures,
    outputs,
    run_directory,
    score_tables,
    settings,
)
from hgrl_jax import models, trained
from hgrl_jax.evaluation import calibration, metrics, splits

_MAX_COMMONEST_SHARE = 0.9


def _describe_epoch_limits(
    trials: list[cross_validation.ModelSpec], scores: Mapping[str, Any]
) -> Iterator[str]:
    """Yields a note for each network that reached `max_epochs` before early stopping."""
    for name, config, _ in trials:
        epochs = scores[name].get("epochs", [])
        if models.get(name).has_epoch_limit and (count := epochs.count(config.max_epochs)):
            yield (
                f"{name} reached its cap of {config.max_epochs} epochs in {count} of "
                f"{len(epochs)} folds; --config.{name}.max_epochs raises it."
            )


def _describe_small_folds(folds: list[splits.Fold]) -> Iterator[str]:
    """Yields a note if a fold has too few validation labels for calibration."""
    if min(len(fold.validation) for fold in folds) < calibration.MIN_SAMPLES:
        yield (
            f"A fold trains on as few as {min(len(fold.train) for fold in folds)} "
            "labels and has too few to calibrate on, so its range holds every level. "
            "The saved model uses all the labels."
        )


def _describe_skewed_folds(result: cross_validation.CrossValidationResult) -> Iterator[str]:
    """Yields a note if nearly all test minutes of a fold in `result` have one true level."""
    folds = np.unique(result.fold)
    shares = [metrics.compute_commonest_share(result.truth[result.fold == fold]) for fold in folds]
    if skewed_count := sum(share > _MAX_COMMONEST_SHARE for share in shares):
        yield (
            f"In {skewed_count} of {len(folds)} folds, over {_MAX_COMMONEST_SHARE:.0%} of the test "
            "minutes have one level, so accuracy says little there. For airspaces of different "
            "density, python -m experiments.evaluate scores a model on the common scale."
        )


def _describe_raters(data: dataset.Dataset) -> Iterator[str]:
    """Yields the raters' agreement with each other, if the labels of `data` are ratings."""
    if data.labels == "ratings":
        yield votes.describe_agreement(data.rater_agreement)


def _describe_saved_model(scores: Mapping[str, Any], saved_name: str) -> Iterator[str]:
    """Yields a note if another model in `scores` has a lower MAE than `saved_name`."""
    best = min(scores, key=lambda name: scores[name]["mae"])
    if scores[best]["mae"] < scores[saved_name]["mae"]:
        yield (
            f"model.npz holds {saved_name}, the first of --config.models, and not the winner. To "
            f"save {best}, list it first and use another --workdir."
        )


def _build_sections(
    results: Mapping[str, cross_validation.CrossValidationResult],
    scores: Mapping[str, Any],
    sector_scores: Mapping[str, Any],
    data: dataset.Dataset,
    model: trained.Trained,
) -> Iterator[page.Part]:
    yield (
        "Commonest is the accuracy of always predicting the most frequent level. MAE is in "
        "levels. Kappa has quadratic weights. Coverage and width are those of the "
        f"{calibration.COVERAGE:.0%} range of levels."
    )
    yield page.Heading("Sectors")
    yield (
        "Observed is the share of a sector's minutes that the recording covers; the other "
        "minutes are not samples. The column of each model is its accuracy."
    )
    yield score_tables.build_sector_table(sector_scores)
    yield page.Heading("Levels over the day")
    yield "Each minute was rated by a model that did not train on it."
    yield figures.plot_daily_levels(results, data)
    yield page.Heading("Confusion matrices")
    yield figures.plot_confusions(scores)
    if with_history := {name: result for name, result in results.items() if result.histories}:
        yield page.Heading("Learning curves")
        yield "One pair of lines for each fold."
        yield figures.plot_learning_curves(with_history)
    yield page.Heading("A busy minute")
    yield (
        "Red marks the edges of the HGRL paper's conflict graph. Numbers are "
        "flight levels, tails point one minute ahead, and grey aircraft are outside."
    )
    minute, inspect_pools = figures.select_busy_minute(data), models.get(model.name).inspect_pools
    yield figures.plot_conflict_graph(minute, data)
    if inspect_pools and (pools := inspect_pools(model.config, model.state, minute)):
        yield page.Heading("Pooling and learned structure")
        yield (
            f"The first network of the saved {model.name} model, on the same minute. Each pool "
            "retains the aircraft with the highest scores, and learns new edges among them. "
            "Darker edges have larger weights."
        )
        yield figures.describe_pools(pools, minute)
        yield figures.plot_pools(pools, minute, data)
    yield page.Heading("What was read")
    yield page.Verbatim(data.receipt)


def run(config: settings.Config, directory: run_directory.RunDirectory) -> None:
    """Compares the models of `config`, writes to `directory` and prints the scores."""
    data = data_loading.load_dataset(config)
    cross_validation.log_progress(data.receipt)
    folds = cross_validation.make_folds(
        data, config.split, config.seed, settings.get_model_names(config)
    )
    trials = [
        cross_validation.ModelSpec(name, settings.get_model_config(config, name), config.seed)
        for name in data_loading.select_model_names(config, data)
    ]
    results = {t.name: cross_validation.evaluate_trial(t, data, folds, directory) for t in trials}
    scores = cross_validation.score_results(results, data)
    values = {"split": config.split, "samples": int(data.labeled.sum())}
    first = results[trials[0].name]
    levels = {name: result.prediction.level for name, result in results.items()}
    sector_scores = score_tables.score_sectors(levels, first.truth, first.index, data)
    values |= {"num_levels": data.num_levels, "models": scores, "sectors": sector_scores}
    values |= {"saved_model": trials[0].name, "raters": data.rater_agreement}
    predictions = score_tables.build_prediction_table(results, data)
    outputs.write_metrics(directory, data, values, predictions)
    directory.write_text("receipt.txt", data.receipt + "\n")
    model = outputs.write_model(directory, data, trials[0], first)
    summary: list[page.Part] = [
        score_tables.describe_basis(data, config.split),
        *_describe_epoch_limits(trials, scores),
        *_describe_small_folds(folds),
        *_describe_skewed_folds(first),
        score_tables.build_score_table(scores),
        *_describe_raters(data),
        score_tables.describe_winner(scores),
        *_describe_saved_model(scores, trials[0].name),
    ]
    title = f"Air traffic complexity: {data.traffic} traffic, {data.labels} labels"
    parts = [*summary, score_tables.describe_cuts(data, folds)]
    parts += _build_sections(results, scores, sector_scores, data, model)
    if data.recordings:
        summary.append(score_tables.build_sector_table(sector_scores))
    outputs.write_report(directory, title, parts, summary)
