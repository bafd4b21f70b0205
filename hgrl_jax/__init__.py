"""Air traffic complexity from conflict graphs: arrays in, arrays out.

Exports are imported lazily, so using a kernel does not import Flax.
"""

lazy from hgrl_jax.conflicts import conflict_adjacency, conflict_graph
lazy from hgrl_jax.density import density_terms
lazy from hgrl_jax.graphs.geometry import Aircraft
lazy from hgrl_jax.layers.pooling import information_score, top_k_pool
lazy from hgrl_jax.layers.sparsemax import sparsemax
lazy from hgrl_jax.lookahead import look_ahead_adjacency, look_ahead_graph
lazy from hgrl_jax.networks.hgrl import HGRL
lazy from hgrl_jax.smooth_density import compute_smooth_density

__version__ = "0.3.0"

__all__ = [
    "HGRL",
    "Aircraft",
    "compute_smooth_density",
    "conflict_adjacency",
    "conflict_graph",
    "density_terms",
    "information_score",
    "look_ahead_adjacency",
    "look_ahead_graph",
    "sparsemax",
    "top_k_pool",
]
