"""The page of `experiments.indicators`: the score by cell, and sectors by density and structure."""

import math

import matplotlib as mpl
import numpy as np
import pandas as pd
import shapely
from matplotlib import collections, colors, ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from experiments.load import interaction_hours
from experiments.reports import page
from hgrl_jax.indicators import cells

_KIND_COLORS = {"horizontal": "#1a5fb4", "vertical": "#e08a1e", "speed": "#4b9e6b"}
_MAX_CHART_SECTORS = 50
_MAX_LABEL_LENGTH = 28
# The percentage of flight hours whose cells are within the color scale.
_SCALE_PERCENTILE = 99


def render_page(hours: interaction_hours.InteractionHours) -> str:
    """Returns the HTML page of `hours`, summed over the whole recording."""
    sums = hours.by_sector.groupby("sector")[list(interaction_hours.HOURS)].sum()
    sectors = interaction_hours.add_indicators(sums)
    sectors = sectors.sort_values("complexity_score", ascending=False)
    charted = sectors[sectors["interaction_hours"] > 0].head(_MAX_CHART_SECTORS)
    first, last = hours.by_sector["start"].agg(["min", "max"])
    parts: list[page.Part] = [
        f"{first:%Y-%m-%d %H:%M} to {last + pd.Timedelta(hours=1):%Y-%m-%d %H:%M} UTC. The score "
        "is adjusted density (minutes of interaction per flight hour) times the structural index "
        "(the sum of the vertical, horizontal and speed shares of the interactions). It is "
        "proportional to the share of the flights that the recording has.",
        *(f"The traffic is {note}." for note in hours.receipt.notes.get("Traffic", [])),
        page.Heading("Score by cell"),
        "Each cell is 20 by 20 NM, and has the traffic inside the sectors from FL085 up.",
    ]
    with mpl.rc_context(page.STYLE):
        parts.append(_draw_map(hours))
        if len(charted):
            parts += [
                page.Heading("Sectors by density and structure"),
                "A circle's area shows flight hours, and the curves join equal scores. The charts "
                f"have {len(charted)} of the {len(sectors)} sectors, with the highest scores.",
                _draw_scatter(charted),
                _draw_bars(charted),
            ]
    parts += [page.Heading("Sectors"), _format_table(sectors)]
    parts += [page.Heading("Input"), page.Verbatim(str(hours.receipt))]
    return page.render_page("Traffic complexity score", parts)


def _draw_map(hours: interaction_hours.InteractionHours) -> Figure:
    columns = interaction_hours.add_indicators(hours.by_column)
    west, south, east, north = cells.get_column_bounds(columns.index.to_numpy(np.int64))
    center_deg = (west + east)[columns["flight_hours"].argmax()] / 2
    center_deg = (center_deg + 180) % 360 - 180
    offset_deg = 360 * np.round((west - center_deg) / 360)
    west, east = west - offset_deg, east - offset_deg
    aspect = 1 / math.cos(math.radians(south.min() + north.max()) / 2)
    height_ratio = aspect * (north.max() - south.min()) / (east.max() - west.min())
    figure = Figure(figsize=(10, float(np.clip(8.6 * height_ratio + 0.5, 3, 9))))
    axes = figure.subplots()
    score = columns["complexity_score"].to_numpy()
    max_score = np.percentile(
        score, _SCALE_PERCENTILE, weights=columns["flight_hours"], method="inverted_cdf"
    )
    corners = np.array([[west, south], [east, south], [east, north], [west, north]])
    mesh = collections.PolyCollection(
        list(corners.transpose(2, 0, 1)),
        array=score,
        cmap="YlOrRd",
        norm=colors.Normalize(0, max_score or 1),
        antialiased=False,
    )
    axes.add_collection(mesh)
    rings = []
    for sector in hours.airspaces:
        footprint = shapely.union_all([prism.outline for prism in sector.prisms])
        shift_deg = 360 * round((sector.origin[1] - center_deg) / 360)
        for polygon in shapely.get_parts(footprint):
            rings.append(shapely.get_coordinates(polygon.exterior) - (shift_deg, 0))
    axes.add_collection(collections.LineCollection(rings, colors="#34435a", linewidths=0.5))
    axes.set(xlim=(west.min(), east.max()), ylim=(south.min(), north.max()), aspect=aspect)
    axes.set(xlabel="Longitude", ylabel="Latitude")
    figure.colorbar(mesh, label="Complexity score", extend="max", shrink=0.7)
    return figure


