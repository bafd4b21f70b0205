import jax
import numpy as np
import pytest

from hgrl_jax.graphs import ragged
from tests.support import training_cases


def make_directed_graphs(counts):
    graphs = training_cases.make_graphs(counts)
    edges = np.random.default_rng(0).normal(size=(*graphs.mask.shape, 2, 3)).astype("f")
    edges *= graphs.mask[..., None, None]
    return graphs._replace(adjacency=np.triu(graphs.adjacency), edges=edges)


@pytest.mark.parametrize("transform", [lambda f, **_: f, jax.jit], ids=["numpy", "jit"])
def test_a_gathered_batch_equals_the_padded_graphs(transform):
    padded = make_directed_graphs([8, 0, 17, 1, 9, 40, 16])
    take = transform(ragged.RaggedGraphs.take, static_argnums=2)
    actual = take(ragged.pack_graphs(padded), np.array([4, 2, -1, 0, 6, 3]), 19)
    jax.tree.map(np.testing.assert_array_equal, actual, padded.take([4, 2, 1, 0, 6, 3], 19))


def test_only_the_leading_columns_and_edges_are_rounded_to_float16():
    padded, index = make_directed_graphs([3, 5]), np.arange(2)
    actual = ragged.pack_batches(np.array([3, 5]), [(index, padded)], 2).take(index, 5)
    np.testing.assert_array_equal(actual.nodes[..., 3:], padded.nodes[..., 3:])
    np.testing.assert_array_equal(actual.nodes[..., :3], padded.nodes[..., :3].astype("f2"))
    np.testing.assert_array_equal(actual.edges, padded.edges.astype("f2"))


def test_a_crowded_graph_adds_only_its_own_size():
    graphs = ragged.pack_graphs(training_cases.make_graphs([100, *[2] * 500]))
    # 1,100 nodes of 20 bytes, 2,300 bytes of adjacency, and 12 bytes per graph, then bucketing.
    assert sum(leaf.nbytes for leaf in jax.tree.leaves(graphs)) < 1.5 * (22_000 + 2300 + 6012)


def test_cpu_devices_share_the_host_memory_of_the_rows():
    rows = ragged.allocate_rows(10_000, (3,), np.float16)
    for device in jax.devices("cpu"):
        assert jax.device_put(rows, device).unsafe_buffer_pointer() == rows.ctypes.data
