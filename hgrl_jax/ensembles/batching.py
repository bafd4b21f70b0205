"""Maps kernels over a leading axis of runs, padded so that compiled programs are reused."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from hgrl_jax.graphs import bucketing
from hgrl_jax.layers import matmul

ROW_STEP = 96
# A run's largest temporary holds about this many numbers for each number of its input.
_EXPANSION = 512
_MAX_GROUP_ELEMENTS = 2**30


def is_vectorized() -> bool:
    """Whether runs and members are array axes, as on an accelerator.

    A CPU is faster with a loop, in which each run or member stops at its own iteration.
    """
    return jax.default_backend() != "cpu"


def map_members(function: Callable[[Any], Any], arrays: Any) -> Any:
    """Applies `function` along the first axis of the tree `arrays`, inside a kernel."""
    return jax.vmap(function)(arrays) if is_vectorized() else jax.lax.map(function, arrays)


def pad_rows(values: np.ndarray) -> np.ndarray:
    """Returns `[R, N, ...]` `values` as 32-bit numbers or booleans, zero-padded along `N`."""
    run_count, count, *rest = values.shape
    dtype = {"f": np.float32, "b": bool}.get(values.dtype.kind, np.int32)
    padded: np.ndarray = np.zeros(
        (run_count, bucketing.round_up_to_step(count, ROW_STEP), *rest), dtype
    )
    padded[:, :count] = values
    return padded


def map_runs(kernel: Callable[..., Any], *arrays: Any, **options: Any) -> Any:
    """Applies `kernel` to each run in one call, in groups that bound the memory.

    Args:
        kernel: a function of one run, defined once, so that its compilation is cached.
        arrays: trees of `[R, ...]` arrays.
        options: the same for every run. Floats are traced, so that changing one
            does not recompile; the others are static.
    """
    traced = {name: value for name, value in options.items() if isinstance(value, float)}
    static = tuple(item for item in options.items() if item[0] not in traced)
    run_size = sum(math.prod(array.shape[1:]) for array in jax.tree.leaves(arrays))
    group_size = max(_MAX_GROUP_ELEMENTS // (_EXPANSION * run_size), 1) if is_vectorized() else None
    return _map_compiled(kernel, static, group_size, arrays, traced)


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def _map_compiled(
    kernel: Callable[..., Any], static: tuple, group_size: int | None, arrays: tuple, traced: dict
) -> Any:
    with jax.default_matmul_precision(matmul.PRECISION):
        return jax.lax.map(
            lambda run: kernel(*run, **dict(static), **traced), arrays, batch_size=group_size
        )
