"""The device, base class, readout and training step shared by the PyTorch peers."""

import functools
import itertools
import typing
from collections.abc import Callable, Sequence
from typing import Any

import jax
import torch
from torch import nn
from torch.nn import functional
from torch_geometric import inspector
from torch_geometric import nn as pyg

# The peers run on the same kind of device as JAX.
DEVICE = "cuda" if jax.default_backend() == "gpu" else "cpu"


def _evaluate_hint(hint: Any, names: dict[str, Any]) -> Any:
    if isinstance(hint, str):
        return typing.evaluate_forward_ref(typing.ForwardRef(hint), globals=names)
    return hint


# PyTorch Geometric 2.8 calls a private function of `typing` that Python 3.15 has changed.
inspector.eval_type = _evaluate_hint


class Peer(nn.Module):
    """Layers and a head of the same sizes as `network`; returns logits and an auxiliary loss."""

    def __init__(self, network: Any, features: int, layer: Any) -> None:
        super().__init__()
        width = network.width
        self.sizes = [features] + [width] * network.num_layers
        self.layers = nn.ModuleList(itertools.starmap(layer, itertools.pairwise(self.sizes)))
        self.head = pyg.MLP([2 * width, width, width // 2, network.num_levels], norm=None)


def compute_readout(hidden: torch.Tensor, segment_ids: torch.Tensor, size: int) -> torch.Tensor:
    """Returns the mean and maximum of `hidden` for each of `size` graphs in `segment_ids`."""
    pools = pyg.global_mean_pool, pyg.global_max_pool
    return torch.cat([pool(hidden, segment_ids, size) for pool in pools], dim=-1)


def _capture_cuda_graph(step: Callable[[], torch.Tensor]) -> Callable[[], torch.Tensor]:
    """Returns a function that replays all kernels of `step` in one launch."""
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        for _ in range(3):
            step()
    torch.cuda.current_stream().wait_stream(stream)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        loss = step()

    def replay_step() -> torch.Tensor:
        graph.replay()
        return loss

    # The graph reads the tensors that `step` holds, so they must outlive it.
    return functools.wraps(step)(replay_step)


def build_adam_steps(
    peer: nn.Module, inputs: Sequence[Any], level: Any, step_count: int, compiled: bool = False
) -> Callable[[], float]:
    """Returns a function that trains `peer` on device `inputs` and host `level`.

    It takes `step_count` steps and then waits for the device. `compiled` applies
    `torch.compile` and, on a GPU, captures the whole step in a CUDA graph.
    """
    targets = torch.tensor(level - 1, device=DEVICE)
    use_graph = compiled and DEVICE == "cuda"
    adam = torch.optim.Adam(peer.parameters(), weight_decay=1e-3, fused=True, capturable=use_graph)

    @torch.compile(fullgraph=True, dynamic=False, disable=not compiled)
    def compute_loss() -> torch.Tensor:
        logits, penalty = peer(*inputs)
        return functional.cross_entropy(logits, targets) + penalty

    def take_step() -> torch.Tensor:
        adam.zero_grad()
        loss = compute_loss()
        loss.backward()
        adam.step()
        return loss.detach()

    step = _capture_cuda_graph(take_step) if use_graph else take_step
    # Compiles now, or the timer would classify the peer as slow and report that call.
    step()
    return lambda: [step() for _ in range(step_count)][-1].item()
