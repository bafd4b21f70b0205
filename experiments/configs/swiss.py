"""The default config: a day of real en-route traffic in two sectors over Switzerland.

`:quick` is a smoke run. `:full` adds the papers' models, with their full epoch limit.
`:ablation` removes each component of `hgrl` in turn. `:few_ratings` trains on 60 ratings.
"""

import ml_collections

from experiments.configs import base


def get_config(variant: str = "") -> ml_collections.ConfigDict:
    """Returns the config for `variant`; the recording is fetched and cached on first use."""
    config = base.get_comparison_config(variant)
    config.data.tracks = config.data.sectors = "swiss"
    if "divide_hour" in config:
        # hgrl was designed on the hours before this one.
        config.divide_hour = 13
    return config
