"""Makes the sampled paths of different aircraft jointly plausible.

Independent samples lose separation far more often than controlled traffic does. So where two
paths of one sample would, one aircraft switches to the nearest of its other paths that does not.
"""

import itertools
from typing import NamedTuple

import numpy as np

from hgrl_jax import units
from hgrl_jax.forecasting import conflict_edges, paths
from hgrl_jax.forecasting import history as histories
from hgrl_jax.forecasting.history import History

# Below this altitude, minima are smaller and many flights are not separated by a controller.
FLOOR_FT = 18_000.0
# Either aircraft of a pair switches in one of two rounds.
_ROUND_COUNT = 2
# A pair is tested if straight flight brings it within the minima plus these, times the horizon.
_MARGIN_NM_PER_MIN, _MARGIN_FPM = 3.0, 1000.0
_SEARCH_FT_PER_NM = 200.0
_NEAR_NM, _NEAR_FT = 12.0, 2500.0
# A switch is worth this squared distance from the present path for each loss that it avoids.
_LOSS_COST_NM2 = 400.0


class Traffic(NamedTuple):
    """The aircraft on which some paths depend.

    Attributes:
        rows: `[N]` rows of a history, ascending.
        pairs: for each segment between knots, `[2, P]` indices in `rows`, sorted. The first of a
            pair avoids the second.
    """

    rows: np.ndarray
    pairs: list[np.ndarray]


def compute_loss_fraction(
    start: np.ndarray,
    end: np.ndarray,
    lateral_nm: np.ndarray | float,
    vertical_ft: np.ndarray | float,
) -> np.ndarray:
    """Returns the fraction of a segment at which separation is first lost; infinite for never.

    Args:
        start: `[D, ...]` one aircraft relative to another: NM on all axes but the last, in ft.
        end: the same at the end of the segment, along which motion is linear.
        lateral_nm: the horizontal minimum.
        vertical_ft: the vertical minimum.
    """
    step = end - start
    square = np.maximum(np.sum(step[:-1] ** 2, axis=0), 1e-8)
    closest = -np.sum(start[:-1] * step[:-1], axis=0) / square
    miss_nm2 = np.sum((start[:-1] + closest * step[:-1]) ** 2, axis=0)
    width = np.sqrt(np.maximum(lateral_nm**2 - miss_nm2, 0) / square)
    climb_ft = np.where(np.abs(step[-1]) < 1e-3, 1e-3, step[-1])
    crossing, height = -start[-1] / climb_ft, vertical_ft / np.abs(climb_ft)
    first, last = np.maximum(closest - width, 0), np.minimum(closest + width, 1)
    first, last = np.maximum(first, crossing - height), np.minimum(last, crossing + height)
    return np.where(first < last, first, np.inf)


def _find_pairs(
    history: History,
    index: conflict_edges.TrafficIndex,
    rows: np.ndarray,
    times_min: tuple[int, int],
) -> np.ndarray:
    """Returns `[2, P]` one of `rows`, and a row of `index` that it could meet in `times_min`."""
    rows = rows[history.states[rows, histories.ALTITUDE] >= FLOOR_FT]
    candidates = index.find_nearest(rows)
    pairs = np.stack([rows.repeat(np.sum(candidates >= 0, axis=1)), candidates[candidates >= 0]])
    ownship, other = history.states.take(pairs, axis=0)
    pair = conflict_edges.compute_pairs(ownship, other, True)
    offset, rate = np.array(pair[:3]), np.array([pair.dvx_kt / 60, pair.dvy_kt / 60, pair.dvz_fpm])
    start_min, end_min = times_min
    # Either aircraft may level off, which the vertical margin allows for.
    fraction = compute_loss_fraction(
        offset + start_min * rate,
        offset + end_min * rate,
        conflict_edges.SEPARATION_NM + _MARGIN_NM_PER_MIN * end_min,
        conflict_edges.LOSS_FT + (_MARGIN_FPM + np.abs(pair.dvz_fpm) / 2) * end_min,
    )
    return pairs[:, fraction < 1]


def find_traffic(history: History, rows: np.ndarray, knots_min: np.ndarray) -> Traffic:
    """Returns `rows` of `history`, and every aircraft that can alter their paths to `knots_min`."""
    times_min = [0, *knots_min[knots_min <= conflict_edges.LOOK_AHEAD_MIN].tolist()]
    present, rows = conflict_edges.find_minute_rows(history, rows), np.unique(rows)
    present = present[history.states[present, histories.ALTITUDE] >= FLOOR_FT]
    segments = []
    # Each round reads the neighbours' paths from the round before, so the search runs backwards.
    for segment in reversed(list(itertools.pairwise(times_min))):
        index = conflict_edges.TrafficIndex(history, present, sum(segment) / 2, _SEARCH_FT_PER_NM)
        added, parts = rows, []
        for _ in range(_ROUND_COUNT):
            parts.append(_find_pairs(history, index, added, segment))
            added = np.setdiff1d(parts[-1][1], rows)
            rows = np.sort(np.append(rows, added))
        pairs = np.hstack(parts)
        segments.append(pairs[:, np.argsort(pairs[0], kind="stable")])
    return Traffic(rows, [np.searchsorted(rows, pairs) for pairs in reversed(segments)])


