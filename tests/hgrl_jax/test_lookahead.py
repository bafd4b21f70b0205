import jax
import jraph
import numpy as np
import pytest

import hgrl_jax
from hgrl_jax import lookahead


def make_snapshot(*rows, slots=6):
    states = np.full((slots, 6), np.nan, np.float32)
    states[: len(rows)] = np.reshape(rows, (-1, 6))
    return hgrl_jax.Aircraft(*states.T, np.arange(slots) < len(rows))


HEAD_ON = (0, 0, 35_000, 450, 0, 0), (40, 3, 35_000, -450, 0, 0)


def test_features_of_a_head_on_pair():
    climbing = (*HEAD_ON[1][:2], 34_000, -450, 0, 200)
    actual = lookahead.compute_pair_features(make_snapshot(HEAD_ON[0], climbing))
    # The closure rate is 15 NM/min, so 10 of the 40 NM remain after two minutes.
    expected = [np.hypot(40, 3), 1000, np.hypot(10, 3), 600, 3, 160, 900]
    np.testing.assert_allclose([actual[0, 1], actual[1, 0]], [expected] * 2, rtol=1e-5)


def test_distant_head_on_pair_has_a_look_ahead_edge_but_no_conflict_edge():
    aircraft = make_snapshot(*HEAD_ON, (0, 200, 35_000, 0, 450, 0))
    assert not hgrl_jax.conflict_adjacency(aircraft).any()
    edges = np.argwhere(hgrl_jax.look_ahead_adjacency(aircraft))
    assert edges.tolist() == [[0, 1], [1, 0]]


def test_max_degree_selects_the_nearest_neighbors():
    abreast = [(0, y_nm, 35_000, 450, 0, 0) for y_nm in (0, 6, 13, 21)]
    adjacency = hgrl_jax.look_ahead_adjacency(make_snapshot(*abreast), max_degree=1)
    assert np.argwhere(adjacency).tolist() == [[0, 1], [1, 0], [2, 1], [3, 2]]


@pytest.mark.parametrize("count", [0, 1])
def test_fewer_than_two_aircraft_have_no_edge(count):
    assert not hgrl_jax.look_ahead_adjacency(make_snapshot(*HEAD_ON[:count])).any()


def test_a_batch_is_a_graphs_tuple_with_finite_gradients():
    snapshots = make_snapshot(*HEAD_ON), make_snapshot(), make_snapshot(HEAD_ON[0], HEAD_ON[0])
    batch = jax.tree.map(lambda *parts: np.stack(parts), *snapshots)
    graph = jraph.unpad_with_graphs(hgrl_jax.look_ahead_graph(batch))
    assert graph.n_edge.tolist() == [2, 0, 2]
    assert sorted(zip(graph.senders, graph.receivers, strict=True)) == [
        *((0, 1), (1, 0), (2, 3), (3, 2))
    ]
    np.testing.assert_allclose(graph.edges[:, 5], [160, 160, 0, 0], rtol=1e-5)

    def sum_edges(x_nm):
        return hgrl_jax.look_ahead_graph(batch._replace(x_nm=x_nm)).edges.sum()

    assert np.isfinite(jax.jit(jax.grad(sum_edges))(batch.x_nm)).all()


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
def test_the_graph_kernels_lower_for_accelerators(platform):
    def run_kernels(*fields):
        aircraft = hgrl_jax.Aircraft(*fields)
        graph, _ = hgrl_jax.conflict_graph(aircraft, max_edges=16)
        ahead = hgrl_jax.look_ahead_graph(aircraft)
        return graph.senders, ahead.edges, hgrl_jax.sparsemax(graph.nodes)

    exported = jax.export.export(jax.jit(run_kernels), platforms=[platform])(*make_snapshot())
    assert exported.platforms == (platform,)
    assert "callback" not in exported.mlir_module()


def test_edge_capacity_can_be_zero():
    assert not hgrl_jax.look_ahead_graph(make_snapshot(*HEAD_ON), max_degree=0).n_edge.any()
    colocated = make_snapshot(HEAD_ON[0], HEAD_ON[0])
    graph, overflow = hgrl_jax.conflict_graph(colocated, max_edges=0)
    assert overflow and len(graph.senders) == 0
