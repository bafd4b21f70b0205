"""Tests opening schemes, capacity figures and the page against `rate` and hand geometry."""

import re
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from data_tools.airspace import adjacency, sectors
from data_tools.config import DataConfig
from experiments import api
from experiments.load import schemes
from experiments.load.settings import PlanSettings
from experiments.reports import hot_spots
from experiments.reports import plan_report as report
from hgrl_jax import errors
from tests.support import planning, traffic

UNIONS = "A+B=A+B,B+C=B+C,A+B+C=A+B+C"


@pytest.fixture(scope="module")
def plan():
    return planning.make_plan()


@pytest.fixture(scope="module")
def rated():
    return api.rate(planning.make_tracks(), planning.SECTORS, drivers=0, unions=UNIONS, select="*")


def test_every_candidate_has_the_figures_that_rate_gives_its_union(plan, rated):
    airspace = plan.airspace
    names = [airspace.format_name(group) for group in airspace.diagram.groups]
    assert sorted(names) == ["A", "A+B", "A+B+C", "B", "B+C", "C"]
    figures = plan.recording.measure_groups(*airspace.candidates[1:])
    actuals = figures.measures[..., 0], figures.entries, figures.load
    for column, actual in zip(("aircraft", "entries", "load"), actuals, strict=True):
        expected = rated.pivot(index="time", columns="sector", values=column)[names].astype(float)
        np.testing.assert_allclose(np.nan_to_num(actual), expected.fillna(0), atol=1e-3)
    load = dict(zip(names, figures.load.T, strict=True))
    assert (load["A+B"] > load["A"] + load["B"] + 0.05).any(), "No pair crosses a boundary."


def test_the_scheme_splits_for_the_peak_and_its_rows_agree_with_rate(plan, rated):
    rows = plan.scheme.rows
    assert planning.get_open_sectors(rows, 5) == planning.get_open_sectors(rows, 95) == ["A+B+C"]
    assert planning.get_open_sectors(rows, 50) == ["A", "B", "C"]
    assert (rows["end"] - rows["start"]).min() >= pd.Timedelta(minutes=20)
    for row in rows.itertuples():
        is_open = rated["time"].between(row.start, row.end, "left")
        load = rated["load"][is_open & (rated["sector"] == row.sector)]
        assert row.peak_load == pytest.approx(load.max(), abs=1e-3)
        assert row.overload_minutes == (load >= 1).sum()
    elementary_load = rated["load"][rated["sector"].isin(list("ABC"))]
    assert rows["overload_minutes"].sum() == (elementary_load >= 1).sum() > 0


def test_listed_groups_and_the_position_limit_are_respected():
    rows = api.plan(planning.make_tracks(), planning.SECTORS, groups="a+c", max_positions=2)
    assert rows["sector"].tolist() == ["A+C", "B"]


def test_groups_may_name_a_union_and_options_may_be_lists_or_dicts():
    options = {"unions": {"U": "A+C"}, "select": ["U", *"ABC"], "groups": ["U", "B"]}
    rows = api.plan(planning.make_tracks(), planning.SECTORS, max_positions=2, **options)
    assert rows["sector"].tolist() == ["A+C", "B"]


def test_a_sector_that_traffic_reaches_late_is_merged_only_after_a_short_wait(plan):
    def get_first_sectors(wait_min):
        is_observed = np.ones_like(plan.recording.is_observed)
        is_observed[:wait_min, 2] = False
        recording = plan.recording.__replace__(is_observed=is_observed)
        rows = schemes.plan_with_hindsight(recording, plan.airspace, plan.settings).rows
        return planning.get_open_sectors(rows, 0)

    assert get_first_sectors(15) == ["A+B+C"]
    assert get_first_sectors(25) == ["A+B", "C"]


def test_a_long_gap_is_not_planned_as_quiet():
    tracks = planning.make_tracks()
    minute = (tracks["timestamp"] - traffic.T0).dt.total_seconds() / 60
    rows = planning.make_plan(tracks[~minute.between(30, 75)]).scheme.rows
    assert planning.get_open_sectors(rows, 50) == ["A", "B", "C"]
    assert rows["unobserved_minutes"][rows["sector"].str.contains("B")].sum() >= 45


def make_repeated_plan(**offset):
    """Returns the plan of the default tracks, repeated after the `pd.Timedelta` of `offset`."""
    tracks = planning.make_tracks()
    later = tracks.assign(timestamp=tracks["timestamp"] + pd.Timedelta(**offset))
    return planning.make_plan(pd.concat([tracks, later]))


def test_recordings_days_apart_are_planned_separately(plan):
    both = make_repeated_plan(days=3)
    assert both.scheme.rows["sector"].tolist() == 2 * plan.scheme.rows["sector"].tolist()
    page = report.render_page(both)
    assert "the busiest day" in page
    # Both recordings run from 10:00 to 11:40.
    assert re.findall(r"<th>(\d\d)</th>", page) == ["10", "11"]
    assert re.findall(r">(\d\d:\d\d)</text>", page)[-1] == "11:30"


def test_the_hours_between_two_recordings_have_no_positions(plan):
    both = make_repeated_plan(hours=8)
    assert planning.get_open_sectors(both.scheme.rows, 240) == []
    single_hours, total_hours = (
        schemes.summarise_scheme(result.scheme.rows)["position_hours"] for result in (plan, both)
    )
    assert total_hours == pytest.approx(2 * single_hours, abs=0.1)
    assert "379 minutes" in str(both.receipt)


