"""The tables of a comparison: for the terminal, the report and `predictions.csv`."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from experiments.datasets import dataset
from experiments.runner import cross_validation
from hgrl_jax.evaluation import metrics, splits

_LABEL_TEXT = {
    "proxy": "proxy labels (dynamic density two minutes later, not ratings)",
    "ratings": "ratings as labels",
}
_SPLIT_TEXT = {
    "blocked": "cross-validated over blocks of time",
    "random": "one random 80/10/10 split, which leaks between neighbouring minutes",
    "days": "tested on the last day and validated on the one before",
    "sector": "cross-validated over whole sectors",
    "recording": "each recording tested on models trained on the others",
}


def describe_basis(data: dataset.Dataset, split: str) -> str:
    """Returns a sentence on the size, traffic and labels of `data`, and on `split`."""
    return (
        f"{data.labeled.sum():,} sector-minutes of {data.traffic} traffic with "
        f"{_LABEL_TEXT[data.labels]} in {data.num_levels} levels; {_SPLIT_TEXT[split]}."
    )


def describe_cuts(data: dataset.Dataset, folds: Sequence[splits.Fold]) -> str:
    """Returns a sentence on where the levels of `data` begin in `folds`."""
    if data.labels == "ratings":
        return "The levels are the ratings as given."
    cuts = np.array([data.compute_cuts(fold.train) for fold in folds])
    ranges = (dict.fromkeys([f"{values.min():.1f}", f"{values.max():.1f}"]) for values in cuts.T)
    texts = [f"level {level} above {' to '.join(ends)}" for level, ends in enumerate(ranges, 2)]
    return (
        f"The cuts between levels are the {'quartiles' if data.num_levels == 4 else 'quantiles'} "
        f"of dynamic density in each fold's training minutes: {', '.join(texts)}. So the top "
        "level marks the busiest minutes of this recording, and not an overload."
    )


def build_score_table(scores: Mapping[str, Any]) -> pd.DataFrame:
    """Formats the main `scores` of `cross_validation.score_results`, with 95% intervals."""

    def format_interval(score: Any, name: str, format_spec: str) -> str:
        low, high = score["intervals"][name]
        return f"{score[name]:{format_spec}} ({low:{format_spec}} to {high:{format_spec}})"

    return pd.DataFrame(
        {
            "model": name,
            "accuracy": format_interval(score, "accuracy", ".1%"),
            "commonest": f"{score['commonest_share']:.1%}",
            "MAE": format_interval(score, "mae", ".3f"),
            "macro-F1": f"{score['macro_f1']:.3f}",
            "kappa": f"{score['kappa']:.3f}",
            "coverage": f"{score['coverage']:.1%}",
            "width": f"{score['mean_width']:.2f}",
        }
        for name, score in scores.items()
    )


def describe_winner(scores: Mapping[str, Any], subject: str = "") -> str:
    """Returns the model of `scores` with the lowest MAE, and its lead over the runner-up.

    If the model named `subject` did not win, it replaces the runner-up. The lead over dead
    reckoning is also given.
    """
    best, *others = sorted(scores, key=lambda name: scores[name]["mae"])
    others.sort(key=lambda name: name != subject)
    block_count = scores[best]["blocks"]
    blocks = f"Intervals are 95%, from {block_count} block{'s' * (block_count > 1)} of time."
    if not others:
        return blocks
    leads = []
    for name in (n for n in others if n in (others[0], "dead_reckoning")):
        difference = scores[name]["mae_difference"][best]
        low, high = difference["interval"]
        leads.append(
            f"{difference['mean']:.3f} levels below that of {name} (paired interval {low:.3f} to "
            f"{high:.3f}{'' if low > 0 else ', which includes no difference'})"
        )
    return f"{best} has the lowest MAE, {' and '.join(leads)}. {blocks}"


def score_sectors(
    levels: Mapping[str, np.ndarray], truth: np.ndarray, index: np.ndarray, data: dataset.Dataset
) -> dict[str, Any]:
    """Returns the coverage of each sector of `data`, and each model's accuracy there.

    `levels`, by model name, and `truth` are those of the `[S]` minutes at `index`.
    """
    scores: dict[str, Any] = {}
    sector = data.minutes.sector[index]
    for name in sorted({*data.coverage, *np.unique(sector).tolist()}):
        mask = sector == name
        scores[name] = {"observed": data.coverage.get(name, 1.0), "samples": int(mask.sum())}
        if name in data.recordings:
            scores[name]["recording"] = data.recordings[name]
        if mask.any():
            scores[name] |= {
                "commonest_share": metrics.compute_commonest_share(truth[mask]),
                "accuracy": {m: float(np.mean(v[mask] == truth[mask])) for m, v in levels.items()},
            }
    return scores


def build_sector_table(sector_scores: Mapping[str, Any]) -> pd.DataFrame:
    """Formats `sector_scores`, the result of `score_sectors`."""
    rows = []
    for name, score in sector_scores.items():
        row = {"sector": name} | {
            key: score[key] for key in ("recording", "samples") if key in score
        }
        shares = {"observed": score["observed"], "commonest": score.get("commonest_share")}
        shares |= score.get("accuracy", {})
        rows.append(row | {key: f"{v:.1%}" for key, v in shares.items() if v is not None})
    return pd.DataFrame(rows).fillna("")


def build_prediction_table(
    results: Mapping[str, cross_validation.CrossValidationResult], data: dataset.Dataset
) -> pd.DataFrame:
    """Returns a row for each model in `results` and each test minute of `data`."""

    def build_rows(name: str, result: cross_validation.CrossValidationResult) -> pd.DataFrame:
        probabilities, level, low, high = result.prediction
        columns = {
            "time": pd.to_datetime(data.minutes.time_s[result.index], unit="s", utc=True),
            "sector": data.minutes.sector[result.index],
            "model": name,
            "fold": result.fold,
            "labels": data.labels,
            "traffic": data.traffic,
            "value": data.value[result.index],
            "true_level": result.truth,
            "level": level,
            "level_low": low,
            "level_high": high,
        }
        columns |= {f"p{n}": p.round(5) for n, p in enumerate(probabilities.T, 1)}
        return pd.DataFrame(columns).iloc[np.argsort(result.index)]

    return pd.concat([build_rows(*item) for item in results.items()], ignore_index=True)
