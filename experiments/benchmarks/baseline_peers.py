"""The graph baselines in PyTorch Geometric: the same depth, width, readout and head.

The benchmark times these networks, and the tests load the JAX weights into them.
"""

import itertools
from collections.abc import Callable
from typing import Any

import torch
from torch import nn
from torch.nn import functional
from torch_geometric import data
from torch_geometric import nn as pyg

from experiments.benchmarks import torch_common

type Tensor = torch.Tensor


def _compute_dense_readout(hidden: Tensor) -> Tensor:
    return torch.cat([hidden.mean(dim=1), hidden.amax(dim=1)], dim=-1)


def _apply_sage_activation(hidden: Tensor) -> Tensor:
    return functional.normalize(hidden.relu(), dim=-1)


def _build_gin_layer(inputs: int, width: int) -> nn.Module:
    layers = nn.Linear(inputs, width), nn.ReLU(), nn.Linear(width, width)
    return pyg.GINConv(nn.Sequential(*layers))


class Flat(torch_common.Peer):
    """Convolutions with a readout after each."""

    def __init__(self, network: Any, features: int, layer: Any, activation: Any) -> None:
        super().__init__(network, features, layer)
        self.activation = activation

    def forward(self, graphs: Any) -> tuple[Tensor, Any]:
        hidden = graphs.x
        total: Any = 0
        for layer in self.layers:
            hidden = self.activation(layer(hidden, graphs.edge_index))
            total += torch_common.compute_readout(hidden, graphs.batch, graphs.num_graphs).relu()
        return self.head(total), 0.0


class ASAP(torch_common.Peer):
    """`GCNConv` and `ASAPooling`."""

    def __init__(self, network: Any, features: int) -> None:
        super().__init__(network, features, pyg.GCNConv)
        self.pools: Any = nn.ModuleList(
            pyg.ASAPooling(network.width, network.pool_ratio, GNN=pyg.GCNConv)
            for _ in self.layers[1:]
        )
        for pool in self.pools:
            # This weight is random and never trained; a negative one inverts the ranking.
            nn.init.ones_(pool.get_parameter("select.weight"))

    def forward(self, graphs: Any) -> tuple[Tensor, Any]:
        hidden, edges, batch = graphs.x, graphs.edge_index, graphs.batch
        weights = torch.ones(edges.shape[1], device=edges.device)
        for layer, pool in itertools.zip_longest(self.layers, self.pools):
            hidden = layer(hidden, edges, weights).relu()
            if pool is not None:
                hidden, edges, weights, batch, _ = pool(hidden, edges, weights, batch)
                # PyTorch cannot differentiate the sparse products that compute the weights.
                weights = weights.detach()
        readout = torch_common.compute_readout(hidden, batch, graphs.num_graphs)
        return self.head(readout.relu()), 0.0


class DiffPool(torch_common.Peer):
    """`DenseSAGEConv` and `dense_diff_pool`."""

    def __init__(self, network: Any, features: int) -> None:
        super().__init__(network, features, pyg.DenseSAGEConv)
        self.pools = nn.ModuleList(
            map(pyg.DenseSAGEConv, self.sizes, network.cluster_counts, strict=False)
        )

    def forward(self, graphs: Any) -> tuple[Tensor, Any]:
        hidden, adjacency, mask = graphs.dense
        penalty = 0.0
        for layer, pool in zip(self.layers, self.pools, strict=False):
            embedded = _apply_sage_activation(layer(hidden, adjacency))
            hidden, adjacency, link, entropy = pyg.dense_diff_pool(
                embedded, adjacency, pool(hidden, adjacency), mask
            )
            penalty, mask = penalty + link + entropy, None
        hidden = _apply_sage_activation(self.layers[-1](hidden, adjacency))
        return self.head(_compute_dense_readout(hidden)), penalty


class MinCutPool(torch_common.Peer):
    """`DenseGraphConv` and `dense_mincut_pool`."""

    def __init__(self, network: Any, features: int) -> None:
        super().__init__(network, features, pyg.DenseGraphConv)
        self.pools = nn.ModuleList(
            nn.Linear(network.width, clusters) for clusters in network.cluster_counts
        )

    def forward(self, graphs: Any) -> tuple[Tensor, Any]:
        hidden, adjacency, mask = graphs.dense
        scale = adjacency.sum(dim=-1, keepdim=True).clamp(min=1).rsqrt()
        # Without the epsilon, a graph with no edge has a cut loss of 0 / 0.
        adjacency = scale * adjacency * scale.mT + 1e-9
        penalty = 0.0
        for layer, pool in zip(self.layers, self.pools, strict=False):
            hidden = layer(hidden, adjacency).relu()
            hidden, adjacency, cut, orthogonality = pyg.dense_mincut_pool(
                hidden, adjacency, pool(hidden), mask
            )
            penalty, mask = penalty + cut + orthogonality, None
        hidden = self.layers[-1](hidden, adjacency).relu()
        return self.head(_compute_dense_readout(hidden)), penalty


_FLAT = {
    "gcn": (pyg.GCNConv, functional.relu),
    "gat": (pyg.GATConv, functional.elu),
    "graphsage": (pyg.SAGEConv, _apply_sage_activation),
    "gin": (_build_gin_layer, functional.relu),
}
_POOLED = {"diffpool": DiffPool, "asap": ASAP, "mincut": MinCutPool}


def build(name: str, network: Any, features: int) -> nn.Module:
    """Returns the PyTorch equivalent of `network`, the model `name`, for `features` inputs."""
    if name in _FLAT:
        return Flat(network, features, *_FLAT[name])
    return _POOLED[name](network, features)


def collate(batch: Any) -> data.Batch:
    """Converts a `PaddedGraphs` `batch` to a sparse one, with the padded tensors as `dense`."""
    nodes, adjacency, mask = (torch.tensor(part) for part in batch[:3])
    graphs = data.Batch.from_data_list(
        [
            data.Data(rows[is_real], edges.T.nonzero().T)
            for rows, edges, is_real in zip(nodes, adjacency, mask, strict=True)
        ]
    )
    graphs.dense = nodes, adjacency.float(), mask
    return graphs


def build_train_steps(
    name: str, network: Any, batch: Any, level: Any, step_count: int
) -> Callable[[], float]:
    """Returns `step_count` Adam steps of peer `name` on `batch` and `level`, already collated."""
    peer = build(name, network, batch.nodes.shape[-1]).to(torch_common.DEVICE)
    inputs = [collate(batch).to(torch_common.DEVICE)]
    return torch_common.build_adam_steps(peer, inputs, level, step_count)
