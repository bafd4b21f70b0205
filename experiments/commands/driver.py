"""Runs a command on files or on a live feed, and writes its rows, page and receipt."""

import collections
import contextlib
import sys
from collections.abc import Callable, Generator

import pandas as pd

from data_tools import files
from data_tools.config import STREAM, DataConfig
from data_tools.receipt import Receipt
from data_tools.streaming import output
from hgrl_jax.io import atomic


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
        render_page: returns the page, after the last of `rows`.
    """
    if config.tracks == STREAM:
        try:
            with contextlib.closing(rows):
                output.append_tables(rows, output_path)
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
