"""Scores of predicted levels (HGRL paper, Eq. 15-20), with intervals. Needs no JAX."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy import special

from hgrl_jax.evaluation import calibration

# The upper quantile of a central 95% interval.
_QUANTILE = 0.975


def compute_confusion(
    truth: np.ndarray, level: np.ndarray, num_levels: int, block: np.ndarray
) -> np.ndarray:
    """Returns `[blocks, C, C]` counts of `truth` (rows) by predicted `level`, per `block`."""
    names, block = np.unique(block, return_inverse=True)
    counts = np.zeros((len(names), num_levels, num_levels), int)
    np.add.at(counts, (block, truth - 1, level - 1), 1)
    return counts


def _compute_ratio(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    return numerator / np.where(denominator > 0, denominator, 1)


def compute_scores(counts: np.ndarray) -> dict[str, np.ndarray]:
    """Returns the scores of `counts`, `[..., C, C]` confusion matrices.

    `precision`, `recall` and `f1` are `[..., C]`, and 0 where undefined; their means
    exclude a level that is neither true nor predicted. `macro_f1` is the mean of `f1`.
    `macro_f1_paper` (Eq. 20) is the harmonic mean of macro precision and recall.
    `kappa` has quadratic weights.
    """
    axes = (-2, -1)
    joint = counts / counts.sum(axis=axes, keepdims=True)
    actual, predicted = joint.sum(axis=-1), joint.sum(axis=-2)
    correct = np.diagonal(joint, axis1=-2, axis2=-1)
    distance = np.abs(np.subtract.outer(*[np.arange(joint.shape[-1])] * 2))
    baseline = (actual[..., None] * predicted[..., None, :] * distance**2).sum(axis=axes)
    per_level = {
        "precision": _compute_ratio(correct, predicted),
        "recall": _compute_ratio(correct, actual),
        "f1": _compute_ratio(2 * correct, actual + predicted),
    }
    level_count = np.sum(actual + predicted > 0, axis=-1)
    macro = {f"macro_{name}": score.sum(axis=-1) / level_count for name, score in per_level.items()}
    precision, recall = macro["macro_precision"], macro["macro_recall"]
    return {
        "accuracy": correct.sum(axis=-1),
        "mae": (joint * distance).sum(axis=axes),
        **macro,
        "macro_f1_paper": _compute_ratio(2 * precision * recall, precision + recall),
        "kappa": _compute_ratio(baseline - (joint * distance**2).sum(axis=axes), baseline),
        **per_level,
    }


def _estimate_half_width(replicates: np.ndarray) -> float:
    """Returns half a 95% interval from `[blocks]` `replicates`, which each omit one block.

    It is the jackknife's standard error times Student's quantile, which keeps its coverage
    with few blocks, unlike a percentile bootstrap.
    """
    degrees = len(replicates) - 1
    return float(special.stdtrit(degrees, _QUANTILE) * np.sqrt(degrees * np.var(replicates)))


def _estimate_proportion_interval(proportion: float, half_width: float, size: int) -> list[float]:
    """Returns Wilson's interval for the effective sample size that `half_width` implies.

    Near 0 and 1 it is asymmetric, and it is never narrower than for `size` independent samples.
    """
    variance = proportion * (1 - proportion)
    ratio = max(half_width**2 / variance if variance else 0, special.ndtri(_QUANTILE) ** 2 / size)
    radius = np.sqrt(ratio * variance + ratio**2 / 4)
    return [(proportion + ratio / 2 + sign * radius) / (1 + ratio) for sign in (-1, 1)]


def compute_intervals(counts: np.ndarray) -> dict[str, list[float]]:
    """Returns 95% intervals of the scalar scores of `[blocks, C, C]` confusion `counts`.

    With one block, each interval is the score's entire range.
    """
    intervals = {}
    replicates = compute_scores(counts.sum(axis=0) - counts) if len(counts) > 1 else {}
    for name, score in compute_scores(counts.sum(axis=0)).items():
        if score.ndim:
            continue
        low, high = {"mae": (0, counts.shape[-1] - 1), "kappa": (-1, 1)}.get(name, (0, 1))
        interval = [low, high]
        if replicates:
            width = _estimate_half_width(replicates[name])
            interval = [score - width, score + width]
            if name in ("accuracy", "mae"):
                scaled = _estimate_proportion_interval(score / high, width / high, counts.sum())
                interval = [min(interval[0], high * scaled[0]), max(interval[1], high * scaled[1])]
        intervals[name] = np.clip(interval, low, high).astype(float).tolist()
    return intervals


def summarize_scores(
    truth: np.ndarray, prediction: calibration.Prediction, block: np.ndarray
) -> dict[str, Any]:
    """Returns every score of `prediction` against `[S]` `truth` as JSON values.

    Intervals treat each time `block` as one observation, since errors of adjacent minutes
    are correlated.
    """
    num_levels = prediction.probabilities.shape[1]
    counts = compute_confusion(truth, prediction.level, num_levels, block)
    covered = (prediction.low <= truth) & (truth <= prediction.high)
    return {
        name: values.tolist() for name, values in compute_scores(counts.sum(axis=0)).items()
    } | {
        "commonest_share": compute_commonest_share(truth),
        "coverage": float(covered.mean()),
        "mean_width": float(np.mean(prediction.high - prediction.low + 1)),
        "log_loss": float(calibration.compute_log_loss(prediction.probabilities, truth).mean()),
        "confusion": counts.sum(axis=0).tolist(),
        "blocks": len(counts),
        "intervals": compute_intervals(counts),
    }


def compute_commonest_share(truth: np.ndarray) -> float:
    """Returns the accuracy of always predicting the most frequent of the levels `truth`."""
    return float(np.bincount(truth.ravel()).max() / truth.size)


def compute_paired_difference(
    errors: np.ndarray, others: np.ndarray, block: np.ndarray
) -> dict[str, Any]:
    """Returns the `mean` of `[S]` `errors - others`, and its 95% `interval` by `block`.

    With one block, the interval spans plus and minus the largest error.
    """
    block = np.unique(block, return_inverse=True)[1]
    sums, sizes = np.bincount(block, errors - others), np.bincount(block)
    mean = float(np.mean(errors - others))
    if len(sums) == 1:
        limit = float(np.abs([errors, others]).max())
        return {"mean": mean, "interval": [-limit, limit]}
    width = _estimate_half_width((sums.sum() - sums) / (sizes.sum() - sizes))
    return {"mean": mean, "interval": [mean - width, mean + width]}


def compare_predictions(
    truth: np.ndarray, predictions: Mapping[str, calibration.Prediction], block: np.ndarray
) -> dict[str, Any]:
    """Returns `summarize_scores` of `predictions` by name, with paired differences in MAE.

    All `predictions` are for the `[S]` minutes of `truth` and `block`.
    """
    errors = {name: np.abs(prediction.level - truth) for name, prediction in predictions.items()}
    scores = {name: summarize_scores(truth, p, block) for name, p in predictions.items()}
    for name, score in scores.items():
        score["mae_difference"] = {
            other: compute_paired_difference(errors[name], errors[other], block)
            for other in errors
            if other != name
        }
    return scores
