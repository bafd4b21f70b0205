"""The interactions between the flights that visit a cell, in O(V log V) for V visits.

EUROCONTROL's Performance Review Unit lets flights a and b, which spend t_a and t_b in one cell
during a period T, interact for t_a t_b / T: the expected time for which both are there.
"""

import chex
import jax
import jax.numpy as jnp

# The kinds of interaction, in the order of the last axis of `compute_exposure_s`.
KINDS = ("interaction", "vertical", "horizontal", "speed")
# An aircraft climbs or descends if its vertical rate is beyond this; else it cruises.
ATTITUDE_FPM = 500.0
# Tracks and speeds differ if they are further apart than these.
TRACK_DEG, SPEED_KT = 20.0, 35.0


@jax.jit
def compute_exposure_s(
    cell: jax.Array,
    duration_s: jax.Array,
    vertical_rate_fpm: jax.Array,
    track_deg: jax.Array,
    speed_kt: jax.Array,
) -> jax.Array:
    """Returns `[..., V, 4]` the seconds that other flights spend in the cell of each visit.

    The last axis counts all other flights, then only those with another attitude, track or
    speed. Times the visit's own duration, over the period, it is the visit's interaction time.

    Args:
        cell: `[..., V]` integer identifiers. A flight has at most one visit to each cell.
        duration_s: `[..., V]` whole seconds in the cell, so that sums are exact. Padding has 0,
            and its result is 0.
        vertical_rate_fpm: `[..., V]`.
        track_deg: `[..., V]`.
        speed_kt: `[..., V]`.
    """
    visits = (cell, duration_s, vertical_rate_fpm, track_deg, speed_kt)
    chex.assert_equal_shape(visits)
    chex.assert_type([cell, duration_s], int)
    if not cell.size:
        return jnp.zeros((*cell.shape, len(KINDS)), duration_s.dtype)
    return jnp.vectorize(_compute_exposure_s, signature="(v),(v),(v),(v),(v)->(v,k)")(*visits)


def _compute_exposure_s(
    cell: jax.Array,
    duration_s: jax.Array,
    vertical_rate_fpm: jax.Array,
    track_deg: jax.Array,
    speed_kt: jax.Array,
) -> jax.Array:
    is_real = duration_s > 0
    track_deg = jnp.where(is_real, track_deg % 360, 0)
    tracks = _SortedVisits(cell, duration_s, track_deg)
    speeds = _SortedVisits(cell, duration_s, jnp.where(is_real, speed_kt, 0))
    similar_track_s = tracks.sum_near(TRACK_DEG, tracks.values)
    # Only one of the two wrapped intervals can contain a track.
    wrapped_deg = tracks.values + jnp.where(tracks.values < 180, 360, -360)
    similar_track_s += tracks.sum_near(TRACK_DEG, wrapped_deg)
    similar_speed_s = speeds.sum_near(SPEED_KT, speeds.values)

    # The position of a cell's first visit is a small identifier of the cell.
    start = tracks.restore_order(tracks.start)
    attitude = 1 + (vertical_rate_fpm > ATTITUDE_FPM) - (vertical_rate_fpm < -ATTITUDE_FPM)
    by_attitude_s = jnp.zeros((len(cell), 3), duration_s.dtype).at[start, attitude].add(duration_s)
    similar_s = jnp.stack(
        [
            duration_s,
            by_attitude_s[start, attitude],
            tracks.restore_order(similar_track_s),
            speeds.restore_order(similar_speed_s),
        ],
        axis=-1,
    )
    total_s = by_attitude_s[start].sum(axis=-1, keepdims=True)
    return jnp.where(is_real[:, None], total_s - similar_s, 0)


class _SortedVisits:
    """Visits sorted by `cell`, then `values`, with prefix sums of `duration_s`.

    Attributes:
        values: `[V]` in sorted order.
        start: `[V]` the position of the first visit to the same cell.
    """

    def __init__(self, cell: jax.Array, duration_s: jax.Array, values: jax.Array) -> None:
        position = jnp.arange(len(cell))
        cell, self.values, self._order = jax.lax.sort(
            (cell, values, position), num_keys=2, is_stable=False
        )
        self.start = jax.lax.cummax(jnp.where(cell != jnp.roll(cell, 1), position, 0))
        self._end = self.start + jnp.bincount(self.start, length=len(cell))[self.start]
        self._prefix_s = jnp.cumulative_sum(duration_s[self._order], include_initial=True)

    def restore_order(self, array: jax.Array) -> jax.Array:
        """Returns the sorted `array` in the original order of the visits."""
        return jnp.zeros_like(array).at[self._order].set(array, unique_indices=True)

    def sum_near(self, radius: float, center: jax.Array) -> jax.Array:
        """Returns the seconds in each visit's cell whose value is within `radius` of `center`."""
        first = self._search(center - radius, inclusive=False)
        end = self._search(center + radius, inclusive=True)
        return self._prefix_s[end] - self._prefix_s[first]

    def _search(self, limit: jax.Array, *, inclusive: bool) -> jax.Array:
        """Bisects each visit's cell for the end of the values below `limit`."""

        def halve_range(_: int, bounds: tuple[jax.Array, ...]) -> tuple[jax.Array, ...]:
            low, high = bounds
            middle = (low + high) // 2
            is_below = self.values[middle] <= limit if inclusive else self.values[middle] < limit
            is_below &= low < high
            return jnp.where(is_below, middle + 1, low), jnp.where(is_below, high, middle)

        _, step_count = jnp.frexp(jnp.max(self._end - self.start).astype(float))
        return jax.lax.fori_loop(0, step_count, halve_range, (self.start, self._end))[0]
