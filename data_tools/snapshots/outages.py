"""Detects outages with a cumulative sum (CUSUM) test of missing against tracked aircraft.

Aircraft also go missing routinely, as at the edge of a recording's range. So each zone learns its
own rate of missing aircraft per tracked aircraft-minute. The score is the Poisson log-likelihood
ratio of a much higher rate to that one: a missing aircraft raises it, and a tracked one lowers it.
"""

from typing import NamedTuple

import numpy as np

# One missing aircraft scores at most 3.6, so an outage needs at least two.
_SCORE_THRESHOLD = 7.0
# One unusual loss is an outage if the entire recording has had no data since.
_SILENT_SCORE_THRESHOLD = 2.5
# The maximum score sets how much tracked traffic ends an outage.
_MAX_SCORE, _MAX_SCORE_PER_BASELINE = 14.0, 4.0
# A lasting outage keeps losing flights, so gradual losses are forgotten in about an hour.
_SCORE_DECAY = 1 - 1 / 60
# The routine rate's minimum, and its prior as missing aircraft and tracked aircraft-minutes.
_MIN_RATE, _PRIOR_TOTALS = 0.01, np.array([[0.5], [20.0]])
# The rate in an outage is this offset plus this multiple of the routine rate.
_OUTAGE_OFFSET, _OUTAGE_FACTOR = 0.35, 3
# With fewer tracked aircraft-minutes of history, a gradual loss is learned even as an outage.
_MIN_HISTORY = 200
# The history has a time constant of a day, and the recent mean counts of this many minutes.
_HISTORY_DECAY, _MEAN_MINUTES = 1 - 1 / 1_440, 30
# Tracks that expire between their reports are never routine: above this fraction of the tracked
# aircraft-minutes, they are an outage.
_MAX_SPARSE_FRACTION = 0.08
# A drop or a return changes the tracked count by this many, and this fraction, in one minute.
_MIN_STEP_COUNT, _MIN_STEP_FRACTION = 3, 0.25
# The baseline is the lesser of this fraction of the count before a drop, and this multiple of the
# mean count since. The prior of that mean has the weight of this many minutes.
_RECOVERY_FRACTION, _BASELINE_FACTOR, _BASELINE_PRIOR_MINUTES = 0.75, 3, 10


class Counts(NamedTuple):
    """Aircraft counts, each `[T, Z]` by minute and zone.

    Attributes:
        tracked: those whose latest report is in the zone.
        missing: untracked ones that dead reckoning newly puts there.
        appeared: the tracked ones whose track starts or resumes in flight in that minute.
        sparse: the tracked ones whose previous report expired long before this one.
    """

    tracked: np.ndarray
    missing: np.ndarray
    appeared: np.ndarray
    sparse: np.ndarray


