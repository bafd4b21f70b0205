"""Forecasts the measures and the overload probability of groups of sectors."""

import collections
import itertools
import os
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.sparse import csgraph

from data_tools.readers import times
from data_tools.receipt import Receipt, format_names
from experiments.load import recording as recordings
from experiments.load import traffic
from experiments.load.airspace import Groups
from hgrl_jax import errors, levels, units
from hgrl_jax.forecasting import correction, history, predictors, sampling, weights
from hgrl_jax.io import atomic
from hgrl_jax.load import overload, scenarios

_MINUTE_S = units.SECONDS_PER_MINUTE
# The ratio of variance to mean of each of `overload.MEASURES`.
_DISPERSIONS = np.array([1.0, 5.0, correction.LOAD_DISPERSION, 1.0, 1.0])
_MAX_SAMPLED_GROUPS = 2**21

# Minutes, and their `[G, overload.MEASURES]` observed values.
type _Observations = collections.deque[tuple[int, np.ndarray]]


class Forecasts(NamedTuple):
    """Forecasts made in `T` minutes, for `H` horizons and `G` groups. NaN is unobserved.

    Attributes:
        minutes: `[T]` minutes since 1970.
        observed: `[T, G, overload.MEASURES]` the values in those minutes.
        mean: `[T, H, G, overload.MEASURES]` the forecast values.
        variance: `[T, H, G, overload.MEASURES]` the variance of their errors.
        probability: `[T, H, G]` that of an overload.
        sampled_mean: like `mean`, before the correction.
    """

    minutes: np.ndarray
    observed: np.ndarray
    mean: np.ndarray
    variance: np.ndarray
    probability: np.ndarray
    sampled_mean: np.ndarray


class Samples(NamedTuple):
    """The sampled futures of one batch of `Forecasts`, before the correction.

    Attributes:
        futures: the sampled states, inside the sectors or not.
        traffic: the `R` states inside; a scenario is a flat index into `[T, H, SAMPLE_COUNT]`.
        flight: `[R]` as in `futures`.
        measures: `[T, H, SAMPLE_COUNT, G, overload.MEASURES]`.
    """

    futures: sampling.Futures
    traffic: scenarios.Traffic
    flight: np.ndarray
    measures: np.ndarray


def concatenate_batches[Batch: tuple](batches: Iterable[Batch]) -> Batch:
    """Joins consecutive `batches`, named tuples of arrays whose first axis is time."""
    parts = list(batches)
    return type(parts[0])(*map(np.concatenate, zip(*parts, strict=True)))


def load_predictor(source: Any) -> predictors.Predictor:
    """Returns the network's predictor. `source` is its parameters, their path, or `pretrained`."""
    is_path = isinstance(source, (str, os.PathLike))
    return predictors.NetworkPredictor(weights.load_weights(source) if is_path else source)


def check_causal(states: pd.DataFrame) -> None:
    """Raises `InputError` if the state table `states` has interpolated trajectories."""
    if "interpolated" in states and states["interpolated"].any():
        raise errors.InputError(
            "The tracks are trajectories that were interpolated between waypoints, so each state "
            "depends on a later one. A forecast needs surveillance reports."
        )


