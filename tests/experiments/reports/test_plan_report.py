"""Tests of the page of `plan`."""

import re

import numpy as np
import pandas as pd
import pytest

from experiments.reports import formats, hot_spots, plan_report, scheme_table
from tests.support import pages, planning, traffic
from tests.support.pages import get_texts

LAYERS = ";".join(
    f"{name}=box:-1,-1,1,1,FL{floor},FL{floor + 20}"
    for name, floor in (("A_EMPTY", 305), ("B_LOW", 325), ("C_HIGH", 345))
)


@pytest.fixture(scope="module")
def plan():
    return planning.make_plan()


@pytest.fixture(scope="module")
def page_path(plan, tmp_path_factory):
    path = tmp_path_factory.mktemp("plan") / "plan.html"
    path.write_text(plan_report.render_page(plan), "utf-8")
    return path


def test_the_scheme_is_a_table_and_each_peak_has_its_time(plan, page_path, open_page):
    page, expected = open_page(page_path), []
    for (start, end), rows in plan.scheme.rows.groupby(["start", "end"]):
        expected += [
            f"{start:%H:%M} to {end:%H:%M}",
            str(rows["peak_load"].count()),
            *rows["sector"],
        ]
    assert len(expected) > 3
    cells = ".scheme tbody :is(th, td:nth-child(2), td:nth-child(3) span)"
    assert get_texts(page, cells) == expected

    # The occupancy of B, counted from the tracks on each whole minute.
    tracks = planning.make_tracks()
    is_inside = (tracks["timestamp"].dt.second == 0) & tracks["longitude"].between(0, 1)
    is_inside &= tracks["latitude"].between(-1, 1)
    counts = tracks[is_inside].groupby("timestamp").size()
    cell = ".ranking tr:has(th:text-is('B')) td:nth-child(7)"
    assert get_texts(page, cell) == [f"{counts.max()} {counts.idxmax():%H:%M}"]


def test_the_peak_of_an_interval_is_that_of_its_busiest_position(plan):
    for interval in scheme_table.list_intervals(plan):
        busiest = pd.DataFrame(interval["positions"]).sort_values("peak_load").iloc[-1]
        load, sector, time = interval["peak"]
        assert (load, sector) == (pytest.approx(busiest["peak_load"], abs=1e-4), busiest["sector"])
        assert interval["start"] <= time < interval["end"]


def test_the_bands_differ_in_greyscale_and_no_column_is_clipped(page_path, open_page):
    page = open_page(page_path, (768, 1024))
    colors = page.locator(".key >> nth=0 >> i").evaluate_all(
        "elements => elements.map((e) => getComputedStyle(e).backgroundColor)"
    )
    channels = np.array([re.findall(r"\d+", color) for color in colors[:4]], float)
    assert np.diff(channels @ [0.299, 0.587, 0.114]).max() < -25
    assert pages.list_overflowing(page) == []
    pages.emulate_paper(page)
    assert pages.list_overflowing(page) == []


def test_the_page_says_how_a_later_day_was_planned_and_compares_a_given_scheme(monkeypatch):
    monkeypatch.setattr(hot_spots, "draw_hot_spots", lambda _: (None, []))
    scheme = pd.DataFrame({"start": [traffic.T0 + pd.Timedelta(days=1)], "sector": "A+B+C"})
    plan = planning.make_plan(date="2024-03-15", growth=1.1, scheme=scheme)
    html, (probability,) = plan_report.render_page(plan), plan.scheme.rows["overload_probability"]
    for text in (
        *("Planned for Friday 2024-03-15", "With +10% flights", "The scheme was given"),
        f"optimum: {plan.optimum.rows.groupby('start').size().max()}<",
        f"A+B+C <small>{probability:.0%}",
    ):
        assert text in html
    assert "Planned with hindsight" not in html


def test_a_load_below_one_never_reads_as_an_overload():
    loads = [0.997, 0.99996, 1 - 1e-9, 0.29, np.nan]
    assert list(map(formats.format_load, loads)) == ["0.99", "0.99", "1.00", "0.29", "\N{EN DASH}"]


def test_a_hot_spot_is_named_by_the_sector_and_level_that_hold_it():
    flights = [
        traffic.make_flight(f"a{n}", range(0, 301, 20), longitude=-0.5, altitude=altitude_ft)
        for n, altitude_ft in enumerate([33_000, 35_000, 36_000, 36_000])
    ]
    tracks = traffic.concat_tracks(*flights).assign(simulated=True)
    figure, spots = hot_spots.draw_hot_spots(planning.make_plan(tracks, LAYERS))
    assert {(spot.sector, spot.flight_level) for spot in spots} == {("C_HIGH", 360)}
    assert [text.get_text() for text in figure.axes[0].texts] == list("12345")[: len(spots)]
