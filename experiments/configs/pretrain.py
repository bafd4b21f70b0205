"""Pretrains the forecaster on `usa`, outside the held-out region.

`--config.data.tracks=FILE` trains on another recording. `:quick` is a smoke run. `:skill`
trains nothing: it compares a forecaster with dead reckoning in the held-out region, and
on `swiss` and `paris`.
"""

import dataclasses

import ml_collections

from experiments.configs import base
from hgrl_jax.forecasting import settings, weights


def get_config(variant: str = "") -> ml_collections.ConfigDict:
    """Returns the config for `variant`; the recording is fetched and cached on first use."""
    base.check_variant(variant, "quick", "skill")
    config = base.get_config()
    config.models = "pretrained"
    config.data.tracks = "usa"
    if variant == "skill":
        config.study = "forecast_skill"
        config.data.sectors = "usa"
        config.data.select = "[H-N][3-6]"
        # `pretrained`, or the path of a forecaster.npz.
        config.forecaster = weights.PRETRAINED
        # Comma-separated sample recordings that are scored after `data`.
        config.samples = "swiss,paris"
        return config
    config.study = "pretrain"
    config.pretraining = dataclasses.asdict(settings.Settings())
    if variant == "quick":
        config.quick = True
        config.pretraining.update(steps=50, batch_size=128, optimizer="adamw")
    return config
