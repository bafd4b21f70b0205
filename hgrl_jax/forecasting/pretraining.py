"""Trains the forecasting network by maximum likelihood on recorded traffic."""

import functools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from hgrl_jax import density, errors
from hgrl_jax.forecasting import features, mixture, network, precedents
from hgrl_jax.forecasting import history as histories
from hgrl_jax.forecasting.history import History
from hgrl_jax.forecasting.settings import Settings

# Each example is trained on one horizon from each group.
_HORIZON_GROUPS_MIN = ((1, 2, 2, 2, 2, 3), (4, 5, 5, 5, *range(6, 11)), tuple(range(11, 31)))
_MAX_LAG_MIN = max(precedents.AIRCRAFT_LAGS_MIN)
# Slow, low traffic is common and matters little to sector load, so it is subsampled.
_SLOW_KT, _SLOW_FRACTION = 180.0, 0.3
_VALIDATION_MODULUS, _VALIDATION_BATCH_COUNT = 32, 20
_REPORT_COUNT = 25


class Examples(NamedTuple):
    """The states of several recordings, and the `S` of them that are examples.

    Attributes:
        history: the concatenated recordings. Its keys are not sorted, so use `links`.
        links: `[R, offsets]` `History.find_rows` from `-_MAX_LAG_MIN` to the longest horizon.
        rows: `[S]` the examples.
        precedent_rows: `[S, K]` their precedents.
        remaining_min: `[S]` the time from each to the end of its recording.
    """

    history: History
    links: np.ndarray
    rows: np.ndarray
    precedent_rows: np.ndarray
    remaining_min: np.ndarray


class Progress(NamedTuple):
    """The weights after `step` steps, and the mean losses of training and held-out flights."""

    step: int
    params: Any
    train_loss: float
    validation_loss: float


def build_examples(recordings: Sequence[History], seed: int = 0) -> Examples:
    """Finds the precedents within each of `recordings`; `seed` subsamples slow traffic."""
    generator = np.random.default_rng(seed)
    offsets_min = range(-_MAX_LAG_MIN, precedents.MAX_HORIZON_MIN + 1)
    parts, first_row = [], 0
    for history in filter(len, recordings):
        all_rows = np.arange(len(history))
        links = np.empty((len(history), len(offsets_min)), np.int32)
        for column, offset_min in enumerate(offsets_min):
            links[:, column] = history.find_rows(all_rows, np.array(offset_min))
        remaining_min = history.get_minutes(-1) - history.get_minutes()
        is_example = history.states[:, histories.SPEED] >= _SLOW_KT
        is_example |= generator.random(len(history)) < _SLOW_FRACTION
        rows = np.flatnonzero(is_example & (remaining_min > 0))
        found = precedents.PrecedentFinder().find_precedents(history, rows).astype(np.int32)
        for indices in (links, found):
            np.add(indices, first_row, out=indices, where=indices >= 0)
        parts.append((links, rows + first_row, found, remaining_min[rows]))
        first_row += len(history)
    if not sum(len(part[1]) for part in parts):
        raise errors.InputError("The tracks have no aircraft to train on; use a longer recording.")
    return Examples(History.concatenate(recordings), *map(np.concatenate, zip(*parts, strict=True)))


