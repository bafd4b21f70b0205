"""A small dataset and trials for the tests of the training loop."""

import dataclasses

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

import hgrl_jax
from hgrl_jax import configs
from hgrl_jax.graphs import padding, ragged
from hgrl_jax.networks import classifier
from hgrl_jax.training import loop, trainer


def make_graphs(counts, seed=0):
    rng = np.random.default_rng(seed)
    mask = np.arange(max(counts)) < np.array(counts)[:, None]
    nodes = rng.normal(size=(*mask.shape, 5)).astype(np.float32) * mask[..., None]
    upper = np.triu(rng.random((*mask.shape, max(counts))) < 0.2, 1) & mask[:, None, :]
    return padding.PaddedGraphs(nodes, upper | upper.swapaxes(1, 2), mask)


NETWORK = hgrl_jax.HGRL(max_nodes=0, num_layers=2, width=32)
CONFIG = configs.GraphConfig(learning_rate=0.02, weight_decay=0, batch_size=12, max_epochs=4)
PADDED = make_graphs(np.arange(1, 41))
GRAPHS = ragged.pack_graphs(PADDED)
LEVEL = np.random.default_rng(0).integers(1, 5, 40)
DATA = loop.TrainingData({"level": LEVEL}, {}, np.arange(32), np.arange(32, 40))


def make_trial(data=DATA, seed=0, **settings):
    config = dataclasses.replace(CONFIG, **settings)
    return trainer.NetworkTrial(NETWORK, config, data, jax.random.key(seed))


def train_trial(trial, graphs=GRAPHS):
    return next(trainer.iter_results(graphs, [trial]))


class ScalarNetwork(classifier.GraphClassifier):
    """A network whose loss is the target times one weight, initialised to 1, plus the node sum."""

    @nn.compact
    def forward(self, batch):
        self.param("fixed", nn.initializers.ones, ())
        weight = self.param("weight", nn.initializers.ones, ())
        return classifier.Output(jnp.full(len(batch.mask), weight))

    def loss(self, batch, targets):
        return self.logits(batch) * targets["slope"] + batch.nodes.sum(axis=(1, 2))


def make_scalar_trial(**settings):
    """Returns a trial on `EMPTY_GRAPHS` with one step per epoch, whose loss is 0.3 times weight."""
    targets = {"slope": np.float32([0.2, 0.4, 9, 9, 9, 9, 9, 9])}
    data = loop.TrainingData(targets, {}, np.arange(2), np.arange(0))
    return make_trial(data, **settings)._replace(network=ScalarNetwork(0))


EMPTY_GRAPHS = ragged.pack_graphs(make_graphs([0] * 8))
