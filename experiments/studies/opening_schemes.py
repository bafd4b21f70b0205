"""Compares the planner's opening schemes with simpler rules, on the same minutes.

python -m experiments.studies.opening_schemes --tracks=usa --sectors=usa --select='[KL][45]'
"""

import datetime
import itertools

import numpy as np
import pandas as pd

from data_tools import cli
from data_tools.config import DataConfig
from experiments.cli import flag_checks, runtime
from experiments.load import ahead, forecaster, planner, schemes
from experiments.load.settings import PlanSettings
from hgrl_jax import units
from hgrl_jax.forecasting import correction, earlier_days
from hgrl_jax.load import overload

# A typical sustained occupancy limit.
_TYPICAL_COUNT = 15


def plan_greedily(
    plan: planner.Plan, occupancy: np.ndarray, max_count: int, duration_min: int
) -> schemes.Scheme:
    """Returns the scheme of a rule that, every `duration_min`, merges the quietest candidates.

    From all split, it merges two open sectors while the result has at most `max_count` aircraft
    in every minute of the interval. `occupancy` is `[T, G]`, so the rule has hindsight.
    """
    recording, groups = plan.recording, plan.airspace.diagram.groups
    index_by_mask = {group.tobytes(): index for index, group in enumerate(groups)}
    intervals = []
    for start in range(0, len(occupancy), duration_min):
        time_s = recording.time_s[start : start + duration_min]
        peak = occupancy[start : start + duration_min].max(axis=0)
        open_groups = set(np.flatnonzero(groups.sum(axis=1) == 1).tolist())
        while merges := [
            (peak[merged], merged, first, second)
            for first, second in itertools.combinations(open_groups, 2)
            if (merged := index_by_mask.get((groups[first] | groups[second]).tobytes())) is not None
            and peak[merged] <= max_count
        ]:
            _, merged, *members = min(merges)
            open_groups = open_groups - set(members) | {merged}
        end_s = time_s[-1] + units.SECONDS_PER_MINUTE
        intervals.append(schemes.Interval(time_s[0], end_s, tuple(sorted(open_groups))))
    return schemes.evaluate_intervals(recording, plan.airspace, schemes.join_intervals(intervals))


def score_scheme(scheme: schemes.Scheme, start_s: int, end_s: int) -> dict[str, float]:
    """Returns the totals of `scheme` from `start_s` to `end_s`, excluded."""
    starts_s, ends_s = (
        scheme.rows[name].to_numpy("datetime64[s]").astype(int).clip(start_s, end_s)
        for name in ("start", "end")
    )
    overloads = np.array([((start_s <= t) & (t < end_s)).sum() for t in scheme.overload_times_s])
    sizes = scheme.members.sum(axis=1)
    return {
        "position-hours": round((ends_s - starts_s).sum() / units.SECONDS_PER_HOUR, 1),
        "overloaded minutes": overloads.sum(),
        "of which merged": overloads[sizes > 1].sum(),
        "reconfigurations": len(np.unique(starts_s[starts_s < ends_s])) - 1,
    }


def correct_persistence(present: ahead.Risks, settings: PlanSettings) -> ahead.Risks:
    """Returns the risks that `settings` need, from the past of the `present` load alone."""
    dispersion = np.full(present.load.shape[1], correction.LOAD_DISPERSION)
    model = earlier_days.ProfileForecaster(ahead.list_horizons(settings), dispersion, datetime.UTC)
    minutes = present.time_s // units.SECONDS_PER_MINUTE
    mean, variance = model.forecast_minutes(minutes, present.load, np.ones(len(minutes), bool))
    probability = correction.compute_exceedance(mean, variance, 1.0).mean(axis=1)
    return ahead.Risks(present.time_s, probability, mean[:, 0])


def compare_schemes(config: DataConfig, settings: PlanSettings) -> list[pd.DataFrame]:
    """Returns the tables of schemes for `config`: with hindsight, and ahead as `settings` say."""
    plan = planner.make_plan(config, settings)
    recording, airspace = plan.recording, plan.airspace
    groups, limits, time_s = airspace.diagram.groups, airspace.candidates.limits, recording.time_s
    statistics = forecaster.concatenate_batches(
        type(part)._make(values.swapaxes(0, 1) for values in part)
        for batch in schemes.iter_batches(len(groups), len(time_s))
        for part in [recording.measure_groups(groups[batch], limits.take(batch))]
    )
    occupancy = np.nan_to_num(statistics.measures[..., overload.AIRCRAFT].T)
    span_s = time_s[0], time_s[-1] + units.SECONDS_PER_MINUTE

    def hold_configuration(is_open: np.ndarray) -> schemes.Scheme:
        interval = schemes.Interval(*span_s, tuple(np.flatnonzero(is_open)))
        return schemes.evaluate_intervals(recording, airspace, [interval])

    hindsight = {"plan": schemes.plan_with_hindsight(recording, airspace, settings)}
    if groups.all(axis=1).any():
        hindsight["all merged"] = hold_configuration(groups.all(axis=1))
    hindsight["all split"] = hold_configuration(groups.sum(axis=1) == 1)
    # The second greedy row has the highest count at which no merged sector is overloaded.
    for count in range(_TYPICAL_COUNT, -1, -1):
        greedy = plan_greedily(plan, occupancy, count, settings.min_duration_min)
        is_safe = not score_scheme(greedy, *span_s)["of which merged"]
        if is_safe or count == _TYPICAL_COUNT:
            hindsight[f"greedy, up to {count} aircraft"] = greedy
        if is_safe:
            break

    load = np.where(statistics.is_observed, statistics.load, np.nan).T
    present = ahead.Risks(time_s, statistics.is_overloaded.T, load)
    in_advance = {
        "plan from forecasts": plan.scheme,
        "from the present load": ahead.follow_forecasts(recording, airspace, settings, present),
        "from the present load, corrected": ahead.follow_forecasts(
            recording, airspace, settings, correct_persistence(present, settings)
        ),
        "plan with hindsight": hindsight["plan"],
        "all split": hindsight["all split"],
    }
    first_s = in_advance["plan from forecasts"].rows["start"].min().timestamp()
    return [
        pd.DataFrame.from_dict(
            {name: score_scheme(scheme, start_s, span_s[1]) for name, scheme in table.items()},
            orient="index",
        )
        for table, start_s in [(hindsight, span_s[0]), (in_advance, int(first_s))]
    ]


def main() -> None:
    """Prints the two comparisons of docs/results.md."""
    config = cli.get_data_config()
    flag_checks.check_files(config, table="-")
    runtime.configure_jax()
    for table in compare_schemes(config, PlanSettings(horizon_min=15)):
        print(table.to_string(), end="\n\n")


if __name__ == "__main__":
    cli.define_data_flags(skip=("ratings", "num_levels", "minute_means", "instructions"))
    cli.run(main)
