"""Three hours of real, noisy terminal traffic around Paris Charles de Gaulle.

`:quick` is a smoke run. `:full` adds the papers' models, with no cap on their epochs.
`:ablation` takes each part of `hgrl` away in turn; `:few_ratings` trains on sixty.
"""

import ml_collections

from experiments.configs import base


def get_config(variant: str = "") -> ml_collections.ConfigDict:
    """Returns the config; the recording is fetched and cached on first use."""
    config = base.get_comparison_config(variant)
    config.data.tracks = config.data.sectors = "paris"
    return config
