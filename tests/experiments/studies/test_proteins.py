import dataclasses
import os
import pathlib

import jax
import jraph
import numpy as np
import pytest

import hgrl_jax
from experiments.studies import proteins
from hgrl_jax import errors

# A path of three nodes and a pair; the edges are listed out of order.
FILES = {
    "A": "4, 5\n1, 2\n2, 1\n5, 4\n2, 3\n3, 2\n",
    "graph_indicator": "1\n1\n1\n2\n2\n",
    "graph_labels": "1\n-1\n",
    "node_labels": "0\n2\n0\n2\n2\n",
    "node_attributes": " 23.0\n-4.5\n1\n2\n3\n",
}


def write_tu_files(directory, **overrides):
    for part, text in (FILES | overrides).items():
        if text is not None:
            (directory / f"TOY_{part}.txt").write_text(text)
    return directory


def test_read_returns_graphs_with_attributes_and_one_hot_labels(tmp_path):
    graphs, classes = proteins.read(write_tu_files(tmp_path))
    path, pair = jraph.unbatch_np(graphs)
    assert classes.tolist() == [2, 1]
    assert path.nodes.tolist() == [[23, 1, 0], [-4.5, 0, 1], [1, 1, 0]]
    assert (path.senders.tolist(), path.receivers.tolist()) == ([0, 1, 1, 2], [1, 0, 2, 1])
    assert (pair.senders.tolist(), pair.receivers.tolist()) == ([0, 1], [1, 0])


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"A": None}, r"needs one \*_A.txt"),
        ({"A": "1, x\n"}, "TOY_A.txt is not a table"),
        ({"A": "1, 2\n#N/A, 1\n"}, "TOY_A.txt is not a table"),
        ({"A": "1, 6\n"}, "are inconsistent"),
        ({"A": "1, 4\n"}, "are inconsistent"),
        ({"graph_labels": "1\n"}, "are inconsistent"),
        ({"node_attributes": "1\n2\n3\n4\nnan\n"}, "are inconsistent"),
    ],
)
def test_invalid_files_are_rejected(tmp_path, overrides, message):
    with pytest.raises(errors.InputError, match=message):
        proteins.read(write_tu_files(tmp_path, **overrides))


def test_folds_are_disjoint_stratified_and_test_each_graph_once():
    classes = np.repeat([1, 2], [60, 40])
    folds = list(proteins.make_folds(classes, 0))
    assert sorted(np.concatenate([test for *_, test in folds])) == list(range(100))
    for parts in folds:
        assert sorted(np.concatenate(parts)) == list(range(100))
        assert [len(part) for part in parts] == [70, 10, 20]
        assert np.sum(classes[parts[2]] == 1) == 12


def test_separable_graphs_are_learned():
    classes = np.arange(40) % 2 + 1
    graphs = jraph.get_fully_connected_graph(4, 40)
    noise = np.random.default_rng(0).normal(0, 0.1, (160, 2))
    graphs = graphs._replace(nodes=np.repeat(classes, 4)[:, None] + noise)
    overrides = {"num_layers": 2, "width": 16, "learning_rate": 0.02, "max_epochs": 30}
    settings = dataclasses.replace(proteins.SETTINGS, **overrides)
    masks = [is_correct for is_correct, _ in proteins.evaluate_folds(graphs, classes, settings)]
    assert np.concatenate(masks).tolist() == [True] * 40


def test_public_module_accepts_the_largest_protein():
    directory = pathlib.Path(os.environ.get("HGRL_JAX_EXAMPLES", ""), "tu", "PROTEINS")
    if not directory.is_dir():
        pytest.skip("needs HGRL_JAX_EXAMPLES")
    graphs, classes = proteins.read(directory)
    assert np.bincount(classes).tolist() == [0, 663, 450]
    largest = jraph.unbatch_np(graphs)[np.argmax(graphs.n_node)]
    assert largest.nodes.shape == (620, 4)
    network = hgrl_jax.HGRL(max_nodes=620, num_levels=2, num_layers=3, pool_ratio=0.5)
    logits, _ = jax.jit(network.init_with_output)(jax.random.key(0), largest)
    assert logits.shape == (1, 2) and np.isfinite(logits).all()
