"""A timing ratio is meaningful only if the peer computes the same result."""

import jax
import numpy as np
import pytest

import hgrl_jax
from experiments.benchmarks import kernels
from hgrl_jax import minutes
from hgrl_jax.graphs import padding
from tests.support import snapshot_tables


def test_numpy_and_kd_tree_peers_match_conflict_adjacency():
    aircraft = minutes.get_aircraft(snapshot_tables.from_counts([30, 0, 12]).pad_columns(30))
    expected = np.asarray(hgrl_jax.conflict_adjacency(aircraft))
    assert expected.sum() > 20
    np.testing.assert_array_equal(kernels.compute_numpy_adjacency(aircraft), expected)
    actual = kernels.compute_tree_adjacency(aircraft)
    np.testing.assert_array_equal(actual, expected)


def test_dense_peer_matches_hgrl_logits():
    torch = pytest.importorskip("torch")
    peers = pytest.importorskip("experiments.benchmarks.hgrl_peers")
    device = peers.torch_common.DEVICE
    rng = np.random.default_rng(0)
    # With no edges and one pool no scores tie; the peer breaks ties arbitrarily.
    mask = np.arange(10) < np.array([[10], [7]])
    nodes = rng.normal(size=(2, 10, 5)).astype(np.float32) * mask[..., None]
    batch = padding.PaddedGraphs(nodes, np.zeros((2, 10, 10), bool), mask)
    network = hgrl_jax.HGRL(10, num_layers=2, width=16)
    expected, variables = network.init_with_output(jax.random.key(0), batch, method="logits")
    peer = peers.Dense(network, 5)
    names = ["convolution_0", "convolution_1", "attention_1"]
    names += ["head_0", "head_1", "head_2"]
    for name, layer in zip(names, [*peer.layers, *peer.attention, *peer.head.lins], strict=True):
        params = jax.device_get(variables["params"][name])
        params["weight"] = params.pop("kernel").T
        layer.load_state_dict({key: torch.tensor(part) for key, part in params.items()})
    inputs = (torch.tensor(part, device=device) for part in batch[:3])
    actual = peer.to(device)(*inputs)[0].detach().cpu()
    np.testing.assert_allclose(actual, expected, atol=1e-5)
