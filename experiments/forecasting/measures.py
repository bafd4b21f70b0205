"""Measures the occupancy, dynamic density and load of sectors in sampled or observed traffic."""

from collections.abc import Callable, Sequence

import jax
import numpy as np
import pandas as pd

from data_tools.airspace import geodesy, position_index, volumes
from data_tools.snapshots import sector_table, state_table
from hgrl_jax import columns, density, errors, levels
from hgrl_jax.forecasting import history
from hgrl_jax.graphs import bucketing, geometry

# The last axis of a result.
MEASURES = ("aircraft", "dynamic_density", "load")
_PAIRS_PER_BATCH = 2**17

type _Projection = Callable[[volumes.Sector, np.ndarray, np.ndarray], tuple]


def compute_regions(sectors: Sequence[volumes.Sector]) -> np.ndarray:
    """Returns `[G, 3]` the latitude, longitude and radius (NM) of circles around `sectors`."""
    regions = []
    for sector in sectors:
        west, south, east, north = sector.bounds
        corners = np.meshgrid(np.linspace(south, north, 5), np.linspace(west, east, 5))
        *_, distance_nm = geodesy.solve_inverse(*sector.origin, *np.reshape(corners, (2, -1)))
        regions.append((*sector.origin, 1.02 * distance_nm.max()))
    return np.array(regions)


def _project_orthographic(
    sector: volumes.Sector, latitude: np.ndarray, longitude: np.ndarray
) -> tuple:
    """Approximates `sector.project_points`, well within the spread of samples, and faster."""
    origin_rad = float(np.radians(sector.origin[0]))
    sine, cosine = float(np.sin(origin_rad)), float(np.cos(origin_rad))
    latitude_rad, east_rad = np.radians(latitude), np.radians(longitude - sector.origin[1])
    parallel_nm = history.EARTH_RADIUS_NM * np.cos(latitude_rad)
    north_nm = history.EARTH_RADIUS_NM * np.sin(latitude_rad) * cosine
    north_nm -= parallel_nm * sine * np.cos(east_rad)
    return parallel_nm * np.sin(east_rad), north_nm, -np.degrees(np.sin(east_rad)) * sine


def measure_states(
    sectors: Sequence[volumes.Sector], states: pd.DataFrame, minute_index: np.ndarray, count: int
) -> np.ndarray:
    """Returns `[count, G, MEASURES]` of `sectors`, from `states` in the minutes `minute_index`."""
    changes = states[list(columns.CHANGES)].to_numpy(np.float32)
    kinematics = states[list(state_table.KINEMATICS[:-1])].to_numpy()
    points = np.hstack([kinematics, np.abs(changes) > density.CHANGE_LIMITS])
    return measure_points(sectors, points, minute_index, count, volumes.Sector.project_points)


def measure_points(
    sectors: Sequence[volumes.Sector],
    points: np.ndarray,
    scenario: np.ndarray,
    scenario_count: int,
    project: _Projection = _project_orthographic,
) -> np.ndarray:
    """Returns `[scenario_count, G, MEASURES]` of `sectors`.

    Args:
        sectors: `G` sectors.
        points: `[P, 8]` aircraft, as in `sampling.Futures`.
        scenario: `[P]` the index of the traffic situation that each belongs to.
        scenario_count: the number of scenarios.
        project: has the signature of `Sector.project_points`.
    """
    positions = position_index.PositionIndex(points[:, 0], points[:, 1])
    altitude_ft = np.ascontiguousarray(points[:, 2])
    parts, counts = [], []
    for sector in sectors:
        index = positions.find_near(sector)
        index = index[altitude_ft[index] < sector.ceiling_ft]
        index = index[sector.contains(*points[index, :3].T.astype(float))]
        inside = points[index[np.argsort(scenario[index], kind="stable")]].T
        counts.append(np.bincount(scenario[index], minlength=scenario_count))
        if counts[-1].max() > sector_table.MAX_AIRCRAFT:
            raise errors.InputError(
                f"Sector {sector.name} holds {counts[-1].max():,} aircraft, and the limit is "
                f"{sector_table.MAX_AIRCRAFT:,}. Use a smaller sector."
            )
        x_nm, y_nm, rotation_deg = project(sector, inside[0], inside[1])
        track_rad = np.radians(inside[4] + rotation_deg)
        velocity_kt = inside[3] * np.sin(track_rad), inside[3] * np.cos(track_rad)
        parts.append(np.array([x_nm, y_nm, inside[2], *velocity_kt, *inside[5:]], np.float32))
    rows, group_counts = np.hstack(parts), np.concatenate(counts)
    terms = np.vstack([np.ones(rows.shape[1]), rows[5:], _compute_pair_terms(rows, group_counts)])
    shares = density.weight_terms(terms.T)
    references = np.repeat([s.reference_density for s in sectors], np.sum(counts, axis=1))
    loads = shares / levels.compute_overload_density(rows[2].astype(float), references)
    group = np.repeat(np.arange(len(group_counts)), group_counts)
    sums = [np.bincount(group, values, len(group_counts)) for values in (shares, loads)]
    return np.array([group_counts, *sums], float).reshape(-1, len(sectors), scenario_count).T


@jax.jit
def _compute_batch_terms(rows: jax.Array, mask: jax.Array) -> jax.Array:
    aircraft = geometry.Aircraft(rows[0], rows[1], rows[2], rows[3], rows[4], 0 * rows[0], mask)
    return density.compute_pair_terms(aircraft)


def _compute_pair_terms(rows: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Returns `[5, R]` `density.compute_pair_terms` within consecutive groups of `counts` rows.

    `rows` is `[>= 5, R]`: x, y, altitude and the velocity. Most groups are far smaller than
    the buckets of `minutes.Minutes`, and their number varies, so batches have fixed shapes.
    """
    terms = np.zeros((rows.shape[1], 5), bool)
    starts = np.cumsum(counts) - counts
    widths = np.where(counts > 1, bucketing.round_up_to_power_of_two(np.maximum(counts, 8)), 0)
    for width in np.unique(widths[widths > 0]).tolist():
        groups, batch_size = np.flatnonzero(widths == width), max(_PAIRS_PER_BATCH // width**2, 1)
        for start in range(0, len(groups), batch_size):
            batch = np.resize(groups[start : start + batch_size], batch_size)[:, None]
            mask = np.arange(width) < counts[batch]
            index = starts[batch] + np.arange(width) * mask
            result = np.asarray(_compute_batch_terms(rows[:5].take(index, axis=1), mask))
            terms[index[mask]] = result[mask]
    return terms.T
