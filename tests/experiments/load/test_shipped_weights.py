"""The accuracy of the shipped weights on real traffic that they never saw."""

import pandas as pd
import pytest

from data_tools import samples
from experiments import api

PATH = samples.get_cache_directory() / "swiss.parquet"


@pytest.mark.skipif(not PATH.exists(), reason="The swiss recording is not cached.")
def test_forecasts_of_the_swiss_morning_beat_persistence_with_honest_ranges():
    tracks = pd.read_parquet(PATH)
    tracks = tracks[tracks["timestamp"] < tracks["timestamp"].min() + 4 * 3_600_000]
    observed = api.rate(tracks, "swiss", drivers=0).pivot(index="time", columns="sector")
    rows = api.forecast(tracks, "swiss", horizons=[2, 5])
    for horizon_min, max_ratio in [(2, 0.55), (5, 0.7)]:
        forecast = rows[rows["horizon_min"] == horizon_min].pivot(index="time", columns="sector")
        density = observed["dynamic_density"]
        error, persistence_error = (
            (values - density.shift(-horizon_min)).abs().stack().mean()
            for values in (forecast["dynamic_density"], density)
        )
        assert error < max_ratio * persistence_error
        count = observed["aircraft"].shift(-horizon_min)
        is_in_range = (forecast["aircraft_low"] <= count) & (count <= forecast["aircraft_high"])
        assert 0.85 < is_in_range.stack().mean() < 0.98
