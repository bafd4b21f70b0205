"""Finds the opening scheme of minimum cost, exactly.

A scheme splits `P` periods into segments, each with one configuration. The outer recursion,
a scan over period boundaries, is optimal partitioning with the pruning of PELT (Killick,
Fearnhead and Eckley, 2012):

    F(t) = min over s of F(s) + reconfiguration_cost + C(s, t).

`C(s, t)`, the cost of the best single configuration from `s` to `t`, is a shortest path in the
decision diagram, found by a scan over its edges. Costs are integers held in float64.
"""

import functools
import itertools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from hgrl_jax.planning import configurations, objectives

# The number of segment starts that one pass over the diagram evaluates.
_STARTS_PER_PASS = 4


class Segment(NamedTuple):
    """The indices of the `groups` that are open from period `start` to period `end`, excluded."""

    start: int
    end: int
    groups: tuple[int, ...]


def optimize_scheme(
    diagram: configurations.Diagram,
    overload_minutes: np.ndarray,
    period_minutes: np.ndarray,
    objective: objectives.Objective,
    peak_load: np.ndarray | None = None,
) -> list[Segment]:
    """Returns the segments of a scheme that minimises `objective`.

    Args:
        diagram: the configurations of `G` groups.
        overload_minutes: `[P, G]` the overloaded minutes of each group in each period, or their
            expectation, whose cost is rounded to whole position-minutes.
        period_minutes: `[P]` the length of each period.
        objective: the costs and constraints. A scheme shorter than the minimum duration has
            one segment.
        peak_load: `[P, G]`, which only breaks ties between configurations.
    """
    costs = _compute_costs(diagram, overload_minutes, period_minutes, objective)
    totals = np.cumsum(np.pad(costs, ((1, 0), (0, 0))), axis=0)
    boundaries = np.cumsum(np.append(0, period_minutes))
    with jax.enable_x64(True):
        best_starts = np.asarray(
            _find_best_starts(
                diagram.edges,
                totals,
                boundaries,
                objective.reconfiguration_cost,
                min(max(objective.min_duration_min, 1), boundaries[-1]),
                root=diagram.root,
                width=_compute_width(diagram, objective),
            )
        )
    cuts = [len(costs)]
    while cuts[-1]:
        cuts.append(int(best_starts[cuts[-1] - 1]))
    segments = []
    groups: tuple[int, ...] = ()
    for start, end in itertools.pairwise(reversed(cuts)):
        load = None if peak_load is None else peak_load[start:end].max(axis=0)
        groups = _select_groups(diagram, totals[end] - totals[start], objective, groups, load)
        segments.append(Segment(start, end, groups))
    return segments


def select_configuration(
    diagram: configurations.Diagram,
    overload_minutes: np.ndarray,
    duration_min: int,
    objective: objectives.Objective,
    open_groups: tuple[int, ...],
    peak_load: np.ndarray | None = None,
) -> tuple[int, ...]:
    """Returns the best configuration for the next segment, counting the cost of a change.

    Args:
        diagram: the configurations of `G` groups.
        overload_minutes: `[G]` the overloaded minutes of each group in the segment.
        duration_min: the length of the segment.
        objective: the costs and the position limit.
        open_groups: the present configuration; empty if there is none.
        peak_load: `[G]`, which only breaks ties between configurations.
    """
    (costs,) = _compute_costs(diagram, overload_minutes[None], np.array([duration_min]), objective)
    groups = _select_groups(diagram, costs, objective, open_groups, peak_load)
    saving = costs[list(open_groups)].sum() - costs[list(groups)].sum()
    return open_groups if open_groups and saving <= objective.reconfiguration_cost else groups


def _compute_width(diagram: configurations.Diagram, objective: objectives.Objective) -> int:
    """Returns the number of position counts to track: 0 to the limit, or 1 with no limit."""
    if not 0 < objective.max_positions < diagram.groups.shape[1]:
        return 1
    objective.check_positions(diagram.min_positions)
    return objective.max_positions + 1


@functools.partial(jax.jit, static_argnames=("root", "width"))
def _find_path_costs(edges: jax.Array, costs: jax.Array, *, root: int, width: int) -> jax.Array:
    """Returns `[root + 1, width, B]` minimum costs from each node, for `[G, B]` group `costs`.

    If `width > 1`, index `k` of the second axis allows at most `k` groups.
    """
    costs = jnp.pad(costs, ((0, 1), (0, 0)), constant_values=jnp.inf)

    def update_values(values: jax.Array, chunk: jax.Array) -> tuple[jax.Array, None]:
        sources, targets, groups = chunk
        tails = values[targets]
        if width > 1:
            tails = jnp.pad(tails[:, :-1], ((0, 0), (1, 0), (0, 0)), constant_values=jnp.inf)
        return values.at[sources].min(tails + costs[groups][:, None]), None

    initial = jnp.full((root + 1, width, costs.shape[1]), jnp.inf).at[0].set(0)
    return jax.lax.scan(update_values, initial, edges)[0]


