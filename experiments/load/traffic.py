"""Locates points in sectors, which makes them scenarios for the load engine."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from data_tools.airspace import geodesy, position_index, volumes
from data_tools.receipt import Receipt, format_names
from data_tools.snapshots import sector_table
from hgrl_jax import errors
from hgrl_jax.load import overload, scenarios

# A sector is oversized above this multiple of its declared peak and of the highest Monitor Alert.
_OVERSIZE_RATIO = 1.5


def compute_regions(sectors: Sequence[volumes.Sector]) -> np.ndarray:
    """Returns `[S, 3]` the latitude, longitude and radius (NM) of circles around `sectors`."""
    regions = []
    for sector in sectors:
        west, south, east, north = sector.bounds
        corners = np.meshgrid(np.linspace(south, north, 5), np.linspace(west, east, 5))
        *_, distance_nm = geodesy.solve_inverse(*sector.origin, *np.reshape(corners, (2, -1)))
        regions.append((*sector.origin, 1.02 * distance_nm.max()))
    return np.array(regions)


def locate_points(
    sectors: Sequence[volumes.Sector],
    points: np.ndarray,
    scenario: np.ndarray,
    scenario_count: int,
    blocks: np.ndarray | int = 0,
) -> tuple[scenarios.Traffic, np.ndarray]:
    """Returns the traffic inside `sectors`, and the index in `points` of each of its rows.

    Args:
        sectors: `S` sectors.
        points: `[P, 8]` as from `scenarios.stack_points`.
        scenario: `[P]` indices below `scenario_count`.
        scenario_count: the number of scenarios.
        blocks: `[S]` the block of each sector. A point has a row for each block that contains it.
    """
    latitude, longitude, altitude_ft = points[:, :3].T.astype(float, order="C")
    positions, parts = position_index.PositionIndex(latitude, longitude), []
    for sector in sectors:
        index = positions.find_near(sector)
        index = index[altitude_ft[index] < sector.ceiling_ft]
        parts.append(index[sector.contains(latitude[index], longitude[index], altitude_ft[index])])
        if (count := np.bincount(scenario[parts[-1]]).max(initial=0)) > sector_table.MAX_AIRCRAFT:
            raise errors.InputError(
                f"Sector {sector.name} holds {count:,} aircraft, and the limit is "
                f"{sector_table.MAX_AIRCRAFT:,}. Use a smaller sector."
            )
    sector_index = np.repeat(np.arange(len(sectors)), list(map(len, parts)))
    keys = np.broadcast_to(blocks, len(sectors))[sector_index] * len(points) + np.concatenate(parts)
    # The parts are sorted, which a stable sort exploits.
    order = np.argsort(keys, kind="stable")
    starts = np.flatnonzero(np.diff(keys[order], prepend=-1))
    membership = sparse.csr_array(
        (np.ones(len(keys), bool), sector_index[order], np.append(starts, len(keys))),
        (len(starts), len(sectors)),
    )
    block, index = np.divmod(keys[order[starts]], len(points))
    rows = points.take(index, axis=0)
    return scenarios.Traffic(rows, scenario[index], membership, scenario_count, block), index


def note_oversized_sectors(
    receipt: Receipt, names: Sequence[str], peak_counts: np.ndarray, limits: overload.Limits
) -> None:
    """Notes in `receipt` the `names` whose `peak_counts` are far above their `limits`."""
    max_counts = _OVERSIZE_RATIO * np.fmax(limits.peak_occupancy, overload.MONITOR_ALERT_COUNTS[-1])
    order = np.argsort(-peak_counts, kind="stable")
    if peaks := [
        f"{names[i]} ({peak_counts[i]:.0f})" for i in order if peak_counts[i] > max_counts[i]
    ]:
        receipt.notes["Oversized"] = [
            f"far more aircraft at the peak than one position could work: {format_names(peaks)}",
            "such a volume is probably several positions, and its load is that of none of them",
        ]
