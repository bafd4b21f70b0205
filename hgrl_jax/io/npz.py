"""Stores a tree of arrays and a JSON header in one `.npz` file. Needs no JAX."""

import json
import zipfile
import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from hgrl_jax import errors
from hgrl_jax.io import atomic

_HEADER = "header.json"


def _flatten_tree(tree: Mapping[str, Any], prefix: str = "") -> dict[str, np.ndarray]:
    flat: dict[str, np.ndarray] = {}
    for name, subtree in tree.items():
        if isinstance(subtree, Mapping):
            flat |= _flatten_tree(subtree, f"{prefix}{name}/")
        else:
            flat[prefix + name] = np.asarray(subtree)
    return flat


def _get_shapes(flat: Mapping[str, np.ndarray]) -> dict[str, list[int]]:
    return {name: list(array.shape) for name, array in flat.items()}


def save(path: atomic.PathLike, tree: Mapping[str, Any], **header: Any) -> None:
    """Atomically writes `tree`, nested dicts of arrays, and a JSON `header` to `path`."""
    flat: dict[str, Any] = _flatten_tree(tree)
    flat[_HEADER] = np.array(json.dumps(header | {"shapes": _get_shapes(flat)}))
    with atomic.write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
        np.savez(file, allow_pickle=False, **flat)


def load(path: atomic.PathLike) -> tuple[dict[str, Any], dict[str, Any]]:
    """Returns the tree and the header at `path`, after checking every name and shape."""
    try:
        with open(path, "rb") as file, np.lib.npyio.NpzFile(file) as arrays:
            flat = dict(arrays)
        header = json.loads(flat.pop(_HEADER).item())
        expected, actual = header.pop("shapes"), _get_shapes(flat)
    except (zipfile.BadZipFile, zlib.error, EOFError, KeyError, ValueError) as error:
        raise errors.InputError(
            f"{path} is cut short, corrupt or not an hgrl_jax file ({error})."
        ) from error
    for name in sorted(expected | actual):
        if expected.get(name) != actual.get(name):
            raise errors.InputError(
                f"{path} is corrupt: {name} has shape {actual.get(name)}, "
                f"but its header declares {expected.get(name)}."
            )
    tree: dict[str, Any] = {}
    for name, array in flat.items():
        *parents, leaf = name.split("/")
        branch = tree
        for parent in parents:
            branch = branch.setdefault(parent, {})
        branch[leaf] = array
    return tree, header
