"""Browser test of the page of `forecast`."""

import numpy as np

from data_tools.airspace import sectors
from data_tools.config import DataConfig
from data_tools.receipt import Receipt
from experiments.forecasting import forecaster, report, scoring


def test_no_score_is_clipped_on_an_upright_tablet(tmp_path, open_page):
    airspace = sectors.read(DataConfig(sectors="box:0,0,1,1,FL245,FL660"))
    observed = np.random.default_rng(0).uniform(1, 40, (1200, 1, 3))
    mean = np.full((1200, 1, 1, 3), 20.0)
    forecasts = forecaster.Forecasts(np.arange(1200), observed, mean, mean)
    scorecard, receipt = scoring.Scorecard(airspace, [15]), Receipt()
    scorecard.add_forecasts(forecasts)
    receipt.notes["Skill"] = scorecard.format_lines()
    path = tmp_path / "forecast.html"
    path.write_text(
        report.render_page(forecasts, airspace, [15], scorecard.compute_scores(), receipt), "utf-8"
    )
    page = open_page(path, (768, 1024))
    for selector in (".wide", "pre"):
        assert page.locator(selector).evaluate("e => e.scrollWidth <= e.clientWidth")
