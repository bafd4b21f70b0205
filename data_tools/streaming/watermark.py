"""Tracks a stream's event time: which reports are accepted and which minutes are closed."""

import enum
import math
import statistics

import numpy as np

from data_tools.tracks import cleaning, windowing
from hgrl_jax import units

# When no report arrives for this long, minutes close on the wall clock.
_STALL_TIMEOUT_S = 30
# A report further ahead than this advances the event time only if the next ones confirm it.
_MAX_JUMP_S, _CONFIRMATION_COUNT = 30, 2
# A longer jump, in either direction, also needs a run of reports with no other clock in it.
_MAX_SHORT_JUMP_S = 150
_MIN_RUN_S, _MIN_RUN_COUNT, _MAX_RUN_COUNT = 60, 10, 100_000
# A minute is incomplete if this many of the reports received while it was open are outliers, or
# late by over `_MAX_JUMP_S`, which outlasts the previous state of their aircraft.
_MIN_DROPPED_FRACTION, _MIN_OUTLIER_COUNT, _MIN_LATE_COUNT = 0.1, 10, 3
_MAX_GAP_S = windowing.MAX_GAP_H * units.SECONDS_PER_HOUR


class ReportStatus(enum.IntEnum):
    """The classification of a report. `FIRST` is accepted, and starts a new recording."""

    ACCEPTED = 0
    FIRST = 1
    LATE = 2
    OUTLIER = 3


