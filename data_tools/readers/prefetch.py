"""Runs two pipeline stages concurrently."""

from collections.abc import Iterable, Iterator
from concurrent import futures


def prefetch_items[Item](items: Iterable[Item]) -> Iterator[Item]:
    """Yields `items`, which must not be None, computing one ahead in a background thread."""
    iterator = iter(items)
    with futures.ThreadPoolExecutor(1) as executor:
        future = executor.submit(next, iterator, None)
        while (item := future.result()) is not None:
            future = executor.submit(next, iterator, None)
            yield item
