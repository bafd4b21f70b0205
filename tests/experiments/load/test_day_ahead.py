"""Tests schemes for a coming day, and growth."""

import dataclasses
import datetime
import zoneinfo
from unittest import mock

import numpy as np
import pandas as pd
import pytest

from data_tools import pipeline
from data_tools.config import DataConfig
from data_tools.receipt import Receipt
from experiments import api
from experiments.load import budget, day_ahead, schemes, variations
from experiments.load import recording as recordings
from experiments.load.settings import PlanSettings
from experiments.studies import day_ahead as study
from hgrl_jax import errors
from hgrl_jax.load import overload
from tests.support import planning

DAY_S = 86_400
ZURICH = zoneinfo.ZoneInfo("Europe/Zurich")
# The traffic is that of Thursday 2024-03-14, from 10:00 UTC.
THURSDAY, FRIDAY = datetime.date(2024, 3, 14), datetime.date(2024, 3, 15)


@pytest.fixture(scope="module")
def plan():
    return planning.make_plan(planning.make_tracks().assign(simulated=True))


def move_recording(recording, days, growth=1):
    """Returns `recording`, `days` later and with `growth`."""
    grown = variations.apply_growth(recording, growth)
    return dataclasses.replace(grown, time_s=recording.time_s + days * DAY_S)


def count_aircraft(recording):
    return np.bincount(recording.traffic.scenario, minlength=len(recording.time_s))


def get_weekdays(day):
    """Returns the weekday names in the description of `day`, the most probable first."""
    return [word for word in day.description.split() if word.istitle()]


def test_growth_copies_and_removes_whole_flights(plan):
    recording, groups = plan.recording, plan.airspace.candidates
    flight_minutes = pd.Series(recording.flight).value_counts()
    reduced = variations.apply_growth(recording, 0.5)
    kept = pd.Series(reduced.flight).value_counts()
    assert len(kept) == pytest.approx(len(flight_minutes) / 2, abs=2)
    assert kept.to_dict() == flight_minutes[kept.index].to_dict()
    assert set(reduced.flight) <= set(reduced.passages.flight)

    before, after = (
        r.measure_groups(groups.masks, groups.limits)
        for r in (recording, variations.apply_growth(recording, 2))
    )
    assert (after.measures[..., :3] >= before.measures[..., :3] - 1e-9).all()
    for values in (lambda s: s.entries, lambda s: s.measures[..., overload.AIRCRAFT]):
        np.testing.assert_allclose(values(after).sum(axis=0), 2 * values(before).sum(axis=0), 0.05)


def test_the_outlook_is_the_weighted_mean_of_the_scenarios_that_cover_a_minute(plan):
    recording, (_, masks, limits) = plan.recording, plan.airspace.candidates
    is_overloaded = recording.measure_groups(masks, limits).is_overloaded
    no_rows = np.zeros(0, int), np.zeros(0, int)
    empty = recording.take_rows(no_rows, no_rows).select_minutes(np.arange(100) < 50)
    scenarios = [schemes.Scenario(recording, 1), schemes.Scenario(empty, 3)]
    time_s = recording.time_s[0] + 60 * np.arange(110)
    outlook = schemes.measure_outlook(time_s, scenarios, plan.airspace, 10)
    expected = is_overloaded.reshape(10, 10, -1).sum(axis=1) * np.repeat([[0.25], [1]], 5, axis=0)
    assert expected[:5].any() and expected[5:].any()
    np.testing.assert_allclose(outlook.overload_minutes[:10], expected)
    assert not outlook.uncovered_minutes[:10].any()
    np.testing.assert_array_equal(outlook.uncovered_minutes[10], 10 * (masks.sum(axis=1) > 1))


def test_a_row_has_the_chance_of_overload_over_its_scenarios(plan):
    recording, airspace = plan.recording, plan.airspace
    merged = int(airspace.diagram.groups.all(axis=1).argmax())
    peak = schemes.Interval(recording.time_s[45], recording.time_s[60], (merged,))
    (actual,) = schemes.evaluate_intervals(recording, airspace, [peak]).rows.itertuples()
    assert actual.overload_minutes
    # Delayed by 40 minutes, the traffic is quiet in that interval.
    scenarios = [
        schemes.Scenario(recording, 1, [0, 40], 1e-4),
        schemes.Scenario(recording, 2, [0], 1e-4),
    ]
    day = day_ahead.Day(recording.time_s, lambda: iter(scenarios), scenarios, "")
    (row,) = day.evaluate_intervals(airspace, [peak]).rows.itertuples()
    assert (row.start, row.end) == (actual.start, actual.end)
    assert row.overload_probability == pytest.approx(3 / 4)
    assert row.overload_minutes == pytest.approx(3 / 4 * actual.overload_minutes)


def test_earlier_days_follow_the_local_clock(plan):
    # Zurich's clocks advance on 31 March, so 11:00 there moves from 10:00 to 09:00 UTC.
    day = day_ahead.build_day([plan.recording], datetime.date(2024, 4, 4), ZURICH, 1, Receipt())
    assert day.time_s[0] == pd.Timestamp("2024-04-04T09:00Z").timestamp()
    np.testing.assert_array_equal(
        count_aircraft(day.typical_recording), count_aircraft(plan.recording)
    )


