"""Detects positions and altitudes that an aircraft could not have reached."""

import numpy as np

from data_tools.tracks import lookback
from data_tools.tracks.lookback import Columns
from hgrl_jax import units

MAX_VOTE_AGE_S = 250
MAX_REFERENCE_AGE_S = 200
_VOTE_COUNT = 7


def flag_origin(rows: Columns, index: lookback.Index) -> np.ndarray:
    """Flags `rows` at `index` with latitude and longitude 0, which can mean "no position"."""
    return (rows["latitude"][index] == 0) & (rows["longitude"][index] == 0)


def detect_spikes(rows: Columns) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns masks of the inliers, the position spikes and the altitude spikes of `rows`.

    A report is an inlier if it is reachable from a majority of the previous `_VOTE_COUNT`.
    The vote rejects a run of outliers and recovers from an invalid first report. The limit
    grows with age, so a valid report must also be reachable from the last inlier.
    """
    index = _find_suspects(rows)
    margins = np.zeros((2, len(index)), np.int8)
    has_votes = np.zeros(len(index), bool)
    for lag in range(1, _VOTE_COUNT + 1):
        votes, is_far = _compare_rows(rows, index, np.maximum(index - lag, -1), MAX_VOTE_AGE_S)
        has_votes |= votes
        margins += votes * np.where(is_far, -1, 1).astype(np.int8)
    is_spike = np.zeros((2, len(rows["row"])), bool)
    is_spike[:, index] = has_votes & (margins <= 0)
    is_inlier = ~(is_spike[0] | is_spike[1])
    last_inlier = lookback.find_last_true(is_inlier, index - 1)
    votes, is_far = _compare_rows(rows, index, last_inlier, MAX_REFERENCE_AGE_S)
    is_spike[:, index] |= votes & is_far
    return is_inlier, is_spike[0], is_spike[1]


def _compare_rows(
    rows: Columns, index: np.ndarray, past_index: np.ndarray, max_age_s: float
) -> tuple[np.ndarray, np.ndarray]:
    """Returns whether each `past_index` has a vote, and `[2, R]` flags of `flag_unreachable`."""
    votes = lookback.compute_age_s(rows, index, past_index) <= max_age_s
    votes &= ~flag_origin(rows, past_index)
    return votes, np.array(lookback.flag_unreachable(rows, index, past_index))


def _find_suspects(rows: Columns) -> np.ndarray:
    """Returns the rows after a large step. By the triangle inequality, no other is a spike."""
    east_nm, north_nm, up_ft = lookback.compute_displacement(rows, slice(1, None), slice(-1))
    step_s = rows["interval_s"][1:].astype(np.float32)
    max_nm = step_s * (lookback.PLAUSIBLE_SPEED_KT / units.SECONDS_PER_HOUR)
    max_ft = step_s * (lookback.PLAUSIBLE_RATE_FPM / units.SECONDS_PER_MINUTE)
    is_large = east_nm**2 + north_nm**2 > (max_nm + lookback.TOLERANCE_NM / _VOTE_COUNT) ** 2
    is_large |= np.abs(up_ft) > max_ft + lookback.TOLERANCE_FT / _VOTE_COUNT
    # A ground report has no altitude, so the climb across it is unbounded.
    is_large |= rows["ground"][:-1] & ~rows["ground"][1:]
    starts = np.flatnonzero(is_large) + 1
    is_suspect = np.zeros(len(rows["row"]) + _VOTE_COUNT, bool)
    for lag in range(_VOTE_COUNT + 1):
        is_suspect[starts + lag] = True
    return np.flatnonzero(is_suspect[: len(rows["row"])])
