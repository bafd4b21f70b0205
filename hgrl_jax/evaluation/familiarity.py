"""Detects minutes that are unlike a model's training traffic."""

from typing import Any

import numpy as np

from hgrl_jax import minutes

# A minute is unfamiliar beyond the training range plus this tolerance.
_TOLERANCES = {"aircraft": 5.0, "altitude_ft": 5000.0, "groundspeed_kt": 75.0}
_MAX_DISTANCE_NM = 60.0
# A sector is unfamiliar if it differs by more than this factor from every training sector.
_MAX_RATIOS = {"depth_ft": 1.5, "area_nm2": 2.0}
_SEPARATIONS = ("separation_nm", "separation_ft")
# Little traffic flies higher, so airspace above this adds no depth.
_TRAFFIC_CEILING_FT, _VOLUME_CEILING_FT, _MIN_DEPTH_FT = 45_000.0, 66_000.0, 500.0
_NM_PER_DEG = 60.0


def _compute_statistics(table: minutes.Minutes) -> dict[str, np.ndarray]:
    """Returns `[B]` the sector's shape, and the count and mean state (or NaN) inside it."""
    inside = table.inside()
    counts = np.where(inside.counts > 0, inside.counts, np.nan)

    def compute_mean(values: np.ndarray) -> np.ndarray:
        return inside.sum_by_minute(values) / counts

    def compute_depth_ft(top_ft: float) -> np.ndarray:
        ceiling_ft = np.minimum(table.constants["ceiling_ft"], top_ft)
        return np.maximum(ceiling_ft - table.constants["floor_ft"], _MIN_DEPTH_FT)

    names = "altitude_ft", "groundspeed_kt", "latitude"
    direction = inside.sum_by_minute(np.exp(1j * np.radians(inside.rows["longitude"])))
    return {name: compute_mean(inside.rows[name]) for name in names} | {
        "aircraft": inside.counts,
        "longitude": np.angle(direction, deg=True),
        "depth_ft": compute_depth_ft(_TRAFFIC_CEILING_FT),
        "area_nm2": table.constants["volume_nm2_ft"] / compute_depth_ft(_VOLUME_CEILING_FT),
    }


def describe_traffic(table: minutes.Minutes) -> dict[str, Any]:
    """Returns, as JSON values, what `flag_unfamiliar` needs to know of the training `table`."""
    table = table.take(table.constants["has_data"])
    statistics = _compute_statistics(table)
    is_occupied = statistics["aircraft"] > 0
    positions = np.column_stack([statistics["latitude"], statistics["longitude"]])[is_occupied]
    return {
        **{name: np.unique(table.constants[name]).tolist() for name in _SEPARATIONS},
        **{name: np.unique(statistics[name][is_occupied]).tolist() for name in _MAX_RATIOS},
        "ranges": {
            name: [float(np.fmin.reduce(statistics[name])), float(np.fmax.reduce(statistics[name]))]
            for name in _TOLERANCES
        },
        "positions": np.unique(np.round(2 * positions) / 2, axis=0).tolist(),
    }


def migrate_description(description: dict[str, Any]) -> dict[str, Any]:
    """Converts the `description` of model format 1, which has one bounding box and no shapes."""
    ranges = dict(description["ranges"])
    bounds = ranges.pop("latitude"), ranges.pop("longitude")
    axes = (np.linspace(float(low), float(high), 32) for low, high in bounds)
    positions = np.stack(np.meshgrid(*axes), axis=-1).reshape(-1, 2)
    positions = np.unique(np.round(2 * positions) / 2, axis=0)
    return description | {"ranges": ranges, "positions": positions.tolist()}


def flag_unfamiliar(description: dict[str, Any], table: minutes.Minutes) -> dict[str, np.ndarray]:
    """Returns `[B]` flags for each statistic in which `table` is far from `description`.

    A statistic that `description` lacks is not compared.
    """
    statistics, flags = _compute_statistics(table), {}
    for name, (low, high) in description.get("ranges", {}).items():
        tolerance = _TOLERANCES[name]
        flags[name] = (statistics[name] < low - tolerance) | (statistics[name] > high + tolerance)
    if positions := description.get("positions"):
        distance_deg = np.full(len(table), np.inf)
        for latitude, longitude in positions:
            east_deg = (statistics["longitude"] - longitude + 180) % 360 - 180
            offset = east_deg * np.cos(np.radians(latitude)), statistics["latitude"] - latitude
            distance_deg = np.minimum(distance_deg, np.hypot(*offset))
        flags["position"] = _NM_PER_DEG * distance_deg > _MAX_DISTANCE_NM
    for name, max_ratio in _MAX_RATIOS.items():
        if references := description.get(name):
            values, index = np.unique(statistics[name], return_inverse=True)
            ratios = values[:, None] / np.array(references)
            flags[name] = ((ratios > max_ratio) | (ratios < 1 / max_ratio)).all(axis=1)[index]
    for name in _SEPARATIONS:
        references = description.get(name, table.constants[name])
        flags[name] = ~np.isin(table.constants[name], references)
    return flags
