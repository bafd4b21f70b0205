"""Detects the simultaneous loss of a sector's tracks, with a cumulative sum (CUSUM) test.

Tracks also end routinely, at the edge of a recording's range. So each lost track is weighed
against the sector's own past loss rate, as a log-likelihood ratio of an outage.

That test needs most tracks to end. A second one detects an outage over part of a sector, from
the losses of a single minute.
"""

import numpy as np

# The probability per minute of losing a track during an outage, and bounds on it otherwise.
_OUTAGE_LOSS_RATE = 0.6
_MIN_LOSS_RATE, _MAX_LOSS_RATE = 0.01, 0.3
# The prior of the routine rate: one loss in this many track-minutes.
_PRIOR_TRACK_COUNT = 50
# At the minimum rate one lost track scores 4.1, so an outage needs at least two.
_SCORE_THRESHOLD, _MAX_SCORE = 6.5, 20.0
# A partial outage starts with the loss of this many tracks, and this fraction, in one minute.
_MIN_LOST_COUNT, _MIN_LOST_FRACTION = 3, 0.25
# It ends when this fraction of the loss is made up. The timeout covers a real fall in traffic.
_RECOVERED_FRACTION, _PARTIAL_TIMEOUT_MINUTES = 0.75, 30


class OutageDetector:
    """The state of the test for `sector_count` sectors."""

    def __init__(self, sector_count: int) -> None:
        self._score = np.zeros(sector_count)
        # The track count of the last minute with a score of 0.
        self._baseline = np.zeros(sector_count)
        self._previous_count = np.zeros(sector_count)
        # The track count that ends a partial outage, and the minutes until its timeout.
        self._recovery_count = np.zeros(sector_count)
        self._remaining_minutes = np.zeros(sector_count, int)
        self._totals = np.outer([1, _PRIOR_TRACK_COUNT], np.ones(sector_count))

    def flag_outages(self, tracked: np.ndarray, lost: np.ndarray) -> np.ndarray:
        """Returns `[T, S]`: whether each sector has an outage in each of the next `T` minutes.

        Args:
            tracked: `[T, S]` the number of aircraft whose latest report is in the sector.
            lost: `[T, S]` the number whose track ended in that minute, and that would be there.
        """
        previous = np.vstack([self._previous_count, tracked[:-1]])
        is_routine = (previous > 0) & (lost <= np.maximum(tracked, 1))
        increments = np.stack([lost, lost + tracked], axis=1) * is_routine[:, None]
        totals = np.cumsum(np.concatenate([self._totals[None], increments]), axis=0)
        rate = np.clip(totals[:-1, 0] / totals[:-1, 1], _MIN_LOSS_RATE, _MAX_LOSS_RATE)
        log_ratio = lost * np.log(_OUTAGE_LOSS_RATE / rate)
        log_ratio += tracked * np.log((1 - _OUTAGE_LOSS_RATE) / (1 - rate))
        is_outage = np.zeros(tracked.shape, bool)
        may_start = ((log_ratio > 0) & (2 * tracked < np.maximum(previous, 1))).any(axis=1)
        for minute in range(len(tracked)):
            if may_start[minute] or self._score.any():
                self._baseline = np.where(self._score > 0, self._baseline, previous[minute])
                has_collapsed = 2 * tracked[minute] < np.maximum(self._baseline, 1)
                score = np.clip(self._score + log_ratio[minute], 0, _MAX_SCORE)
                self._score = score * has_collapsed
                is_outage[minute] = self._score > _SCORE_THRESHOLD
        self._previous_count, self._totals = tracked[-1].copy(), totals[-1].copy()
        return is_outage | self._flag_partial_outages(tracked, lost, previous, rate)

    def _flag_partial_outages(
        self, tracked: np.ndarray, lost: np.ndarray, previous: np.ndarray, rate: np.ndarray
    ) -> np.ndarray:
        """Returns `[T, S]` flags, given the `previous` minute's count and the routine `rate`."""
        expected = np.maximum(previous, 1) * rate
        # The Poisson log-likelihood ratio of a mean of `lost` to one of `expected`.
        log_ratio = lost * np.log(np.maximum(lost, 1) / expected) - (lost - expected)
        is_start = lost >= np.maximum(_MIN_LOST_COUNT, _MIN_LOST_FRACTION * previous)
        is_start &= (lost > expected) & (log_ratio > _SCORE_THRESHOLD)
        is_outage = np.zeros(tracked.shape, bool)
        for minute, may_start in enumerate(is_start.any(axis=1)):
            if may_start or self._remaining_minutes.any():
                is_new = is_start[minute] & (self._remaining_minutes == 0)
                recovery_count = tracked[minute] + _RECOVERED_FRACTION * lost[minute]
                self._recovery_count[is_new] = recovery_count[is_new]
                self._remaining_minutes[is_new] = _PARTIAL_TIMEOUT_MINUTES
                self._remaining_minutes[tracked[minute] >= self._recovery_count] = 0
                is_outage[minute] = self._remaining_minutes > 0
                self._remaining_minutes -= is_outage[minute]
        return is_outage
