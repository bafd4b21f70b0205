"""The conflict graph of the aircraft that are present in one minute.

Each pair is described in its receiver's frame, so the graph needs no map projection and does
not depend on any sector.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from scipy import spatial

from hgrl_jax import lookahead, units
from hgrl_jax.forecasting import history as histories
from hgrl_jax.forecasting.history import History
from hgrl_jax.graphs import geometry

EDGE_COUNT = 6
SEPARATION_NM, SEPARATION_FT = 5.0, 1000.0
# Recorded altitudes scatter around flight levels, so adjacent levels need a tolerance.
LOSS_FT = 800.0
LOOK_AHEAD_MIN = 10

# The look-ahead kernel ranks this many aircraft, those nearest after `_SEARCH_MIN` minutes.
_CANDIDATE_COUNT, _SEARCH_MIN, _SEARCH_RADIUS_NM, _SEARCH_FT_PER_NM = 16, 4.0, 110.0, 60.0
_BATCH_SIZE = 512


def project_states(ownship: Any, other: Any) -> list[Any]:
    """Returns the position (NM) and the direction of `other`, ahead and to the right of `ownship`.

    Both are encoded states with the components on the first axis, in NumPy or JAX.
    """
    position, forward = list(ownship[histories.POSITION]), list(ownship[histories.DIRECTION])
    right = [
        (forward[i - 2] * position[i - 1] - forward[i - 1] * position[i - 2])
        / units.EARTH_RADIUS_NM
        for i in range(3)
    ]
    offset = [b - a for a, b in zip(position, other[histories.POSITION], strict=True)]
    return [
        sum(a * b for a, b in zip(vector, axis, strict=True))
        for vector in (offset, list(other[histories.DIRECTION]))
        for axis in (forward, right)
    ]


def compute_pairs(receivers: Any, senders: Any, mask: Any) -> geometry.Pairs:
    """Returns encoded `senders` relative to `receivers`, with `mask`; x is ahead and y right."""
    xp = senders.__array_namespace__()
    ownship, other = xp.moveaxis(receivers, -1, 0), xp.moveaxis(senders, -1, 0)
    along_nm, cross_nm, cosine, sine = project_states(ownship, other)
    speed_kt = other[histories.SPEED]
    dz_ft, dvz_fpm = (other[i] - ownship[i] for i in (histories.ALTITUDE, histories.RATE))
    velocity_kt = speed_kt * cosine - ownship[histories.SPEED], speed_kt * sine
    return geometry.Pairs._make([along_nm, cross_nm, dz_ft, *velocity_kt, dvz_fpm, mask])


def flag_conflicts(pair: geometry.Pairs) -> jax.Array:
    """Flags each `pair` that constant velocity brings within both minima in `LOOK_AHEAD_MIN`."""
    *_, closest_nm, time_s, _ = lookahead.describe_pairs(pair)
    gap_ft = jnp.abs(pair.dz_ft + pair.dvz_fpm * time_s / 60)
    is_due = (time_s > 0) & (time_s <= 60 * LOOK_AHEAD_MIN)
    return pair.mask & is_due & (closest_nm < SEPARATION_NM) & (gap_ft < LOSS_FT)


@jax.jit
def _select_edges(receivers: jax.Array, candidates: jax.Array, rows: jax.Array) -> jax.Array:
    pair = compute_pairs(receivers[:, None], candidates, rows >= 0)
    distance = lookahead.compute_distance(pair, SEPARATION_NM, SEPARATION_FT)
    scores, index = jax.lax.top_k(-distance, EDGE_COUNT)
    return jnp.where(jnp.isfinite(scores), jnp.take_along_axis(rows, index, axis=1), -1)


def find_minute_rows(history: History, rows: np.ndarray) -> np.ndarray:
    """Returns, ascending, every row of `history` in a minute of one of `rows`."""
    minutes = np.unique(history.get_minutes(rows))
    starts, ends = history.find_first_row(np.stack([minutes, minutes + 1]))
    return np.concatenate([rows[:0], *map(np.arange, starts, ends, strict=True)])


class TrafficIndex:
    """A k-d tree of the rows `present` of `history`, extrapolated to `time_min` ahead.

    `ft_per_nm` is the difference in altitude that counts as 1 NM.
    """

    def __init__(
        self, history: History, present: np.ndarray, time_min: float, ft_per_nm: float
    ) -> None:
        self._history, self._time_min, self._ft_per_nm = history, time_min, ft_per_nm
        self._tree = spatial.KDTree(self._embed_rows(present), balanced_tree=False)
        self._present = np.append(present, -1)

    def _embed_rows(self, rows: np.ndarray) -> np.ndarray:
        states = self._history.states[rows].astype(float)
        distance_nm = states[:, histories.SPEED, None] * self._time_min / 60
        position = states[:, histories.POSITION] + distance_nm * states[:, histories.DIRECTION]
        # A climb seldom lasts, so it is extrapolated for half the time.
        altitude_ft = states[:, histories.ALTITUDE] + self._time_min / 2 * states[:, histories.RATE]
        # The last coordinate separates the minutes by more than the search radius.
        minutes = 8 * _SEARCH_RADIUS_NM * self._history.get_minutes(rows)
        return np.column_stack([position, altitude_ft / self._ft_per_nm, minutes])

    def find_nearest(self, rows: np.ndarray) -> np.ndarray:
        """Returns `[N, candidates]` the nearest others in the minute of each of `rows`, or -1."""
        _, index = self._tree.query(
            self._embed_rows(rows), _CANDIDATE_COUNT + 1, distance_upper_bound=_SEARCH_RADIUS_NM
        )
        found = self._present[index].astype(np.int32)
        return np.where(found == rows[:, None], -1, found)


def find_conflicts(history: History, rows: np.ndarray) -> np.ndarray:
    """Returns `[N, EDGE_COUNT]` the rows of `history` that send edges to `rows`, or -1."""
    index = TrafficIndex(history, find_minute_rows(history, rows), _SEARCH_MIN, _SEARCH_FT_PER_NM)
    candidates, parts = index.find_nearest(rows), []
    for start in range(0, len(rows), _BATCH_SIZE):
        batch = np.minimum(start + np.arange(_BATCH_SIZE), len(rows) - 1)
        senders = history.states.take(candidates[batch], axis=0)
        parts.append(_select_edges(history.states[rows[batch]], senders, candidates[batch]))
    return np.concatenate([candidates[:0, :EDGE_COUNT], *parts])[: len(rows)]