def _draw_scatter(sectors: pd.DataFrame) -> Figure:
    figure = Figure(figsize=(10, 6))
    axes = figure.subplots()
    density, structure = sectors["adjusted_density"], sectors["structural_index"]
    max_density, max_structure = 1.15 * density.max(), max(1.15 * structure.max(), 0.1)
    grid = np.linspace(0, max_density, 200), np.linspace(0, max_structure, 200)
    levels = ticker.MaxNLocator(6).tick_values(0, sectors["complexity_score"].max() or 1)[1:]
    curves = axes.contour(*grid, np.outer(*grid).T, levels, colors="#a5aebb", linewidths=0.6)
    axes.clabel(curves, fmt="score %g", fontsize=7)
    area = 12 + 500 * sectors["flight_hours"] / sectors["flight_hours"].max()
    axes.scatter(density, structure, area, color="#1a5fb4", alpha=0.45, linewidths=0, zorder=2)
    axes.set(xlabel="Adjusted density (minutes per flight hour)", ylabel="Structural index")
    figure.draw_without_rendering()
    _label_points(axes, sectors.sort_values("flight_hours", ascending=False))
    return figure


def _label_points(axes: Axes, sectors: pd.DataFrame) -> None:
    """Labels each of `sectors` on the first side where it overlaps no earlier label, if any."""
    boxes: list[mpl.transforms.Bbox] = []
    for name, row in sectors.iterrows():
        for x, y in ((1, 0), (-1, 0), (1, 1), (1, -1), (-1, 1), (-1, -1)):
            label = axes.annotate(
                name[:_MAX_LABEL_LENGTH],
                (row["adjusted_density"], row["structural_index"]),
                xytext=(4 * x, 7 * y),
                textcoords="offset points",
                ha="left" if x > 0 else "right",
                va="center",
                fontsize=7.5,
                in_layout=False,
            )
            box = label.get_window_extent()
            if not box.count_overlaps(boxes):
                boxes.append(box)
                break
            label.remove()


def _draw_bars(sectors: pd.DataFrame) -> Figure:
    figure = Figure(figsize=(10, 1 + 0.19 * len(sectors)))
    axes = figure.subplots()
    positions, left = np.arange(len(sectors)), np.zeros(len(sectors))
    for kind, color in _KIND_COLORS.items():
        share = sectors[f"{kind}_hours"] / sectors["interaction_hours"]
        score = (share * sectors["adjusted_density"]).to_numpy()
        axes.barh(positions, score, left=left, color=color, label=kind.capitalize())
        left = left + score
    axes.set_yticks(positions, sectors.index.str[:_MAX_LABEL_LENGTH])
    axes.set(xlabel="Complexity score", ylim=(len(sectors) - 0.4, -0.6))
    figure.legend(loc="outside upper right", ncols=len(_KIND_COLORS))
    return figure


def _format_table(sectors: pd.DataFrame) -> pd.DataFrame:
    values = {"Adjusted density": sectors["adjusted_density"]}
    for kind in ("vertical", "horizontal", "speed"):
        share = sectors[f"{kind}_hours"] / sectors["interaction_hours"]
        values[f"{kind.capitalize()} share"] = share
    values |= {
        "Structural index": sectors["structural_index"],
        "Complexity score": sectors["complexity_score"],
    }
    table = pd.DataFrame(values).map("{:.2f}".format, na_action="ignore")
    table.insert(0, "Flight hours", sectors["flight_hours"].map("{:,.1f}".format))
    return table.reset_index(names="Sector")
