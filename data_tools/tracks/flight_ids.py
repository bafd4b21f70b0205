"""Numbers the successive flights of each airframe, keeping state across windows."""

import numpy as np
import pandas as pd

from data_tools.readers import times
from data_tools.tracks import cleaning, windowing
from hgrl_jax import units

# How long a stream retains state. It exceeds the history of every model.
RETENTION_S = 2 * units.SECONDS_PER_HOUR
_SEPARATOR = "#"


def strip_flight_number(flight: pd.Series) -> pd.Series:
    """Returns `flight` without the suffixes that `FlightIdAssigner` appended."""
    return flight.astype("str").str.replace(rf"{_SEPARATOR}\d+$", "", regex=True)


class FlightIdAssigner:
    """Names an address's first flight `3944e1`, its second `3944e1#2`, and so on."""

    def __init__(self) -> None:
        self.flight_count = 0
        self._counts: dict[str, int] = {}
        self._last_active_s: dict[str, int] = {}

    def assign_ids(
        self, table: pd.DataFrame, cleaned: cleaning.CleanedReports, window: windowing.Window
    ) -> pd.api.extensions.ExtensionArray:
        """Returns the numbered `flight` of `table`, built from the `cleaned` reports of `window`.

        Windows must be in time order. A gap does not split reports that have a `flight_id`.
        """
        aircraft, time_s, row = (cleaned.reports[name] for name in ("aircraft", "time_s", "row"))
        identifiers = cleaned.identifiers.tolist()
        old_counts = np.array([self._counts.get(name, 0) for name in identifiers], int)
        is_first = np.diff(aircraft, prepend=-1) != 0
        follows_gap = is_first | (np.diff(time_s, prepend=0) > cleaning.FLIGHT_GAP_S)
        has_flight_id = window.reports["has_flight_id"].to_numpy()[row]
        is_start = np.where(has_flight_id, is_first & (old_counts[aircraft] == 0), follows_gap)
        is_start &= row >= window.overlap_count
        new_counts = old_counts + np.bincount(aircraft[is_start], minlength=len(old_counts))
        self._counts.update(zip(identifiers, new_counts.tolist(), strict=True))
        self.flight_count += int(is_start.sum())

        start_keys = aircraft[is_start] + 1j * time_s[is_start]
        codes, names = pd.factorize(table["flight"])
        table_aircraft = np.append(cleaned.identifiers.get_indexer(names), -1)[codes]
        table_keys = table_aircraft + 1j * times.to_epoch_seconds(table["time"])
        start_counts = np.searchsorted(start_keys, table_keys, side="right")
        start_counts -= np.searchsorted(aircraft[is_start], table_aircraft)
        numbers = np.append(old_counts, 0)[table_aircraft] + start_counts
        suffixes = [f"{_SEPARATOR}{n}" * (n > 1) for n in range(numbers.max(initial=0) + 1)]
        return table["flight"].array + pd.array(suffixes, "str").take(numbers)

    def prune_inactive(self, active_identifiers: pd.Index, now_s: int) -> None:
        """Records `active_identifiers` at `now_s`, and deletes those inactive for `RETENTION_S`."""
        self._last_active_s |= dict.fromkeys(active_identifiers.tolist(), now_s)
        for identifier, last_active_s in list(self._last_active_s.items()):
            if last_active_s < now_s - RETENTION_S:
                del self._last_active_s[identifier], self._counts[identifier]
