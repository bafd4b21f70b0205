"""Runs NumPy, pyproj and Shapely work on threads; all three release the GIL."""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent import futures

# Each thread holds one item's intermediate arrays.
_MAX_THREAD_COUNT = 4


def map_items[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item]
) -> Iterator[Result]:
    """Yields `function` of each of `items` in order, consuming at most one per thread ahead."""
    thread_count = min(os.process_cpu_count() or 1, _MAX_THREAD_COUNT)
    with futures.ThreadPoolExecutor(thread_count) as executor:
        yield from executor.map(function, items, buffersize=thread_count)
