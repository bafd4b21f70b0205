"""Conflict and look-ahead edges of real minutes, against NumPy and SciPy."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import pandas as pd
from scipy import spatial

from data_tools import samples
from experiments.benchmarks import timing, workloads
from hgrl_jax import conflicts, lookahead, minutes, units
from hgrl_jax.graphs import geometry

_SCALE = np.array([5, 5, 1000], np.float32)


def _load_aircraft(days: int = 12) -> geometry.Aircraft:
    table = workloads.load_swiss_minutes()
    table = table.take(np.tile(np.arange(len(table)), days))
    return minutes.get_aircraft(table.pad_columns(int(table.counts.max())))


def compute_numpy_adjacency(aircraft: Any) -> np.ndarray:
    """Returns the `[B, N, N]` adjacency of `aircraft` by broadcasting, in cache-sized chunks."""

    def compute_chunk(rows: slice) -> np.ndarray:
        dx, dy, dz, dvx, dvy = (s[rows, None] - s[rows, :, None] for s in aircraft[:5])
        distance = (dx * dx + dy * dy) / 25 + dz * dz / 1e6
        is_edge = (distance <= 1) | ((distance <= 3) & (dx * dvx + dy * dvy < 0))
        mask = aircraft.mask[rows]
        return is_edge & mask[:, None] & mask[..., None] & off_diagonal

    size, slots = aircraft.mask.shape
    off_diagonal = ~np.eye(slots, dtype=bool)
    return np.concatenate([compute_chunk(slice(n, n + 32)) for n in range(0, size, 32)])


def _find_tree_edges(aircraft: Any) -> np.ndarray:
    """Returns `[E, 2]` edges from one tree, in which a fourth coordinate separates the minutes."""
    minute = np.nonzero(aircraft.mask)[0]
    state = np.stack([part[aircraft.mask] for part in aircraft[:5]], axis=1)
    points = np.column_stack([state[:, :3] / _SCALE, 100.0 * minute])
    index = spatial.cKDTree(points, balanced_tree=False, compact_nodes=False)
    pairs = index.query_pairs(3**0.5, output_type="ndarray")
    difference = state[pairs[:, 1]] - state[pairs[:, 0]]
    is_close = np.sum((difference[:, :3] / _SCALE) ** 2, axis=1) <= 1
    is_converging = np.sum(difference[:, :2] * difference[:, 3:], axis=1) < 0
    pairs = pairs[is_close | is_converging]
    return np.concatenate([pairs, pairs[:, ::-1]])


def compute_tree_adjacency(aircraft: Any) -> np.ndarray:
    """Returns the `[B, N, N]` adjacency of `aircraft`, using a k-d tree."""
    minute, slot = np.nonzero(aircraft.mask)
    first, second = _find_tree_edges(aircraft).T
    adjacency = np.zeros((*aircraft.mask.shape, aircraft.mask.shape[1]), bool)
    adjacency[minute[first], slot[first], slot[second]] = True
    return adjacency


def _find_numpy_edges(aircraft: Any) -> np.ndarray:
    minute, *ends = np.nonzero(compute_numpy_adjacency(aircraft))
    index = np.cumsum(aircraft.mask).reshape(aircraft.mask.shape) - 1
    return np.stack([index[minute, end] for end in ends], axis=1)


def _build_graph(find_edges: Callable[[Any], np.ndarray], aircraft: Any) -> tuple:
    """Returns a GraphsTuple's parts: nodes, edges in order of graph, and counts."""
    x, y, z, vx, vy, vz = (part[aircraft.mask] for part in aircraft[:-1])
    speed = np.maximum(np.hypot(vx, vy), 1e-9)
    nodes = np.stack([x, y, z, speed, vz, vx / speed, vy / speed], axis=1)
    edges = find_edges(aircraft)
    edges = edges[np.argsort(edges[:, 0])]
    segment_ids = np.nonzero(aircraft.mask)[0][edges[:, 0]]
    return nodes, edges, aircraft.mask.sum(1), np.bincount(segment_ids)


def _put_on_device(aircraft: geometry.Aircraft) -> geometry.Aircraft:
    """Pads `aircraft` to a multiple of 8 slots, as the library does. Peers get no padding."""
    pad_width = (0, 0), (0, -aircraft.mask.shape[1] % 8)
    return jax.device_put(jax.tree.map(lambda part: np.pad(part, pad_width), aircraft))


def time_adjacency(days: int) -> timing.Result:
    """Times `conflict_adjacency` on `days` copies of a day of 1,020 minutes."""
    aircraft = _load_aircraft(days)
    peers = {"numpy": compute_numpy_adjacency, "scipy_ckdtree": compute_tree_adjacency}
    work = functools.partial(conflicts.conflict_adjacency, _put_on_device(aircraft))
    return timing.compare_timings(
        work, {name: functools.partial(peer, aircraft) for name, peer in peers.items()}
    )


def time_graph() -> timing.Result:
    """Times `conflict_graph` on many small minutes, with its nodes and edge list."""
    aircraft = _load_aircraft()
    capacity = int(1.25 * compute_numpy_adjacency(aircraft).sum())
    peers = {"numpy": _find_numpy_edges, "scipy_ckdtree": _find_tree_edges}
    work = functools.partial(conflicts.conflict_graph, _put_on_device(aircraft), capacity)
    return timing.compare_timings(
        work, {n: functools.partial(_build_graph, p, aircraft) for n, p in peers.items()}
    )