def _locate_motion(states: np.ndarray, motion: np.ndarray) -> np.ndarray:
    """Returns `[4, N, S]` Earth-centred positions (NM) and altitudes after `[5, N, S]` `motion`."""
    position, forward = states[:, histories.POSITION], states[:, histories.DIRECTION]
    right = np.cross(forward, position) / units.EARTH_RADIUS_NM
    height = np.sqrt(1 - (motion[0] ** 2 + motion[1] ** 2) / units.EARTH_RADIUS_NM**2)
    terms = zip((position, forward, right), (height, motion[0], motion[1]), strict=True)
    located = sum(axis.T[..., None] * length for axis, length in terms)
    altitude_ft = states[:, histories.ALTITUDE, None] + motion[2]
    return np.ascontiguousarray(np.concatenate([located, altitude_ft[None]]))


def _count_losses(start: np.ndarray, end: np.ndarray) -> np.ndarray:
    """Returns 1 for a loss of separation along a segment, and 2 if it lasts until the `end`."""
    minima = conflict_edges.SEPARATION_NM, conflict_edges.LOSS_FT
    is_final = (np.sum(end[:3] ** 2, axis=0) < minima[0] ** 2) & (np.abs(end[3]) < minima[1])
    return (compute_loss_fraction(start, end, *minima) < 1) + is_final.astype(np.float32)


def _select_paths(
    starts: np.ndarray, ends: np.ndarray, pairs: np.ndarray, mask: np.ndarray, keys: np.ndarray
) -> np.ndarray:
    """Returns `[N, S]` the path to which each sample switches, usually its own.

    Args:
        starts: `[4, N, S]` from `_locate_motion`, at the start of a segment.
        ends: the same at its end.
        pairs: `[2, P]` as in `Traffic`.
        mask: `[P, S]` whether both aircraft are tracked.
        keys: `[N]` a total order of the aircraft.
    """
    ownship, other = pairs
    samples = np.arange(paths.SAMPLE_COUNT)
    selected, current = np.tile(samples, (len(keys), 1)), ends.copy()
    scales = np.array([1, 1, 1, paths.MISMATCH_FT_PER_NM], np.float32)[:, None, None]
    # Most pairs stay apart vertically, so only the other samples are tested in full.
    gaps_ft = [points[3, other] - points[3, ownship] for points in (starts, ends)]
    is_loss = mask & (np.minimum(*gaps_ft) < conflict_edges.LOSS_FT)
    is_loss &= np.maximum(*gaps_ft) > -conflict_edges.LOSS_FT

    def compute_offsets(pair: np.ndarray, sample: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        ownship_index, other_index = pairs[:, pair] * paths.SAMPLE_COUNT + sample
        start, end = starts.reshape(4, -1), current.reshape(4, -1)
        return (
            start.take(other_index, axis=1) - start.take(ownship_index, axis=1),
            end.take(other_index, axis=1) - end.take(ownship_index, axis=1),
        )

    changed = np.nonzero(is_loss)
    for round_index in range(_ROUND_COUNT):
        is_loss[changed] = _count_losses(*compute_offsets(*changed)) > 0
        has_turn = (keys[ownship] < keys[other])[:, None] == (samples + round_index) % 2
        is_switching = np.zeros(selected.shape, bool)
        pair, sample = np.nonzero(is_loss & has_turn)
        is_switching[ownship[pair], sample] = True
        # Every alternative is tested against the neighbours that pass near the present path.
        sample, pair = np.nonzero((is_switching[ownship] & mask).T)
        start, end = compute_offsets(pair, sample)
        is_near = compute_loss_fraction(start, end, _NEAR_NM, _NEAR_FT) < 1
        sample, pair = sample[is_near], pair[is_near]
        targets = current[:, other[pair], sample, None] - ends[:, ownship[pair]]
        losses = _count_losses(start[:, is_near, None], targets)
        first = np.flatnonzero(np.diff(sample * len(keys) + ownship[pair], prepend=-1))
        aircraft, sample = ownship[pair[first]], sample[first]
        cost = _LOSS_COST_NM2 * np.add.reduceat(losses, first)
        for points in (starts, ends):
            distance = (points[:, aircraft] - points[:, aircraft, sample, None]) / scales
            cost += np.sum(distance**2, axis=0)
        selected[aircraft, sample] = cost.argmin(axis=1)
        current[:, aircraft, sample] = ends[:, aircraft, selected[aircraft, sample]]
        changed = np.nonzero((is_switching[ownship] | is_switching[other]) & mask)
    return selected


def separate_paths(history: History, traffic: Traffic, sampled: paths.Paths) -> None:
    """Switches, in place, the `sampled` paths of `traffic` in `history` that lose separation."""
    for knot, pairs in enumerate(traffic.pairs):
        index, pairs = np.unique(pairs, return_inverse=True)
        states, motion = history.states[traffic.rows[index]], sampled.motion[:, knot, index]
        before = sampled.motion[:, knot - 1, index] if knot else np.zeros_like(motion)
        is_tracked = sampled.end_min[index] > (0, *paths.KNOTS_MIN)[knot]
        selected = _select_paths(
            _locate_motion(states, before),
            _locate_motion(states, motion),
            pairs,
            is_tracked[pairs].all(axis=0),
            history.keys[traffic.rows[index]],
        )
        aircraft, sample = np.nonzero(selected != np.arange(paths.SAMPLE_COUNT))
        for values in (sampled.motion, sampled.changes):
            sources = values[:, knot:, index[aircraft], selected[aircraft, sample]]
            values[:, knot:, index[aircraft], sample] = sources
