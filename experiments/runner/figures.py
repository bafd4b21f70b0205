"""The figures of a comparison."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib as mpl
import matplotlib.dates as mdates
import numpy as np
from matplotlib import patheffects
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from experiments.datasets import dataset
from experiments.inference import explanations
from experiments.reports import page
from experiments.runner import cross_validation
from hgrl_jax import conflicts, minutes, units
from hgrl_jax.models import base

MAX_SECTORS = 8
# The approximate size of a panel of `plot_pools` and of a callsign in it, and the label positions.
_PANEL_SIZE_PT, _LABEL_SIZE_PT = np.array([300, 270]), np.array([32, 8])
_LABEL_OFFSETS_PT = np.array([(x, y) for y in (7, -7, 16, -16, 25, -25) for x in (16, -16)])


def create_panels(
    panel_count: int, column_count: int, width: float, height: float
) -> tuple[Figure, Any]:
    """Returns a figure and `panel_count` axes of `width` by `height` inches, in a grid."""
    column_count = min(column_count, panel_count)
    row_count = math.ceil(panel_count / column_count)
    figure = Figure(figsize=(width * column_count, height * row_count))
    return figure, [figure.add_subplot(row_count, column_count, n + 1) for n in range(panel_count)]


@mpl.rc_context(page.STYLE)
def plot_learning_curves(results: Mapping[str, cross_validation.CrossValidationResult]) -> Figure:
    """Plots the losses of each fold in `results`, which must all have histories."""
    figure, axes = create_panels(len(results), 3, 3.6, 2.6)
    for ax, (name, result) in zip(axes, results.items(), strict=True):
        for history in result.histories:
            ax.set_prop_cycle(None)
            lines = ax.plot(np.arange(1, len(history) + 1), history, linewidth=1)
        ax.set(title=name, xlabel="epoch", ylabel="loss")
        ax.legend(lines, ["training", "validation"])
    return figure


@mpl.rc_context(page.STYLE)
def plot_confusions(scores: Mapping[str, Any]) -> Figure:
    """Plots the confusion matrix of each model in `scores`."""
    figure, axes = create_panels(len(scores), 4, 2.7, 2.7)
    for ax, (name, score) in zip(axes, scores.items(), strict=True):
        counts = np.array(score["confusion"])
        fractions = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
        ax.imshow(fractions, cmap="Blues", vmin=0, vmax=1)
        for (true, predicted), count in np.ndenumerate(counts):
            color = "white" if fractions[true, predicted] > 0.55 else "black"
            ax.text(predicted, true, count, ha="center", va="center", color=color)
        ticks = range(len(counts))
        ax.set_xticks(ticks, [str(tick + 1) for tick in ticks])
        ax.set_yticks(ticks, [str(tick + 1) for tick in ticks])
        ax.set(title=name, xlabel="level given", ylabel="true level")
    return figure


@mpl.rc_context(page.STYLE)
def plot_daily_levels(
    results: Mapping[str, cross_validation.CrossValidationResult], data: dataset.Dataset
) -> Figure:
    """Plots true and predicted levels in `results`, for the most tested UTC day of `data`."""
    first = next(iter(results.values()))
    time_s, sector = data.minutes.time_s[first.index], data.minutes.sector[first.index]
    day = time_s // units.SECONDS_PER_DAY
    is_plotted = day == day.min() + np.argmax(np.bincount(day - day.min()))
    start_s, end_s = time_s[is_plotted].min(), time_s[is_plotted].max() + units.SECONDS_PER_MINUTE
    span = mdates.date2num(np.array([start_s, end_s], "datetime64[s]"))
    rows = {data.labels: first.truth}
    rows |= {name: result.prediction.level for name, result in results.items()}
    names = np.unique(sector[is_plotted])[:MAX_SECTORS]
    figure, axes = create_panels(len(names), 1, 10.5, 0.7 + 0.27 * len(rows))
    colors = mpl.colormaps["YlOrRd"].resampled(data.num_levels)
    for ax, name in zip(axes, names, strict=True):
        mask = is_plotted & (sector == name)
        level_grid = np.full((len(rows), (end_s - start_s) // 60), np.nan)
        level_grid[:, (time_s[mask] - start_s) // 60] = np.array(list(rows.values()))[:, mask]
        image = ax.imshow(
            level_grid,
            colors,
            vmin=0.5,
            vmax=data.num_levels + 0.5,
            aspect="auto",
            interpolation="nearest",
            extent=(*span, len(rows) - 0.5, -0.5),
        )
        ax.hlines(np.arange(len(rows) - 1) + 0.5, *span, color="white", linewidth=2)
        ax.set_yticks(range(len(rows)), list(rows))
        ax.xaxis_date()
        ax.xaxis.set_major_formatter(mdates.DateFormatter("%H:%M"))
        ax.set_title(f"{name}, {np.datetime64(int(start_s), 's').item():%Y-%m-%d} UTC")
    ticks = range(1, data.num_levels + 1)
    figure.colorbar(image, ax=axes, ticks=ticks, label="level", pad=0.01)
    return figure


def _compute_adjacency(padded: minutes.Padded) -> np.ndarray:
    minima = padded["separation_nm"], padded["separation_ft"]
    return np.asarray(conflicts.conflict_adjacency(minutes.get_aircraft(padded), *minima))


def select_busy_minute(data: dataset.Dataset) -> minutes.Minutes:
    """Returns the minute of `data` with the highest weighted count of aircraft and edges."""
    inside = data.minutes.inside()
    edge_counts = inside.map_minutes(lambda padded: _compute_adjacency(padded).sum((1, 2)))
    return data.minutes.take(np.array([np.argmax(inside.counts + 2 * edge_counts)]))


def _draw_sector(ax: Any, minute: minutes.Minutes, data: dataset.Dataset) -> None:
    for ring in data.outlines_nm.get(minute.sector[0], []):
        ax.fill(*ring.T, facecolor="#eef3f8", edgecolor="#8a94a2")
    ax.set(aspect="equal", xlabel="NM east", ylabel="NM north")


@mpl.rc_context(page.STYLE)
def plot_conflict_graph(minute: minutes.Minutes, data: dataset.Dataset) -> Figure:
    """Plots the aircraft and the conflict graph of one `minute` of `data`."""
    figure, (ax,) = create_panels(1, 1, 7, 6)
    _draw_sector(ax, minute, data)
    x_nm, y_nm = minute.rows["x_nm"], minute.rows["y_nm"]
    ax.scatter(x_nm, y_nm, 14, np.where(minute.rows["inside"], "#1f4e8c", "#aab2bd"), zorder=3)
    dx_nm, dy_nm = (minute.rows[name] / 60 for name in ("vx_kt", "vy_kt"))
    ax.plot([x_nm, x_nm + dx_nm], [y_nm, y_nm + dy_nm], "#8a94a2", linewidth=0.8)
    inside = minute.inside()
    x_nm, y_nm = inside.rows["x_nm"], inside.rows["y_nm"]
    for x, y, altitude_ft in zip(x_nm, y_nm, inside.rows["altitude_ft"], strict=True):
        label = f"{altitude_ft / units.FT_PER_FLIGHT_LEVEL:03.0f}"
        ax.annotate(label, (x, y), (3, 3), textcoords="offset points", size=7)
    endpoints = np.array(np.nonzero(_compute_adjacency(next(inside.iter_batches())[1])[0]))
    ax.plot(x_nm[endpoints], y_nm[endpoints], color="#d62728", linewidth=2)
    ax.scatter(x_nm[endpoints[0]], y_nm[endpoints[0]], 24, "#d62728", zorder=4)
    timestamp = np.datetime64(int(minute.time_s[0]), "s").item()
    title = f"{minute.sector[0]}, {timestamp:%Y-%m-%d %H:%M} UTC: {len(x_nm)} aircraft, "
    ax.set_title(f"{title}edges: {endpoints.shape[1] // 2}")
    return figure


def _draw_edges(ax: Any, xy_nm: np.ndarray, weights: np.ndarray, color: str) -> None:
    """Draws `[n, n]` `weights` between `[n, 2]` `xy_nm`, with opacity rising with weight."""
    weights = np.triu(np.maximum(weights, weights.T), 1).astype(float)
    endpoints = np.argwhere(weights > 0)
    if len(endpoints):
        colors = mpl.colors.to_rgba_array(color, weights[weights > 0] / weights.max())
        ax.add_collection(LineCollection(list(xy_nm[endpoints]), colors=colors, linewidths=1.2))


def _label_points(ax: Any, xy_nm: np.ndarray, labels: np.ndarray) -> None:
    """Writes `labels` beside `[n, 2]` `xy_nm`, each at the first offset clear of earlier ones."""
    ax.autoscale_view()
    spans_nm = np.ptp([ax.get_xlim(), ax.get_ylim()], axis=1)
    points = xy_nm * np.min(_PANEL_SIZE_PT / spans_nm)
    centers, halo = np.zeros((0, 2)), [patheffects.withStroke(linewidth=2, foreground="white")]
    line = {"arrowstyle": "-", "color": "#8a94a2", "linewidth": 0.4, "shrinkA": 0, "shrinkB": 2}
    for xy, point, label in zip(xy_nm, points, labels, strict=True):
        distances = np.abs(point + _LABEL_OFFSETS_PT[:, None] - centers)
        overlap_counts = (distances < _LABEL_SIZE_PT).all(axis=-1).sum(axis=-1)
        offset = _LABEL_OFFSETS_PT[overlap_counts.argmin()]
        centers = np.vstack([centers, point + offset])
        style = {"size": 6, "ha": "center", "va": "center", "textcoords": "offset points"}
        ax.annotate(label, xy, offset, arrowprops=line, path_effects=halo, **style)


def describe_pools(pools: Sequence[base.Pool], minute: minutes.Minutes) -> str:
    """Returns a sentence on the aircraft of `minute` that enter the first of `pools`."""
    node_count, inside_count = len(pools[0].rows), minute.rows["inside"].sum()
    if node_count == inside_count:
        return f"The graph holds the {inside_count} aircraft inside the sector."
    return (
        f"The graph holds {node_count} aircraft, more than the {inside_count} counted above, "
        "because the model also reads those that are about to enter or are near the boundary."
    )


@mpl.rc_context(page.STYLE)
def plot_pools(
    pools: Sequence[base.Pool], minute: minutes.Minutes, data: dataset.Dataset
) -> Figure:
    """Plots the input and the output of each of `pools` on one `minute` of `data` (Fig. 7)."""
    figure, axes = create_panels(2 * len(pools), 2, 5.4, 4.6)
    xy_nm = np.stack([minute.rows["x_nm"], minute.rows["y_nm"]], axis=1)
    labels = explanations.get_aircraft_labels(minute)
    for depth, (pool, before, after) in enumerate(
        zip(pools, axes[::2], axes[1::2], strict=True), 1
    ):
        for ax in (before, after):
            _draw_sector(ax, minute, data)
            ax.scatter(*xy_nm[pools[0].rows].T, 10, "#c9ced6")
        _draw_edges(before, xy_nm[pool.rows], pool.adjacency, "#d62728")
        points = before.scatter(*xy_nm[pool.rows].T, 28, pool.scores, zorder=3)
        figure.colorbar(points, ax=before, label="information score", shrink=0.7)
        inside_count = minute.rows["inside"][pool.rows].sum()
        outside = f", {len(pool.rows) - inside_count} outside" * int(inside_count < len(pool.rows))
        before.set_title(f"Pool {depth}: {inside_count} aircraft inside{outside}, and their edges")
        _draw_edges(after, xy_nm[pool.kept], pool.structure, "#1f4e8c")
        after.scatter(*xy_nm[pool.kept].T, 28, "#1f4e8c", zorder=3)
        after.set_title(f"{len(pool.kept)} retained, and their learned structure")
        _label_points(after, xy_nm[pool.kept], labels[pool.kept])
    return figure
