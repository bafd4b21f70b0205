"""Tests of the complexity indicators, from tracks to rows and the page."""

import dataclasses

import numpy as np
import pandas as pd
import pytest

from data_tools import pipeline
from data_tools.config import DataConfig
from data_tools.receipt import Receipt
from experiments import api
from experiments.commands import indicators
from experiments.studies import published_complexity
from hgrl_jax import errors
from tests.support.trajectories import format_so6

SECTOR = "box:7,40,9,55,0ft,FL660"
HOURS = ["flight_hours", "interaction_hours", "vertical_hours", "horizontal_hours", "speed_hours"]
INDICATORS = ["adjusted_density", "structural_index", "complexity_score"]


def make_route(start="2024-03-01 10:00", level=350, is_southbound=False):
    """Returns 24 minutes along a meridian at 400 kt, with three states in each of eight cells."""
    latitudes = 45 + (np.array([0.5, 24.5]) if not is_southbound else np.array([23.5, -0.5])) / 9
    times = pd.date_range(start, periods=2, freq="24min")
    return [(time, latitude, 8, level) for time, latitude in zip(times, latitudes, strict=True)]


@pytest.fixture
def write_config(tmp_path):
    def write(*routes, sectors=SECTOR):
        path = tmp_path / "m1.so6"
        # A tenth of a second of arc keeps the states off the edges of the shifted cells.
        routes = [[(t, y + 3e-5, x, level) for t, y, x, level in route] for route in routes]
        path.write_text("".join(format_so6(i, route) for i, route in enumerate(routes)))
        return DataConfig(tracks=str(path), sectors=sectors)

    return write


# Each flight spends 3 minutes in each of 8 cells, or, in the grids that are shifted north, in
# 7 cells and 1 and 2 minutes in two more. That is 72 or 68 square minutes for each of the two.
PAIR_HOURS = 2 * (72 + 68) / 2 / 3600


@pytest.mark.parametrize(("level", "grid_share"), [(350, 1), (360, 2 / 3), (370, 1 / 3), (380, 0)])
def test_opposite_flights_match_hand_calculation(write_config, level, grid_share):
    opposite = make_route("2024-03-01 10:30", level, is_southbound=True)
    rows, hours = indicators.compute_rows(write_config(make_route(), opposite), "day")
    assert list(rows) == ["sector", "start", *HOURS, *INDICATORS]
    interaction_hours = grid_share * PAIR_HOURS
    score = 60 * interaction_hours / 0.8
    expected = [0.8, interaction_hours, 0, interaction_hours, 0]
    expected += [score, 1 if grid_share else np.nan, score]
    np.testing.assert_allclose(rows.iloc[0, 2:].astype(float), expected, atol=1e-6)
    assert "median for the type" in str(hours.receipt)


def test_flights_interact_only_within_an_hour_and_days_sum_their_hours(write_config):
    starts = ["2024-03-01 22:00", "2024-03-01 23:00", "2024-03-01 23:30", "2024-03-02 00:00"]
    config = write_config(*map(make_route, starts))
    hourly = api.indicators(config.tracks, SECTOR, period="hour")
    assert hourly["start"].dt.hour.tolist() == [22, 23, 0]
    np.testing.assert_allclose(hourly["interaction_hours"], [0, PAIR_HOURS, 0], atol=1e-6)
    daily = api.indicators(config.tracks, SECTOR)
    np.testing.assert_allclose(daily["adjusted_density"], [60 * PAIR_HOURS / 1.2, 0], atol=1e-6)


def test_a_flight_that_ends_at_midnight_starts_no_further_day(write_config):
    rows, _ = indicators.compute_rows(write_config(make_route("2024-03-01 23:36")), "day")
    assert rows["flight_hours"].tolist() == [0.4]


def test_a_flight_interacts_with_traffic_across_the_sectors_boundary(write_config):
    config = write_config(make_route(), make_route(level=360), sectors="box:7,40,9,55,0ft,FL355")
    rows, _ = indicators.compute_rows(config, "day")
    np.testing.assert_allclose(rows[HOURS[:2]].iloc[0], [0.4, PAIR_HOURS / 3], atol=1e-6)


def test_a_partly_recorded_hour_is_scaled_to_its_span(write_config):
    config = write_config(make_route(), make_route())
    states = pd.concat(pipeline.iter_state_tables(config, Receipt()))[:-1]
    states = states.drop(columns=["interpolated", "aircraft_type"])
    rows, hours = indicators.compute_rows(config, "day", states)
    assert rows["interaction_hours"][0] == pytest.approx(PAIR_HOURS * 60 / 24, abs=1e-6)
    assert "estimated wind" in str(hours.receipt) and "only in part" in str(hours.receipt)


def test_invalid_requests_name_their_cause(write_config):
    config = write_config(make_route(level=80))
    with pytest.raises(errors.InputError, match="below FL085"):
        indicators.compute_rows(config, "day")
    with pytest.raises(errors.InputError, match="No track enters"):
        indicators.compute_rows(dataclasses.replace(config, sectors="box:0,0,1,1,0ft,FL99"), "day")
    with pytest.raises(errors.InputError, match="period is 'week'"):
        indicators.compute_rows(config, "week")
    with pytest.raises(errors.InputError, match="interpolated"):
        api.forecast(config.tracks, SECTOR)


def test_command_writes_the_table_and_a_page_that_escapes_names(write_config, tmp_path):
    routes = make_route(), make_route(is_southbound=True)
    config = write_config(*routes, sectors=f"<b>$x^$={SECTOR}")
    indicators.run_command(config, "day", f"{tmp_path}/rows.csv", f"{tmp_path}/page.html")
    score = pd.read_csv(tmp_path / "rows.csv")["complexity_score"].item()
    html = (tmp_path / "page.html").read_text()
    assert score == pytest.approx(60 * PAIR_HOURS / 0.8) and f"<td>{score:.2f}</td>" in html
    assert html.count("data:image/png") == 3 and "<b>" not in html and "&lt;b&gt;" in html


def test_comparison_corrects_density_for_coverage():
    published = pd.DataFrame([[100, 20, 4, 8, 4]], ["A"], HOURS)
    # Half of the flights form a quarter of the pairs.
    measured = pd.DataFrame([[50, 5, 0.5, 2, 2], [1, 1, 1, 1, 1]], ["A", "B"], HOURS)
    table = published_complexity.compare_hours(measured, published)
    np.testing.assert_allclose(table, [[0.5, 5.4, 9.6, 1, 0.5, 1, 2]])
