"""Reads and writes the forecaster's weights. Needs no JAX."""

import pathlib
from typing import Any

from hgrl_jax import errors
from hgrl_jax.io import atomic, npz

FORMAT_VERSION = 1
PRETRAINED = "pretrained"
PRETRAINED_PATH = pathlib.Path(__file__).with_name("pretrained.npz")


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
    if version != FORMAT_VERSION:
        raise errors.InputError(
            f"{path} has forecaster format {version}, and this hgrl_jax reads format "
            f"{FORMAT_VERSION}. Upgrade hgrl_jax."
        )
    return params
