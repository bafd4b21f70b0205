"""Accounts for the damaged records of an input, and refuses it if they are a real share."""

import contextlib
from collections.abc import Iterator

from data_tools.io import sources
from data_tools.receipt import Receipt, format_names
from hgrl_jax import errors

REASON = "damaged lines or documents"
MAX_SHARE = 0.05
# One record up to this size, such as a trace, may be any share of the input below half.
_MAX_RECORD_BYTES = 2**20
# A file is refused before its end once this many records, and most of those read, are damaged.
_EARLY_REFUSAL_COUNT = 100_000
_MAX_EXAMPLES = 3


class DamageLog:
    """Counts the valid and damaged records (rows or JSON documents) of each file.

    A file's damage is its size times the share of its records that are damaged, so files weigh
    by size. A file that cannot be read to its end counts wholly as damage.
    """

    def __init__(self) -> None:
        self._total_bytes, self._damaged_bytes = 0, 0.0
        self._damaged_count = 0
        self._damaged_names: list[str] = []
        self._examples: list[str] = []
        self._source_name, self._file_count, self._file_damaged_count = "", 0, 0

    @contextlib.contextmanager
    def track_file(self, source: sources.Source) -> Iterator[None]:
        """Attributes the records of the `with` block to `source`, and annotates its errors.

        `sources.CorruptFileError` ends the block, and is recorded as damage.
        """
        self._source_name, self._file_count, self._file_damaged_count = source.name, 0, 0
        try:
            with source.annotate_errors():
                yield
        except sources.CorruptFileError as error:
            self._add_example(str(error))
            self._file_damaged_count = self._file_count = self._file_damaged_count + 1
        self._total_bytes += source.size
        if self._file_damaged_count:
            self._damaged_count += self._file_damaged_count
            self._damaged_names.append(source.base_name)
            self._damaged_bytes += source.size * self._file_damaged_count / self._file_count

    def add_valid(self, count: int) -> None:
        """Records `count` valid records of the current file."""
        self._file_count += count

    def add_damaged(self, problem: str, count: int = 1) -> None:
        """Records that `count` records of the current file are skipped for `problem`."""
        self._add_example(f"{self._source_name}: {problem}")
        self._file_count += count
        self._file_damaged_count += count
        if self._file_damaged_count > max(_EARLY_REFUSAL_COUNT, self._file_count / 2):
            raise errors.InputError(problem)

    def close(self, receipt: Receipt) -> None:
        """Lists the damage in `receipt`, or raises `InputError` if it exceeds `MAX_SHARE`."""
        if not self._damaged_count:
            return
        share = self._damaged_bytes / max(self._total_bytes, 1)
        is_one_record = self._damaged_count == 1 and self._damaged_bytes <= _MAX_RECORD_BYTES
        names = format_names(self._damaged_names, 20)
        if share > MAX_SHARE and not (is_one_record and share < 0.5):
            raise errors.InputError(
                f"{self._examples[0].rstrip('.')}. {share:.0%} of the input is damaged, in "
                f"{names}; at most {MAX_SHARE:.0%} is skipped."
            )
        receipt.dropped[REASON] += self._damaged_count
        receipt.add_note("Damaged", f"skipped {share:.2%} of the input, in {names}")
        for example in self._examples:
            receipt.add_note("Damaged", example)

    def _add_example(self, text: str) -> None:
        if len(self._examples) < _MAX_EXAMPLES:
            self._examples.append(text)
