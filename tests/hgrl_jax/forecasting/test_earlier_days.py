import datetime
import zoneinfo

import numpy as np
import pytest

from hgrl_jax.forecasting import correction, earlier_days, local_days

LONDON = zoneinfo.ZoneInfo("Europe/London")
DAY_MIN = local_days.DAY_MIN


def get_minute(text):
    return int(np.datetime64(text, "m").astype(int))


def make_minutes(first_day, day_count):
    return get_minute(first_day) + np.arange(day_count * DAY_MIN)


def forecast_series(minutes, values, horizon_min, zone=datetime.UTC):
    model = earlier_days.ProfileForecaster([horizon_min], np.ones(1), zone)
    moments = model.forecast_minutes(minutes, values[:, None], np.ones(len(minutes), bool))
    return np.array(moments)[..., 0, 0]


def test_lags_follow_the_local_clock_of_the_nearest_zone():
    assert local_days.find_time_zone(51.2, 0.4) == LONDON
    assert local_days.find_time_zone(-33.0, 150.0).key == "Australia/Sydney"
    # The clocks went forward on 2026-03-29.
    lags_min = local_days.compute_lags_min(get_minute("2026-03-30T12:00"), np.array([1, 2]), LONDON)
    assert lags_min.tolist() == [DAY_MIN, 2 * DAY_MIN - 60]


def test_a_rush_is_expected_at_its_local_time_after_the_clocks_change():
    minutes = make_minutes("2026-03-24", 6)
    local_min = (minutes + 60 * (minutes >= get_minute("2026-03-29T01:00"))) % DAY_MIN
    mean, _ = forecast_series(minutes, 2 + 20.0 * (local_min // 60 == 9), 180, LONDON)
    assert np.argmax(mean[-DAY_MIN:]) + 180 == pytest.approx(8 * 60 + 30, abs=10)


def test_like_weekdays_are_preferred_only_if_there_are_several():
    # These three weeks end on a Saturday. Nights are alike, so only the calendar tells.
    minutes = make_minutes("2026-01-04", 21)
    is_weekend = np.isin(minutes // DAY_MIN % 7, [2, 3])
    values = np.where(minutes % DAY_MIN >= 360, np.where(is_weekend, 20.0, 14.0), 2)
    mean, _ = forecast_series(minutes, values, 300)
    assert mean[-DAY_MIN + 180] > 17
    monday_weights = local_days.weigh_days(0, np.array([1, 2, 3]))
    assert monday_weights.tolist() == sorted(monday_weights, reverse=True)


def test_a_holiday_is_followed_today_and_discounted_tomorrow():
    minutes = make_minutes("2026-01-05", 5)
    values = np.where(minutes // DAY_MIN == minutes[0] // DAY_MIN + 3, 8.0, 20.0)
    mean, _ = forecast_series(minutes, values, 60)
    # The mean of the earlier days is 20, and then 17.
    assert mean[3 * DAY_MIN + 720] < 12
    assert mean[4 * DAY_MIN + 720] == pytest.approx(20, abs=1)


@pytest.mark.parametrize("day", [0, 4])
def test_ranges_cover_poisson_counts_with_and_without_earlier_days(day):
    minutes = make_minutes("2026-01-05", 5)
    values = np.random.default_rng(0).poisson(12, len(minutes)).astype(float)
    low, high = correction.compute_count_range(*forecast_series(minutes, values, 60)[:, :-60])
    is_covered = (low <= values[60:]) & (values[60:] <= high)
    assert 0.88 < is_covered[day * DAY_MIN :][:DAY_MIN].mean() < 0.98


def test_no_forecast_depends_on_chunks_later_minutes_or_those_beyond_the_memory():
    minutes = make_minutes("2026-01-05", 38)
    values = np.random.default_rng(0).poisson(8 + minutes % DAY_MIN / 100).astype(float)
    values[::11] = np.nan
    expected = forecast_series(minutes, values, 120)
    model = earlier_days.ProfileForecaster([120], np.ones(1), datetime.UTC)
    kept = np.arange(len(minutes))[-earlier_days.MEMORY_MIN - 100 : -7]
    for index in np.array_split(kept, 61):
        moments = model.forecast_minutes(minutes[index], values[index, None], index >= 0)
    np.testing.assert_allclose(np.array(moments)[:, -90:, 0, 0], expected[:, index[-90:]], 1e-9)
