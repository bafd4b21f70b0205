"""The examples of pretraining, from which a device gathers and augments its own batches."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from hgrl_jax import density, errors
from hgrl_jax.forecasting import conflict_edges, features, flight_index, precedents
from hgrl_jax.forecasting import history as histories
from hgrl_jax.forecasting.history import History

# Each example is trained on one horizon from each group.
_HORIZON_GROUPS_MIN = ((1, 2, 2, 2, 2, 3), (4, 5, 5, 5, *range(6, 11)), tuple(range(11, 31)))
# Slow, low traffic is common and matters little to sector load, so it is subsampled.
_SLOW_KT, _SLOW_FRACTION = 180.0, 0.3
_VALIDATION_MODULUS = 32
_CONFLICT_DROPOUT, _CALLSIGN_DROPOUT = 0.1, 0.1
# Conflicts are rare, so the loss of an aircraft in one has this weight.
_CONFLICT_WEIGHT = 3.0


class Batch(NamedTuple):
    """The inputs and the outcomes of `N` examples at `H` horizons.

    Attributes:
        inputs: the network's features.
        motion: `[N, H, 5]` the observed motion; arbitrary unless `is_tracked`.
        changes: `[N, H, 3]` the observed change conditions.
        is_tracked: `[N, H]` whether the flight is in the recording.
        weights: `[N, H]` the weight of the loss; 0 beyond the end of the recording.
    """

    inputs: features.Features
    motion: jax.Array
    changes: jax.Array
    is_tracked: jax.Array
    weights: jax.Array


class Examples(NamedTuple):
    """The states of several recordings, and the `S` of them that are examples.

    It is a `loop.Dataset`. An index is a *draw*: example `index % S`, augmented with `index` as
    the seed.

    Attributes:
        recordings: the states.
        rows: `[S]` the examples.
        precedent_rows: `[S, K]` their precedents.
        conflict_rows: `[S, J]` the senders of their conflict edges.
        remaining_min: `[S]` the time from each to the end of its recording.
        is_validation: `[S]` whether the flight is excluded from the gradient.
        precedent_dropout: as in `Settings`.
    """

    recordings: flight_index.FlightIndex
    rows: Any
    precedent_rows: Any
    conflict_rows: Any
    remaining_min: Any
    is_validation: Any
    precedent_dropout: Any = 0.0

    @property
    def counts(self) -> jax.Array:
        """The size of every draw: all have the same, and JAX clamps an index."""
        return jnp.ones(1, int)

    def take_node_targets(self, index: jax.Array, slots: int) -> dict[str, Any]:
        """Returns nothing for `index` and `slots`, because a `Batch` holds its targets."""
        return {}

    def take(self, index: jax.Array, slots: int) -> Batch:
        """Returns the `[N]` draws at `index`. `slots` is unused, since examples have one size."""
        example = index % len(self.rows)
        rows, precedent_rows = self.rows[example], self.precedent_rows[example]
        shape = (8 + precedent_rows.shape[1],)
        uniform = jax.vmap(lambda seed: jax.random.uniform(jax.random.key(seed), shape))(index)
        horizons_min = jnp.column_stack(
            [
                jnp.array(group)[(len(group) * uniform[:, i]).astype(int)]
                for i, group in enumerate(_HORIZON_GROUPS_MIN)
            ]
        )
        dropout = jnp.where(uniform[:, 3] < self.precedent_dropout, 1, 1.6 * uniform[:, 4] - 1)
        inputs: Any = precedents.gather_neighborhoods(
            self.recordings,
            rows,
            jnp.where(uniform[:, 8:] < dropout[:, None], -1, precedent_rows),
            jnp.where(uniform[:, 5, None] < _CONFLICT_DROPOUT, -1, self.conflict_rows[example]),
            horizons_min,
        )
        later_rows = self.recordings.find_rows(rows[:, None], horizons_min)
        has_callsign = uniform[:, 6] > _CALLSIGN_DROPOUT
        # Reflection in the equator swaps left and right turns.
        is_polar_axis = jnp.isin(jnp.arange(histories.STATE_SIZE), jnp.array([2, 5]))
        signs = jnp.where(is_polar_axis[None] & (uniform[:, 7, None] < 0.5), -1.0, 1.0)
        inputs = inputs._replace(
            aircraft=inputs.aircraft * signs[:, None],
            precedents=inputs.precedents * signs[:, None, None],
            traffic=inputs.traffic * signs[:, None, None],
            has_operator=inputs.has_operator & has_callsign,
            same_operator=inputs.same_operator & has_callsign[:, None],
        )
        # The barriers stop XLA from repeating the gathers and the features in each consumer.
        inputs, later = jax.lax.optimization_barrier(
            (inputs, self.recordings.states[later_rows] * signs[:, None])
        )
        now = inputs.aircraft[:, :1]
        pairs = conflict_edges.compute_pairs(
            now, inputs.traffic[:, :, 0], inputs.traffic_mask[..., 0]
        )
        is_conflict = conflict_edges.flag_conflicts(pairs).any(axis=1, keepdims=True)
        is_known = horizons_min <= self.remaining_min[example][:, None]
        batch = Batch(
            features.compute_features(inputs),
            features.compute_motion(now, later),
            jnp.abs(later[..., histories.CHANGES]) > jnp.array([[density.CHANGE_LIMITS]]),
            later_rows >= 0,
            is_known * jnp.where(is_conflict, _CONFLICT_WEIGHT, 1.0),
        )
        return jax.lax.optimization_barrier(batch)


def build_examples(recordings: Sequence[History], seed: int = 0) -> Examples:
    """Finds the edges within each of `recordings`; `seed` subsamples slow traffic."""
    generator = np.random.default_rng(seed)
    parts, first_row = [], 0
    for history in filter(len, recordings):
        remaining_min = history.get_minutes(-1) - history.get_minutes()
        is_example = history.states[:, histories.SPEED] >= _SLOW_KT
        is_example |= generator.random(len(history)) < _SLOW_FRACTION
        rows = np.flatnonzero(is_example & (remaining_min > 0))
        found = precedents.PrecedentFinder().find_precedents(history, rows).astype(np.int32)
        senders = conflict_edges.find_conflicts(history, rows)
        for indices in (found, senders):
            np.add(indices, first_row, out=indices, where=indices >= 0)
        is_validation = history.get_flights(rows) % _VALIDATION_MODULUS == 0
        parts.append((rows + first_row, found, senders, remaining_min[rows], is_validation))
        first_row += len(history)
    if not sum(len(part[0]) for part in parts):
        raise errors.InputError("The tracks have no aircraft to train on; use a longer recording.")
    fields = map(np.concatenate, zip(*parts, strict=True))
    return Examples(flight_index.build_index(recordings), *fields)
