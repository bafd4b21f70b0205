"""Tests of the page of `forecast`, from a file and from a live feed."""

import time

import numpy as np
import pandas as pd
import pytest

from data_tools import pipeline
from data_tools.config import STREAM, DataConfig
from data_tools.receipt import Receipt
from experiments.commands import driver, forecast
from experiments.load import airspace, forecaster, scoring
from experiments.reports import forecast_history, forecast_report, live_page
from hgrl_jax.forecasting import predictors
from hgrl_jax.load import overload
from tests.support import pages, planning, traffic
from tests.support.pages import get_texts

playwright = pytest.importorskip("playwright.sync_api")

HORIZONS_MIN = [5, 15, 360]
FIRST_MINUTE = traffic.T0_S // 60
NAMES = ["<b>quiet", "missed", "warned", *(f"x{n:02}" for n in range(11))]
SECTORS = ";".join(f"{name}=box:{n},0,{n + 1},1,FL245,FL660" for n, name in enumerate(NAMES))
GROUPS = airspace.read_sectors(DataConfig(sectors=SECTORS), "load", Receipt())
MISSED, WARNED = 1, 2


def make_forecasts(minute_count=60):
    """Returns 10 aircraft at a load of 0.5, forecast as 12, with two overloads from 10:30.

    That of `WARNED` has a warning 15 minutes ahead, and there is another in the last minute. The
    forecast load of `MISSED` is above 1, with no warning.
    """
    observed = np.full((minute_count, len(NAMES), len(overload.MEASURES)), 10.0)
    observed[..., overload.LOAD] = 0.5
    mean = np.repeat(observed[:, None], len(HORIZONS_MIN), axis=1)
    mean[..., overload.AIRCRAFT] = 12
    observed[..., overload.DENSITY] += np.arange(minute_count)[:, None] % 2
    probability = np.full(mean.shape[:-1], 0.1)
    observed[[30, 31, 35], MISSED : WARNED + 1, overload.LOAD] = 1.2
    mean[15, 1, MISSED, overload.LOAD], probability[15, 1, MISSED] = 1.1, 0.499
    # This warning comes after the overload has begun.
    probability[30, 0, MISSED] = 0.9
    probability[[15, -1], 1, WARNED], mean[-1, 1, WARNED, overload.LOAD] = 0.72, 0.997
    observed[-1, -1] = mean[-1, :, -1] = probability[-1, :, -1] = np.nan
    minutes = FIRST_MINUTE + np.arange(minute_count)
    return forecaster.Forecasts(minutes, observed, mean, 0 * mean + 4, probability, mean)


def render_page(forecasts, flights=None):
    scorecard = scoring.Scorecard(GROUPS.limits, HORIZONS_MIN)
    report = forecast_report.Report(GROUPS, HORIZONS_MIN)
    scorecard.add_forecasts(forecasts)
    report.add_forecasts(forecasts)
    if flights is not None:
        report.add_flights(flights)
    return report.render_page(scorecard, Receipt())


@pytest.fixture(scope="module")
def page_path(tmp_path_factory):
    now = traffic.T0 + pd.Timedelta(minutes=59)
    flights = pd.DataFrame(
        {
            "time": now,
            "sector": "warned",
            "horizon_min": 15,
            "flight": ["a0", "b0"],
            "callsign": [pages.MARKUP_CALLSIGNS[1], None],
            "inside_probability": [0.9, 0.5],
            "entry_time": now + pd.to_timedelta([7, -2], "min"),
            "load_share": [0.2, 0.1],
            "restriction": ["at or below FL340", None],
            "receiver": ["missed", None],
            "advice": "keep one flight below",
        }
    )
    path = tmp_path_factory.mktemp("forecast") / "forecast.html"
    path.write_text(render_page(make_forecasts(), flights), "utf-8")
    return path


def test_the_page_opens_on_the_latest_forecast_with_warnings_first(page_path, open_page):
    page = open_page(page_path)
    assert get_texts(page, "#headline") == [
        "Overload likely in warned at 11:14 (72%). No forecast for 1 of 14 sectors."
    ]
    assert get_texts(page, "#grid th a")[:2] == ["warned", "<b>quiet"]
    assert get_texts(page, "#grid thead small") == ["10:59", "11:04", "11:14", "16:59"]
    # The range is 12 plus or minus 1.645 times 2.
    assert get_texts(page, ".cell.warning span") == ["12 (9\N{EN DASH}15)", "load 0.99", "72%"]
    assert get_texts(page, "#grid tbody:last-child .cell") == ["not observed", *["no forecast"] * 3]

    page.click("#grid summary:has-text('11:14 Advice: keep one flight below')")
    assert get_texts(page, "#grid details td:visible") == [
        *(pages.MARKUP_CALLSIGNS[1], "90%", "11:06", "20%", "at or below FL340, in missed"),
        *("b0", "50%", "10:57, inside", "10%", ""),
    ]
    assert page.locator("img, b:text('quiet')").count() == 0


def test_each_past_overload_is_warned_or_missed_and_links_to_its_forecast(page_path, open_page):
    page = open_page(page_path)
    shared = "2024-03-14 10:30 to 10:35", "3", "10", "1.20", "load"
    assert get_texts(page, "#overloads td") == [
        *("missed", *shared, "Missed: at most 49%"),
        *("warned", *shared, "Warned 15 min ahead"),
    ]
    assert get_texts(page, "#skills td")[:2] == [
        "missed",
        "Overloads warned: 0 of 1; warnings that came true: 1 of 1. 15 minutes ahead, the count "
        "was off by 2.0 aircraft on average (persistence 0.0), and in its range 100% of the time.",
    ]
    page.click("#overloads a")
    assert get_texts(page, "#made") == ["Made at 2024-03-14 10:15 UTC: not the latest forecast"]
    # A forecast load above the limit is not drawn as a warning.
    assert get_texts(page, ".selected .level4:not(.warning) .chance") == ["49%"]
    assert page.get_attribute("#outlook .warned", "d") == ""
    page.click("#next-warning")
    assert "Overload likely in missed at 10:35 (90%)" in page.inner_text("#headline")
    page.click("#latest")
    assert get_texts(page, "#made") == ["Made at 2024-03-14 10:59 UTC"]


