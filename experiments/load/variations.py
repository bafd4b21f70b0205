"""Varies a recording by copying, removing and shifting whole flights."""

import numpy as np

from data_tools.snapshots.states import expand_ranges
from experiments.load.recording import Recording
from hgrl_jax import units
from hgrl_jax.planning import demand

# A name that returns after a longer absence from the sectors is another flight.
_MAX_ABSENCE_MIN = 120


class FlightSampler:
    """Draws variations of `recording`, on the same minutes and with the same coverage."""

    def __init__(self, recording: Recording) -> None:
        self._recording = recording
        self._minutes = minutes = recording.time_s // units.SECONDS_PER_MINUTE
        minute_indices = recording.traffic.scenario, recording.passages.minute_index
        hashes = np.append(recording.flight, recording.passages.flight)
        row_minutes = minutes[np.concatenate(minute_indices)]
        order = np.lexsort([row_minutes, hashes])
        hashes, row_minutes = hashes[order], row_minutes[order]
        is_first = np.ones(len(order), bool)
        is_first[1:] = (hashes[1:] != hashes[:-1]) | (np.diff(row_minutes) > _MAX_ABSENCE_MIN)
        starts = np.flatnonzero(is_first)
        self._middle_minutes = row_minutes[starts + np.diff(starts, append=len(order)) // 2]
        span_starts = np.flatnonzero(np.diff(minutes, prepend=-np.inf) > 1)
        spans = minutes[np.stack([span_starts, np.roll(span_starts, -1) - 1])]
        self._spans = spans[:, np.searchsorted(spans[1], self._middle_minutes)]
        # For the traffic and the passages: the rows by flight, and each flight's bounds in them.
        flight_index, point_count = np.cumsum(is_first) - 1, len(recording.flight)
        self._tables = [
            (
                order[mask] - offset,
                row_minutes[mask],
                np.searchsorted(flight_index[mask], np.arange(len(starts) + 1)),
            )
            for mask, offset in [(order < point_count, 0), (order >= point_count, point_count)]
        ]

    def draw_recording(self, growth: float, jitter_min: float, seed: int) -> Recording:
        """Returns the recording with `growth` times the flights, as in `demand.draw_flights`."""
        flights, shifts_min = demand.draw_flights(
            self._middle_minutes, self._spans, growth, jitter_min, np.random.default_rng(seed)
        )
        selections = []
        for rows, row_minutes, bounds in self._tables:
            draw, index = expand_ranges(bounds[flights], np.diff(bounds)[flights])
            minutes = row_minutes[index] + shifts_min[draw]
            minute_index = np.searchsorted(self._minutes[:-1], minutes)
            is_recorded = self._minutes[minute_index] == minutes
            selections.append((rows[index[is_recorded]], minute_index[is_recorded]))
        return self._recording.take_rows(*selections)


def apply_growth(recording: Recording, growth: float, seed: int = 0) -> Recording:
    """Returns `recording` with `growth` times the flights; `seed` selects which are affected."""
    return recording if growth == 1 else FlightSampler(recording).draw_recording(growth, 0, seed)
