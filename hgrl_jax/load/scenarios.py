"""Measures the aircraft, dynamic density and load of groups of sectors in scenarios.

A scenario is one traffic situation: an observed minute, or a sampled future. An elementary
sector is a group of one.
"""

import dataclasses
import functools

import numpy as np
from scipy import sparse

from hgrl_jax import columns, density, levels, minutes
from hgrl_jax.load import group_sums, pairs

# The first columns of a point. They are followed by 0 or 1 for each of `density.CHANGE_LIMITS`.
POINT_COLUMNS = (*columns.POSITION, "altitude_ft", *columns.MOTION)
TERM_KINDS = ("presence", "manoeuvres", "proximity", "conflicts")

_WEIGHTS = np.array(list(density.WEIGHTS.values()), float)
# "Nearest within 5 to 10 NM" depends on the absence of a partner. The equivalent conditions
# "within 5 NM" and "within 10 NM" do not, and the first carries the difference in weight.
_PAIR_WEIGHTS = np.array([_WEIGHTS[4] - _WEIGHTS[5], *_WEIGHTS[5:]])
_CONDITION_BITS = pairs.unpack_conditions(np.arange(2**pairs.CONDITION_COUNT, dtype=np.uint8))


def stack_points(table: dict[str, np.ndarray]) -> np.ndarray:
    """Returns `[R, 8]` points from the `POINT_COLUMNS` and `columns.CHANGES` of `table`."""
    changes = np.column_stack([table[name] for name in columns.CHANGES]).astype(np.float32)
    has_changed = np.abs(changes) > np.array(density.CHANGE_LIMITS)
    return np.column_stack([*(table[name] for name in POINT_COLUMNS), has_changed])


@dataclasses.dataclass(frozen=True)
class Traffic:
    """`R` aircraft in `B` scenarios, each inside one or more of `S` sectors.

    Attributes:
        points: `[R, 8]` as from `stack_points`.
        scenario: `[R]` indices below `scenario_count`.
        membership: sparse bool `[R, S]`.
        scenario_count: `B`.
        block: `[R]` or 0. Aircraft of different blocks form no pair, which saves time if no
            group spans two blocks.
    """

    points: np.ndarray
    scenario: np.ndarray
    membership: sparse.csr_array
    scenario_count: int
    block: np.ndarray | int = 0

    @functools.cached_property
    def pairs(self) -> pairs.Pairs:
        """The pairs that meet a condition, across the boundaries of sectors."""
        return pairs.find_pairs(self.points, self.block * self.scenario_count + self.scenario)

    def measure_groups(self, groups: np.ndarray, reference_density: np.ndarray) -> np.ndarray:
        """Returns `[B, G, 3]` the aircraft, density and load of the bool `[G, S]` `groups`.

        `reference_density` broadcasts against `[B, G]`, and is NaN for the default.
        """
        measures = group_sums.sum_by_group(self._sums, groups)
        measures[..., 1:] /= 100
        declared_load = measures[..., 1] / (levels.OVERLOAD_RATIO * reference_density)
        measures[..., 2] = np.where(np.isnan(reference_density), measures[..., 2], declared_load)
        return measures

    def compute_terms(self) -> np.ndarray:
        """Returns `[R, 9]` 0 or 1: the conditions of `density.WEIGHTS` met within each block."""
        first, _, conditions = self.pairs
        bits = _CONDITION_BITS[pairs.reduce_conditions(first, conditions, len(self.points))]
        bits[:, 1] -= bits[:, 0]
        return np.column_stack([np.ones(len(bits)), self.points[:, 5:], bits])

    def compute_shares(self) -> np.ndarray:
        """Returns `[R, 4]` each aircraft's part of the density of its block, by `TERM_KINDS`."""
        return np.add.reduceat(self.compute_terms() * _WEIGHTS, [0, 1, 4, 6], axis=1) / 100

    @functools.cached_property
    def _sums(self) -> group_sums.GroupSums:
        """The aircraft, and the density and default load in hundredths.

        A condition that an aircraft meets with a partner in the same sectors counts wherever
        the aircraft does. Any other is a term of its own, with the sectors of all its partners.
        """
        (first, second, conditions), row_count = self.pairs, len(self.points)
        hashes = group_sums.hash_sets(self.membership)
        is_local = hashes[first] == hashes[second]
        local = pairs.reduce_conditions(first, conditions * is_local, row_count)
        remaining = conditions & ~local[first]
        pair_index = np.flatnonzero(remaining != 0)
        index, bit = np.nonzero(_CONDITION_BITS[remaining[pair_index]])
        pair_index = pair_index[index]
        terms, term_index = np.unique_inverse(first[pair_index] * pairs.CONDITION_COUNT + bit)
        partners = sparse.csr_array(
            (np.ones(len(bit), bool), (term_index, second[pair_index])), (len(terms), row_count)
        )
        term_rows, term_bits = np.divmod(terms, pairs.CONDITION_COUNT)
        # `@` would start BLAS threads, which then busy-wait.
        weight = _WEIGHTS[0] + np.einsum("ri,i->r", self.points[:, 5:], _WEIGHTS[1:4])
        weight = np.append(
            weight + (_CONDITION_BITS @ _PAIR_WEIGHTS)[local], _PAIR_WEIGHTS[term_bits]
        )
        rows = np.append(np.arange(row_count), term_rows)
        altitude_ft = self.points[rows, 2].astype(np.float32).astype(float)
        load = weight / levels.compute_overload_density(altitude_ft, np.nan)
        sets = [
            sparse.vstack([self.membership, part], "csr")
            for part in (self.membership[term_rows], partners @ self.membership)
        ]
        count = (np.arange(len(rows)) < row_count).astype(float)
        return group_sums.build_sums(
            self.scenario[rows], [count, weight, load], (sets[0], sets[1]), self.scenario_count
        )


def measure_minutes(table: minutes.Minutes) -> tuple[np.ndarray, np.ndarray]:
    """Returns the `[B, 3]` measures of `table`, NaN without data, and the `[R]` density shares.

    Each sector-minute is a scenario of one sector. An aircraft outside it has a share of 0.
    """
    inside, shares = table.inside(), np.zeros(table.counts.sum())
    membership = sparse.csr_array(np.ones((inside.counts.sum(), 1), bool))
    traffic = Traffic(stack_points(inside.rows), inside.minute_of_row, membership, len(table))
    shares[table.rows["inside"]] = traffic.compute_shares().sum(axis=1)
    reference_density = table.constants["reference_density"].astype(float)[:, None]
    measures = traffic.measure_groups(np.ones((1, 1), bool), reference_density)[:, 0]
    return np.where(table.constants["has_data"][:, None], measures, np.nan), shares
