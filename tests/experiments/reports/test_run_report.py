"""Tests of the parts of a run's report."""

import dataclasses

import numpy as np
import pandas as pd

from data_tools import pipeline
from experiments.datasets import dataset
from experiments.reports import page as report_page
from experiments.runner import figures, score_tables
from hgrl_jax import minutes
from hgrl_jax.evaluation import splits
from hgrl_jax.models import base
from tests.support import pages, scenes


def test_the_cuts_are_printed_as_quartiles_of_each_fold():
    data = dataset.Dataset("", None, np.arange(10.0), 4, "proxy")
    folds = [splits.Fold(*[np.arange(start, start + 5)] * 4) for start in (0, 5)]
    text = score_tables.describe_cuts(data, folds)
    assert "quartiles" in text
    assert "level 2 above 1.0 to 6.0, level 3 above 2.0 to 7.0, level 4 above 3.0 to 8.0" in text
    rated = dataclasses.replace(data, labels="ratings")
    assert "quartiles" not in score_tables.describe_cuts(rated, folds)


def test_retained_aircraft_are_labelled_and_figures_have_their_own_text(tmp_path, open_page):
    config = pages.write_inputs(tmp_path, scenes.make_head_on_scene())
    minute = minutes.Minutes.from_table(pipeline.snapshot_table(config)[0]).take(np.array([1]))
    callsigns = minute.rows["callsign"]
    minute = dataclasses.replace(minute, rows=minute.rows | {"inside": callsigns != "ALONE"})
    data = dataset.Dataset("", minute, np.zeros(1), 4, "proxy")
    pools = [base.Pool(np.arange(3), np.arange(3.0), np.eye(3), np.array([2, 0]), np.eye(2))]
    figure = figures.plot_pools(pools, minute, data)
    assert [text.get_text() for text in figure.axes[1].texts] == list(callsigns[[2, 0]])
    assert "3 aircraft, more than the 2 counted above" in figures.describe_pools(pools, minute)

    scores = {
        "model": "dead_reckoning",
        "accuracy": "63.1% (58.0% to 68.2%)",
        "commonest": "25.0%",
        "MAE": "0.401 (0.350 to 0.452)",
    } | dict.fromkeys(["macro-F1", "kappa", "coverage", "width"], "0.812")
    confusions = figures.plot_confusions({"count": {"confusion": np.eye(2, dtype=int)}})
    parts = [pd.DataFrame([scores]), figure, report_page.Heading("Confusion"), confusions]
    (tmp_path / "run.html").write_text(report_page.render_page("Run", parts), "utf-8")
    page = open_page(tmp_path / "run.html", (768, 1024))
    pooling, confusion = (image.get_attribute("alt") for image in page.locator("img").all())
    assert "Pool 1: 2 aircraft inside, 1 outside" in pooling
    assert confusion == "Confusion. true level against level given. count"
    assert pages.list_overflowing(page) == []
    pages.emulate_paper(page)
    assert pages.list_overflowing(page) == []