@pytest.mark.parametrize(
    ("growth_by_day", "target", "expected"),
    [
        ({0: 1, 2: 1, 6: 1}, 7, ["Thu", "Wed", "Sat"]),
        ({1: 0.4, 2: 1, 3: 1}, 4, ["Sun", "Sat"]),
        ({2: 0.4, 3: 0.4, 4: 1, 5: 1, 6: 1}, 9, ["Sat", "Sun", "Wed"]),
    ],
    ids=["like weekdays first", "a holiday is omitted", "light weekends are kept"],
)
def test_earlier_days_are_ranked(plan, growth_by_day, target, expected):
    chunks = [move_recording(plan.recording, *item) for item in growth_by_day.items()]
    date = THURSDAY + datetime.timedelta(target)
    assert get_weekdays(day_ahead.build_day(chunks, date, ZURICH, 1, Receipt())) == expected


def test_the_day_itself_changes_nothing():
    tracks = planning.make_tracks()
    later = tracks.assign(timestamp=tracks["timestamp"] + pd.Timedelta(hours=24))
    rows, other_rows = (
        api.plan(pd.concat([tracks, later[:end]]), planning.SECTORS, date=date)
        for end, date in [(None, FRIDAY), (500, "2024-03-15")]
    )
    pd.testing.assert_frame_equal(rows, other_rows)
    assert "from 1 earlier day: Thu 2024-03-14" in rows.attrs["receipt"]


def test_the_default_cost_halves_the_overload_of_hindsight_even_beyond_the_budget(plan):
    tracks = planning.make_tracks().assign(simulated=True)
    evaluated = planning.make_plan(tracks, date=FRIDAY, scheme=plan.scheme.rows)
    cautious = planning.make_plan(tracks, date=FRIDAY, overload_cost=1000)
    hindsight, default, minimum = (
        scheme.rows["overload_minutes"] @ (scheme.members.sum(axis=1) > 1)
        for scheme in (evaluated.scheme, evaluated.optimum, cautious.scheme)
    )
    assert minimum <= default <= (hindsight + minimum) / 2 < hindsight
    assert "exceeded" in str(evaluated.receipt)


def test_the_default_cost_uses_the_budget(plan):
    time_s, airspace = plan.recording.time_s, plan.airspace
    typical = [schemes.Scenario(plan.recording)]
    outlook = schemes.measure_outlook(
        time_s, [schemes.Scenario(plan.recording, 1, [0], 0.3)], airspace, 5
    )

    def count_positions(ratio):
        with mock.patch.object(budget, "BUDGET_RATIO", ratio):
            intervals = budget.optimize_within_budget(
                time_s, outlook, typical, airspace, plan.settings, Receipt()
            )
        return sum((end_s - start_s) * len(groups) for start_s, end_s, groups in intervals) / 3600

    typical_h = schemes.summarise_scheme(plan.scheme.rows)["position_hours"]
    assert count_positions(1) < count_positions(1.8) <= 1.8 * typical_h


def test_filed_trajectories_are_perturbed(plan):
    states = pd.concat(pipeline.iter_state_tables(DataConfig(), Receipt(), planning.make_tracks()))
    filed = recordings.Observer(plan.airspace.sectors).observe_states(
        states.assign(interpolated=True)
    )
    day = day_ahead.build_day([filed], THURSDAY, ZURICH, 1, Receipt())
    counts = np.array([count_aircraft(scenario.recording) for scenario in day.iter_scenarios()])
    assert len(np.unique(counts, axis=0)) == day_ahead.FILED_DRAW_COUNT
    np.testing.assert_allclose(counts.sum(axis=1), count_aircraft(filed).sum(), rtol=0.05)
    assert counts.mean(axis=0).max() < 0.8 * count_aircraft(filed).max()
    assert "1 earlier day" in day_ahead.build_day([filed], FRIDAY, ZURICH, 1, Receipt()).description


def test_the_study_scores_a_repeated_day_like_its_optimum(plan):
    days = recordings.concatenate_recordings([move_recording(plan.recording, n) for n in (0, 1)])
    totals, reliability = study.compare_schemes(dataclasses.replace(plan, recording=days), FRIDAY)
    assert totals.loc["yesterday's hindsight"].equals(totals.loc["hindsight optimum"])
    assert totals.loc["all split", "position-hours"] == 3 * 100 / 60
    assert reliability["actual_minutes"].sum() == totals.loc["day ahead", "overloaded minutes"]


def test_a_date_without_earlier_traffic_is_refused(plan):
    with pytest.raises(errors.InputError, match="tracks start at 2024-03-14"):
        day_ahead.build_day([plan.recording], THURSDAY, ZURICH, 1, Receipt())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"date": "03/04/2024"}, "write it as 2024-03-14"),
        ({"growth": 10}, "1.1 for 10%"),
        ({"growth": float("nan")}, "growth is nan"),
        ({"growth": 1.1, "horizon_min": 15}, "omit it"),
    ],
)
def test_invalid_settings_are_refused(options, message):
    with pytest.raises(errors.InputError, match=message):
        PlanSettings(**options)
