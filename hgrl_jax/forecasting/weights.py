"""Reads and writes the forecaster's weights. Needs no JAX."""

import pathlib
from typing import Any

import numpy as np

from hgrl_jax import errors
from hgrl_jax.io import atomic, npz

FORMAT_VERSION = 2
PRETRAINED = "pretrained"
# The entry beside `params` that holds the import path of a user-defined network.
NETWORK = "network"
PRETRAINED_PATH = pathlib.Path(__file__).with_name("pretrained.npz")
# The shipped weights trained on these minutes, in this west, south, east and north, except north
# and east of this latitude and longitude.
TRAINING_PERIOD = ("2026-11-20T17:00", "2026-11-20T21:00")
TRAINING_BOUNDS = (-130.0, 20.0, -60.0, 52.0)
HELD_OUT_CORNER = (35.5, -97.0)


def flag_held_out_region(latitude: Any, longitude: Any) -> Any:
    """Flags each `latitude` and `longitude` that pretraining on `usa` excludes."""
    return (latitude >= HELD_OUT_CORNER[0]) & (longitude >= HELD_OUT_CORNER[1])


def flag_training_region(latitude: Any, longitude: Any) -> Any:
    """Flags each `latitude` and `longitude` in the region on which the shipped weights trained."""
    west, south, east, north = TRAINING_BOUNDS
    is_inside = (west < longitude) & (longitude < east) & (south < latitude) & (latitude < north)
    return is_inside & ~flag_held_out_region(latitude, longitude)


def save_weights(path: atomic.PathLike, params: Any, **provenance: Any) -> None:
    """Writes the network's `params` to `path`, with JSON `provenance` in the header."""
    npz.save(path, params, forecaster_version=FORMAT_VERSION, **provenance)


def load_weights(path: atomic.PathLike = PRETRAINED) -> Any:
    """Returns the network's parameters from `path`; `pretrained` names the shipped file."""
    params, header = npz.load(PRETRAINED_PATH if path == PRETRAINED else path)
    if (version := header.get("forecaster_version")) is None:
        raise errors.InputError(
            f"{path} holds no forecaster. Pass the forecaster.npz of a --config=pretrain run, "
            "or omit the model to use the pretrained one."
        )
    if version not in (1, FORMAT_VERSION):
        raise errors.InputError(
            f"{path} has forecaster format {version}, and this hgrl_jax reads format "
            f"{FORMAT_VERSION}. Upgrade hgrl_jax."
        )
    return migrate_params(params, version)


def load_credit(path: atomic.PathLike) -> str:
    """Returns the credit for the training data of the weights at `path`, a line for each source."""
    return npz.load(PRETRAINED_PATH if path == PRETRAINED else path)[1].get("credit", "")


def migrate_params(params: Any, version: int) -> Any:
    """Returns `params` of format `version` with zeros for the later layers, which are residuals."""
    if version == FORMAT_VERSION:
        return params
    layers = npz.load(PRETRAINED_PATH)[0]["params"]
    zeros = {
        name: {key: np.zeros_like(array) for key, array in layer.items()}
        for name, layer in layers.items()
    }
    return {"params": zeros | params["params"]}
