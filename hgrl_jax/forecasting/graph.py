"""The precedent graph as a `jraph.GraphsTuple`, for networks of the user's own."""

import jax
import jraph
import numpy as np

from hgrl_jax.forecasting import conflict_edges, features, flight_index, precedents
from hgrl_jax.forecasting.history import History


def build_precedent_graph(history: History, rows: np.ndarray) -> jraph.GraphsTuple:
    """Returns one graph in which each of `rows` receives an edge from each of its precedents.

    The features are those that the forecaster reads, so they hold no absolute position and
    nothing later than the receiver's minute. `nodes` is a dict of `row`, each node's index
    in `history`, and `features`. Its first `len(rows)` nodes are `rows`; the others are the
    distinct precedents, whose features are 0 because all that is known of them is on the edges.

    Args:
        history: the recording, from `History.from_table`.
        rows: `[N]` indices in `history`, such as the aircraft of one minute; at least one.
    """
    found = precedents.PrecedentFinder().find_precedents(history, rows)
    senders, index = (
        conflict_edges.find_conflicts(history, rows),
        flight_index.build_index([history]),
    )
    neighborhoods = precedents.gather_neighborhoods(index, rows, found, senders, np.ones(1, int))
    inputs = jax.device_get(jax.jit(features.compute_features)(neighborhoods))
    sender_rows, senders = np.unique(found[inputs.edge_mask], return_inverse=True)
    return jraph.GraphsTuple(
        nodes={
            "row": np.append(rows, sender_rows),
            "features": np.pad(inputs.nodes, ((0, len(sender_rows)), (0, 0))),
        },
        edges=inputs.edges[inputs.edge_mask],
        senders=len(rows) + senders,
        receivers=np.nonzero(inputs.edge_mask)[0],
        globals=None,
        n_node=np.array([len(rows) + len(sender_rows)]),
        n_edge=np.array([len(senders)]),
    )
