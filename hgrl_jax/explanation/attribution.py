"""Finds the aircraft that drive a level, from their shares or by leave-one-out attribution."""

import dataclasses
from collections.abc import Callable, Iterator

import numpy as np

from hgrl_jax import minutes

# Returns `[B, ...]` for `B` minutes.
Score = Callable[[minutes.Minutes], np.ndarray]

# Cost is cubic in the aircraft count, so minutes with more aircraft are skipped.
MAX_AIRCRAFT = 256

# Two batch sizes bound recompilation on a live feed. Larger batches would each get a
# separate sharding plan during prediction, and so a separate compilation.
_BATCH_SIZES = (64, 256)
_PAIRS_PER_BATCH = 2**22
_EPSILON = 1e-12
# Effects that differ by less than this are tied.
_TIE_TOLERANCE = 0.01
# A driver has at least this fraction of the largest effect in its minute.
_MIN_FRACTION = 0.5


def score_leave_one_out(
    score: Score,
    table: minutes.Minutes,
    selected: np.ndarray,
    removable: np.ndarray,
    history_s: int = 0,
) -> tuple[np.ndarray, np.ndarray]:
    """Scores minutes with all aircraft and with each one removed, in batches.

    Args:
        score: the function to attribute.
        table: `B` minutes with `R` aircraft.
        selected: `[B]` flags for the minutes to score; at least one is true.
        removable: `[R]` flags for the aircraft to remove.
        history_s: the duration of earlier minutes of the sector that `score` reads.
            Aircraft are not removed from those minutes.

    Returns:
        `[B, ...]` the score of each minute, and `[R, ...]` its score without each
        aircraft. Both are NaN for entries that were not selected.
    """
    minute_of_row = table.minute_of_row
    rows = np.flatnonzero(removable & (selected & (table.counts <= MAX_AIRCRAFT))[minute_of_row])
    minute = np.append(np.flatnonzero(selected), minute_of_row[rows])
    removed = np.append(np.full(selected.sum(), -1), rows)
    # Batch by sector to share history, or by size if there is no history.
    sector = np.unique(table.sector, return_inverse=True)[1]
    size = table.sum_by_minute(table.rows["inside"])
    order = np.lexsort((minute, (sector if history_s else size)[minute]))
    minute, removed = minute[order], removed[order]

    def score_batch(batch: np.ndarray) -> np.ndarray:
        copies = _make_copies(table, minute[batch], removed[batch], history_s)
        return score(copies)[: len(batch)]

    scores = np.concatenate([score_batch(batch) for batch in _iter_batches(table.counts[minute])])
    results = np.full((len(table) + len(minute_of_row), *scores.shape[1:]), np.nan)
    results[np.where(removed < 0, minute, len(table) + removed)] = scores
    return results[: len(table)], results[len(table) :]


def _iter_batches(counts: np.ndarray) -> Iterator[np.ndarray]:
    """Yields ranges of indices into `counts`, each small enough to bound memory use."""
    start = 0
    while start < len(counts):
        size = max(
            size
            for size in (1, *_BATCH_SIZES)
            if size == 1 or size * counts[start : start + size].max() ** 2 <= _PAIRS_PER_BATCH
        )
        yield np.arange(start, min(start + size, len(counts)))
        start += size


def _make_copies(
    table: minutes.Minutes, minute: np.ndarray, removed: np.ndarray, history_s: int
) -> minutes.Minutes:
    """Returns copies of `minute` without the `removed` rows, then history, then padding."""
    history = np.zeros(0, int)
    if history_s:
        time_s = table.time_s[minute]
        is_history = np.zeros(len(table), bool)
        for name in np.unique(table.sector[minute]):
            sector_time_s = time_s[table.sector[minute] == name]
            in_window = table.time_s > sector_time_s.min() - history_s
            is_history |= (table.sector == name) & in_window & (table.time_s <= sector_time_s.max())
        history = np.flatnonzero(is_history)
    index = np.append(minute, history)
    rows = table.get_row_indices(index)
    removed = np.pad(removed, (0, len(history)), constant_values=-1)
    rows = rows[rows != np.repeat(removed, table.counts[index])]
    counts = table.counts[index] - (removed >= 0)
    size = min((n for n in _BATCH_SIZES if n >= len(index)), default=len(index))
    pad_width = (0, size - len(index) if counts.max() <= MAX_AIRCRAFT else 0)
    index = np.pad(index, pad_width, mode="edge")
    constants = {name: values[index] for name, values in table.constants.items()}
    if history_s:
        # Copies and padding must not count as recorded history.
        history_index = np.arange(len(index)) - len(minute)
        constants["has_data"] &= (history_index >= 0) & (history_index < len(history))
    return dataclasses.replace(
        table,
        time_s=table.time_s[index],
        sector=table.sector[index],
        constants=constants,
        counts=np.pad(counts, pad_width),
        rows={name: values[rows] for name, values in table.rows.items()},
    )


def compute_log_odds(probabilities: np.ndarray) -> np.ndarray:
    """Returns `[S]` the log-odds of being above a cut, averaged over the cuts.

    Unlike the level or its expectation, this does not saturate when `probabilities`
    concentrate on the top level, where the drivers matter most.
    """
    floored = np.maximum(np.asarray(probabilities, float), _EPSILON)
    below = np.cumsum(floored, axis=1)[:, :-1]
    above = np.cumsum(floored[:, ::-1], axis=1)[:, -2::-1]
    return np.log(above / below).mean(axis=1)


def select_drivers(
    table: minutes.Minutes,
    shares: np.ndarray,
    effects: np.ndarray,
    is_converging: np.ndarray,
    max_drivers: int,
) -> np.ndarray:
    """Returns the drivers' rows by minute: converging aircraft first, then by decreasing effect.

    Args:
        table: `B` minutes with `R` aircraft.
        shares: `[R]` shares of dynamic density. They break ties, and replace `effects` in a
            minute where the model responds to no aircraft.
        effects: `[R]` what each aircraft adds to the prediction; NaN if it cannot be a driver.
        is_converging: `[R]` flags for the aircraft in a converging pair, which always qualify.
        max_drivers: the maximum number of drivers per minute.
    """
    minute_of_row = table.minute_of_row

    def compute_minute_max(values: np.ndarray) -> np.ndarray:
        maxima = np.zeros(len(table))
        np.maximum.at(maxima, minute_of_row, values)
        return maxima[minute_of_row]

    is_eligible = np.isfinite(effects)
    strength = np.round(np.nan_to_num(effects) / _TIE_TOLERANCE)
    strength = np.where(compute_minute_max(strength) > 0, strength, shares * is_eligible)
    is_strong = (strength > 0) & (strength >= _MIN_FRACTION * compute_minute_max(strength))
    rows = np.flatnonzero(is_strong | (is_converging & is_eligible))
    keys = -shares[rows], -strength[rows], ~is_converging[rows], minute_of_row[rows]
    rows = rows[np.lexsort(keys)]
    row_minutes = minute_of_row[rows]
    first_of_minute = np.searchsorted(row_minutes, row_minutes)
    rank = np.arange(len(rows)) - first_of_minute
    return rows[rank < max_drivers]
