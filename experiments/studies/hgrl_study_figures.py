"""The counterparts of the HGRL paper's Figs. 9, 10 and 11."""

from collections.abc import Mapping
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.figure import Figure

from experiments.datasets import dataset
from experiments.reports import page
from experiments.runner import figures
from hgrl_jax import levels
from hgrl_jax.evaluation import splits

_PER_LEVEL_SCORES = {"precision": "precision", "recall": "recall", "f1": "F1"}


@mpl.rc_context(page.STYLE)
def plot_level_distribution(data: dataset.Dataset, fold: splits.Fold) -> Figure:
    """Plots the level counts of `data` in the training, validation and test sets of `fold`."""
    figure, axes = figures.create_panels(3, 3, 3, 2.3)
    ticks = np.arange(1, data.num_levels + 1)
    parts = {"training": fold.train, "validation": fold.validation, "test": fold.test}
    for ax, (name, index) in zip(axes, parts.items(), strict=True):
        level = levels.assign_levels(data.value[index], data.compute_cuts(fold.train))
        ax.bar_label(ax.bar(ticks, [np.sum(level == tick) for tick in ticks]))
        ax.set(title=name, xlabel="level", ylabel="minutes", xticks=ticks)
        ax.margins(y=0.12)
    return figure


@mpl.rc_context(page.STYLE)
def plot_radar(scores: Mapping[str, Any]) -> Figure:
    """Plots accuracy and per-level precision, recall and F1 for each model in `scores`."""
    figure = Figure(figsize=(8.5, 5.8))
    ax: Any = figure.add_subplot(polar=True)
    level_count = len(next(iter(scores.values()))["f1"])
    spokes = [
        f"{title} ({n + 1})" for title in _PER_LEVEL_SCORES.values() for n in range(level_count)
    ]
    angles = np.linspace(0, 2 * np.pi, len(spokes) + 2)
    for index, (name, score) in enumerate(scores.items()):
        radii = np.hstack([score[key] for key in ("accuracy", *_PER_LEVEL_SCORES, "accuracy")])
        # The colour cycle repeats after ten lines.
        ax.plot(angles, radii, "-" if index < 10 else "--", label=name, linewidth=1.2)
    ax.set_xticks(angles[:-1], ["accuracy", *spokes])
    ax.tick_params(axis="x", pad=16)
    ax.set(ylim=(0, 1), theta_offset=np.pi / 2, theta_direction=-1)
    figure.legend(loc="outside right center")
    return figure


@mpl.rc_context(page.STYLE)
def plot_sensitivity(curves: Mapping[str, Mapping[Any, Any]]) -> Figure:
    """Plots accuracy against each setting, from the scores in `curves[setting][value]`."""
    figure, axes = figures.create_panels(len(curves), 3, 3.5, 2.8)
    for ax, (setting, scores) in zip(axes, curves.items(), strict=True):
        values = [str(value) for value in scores]
        intervals = np.array([score["intervals"]["accuracy"] for score in scores.values()])
        ax.plot(values, [score["accuracy"] for score in scores.values()], "o-")
        ax.fill_between(values, *intervals.T, alpha=0.2)
        ax.plot(values, [score["validation"]["accuracy"] for score in scores.values()], "s--")
        ax.set(xlabel=setting, ylabel="accuracy")
        ax.sharey(axes[0])
    names = ["test, with its 95% interval", "validation"]
    figure.legend(axes[0].lines, names, loc="outside upper center", ncols=2)
    return figure
