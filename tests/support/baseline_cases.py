"""Small baseline networks, random weights and random graphs."""

import jax
import numpy as np

from hgrl_jax.graphs import padding
from hgrl_jax.networks import asap, diffpool, gat, gcn, gin, graphsage, mincut

FEATURES = 5
_SIZE = {"max_nodes": 12, "num_layers": 3, "width": 16}
NETWORKS = {
    "gcn": gcn.GCN(**_SIZE),
    "gat": gat.GAT(**_SIZE),
    "graphsage": graphsage.GraphSAGE(**_SIZE),
    "gin": gin.GIN(**_SIZE),
    "diffpool": diffpool.DiffPool(**_SIZE, median_nodes=6),
    "asap": asap.ASAP(**_SIZE),
    "mincut": mincut.MinCutPool(**_SIZE, median_nodes=6),
}


def make_random_graph(rng, size, density=0.2, directed=False):
    """Returns `[size, F]` nodes and a `[size, size]` adjacency without loops."""
    edges = rng.random((size, size)) < density
    edges = edges & ~np.eye(size, dtype=bool) if directed else np.triu(edges, 1)
    nodes = rng.normal(size=(size, FEATURES)).astype(np.float32)
    return nodes, edges if directed else edges | edges.T


def to_padded_graphs(graphs, slots, fill_value=0.0):
    nodes = np.full((len(graphs), slots, FEATURES), fill_value, np.float32)
    adjacency = np.zeros((len(graphs), slots, slots), bool)
    for row, (features, edges) in enumerate(graphs):
        nodes[row, : len(edges)] = features
        adjacency[row, : len(edges), : len(edges)] = edges
    sizes = np.array([len(edges) for _, edges in graphs])
    return padding.PaddedGraphs(nodes, adjacency, np.arange(slots)[None] < sizes[:, None])


def make_random_params(network, batch, rng):
    """Biases are random too: zero biases would hide leakage from padding."""
    shapes = jax.eval_shape(lambda: network.init(jax.random.key(0), batch, method="apply_padded"))

    def sample_leaf(leaf):
        scale = 1.4 / np.sqrt(leaf.shape[0]) if leaf.ndim == 2 else 0.2
        return rng.normal(0, scale, leaf.shape).astype(np.float32)

    return jax.tree.map(sample_leaf, shapes["params"])


def make_gradient_function(network):
    """Returns `(params, batch) -> (gradients, (logits, penalty))`, compiled."""

    def loss(params, batch):
        output = network.apply({"params": params}, batch, method="apply_padded")
        logits, penalty = output.logits, output.penalty
        penalty = np.zeros(len(logits)) if penalty is None else penalty
        return (logits**2).sum() + penalty.sum(), (logits, penalty)

    return jax.jit(jax.grad(loss, has_aux=True))
