"""Lists the tracked flights behind each overload warning, with the advice that would clear it."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from data_tools.airspace import volumes
from data_tools.readers import times
from experiments.load import advice, forecaster
from experiments.load.airspace import Groups
from hgrl_jax import levels, units
from hgrl_jax.forecasting import history as histories
from hgrl_jax.forecasting import horizons, predictors, sampling
from hgrl_jax.forecasting.predictors import SAMPLE_COUNT
from hgrl_jax.load import overload

COLUMNS = {
    "time": "datetime64[s, UTC]",
    "sector": "str",
    "horizon_min": int,
    "flight": "str",
    "callsign": "str",
    "inside_probability": float,
    "entry_time": "datetime64[s, UTC]",
    "load_share": float,
    "nearest_level_ft": float,
    "restriction": "str",
    "restriction_ft": float,
    "receiver": "str",
    "advice": "str",
}
_MIN_LISTED_PROBABILITY, _MIN_RESTRICTED_PROBABILITY = 0.1, 0.25


class FlightLister:
    """Lists the flights of the warnings of `groups`, each one sector, at `horizons_min`.

    `predictor` is that of the forecasts, whose samples it extends to every minute. A horizon
    beyond its reach has no tracked flights, and no rows.
    """

    def __init__(
        self, groups: Groups, predictor: predictors.Predictor, horizons_min: Sequence[int]
    ) -> None:
        self._groups, self._predictor = groups, predictor
        self._horizons_min = [h for h in horizons_min if h <= horizons.MAX_HORIZON_MIN]

    def build_rows(
        self,
        states: pd.DataFrame,
        history: histories.History,
        forecasts: forecaster.Forecasts,
        samples: forecaster.Samples,
    ) -> pd.DataFrame:
        """Returns the `COLUMNS` of one batch of `forecasts` and `samples`.

        `states` is the batch's chunk of the state table, and `history` is the forecaster's.
        """
        probability = forecasts.probability[:, : len(self._horizons_min)]
        is_warned = probability >= overload.WARNING_PROBABILITY
        records: list[dict] = []
        if is_warned.any():
            records += self._iter_records(history, forecasts, samples, is_warned)
        rows = pd.DataFrame(records, columns=list(COLUMNS), dtype=object)
        for name in ("time", "entry_time"):
            rows[name] = times.to_utc(rows[name].to_numpy(float) * units.SECONDS_PER_MINUTE)
        rows = rows.drop(columns="callsign").rename(columns={"flight": "hash"})
        is_listed = states["time"].isin(rows["time"]) & states["flight"].notna()
        names = states.loc[is_listed, ["time", "flight", "callsign"]]
        names = names.assign(hash=histories.hash_flights(names["flight"]).astype(object))
        return rows.merge(names, "left", ["time", "hash"])[list(COLUMNS)].astype(COLUMNS)

    def _iter_records(
        self,
        history: histories.History,
        forecasts: forecaster.Forecasts,
        samples: forecaster.Samples,
        is_warned: np.ndarray,
    ) -> Iterator[dict]:
        sampled, groups = samples.traffic, self._groups
        sector_index = sampled.membership.indices
        altitude_ft, references = sampled.points[:, 2], groups.limits.reference_density
        loads = sampled.compute_shares().sum(axis=1)
        loads /= levels.compute_overload_density(altitude_ft, references[sector_index])
        step, sample = np.divmod(sampled.scenario, SAMPLE_COUNT)
        for t in np.flatnonzero(is_warned.any(axis=(1, 2))).tolist():
            minute = int(forecasts.minutes[t])
            is_now = step // len(self._horizons_min) == t
            is_listed = is_warned[t, step % len(self._horizons_min), sector_index] & is_now
            paths = _Paths(history, self._predictor, minute, np.unique(samples.flight[is_listed]))
            for g, h in np.argwhere(is_warned[t].T).tolist():
                rows = np.flatnonzero(step == t * len(self._horizons_min) + h)
                # An aircraft has a row for each sector that contains it.
                keys = np.column_stack([sample[rows], sampled.points[rows, :3]])
                _, first, inverse = np.unique(keys, True, True, axis=0)
                is_inside = sector_index[rows] == g
                outlook = advice.Outlook(
                    *(values[rows[first]] for values in (sampled.points, sample, samples.flight)),
                    *(v[t, h] for v in (samples.measures, forecasts.mean, forecasts.variance)),
                )
                horizon_min = self._horizons_min[h]
                key = {"time": minute, "sector": groups.sectors[g].name, "horizon_min": horizon_min}
                inside, inside_loads = inverse[is_inside], loads[rows][is_inside]
                records = self._describe_warning(
                    g, horizon_min, outlook, inside, inside_loads, paths
                )
                yield from (key | record for record in records)

    def _describe_warning(
        self,
        sector_index: int,
        horizon_min: int,
        outlook: advice.Outlook,
        inside: np.ndarray,
        loads: np.ndarray,
        paths: _Paths,
    ) -> list[dict]:
        """Returns the rows of one warning. `inside` are its rows of `outlook`, with `loads`."""
        groups, records, candidates = self._groups, {}, []
        flights = outlook.flight[inside]
        entries_min = paths.find_entries_min(groups.sectors[sector_index], horizon_min)
        for flight in np.unique(flights[flights >= 0]).tolist():
            rows = inside[flights == flight]
            if (probability := len(rows) / SAMPLE_COUNT) < _MIN_LISTED_PROBABILITY:
                continue
            entry_min, altitude_ft = entries_min[flight], paths.altitudes_ft[flight]
            records[flight] = {
                "flight": flight,
                "inside_probability": round(probability, 2),
                "entry_time": paths.minute + entry_min,
                "load_share": round(loads[flights == flight].sum() / loads.sum(), 3),
            }
            if entry_min > 0 and probability >= _MIN_RESTRICTED_PROBABILITY:
                options = advice.list_restrictions(
                    groups, sector_index, outlook, rows, altitude_ft, entry_min
                )
                candidates += options
                nearest = min(
                    ((abs(r.altitude_ft - altitude_ft), r.altitude_ft) for r in options),
                    default=(0, np.nan),
                )
                records[flight]["nearest_level_ft"] = nearest[1]
        restrictions, probability = advice.find_advice(groups, sector_index, outlook, candidates)
        for flight, _, altitude_ft, is_above, receiver in restrictions:
            side = "above" if is_above else "below"
            records[flight] |= {
                "restriction": f"at or {side} FL{altitude_ft / 100:03.0f}",
                "restriction_ft": altitude_ft,
                "receiver": groups.sectors[receiver].name,
            }
        count, percent = len(restrictions), np.floor(100 * probability)
        text = f"restricting {count} flight{'s' * (count > 1)} lowers the chance to {percent:.0f}%"
        if not records:
            return [{"advice": "none: no flight behind this warning is tracked yet"}]
        if not candidates:
            text = "none: no flight can still stay in a selected sector above or below"
        elif not restrictions:
            text = f"none: no set of up to {advice.MAX_FLIGHTS} clears it and spares the receivers"
        ordered = sorted(records.values(), key=lambda record: -record["load_share"])
        return [record | {"advice": text} for record in ordered]


class _Paths:
    """The past and sampled positions, in every minute, of those of `flights` at `minute`."""

    def __init__(
        self,
        history: histories.History,
        predictor: predictors.Predictor,
        minute: int,
        flights: np.ndarray,
    ) -> None:
        rows = np.arange(*history.find_first_row(np.array([minute, minute + 1])))
        rows = rows[np.isin(history.get_flights(rows), flights)]
        self.minute, self._flights = minute, history.get_flights(rows).tolist()
        altitudes_ft = history.states[rows, histories.ALTITUDE].tolist()
        self.altitudes_ft = dict(zip(self._flights, altitudes_ft, strict=True))
        if len(rows):
            self._past_rows = history.find_rows(
                rows[:, None], np.arange(-histories.MAX_OFFSET_MIN, 1)
            )
            self._past = sampling.decode_states(history.states[self._past_rows.ravel()])
            steps_min = np.arange(1, horizons.MAX_HORIZON_MIN + 1)
            self._future, _ = predictor(history, rows, steps_min)

    def find_entries_min(self, sector: volumes.Sector, horizon_min: int) -> dict[int, float]:
        """Returns each flight's median start, from now, of its stay in `sector` at the horizon."""
        if not self._flights:
            return {}
        future = self._future[:, :horizon_min]
        is_inside = sector.contains(*future.reshape(-1, 8).T[:3].astype(float))
        was_inside = sector.contains(*self._past.T[:3]).reshape(self._past_rows.shape)
        was_inside &= self._past_rows >= 0
        is_inside = np.hstack(
            [
                was_inside[..., None].repeat(SAMPLE_COUNT, axis=2),
                is_inside.reshape(future.shape[:3]),
            ]
        )
        stays_min = np.logical_and.accumulate(is_inside[:, ::-1], axis=1).sum(axis=1)
        medians = pd.DataFrame(np.where(stays_min > 0, stays_min, np.nan)).median(axis=1).round()
        return dict(zip(self._flights, future.shape[1] + 1 - medians, strict=True))