def _sample_batch(
    examples: Examples,
    precedent_dropout: float,
    generator: np.random.Generator,
    candidates: np.ndarray,
    size: int,
) -> tuple:
    """Returns augmented inputs, the later states, whether they exist, and the loss mask."""
    index = candidates[generator.integers(len(candidates), size=size)]
    rows, precedent_rows = examples.rows[index], examples.precedent_rows[index]
    horizons_min = np.column_stack([generator.choice(h, size) for h in _HORIZON_GROUPS_MIN])
    dropout = np.maximum(generator.uniform(-1.0, 0.6, (size, 1)), 0)
    dropout[generator.random(size) < precedent_dropout] = 1
    precedent_rows[generator.random(precedent_rows.shape) < dropout] = -1

    def find_rows(rows: np.ndarray, offsets_min: np.ndarray) -> np.ndarray:
        width = np.int64(examples.links.shape[1])
        return examples.links.take(rows * width + (offsets_min + _MAX_LAG_MIN))

    inputs = precedents.gather_neighborhoods(
        examples.history, rows, precedent_rows, horizons_min, find_rows
    )
    has_callsign = generator.random(size) > 0.1
    inputs = inputs._replace(
        has_operator=inputs.has_operator & has_callsign,
        same_operator=inputs.same_operator & has_callsign[:, None],
    )
    later_rows = find_rows(rows[:, None], horizons_min)
    later = examples.history.states[later_rows]
    # Reflecting half of the batch in the equator swaps left and right turns.
    for states in (inputs.aircraft, inputs.precedents, later):
        states[: size // 2, ..., 2:6:3] *= -1
    return inputs, later, later_rows >= 0, horizons_min <= examples.remaining_min[index, None]


@jax.jit
def _prepare_batch(batch: tuple) -> tuple:
    inputs, later, is_tracked, mask = batch
    motion = features.compute_motion(inputs.aircraft[:, :1], later)
    changes = jnp.abs(later[..., histories.CHANGES]) > jnp.array([[density.CHANGE_LIMITS]])
    return features.compute_features(inputs), (motion, changes, is_tracked), mask


@jax.jit
def _compute_batch_loss(params: Any, batch: tuple) -> jax.Array:
    inputs, targets, mask = batch
    predicted: Any = network.ForecastNetwork().apply(params, inputs)
    losses = mixture.compute_loss(predicted, *targets)
    return jnp.sum(losses, where=mask) / jnp.maximum(mask.sum(), 1)


def _make_optimizer(settings: Settings) -> optax.GradientTransformation:
    warmup_steps = settings.steps // 50
    schedule = optax.join_schedules(
        [
            optax.linear_schedule(0.0, settings.learning_rate, max(warmup_steps, 1)),
            optax.linear_schedule(settings.learning_rate, 0.0, settings.steps - warmup_steps),
        ],
        [warmup_steps],
    )
    adam = optax.adamw(schedule, b2=0.99, weight_decay=settings.weight_decay)
    return optax.chain(optax.clip_by_global_norm(5.0), adam)


def train_network(examples: Examples, settings: Settings, seed: int = 0) -> Iterator[Progress]:
    """Trains on `examples` with `settings` and `seed`; yields the progress until the end."""
    is_validation = examples.history.get_flights(examples.rows) % _VALIDATION_MODULUS == 0
    if is_validation.all() or not is_validation.any():
        raise errors.InputError("The tracks have too few flights to train on; use several hundred.")
    generator = np.random.default_rng(seed)
    sample_batch = functools.partial(_sample_batch, examples, settings.precedent_dropout, generator)
    train_index, validation_index = np.flatnonzero(~is_validation), np.flatnonzero(is_validation)
    validation = [
        _prepare_batch(sample_batch(validation_index, 128)) for _ in range(_VALIDATION_BATCH_COUNT)
    ]
    optimizer = _make_optimizer(settings)
    params = jax.jit(network.ForecastNetwork().init)(jax.random.key(seed), validation[0][0])
    optimizer_state = optimizer.init(params)

    @jax.jit
    def update_params(params: Any, optimizer_state: Any, batch: tuple) -> tuple:
        loss, gradients = jax.value_and_grad(_compute_batch_loss)(params, batch)
        updates, optimizer_state = optimizer.update(gradients, optimizer_state, params)
        return optax.apply_updates(params, updates), optimizer_state, loss

    losses = []
    for step in range(1, settings.steps + 1):
        batch = _prepare_batch(sample_batch(train_index, settings.batch_size))
        params, optimizer_state, loss = update_params(params, optimizer_state, batch)
        losses.append(float(loss))
        if step == settings.steps or step % max(settings.steps // _REPORT_COUNT, 1) == 0:
            validation_loss = np.mean([_compute_batch_loss(params, b) for b in validation])
            yield Progress(step, params, float(np.mean(losses)), float(validation_loss))
            losses = []
