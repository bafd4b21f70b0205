"""Plans each recorded day from the days before it, and scores the scheme on what followed.

python -m experiments.studies.day_ahead --tracks=states.parquet --sectors=FILE --first_date=DAY
"""

import datetime

import numpy as np
import pandas as pd
from absl import flags

from data_tools import cli
from data_tools.receipt import Receipt
from experiments.cli import flag_checks, runtime
from experiments.load import day_ahead, planner, schemes
from experiments.load.recording import Recording
from experiments.load.settings import PlanSettings
from experiments.studies import opening_schemes
from hgrl_jax import errors, units

_MINUTE_S, _DAY_S = units.SECONDS_PER_MINUTE, units.SECONDS_PER_DAY
_PROBABILITY_BINS = (0, 0.1, 0.3, 0.6, 1)


def find_scored_minutes(recording: Recording, day_time_s: np.ndarray) -> np.ndarray:
    """Returns the longest run of `day_time_s` that `recording` fully observes, and a day earlier.

    Hindsight splits unobserved sectors, which would add position-hours to the baselines.
    """
    observed_s = recording.time_s[recording.is_observed.all(axis=1)]
    time_s = day_time_s[np.isin(day_time_s, observed_s) & np.isin(day_time_s - _DAY_S, observed_s)]
    return max(np.split(time_s, np.flatnonzero(np.diff(time_s) > _MINUTE_S) + 1), key=len)


def score_day(plan: planner.Plan, date: datetime.date) -> tuple[pd.DataFrame, pd.DataFrame] | None:
    """Returns the totals of each scheme on `date`, and the day-ahead rows with their outcome.

    The result is None if the recording of `plan` does not observe `date` and the day before.
    """
    recording, airspace, settings = plan.recording, plan.airspace, plan.settings
    day = day_ahead.build_day([recording], date, airspace.time_zone, 1, Receipt())
    if not len(time_s := find_scored_minutes(recording, day.time_s)):
        return None
    span_s = time_s[0], time_s[-1] + _MINUTE_S
    # Two days hold every scored minute, and are quicker to measure than the recording.
    recording = recording.select_minutes(np.abs(recording.time_s - time_s[0]) < 1.1 * _DAY_S)

    def plan_with_hindsight(lag_s: int) -> list[schemes.Interval]:
        scenarios = [schemes.Scenario(recording)]
        outlook = schemes.measure_outlook(time_s - lag_s, scenarios, airspace, settings.period_min)
        outlook = outlook._replace(start_s=outlook.start_s + lag_s)
        return schemes.optimize_intervals(outlook, airspace, PlanSettings())

    singles = tuple(np.flatnonzero(airspace.diagram.groups.sum(axis=1) == 1).tolist())
    intervals = {
        "day ahead": day.plan_intervals(airspace, settings, Receipt(), day.time_s),
        "yesterday's hindsight": plan_with_hindsight(_DAY_S),
        "all split": [schemes.Interval(*span_s, singles)],
        "hindsight optimum": plan_with_hindsight(0),
    }
    outcomes = {
        name: schemes.evaluate_intervals(recording, airspace, value)
        for name, value in intervals.items()
    }
    totals = {name: opening_schemes.score_scheme(s, *span_s) for name, s in outcomes.items()}
    rows = day.evaluate_intervals(airspace, intervals["day ahead"]).rows
    rows["actual_minutes"] = outcomes["day ahead"].rows["overload_minutes"]
    return pd.DataFrame.from_dict(totals, "index").assign(hours=len(time_s) / 60), rows


def compare_schemes(plan: planner.Plan, first_date: datetime.date) -> list[pd.DataFrame]:
    """Returns the totals of the days of `plan` from `first_date`, and the reliability table."""
    last = datetime.datetime.fromtimestamp(plan.recording.time_s[-1], plan.airspace.time_zone)
    dates = pd.date_range(first_date, last.date()).date
    if not (results := [result for date in dates if (result := score_day(plan, date))]):
        raise errors.InputError(f"The tracks observe no two successive days from {first_date}.")
    totals, rows = (pd.concat(tables) for tables in zip(*results, strict=True))
    bins = pd.cut(rows["overload_probability"], _PROBABILITY_BINS, include_lowest=True)
    reliability = rows.groupby(bins).agg(
        rows=("sector", "size"),
        mean_probability=("overload_probability", "mean"),
        overloaded_share=("actual_minutes", lambda minutes: (minutes > 0).mean()),
        expected_minutes=("overload_minutes", "sum"),
        actual_minutes=("actual_minutes", "sum"),
    )
    return [totals.groupby(level=0, sort=False).sum().round(1), reliability.round(2)]


def main() -> None:
    """Prints the day-ahead tables of docs/results.md."""
    config = cli.get_data_config()
    flag_checks.check_files(config, table="-")
    if not (first_date := PlanSettings(date=flags.FLAGS.first_date).day):
        raise errors.InputError("No day was given; set --first_date=2024-03-14.")
    runtime.configure_jax()
    plan = planner.make_plan(config, PlanSettings(overload_cost=flags.FLAGS.overload_cost))
    for table in compare_schemes(plan, first_date):
        print(table.to_string(), end="\n\n")


if __name__ == "__main__":
    cli.define_data_flags(skip=("ratings", "num_levels", "minute_means", "instructions"))
    cli.define_flag("first_date", "", "The first local day that is planned and scored.")
    cli.define_flag("overload_cost", 0, "As for `plan`, in the day-ahead scheme only.")
    cli.run(main)
