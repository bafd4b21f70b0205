"""Four hours of real en-route traffic in 84 boxes over the United States.

`--config.split=sector` tests on sectors that the models never trained on. The variants
are those of `swiss`.
"""

import ml_collections

from experiments.configs import base


def get_config(variant: str = "") -> ml_collections.ConfigDict:
    """Returns the config for `variant`; the recording is fetched and cached on first use."""
    config = base.get_comparison_config(variant)
    config.data.tracks = config.data.sectors = "usa"
    return config