def _load_large_snapshot(count: int) -> geometry.Aircraft:
    """Returns `[1, count]` aircraft: instants of `usa`, about 8,000 each, laid west to east."""
    times = pd.date_range("2026-11-20 17:30", periods=8, freq="25min", tz="UTC")
    filters = [("timestamp", "in", list(times)), ("onground", "==", False)]
    reports = pd.read_parquet(samples.fetch_tracks("usa"), filters=filters).dropna()
    offset_deg = 70 * times.get_indexer(reports["timestamp"])
    track = np.radians(reports["track"])
    states = pd.DataFrame(
        {
            "x_nm": 47.3 * (reports["longitude"] + offset_deg),  # NM per degree at 38 N
            "y_nm": 60 * reports["latitude"],
            "altitude_ft": reports["altitude"],
            "vx_kt": reports["groundspeed"] * np.sin(track),
            "vy_kt": reports["groundspeed"] * np.cos(track),
            "vertical_rate_fpm": reports["vertical_rate"],
        }
    ).nsmallest(count, "x_nm")
    parts = states.sample(frac=1, random_state=0).to_numpy(np.float32).T[:, None].copy()
    return geometry.Aircraft._make([*parts, np.ones((1, count), bool)])


def time_large_graph(count: int) -> timing.Result:
    """Times `conflict_graph` on one snapshot of `count` aircraft."""
    aircraft = _load_large_snapshot(count)
    capacity = int(1.25 * len(_find_tree_edges(aircraft)))
    work = functools.partial(conflicts.conflict_graph, _put_on_device(aircraft), capacity)
    peer = functools.partial(_build_graph, _find_tree_edges, aircraft)
    return timing.compare_timings(work, {"scipy_ckdtree": peer})


def find_tree_look_ahead_edges(aircraft: Any, max_degree: int = 4) -> np.ndarray:
    """Returns `[E, 2]` senders and receivers of one snapshot's look-ahead edges, by k-d trees.

    One tree finds the pairs that are near two minutes ahead. One more for each two minutes from
    then finds those at a similar altitude that can pass within 20 NM.
    """
    x, y, z, vx, vy, vz = (part[aircraft.mask] for part in aircraft[:-1])
    z = z + 2 * vz
    radius_nm = 20 + 2 * np.hypot(vx, vy).max() / 60
    queries = [(np.column_stack([x + vx / 30, y + vy / 30]), 40, 2)] + [
        (np.column_stack([x + vx * h, y + vy * h, z * radius_nm / 4000]), radius_nm, np.inf)
        for h in np.arange(3, 20, 2) / 60
    ]
    pairs = np.concatenate(
        [spatial.cKDTree(q).query_pairs(r, p, output_type="ndarray") for q, r, p in queries]
    )
    first, second = np.divmod(pd.unique(pairs[:, 0] * len(x) + pairs[:, 1]), len(x))
    dx, dy, dz, dvx, dvy = (state[second] - state[first] for state in (x, y, z, vx, vy))
    cpa_h = np.clip(-(dx * dvx + dy * dvy) / np.maximum(dvx**2 + dvy**2, 1e-9), 1 / 30, 1 / 3)
    ahead_nm2 = (dx + dvx / 30) ** 2 + (dy + dvy / 30) ** 2 + (dz / units.FT_PER_NM) ** 2
    closest_nm2 = (dx + dvx * cpa_h) ** 2 + (dy + dvy * cpa_h) ** 2
    closest = np.sqrt(closest_nm2 / 25 + (dz / 1000) ** 2)
    distance = np.minimum(
        np.sqrt(ahead_nm2) / 10,
        closest,
    )
    edges = np.column_stack([first, second])[distance < 4]
    edges = np.concatenate([edges, edges[:, ::-1]])
    edge_distance = np.tile(distance[distance < 4], 2)
    sort_key = 4.0 * edges[:, 1] + edge_distance
    edges = edges[np.argsort(sort_key)]
    rank = np.arange(len(edges)) - np.searchsorted(edges[:, 1], edges[:, 1])
    return edges[rank < max_degree]


def time_large_look_ahead(count: int) -> timing.Result:
    """Times `look_ahead_graph` on one snapshot of `count` aircraft; the peer lists edges only."""
    aircraft = _load_large_snapshot(count)
    work = functools.partial(lookahead.look_ahead_graph, _put_on_device(aircraft))
    peer = functools.partial(find_tree_look_ahead_edges, aircraft)
    return timing.compare_timings(work, {"scipy_ckdtree": peer})


_LARGE_COUNTS = (5_000, 15_000, 50_000)
CASES = {
    "conflict_adjacency": functools.partial(time_adjacency, 12),
    "conflict_adjacency_day": functools.partial(time_adjacency, 1),
    "conflict_graph": time_graph,
    **{f"conflict_graph_{n}": functools.partial(time_large_graph, n) for n in _LARGE_COUNTS},
    **{f"look_ahead_graph_{n}": functools.partial(time_large_look_ahead, n) for n in _LARGE_COUNTS},
}