def test_a_sector_below_the_recording_is_named_and_is_no_position(plan):
    result = planning.make_plan(sectors=f"{planning.SECTORS};low=box:-1,-1,2,1,FL100,FL245")
    assert planning.get_open_sectors(result.scheme.rows, 95) == ["A+B+C", "low"]
    totals, expected = (schemes.summarise_scheme(p.scheme.rows) for p in (result, plan))
    assert totals == pytest.approx(expected | {"unobserved_hours": 100 / 60})
    assert "mostly unobserved: low" in str(result.receipt)
    assert "Mostly unobserved: low." in report.render_page(result)
    assert "mostly unobserved" not in str(plan.receipt)


def test_declared_limits_and_reference_density_apply_to_merged_sectors(tmp_path, rated):
    lenient = planning.make_plan(sectors=planning.write_sectors(tmp_path, reference_density=1000))
    (row,) = lenient.scheme.rows.itertuples()
    merged = rated[rated["sector"] == "A+B+C"]
    assert row.peak_load == pytest.approx(merged["dynamic_density"].max() / 2250, abs=1e-4)
    path = planning.write_sectors(tmp_path, reference_density=1000, peak_occupancy=12)
    (row,) = planning.make_plan(sectors=path, max_positions=1).scheme.rows.itertuples()
    assert row.overload_minutes == (merged["aircraft"] > 12).sum() > 0


def test_capacity_figures_match_hand_geometry():
    # A flight enters every 4 minutes, and takes 8 minutes to cross each 60 NM sector.
    flights = [
        traffic.make_flight(f"4000{n:02}", range(240 * n, 240 * n + 1560, 30), longitude=-1.06)
        for n in range(20)
    ]
    tracks = traffic.concat_tracks(*flights).assign(simulated=True)
    table = api.capacity(tracks, planning.SECTORS, unions="AB=A+B", select="*")
    names = [
        "entries",
        "peak_hourly_entries",
        "peak_occupancy",
        "sustained_occupancy",
        "mean_transit_min",
    ]
    rows = table.set_index("sector")[names]
    assert rows.index[0] == "AB"
    assert rows.loc["B"].tolist() == pytest.approx([20, 15, 2, 2, 8], abs=0.05)
    assert rows.loc["AB"].tolist() == pytest.approx([20, 15, 4, 4, 16], abs=0.05)


def test_hot_spots_sum_to_the_density_of_the_entire_airspace(plan, rated):
    is_observed = plan.recording.is_observed.all(axis=1)
    recording = plan.recording.__replace__(is_observed=np.tile(is_observed[:, None], 3))
    expected = rated["dynamic_density"][rated["sector"] == "A+B+C"][is_observed].mean()
    assert hot_spots.compute_density_shares(recording).sum() == pytest.approx(expected)


def test_the_page_escapes_names_and_holds_no_track(tmp_path):
    page = report.render_page(
        planning.make_plan(sectors=planning.write_sectors(tmp_path, ["<b>$x", "B", "C"]))
    )
    text = re.sub(r"base64,[^\"]*", "", page)
    assert "<b>$x" not in text
    assert "&lt;b&gt;$x+B+C" in text
    assert not re.search(r"4000[0-9a-f]{2}|<script", text)


@pytest.mark.parametrize(
    ("other", "is_neighbour"),
    [
        ("box:180,0,-179,1,FL245,FL300", True),
        ("box:179,0,180,1,FL305,FL400", True),
        ("box:179,0,180,1,FL310,FL400", False),
        ("box:178,1,179,2,FL245,FL300", False),
        ("box:178,0,179,1,FL300,FL400", False),
        ("box:178,0,178.9,1,FL245,FL300", False),
    ],
    ids=["antimeridian", "above", "level between", "corner", "edge", "apart"],
)
def test_neighbours_share_a_wall_or_a_floor(other, is_neighbour):
    pair = sectors.read(DataConfig(sectors=f"a=box:179,0,180,1,FL245,FL300;b={other}"))
    assert (adjacency.compute_contact(pair)[0, 1] > 0) == is_neighbour


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"groups": "A+D"}, "No sector matches 'D'"),
        ({"groups": "A+B", "max_positions": 1}, "at least 2 positions"),
        ({"data_options": {"unions": "U=A+B", "select": "U,A"}}, "union U overlaps A"),
        ({"sectors": "box:50,50,51,51,0,FL660"}, "No track enters"),
    ],
)
def test_invalid_input_is_refused(options, message):
    with pytest.raises(errors.InputError, match=message):
        planning.make_plan(**options)


@pytest.mark.parametrize(
    "options", [{"period_min": 0}, {"horizon_min": 31}, {"overload_cost": 0.5}]
)
def test_invalid_settings_are_refused(options):
    with pytest.raises(errors.InputError, match=next(iter(options))):
        PlanSettings(**options)


def test_the_command_writes_its_three_outputs(tmp_path, plan):
    planning.make_tracks().to_parquet(tmp_path / "tracks.parquet")
    paths = {"tracks": "tracks.parquet", "out": "a.csv", "capacity": "b.csv", "report": "c.html"}
    flags = [f"--{name}={tmp_path / path}" for name, path in paths.items()]
    command = [sys.executable, "-m", "experiments.plan", f"--sectors={planning.SECTORS}", *flags]
    assert "position-hours" in subprocess.check_output(command, text=True)
    assert pd.read_csv(tmp_path / "a.csv")["sector"].tolist() == plan.scheme.rows["sector"].tolist()
    assert len(pd.read_csv(tmp_path / "b.csv")) == 3
    assert "Hot spots" in (tmp_path / "c.html").read_text("utf-8")
