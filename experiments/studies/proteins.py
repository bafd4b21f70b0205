"""Cross-validates the HGRL network on a graph classification set in the TU format.

python -m experiments.studies.proteins --data=PROTEINS
"""

import os
import pathlib
from collections.abc import Iterator

import jax
import jraph
import numpy as np
from absl import flags

import hgrl_jax
from data_tools import cli
from experiments.cli import runtime
from hgrl_jax import configs, errors
from hgrl_jax.graphs import padding, ragged
from hgrl_jax.models import graph_classifier
from hgrl_jax.training import inference, loop, trainer

FOLD_COUNT = 5
SETTINGS = configs.GraphConfig(num_layers=3, pool_ratio=0.5)


def read(directory: str | os.PathLike[str]) -> tuple[jraph.GraphsTuple, np.ndarray]:
    """Returns the graphs in the TU `directory` and their `[G]` classes, from 1.

    A node's features are its attributes, if the set has any, and its label, one-hot.
    """

    def read_table(part: str, dtype: type = int) -> np.ndarray:
        paths = sorted(pathlib.Path(directory).glob(f"*_{part}.txt"))
        if len(paths) != 1:
            raise errors.InputError(f"{directory} needs one *_{part}.txt and has {len(paths)}.")
        try:
            # Comments are disabled, or a spreadsheet's `#N/A` would drop its row.
            return np.loadtxt(paths[0], dtype, None, delimiter=",", ndmin=2, encoding="utf-8-sig")
        except ValueError as error:
            raise errors.InputError(f"{paths[0]} is not a table of numbers: {error}") from None

    def read_categories(part: str) -> np.ndarray:
        return np.unique(read_table(part)[:, 0], return_inverse=True)[1]

    graph_index, node_labels, classes = map(
        read_categories, ("graph_indicator", "node_labels", "graph_labels")
    )
    features = [np.eye(node_labels.max() + 1)[node_labels]]
    if any(pathlib.Path(directory).glob("*_node_attributes.txt")):
        features.insert(0, read_table("node_attributes", float))
    endpoints = read_table("A") - 1
    if not (
        all(len(part) == len(graph_index) and np.isfinite(part).all() for part in features)
        and len(classes) == graph_index.max() + 1
        and np.all(np.diff(graph_index) >= 0)
        and endpoints.shape[1] == 2
        and np.all((endpoints >= 0) & (endpoints < len(graph_index)))
        and np.all(graph_index[endpoints[:, 0]] == graph_index[endpoints[:, 1]])
    ):
        raise errors.InputError(
            f"The files in {directory} are inconsistent. Expected a row of finite numbers for "
            "each node, sorted by graph, a label for each graph, and no edge between graphs."
        )
    edge_graph = graph_index[endpoints[:, 0]]
    edge_order = np.argsort(edge_graph, kind="stable")
    senders, receivers = endpoints[edge_order].T
    graphs = jraph.GraphsTuple(
        nodes=np.hstack(features, dtype=np.float32),
        edges=None,
        receivers=receivers,
        senders=senders,
        globals=None,
        n_node=np.bincount(graph_index),
        n_edge=np.bincount(graph_index[senders], minlength=len(classes)),
    )
    return graphs, classes + 1


def make_folds(classes: np.ndarray, seed: int) -> Iterator[tuple[np.ndarray, ...]]:
    """Yields training, validation and test indices (70:10:20), stratified by `classes`."""
    order = np.random.default_rng(seed).permutation(len(classes))
    order = order[np.argsort(classes[order], kind="stable")]
    for fold_index in range(FOLD_COUNT):
        remaining = np.delete(order, np.s_[fold_index::FOLD_COUNT])
        yield np.delete(remaining, np.s_[::8]), remaining[::8], order[fold_index::FOLD_COUNT]


def evaluate_folds(
    graphs: jraph.GraphsTuple,
    classes: np.ndarray,
    settings: configs.GraphConfig = SETTINGS,
    seed: int = 0,
) -> Iterator[tuple[np.ndarray, int]]:
    """Yields each fold's mask of correctly classified test `graphs`, and its epoch count."""
    network = hgrl_jax.HGRL(
        max_nodes=int(graphs.n_node.max()),
        num_levels=int(classes.max()),
        num_layers=settings.num_layers,
        width=settings.width,
        pool_ratio=settings.pool_ratio,
    )
    packed = ragged.pack_graphs(padding.pad_graphs(graphs, network.max_nodes)[0])
    keys = jax.random.split(jax.random.key(seed), FOLD_COUNT)
    folds, trials = list(make_folds(classes, seed)), []
    for key, (train, validation, _) in zip(keys, folds, strict=True):
        constants = {"scaling": graph_classifier.fit_scaling(packed, train)}
        data = loop.TrainingData({"level": classes}, constants, train, validation)
        trials.append(trainer.NetworkTrial(network, settings, data, key))
    results = trainer.iter_results(packed, trials)
    for (*_, test), trial, (params, history) in zip(folds, trials, results, strict=True):
        variables = trial.data.constants | {"params": jax.tree.map(lambda x: x[None], params)}
        logits = inference.predict(network, variables, packed, test)[:, 0]
        yield logits.argmax(axis=1) + 1 == classes[test], len(history)


def main() -> None:
    """Prints the accuracy of each fold, and the pooled accuracy with its interval."""
    graphs, classes = read(flags.FLAGS.data)
    runtime.configure_jax()
    print(f"{len(classes)} graphs of up to {graphs.n_node.max()} nodes")
    print(f"commonest class: {np.bincount(classes).max() / len(classes):.1%}")
    fold_results = []
    for is_correct, epochs in evaluate_folds(graphs, classes):
        fold_results.append(is_correct)
        print(f"fold {len(fold_results)}: {is_correct.mean():.1%}, {epochs} epochs", flush=True)
    accuracy = np.concatenate(fold_results).mean()
    margin = 1.96 * np.sqrt(accuracy * (1 - accuracy) / len(classes))
    print(f"accuracy: {accuracy:.1%} ± {margin:.1%} (95% binomial interval)")


if __name__ == "__main__":
    flags.DEFINE_string("data", None, "A directory in the TU format.", required=True)
    cli.run(main)
