"""Forecasts the measures and the overload probability of groups of sectors."""

import collections
import itertools
import math
import os
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.sparse import csgraph

from data_tools import parallel
from data_tools.readers import times
from data_tools.receipt import Receipt, format_names
from experiments.load import recording as recordings
from experiments.load import traffic
from experiments.load.airspace import Groups
from hgrl_jax import errors, levels, units
from hgrl_jax.forecasting import (
    blending,
    correction,
    earlier_days,
    history,
    horizons,
    local_days,
    precedents,
    predictors,
    sampling,
    series,
    weights,
)
from hgrl_jax.io import atomic
from hgrl_jax.load import overload, paths, scenarios

_MINUTE_S = units.SECONDS_PER_MINUTE
# The ratio of variance to mean of each of `overload.MEASURES`.
_DISPERSIONS = np.array([1.0, 5.0, correction.LOAD_DISPERSION, 1.0, 1.0])
_MAX_SAMPLED_GROUPS = 2**21
_BLOCK_MIN = 20
# The age of the oldest forecast that the correction reads, and of the oldest state that one reads.
_WARM_UP_MIN = (correction.BLOCK_COUNT + 1) * _BLOCK_MIN + horizons.MAX_HORIZON_MIN
_STATE_MEMORY_MIN = precedents.MAX_HISTORY_MIN + sampling.MAX_LAG_MIN


class Forecasts(NamedTuple):
    """Forecasts made in `T` minutes, for `H` horizons and `G` groups. NaN is unobserved.

    Attributes:
        minutes: `[T]` minutes since 1970.
        observed: `[T, G, overload.MEASURES]` the values in those minutes.
        mean: `[T, H, G, overload.MEASURES]` the forecast values.
        variance: `[T, H, G, overload.MEASURES]` the variance of their errors.
        probability: `[T, H, G]` that of an overload.
        sampled_mean: like `mean`, before the correction of the samples.
    """

    minutes: np.ndarray
    observed: np.ndarray
    mean: np.ndarray
    variance: np.ndarray
    probability: np.ndarray
    sampled_mean: np.ndarray


