"""Tests advice on a live feed."""

import numpy as np
import pandas as pd
import pytest

from data_tools import pipeline
from data_tools.config import STREAM, DataConfig
from data_tools.receipt import Receipt
from experiments.commands import driver
from experiments.load import forecaster, live_plan
from experiments.load.settings import PlanSettings
from experiments.reports import live_page, plan_report
from hgrl_jax.forecasting import predictors
from tests.support import planning, traffic

CONFIG = DataConfig(tracks=STREAM, sectors=planning.SECTORS)


@pytest.fixture
def session(monkeypatch):
    monkeypatch.setattr(forecaster, "load_predictor", lambda _: predictors.predict_dead_reckoning)
    return live_plan.LivePlanner(CONFIG, PlanSettings(horizon_min=15))


@pytest.fixture(scope="module")
def chunks():
    """The state table of `planning.make_tracks`, in chunks of 7 minutes."""
    states = pd.concat(pipeline.iter_state_tables(DataConfig(), Receipt(), planning.make_tracks()))
    return [chunk for _, chunk in states.groupby(states["time"].dt.floor("7min"))]


def test_a_feed_gets_the_advice_of_a_replay_in_a_bounded_window(session, chunks, monkeypatch):
    monkeypatch.setattr(live_plan, "WINDOW_S", 30 * 60)
    rows = pd.concat(session.iter_rows(chunks))
    expected = planning.make_plan(horizon_min=15).scheme.rows
    assert expected["start"].nunique() > 1
    for minute in range(125):
        actual = planning.get_open_sectors(rows, minute)
        assert actual == planning.get_open_sectors(expected, minute)
    assert (rows["start"] - rows["time"] == pd.Timedelta(minutes=15)).all()
    assert rows["forecast_load"].max() == pytest.approx(expected["forecast_load"].max(), abs=2e-4)

    plan = session.build_plan()
    assert len(plan.recording.time_s) == 30
    assert len(plan.advice) <= (30 + 15) // 5 + 1
    assert "Latest advice" in plan_report.render_page(plan)


def test_repeated_minutes_replace_the_earlier_ones(session, chunks):
    list(session.iter_rows([*chunks[:6], *chunks[2:4]]))
    plan = session.build_plan()
    assert plan.recording.time_s[-1] == chunks[3]["time"].max().timestamp()
    assert set(np.diff(plan.recording.time_s)) == {60}
    assert min(np.diff([item.interval.start_s for item in plan.advice])) == 300


@pytest.mark.parametrize("table_name", ["", "rows.csv"])
def test_the_page_follows_each_chunk_of_a_feed_and_its_end(tmp_path, monkeypatch, table_name):
    monkeypatch.setattr(live_page, "embed_status", lambda html, has_ended: f"{html} {has_ended}")
    page_path, pages, seen = tmp_path / "page.html", iter(["", "first", "second"]), []

    def iter_rows():
        for minute in range(3):
            yield pd.DataFrame({"time": [traffic.T0 + pd.Timedelta(minutes=minute)], "sector": "A"})
            seen.append(page_path.read_text() if page_path.exists() else None)

    table_path = table_name and str(tmp_path / table_name)
    driver.write_outputs(CONFIG, iter_rows(), Receipt(), table_path, str(page_path), pages.__next__)
    assert seen == [None, "first False", "second False"]
    assert page_path.read_text() == "second True"
    if table_path:
        assert len(pd.read_csv(table_path)) == 3
