"""Each baseline against PyTorch Geometric's layers, on the same weights and graphs."""

import numpy as np
import pytest

from tests.support import baseline_cases as cases

pytest.importorskip("torch_geometric")
torch = pytest.importorskip("torch")
peers = pytest.importorskip("experiments.benchmarks.baseline_peers")


def convert_dense(prefix, layer):
    weights = {f"{prefix}.weight": layer["kernel"].T}
    return weights | ({f"{prefix}.bias": layer["bias"]} if "bias" in layer else {})


def convert_gcn(prefix, layer):
    return {f"{prefix}.lin.weight": layer["kernel"].T, f"{prefix}.bias": layer["bias"]}


def convert_split_kernel(name, prefix, layer):
    root, neighbors, biased = {
        "graphsage": ("lin_r", "lin_l", "lin_l"),
        "diffpool": ("lin_root", "lin_rel", "lin_root"),
        "mincut": ("lin_root", "lin_rel", "lin_rel"),
    }[name]
    first, second = np.split(layer["kernel"], 2)
    return {
        f"{prefix}.{root}.weight": first.T,
        f"{prefix}.{neighbors}.weight": second.T,
        f"{prefix}.{biased}.bias": layer["bias"],
    }


def convert_convolution(name, prefix, params, key):
    layer = params[key]
    if name == "gat":
        receiver, sender = params[f"{key}_attention"]["kernel"].T
        return convert_dense(f"{prefix}.lin", layer) | {
            f"{prefix}.att_dst": receiver[None, None],
            f"{prefix}.att_src": sender[None, None],
            f"{prefix}.bias": params[f"{key}_bias"][0, 0],
        }
    if name == "gin":
        inner = convert_dense(f"{prefix}.nn.0", params[f"{key}_inner"])
        return inner | convert_dense(f"{prefix}.nn.2", layer) | {f"{prefix}.eps": np.zeros(1)}
    if name in ("gcn", "asap"):
        return convert_gcn(prefix, layer)
    return convert_split_kernel(name, prefix, layer)


def convert_asap_pool(prefix, params, key):
    query, fitness = params[f"{key}_query"], params[f"{key}_fitness"]
    attention_kernel = np.concatenate([query["kernel"], params[f"{key}_key"]["kernel"]])
    root, member, center = np.split(fitness["kernel"], 3, axis=1)
    bias = fitness["bias"][:, None]
    score = f"{prefix}.gnn_score"
    return (
        convert_gcn(f"{prefix}.gnn_intra_cluster", params[f"{key}_inner"])
        | convert_dense(f"{prefix}.lin", params[f"{key}_master"])
        | convert_dense(f"{prefix}.att", query | {"kernel": attention_kernel})
        | convert_dense(f"{score}.lin1", {"kernel": member, "bias": bias[1] - bias[2]})
        | convert_dense(f"{score}.lin2", {"kernel": center})
        | convert_dense(f"{score}.lin3", {"kernel": root, "bias": bias[0]})
        | {f"{prefix}.select.weight": np.ones((1, 1))}
    )


def convert_params(name, params, num_layers):
    """Returns the peer's state dict; loading checks that it is complete."""
    weights = {}
    for depth in range(3):
        weights |= convert_dense(f"head.lins.{depth}", params[f"head_{depth}"])
    for depth in range(num_layers):
        weights |= convert_convolution(name, f"layers.{depth}", params, f"convolution_{depth}")
    for depth in range(num_layers - 1):
        if name == "asap":
            weights |= convert_asap_pool(f"pools.{depth}", params, f"pool_{depth}")
        elif name == "diffpool":
            weights |= convert_split_kernel(name, f"pools.{depth}", params[f"assignment_{depth}"])
        elif name == "mincut":
            weights |= convert_dense(f"pools.{depth}", params[f"assignment_{depth}"])
    return {key: torch.tensor(np.array(value)) for key, value in weights.items()}


@pytest.mark.filterwarnings("ignore:Sparse")
@pytest.mark.parametrize("name", cases.NETWORKS)
def test_logits_penalty_and_gradients_match(name):
    rng = np.random.default_rng(2)
    graphs = [cases.make_random_graph(rng, size, 0.25) for size in (6, 9, 12)]
    if name != "mincut":
        # MinCutPool is defined for undirected graphs, and PyG's needs an edge.
        graphs += [cases.make_random_graph(rng, 10, 0.15, directed=True)]
        graphs += [cases.make_random_graph(rng, size, 0) for size in (1, 5)]
    network, batch = cases.NETWORKS[name], cases.to_padded_graphs(graphs, 12)
    params = cases.make_random_params(network, batch, rng)
    gradients, (logits, penalties) = cases.make_gradient_function(network)(params, batch)

    peer = peers.build(name, network, cases.FEATURES)
    peer.load_state_dict(convert_params(name, params, network.num_layers))
    # One graph at a time, since PyG's auxiliary losses mix the graphs of a batch.
    for row, (nodes, _) in enumerate(graphs):
        expected, penalty = peer(peers.collate(batch.take([row], len(nodes))))
        ((expected**2).sum() + penalty).backward()
        np.testing.assert_allclose(logits[row], expected[0].detach(), 1e-4, 1e-5)
        penalty = torch.as_tensor(penalty).detach()
        np.testing.assert_allclose(penalties[row], penalty, 1e-4, 1e-5)

    actual_gradients = convert_params(name, gradients, network.num_layers)
    for key, parameter in peer.named_parameters():
        # `lin1.bias` merges two of the JAX biases, and `select.weight` is never trained.
        if not key.endswith(("lin1.bias", "select.weight")):
            tolerance = 1e-4 * max(parameter.grad.abs().max().item(), 1)
            np.testing.assert_allclose(
                actual_gradients[key], parameter.grad, 0, tolerance, err_msg=key
            )
