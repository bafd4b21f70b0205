"""The counterparts of the paper's Figs. 3-9, A1 and A2."""

from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.figure import Figure

from experiments.reports import page
from experiments.runner import figures
from experiments.studies.small_samples import findings, trials, variations


def _plot_curve(ax: Any, sizes: Sequence[int], runs: np.ndarray, **style: Any) -> None:
    mean, low, high = np.transpose([findings.estimate_mean(size_runs) for size_runs in runs])
    (line,) = ax.plot(sizes, 100 * mean, linewidth=1.3, marker=".", **style)
    ax.fill_between(sizes, 100 * low, 100 * high, color=line.get_color(), alpha=0.15, lw=0)
    ax.set(xlabel="training samples", ylabel="%")


@mpl.rc_context(page.STYLE)
def plot_learning_curves(measurements: findings.Measurements) -> Figure:
    """Plots Fig. 3: the overall and per-level accuracy of each model in `measurements`."""
    names = [name for name in next(iter(measurements.curves.values())) if name != "AccBC"]
    figure, axes = figures.create_panels(len(names), 2, 5.2, 3.4)
    for ax, name in zip(axes, names, strict=True):
        for model, curve in measurements.curves.items():
            line = "-" if model in measurements.times else ":"
            _plot_curve(ax, measurements.sizes, curve[name], label=model, linestyle=line)
        ax.set_title(name)
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=8)
    return figure


@mpl.rc_context(page.STYLE)
def plot_members(sizes: Sequence[int], curves: Mapping[str, trials.Criteria]) -> Figure:
    """Plots Fig. 4: ensemble and member `curves` over `sizes`, a panel for each member type."""
    kinds = sorted({model.rpartition("_")[2] for model in curves}, reverse=True)
    figure, axes = figures.create_panels(len(kinds), 2, 5.2, 3.4)
    for index, (model, curve) in enumerate(curves.items()):
        ax = axes[kinds.index(model.rpartition("_")[2])]
        for name, line in (("Acc", "-"), ("AccBC", "--")):
            style = {"label": f"{model}, {name}", "color": f"C{index}", "ls": line}
            _plot_curve(ax, sizes, curve[name], **style)
        ax.legend()
    return figure


@mpl.rc_context(page.STYLE)
def plot_parameter(measurements: findings.Measurements, study: str) -> Figure:
    """Plots Fig. 5, 7, 8 or 9: each criterion against the setting that `study` varies."""
    criteria, points = measurements.studies[study], variations.STUDIES[study]
    setting = next(iter(points[0]))
    figure, axes = figures.create_panels(len(criteria), 3, 3.5, 2.6)
    for ax, (name, runs) in zip(axes, criteria.items(), strict=True):
        for size, size_runs in zip(measurements.study_sizes, runs.swapaxes(0, 1), strict=True):
            percent = np.ma.masked_invalid(100 * size_runs)
            mean, std = percent.mean(-1), percent.std(-1, ddof=1)
            x = [point[setting] for point in points]
            ax.errorbar(x, mean, std, label=size, marker=".", elinewidth=0.5)
        ax.set(title=name, xlabel=setting, ylabel="%")
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside right upper", title="samples")
    return figure


@mpl.rc_context(page.STYLE)
def plot_thresholds(measurements: findings.Measurements) -> Figure:
    """Plots Fig. 6: Acc for each threshold pair in `measurements`, and marks the best."""
    low, high = np.transpose([[*p.values()] for p in variations.STUDIES["thresholds"]])
    accuracy = 100 * measurements.studies["thresholds"]["Acc"].mean(-1).T
    figure, axes = figures.create_panels(len(accuracy), 3, 3.5, 2.8)
    for ax, size, mean in zip(axes, measurements.study_sizes, accuracy, strict=True):
        figure.colorbar(ax.scatter(low, high, 220, mean, marker="s"), label="Acc, %")
        ax.plot(low[mean.argmax()], high[mean.argmax()], "r*")
        ax.set(title=f"{size} samples", xlabel="theta_ln", ylabel="theta_nh")
        ax.margins(0.1)
    return figure


@mpl.rc_context(page.STYLE)
def plot_levels_by_factor(factors: Mapping[str, np.ndarray], level: np.ndarray) -> Figure:
    """Plots Fig. A1: `level` against each of `factors`. Marker area is the sample count."""
    figure, axes = figures.create_panels(len(factors), 4, 2.7, 2.4)
    for ax, (title, values) in zip(axes, factors.items(), strict=True):
        points, counts = np.unique([values, level], axis=1, return_counts=True)
        ax.scatter(*points, 10 * counts, alpha=0.4, linewidths=0)
        ax.set(title=title, ylabel="level", yticks=np.unique(level))
        ax.margins(0.12)
    return figure


@mpl.rc_context(page.STYLE)
def plot_regressions(
    name: str, y: np.ndarray, fits: Mapping[str, tuple[np.ndarray, np.ndarray]]
) -> Figure:
    """Plots Fig. A2: values `y` of factor `name` against each `(x, fitted y)` in `fits`."""
    figure, axes = figures.create_panels(len(fits), 4, 2.7, 2.6)
    for ax, (title, (x, fit)) in zip(axes, fits.items(), strict=True):
        ax.scatter(x, y, 8, alpha=0.4, linewidths=0)
        ax.plot(np.sort(x), fit[np.argsort(x)], color="#d62728")
        ax.set(xlabel=title, ylabel=name)
    return figure
