"""HGRL written densely in PyTorch, and PyTorch Geometric's GCN with TopKPooling."""

import fractions
import functools
from typing import Any

import torch
from torch import nn
from torch.nn import functional
from torch_geometric import nn as pyg

from experiments.benchmarks import torch_common

type Tensor = torch.Tensor


class _Sparsemax(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, scores: Tensor) -> Tensor:
        ordered = scores.sort(dim=-1, descending=True).values
        sums = ordered.cumsum(dim=-1) - 1
        ranks = torch.arange(1, scores.shape[-1] + 1, device=scores.device)
        size = (ranks * ordered > sums).sum(dim=-1, keepdim=True)
        weights = (scores - sums.gather(-1, size - 1) / size).relu()
        ctx.save_for_backward(weights > 0, size)
        return weights

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Tensor:
        support, size = ctx.saved_tensors
        gradient = gradients[0] * support
        return (gradient - gradient.sum(dim=-1, keepdim=True) / size) * support


class Dense(torch_common.Peer):
    """Eq. 5-14 on a padded batch, which shrinks at each pooling layer as in JAX."""

    def __init__(self, network: Any, features: int) -> None:
        super().__init__(network, features, nn.Linear)
        self.attention = nn.ModuleList(nn.Linear(size, 2, bias=False) for size in self.sizes[2:])
        self.ratio = fractions.Fraction(network.pool_ratio).limit_denominator().as_integer_ratio()

    def _compute_pool_size(self, count: Any) -> Any:
        return (count * self.ratio[0] + self.ratio[1] - 1) // self.ratio[1]

    def _pool_nodes(self, hidden: Tensor, weights: Tensor, mask: Tensor) -> tuple:
        with torch.no_grad():
            mean = weights / weights.sum(dim=-1, keepdim=True).clamp(min=1e-9) @ hidden
            scores = (hidden - mean).abs().sum(dim=-1).masked_fill(~mask, -1)
            indices = scores.topk(self._compute_pool_size(mask.shape[1])).indices
            count = self._compute_pool_size(mask.sum(dim=1, keepdim=True))
        indices = indices[..., None]
        rows = weights.gather(1, indices.expand(-1, -1, weights.shape[2]))
        weights = rows.gather(2, indices.mT.expand(-1, indices.shape[1], -1))
        hidden = hidden.gather(1, indices.expand(-1, -1, hidden.shape[2]))
        return hidden, weights, torch.arange(indices.shape[1], device=mask.device) < count

    def forward(self, nodes: Tensor, adjacency: Tensor, mask: Tensor) -> tuple:
        def compute_readout() -> Tensor:
            masked = hidden * mask[..., None]
            mean = masked.sum(dim=1) / mask.sum(dim=1, keepdim=True).clamp(min=1)
            return torch.cat([mean, masked.max(dim=1).values], dim=-1)

        weights = adjacency.float()
        looped = weights + torch.eye(mask.shape[1], device=mask.device)
        scale = looped.sum(dim=-1, keepdim=True).rsqrt()
        hidden = self.layers[0](scale * looped * scale.mT @ nodes).relu()
        summary: Any = 0
        for layer, attention in zip(self.layers[1:], self.attention, strict=True):
            hidden, weights, mask = self._pool_nodes(hidden, weights, mask)
            summary = summary + compute_readout()
            receiver_score, sender_score = attention(hidden).split(1, dim=-1)
            scores = functional.leaky_relu(receiver_score + sender_score.mT, 0.2) + weights
            weights = _Sparsemax.apply(scores.masked_fill(~mask[:, None], -1e4))
            hidden = layer(weights @ hidden).relu()
        return self.head(summary + compute_readout()), 0.0


class TopK(torch_common.Peer):
    """The same depth, width, readouts and head, with no structure learning."""

    def __init__(self, network: Any, features: int) -> None:
        super().__init__(network, features, pyg.GCNConv)
        self.pools = nn.ModuleList(
            pyg.TopKPooling(size, network.pool_ratio) for size in self.sizes[2:]
        )

    def forward(self, nodes: Tensor, edges: Tensor, segment_ids: Tensor, size: int) -> tuple:
        hidden = self.layers[0](nodes, edges).relu()
        summary: Any = 0
        for layer, pool in zip(self.layers[1:], self.pools, strict=True):
            hidden, edges, _, segment_ids, _, _ = pool(hidden, edges, batch=segment_ids)
            summary = summary + torch_common.compute_readout(hidden, segment_ids, size)
            hidden = layer(hidden, edges).relu()
        return self.head(summary + torch_common.compute_readout(hidden, segment_ids, size)), 0.0


def _build_peers(network: Any, batch: Any) -> dict[str, tuple[nn.Module, list]]:
    """Returns the peers of `network` on the device, with their host inputs for a padded `batch`."""
    nodes, adjacency, mask = (torch.tensor(part) for part in batch[:3])
    graph, receiver, sender = adjacency.nonzero().T
    index = mask.flatten().cumsum(0).view(mask.shape) - 1
    edges = torch.stack([index[graph, sender], index[graph, receiver]])
    dense, sparse = (c(network, nodes.shape[-1]).to(torch_common.DEVICE) for c in (Dense, TopK))
    return {
        "torch_dense": (dense, [nodes, adjacency, mask]),
        "pyg_topk": (sparse, [nodes[mask], edges, mask.nonzero()[:, 0], len(mask)]),
    }


def _copy_to_device(inputs: list) -> list:
    return [x.to(torch_common.DEVICE) if torch.is_tensor(x) else x for x in inputs]


def build_train_steps(
    network: Any, batch: Any, level: Any, step_count: int, compiled: bool
) -> dict[str, Any]:
    """Returns each peer's `step_count` Adam steps on `batch`; `compiled` adds `torch_compiled`."""
    peers = _build_peers(network, batch)
    if compiled:
        peers["torch_compiled"] = _build_peers(network, batch)["torch_dense"]
    return {
        name: torch_common.build_adam_steps(
            peer, _copy_to_device(inputs), level, step_count, name == "torch_compiled"
        )
        for name, (peer, inputs) in peers.items()
    }


def build_inference(network: Any, batch: Any) -> dict[str, Any]:
    """Returns each peer's inference on a padded `batch`, from host to host."""

    @torch.inference_mode()
    def compute_logits(peer: nn.Module, inputs: list) -> Tensor:
        return peer(*_copy_to_device(inputs))[0].cpu()

    peers = _build_peers(network, batch)
    return {name: functools.partial(compute_logits, *peer) for name, peer in peers.items()}
