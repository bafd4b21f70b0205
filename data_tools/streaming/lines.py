"""Reads and parses a live feed's JSON lines, dropping malformed ones."""

import itertools
import json
import os
import queue
import sys
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import pandas as pd

from data_tools.annotations import instructions
from data_tools.config import STREAM, DataConfig
from data_tools.readers import feeds, tables, tracks, values
from data_tools.receipt import Receipt
from hgrl_jax import errors

MALFORMED_REASON = "malformed lines"
MAX_LINE_BYTES = 2**25

_CHUNK_BYTES = 2**16
_MAX_CHUNKS_PER_BATCH = 64
# Parsing one line costs about as much as parsing a hundred, so lines are batched.
_BATCH_TIMEOUT_S = 0.1
_IDLE_TIMEOUT_S = 0.5
# A feed that starts with this many invalid records does not contain tracks.
_MAX_INITIAL_FAILURES = 100
# Broader than `InputError`: no malformed line may terminate a live feed.
_PARSE_ERRORS = (ValueError, TypeError, LookupError, ArithmeticError, RecursionError)


class Batch(NamedTuple):
    """Lines read together, their monotonic arrival time, and whether the queue was empty."""

    lines: list[bytes]
    wall_s: float = 0.0
    is_drained: bool = False


def read(descriptor: int) -> Iterator[Batch]:
    """Yields complete lines from the file `descriptor`, or an empty batch when it is idle."""
    chunk_queue: queue.Queue[bytes] = queue.Queue(_MAX_CHUNKS_PER_BATCH)

    def read_chunks() -> None:
        try:
            while chunk := os.read(descriptor, _CHUNK_BYTES):
                chunk_queue.put(chunk)
        finally:
            chunk_queue.put(b"")

    threading.Thread(target=read_chunks, daemon=True).start()
    partial_line, has_ended = b"", False
    while not has_ended:
        chunks: list[bytes] = []
        deadline, is_drained = time.monotonic() + _IDLE_TIMEOUT_S, False
        while not (has_ended or is_drained or len(chunks) == _MAX_CHUNKS_PER_BATCH):
            try:
                chunks.append(chunk_queue.get(timeout=max(deadline - time.monotonic(), 0)))
                deadline = min(deadline, time.monotonic() + _BATCH_TIMEOUT_S)
                has_ended = not chunks[-1]
            except queue.Empty:
                is_drained = True
        *lines, partial_line = b"".join([partial_line, *chunks, b"\n" * has_ended]).split(b"\n")
        # A truncated line is later dropped as malformed.
        partial_line = partial_line[:MAX_LINE_BYTES]
        yield Batch(lines, time.monotonic(), is_drained)


class Parser:
    """Parses lines with the file readers and `config`, counting failures in `receipt`."""

    def __init__(self, config: DataConfig, receipt: Receipt) -> None:
        self._config, self._receipt = config, receipt
        self._reader = tracks.DocumentReader(config, receipt)
        # The fields of the first valid record. Later records may omit null fields.
        self._defaults: dict[str, None] = {}
        self._failure_count = 0

    def parse_lines(self, lines: list[bytes]) -> tuple[list[pd.DataFrame], list[pd.DataFrame]]:
        """Returns tables of the reports and of the instructions in `lines`, in input order."""
        report_records: list[Any] = []
        instruction_records: list[Any] = []
        for line in filter(bytes.strip, lines):
            try:
                document = json.loads(line)
            except _PARSE_ERRORS as error:
                self._drop_lines(f"It is not JSON: {error}.")
                continue
            for record in document if isinstance(document, list) else [document]:
                if not isinstance(record, dict):
                    self._drop_lines("It is not a JSON object.")
                elif self._config.instructions == STREAM and _is_instruction(record):
                    instruction_records.append(record)
                else:
                    report_records.append(record)
        reports = []
        for _, group in itertools.groupby(report_records, feeds.detect_feed):
            reports += self._convert_valid(self._parse_reports, list(group))
        return reports, self._convert_valid(self._parse_instructions, instruction_records)

    def _convert_valid(
        self, convert: Callable[[list[Any]], pd.DataFrame], records: list[Any]
    ) -> list[pd.DataFrame]:
        """Applies `convert` to the valid `records`, and drops the others.

        Bisection finds the invalid records unless the error names their rows.
        """
        if not records:
            return []
        try:
            return [convert(records)]
        except _PARSE_ERRORS as error:
            invalid_indices = {0} if len(records) == 1 else set()
            # A document of a feed has many rows, which do not index `records`.
            if isinstance(error, values.CellError) and not feeds.detect_feed(records[0]):
                invalid_indices |= set(error.rows) & set(range(len(records)))
            self._failure_count += len(invalid_indices)
            self._drop_lines(str(error), len(invalid_indices))
            is_all_invalid = len(invalid_indices) == len(records) and not self._receipt.rows
            if is_all_invalid and self._failure_count >= _MAX_INITIAL_FAILURES:
                raise errors.InputError(
                    f"None of the first {_MAX_INITIAL_FAILURES} lines is a report: {error}"
                ) from error
        if invalid_indices:
            valid = [record for i, record in enumerate(records) if i not in invalid_indices]
            return self._convert_valid(convert, valid)
        midpoint = len(records) // 2
        first_half = self._convert_valid(convert, records[:midpoint])
        return first_half + self._convert_valid(convert, records[midpoint:])

    def _parse_reports(self, records: list[Any]) -> pd.DataFrame:
        is_flat = not feeds.detect_feed(records[0])
        if is_flat:
            records = [self._defaults | record for record in records]
        reports = self._reader.read_reports(records)
        if is_flat and len(reports) and not self._defaults:
            self._defaults = dict.fromkeys(records[0])
        return reports

    def _parse_instructions(self, records: list[Any]) -> pd.DataFrame:
        log = instructions.from_table(tables.from_json([records]), self._config)
        self._receipt.dropped["instructions not understood"] += len(log.unparsed_lines)
        return log.instructions

    def _drop_lines(self, reason: str, count: int = 1) -> None:
        if count and not self._receipt.dropped[MALFORMED_REASON]:
            print(f"A malformed line was dropped. {reason}", file=sys.stderr)
        self._receipt.dropped[MALFORMED_REASON] += count


def _is_instruction(record: dict[str, Any]) -> bool:
    return "text" in record or {"kind", "value"} <= record.keys()
