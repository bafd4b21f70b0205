"""Browser test of the page of `forecast`."""

import numpy as np

from data_tools.airspace import sectors
from data_tools.config import DataConfig
from data_tools.receipt import Receipt
from experiments.load import forecaster, scoring
from experiments.reports import forecast_report as report
from hgrl_jax.load import overload


def test_no_score_is_clipped_on_an_upright_tablet(tmp_path, open_page):
    airspace = sectors.read(DataConfig(sectors="box:0,0,1,1,FL245,FL660"))
    observed = np.random.default_rng(0).uniform(1, 40, (1200, 1, 5))
    mean = np.full((1200, 1, 1, 5), 20.0)
    forecasts = forecaster.Forecasts(np.arange(1200), observed, mean, mean, mean[..., 0] / 20, mean)
    scorecard, receipt = scoring.Scorecard(overload.stack_limits(airspace), [15]), Receipt()
    scorecard.add_forecasts(forecasts)
    receipt.notes["Skill"] = scorecard.format_lines()
    path = tmp_path / "forecast.html"
    path.write_text(
        report.render_page(forecasts, airspace, [15], scorecard.compute_scores(), receipt), "utf-8"
    )
    page = open_page(path, (768, 1024))
    for selector in (".wide", "pre"):
        assert page.locator(selector).evaluate("e => e.scrollWidth <= e.clientWidth")