def test_the_grid_fits_the_first_screen_and_no_column_is_clipped(page_path, open_page):
    page = open_page(page_path)
    for width, height in pages.SCREEN_SIZES:
        page.set_viewport_size({"width": width, "height": height})
        assert pages.is_unclipped(page, "#headline, .cell.warning, #latest")
        assert pages.list_overflowing(page) == []
    pages.emulate_paper(page)
    assert pages.list_overflowing(page) == []
    assert page.locator("#grid-rows").evaluate("e => e.scrollHeight === e.clientHeight")


def test_an_overload_before_any_forecast_has_no_probability():
    forecasts = forecaster.Forecasts(*(values[30:] for values in make_forecasts()))
    history = forecast_history.quantize_forecasts(forecasts, GROUPS.limits)
    overloads = forecast_history.find_overloads(history, HORIZONS_MIN)
    assert [(row["percent"], row["lead_min"]) for row in overloads] == [(-1, 0)] * 2


def test_the_page_holds_a_bounded_window_in_which_repeated_minutes_are_replaced(monkeypatch):
    monkeypatch.setattr(forecast_report, "MAX_MINUTES", 50)
    report, forecasts = forecast_report.Report(GROUPS, HORIZONS_MIN), make_forecasts()
    scorecard = scoring.Scorecard(GROUPS.limits, HORIZONS_MIN)
    assert report.render_page(scorecard, Receipt()) == ""
    report.add_forecasts(forecasts)
    report.add_forecasts(forecaster.Forecasts(*(values[20:25] for values in forecasts)))
    html = report.render_page(scorecard, Receipt())
    assert "2024-03-14 10:10 to 10:24 UTC, the latest part" in html
    assert "There was none" in html


def poll_until(page, selector, text):
    """Advances the paused clock of `page` to its next poll, and waits for `text`."""
    page.clock.fast_forward(1000 * live_page.POLL_S)
    playwright.expect(page.locator(selector)).to_contain_text(text, timeout=30_000)
    pages.wait_until_ready(page)


def test_a_live_page_keeps_the_position_and_goes_stale_without_updates(tmp_path, open_page):
    path = tmp_path / "live.html"

    def write_page(minute_count):
        html = live_page.embed_status(render_page(make_forecasts(minute_count)), has_ended=False)
        driver.write_page(str(path), html)

    write_page(60)
    page = open_page(path, time_s=time.time() - 3600)
    page.click("#grid a:text-is('x05')")
    page.click("#input summary")
    page.evaluate("getElement('grid-rows').scrollTop = 90; getElement('past').scrollIntoView()")
    top = page.locator("#past").bounding_box()["y"]
    assert page.evaluate("scrollY") > 300
    write_page(61)
    poll_until(page, "#made", "11:00 UTC")
    assert page.locator("#past").bounding_box()["y"] == pytest.approx(top, abs=1)
    assert page.evaluate("[getElement('grid-rows').scrollTop, getElement('input').open]") == [90, 1]
    assert get_texts(page, "#outlook-title") == ["Outlook for x05"]
    assert page.inner_text("#feed-status").startswith("Live")

    page.clock.fast_forward(1000 * live_page.STALE_S)
    poll_until(page, "#feed-status", "STALE: no update for")
    assert pages.is_unclipped(page, "#feed-status")
    assert page.title() == "STALE: Traffic forecast"


def test_a_silent_feed_makes_a_new_page_stale(tmp_path, open_page):
    forecasts, path = make_forecasts(), tmp_path / "live.html"
    forecasts.observed[-3:] = forecasts.mean[-3:] = forecasts.probability[-3:] = np.nan
    path.write_text(live_page.embed_status(render_page(forecasts), has_ended=False), "utf-8")
    page = open_page(path)
    assert "STALE: no sector has been observed for 3 minutes" in page.inner_text("#feed-status")
    assert get_texts(page, "#headline") == ["No forecast: no sector is observed in this minute."]


def test_a_replayed_feed_updates_an_open_page_and_its_end_marks_it_stale(
    tmp_path, open_page, monkeypatch
):
    monkeypatch.setattr(forecaster, "load_predictor", lambda _: predictors.predict_dead_reckoning)
    config, path = DataConfig(STREAM, planning.SECTORS), tmp_path / "live.html"
    states = pd.concat(pipeline.iter_state_tables(DataConfig(), Receipt(), planning.make_tracks()))
    session, opened = forecast.Session(config, "pretrained", [5]), []

    def iter_minutes():
        for minute in range(40, 43):
            yield states[states["time"] == traffic.T0 + pd.Timedelta(minutes=minute)]
            if not opened:
                opened.append(open_page(path, time_s=time.time() - 3600))
            poll_until(opened[0], "#made", f"10:{minute} UTC")

    rows = session.iter_rows(iter_minutes(), keep_for_report=True)
    driver.write_outputs(config, rows, session.receipt, "", str(path), session.render_report)
    poll_until(opened[0], "#feed-status", "STALE: the feed has ended")
    assert opened[0].evaluate("scrollY") == 0