class OutageDetector:
    """The state of the test for `zone_count` independent zones.

    If a fraction of all flights is lost, aircraft vanish only in the first minute. After such a
    drop, only the traffic above a baseline lowers the score, and any shortfall raises it.
    """

    def __init__(self, zone_count: int) -> None:
        self._score, self._score_with_data, self._previous_count = np.zeros((3, zone_count))
        # Recent means of `Counts.tracked` and `Counts.sparse`.
        self._mean_counts = np.zeros((2, zone_count))
        # The routinely missing aircraft, and the tracked aircraft-minutes.
        self._totals = np.zeros((2, zone_count))
        # `_RECOVERY_FRACTION` of the count before a drop, while its outage lasts; else 0.
        self._recovery_count = np.zeros(zone_count)
        # The tracked aircraft-minutes, and the minutes, since that drop.
        self._drop_totals = np.zeros((2, zone_count))

    def flag_outages(self, counts: Counts, is_silent: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns `[T, Z]` flags of the outages in the next minutes, and of those with a drop.

        `is_silent` flags the `[T]` minutes in which the entire recording has no data.
        """
        # The loop runs for every minute, so it has only the recursion.
        tracked, missing, appeared, sparse = counts
        previous = np.concatenate([self._previous_count[None], tracked[:-1]])
        gain = np.minimum(appeared, tracked - previous)
        has_returned = _flag_steps(gain, tracked) | ((gain > 1) & (previous == 0))
        has_step = _flag_steps(missing, previous).any(axis=1)
        totals, means = np.stack([missing, tracked], axis=1), np.stack([tracked, sparse], axis=1)
        history = np.empty((5, *tracked.shape))
        for minute in range(len(tracked)):
            if not is_silent[minute]:
                self._score = self._score * np.where(self._recovery_count, 1, _SCORE_DECAY)
            rate = self._update_score(missing[minute], tracked[minute], has_returned[minute])
            self._recovery_count *= _HISTORY_DECAY
            if has_step[minute]:
                self._detect_drops(missing[minute], previous[minute], rate)
            is_outage = self._score > _SCORE_THRESHOLD
            self._recovery_count *= is_outage
            is_learning = (self._totals[1] < _MIN_HISTORY) & (self._recovery_count == 0)
            is_routine = (is_learning | ~is_outage) & ~has_returned[minute]
            self._totals = self._totals * _HISTORY_DECAY + totals[minute] * is_routine
            self._mean_counts += (means[minute] - self._mean_counts) / _MEAN_MINUTES
            if not is_silent[minute]:
                self._score_with_data = self._score
            history[:3, minute] = self._score, self._score_with_data, self._recovery_count
            history[3:, minute] = self._mean_counts
        self._previous_count = tracked[-1]
        score, score_with_data, recovery_count, mean_tracked, mean_sparse = history
        return (
            (score > _SCORE_THRESHOLD)
            | (score - score_with_data > _SILENT_SCORE_THRESHOLD)
            | (mean_sparse > _MAX_SPARSE_FRACTION * mean_tracked)
        ), recovery_count > 0

    def _update_score(
        self, missing: np.ndarray, tracked: np.ndarray, has_returned: np.ndarray
    ) -> np.ndarray:
        """Adds the evidence of one minute, and returns the routine rate."""
        totals = self._totals + _PRIOR_TOTALS
        rate = np.maximum(totals[0] / totals[1], _MIN_RATE)
        outage_rate = _OUTAGE_OFFSET + _OUTAGE_FACTOR * rate
        baseline = self._update_baseline(tracked)
        log_ratio = missing * np.log(outage_rate / rate)
        log_ratio -= (tracked - baseline) * (outage_rate - rate)
        max_score = np.where(
            has_returned,
            np.minimum(self._score, _SCORE_THRESHOLD),
            _MAX_SCORE + _MAX_SCORE_PER_BASELINE * baseline,
        )
        self._score = np.minimum(np.maximum(self._score + log_ratio, 0), max_score)
        return rate

    def _detect_drops(self, missing: np.ndarray, previous: np.ndarray, rate: np.ndarray) -> None:
        """Sets the recovery count where `missing` of `previous` aircraft is far above `rate`."""
        expected = rate * np.maximum(previous, 1)
        # The Poisson log-likelihood ratio of a mean of `missing` to one of `expected`.
        drop_score = missing * np.log((missing / expected).clip(min=1)) - missing + expected
        is_drop = (
            _flag_steps(missing, previous) & (missing > expected) & (drop_score > _SCORE_THRESHOLD)
        )
        is_drop &= self._recovery_count == 0
        recovery_count = _RECOVERY_FRACTION * np.maximum(self._mean_counts[0], previous)
        self._recovery_count[is_drop] = recovery_count[is_drop]

    def _update_baseline(self, tracked: np.ndarray) -> np.ndarray | float:
        """Returns the count that is no evidence either way; it tends to 0 in a total outage."""
        if not np.count_nonzero(self._recovery_count):
            self._drop_totals.fill(0)
            return 0.0
        self._drop_totals[0] += tracked
        self._drop_totals[1] += 1
        self._drop_totals *= self._recovery_count > 0
        total = (
            _BASELINE_FACTOR * self._drop_totals[0] + _BASELINE_PRIOR_MINUTES * self._recovery_count
        )
        return np.minimum(
            self._recovery_count, total / (self._drop_totals[1] + _BASELINE_PRIOR_MINUTES)
        )


def _flag_steps(change: np.ndarray, count: np.ndarray) -> np.ndarray:
    return change >= np.maximum(_MIN_STEP_COUNT, _MIN_STEP_FRACTION * count)
