"""Saves a live feed's history in a directory, from which a restarted process resumes.

The directory holds a state table for each hour. Hidden files hold the feed's latest lines, which
restore the sliding window and the minute that was still open.
"""

import itertools
import pathlib
import shutil
import time
from collections.abc import Iterable, Iterator

import pandas as pd

from data_tools.readers import times
from data_tools.streaming import lines
from data_tools.tracks import cleaning
from hgrl_jax import units
from hgrl_jax.io import atomic

# A state depends on a window of reports, and on its flight's previous state.
_REPLAY_S = 2 * cleaning.WINDOW_S


def _get_closed_s(path: pathlib.Path) -> int:
    """Returns the latest minute that was saved before the lines at `path` arrived."""
    return int(path.stem.split("_")[2])


class Journal:
    """The history in `directory`, which keeps the latest `hour_count` hours of the feed."""

    def __init__(self, directory: str, hour_count: int) -> None:
        self._directory, self._hour_count = pathlib.Path(directory), hour_count
        self._directory.mkdir(parents=True, exist_ok=True)
        for path in self._directory.glob(".partial-*"):
            shutil.rmtree(path)  # A process was killed during an atomic write.
        self._line_paths = sorted(self._directory.glob(".feed_*_*.lines"))
        self._resumed_s = _get_closed_s(self._line_paths[-1]) if self._line_paths else 0
        self._start_lines(self._resumed_s)

    def iter_batches(self, batches: Iterable[lines.Batch]) -> Iterator[lines.Batch]:
        """Yields the saved lines, then saves and yields `batches`, less any resent first lines."""
        saved = [line for path in self._line_paths for line in path.read_bytes().split(b"\n")]
        resent = set(saved)
        yield lines.Batch(list(filter(None, saved)), time.monotonic())
        del saved
        for batch in batches:
            if new_lines := list(itertools.dropwhile(resent.__contains__, batch.lines)):
                resent.clear()
                with self._line_paths[-1].open("ab") as file:
                    file.write(b"\n".join([*new_lines, b""]))
            yield batch._replace(lines=new_lines)

    def iter_tables(self, state_tables: Iterable[pd.DataFrame]) -> Iterator[pd.DataFrame]:
        """Yields the `state_tables` of `iter_batches`, less the minutes that were saved before.

        A table is saved when the next is requested, so after its rows have been written.
        """
        last_s, skipped_s = 0.0, self._resumed_s
        for table in state_tables:
            time_s = times.to_epoch_seconds(table["time"])
            if time_s[0] <= last_s:
                skipped_s = 0  # The feed has set its clock back, and its minutes supersede.
            last_s = time_s[-1]
            if last_s > skipped_s:
                yield (table := table[time_s > skipped_s].reset_index(drop=True))
                self._save_states(table)
                self._start_lines(int(last_s))

    def _save_states(self, table: pd.DataFrame) -> None:
        for hour, rows in table.groupby(table["time"].dt.floor("h")):
            path = self._directory / f"live_{hour:%Y-%m-%dT%H}.parquet"
            parts = [rows]
            if path.exists():
                earlier = pd.read_parquet(path)
                parts.insert(0, earlier[earlier["time"] < rows["time"].iloc[0]])
            with atomic.write_atomically(path) as temporary_path:
                pd.concat(parts).to_parquet(temporary_path, index=False)
        # A count rather than an age, so that a wrong clock deletes no history.
        for path in sorted(self._directory.glob("live_????-??-??T??.parquet"))[: -self._hour_count]:
            path.unlink()

    def _start_lines(self, closed_s: int) -> None:
        """Starts the file of the lines that follow `closed_s`, and deletes the unneeded ones."""
        paths = self._line_paths
        number = int(paths[-1].stem.split("_")[1]) + 1 if paths else 0
        paths.append(self._directory / f".feed_{number:012d}_{closed_s}.lines")
        paths[-1].touch()
        # The lines of the minutes up to a file's time are in the files before it.
        margin_s = _REPLAY_S + units.SECONDS_PER_MINUTE
        while len(paths) > 1 and not 0 <= closed_s - _get_closed_s(paths[1]) < margin_s:
            paths.pop(0).unlink()
