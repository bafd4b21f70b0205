"""Divides sector-minutes into training, validation and test. Needs no JAX.

Adjacent minutes are near duplicates, so a random split rewards memorisation: random
labels, constant for ten minutes each, score about 75% under it, and 25% in blocks.
"""

from typing import NamedTuple

import numpy as np

from hgrl_jax import columns, errors, units

KINDS = ("blocked", "random", "days", "sector", "recording")
FOLDS = 5
# The margin between training and held-out minutes is the models' horizon plus this.
DECORRELATION_S = 480


class Fold(NamedTuple):
    """Indices of minutes. `unlabelled` is like `train`, but has no label."""

    train: np.ndarray
    validation: np.ndarray
    test: np.ndarray
    unlabelled: np.ndarray


class _Samples(NamedTuple):
    """The arguments of `make_folds` that describe each minute; `sector` is an integer code."""

    time_s: np.ndarray
    labeled: np.ndarray
    sector: np.ndarray
    span_s: np.ndarray


def _merge_short_blocks(cell: np.ndarray, labeled: np.ndarray, min_count: int) -> np.ndarray:
    """Returns `[B]` block indices from 0 for grid indices `cell`; -1 in a cell with no label.

    While over `min_count` blocks remain, one with under half the median number of labels
    is merged into the nearest block.
    """
    cells, sizes = np.unique(cell[labeled], return_counts=True)
    is_kept = 2 * sizes >= np.median(sizes)
    is_kept[np.argsort(-sizes, kind="stable")[:min_count]] = True
    kept = cells[is_kept]
    block = np.searchsorted((kept[:-1] + kept[1:]) / 2, cell)
    return np.where(np.isin(cell, cells), block, -1)