class Watermark:
    """Closes each minute `wait_s` after it in event time, so a feed can replay at any speed.

    Attributes:
        now_s: the latest confirmed event time, in Unix seconds.
        closed_s: the last minute that accepts no more reports.
        incomplete_s: the minutes that lack reports because many were dropped. The caller
            removes those that it has handled.
    """

    def __init__(self, wait_s: float) -> None:
        self.now_s = self.closed_s = -math.inf
        self.incomplete_s: set[float] = set()
        self._wait_s = wait_s
        # The first report of a short jump since which the current clock has not advanced.
        self._jump_s = math.inf
        # Counts of the reports since the last minute closed, and the lags of the late ones.
        self._report_count = self._outlier_count = 0
        self._lags_s: list[float] = []
        self._advanced_wall_s = 0.0
        self._latest_late_s = -math.inf
        # The open interval that the last long jump skipped. The feed may return to it.
        self._skipped_s = (math.inf, math.inf)

    def classify_reports(self, time_s: np.ndarray, wall_s: float, has_ended: bool) -> np.ndarray:
        """Returns a `ReportStatus` for each of `time_s`, received in that order at `wall_s`.

        Unless the feed `has_ended`, the result omits trailing reports that await
        confirmation. The caller passes them again with the next reports.
        """
        times_s, statuses = time_s.tolist(), []
        refuted_until = 0
        for index, report_s in enumerate(times_s):
            status, is_confirmed = ReportStatus.ACCEPTED, True
            lead_s = report_s - (self.now_s + wall_s - self._advanced_wall_s)
            is_return = self._skipped_s[0] < report_s < min(self._skipped_s[1], self.closed_s)
            if (is_return or _MAX_SHORT_JUMP_S < lead_s < math.inf) and index >= refuted_until:
                run_s = time_s[index : index + _MAX_RUN_COUNT]
                run_length, is_sustained = self._measure_run(run_s, is_return)
                if not is_sustained and run_length < len(run_s):
                    refuted_until = index + run_length
                elif not (is_sustained or has_ended):
                    break
                elif is_sustained and is_return:
                    self.now_s = self.closed_s = self._skipped_s[0]
                    self._skipped_s, status = (math.inf, math.inf), ReportStatus.FIRST
                    lead_s, self._latest_late_s, self._lags_s = 0.0, -math.inf, []
            if lead_s > _MAX_SHORT_JUMP_S and index < refuted_until:
                status, is_confirmed = ReportStatus.OUTLIER, False
            elif lead_s > _MAX_JUMP_S:
                following_s = times_s[index + 1 : index + 1 + _CONFIRMATION_COUNT]
                if len(following_s) < _CONFIRMATION_COUNT and not has_ended:
                    break
                status, is_confirmed = self._classify_jump(report_s, following_s)
                if is_confirmed and lead_s <= _MAX_SHORT_JUMP_S:
                    self._jump_s = min(self._jump_s, report_s)
                    is_confirmed = report_s >= self._jump_s + _MAX_JUMP_S
            if is_confirmed and report_s > self.now_s:
                if self._is_beyond_max_gap(report_s):
                    status = ReportStatus.FIRST
                if lead_s > _MAX_SHORT_JUMP_S:
                    self._skipped_s = (self.closed_s, report_s - _MAX_SHORT_JUMP_S)
                self.now_s, self._advanced_wall_s, self._jump_s = report_s, wall_s, math.inf
                self._close_before(report_s - self._wait_s)
            elif self._latest_late_s < report_s <= self.closed_s:
                # The feed is behind, not stalled. Stop the wall clock so that it can catch up.
                self._latest_late_s, self._advanced_wall_s = report_s, wall_s
            self._report_count += 1
            self._outlier_count += status == ReportStatus.OUTLIER
            if report_s <= self.closed_s and report_s < self.now_s - _MAX_JUMP_S:
                self._lags_s.append(self.now_s - report_s)
            statuses.append(ReportStatus.LATE if report_s <= self.closed_s else status)
        return np.array(statuses, int)

    def advance_wall_clock(self, wall_s: float) -> None:
        """Closes the minutes that have timed out at `wall_s`. Call only when no line is queued."""
        if math.isfinite(self.now_s):
            estimate_s = self.now_s + wall_s - self._advanced_wall_s
            self._close_before(min(self.now_s, estimate_s - self._wait_s))
            self._close_before(estimate_s - max(self._wait_s, _STALL_TIMEOUT_S))

    def _close_before(self, time_s: float) -> None:
        """Closes the whole minutes strictly before `time_s`.

        If many reports were late by a short jump, the clock is set back to theirs instead.
        """
        minute_s = -(-time_s // units.SECONDS_PER_MINUTE + 1) * units.SECONDS_PER_MINUTE
        if not minute_s > self.closed_s:
            return
        lags_s, min_count = self._lags_s, _MIN_DROPPED_FRACTION * self._report_count
        has_late = len(lags_s) >= max(_MIN_LATE_COUNT, min_count)
        has_outliers = self._outlier_count >= max(_MIN_OUTLIER_COUNT, min_count)
        self._lags_s, self._report_count, self._outlier_count = [], 0, 0
        if has_late or has_outliers:
            # The second minute lacks the history of the aircraft whose reports were dropped.
            self.incomplete_s |= {self.closed_s + n * units.SECONDS_PER_MINUTE for n in (1, 2)}
        if has_late and (lag_s := statistics.median(lags_s)) <= _MAX_SHORT_JUMP_S:
            self.now_s -= lag_s
            return
        self.closed_s = minute_s

    def _is_beyond_max_gap(self, report_s: float) -> bool:
        return -math.inf < self.now_s < report_s - _MAX_GAP_S

    def _measure_run(self, time_s: np.ndarray, is_return: bool) -> tuple[int, bool]:
        """Measures the run that starts at `time_s[0]` and ends where the current clock advances.

        Returns:
            The number of reports in the run, and whether it is long enough to set the clock.
        """
        if is_return:
            is_current = time_s > self.closed_s
        else:
            is_current = (time_s > self.now_s) & (time_s < time_s[0] - _MAX_SHORT_JUMP_S)
        length = int(is_current.argmax()) if is_current.any() else len(time_s)
        offset_s = time_s[:length] - time_s[0]
        offset_s = offset_s[offset_s >= -_MAX_SHORT_JUMP_S]
        is_sustained = len(offset_s) >= _MIN_RUN_COUNT and offset_s.max() >= _MIN_RUN_S
        return length, is_sustained or length == _MAX_RUN_COUNT

    def _classify_jump(self, report_s: float, next_s: list[float]) -> tuple[ReportStatus, bool]:
        """Returns the status of a jump to `report_s`, and whether `next_s` confirms it."""
        # At the end of the feed, only earlier reports are available for comparison.
        if not next_s and self._is_beyond_max_gap(report_s):
            return ReportStatus.OUTLIER, False
        if all(report_s - _MAX_JUMP_S <= time_s <= report_s + _MAX_GAP_S for time_s in next_s):
            return ReportStatus.ACCEPTED, True
        is_near = any(abs(report_s - time_s) <= cleaning.WINDOW_S for time_s in next_s)
        return ReportStatus.ACCEPTED if is_near else ReportStatus.OUTLIER, False
