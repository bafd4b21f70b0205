"""Fits the cost of an expected overload to the position-hours that hindsight needs."""

import bisect
import dataclasses
import functools
from collections.abc import Sequence

import numpy as np
import pandas as pd

from data_tools.receipt import Receipt
from experiments.load import schemes
from experiments.load.airspace import Airspace
from experiments.load.settings import PlanSettings

# The budget of position-hours, relative to those of hindsight on typical traffic.
BUDGET_RATIO = 1.08

# Below the first, the objective would merge sectors that are certain to be overloaded.
_COSTS = (0.5 * 2 ** (np.arange(128) / 12)).tolist()


def optimize_at_cost(
    outlook: schemes.Outlook, airspace: Airspace, settings: PlanSettings, cost: float
) -> list[schemes.Interval]:
    """Returns `schemes.optimize_intervals` of `outlook`, with any positive overload `cost`."""
    scaled = outlook._replace(
        overload_minutes=cost * outlook.overload_minutes,
        uncovered_minutes=max(cost, _COSTS[-1]) * outlook.uncovered_minutes,
    )
    unit_cost = dataclasses.replace(settings, overload_cost=1)
    return schemes.optimize_intervals(scaled, airspace, unit_cost)


def optimize_within_budget(
    time_s: np.ndarray,
    outlook: schemes.Outlook,
    typical: Sequence[schemes.Scenario],
    airspace: Airspace,
    settings: PlanSettings,
    receipt: Receipt,
) -> list[schemes.Interval]:
    """Returns the best intervals for `outlook`, at the highest cost that keeps to the budget.

    The budget is exceeded if that is needed to halve the avoidable overload that hindsight schemes
    are expected to have.

    Args:
        time_s: the minutes of `outlook`.
        outlook: that of all scenarios.
        typical: the scenarios whose hindsight schemes are the reference.
        airspace: the candidates.
        settings: the other costs and constraints.
        receipt: gains the budget and the cost.
    """
    is_merged = airspace.diagram.groups.sum(axis=1) > 1

    def count_positions(intervals: Sequence[schemes.Interval]) -> np.ndarray:
        index = np.searchsorted([item.end_s for item in intervals], time_s, side="right")
        return np.array([len(item.groups) for item in intervals])[index]

    def sum_merged_overload(intervals: Sequence[schemes.Interval]) -> float:
        total = 0.0
        for start_s, end_s, groups in intervals:
            periods = slice(*np.searchsorted(outlook.start_s, [start_s, end_s]))
            total += outlook.overload_minutes[periods, [g for g in groups if is_merged[g]]].sum()
        return total

    @functools.cache
    def optimize_at(cost: float) -> list[schemes.Interval]:
        return optimize_at_cost(outlook, airspace, settings, cost)

    references, weights = [], []
    for recording, weight, *_ in typical:
        scenarios = [schemes.Scenario(recording)]
        reference_outlook = schemes.measure_outlook(
            time_s, scenarios, airspace, settings.period_min
        )
        # A reference splits unobserved sectors only where the plan must, and has no weight there.
        reference_outlook = reference_outlook._replace(uncovered_minutes=outlook.uncovered_minutes)
        references.append(schemes.optimize_intervals(reference_outlook, airspace, settings))
        coverage = pd.Series(recording.is_observed.mean(axis=1), recording.time_s)
        weights.append(weight * (coverage.reindex(time_s, fill_value=0).to_numpy() + 1e-6))
    typical_min = np.average(list(map(count_positions, references)), 0, weights).sum()
    overloads = list(map(sum_merged_overload, references))
    typical_overload = np.average(overloads, weights=np.sum(weights, axis=1))
    min_overload = sum_merged_overload(optimize_at(_COSTS[-1]))

    def exceeds_budget(cost: float) -> bool:
        return bool(count_positions(optimize_at(cost)).sum() > BUDGET_RATIO * typical_min)

    def halves_overload(cost: float) -> bool:
        return bool(2 * sum_merged_overload(optimize_at(cost)) <= typical_overload + min_overload)

    index = bisect.bisect_left(_COSTS, True, 1, key=exceeds_budget) - 1
    if not halves_overload(_COSTS[index]):
        index = bisect.bisect_left(_COSTS, True, index, len(_COSTS) - 1, key=halves_overload)
    cost = _COSTS[index]
    outcome = "is exceeded to halve its overload" if exceeds_budget(cost) else "is enough"
    receipt.notes["Budget"] = [
        f"hindsight needs {typical_min / 60:,.1f} position-hours on typical traffic; a margin of "
        f"{BUDGET_RATIO - 1:.0%} {outcome}",
        f"an overloaded minute costs {cost:.3g}; raise --overload_cost for less risk",
    ]
    return optimize_at(cost)