class Samples(NamedTuple):
    """The sampled futures of one batch of `Forecasts`, before the correction.

    Its `H` horizons are those up to `horizons.MAX_HORIZON_MIN`.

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

    Up to `horizons.MAX_HORIZON_MIN` it samples the aircraft. Beyond, it reads only the past of
    each group's own measures.

    Args:
        groups: the sectors and the groups of them to forecast.
        predictor: predicts the tracked aircraft.
        horizons_min: `[H]` ascending whole minutes.
        stride_min: forecasts are made at multiples of this, which must divide
            `correction.LEARNING_STRIDE_MIN`. It changes no forecast.
        measures: the indices of `overload.MEASURES` to forecast besides those with a limit.

    Attributes:
        observer: measures the observed traffic.
        recording: that of the latest chunk.
        sampler: holds the recent states.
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
        horizons.check_horizons(horizons_min, horizons.MAX_FORECAST_MIN)
        self._groups, self._predictor, self._stride_min = groups, predictor, stride_min
        self._sampled_min = np.array(
            [h for h in horizons_min if h <= horizons.MAX_HORIZON_MIN], int
        )
        masks = groups.masks.astype(np.float32)
        self._blocks = csgraph.connected_components(masks.T @ masks > 0)[1].astype(int)
        self._is_forecast = np.isfinite(groups.limits.thresholds)
        self._is_forecast[:, measures] = True
        self._has_paths = self._is_forecast[:, 3:].any() and len(self._sampled_min) > 0
        self._path_min = self._sampled_min
        if self._has_paths:
            self._path_min = np.arange(self._sampled_min[-1] + 1)
        dispersion = _DISPERSIONS[np.nonzero(self._is_forecast)[1]]
        zone = local_days.find_time_zone(*groups.sectors[0].origin)
        self._profile = earlier_days.ProfileForecaster(horizons_min, dispersion, zone)
        self.observer, self._has_training_minutes = recordings.Observer(groups.sectors), False
        self._reset_state()

    def _reset_state(self) -> None:
        limits, regions = self._groups.limits, traffic.compute_regions(self._groups.sectors)
        self.sampler = sampling.FutureSampler(self._predictor, self._path_min.tolist(), regions)
        self._windows = overload.WindowBuffer(limits)
        # The observed `overload.MEASURES`, then the entries.
        shape = len(self._is_forecast), len(overload.MEASURES) + 1
        self._observed = series.Series(shape, max(sampling.MAX_LAG_MIN, limits.window_min))
        column_count = int(self._is_forecast.sum())
        self._corrector = correction.Corrector(self._sampled_min.tolist(), column_count, _BLOCK_MIN)
        self._profile.reset_recent()
        self._last_minute = -np.inf

    def add_history(self, states: pd.DataFrame, next_minute: int) -> None:
        """Learns from `states`, the next chunk of the minutes before `next_minute`.

        From that minute on, forecasts equal those of `iter_forecasts` on every chunk. The network
        runs only on the last hours, whose errors the correction reads.
        """
        collections.deque(self._iter_batches(states, next_minute - _WARM_UP_MIN), maxlen=0)

    def iter_forecasts(self, states: pd.DataFrame) -> Iterator[Forecasts]:
        """Yields the forecasts made in `states`, the next chunk of the state table."""
        return (forecasts for forecasts, _ in self.iter_batches(states))

    def iter_batches(self, states: pd.DataFrame) -> Iterator[tuple[Forecasts, Samples]]:
        """Yields each batch of `iter_forecasts(states)` with its samples."""
        yield from self._iter_batches(states, None)
        minutes = self.recording.time_s // _MINUTE_S
        first, last = np.array(weights.TRAINING_PERIOD, "M8[m]").astype(int)
        is_training = np.any((first <= minutes) & (minutes <= last))
        self._has_training_minutes |= bool(is_training) and not self.recording.is_simulated

    def _iter_batches(
        self, states: pd.DataFrame, warm_up_start: int | None
    ) -> Iterator[tuple[Forecasts, Samples]]:
        """With `warm_up_start`, yields only the later forecasts that the correction learns from."""
        stride_min, first_due = self._stride_min, -np.inf
        if warm_up_start is not None:
            stride_min, first_due = correction.LEARNING_STRIDE_MIN, warm_up_start
        minutes, values = self._observe_states(states)
        if len(self._sampled_min) and minutes[-1] >= first_due - _STATE_MEMORY_MIN:
            self.sampler.append_states(history.History.from_table(states.dropna(subset="flight")))
        sample_count = max(len(self._path_min), 1) * predictors.SAMPLE_COUNT * values.shape[1]
        step = stride_min * max(_MAX_SAMPLED_GROUPS // sample_count, 1)
        for start in range(0, len(minutes), step):
            span, span_values = minutes[start : start + step], values[start : start + step]
            observed, is_due = span_values[..., :-1][:, self._is_forecast], span % stride_min == 0
            self._observed.append_chunk(span, span_values)
            self._corrector.observe_minutes(span, observed)
            profile = np.array(self._profile.forecast_minutes(span, observed, is_due))
            due = span[is_due]
            copies = self.sampler.iter_copies(due[due >= first_due])
            # A live minute is one batch. New threads for each would fragment the heap.
            map_items: Any = parallel.map_items if len(due) > 1 else map
            for samples in map_items(self._sample_batch, copies):
                rows = np.searchsorted(due, samples.futures.minutes)
                yield self._build_forecasts(samples, profile[:, rows]), samples

    def _sample_batch(self, copies: sampling.Futures) -> Samples:
        """Returns the samples that extend `copies`. It runs on several threads."""
        return self.measure_futures(self.sampler.add_tracked(copies))

    def _observe_states(self, states: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
        """Returns the minutes of `states`, and their values for `_observed`."""
        check_causal(states)
        self.recording = recording = self.observer.observe_states(states)
        minutes = recording.time_s // _MINUTE_S
        # A live feed repeats minutes after a wrong clock, which makes the recent ones invalid.
        if minutes[0] <= self._last_minute:
            self._reset_state()
        self._last_minute = minutes[-1]
        statistics = recording.measure_groups(self._groups.masks, self._groups.limits)
        observed = np.where(statistics.is_observed[..., None], statistics.measures[..., :3], np.nan)
        observed = self._windows.append_chunk(recording.time_s, observed, statistics.entries)
        return minutes, np.dstack([observed, statistics.entries])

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
        shape = len(futures.minutes), len(self._sampled_min), predictors.SAMPLE_COUNT
        groups, scenario_count = self._groups, math.prod(shape)
        measures = np.full((*shape, *self._is_forecast.shape), np.nan)
        points, scenario, flight = futures.points, futures.scenario, futures.flight
        if self._has_paths:
            measures[..., 3:] = self._measure_windows(futures)
            renumbered = np.full((shape[0], len(self._path_min), shape[2]), -1)
            renumbered[:, self._sampled_min] = np.arange(scenario_count).reshape(shape)
            scenario = renumbered.take(scenario)
            points, scenario, flight = (v[scenario >= 0] for v in (points, scenario, flight))
        sampled, index = traffic.locate_points(
            groups.sectors, points, scenario, scenario_count, self._blocks
        )
        values = sampled.measure_groups(groups.masks, groups.limits.reference_density)
        measures[..., :3] = values.reshape(*shape, *values.shape[1:])
        return Samples(futures, sampled, flight[index], measures)

    def _measure_windows(self, futures: sampling.Futures) -> np.ndarray:
        """Returns `[T, H, SAMPLE_COUNT, G, 2]` the measures of `futures` that span minutes."""
        shape = len(futures.minutes), len(futures.horizons_min), predictors.SAMPLE_COUNT
        sectors, masks, limits = self._groups.sectors, self._groups.masks, self._groups.limits
        located, index = traffic.locate_points(
            sectors, futures.points, futures.scenario, math.prod(shape)
        )
        counts = paths.count_along_paths(located, futures.path[index], shape[-1], masks)
        future = counts.reshape(*shape, -1, 2)[:, 1:]
        past = self._observed.get_values(futures.minutes[:, None] - np.arange(limits.window_min))
        past = np.nan_to_num(past[..., [overload.AIRCRAFT, -1]])
        windows = [paths.measure_windows(past, future, h, limits) for h in self._sampled_min]
        return np.stack(windows, axis=1)

    def _count_copies(self, samples: Samples) -> blending.Copies:
        futures, horizons_min = samples.futures, self._sampled_min[:, None]
        lags_min = futures.lags_min[:, None]
        origins = futures.minutes[:, None, None] - lags_min
        index = np.s_[:, overload.AIRCRAFT]
        source_count = self._observed.get_values(origins + horizons_min, *index)
        source_count += 0 * self._observed.get_values(origins, *index)
        source_count[lags_min < horizons_min] = np.nan
        count = paths.count_aircraft(samples.traffic, samples.flight < 0, self._groups.masks)
        return blending.Copies(count.reshape(source_count.shape), source_count)

    def _build_forecasts(self, samples: Samples, profile: np.ndarray) -> Forecasts:
        """Combines `samples` with `profile`: `[2, T, H, columns]` moments from `earlier_days`."""
        minutes, mask, limits = samples.futures.minutes, self._is_forecast, self._groups.limits
        observed = self._observed.get_values(minutes)[..., :-1]
        moments = np.full((*profile.shape[:3], *mask.shape), np.nan)
        moments[..., mask] = profile + 0 * observed[:, None, mask]
        sampled_mean, probability = moments[0].copy(), np.empty(moments.shape[1:4])
        count = len(self._sampled_min)
        near, far = moments[:, :, :count], moments[:, :, count:]
        if near.size:
            copies = self._count_copies(samples)
            blended = blending.blend_samples(
                samples.measures, copies, (near[0], near[1]), self._sampled_min, _DISPERSIONS
            )
            sampled_mean[:, :count] = blended[0]
            mean, variance = (values[..., mask] for values in blended)
            regressors = [mean, observed[:, None, mask] - mean, profile[0, :, :count] - mean]
            has_source = np.isfinite(copies.source_count).any(axis=2)[..., np.nonzero(mask)[0]]
            near[..., mask] = self._corrector.correct_forecasts(
                minutes, mean, variance, np.stack(regressors, axis=-1), has_source
            )
            probability[:, :count] = overload.compute_probability(
                samples.measures, near[0], near[1], limits
            )
        if far.size:
            # The recent minutes show which causes of an overload occur together.
            recent = self._observed.get_values(minutes[:, None] - samples.futures.lags_min)
            probability[:, count:] = overload.compute_probability(
                recent[:, None, :, :, :-1], far[0], far[1], limits
            )
        return Forecasts(minutes, observed, moments[0], moments[1], probability, sampled_mean)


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
