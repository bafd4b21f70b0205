"""The HGRL paper's section 4: every model on each kind of sector, under two splits."""

import copy
import dataclasses
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from data_tools.simulator import settings as simulator_settings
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
from experiments.studies import hgrl_study_figures
from hgrl_jax import models, trained
from hgrl_jax.evaluation import metrics, splits

_ABLATED_MODEL = "hgrl_without_instructions"
# The groups of the paper's Table 5. Any other model follows them.
_GROUPS = {
    "factors": ("bpnn", "svm"),
    "global pooling": ("gcn", "gat", "graphsage", "gin"),
    "hierarchical pooling": ("diffpool", "asap", "mincut"),
    "HGRL": ("hgrl_nci", "hgrl_paper"),
}
_FACTORS, _GLOBAL, _HIERARCHICAL, _ = _GROUPS.values()
# Each claim states that the first group has a lower mean MAE than the second.
_CLAIMS = {
    "graphs over factors": (_GLOBAL + _HIERARCHICAL + _GROUPS["HGRL"], _FACTORS),
    "hierarchical over global pooling": (_HIERARCHICAL, _GLOBAL),
    "hgrl_paper over the graph baselines": (("hgrl_paper",), _GLOBAL + _HIERARCHICAL),
    "instructions over none, hgrl_paper": (("hgrl_paper",), ("hgrl_nci",)),
    "instructions over none, hgrl": (("hgrl",), (_ABLATED_MODEL,)),
}


class Comparison(NamedTuple):
    """The results of all models on one dataset under one split."""

    sector: str
    split: str
    data: dataset.Dataset
    results: dict[str, cross_validation.CrossValidationResult]
    scores: dict[str, Any]


def _load_datasets(config: settings.Config) -> Iterator[tuple[str, dataset.Dataset]]:
    """Yields the traffic that `config` specifies, by default each simulated sector kind."""
    if config.data.tracks or config.simulation.kind:
        yield config.simulation.kind or "supplied", data_loading.load_dataset(config)
        return
    sector_config = copy.deepcopy(config)
    for kind in simulator_settings.KINDS:
        sector_config.simulation.kind = kind
        yield kind, data_loading.load_dataset(sector_config)


def _build_trials(
    config: settings.Config, data: dataset.Dataset, split: str
) -> dict[str, cross_validation.ModelSpec]:
    """Returns a trial for each model, plus `hgrl` without instructions under `config.split`."""
    trials = {
        name: cross_validation.ModelSpec(name, settings.get_model_config(config, name), config.seed)
        for name in settings.get_model_names(config)
    }
    if (hgrl := trials.get("hgrl")) and split == config.split:
        resolved = trained.resolve_config("hgrl", hgrl.config, data.minutes)
        if models.get("hgrl").needs_instructions(resolved):
            ablated = dataclasses.replace(hgrl.config, instructions=False)
            trials[_ABLATED_MODEL] = hgrl._replace(config=ablated)
    return trials


def evaluate_claims(
    results: dict[str, cross_validation.CrossValidationResult], block: np.ndarray
) -> dict[str, dict[str, Any]]:
    """Tests each claim of the paper whose models are all in `results`.

    Args:
        results: by model name, all on the same test minutes.
        block: `[S]` the block of time of each of those minutes.

    Returns:
        For each claim, the `mean` and 95% `interval` of the MAE difference, which is
        negative if the claim holds, and a `verdict`.
    """
    claims = {}
    for claim, sides in _CLAIMS.items():
        if all(name in results for side in sides for name in side):
            better, worse = (
                np.mean([results[name].errors for name in side], axis=0) for side in sides
            )
            difference = metrics.compute_paired_difference(better, worse, block)
            low, high = difference["interval"]
            status = "holds" if high < 0 else "reversed" if low > 0 else "unclear"
            claims[claim] = difference | {"verdict": status}
    return claims


def _evaluate_comparison_claims(comparison: Comparison) -> dict[str, dict[str, Any]]:
    test_index = next(iter(comparison.results.values())).index
    return evaluate_claims(comparison.results, comparison.data.assign_blocks(test_index))


def _build_score_table(comparisons: list[Comparison]) -> pd.DataFrame:
    """Returns the counterpart of Table 5, with a column for each score and sector."""
    group = {name: title for title, names in _GROUPS.items() for name in names}
    scores = comparisons[0].scores
    names = [name for name in group | scores if name in scores]
    table = {"model": names, "group": [group.get(name, "") for name in names]}
    for key, title, format_spec in (
        ("mae", "MAE", ".3f"),
        ("accuracy", "accuracy", ".1%"),
        ("macro_f1_paper", "macro-F1", ".1%"),
    ):
        for comparison in comparisons:
            cells = [f"{comparison.scores[name][key]:{format_spec}}" for name in names]
            table[f"{title}, {comparison.sector}"] = cells
            if key == "accuracy":
                share = comparison.scores[names[0]]["commonest_share"]
                table[f"commonest, {comparison.sector}"] = [f"{share:.1%}"] * len(names)
    return pd.DataFrame(table)


