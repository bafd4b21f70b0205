"""Draws the map and the vertical profile of dynamic density."""

import matplotlib as mpl
import numpy as np
import shapely
from matplotlib import collections, patheffects, ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from data_tools.airspace import adjacency, geodesy
from experiments.load.planner import Plan
from experiments.load.recording import Recording
from experiments.reports import page
from hgrl_jax.load import scenarios

_CELL_SIZES_NM = np.array([1, 2, 5, 10, 20, 50, 100])
# Smaller cells would show sampling noise, or be smaller than a pixel.
_MIN_STATES_PER_CELL, _MAX_CELLS_PER_SIDE = 4, 200
_BAND_FT = 1000
_KIND_COLOURS = ("#a9cbd6", "#f5be62", "#dd5f36", "#7a1420")
_MAX_LABELS = 20
# The width and height of a label, as fractions of the map.
_LABEL_SIZE = np.array([0.1, 0.04])


def compute_density_shares(recording: Recording) -> np.ndarray:
    """Returns `[R, 4]` each aircraft's part of the mean density of the entire airspace.

    The columns are `scenarios.TERM_KINDS`. Pairs count across sector boundaries, and an aircraft
    is averaged over the minutes in which its sector is observed.
    """
    traffic = recording.traffic
    sector_index = traffic.membership.indices[traffic.membership.indptr[:-1]]
    is_observed = recording.is_observed[traffic.scenario, sector_index]
    minute_counts = np.maximum(recording.is_observed.sum(axis=0), 1)[sector_index]
    return traffic.compute_shares() * (is_observed / minute_counts)[:, None]


def draw_hot_spots(plan: Plan) -> Figure:
    """Returns a figure of where the mean density of the entire airspace of `plan` arises."""
    shares = compute_density_shares(plan.recording)
    with mpl.rc_context(page.STYLE):
        figure = Figure(figsize=(9, 4.6))
        map_axes, profile_axes = figure.subplots(1, 2, width_ratios=(3, 1))
        _draw_map(figure, map_axes, plan, shares.sum(axis=1))
        _draw_profile(profile_axes, plan.recording.traffic.points[:, 2], shares)
    return figure


def _draw_map(figure: Figure, axes: Axes, plan: Plan, shares: np.ndarray) -> None:
    rows, sectors = plan.recording.traffic.points, plan.airspace.sectors
    merged = adjacency.merge_sectors(sectors)
    west, south, east, north = merged.bounds
    latitude, longitude = merged.origin
    nm_per_deg = 60 * np.array([np.cos(np.radians(latitude)), 1])
    extent_nm = (nm_per_deg * (east - west, north - south)).max()
    area_nm2 = np.prod(nm_per_deg * (east - west, north - south))
    min_cell_nm = np.sqrt(area_nm2 * _MIN_STATES_PER_CELL / len(shares))
    min_cell_nm = np.clip(min_cell_nm, extent_nm / _MAX_CELLS_PER_SIDE, extent_nm / 25)
    cell_nm = _CELL_SIZES_NM[np.searchsorted(_CELL_SIZES_NM[:-1], min_cell_nm)]
    x_step, y_step = cell_nm / nm_per_deg
    edges = np.arange(west, east + x_step, x_step), np.arange(south, north + y_step, y_step)
    points = longitude + geodesy.wrap_deg(rows[:, 1] - longitude), rows[:, 0]
    cells = np.histogram2d(*points, edges, weights=shares)[0].T
    # The scale saturates, so that a few extreme cells do not hide the rest.
    highest = np.quantile(cells[cells > 0], 0.995) if cells.any() else 1
    mesh = axes.pcolormesh(
        *edges, np.ma.masked_equal(cells, 0), cmap="YlOrRd", vmin=0, vmax=highest
    )
    label = f"Mean dynamic density in a cell of {cell_nm} by {cell_nm} NM"
    figure.colorbar(mesh, label=label, orientation="horizontal", shrink=0.6, extend="max")

    rings = shapely.get_rings(shapely.get_parts([prism.outline for prism in merged.prisms]))
    outlines = [shapely.get_coordinates(ring) for ring in rings]
    axes.add_collection(collections.LineCollection(outlines, colors="#34435a", linewidths=0.4))
    axes.set(aspect=1 / np.cos(np.radians(latitude)), xlabel="Longitude", ylabel="Latitude")
    axes.xaxis.set_major_formatter(lambda x, _: f"{geodesy.wrap_deg(np.asarray(x)):g}")
    if len(sectors) > _MAX_LABELS:
        return
    # Stacked sectors share one label position.
    names_by_position: dict[tuple[float, float], list[str]] = {}
    for sector in sectors:
        outline = max((prism.outline for prism in sector.prisms), key=shapely.area)
        point = outline.representative_point()
        position = float(longitude + geodesy.wrap_deg(point.x - longitude)), point.y
        for other in names_by_position:
            if (np.abs(np.subtract(position, other)) * nm_per_deg < extent_nm * _LABEL_SIZE).all():
                position = other
        names_by_position.setdefault(position, []).append(sector.name[:16])
    halo = [patheffects.withStroke(linewidth=2, foreground="white")]
    for position, names in names_by_position.items():
        text = "\n".join(names) if len(names) <= 3 else f"{names[0]}\nand {len(names) - 1} more"
        axes.text(*position, text, size=7, ha="center", va="center", path_effects=halo)


def _draw_profile(axes: Axes, altitude_ft: np.ndarray, shares: np.ndarray) -> None:
    bands, band_index = np.unique(np.round(altitude_ft / _BAND_FT), return_inverse=True)
    left = np.zeros(len(bands))
    for kind, colour, values in zip(scenarios.TERM_KINDS, _KIND_COLOURS, shares.T, strict=True):
        widths = np.bincount(band_index, values)
        axes.barh(bands * _BAND_FT / 100, widths, 8.5, left, color=colour, label=kind)
        left += widths
    axes.yaxis.set_major_locator(ticker.MaxNLocator(steps=[1, 2, 5, 10], integer=True))
    axes.set(xlabel="Mean dynamic density", ylabel="Flight level")
    axes.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2, fontsize=8, columnspacing=1)
