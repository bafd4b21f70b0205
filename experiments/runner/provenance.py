"""Records the code, libraries, devices, command and inputs behind a result."""

import functools
import hashlib
import importlib.metadata
import platform
import shlex
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

lazy import jax

import data_tools
import experiments
import hgrl_jax
from experiments.datasets import digests

_LIBRARIES = (
    *("flax", "jax", "jaxlib", "jraph", "numpy", "optax"),
    *("pandas", "pyarrow", "pyproj", "scipy", "shapely"),
)


@functools.cache
def describe_software() -> dict[str, Any]:
    """Returns the versions in use, and a SHA-256 of this project's source and shipped weights."""
    source_digests = [
        digests.compute_file_digest(path)
        for package in (hgrl_jax, data_tools, experiments)
        for path in sorted(Path(package.__path__[0]).rglob("*"))
        if path.suffix in (".py", ".npz")
    ]
    return {
        "version": hgrl_jax.__version__,
        "source_sha256": hashlib.sha256("".join(source_digests).encode()).hexdigest(),
        "python": platform.python_version(),
        "libraries": {name: importlib.metadata.version(name) for name in _LIBRARIES},
    }


def build_record(inputs: Mapping[str, str]) -> dict[str, Any]:
    """Returns the provenance of this process as JSON values; `inputs` maps names to SHA-256."""
    return describe_software() | {
        "platform": platform.platform(),
        "devices": [f"{device.platform}: {device.device_kind}" for device in jax.devices()],
        "command": shlex.join(["python", *sys.orig_argv[1:]]),
        "inputs": dict(inputs),
    }