class Forecaster:
    """Forecasts one recording, which arrives in consecutive chunks.

    Args:
        groups: the sectors and the groups of them to forecast.
        predictor: predicts the tracked aircraft.
        horizons_min: `[H]` whole minutes.
        stride_min: forecasts are made at multiples of this. It changes no forecast if it divides
            `correction.get_learning_stride_min` of every horizon.
        measures: the indices of `overload.MEASURES` to forecast besides those with a limit.

    Attributes:
        observer: measures the observed traffic.
        recording: that of the latest chunk.
        sampler: holds the history.
    """

    def __init__(
        self,
        groups: Groups,
        predictor: predictors.Predictor,
        horizons_min: Sequence[int],
        *,
        stride_min: int = 1,
        measures: Sequence[int] = (overload.AIRCRAFT, overload.DENSITY, overload.LOAD),
    ) -> None:
        self._groups, self._predictor = groups, predictor
        self._horizons_min, self._stride_min = horizons_min, stride_min
        masks = groups.masks.astype(np.float32)
        self._blocks = csgraph.connected_components(masks.T @ masks > 0)[1].astype(int)
        self._is_forecast = np.isfinite(groups.limits.thresholds)
        self._is_forecast[:, measures] = True
        self.observer, self._has_training_minutes = recordings.Observer(groups.sectors), False
        self._reset_state()

    def _reset_state(self) -> None:
        regions = traffic.compute_regions(self._groups.sectors)
        self.sampler = sampling.FutureSampler(self._predictor, self._horizons_min, regions)
        self._windows = overload.WindowBuffer(self._groups.limits)
        dispersion = _DISPERSIONS[np.nonzero(self._is_forecast)[1]]
        self._correctors = [correction.Corrector(h, dispersion) for h in self._horizons_min]
        self._last_s = -np.inf

    def iter_forecasts(self, states: pd.DataFrame) -> Iterator[Forecasts]:
        """Yields the forecasts made in `states`, the next chunk of the state table."""
        return (forecasts for forecasts, _ in self.iter_batches(states))

    def iter_batches(self, states: pd.DataFrame) -> Iterator[tuple[Forecasts, Samples]]:
        """Yields each batch of `iter_forecasts(states)` with its samples."""
        check_causal(states)
        self.recording = recording = self.observer.observe_states(states)
        # A live feed repeats minutes after a wrong clock, which makes the history invalid.
        if recording.time_s[0] <= self._last_s:
            self._reset_state()
        self._last_s, minutes = recording.time_s[-1], recording.time_s // _MINUTE_S
        first, last = np.array(weights.TRAINING_PERIOD, "M8[m]").astype(int)
        is_training = np.any((first <= minutes) & (minutes <= last)) and not recording.is_simulated
        self._has_training_minutes |= bool(is_training)
        statistics = recording.measure_groups(self._groups.masks, self._groups.limits)
        observed = np.where(statistics.is_observed[..., None], statistics.measures[..., :3], np.nan)
        observed = self._windows.append_chunk(recording.time_s, observed, statistics.entries)
        self.sampler.append_states(history.History.from_table(states.dropna(subset="flight")))
        due, pending = (
            minutes[minutes % self._stride_min == 0],
            collections.deque(zip(minutes.tolist(), observed, strict=True)),
        )
        sample_count = len(self._horizons_min) * predictors.SAMPLE_COUNT * len(self._groups.masks)
        step = max(_MAX_SAMPLED_GROUPS // sample_count, 1)
        for start in range(0, len(due), step):
            for futures in self.sampler.iter_futures(due[start : start + step]):
                samples = self.measure_futures(futures)
                yield self._correct_samples(futures, samples.measures, pending), samples
        self._observe_until(np.inf, pending)

    def _observe_until(self, last_minute: float, pending: _Observations) -> None:
        """Moves the `pending` observations up to `last_minute` to the correctors."""
        while pending and pending[0][0] <= last_minute:
            minute, self._observed = pending.popleft()
            for corrector in self._correctors:
                corrector.observe_minute(minute, self._observed[self._is_forecast])

    def note_training_overlap(self, receipt: Receipt, weights_path: atomic.PathLike) -> None:
        """Notes in `receipt` the sectors on whose traffic the weights at `weights_path` trained."""
        west, south, east, north = np.array([s.bounds for s in self._groups.sectors]).T
        bounds, corner = weights.TRAINING_BOUNDS, weights.HELD_OUT_CORNER
        is_seen = (
            (east > bounds[0]) & (north > bounds[1]) & (west < bounds[2]) & (south < bounds[3])
        )
        is_seen &= (south < corner[0]) | (west < corner[1])
        names = [sector.name for sector in itertools.compress(self._groups.sectors, is_seen)]
        if names and self._has_training_minutes and weights_path == weights.PRETRAINED:
            receipt.add_note(
                "Skill",
                f"the shipped weights trained on this traffic in {format_names(names)}, so their "
                "skill there is overstated",
            )

    def measure_futures(self, futures: sampling.Futures) -> Samples:
        """Measures `futures`: those of the latest batch, or a copy with other points."""
        shape, groups = (*futures.has_arrivals.shape, predictors.SAMPLE_COUNT), self._groups
        sampled, index = traffic.locate_points(
            groups.sectors, futures.points, futures.scenario, int(np.prod(shape)), self._blocks
        )
        samples = np.full((*shape, *self._is_forecast.shape), np.nan)
        measures = sampled.measure_groups(groups.masks, groups.limits.reference_density)
        samples[..., :3] = measures.reshape(*shape, -1, 3)
        if self._is_forecast[:, 3:].any():
            for minute, minute_samples in zip(futures.minutes.tolist(), samples, strict=True):
                self._extend_windows(minute, minute_samples)
        return Samples(futures, sampled, futures.flight[index], samples)

    def _extend_windows(self, minute: int, samples: np.ndarray) -> None:
        """Fills the measures of `[H, S, G, MEASURES]` `samples` that span several minutes.

        The part of a window up to `minute` is known. In the rest, entries come at the last hour's
        rate, and the occupancy dips below the sample's as it did in that hour.
        """
        time_s, measures, entries = self._windows.recent
        limits, age_min = self._groups.limits, minute - time_s // _MINUTE_S
        mask = (age_min >= 0) & (age_min < limits.window_min)
        age_min, entries = age_min[mask, None], entries[mask]
        occupancy = np.nan_to_num(measures[mask, :, overload.AIRCRAFT])
        durations_min = np.ceil(limits.sustained_minutes)
        rate = entries.sum(axis=0) / max(len(entries), overload.HOUR_MIN / 4)
        for horizon_min, sample in zip(self._horizons_min, samples, strict=True):
            known = np.sum(entries * (age_min + horizon_min < overload.HOUR_MIN), axis=0)
            expected = rate * min(horizon_min, overload.HOUR_MIN)
            # Poisson noise, with the sign of each sample's occupancy.
            counts = sample[..., overload.AIRCRAFT]
            ranks = np.argsort(np.argsort(counts, axis=0, kind="stable"), axis=0)
            noise = np.sqrt(12 * expected) * ((ranks + 0.5) / len(ranks) - 0.5)
            sample[..., overload.HOURLY] = known + np.maximum(expected + noise, 0)
            future_min = np.minimum(durations_min, horizon_min)
            lowest = overload.compute_sustained_occupancy(time_s[mask], occupancy, future_min)
            dip = np.mean((occupancy - lowest)[-max(len(lowest) // 2, 1) :], axis=0)
            is_known = age_min + horizon_min < durations_min
            known = np.min(occupancy, axis=0, where=is_known, initial=np.inf)
            sample[..., overload.SUSTAINED] = np.clip(counts - dip, 0, known)

    def _correct_samples(
        self, futures: sampling.Futures, samples: np.ndarray, pending: _Observations
    ) -> Forecasts:
        mask, sampled_mean, sampled_variance = self._is_forecast, samples.mean(2), samples.var(2)
        mean, variance = np.full((2, *sampled_mean.shape), np.nan)
        observed = np.empty_like(mean[:, 0])
        for t, minute in enumerate(futures.minutes.tolist()):
            self._observe_until(minute, pending)
            observed[t] = self._observed
            for h, corrector in enumerate(self._correctors):
                mean[t, h, mask], variance[t, h, mask] = corrector.correct_forecast(
                    sampled_mean[t, h, mask],
                    sampled_variance[t, h, mask],
                    futures.has_arrivals[t, h],
                )
        probability = overload.compute_probability(samples, mean, variance, self._groups.limits)
        return Forecasts(futures.minutes, observed, mean, variance, probability, sampled_mean)


def build_rows(
    forecasts: Forecasts, names: Sequence[str], horizons_min: Sequence[int]
) -> pd.DataFrame:
    """Returns a row of `forecasts` for each minute, one of `names` and one of `horizons_min`."""
    aircraft, dynamic_density, load = forecasts.mean[..., :3].swapaxes(1, 2).reshape(-1, 3).T
    variance = forecasts.variance[..., overload.AIRCRAFT].swapaxes(1, 2).ravel()
    low, high = correction.compute_count_range(aircraft, variance)
    index = pd.MultiIndex.from_product(
        [times.to_utc(forecasts.minutes * _MINUTE_S), pd.array(names, "str"), horizons_min],
        names=["time", "sector", "horizon_min"],
    )
    load = load.round(4)
    return index.to_frame(index=False).assign(
        aircraft=aircraft.round(2),
        aircraft_low=pd.array(low, "Int64"),
        aircraft_high=pd.array(high, "Int64"),
        dynamic_density=dynamic_density.round(2),
        load=load,
        level=pd.arrays.IntegerArray(levels.assign_load_levels(load), np.isnan(load)),
        overload_probability=forecasts.probability.swapaxes(1, 2).ravel().round(3),
    )
