"""Makes the sampled paths of different aircraft jointly plausible.

Independent samples lose separation far more often than controlled traffic does. So where two
paths of one sample would, one aircraft switches to the nearest of its other paths that does not.
"""

import itertools
from typing import NamedTuple

import numpy as np

from hgrl_jax.forecasting import conflict_edges, paths
from hgrl_jax.forecasting import history as histories
from hgrl_jax.forecasting.history import History

# Below this altitude, minima are smaller and many flights are not separated by a controller.
FLOOR_FT = 18_000.0
# Either aircraft of a pair switches in one of two rounds.
_ROUND_COUNT = 2
# A pair is tested if straight flight brings it within the minima plus these, times the horizon.
_MARGIN_NM_PER_MIN, _MARGIN_FPM = 2.5, 700.0
# A switch is worth this squared distance from the present path for each loss that it avoids.
_LOSS_COST_NM2 = 200.0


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
    first = np.maximum(np.maximum(closest - width, crossing - height), 0)
    last = np.minimum(np.minimum(closest + width, crossing + height), 1)
    return np.where(first < last, first, np.inf)


def _find_pairs(
    history: History, finder: conflict_edges.ConflictFinder, rows: np.ndarray, times_min: list[int]
) -> np.ndarray:
    """Returns `[3, P]` a segment of `times_min`, one of `rows`, and a row that it could meet."""
    rows = rows[history.states[rows, histories.ALTITUDE] >= FLOOR_FT]
    candidates = finder.find_candidates(rows)
    is_high = (candidates >= 0) & (history.states[candidates, histories.ALTITUDE] >= FLOOR_FT)
    own, other = rows.repeat(is_high.sum(axis=1)), candidates[is_high]
    pair = conflict_edges.compute_pairs(history.states[own], history.states[other], True)
    offset, rate = np.array(pair[:3]), np.array([pair.dvx_kt / 60, pair.dvy_kt / 60, pair.dvz_fpm])
    parts = []
    for segment, (start_min, end_min) in enumerate(itertools.pairwise(times_min)):
        fraction = compute_loss_fraction(
            offset + start_min * rate,
            offset + end_min * rate,
            conflict_edges.SEPARATION_NM + _MARGIN_NM_PER_MIN * end_min,
            conflict_edges.LOSS_FT + _MARGIN_FPM * end_min,
        )
        index = np.flatnonzero(fraction < 1)
        parts.append([np.full(len(index), segment), own[index], other[index]])
    return np.hstack(parts)


def find_traffic(history: History, rows: np.ndarray, knots_min: np.ndarray) -> Traffic:
    """Returns `rows` of `history`, and every aircraft that can alter their paths to `knots_min`."""
    times_min = [0, *knots_min[knots_min <= conflict_edges.LOOK_AHEAD_MIN].tolist()]
    finder, rows = conflict_edges.ConflictFinder(history, rows), np.unique(rows)
    found = _find_pairs(history, finder, rows, times_min)
    # Each round reads the neighbours' paths from the round before.
    for segment in np.arange(len(times_min) - 1).repeat(_ROUND_COUNT)[::-1]:
        added = np.unique(found[2, found[0] == segment])
        if len(added := added[~np.isin(added, rows)]):
            found = np.hstack([found, _find_pairs(history, finder, added, times_min)])
            rows = np.sort(np.append(rows, added))
    found = found[:, np.isin(found[2], rows)]
    found = found[:, np.argsort(found[1], kind="stable")]
    segments = range(len(times_min) - 1)
    return Traffic(rows, [np.searchsorted(rows, found[1:, found[0] == s]) for s in segments])


def _locate_motion(states: np.ndarray, motion: np.ndarray) -> np.ndarray:
    """Returns `[4, N, S]` Earth-centred positions (NM) and altitudes after `[5, N, S]` `motion`."""
    position, forward = states[:, histories.POSITION], states[:, histories.DIRECTION]
    right = np.cross(forward, position) / histories.EARTH_RADIUS_NM
    height = np.sqrt(1 - (motion[0] ** 2 + motion[1] ** 2) / histories.EARTH_RADIUS_NM**2)
    terms = zip((position, forward, right), (height, motion[0], motion[1]), strict=True)
    located = sum(axis.T[..., None] * length for axis, length in terms)
    return np.concatenate([located, [states[:, histories.ALTITUDE, None] + motion[2]]])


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
    own, other = pairs
    samples = np.arange(paths.SAMPLE_COUNT)
    selected, current = np.tile(samples, (len(keys), 1)), ends.copy()
    scales = np.array([1, 1, 1, paths.MISMATCH_FT_PER_NM], np.float32)[:, None, None]
    offset = starts[:, other] - starts[:, own]
    is_loss = mask & (_count_losses(offset, ends[:, other] - ends[:, own]) > 0)
    for round_index in range(_ROUND_COUNT):
        has_turn = (keys[own] < keys[other])[:, None] == (samples + round_index) % 2
        is_switching = np.zeros(selected.shape, bool)
        pair, sample = np.nonzero(is_loss & has_turn)
        is_switching[own[pair], sample] = True
        # Every alternative is tested against all of the aircraft's neighbours.
        sample, pair = np.nonzero((is_switching[own] & mask).T)
        if not len(pair):
            continue
        targets = current[:, other[pair], sample, None] - ends[:, own[pair]]
        losses = _count_losses(offset[:, pair, sample, None], targets)
        first = np.flatnonzero(np.diff(sample * len(keys) + own[pair], prepend=-1))
        aircraft, sample = own[pair[first]], sample[first]
        cost = _LOSS_COST_NM2 * np.add.reduceat(losses, first)
        for points in (starts, ends):
            distance = (points[:, aircraft] - points[:, aircraft, sample, None]) / scales
            cost += np.sum(distance**2, axis=0)
        selected[aircraft, sample] = cost.argmin(axis=1)
        current[:, aircraft, sample] = ends[:, aircraft, selected[aircraft, sample]]
        if round_index + 1 < _ROUND_COUNT:
            pair, sample = np.nonzero((is_switching[own] | is_switching[other]) & mask)
            targets = current[:, other[pair], sample] - current[:, own[pair], sample]
            is_loss[pair, sample] = _count_losses(offset[:, pair, sample], targets) > 0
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