def _build_claim_table(comparisons: list[Comparison]) -> pd.DataFrame:
    """Returns each claim's verdict and difference in MAE, for each sector."""
    template = "{verdict}: {mean:+.3f} ({interval[0]:+.3f} to {interval[1]:+.3f})"
    table = {
        comparison.sector: {
            claim: template.format(**difference)
            for claim, difference in _evaluate_comparison_claims(comparison).items()
        }
        for comparison in comparisons
    }
    return pd.DataFrame(table).reset_index(names="claim")


def _build_summary(split: str, comparisons: list[Comparison]) -> Iterator[page.Part]:
    yield page.Heading(f"Split: {split}")
    for comparison in comparisons:
        yield f"{comparison.sector}: {score_tables.describe_basis(comparison.data, split)}"
        yield score_tables.describe_winner(comparison.scores)
    yield _build_score_table(comparisons)
    if len(table := _build_claim_table(comparisons)):
        yield (
            "The paper's conclusions, as differences in mean MAE with 95% intervals "
            "from blocks of time. They leave out the spread between seeds."
        )
        yield table


def _build_detail_section(comparison: Comparison) -> Iterator[page.Part]:
    yield page.Heading(f"{comparison.sector}, split: {comparison.split}")
    yield hgrl_study_figures.plot_radar(comparison.scores)
    yield score_tables.build_score_table(comparison.scores)
    if with_history := {
        name: result for name, result in comparison.results.items() if result.histories
    }:
        yield (
            "A network whose validation loss is still falling at the end was stopped "
            "by its cap; --config=hgrl_study:full allows the paper's 1,000 epochs."
        )
        yield figures.plot_learning_curves(with_history)


def _build_traffic_section(comparison: Comparison, config: settings.Config) -> Iterator[page.Part]:
    yield page.Heading(f"{comparison.sector}: the traffic")
    yield "The first fold's levels. Proxy labels are cut at the training quantiles."
    fold = cross_validation.make_folds(
        comparison.data, comparison.split, config.seed, settings.get_model_names(config)
    )[0]
    yield hgrl_study_figures.plot_level_distribution(comparison.data, fold)
    yield figures.plot_conflict_graph(figures.select_busy_minute(comparison.data), comparison.data)
    yield page.Verbatim(comparison.data.receipt)


def _write_metrics(comparisons: list[Comparison], directory: run_directory.RunDirectory) -> None:
    entries, tables = [], []
    for comparison in comparisons:
        sector, split, data, results, scores = comparison
        claims = _evaluate_comparison_claims(comparison)
        entries.append({"sector": sector, "split": split, "models": scores, "claims": claims})
        tables.append(score_tables.build_prediction_table(results, data).assign(split=split))
    metrics = entries[0] | {"comparisons": entries}
    outputs.write_metrics(
        directory, comparisons[0].data, metrics, pd.concat(tables, ignore_index=True)
    )


def run(config: settings.Config, directory: run_directory.RunDirectory) -> None:
    """Runs the comparisons of `config`, writes to `directory` and prints the tables.

    `model.npz` and the top level of `metrics.json` use the first sector and `config.split`.
    """
    split_kinds = list(dict.fromkeys(filter(None, (config.split, config.second_split))))
    splits.check_kind(split_kinds[-1])
    comparisons = []
    for sector, data in _load_datasets(config):
        folds_by_split = {
            kind: cross_validation.make_folds(
                data, kind, config.seed, settings.get_model_names(config)
            )
            for kind in split_kinds
        }
        for split, folds in folds_by_split.items():
            cross_validation.log_progress(f"{sector}: {score_tables.describe_basis(data, split)}")
            results = {
                name: cross_validation.evaluate_trial(trial, data, folds, directory)
                for name, trial in _build_trials(config, data, split).items()
            }
            scores = cross_validation.score_results(results, data)
            comparisons.append(Comparison(sector, split, data, results, scores))
    _write_metrics(comparisons, directory)

    first = comparisons[0]
    summary: list[page.Part] = []
    for split in split_kinds:
        summary += _build_summary(
            split, [comparison for comparison in comparisons if comparison.split == split]
        )
    parts = ["Macro-F1 in the first tables is the paper's Eq. 20.", *summary]
    for comparison in comparisons:
        parts += (
            _build_traffic_section(comparison, config) if comparison.split == config.split else []
        )
        parts += _build_detail_section(comparison)
    title = f"The HGRL study: {first.data.traffic} traffic, {first.data.labels} labels"
    name, trial = next(iter(_build_trials(config, first.data, first.split).items()))
    outputs.write_model(directory, first.data, trial, first.results[name])
    spaced_summary: list[page.Part] = []
    for part in summary:
        spaced_summary += [part, ""] if isinstance(part, pd.DataFrame) else [part]
    outputs.write_report(directory, title, parts, spaced_summary)
