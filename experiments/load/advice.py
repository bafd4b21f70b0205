"""Advises level restrictions that clear an overload warning, checked on the sampled futures."""

import itertools
from typing import NamedTuple

import numpy as np

from experiments.load import traffic
from experiments.load.airspace import Groups
from hgrl_jax.forecasting.predictors import SAMPLE_COUNT
from hgrl_jax.load import overload

MAX_FLIGHTS = 6

_LEVEL_STEP_FT, _MAX_STEP_COUNT, _MAX_LEVEL_FT = 1000, 6, 41_000
# The rates at which a flight can reach its restricted level before it enters.
_CLIMB_FPM, _DESCENT_FPM = 500, 1500
# A flight also loads its receiver before and after the checked minute, which needs a margin.
_MAX_RECEIVER_PROBABILITY = 0.2
# The number of sets of each size that the search extends.
_BEAM_WIDTH = 2


class Outlook(NamedTuple):
    """The forecast of `G` sectors for one minute, with its `P` sampled aircraft.

    Attributes:
        points: `[P, 8]` as in `sampling.Futures`.
        sample: `[P]` the sample of each.
        flight: `[P]` as in `sampling.Futures`.
        measures: `[SAMPLE_COUNT, G, overload.MEASURES]` of those aircraft.
        mean: `[G, overload.MEASURES]` after the correction.
        variance: likewise.
    """

    points: np.ndarray
    sample: np.ndarray
    flight: np.ndarray
    measures: np.ndarray
    mean: np.ndarray
    variance: np.ndarray


class Restriction(NamedTuple):
    """Holds a `flight` at `altitude_ft`, in the sector `receiver`, in place of its `rows`."""

    flight: int
    rows: np.ndarray
    altitude_ft: float
    is_above: bool
    receiver: int


class Advice(NamedTuple):
    """The `restrictions` that clear a warning, and its `probability` with them; none if none do."""

    restrictions: list[Restriction]
    probability: float


def list_restrictions(
    groups: Groups,
    sector_index: int,
    outlook: Outlook,
    rows: np.ndarray,
    altitude_ft: float,
    entry_min: float,
) -> list[Restriction]:
    """Returns the feasible ways to keep one flight in the layer below or above a sector.

    Args:
        groups: sectors, each a group of one. The layer must be one of them.
        sector_index: the overloaded sector.
        outlook: the forecast.
        rows: the flight's rows of `outlook` that are inside the sector.
        altitude_ft: its present altitude.
        entry_min: the time until it enters.
    """
    latitude, longitude, sampled_ft = outlook.points[rows, :3].T.astype(float)
    level_ft = _LEVEL_STEP_FT * np.round(np.median(sampled_ft) / _LEVEL_STEP_FT)

    def contains_majority(index: int, held_ft: float) -> bool:
        altitudes_ft = np.full(len(rows), held_ft)
        return groups.sectors[index].contains(latitude, longitude, altitudes_ft).mean() > 0.5

    restrictions = []
    for sign in (-1, 1):
        levels_ft = level_ft + sign * _LEVEL_STEP_FT * np.arange(1, _MAX_STEP_COUNT + 1)
        held_ft = next((ft for ft in levels_ft if not contains_majority(sector_index, ft)), np.nan)
        rate_fpm = _CLIMB_FPM if sign > 0 else _DESCENT_FPM
        if sign * (held_ft - altitude_ft) <= rate_fpm * entry_min and 0 < held_ft <= _MAX_LEVEL_FT:
            receivers = (
                index
                for index, sector in enumerate(groups.sectors)
                if sector.floor_ft <= held_ft < sector.ceiling_ft
                and contains_majority(index, held_ft)
            )
            flight = int(outlook.flight[rows[0]])
            restrictions += [
                Restriction(flight, rows, float(held_ft), sign > 0, receiver)
                for receiver in itertools.islice(receivers, 1)
            ]
    return restrictions


def _evaluate_sets(
    groups: Groups, outlook: Outlook, sets: list[list[Restriction]]
) -> tuple[np.ndarray, np.ndarray]:
    """Returns `[K, G]` the overload probability, and the highest ratio of a mean to its limit.

    Each of the `K` `sets` of restrictions is applied to a copy of the samples of `outlook`.
    """
    points = np.tile(outlook.points, (len(sets), 1, 1))
    for copy, restrictions in zip(points, sets, strict=True):
        for restriction in restrictions:
            copy[restriction.rows, 2] = restriction.altitude_ft
    scenario = SAMPLE_COUNT * np.arange(len(sets))[:, None] + outlook.sample
    sector_count, scenario_count = len(groups.sectors), len(sets) * SAMPLE_COUNT
    moved, _ = traffic.locate_points(
        groups.sectors,
        points.reshape(-1, 8),
        scenario.ravel(),
        scenario_count,
        np.arange(sector_count),
    )
    measures = moved.measure_groups(groups.masks, groups.limits.reference_density)
    change = measures.reshape(len(sets), SAMPLE_COUNT, sector_count, 3)
    change -= outlook.measures[None, ..., :3]
    # A moved flight is also one fewer, or one more, in the sustained count and the hour's entries.
    change = change[..., [0, 1, 2, overload.AIRCRAFT, overload.AIRCRAFT]]
    mean = np.maximum(outlook.mean + change.mean(axis=1), 0)
    variance = np.broadcast_to(outlook.variance, mean.shape)
    probability = overload.compute_probability(
        outlook.measures + change, mean, variance, groups.limits
    )
    return probability, np.fmax.reduce(mean / groups.limits.thresholds, axis=-1)


def find_advice(
    groups: Groups, sector_index: int, outlook: Outlook, candidates: list[Restriction]
) -> Advice:
    """Returns the fewest of `candidates` that a beam search finds to clear a warning.

    The restrictions must take the sector at `sector_index` of `groups` below
    `overload.WARNING_PROBABILITY` in `outlook`, and leave each receiver well below it.
    """
    receivers = {restriction.receiver for restriction in candidates}
    index = np.array([sector_index, *sorted(receivers)])
    sectors = [groups.sectors[i] for i in index.tolist()]
    affected = Groups(sectors, np.eye(len(index), dtype=bool), groups.limits.take(index))
    outlook = outlook._replace(
        measures=outlook.measures[:, index],
        mean=outlook.mean[index],
        variance=outlook.variance[index],
    )
    beam: list[frozenset[int]] = [frozenset()]
    for _ in range(MAX_FLIGHTS):
        extended = dict.fromkeys(
            chosen | {i}
            for chosen in beam
            for i, candidate in enumerate(candidates)
            if all(candidates[j].flight != candidate.flight for j in chosen)
        )
        if not (options := list(extended)):
            break
        sets = [[candidates[i] for i in sorted(option)] for option in options]
        probability, ratio = _evaluate_sets(affected, outlook, sets)
        is_receiver = np.array([np.isin(index, [r.receiver for r in chosen]) for chosen in sets])
        # An unobserved receiver has no probability, so it is not known to be safe.
        is_safe = np.all(~is_receiver | (probability < _MAX_RECEIVER_PROBABILITY), axis=1)
        if (is_clear := is_safe & (probability[:, 0] < overload.WARNING_PROBABILITY)).any():
            best = np.where(is_clear, np.nansum(probability, axis=1), np.inf).argmin()
            return Advice(sets[best], float(probability[best, 0]))
        beam = [options[i] for i in np.argsort(ratio[:, 0]) if is_safe[i]][:_BEAM_WIDTH]
    return Advice([], np.nan)
