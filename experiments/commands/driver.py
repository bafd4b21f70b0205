"""Runs a command on files or on a live feed, and writes its rows, page and receipt."""

import collections
import contextlib
import sys
from collections.abc import Callable, Generator, Iterable

import pandas as pd

from data_tools import files
from data_tools.config import STREAM, DataConfig
from data_tools.receipt import Receipt
from data_tools.streaming import output
from hgrl_jax.io import atomic
lazy from experiments.reports import live_page


def write_outputs(
    config: DataConfig,
    rows: Generator[pd.DataFrame],
    receipt: Receipt,
    output_path: str,
    report_path: str,
    render_page: Callable[[], str],
) -> None:
    """Consumes `rows`, writes the outputs, and prints `receipt`.

    Args:
        config: the input. The rows of a live feed are appended as they arrive.
        rows: the chunks of the output table.
        receipt: complete once `rows` is exhausted or closed.
        output_path: the table's path, or empty.
        report_path: the page's path, or empty.
        render_page: returns the page, or an empty string if there is nothing to show yet. It is
            called after each chunk of a live feed, and otherwise after the last of `rows`.
    """
    if config.tracks == STREAM:
        try:
            with (
                contextlib.closing(rows),
                contextlib.closing(_refresh_page(rows, report_path, render_page)) as chunks,
            ):
                if output_path:
                    output.append_tables(chunks, output_path)
                else:
                    collections.deque(chunks, maxlen=0)
        finally:
            if receipt.rows:
                print(receipt, file=sys.stderr)
        return
    if output_path:
        files.write_tables(rows, output_path, use_arrow=output_path.lower().endswith(".gz"))
    else:
        collections.deque(rows, maxlen=0)  # The page and the receipt need every row.
    if report_path:
        write_page(report_path, render_page())
    print(receipt, file=sys.stderr if output_path == STREAM else sys.stdout)


def write_page(path: str, html: str) -> None:
    """Replaces the file at `path` with `html`, atomically."""
    with atomic.write_atomically(path) as temporary_path:
        temporary_path.write_text(html, "utf-8")


def _refresh_page(
    rows: Iterable[pd.DataFrame], path: str, render_page: Callable[[], str]
) -> Generator[pd.DataFrame]:
    """Yields `rows`, and writes `render_page()` to `path`, if set, after each chunk.

    When the feed ends, for any reason, the last page is marked as stale.
    """
    html = ""
    try:
        for chunk in rows:
            yield chunk
            if path and (html := render_page() or html):
                write_page(path, live_page.embed_status(html, has_ended=False))
    finally:
        if html:
            write_page(path, live_page.embed_status(html, has_ended=True))
