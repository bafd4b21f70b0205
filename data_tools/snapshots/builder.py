"""The state table builder that batch and streaming input share."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from data_tools import parallel
from data_tools.config import DataConfig
from data_tools.receipt import Receipt
from data_tools.snapshots import state_table
from data_tools.tracks import cleaning, flight_ids, identity, validation, windowing
from hgrl_jax import units

# Pairs that make a unit check conclusive, whatever the noise in single reports.
_MIN_PAIR_COUNT = 200
_MIN_STREAMING_PAIR_COUNT = 20
_COPY_RULES = {
    "aircraft-minutes of TIS-B copies": identity.flag_twins,
    "aircraft-minutes of copies under a second address": identity.flag_callsign_twins,
}


class StateBuilder:
    """Converts consecutive windows to state tables with `config`, updating `receipt`.

    With `is_streaming`, units are checked early, on small samples, and the state of
    departed aircraft expires so that memory stays bounded.
    """

    def __init__(self, config: DataConfig, receipt: Receipt, *, is_streaming: bool) -> None:
        self._config, self._receipt = config, receipt
        self._is_streaming = is_streaming
        self._flight_ids = flight_ids.FlightIdAssigner()
        self._latest_states = pd.DataFrame()
        self._pending_pairs: list[pd.DataFrame] = []
        self._units_confirmed = False

    def build_table(self, shards: Iterable[windowing.Window]) -> pd.DataFrame:
        """Returns the state table of the one or more `shards` of the next window."""
        parts, end_parts, data_minutes, pairs = [], [], [], []
        for window, cleaned, rows, ends in parallel.map_items(self._process_shard, shards):
            self._update_receipt(cleaned, window.overlap_count)
            pairs.append(cleaned.evidence.pairs)
            received = np.ceil(cleaned.received_s / units.SECONDS_PER_MINUTE)
            data_minutes.append(pd.unique(received) * units.SECONDS_PER_MINUTE)
            keys = pd.concat([part[["time", "flight"]] for part in (rows, ends)], ignore_index=True)
            flights = self._flight_ids.assign_ids(keys, cleaned, window)
            parts.append(rows.assign(flight=flights[: len(rows)]))
            end_parts.append(ends.assign(flight=flights[len(rows) :]))
            if self._is_streaming:
                self._flight_ids.prune_inactive(cleaned.identifiers, window.minutes_s[-1])
        self._receipt.flights = self._flight_ids.flight_count
        self._check_units(pd.concat(pairs, ignore_index=True))
        rows = pd.concat(parts, ignore_index=True)
        del parts, cleaned
        if (is_superseded := state_table.flag_superseded(rows) | identity.flag_renamed(rows)).any():
            rows = rows[~is_superseded]
        for reason, flag_copies in _COPY_RULES.items():
            if (is_copy := flag_copies(rows)).any():
                self._receipt.dropped[reason] += int(is_copy.sum())
                rows = rows[~is_copy]
        has_data = np.isin(window.minutes_s, np.concatenate(data_minutes))
        table = state_table.assemble_table(rows, window.minutes_s, has_data, window.simulated)
        if len(table):
            table = state_table.fill_track_ends(table, pd.concat(end_parts), self._latest_states)
            table, self._latest_states = state_table.fill_previous(table, self._latest_states)
        return table

    def flush_unit_check(self) -> None:
        """Checks the units of a recording that was too short for an earlier check."""
        if self._pending_pairs and "Units" not in self._receipt.notes:
            self._check_pairs(pd.concat(self._pending_pairs))

    def _process_shard(
        self, window: windowing.Window
    ) -> tuple[windowing.Window, cleaning.CleanedReports, pd.DataFrame, pd.DataFrame]:
        cleaned = cleaning.clean_reports(window.reports)
        return window, cleaned, *state_table.build_rows(cleaned, window, self._config.minute_means)

    def _update_receipt(self, cleaned: cleaning.CleanedReports, overlap_count: int) -> None:
        counts = np.bincount(cleaned.reason_codes[overlap_count:]).tolist()
        self._receipt.dropped.update(dict(zip(cleaning.REASONS[1:], counts[1:], strict=False)))
        is_new = cleaned.reports["row"] >= overlap_count
        for name in cleaning.MOTION:
            is_derived = cleaned.reports[f"derived_{name}"] & is_new
            self._receipt.derived[f"values of {name}, from positions"] += int(is_derived.sum())
        validation.add_anomaly_notes(cleaned.evidence, self._receipt)

    def _check_units(self, pairs: pd.DataFrame) -> None:
        if not self._is_streaming:
            self._pending_pairs.append(pairs)
            if sum(map(len, self._pending_pairs)) >= _MIN_PAIR_COUNT:
                self._check_pairs(pd.concat(self._pending_pairs))
                self._pending_pairs = []
        elif not self._units_confirmed:
            # Streaming windows mostly overlap, so their pairs are not accumulated.
            self._units_confirmed = len(pairs) >= _MIN_PAIR_COUNT
            if len(pairs) >= _MIN_STREAMING_PAIR_COUNT:
                self._check_pairs(pairs)

    def _check_pairs(self, pairs: pd.DataFrame) -> None:
        self._receipt.notes["Units"] = [validation.check_units(pairs, self._config.units)]
