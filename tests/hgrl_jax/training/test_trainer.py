import functools
import struct

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from hgrl_jax.training import inference, loop, sharding, trainer
from tests.support import compilations
from tests.support import training_cases as cases
from tests.support.training_cases import DATA, GRAPHS, LEVEL, NETWORK


def predict_logits(params, index):
    variables = {"params": jax.tree.map(lambda leaf: leaf[None], params)}
    return inference.predict(NETWORK, variables, GRAPHS, index)[:, 0]


def test_padding_is_not_in_the_loss_and_the_decay_precedes_adam():
    trial = cases.make_scalar_trial(learning_rate=0.5, weight_decay=2.0, max_epochs=2)
    params, history = cases.train_trial(trial, cases.EMPTY_GRAPHS)
    # The gradients are 0.3 + 2 * 1 and 0.3 + 2 * 0.5; Adam's first step is the rate.
    np.testing.assert_allclose(history[:, 0], [0.3, 0.15], rtol=1e-4)
    mean, square = (0.9 * 2.3 + 1.3) / 1.9, (0.999 * 2.3**2 + 1.3**2) / 1.999
    np.testing.assert_allclose(params["weight"], 0.5 - 0.5 * mean / square**0.5, rtol=1e-3)


def test_chunks_on_two_devices_give_the_gradient_of_one_padded_batch(monkeypatch):
    monkeypatch.setattr(jax, "devices", functools.partial(jax.devices, "cpu"))
    assert len(trainer.make_layout(GRAPHS, [cases.make_trial()]).setup.plan.widths) == 1
    layout = trainer.make_layout(GRAPHS, [cases.make_trial(max_epochs=10_000)])
    setup, graphs = layout.setup, layout.setup.plan.replicate_tree(GRAPHS)
    assert len(setup.plan.widths) > 1 and setup.plan.mesh.size == 2
    inputs, states = trainer.init_group(layout, graphs, [cases.make_trial()])
    index = np.array([39, 3, -1, 20, 0, 11, 30, -1, 7])

    def compute_chunked(graphs, data, params):
        return loop.compute_loss_and_gradient(setup, graphs, data, jnp.array(index), params)

    def compute_unchunked_loss(params):
        real = index[index >= 0]
        batch, targets = cases.PADDED.take(real, 40), {"level": LEVEL[real]}
        return NETWORK.apply({"params": params}, batch, targets, method="loss").mean()

    map_trials = jax.jit(functools.partial(setup.plan.map_trials, compute_chunked))
    actual = map_trials(graphs, inputs.data, states.weights.params)
    params = jax.tree.map(lambda part: part[0], jax.device_get(states.weights.params))
    expected = jax.jit(jax.value_and_grad(compute_unchunked_loss))(params)
    for actual_leaf, expected_leaf in zip(*map(jax.tree.leaves, (actual, expected)), strict=True):
        np.testing.assert_allclose(actual_leaf[0], expected_leaf, atol=1e-6)
        assert np.abs(expected_leaf).max() > 0, "a parameter gets no gradient"


def test_thirty_two_graphs_can_be_overfitted():
    # Adam's loss spikes occasionally, so select the best epoch rather than the last.
    data = DATA._replace(validation=DATA.train)
    params, _ = cases.train_trial(cases.make_trial(data, learning_rate=0.005, max_epochs=400))
    np.testing.assert_array_equal(predict_logits(params, DATA.train).argmax(axis=1) + 1, LEVEL[:32])


def test_training_stops_early_and_keeps_the_best_epoch():
    params, history = cases.train_trial(cases.make_trial(max_epochs=60, patience=5))
    losses = history[:, 1]
    assert len(losses) == np.argmin(losses) + 1 + 5
    log_probabilities = np.asarray(jax.nn.log_softmax(predict_logits(params, DATA.validation)))
    best_losses = -log_probabilities[range(8), LEVEL[32:] - 1]
    assert best_losses.mean() == pytest.approx(losses.min(), rel=1e-5)


def test_folds_seeds_rates_and_schedules_do_not_recompile_and_a_seed_is_reproducible():
    first = cases.train_trial(cases.make_trial()).history
    fold = DATA._replace(train=np.arange(11, 40), validation=np.arange(8))
    other = cases.make_trial(fold, learning_rate=0.001, weight_decay=0.1, patience=2)
    reseeded_trial = cases.make_trial(seed=1)
    with compilations.record_compilations() as names:
        cases.train_trial(other)
        repeated = cases.train_trial(cases.make_trial()).history
        reseeded = cases.train_trial(reseeded_trial).history
    assert names == []
    np.testing.assert_allclose(repeated, first, rtol=1e-6)
    assert not np.allclose(reseeded, first)


def read_losses(directory):
    """Parses the TFRecord files in `directory` into `(tag, step, value)` tuples."""
    event_pb2 = pytest.importorskip("tensorboardX.proto.event_pb2")
    (path,) = directory.glob("events.out.tfevents.*")
    content, rows = path.read_bytes(), []
    while content:
        (length,) = struct.unpack("<Q", content[:8])
        event = event_pb2.Event.FromString(content[12 : 12 + length])
        rows += [(value.tag, event.step, value.simple_value) for value in event.summary.value]
        content = content[16 + length :]
    return rows


def test_losses_reach_the_event_file_while_training_runs(tmp_path, monkeypatch):
    run_epochs, row_counts = loop.run_epochs, []

    def count_rows_and_run(*args):
        row_counts.append(len(read_losses(tmp_path / "fold")))
        return run_epochs(*args)

    monkeypatch.setattr(loop, "run_epochs", count_rows_and_run)
    trial = cases.make_trial(max_epochs=30)._replace(log_directory=str(tmp_path / "fold"))
    history = cases.train_trial(trial).history
    assert row_counts[0] == 0 < row_counts[1] < 60
    assert read_losses(tmp_path / "fold") == [
        (tag, epoch + 1, history[epoch, column])
        for epoch in range(30)
        for column, tag in enumerate(["loss/train", "loss/validation"])
    ]


def test_prediction_pads_only_the_requested_graphs_and_keeps_their_order(monkeypatch):
    monkeypatch.setattr(sharding, "is_cpu", lambda device: True)
    padded = cases.make_graphs(np.random.default_rng(0).choice([0, 3, 4, 5, 6, 7, 60], 2000))
    graphs, index = cases.ragged.pack_graphs(padded), np.r_[1999, 5:300:3, 5]
    assert graphs.counts[index].max() == 60

    class SumNetwork(cases.ScalarNetwork):
        def logits(self, batch):
            return batch.nodes.sum(axis=(1, 2)) + batch.adjacency.sum(axis=(1, 2))

    variables = {"params": {"weight": np.ones(2)}}
    actual = inference.predict(SumNetwork(0), variables, graphs, index)
    expected = SumNetwork(0).logits(padded)[index]
    np.testing.assert_allclose(actual, np.c_[expected, expected], atol=1e-4)
    assert inference.predict(SumNetwork(0), variables, graphs, index[:0]).shape == (0, 2)
    calls = list(inference._iter_calls(graphs.counts, index, 2, is_cpu=True))
    # The smallest bucket has 16 slots, and 60 nodes round up to 64.
    expected_slots = np.where(graphs.counts[index] == 60, 64, 16).sum()
    assert sum(slots * np.sum(positions >= 0) for slots, positions in calls) == expected_slots
    assert len(calls) <= 3
