"""A training step of each graph baseline on real graphs, against PyTorch Geometric."""

import functools
import importlib.util
import pkgutil

import numpy as np

from experiments.benchmarks import timing, training
from hgrl_jax import models
from hgrl_jax.models import graph_classifier
lazy from experiments.benchmarks import baseline_peers

NAMES = ("gcn", "gat", "graphsage", "gin", "diffpool", "asap", "mincut")


def time_train_step(name: str) -> timing.Result:
    """Times one Adam step of model `name` on 512 graphs, at the paper's depth and width."""
    workload = training.load_workload()
    batch, level = workload.get_batch()
    path, config = models.CATALOGUE[name]
    sizes = {"median_nodes": np.median(batch.mask.sum(axis=1))}
    network_class = pkgutil.resolve_name(f"hgrl_jax.{path}")
    network = graph_classifier.build_network(network_class, config, {"sizes": sizes})
    peers = {}
    if importlib.util.find_spec("torch_geometric"):
        peers["pyg"] = baseline_peers.build_train_steps(
            name, network, batch, level, training.get_step_count()
        )
    return training.compare_steps(training.build_train_steps(network, workload), peers)


CASES = {f"train_step_{name}": functools.partial(time_train_step, name) for name in NAMES}
