"""Training steps and inference of `hgrl_paper` on real graphs, against PyTorch."""

import dataclasses
import functools
import importlib.util
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import numpy as np

from experiments.benchmarks import timing, workloads
from hgrl_jax import configs
from hgrl_jax.graphs import padding, ragged
from hgrl_jax.layers import pooling
from hgrl_jax.models import graph_classifier
from hgrl_jax.networks import classifier, hgrl
from hgrl_jax.training import inference, loop, trainer
lazy from experiments.benchmarks import hgrl_peers

CONFIG = configs.GraphConfig()
_ACCELERATOR_STEP_COUNT = 25


class Workload(NamedTuple):
    """Standardised `graphs`, their `[B]` levels, and the `batch_index` of one random batch."""

    graphs: ragged.RaggedGraphs
    level: np.ndarray
    batch_index: np.ndarray

    def get_batch(self) -> tuple[padding.PaddedGraphs, np.ndarray]:
        """Returns the batch, padded only to its largest graph, and its levels."""
        slots = int(self.graphs.counts[self.batch_index].max())
        return self.graphs.take(self.batch_index, slots), self.level[self.batch_index]


def load_workload(aircraft: int = 24, batch_size: int = 512) -> Workload:
    """Returns graphs of mean size `aircraft`, with random levels and a batch of `batch_size`."""
    table = workloads.load_swiss_minutes(aircraft)
    graphs = graph_classifier.encode(CONFIG, table)
    mean, scale = graph_classifier.fit_scaling(graphs, np.arange(len(table))).values()
    rows = graphs.nodes[0][: table.counts.sum()]
    rows[:] = (rows - mean) / scale
    rng = np.random.default_rng(0)
    index = rng.choice(np.flatnonzero(table.counts), batch_size, replace=False)
    return Workload(graphs, rng.integers(1, 5, len(table)), index)


def get_step_count() -> int:
    """Returns the steps per timed call. Neither side waits for an accelerator between steps."""
    return 1 if jax.default_backend() == "cpu" else _ACCELERATOR_STEP_COUNT


def build_train_steps(
    network: classifier.GraphClassifier, workload: Workload, trial_count: int = 1
) -> timing.Work:
    """Returns the training loop of `trial_count` `network`s, with one batch of `workload` an epoch.

    A step includes the shuffle, the gather, the gradient and Adam.
    """
    data = loop.TrainingData(
        {"level": workload.level}, {}, workload.batch_index, workload.batch_index[:0]
    )
    config = configs.GraphConfig(batch_size=len(workload.batch_index), max_epochs=1_000_000)
    trials = [
        trainer.NetworkTrial(network, config, data, jax.random.key(n)) for n in range(trial_count)
    ]
    layout = trainer.make_layout(workload.graphs, trials)
    setup = layout.setup._replace(epochs_per_call=get_step_count())
    layout = trainer.Layout(setup, layout.group_size, (1, config.batch_size), (0, 1))
    trials = trials[: layout.group_size]
    graphs = setup.plan.replicate_tree(workload.graphs)
    inputs, states = trainer.init_group(layout, graphs, trials)
    rates = setup.plan.shard_trials(trainer.compute_learning_rates(layout, trials, 0))

    def run_steps() -> Any:
        # Every call starts from the same states, since a diverged trial would be skipped.
        starts = range(0, trial_count, layout.group_size)
        return [loop.run_epochs(setup, graphs, inputs, states, rates)[1] for _ in starts]

    return run_steps


def compare_steps(work: timing.Work, peers: Mapping[str, timing.Work]) -> timing.Result:
    """Times `work` and `peers`, which each run `get_step_count()` steps, per step."""
    result, count = timing.compare_timings(work, peers), get_step_count()
    peer_seconds = {name: seconds / count for name, seconds in result.peers.items()}
    return dataclasses.replace(result, seconds=result.seconds / count, peers=peer_seconds)


def _has_peers() -> bool:
    return importlib.util.find_spec("torch_geometric") is not None


def time_train_step(
    aircraft: int = 24, batch_size: int = 512, trial_count: int = 1, compiled: bool = False
) -> timing.Result:
    """Times one Adam step on `batch_size` graphs of mean size `aircraft`.

    The peers run their `trial_count` trials in sequence; `compiled` adds `torch.compile`.
    """
    network, workload = hgrl.HGRL(0), load_workload(aircraft, batch_size)
    peers = {}
    if _has_peers():
        step_count = trial_count * get_step_count()
        peers = hgrl_peers.build_train_steps(network, *workload.get_batch(), step_count, compiled)
    if trial_count > 1:
        peers = {name: peer for name, peer in peers.items() if name == "torch_compiled"}
    return compare_steps(build_train_steps(network, workload, trial_count), peers)


def time_inference() -> timing.Result:
    """Times the logits of 512 graphs, from host arrays to host arrays."""
    network, workload = hgrl.HGRL(0), load_workload()
    params = jax.jit(loop.init_params, static_argnums=0)(
        network, workload.graphs, jax.random.key(0)
    )
    variables = {"params": jax.tree.map(lambda leaf: np.asarray(leaf)[None], params)}
    work = functools.partial(
        inference.predict, network, variables, workload.graphs, workload.batch_index
    )
    peers = hgrl_peers.build_inference(network, workload.get_batch()[0]) if _has_peers() else {}
    return timing.compare_timings(work, peers)


def time_matmul_bound() -> timing.Result:
    """Times a step against one large matrix product with as many multiplications."""
    network, workload = hgrl.HGRL(0), load_workload()
    counts = workload.graphs.counts[workload.batch_index].astype(int)
    width = network.width
    # The first layer needs no gradient of its input; the others take three products.
    products = 2 * counts.sum() * workload.graphs.nodes[0].shape[-1] * width
    products += 3 * len(counts) * 2.5 * width**2
    for _ in range(network.num_layers - 1):
        counts = pooling.compute_pool_size(counts, network.pool_ratio)
        products += 3 * np.sum(counts * width * (width + counts))
    row_count = round(get_step_count() * products / 512**2)
    left, right = jax.device_put((np.ones((row_count, 512), "f"), np.ones((512, 512), "f")))
    multiply = jax.jit(functools.partial(jax.numpy.matmul, precision="highest"))
    peers: dict[str, timing.Work] = {"matrix_product": functools.partial(multiply, left, right)}
    return compare_steps(build_train_steps(network, workload), peers)


CASES = {
    "train_step": functools.partial(time_train_step, compiled=True),
    "train_step_16_trials": functools.partial(time_train_step, trial_count=16, compiled=True),
    "train_step_8_aircraft": functools.partial(time_train_step, aircraft=8),
    "train_step_200_aircraft": functools.partial(time_train_step, aircraft=200),
    "train_step_batch_32": functools.partial(time_train_step, batch_size=32),
    "train_step_floor": time_matmul_bound,
    "inference": time_inference,
}
