"""Two simulated days of approach traffic with an instruction log. Needs no network.

`:quick` is a smoke run. `:full` adds the papers' models, with their full epoch limit.
`:ablation` removes each component of `hgrl` in turn. `:few_ratings` trains on 60 ratings.
"""

import ml_collections

from experiments.configs import base


def get_config(variant: str = "") -> ml_collections.ConfigDict:
    """Returns the config for `variant`; `--config.simulation.kind=enroute` changes the sector."""
    config = base.get_comparison_config(variant)
    config.simulation.kind = "approach"
    config.simulation.days = 1 if variant == "quick" else 2
    return config