def assign_blocks(time_s: np.ndarray, labeled: np.ndarray | None = None) -> np.ndarray:
    """Returns the `[B]` index, from 0, of the block of time that holds each of `time_s`.

    Blocks are UTC days if there are five; else clock hours, or tenths of a span under five
    hours. Only the minutes in the mask `labeled`, by default all, define the blocks, and a
    minute outside every block gets -1.
    """
    labeled = np.ones(len(time_s), bool) if labeled is None else labeled
    days = _merge_short_blocks(time_s // units.SECONDS_PER_DAY, labeled, 1)
    if days.max() + 1 >= FOLDS:
        return days
    span_s = int(np.ptp(time_s[labeled])) + units.SECONDS_PER_MINUTE
    if span_s >= FOLDS * units.SECONDS_PER_HOUR:
        return _merge_short_blocks(time_s // units.SECONDS_PER_HOUR, labeled, FOLDS)
    return _merge_short_blocks((time_s - time_s[labeled].min()) // (span_s // 10), labeled, FOLDS)


def _flag_overlaps(spans: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Flags each of the `[B, 2]` closed intervals `spans` that meets one of `[K, 2]` `others`."""
    started_count = np.searchsorted(np.sort(others[:, 0]), spans[:, 1], side="right")
    return started_count > np.searchsorted(np.sort(others[:, 1]), spans[:, 0])


def _flag_leaks(samples: _Samples, held_out: np.ndarray, margin_s: int | None) -> np.ndarray:
    """Flags the minutes that are `held_out`, share a label with one or are within `margin_s`."""
    # The offset keeps the spans of different sectors apart.
    spans = samples.span_s + samples.sector[:, None] * (np.ptp(samples.span_s) + 1)
    is_leak = _flag_overlaps(spans, spans[held_out])
    if margin_s is None:
        return is_leak
    margins_s = samples.time_s[held_out, None] + np.array([-margin_s, margin_s])
    return is_leak | _flag_overlaps(np.stack([samples.time_s] * 2, axis=1), margins_s)


def _make_fold(
    samples: _Samples,
    validation: np.ndarray,
    test: np.ndarray,
    validation_horizon_s: int | None,
    test_horizon_s: int | None,
) -> Fold:
    """Returns a fold from two masks. A horizon is None if that part is not held out by time."""
    validation = validation & ~_flag_leaks(samples, test, test_horizon_s)
    trainable = np.ones(len(test), bool)
    for mask, horizon_s in ((validation, validation_horizon_s), (test, test_horizon_s)):
        margin_s = None if horizon_s is None else horizon_s + DECORRELATION_S
        trainable &= ~_flag_leaks(samples, mask, margin_s)
    parts = (mask & samples.labeled for mask in (trainable, validation, test))
    return Fold(*map(np.flatnonzero, (*parts, trainable & ~samples.labeled)))


def _rotate_parts(
    samples: _Samples, part: np.ndarray, horizon_s: int | None, fixed_test: bool
) -> list[Fold]:
    """Returns folds that each test one `part` and validate on the next, if there are three."""
    count = part.max() + 1
    pairs = [((index + 1) % count, index) for index in range(count)]
    if fixed_test:
        pairs = [(validation, 0) for validation, _ in pairs[:-1]] or pairs
    return [
        _make_fold(samples, (part == validation) & (count > 2), part == test, horizon_s, horizon_s)
        for validation, test in pairs
    ]


def _assign_time_parts(samples: _Samples, mask: np.ndarray) -> np.ndarray:
    """Returns `[B]` block indices modulo `FOLDS`, for blocks of the labelled minutes in `mask`."""
    block = assign_blocks(samples.span_s.sum(axis=1) // 2, samples.labeled & mask)
    return np.where(block >= 0, block % FOLDS, -1)


def _split_by_airspace(
    kind: str, samples: _Samples, airspace: np.ndarray, horizon_s: int, fixed_test: bool
) -> list[Fold]:
    names = np.unique(airspace[samples.labeled])
    if len(names) < 2:
        raise errors.InputError(f"split={kind!r} needs labels in 2 {kind}s; got {len(names)}.")
    part = np.searchsorted(names, airspace)
    part = np.where(np.isin(airspace, names), part % FOLDS if kind == "sector" else part, -1)
    if len(names) >= FOLDS:
        return _rotate_parts(samples, part, None, fixed_test)
    # Too few airspaces to spare one: validate on blocks of time in the training airspaces.
    folds = []
    for index in range(FOLDS if fixed_test else len(names)):
        test = part == (0 if fixed_test else index)
        validation = _assign_time_parts(samples, ~test) == index
        folds.append(_make_fold(samples, validation, test, horizon_s, None))
    return folds


def _split_by_days(samples: _Samples, horizon_s: int) -> Fold:
    cell = samples.span_s.sum(axis=1) // 2 // units.SECONDS_PER_DAY
    day = _merge_short_blocks(cell, samples.labeled, 3)
    if (last := day.max()) < 2:
        raise errors.InputError(f"split='days' needs labels on 3 days; got {last + 1}.")
    return _make_fold(samples, day == last - 1, day == last, horizon_s, horizon_s)


def _split_randomly(samples: _Samples, seed: int) -> Fold:
    keys = np.column_stack([samples.span_s, samples.sector])
    group = np.unique(keys, axis=0, return_inverse=True)[1]
    order = np.random.default_rng(seed).permutation(np.unique(group[samples.labeled]))
    size = max(len(order) // 10, 1)
    test, validation = np.isin(group, order[:size]), np.isin(group, order[size : 2 * size])
    return _make_fold(samples, validation, test, None, None)


def check_kind(kind: str) -> None:
    """Raises `InputError` unless `kind` is in `KINDS`."""
    if kind not in KINDS:
        raise errors.InputError(f"split={kind!r} is invalid; use {', '.join(KINDS)}.")


def make_folds(
    kind: str,
    time_s: np.ndarray,
    labeled: np.ndarray,
    seed: int = 0,
    *,
    sector: np.ndarray | None = None,
    recording: np.ndarray | None = None,
    span_s: np.ndarray | None = None,
    horizon_s: int = columns.HORIZON_S,
    fixed_test: bool = False,
) -> list[Fold]:
    """Returns the folds of a split.

    Args:
        kind: `blocked` for five folds over blocks of time, the same for all sectors;
            `random` for the papers' 80/10/10; `days` to test on the last UTC day and
            validate on the one before; `sector` for five folds over whole sectors;
            `recording` for a fold for each recording.
        time_s: `[B]` seconds since 1970.
        labelled: `[B]`, true for the minutes with a label.
        seed: the seed of the random split.
        sector: `[B]` names; by default all are equal.
        recording: `[B]` names; by default all are equal.
        span_s: `[B, 2]` the first and last minute that each label covers; by default
            `time_s`. Minutes of a sector with equal spans stay together, and those whose
            span overlaps a held-out one are purged from training.
        horizon_s: how far ahead the models and labels look. It widens the margins.
        fixed_test: whether every fold has the first fold's test set, so that no test minute
            is ever trained or validated on. Use it to select among models.
    """
    check_kind(kind)
    if not labeled.any():
        raise errors.InputError("No minute has a label, so the training set is empty.")
    sector, recording = (
        np.zeros(len(time_s), int) if names is None else np.unique(names, return_inverse=True)[1]
        for names in (sector, recording)
    )
    span_s = np.stack([time_s, time_s], axis=1) if span_s is None else span_s
    samples = _Samples(time_s, labeled, sector, span_s)
    if kind == "random":
        folds = [_split_randomly(samples, seed)]
    elif kind == "days":
        folds = [_split_by_days(samples, horizon_s)]
    elif kind == "blocked":
        folds = _rotate_parts(samples, _assign_time_parts(samples, labeled), horizon_s, fixed_test)
    else:
        airspace = sector if kind == "sector" else recording
        folds = _split_by_airspace(kind, samples, airspace, horizon_s, fixed_test)
    if min(len(fold.train) for fold in folds) < 2:
        span = np.ptp(time_s[labeled]) // units.SECONDS_PER_MINUTE + 1
        margin = (horizon_s + DECORRELATION_S) // units.SECONDS_PER_MINUTE
        raise errors.InputError(
            f"The {labeled.sum()} labelled minutes, which span {span} minutes, leave fewer "
            f"than 2 for training after excluding the held-out labels and their {margin}-minute "
            "margins. Supply more labels, spread over two hours or more."
        )
    return folds


def make_refit_fold(labeled: np.ndarray) -> Fold:
    """Returns the fold of a final fit, which trains on every `labeled` minute."""
    empty = np.zeros(0, int)
    return Fold(np.flatnonzero(labeled), empty, empty, np.flatnonzero(~labeled))
