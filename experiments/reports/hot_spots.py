"""Finds the hot spots of dynamic density, and draws its map and vertical profile."""

from typing import NamedTuple

import matplotlib as mpl
import numpy as np
import pandas as pd
import shapely
from matplotlib import collections, patheffects, ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from data_tools.airspace import adjacency, geodesy, volumes
from experiments.load.planner import Plan
from experiments.load.recording import Recording
from experiments.reports import page
from hgrl_jax import units
from hgrl_jax.load import scenarios

_CELL_SIZES_NM = np.array([1, 2, 5, 10, 20, 50, 100])
# Smaller cells would show sampling noise, or be smaller than a pixel.
_MIN_STATES_PER_CELL, _MAX_CELLS_PER_SIDE = 4, 200
_BAND_FT = 1000
_KIND_COLOURS = ("#c5dde8", "#e0ae48", "#d2602a", "#6a1018")
_MAX_LABELS = 20
# The width and height of a label, as fractions of the map.
_LABEL_SIZE = np.array([0.1, 0.04])
# Hot spots are at least this many cells apart.
_MAX_HOT_SPOTS, _MIN_SPACING_CELLS = 5, 3


class HotSpot(NamedTuple):
    """A cell of the map, with the sector and then the level that hold most of its density.

    `density` is the cell's mean dynamic density, and `sector_share` that sector's part of it.
    """

    longitude: float
    latitude: float
    density: float
    sector: str
    sector_share: float
    flight_level: int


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


def draw_hot_spots(plan: Plan) -> tuple[Figure, list[HotSpot]]:
    """Returns a figure of where the mean density of `plan` arises, and the hot spots in it."""
    shares = compute_density_shares(plan.recording)
    with mpl.rc_context(page.STYLE):
        figure = Figure(figsize=(9, 4.6))
        map_axes, profile_axes = figure.subplots(1, 2, width_ratios=(3, 1))
        spots = _draw_map(figure, map_axes, plan, shares.sum(axis=1))
        _draw_profile(profile_axes, plan.recording.traffic.points[:, 2], shares)
    return figure, spots


def _find_hot_spots(
    plan: Plan, shares: np.ndarray, points: tuple[np.ndarray, ...], edges: tuple[np.ndarray, ...]
) -> list[HotSpot]:
    """Returns the densest cells between `edges`, for aircraft at `points` with `shares`."""
    traffic = plan.recording.traffic
    x, y = (np.digitize(values, limits[1:-1]) for values, limits in zip(points, edges, strict=True))
    first_entries = traffic.membership.indptr[:-1]
    bands = np.round(traffic.points[:, 2] / _BAND_FT)
    rows = pd.DataFrame(
        {"x": x, "y": y, "sector": traffic.membership.indices[first_entries], "band": bands}
    ).assign(share=shares)
    totals = rows[shares > 0].groupby(["x", "y"], as_index=False)["share"].sum()
    spots: list[HotSpot] = []
    while len(totals) and len(spots) < _MAX_HOT_SPOTS:
        column, row = totals.loc[totals["share"].idxmax(), ["x", "y"]].astype(int)
        cell = rows[(x == column) & (y == row)]
        by_sector = cell.groupby("sector")["share"].sum()
        sector = int(by_sector.idxmax())
        band = cell[cell["sector"] == sector].groupby("band")["share"].sum().idxmax()
        spots.append(
            HotSpot(
                edges[0][column : column + 2].mean(),
                edges[1][row : row + 2].mean(),
                by_sector.sum(),
                plan.airspace.sectors[sector].name,
                by_sector.max() / by_sector.sum(),
                round(band * _BAND_FT / units.FT_PER_FLIGHT_LEVEL),
            )
        )
        distances = (totals[["x", "y"]] - [column, row]).abs().max(axis=1)
        totals = totals[distances >= _MIN_SPACING_CELLS]
    return spots


def _draw_map(figure: Figure, axes: Axes, plan: Plan, shares: np.ndarray) -> list[HotSpot]:
    rows, sectors = plan.recording.traffic.points, plan.airspace.sectors
    merged = adjacency.merge_sectors(sectors)
    west, south, east, north = merged.bounds
    latitude, longitude = merged.origin
    nm_per_deg = 60 * np.array([np.cos(np.radians(latitude)), 1])
    extent_nm = (nm_per_deg * (east - west, north - south)).max()
    area_nm2 = np.prod(nm_per_deg * (east - west, north - south))
    min_cell_nm = np.sqrt(area_nm2 * _MIN_STATES_PER_CELL / max(len(shares), 1))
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
    spots = _find_hot_spots(plan, shares, points, edges)
    halo = [patheffects.withStroke(linewidth=2, foreground="white")]
    circle = {"boxstyle": "circle,pad=0.15", "facecolor": "white", "linewidth": 0.8}
    for number, spot in enumerate(spots, 1):
        axes.text(*spot[:2], str(number), size=7, ha="center", va="center", bbox=circle)
    # A label is omitted where it would cover another.
    labels = _locate_sectors(sectors, longitude) if len(sectors) <= _MAX_LABELS else []
    positions = np.array([label[:2] for label in labels] + [spot[:2] for spot in spots])
    for x, y, name in labels:
        offsets_nm = np.abs(positions - (x, y)) * nm_per_deg
        if (offsets_nm < extent_nm * _LABEL_SIZE).all(axis=1).sum() == 1:
            axes.text(x, y, name[:16], size=7, ha="center", va="center", path_effects=halo)
    return [spot._replace(longitude=(spot.longitude + 180) % 360 - 180) for spot in spots]


def _locate_sectors(
    sectors: list[volumes.Sector], longitude: float
) -> list[tuple[float, float, str]]:
    """Returns a point and the name of each of `sectors` that has no other above or below it.

    The point's longitude is within 180 degrees of `longitude`.
    """
    outlines = [max((prism.outline for prism in s.prisms), key=shapely.area) for s in sectors]
    points = shapely.point_on_surface(outlines)
    return [
        (longitude + float(geodesy.wrap_deg(point.x - longitude)), point.y, sector.name)
        for sector, point in zip(sectors, points, strict=True)
        if shapely.contains(outlines, point).sum() == 1
    ]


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