@functools.partial(jax.jit, static_argnames=("root", "width"))
def _find_best_starts(
    edges: jax.Array,
    totals: jax.Array,
    boundaries: jax.Array,
    reconfiguration_cost: int,
    min_duration: int,
    *,
    root: int,
    width: int,
) -> jax.Array:
    """Returns `[P]` the start of the last segment of the best scheme up to each period's end.

    `totals`, `[P + 1, G]`, are cumulative group costs at `boundaries`, `[P + 1]` in minutes.
    """
    count = len(boundaries)

    def add_period(
        carry: tuple[jax.Array, jax.Array], end: jax.Array
    ) -> tuple[tuple[jax.Array, jax.Array], jax.Array]:
        best_costs, expiry = carry
        now = boundaries[end]
        is_start = jnp.isfinite(best_costs) & (boundaries <= now - min_duration) & (now < expiry)
        (starts,) = jnp.nonzero(is_start, size=count + _STARTS_PER_PASS, fill_value=count)

        def evaluate_starts(index: jax.Array, costs: jax.Array) -> jax.Array:
            batch = jax.lax.dynamic_slice_in_dim(starts, index * _STARTS_PER_PASS, _STARTS_PER_PASS)
            group_costs = totals[end][:, None] - totals.at[batch].get(mode="clip").T
            path_costs = _find_path_costs(edges, group_costs, root=root, width=width)
            return costs.at[batch].set(path_costs[root, -1], mode="drop")

        pass_count = -(-is_start.sum() // _STARTS_PER_PASS)
        costs = best_costs + jax.lax.fori_loop(
            0, pass_count, evaluate_starts, jnp.full(count, jnp.inf)
        )
        best_cost = costs.min() + reconfiguration_cost
        # C(s, u) >= C(s, t) + C(t, u), so a start that costs as much as restarting at `end`
        # is dominated as soon as a segment from `end` is long enough.
        is_dominated = is_start & (costs >= best_cost)
        expiry = jnp.where(is_dominated, jnp.minimum(expiry, now + min_duration), expiry)
        return (best_costs.at[end].set(best_cost), expiry), costs.argmin()

    initial = jnp.full(count, jnp.inf).at[0].set(0), jnp.full(count, jnp.inf)
    return jax.lax.scan(add_period, initial, jnp.arange(1, count))[1]


def _select_groups(
    diagram: configurations.Diagram,
    costs: np.ndarray,
    objective: objectives.Objective,
    open_groups: tuple[int, ...],
    peak_load: np.ndarray | None,
) -> tuple[int, ...]:
    """Returns a configuration of minimum `[G]` `costs`.

    Ties favour `open_groups`, then an even `peak_load`. The tie-breaks of a configuration
    total less than 1, so they never outweigh a difference in integer cost.
    """
    sector_count = diagram.groups.shape[1]
    tie_breaks = np.ones(len(costs))
    tie_breaks[list(open_groups)] = 0
    if peak_load is not None:
        tie_breaks += np.square(peak_load, dtype=float) / (1 + peak_load.max() ** 2) / sector_count
    costs = np.append(costs + tie_breaks / (4 * sector_count), np.inf)
    width = _compute_width(diagram, objective)
    with jax.enable_x64(True):
        values = _find_path_costs(diagram.edges, costs[:-1, None], root=diagram.root, width=width)
    path_costs = np.asarray(values)[..., 0]
    # Sources descend within a chunk, and padding has source 0.
    sources = diagram.edges[:, 0]
    highest, lowest = sources[:, 0], sources[:, -1]
    node, budget, selected = diagram.root, width - 1, []
    while node:
        chunks = diagram.edges[(lowest <= node) & (node <= highest)].transpose(1, 0, 2)
        _, targets, groups = chunks[:, chunks[0] == node]
        budget = max(budget - 1, 0)
        best = np.argmin(costs[groups] + path_costs[targets, budget])
        node = targets[best]
        selected.append(int(groups[best]))
    return tuple(sorted(selected))


def _compute_costs(
    diagram: configurations.Diagram,
    overload_minutes: np.ndarray,
    period_minutes: np.ndarray,
    objective: objectives.Objective,
) -> np.ndarray:
    """Returns `[P, G]` the cost of opening each group in each period, in position-minutes."""
    max_other_cost = diagram.groups.shape[1] * int(period_minutes.sum())
    max_other_cost += objective.reconfiguration_cost * len(period_minutes)
    overload_cost = objective.overload_cost or max_other_cost + 1
    weights = 2.0 * diagram.groups.sum(axis=1) - 1
    return period_minutes[:, None] + np.round(overload_cost * weights * overload_minutes)
