"""Tests schemes that are read from a file, and scored."""

import zoneinfo

import numpy as np
import pandas as pd
import pytest

from data_tools import files
from data_tools.config import DataConfig
from data_tools.receipt import Receipt
from experiments import api
from experiments.load import airspace as airspaces
from experiments.load import given_scheme
from experiments.load.settings import PlanSettings
from hgrl_jax import errors
from tests.support import planning, traffic

# From 10:00 to 12:00 UTC on 2024-03-14.
TIME_S = traffic.T0_S + 60 * np.arange(120)


def resolve_scheme(tmp_path, text, time_s=TIME_S, sectors=planning.SECTORS, zone=None, **options):
    """Returns the minutes after `time_s[0]` and the sorted positions of each interval in `text`."""
    config = DataConfig(sectors=sectors, **options)
    airspace = airspaces.read_airspace(config, PlanSettings(), Receipt())
    if zone:
        vars(airspace)["time_zone"] = zoneinfo.ZoneInfo(zone)
    table = given_scheme.read_scheme(traffic.write_file(tmp_path, "s.csv", text), config, airspace)
    intervals, groups, _ = table.resolve_intervals(time_s, airspace, Receipt())
    return [
        (
            (start_s - time_s[0]) // 60,
            (end_s - time_s[0]) // 60,
            " ".join(sorted(airspace.format_name(groups.masks[index]) for index in opened)),
        )
        for start_s, end_s, opened in intervals
    ]


@pytest.mark.parametrize(
    "text",
    [
        "start,end,sector\n2024-03-14T10:00Z,2024-03-14T10:30Z,A+B+C\n"
        "2024-03-14T10:30Z,2024-03-14T12:00Z,A+B\n2024-03-14T10:30Z,2024-03-14T12:00Z,C\n",
        "From;To;Sectors\n0:00;10:30;a + b + c\n10:30;24:00;A+B, C\n",
        "start,end,sector\n22:00,10:30,*\n10:30,22:00,B+A\n,,C\n",
        "time,configuration\n1030,A+B / C\n30,A+B+C\n",
        "Period (UTC),Positions\n06.00 - 10.30,A+B+C\n10h30-2 pm,A+B|C\n",
        "date,start,end,sector\n13.03.2024,23:00,10:30,A+B+C\n14.03.2024,10:30,11:00,A+B;C\n"
        ",11:00,24:00,A+B;C\n",
        "start,sector\n2023-01-20 10:00,A+B+C\n2023-01-20 10:30,A+B;C\n",
    ],
    ids=["written", "typed", "overnight", "no end", "ranges", "date column", "another day"],
)
def test_spellings_of_one_scheme_are_equal(tmp_path, text):
    assert resolve_scheme(tmp_path, text) == [(0, 30, "A+B+C"), (30, 120, "A+B C")]


def test_positions_may_have_their_own_intervals(tmp_path):
    text = "start,end,sector\n10:10,11:00,A\n10:10,10:40,B+C\n10:40,11:00,B\n10:40,11:00,C\n"
    assert resolve_scheme(tmp_path, text) == [(10, 40, "A B+C"), (40, 60, "A B C")]


def test_times_of_day_are_in_the_time_zone(tmp_path):
    text = "start,end,sector\n11:30,12:00,*\n"
    assert resolve_scheme(tmp_path, text, time_zone="Europe/Zurich") == [(30, 60, "A+B+C")]


def test_a_winter_scheme_keeps_its_local_times_in_summer(tmp_path):
    text = "start,end,sector\n2024-01-10T11:00Z,2024-01-10T12:00Z,*\n"
    time_s = np.append(TIME_S, TIME_S + 21 * 86_400)
    summer_min = 21 * 24 * 60
    assert resolve_scheme(tmp_path, text, time_s, zone="Europe/Zurich") == [
        (60, 120, "A+B+C"),
        (summer_min, summer_min + 60, "A+B+C"),
    ]


def test_names_may_hold_a_plus_or_a_separator(tmp_path):
    sectors = planning.write_sectors(tmp_path, ["A+B", "B/1", "A"])
    text = "start,sector\n10:00,(A+B)+(B/1);A\n11:00,A+B;B/1;A\n"
    expected = [(0, 60, "(A+B)+(B/1) A"), (60, 120, "A A+B B/1")]
    assert resolve_scheme(tmp_path, text, sectors=sectors) == expected


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("10:00,11:00,A+B", "10:00:00Z, .*s.csv has C in no position"),
        ("10:00,11:00,*\n10:50,11:00,C", "10:50:00Z, .* has C in several positions"),
        ("10:00,11:00,A+D", "s.csv: No sector matches 'D'"),
        ("10:00,11:00,*\n11:00,25:00,*", "'25:00' .end, data row 2. is not a time of day"),
        ("10:00,11:00,*\n11:00,12:00,", "sector is blank in data row 2"),
        ("14:00,15:00,*", "covers no minute of the traffic"),
        ("2024-03-14 11:00,2024-03-14 10:00,*", "is not after its start"),
        ("03/04/2024 10:00,03/04/2024 11:00,*", "date_order"),
    ],
)
def test_an_invalid_scheme_is_refused(tmp_path, rows, message):
    with pytest.raises(errors.InputError, match=message):
        resolve_scheme(tmp_path, f"start,end,sector\n{rows}\n")


def test_a_plan_scores_as_it_was_written_and_worse_with_growth(tmp_path):
    tracks, path = planning.make_tracks(), tmp_path / "scheme.csv"
    rows = api.plan(tracks, planning.SECTORS)
    files.write_csv(rows, path)
    scored = planning.make_plan(scheme=path)
    pd.testing.assert_frame_equal(scored.scheme.rows, rows)
    pd.testing.assert_frame_equal(scored.optimum.rows, rows)

    grown = api.plan(tracks, planning.SECTORS, scheme=rows, growth=2)
    pd.testing.assert_frame_equal(grown.iloc[:, :3], rows.iloc[:, :3])
    assert grown["overload_minutes"].sum() > rows["overload_minutes"].sum()
    assert "Optimum" in grown.attrs["receipt"]


def test_a_scheme_need_not_use_the_candidates_and_the_optimum_has_its_minutes():
    scheme = pd.DataFrame({"start": ["10:20"], "end": ["11:20"], "sector": ["A+C,B"]})
    plan = planning.make_plan(scheme=scheme)
    assert plan.scheme.rows["sector"].tolist() == ["A+C", "B"]
    for rows in (plan.scheme.rows, plan.optimum.rows):
        assert f"{rows['start'].min():%H:%M} {rows['end'].max():%H:%M}" == "10:20 11:20"
