"""A time column has one reading for the whole input, or is refused."""

import numpy as np
import pandas as pd
import pytest

from data_tools.config import DataConfig
from data_tools.readers import times, values
from hgrl_jax import errors
from tests.support.traffic import T0_S

MIDNIGHT_S = T0_S - 36_000
# 2024-03-14 in a spreadsheet.
SERIAL_DAY = 45_365


def parse_batches(*batches, name="time", **settings):
    parser = times.TimeParser(DataConfig(**settings))
    return np.concatenate([parser.parse_seconds(pd.Series(b, name=name)) for b in batches]).tolist()


@pytest.mark.parametrize(
    "batches",
    [
        [[35_980.5]],
        [[35_980.125, 35_999.75]],
        [[35_000.123456, 35_900.654321], [35_900.765432]],
        [[100.0, 200.0], [35_980.123456]],
    ],
)
def test_fractional_seconds_are_not_spreadsheet_dates(batches):
    assert parse_batches(*batches) == np.concatenate(batches).tolist()


@pytest.mark.parametrize(("decimals", "span_days"), [(5, 0), (5, 3), (10, 3), (10, 90)])
def test_spreadsheet_dates_remain_dates_in_a_batch_at_noon(decimals, span_days):
    days = np.round(SERIAL_DAY + np.array([36_010, 36_020 + span_days * 86_400]) / 86_400, decimals)
    expected = [T0_S + 10, T0_S + 20 + span_days * 86_400, T0_S + 7200]
    assert parse_batches(days, [SERIAL_DAY + 0.5]) == expected


def test_numbers_that_could_be_seconds_or_days_require_start():
    numbers = [35_980.123456, 35_999.654321]
    with pytest.raises(errors.InputError, match="--start"):
        parse_batches(numbers)
    assert parse_batches(numbers, start="2024-03-14") == [MIDNIGHT_S + n for n in numbers]
    assert parse_batches(numbers, name="simt") == numbers


def test_date_order_of_the_first_batch_applies_to_later_ones():
    first, second = parse_batches(["31/03/2024 10:00"], ["01/04/2024 10:00"])
    assert second - first == 86_400
    with pytest.raises(errors.InputError, match="not in the order dmy"):
        parse_batches(["31/03/2024 10:00"], ["04/13/2024 10:00"])


@pytest.mark.parametrize(
    "text",
    [
        "2024-03-14 11:00:00 GMT+1",
        "2024-03-14 05:00:00 UTC-5",
        "2024-03-14 15:30 GMT+5:30",
        "14/03/2024 11:00:00 AM UTC+01:00",
        "Thu Mar 14 2024 11:00:00 GMT+0100 (Central European Standard Time)",
    ],
)
def test_offset_after_gmt_is_east_of_greenwich(text):
    assert parse_batches([text]) == [T0_S]


@pytest.mark.parametrize(
    ("batches", "expected_s"),
    [
        ([["23:59", "00:00", "00:01"]], [86_340, 86_400, 86_460]),
        ([["23:59"], ["00:00"], ["00:01"]], [86_340, 86_400, 86_460]),
        ([["23:59:58", "00:00:01", "23:59:59", "00:00:02"]], [86_398, 86_401, 86_399, 86_402]),
        ([["10:00", "10:05", "09:00"]], [36_000, 36_300, 32_400]),
        ([["Thu 11:59:00 PM", "Fri 12:01:00 AM"]], [86_340, 86_460]),
    ],
)
def test_clock_times_continue_past_midnight(batches, expected_s):
    assert parse_batches(*batches, start="2024-03-14") == [MIDNIGHT_S + s for s in expected_s]


@pytest.mark.parametrize(
    ("clocks", "message"),
    [
        (["23:50", "00:10", "23:40", "00:20"], "date column"),
        (["00:02", "23:57"], "date column"),
        (["22:00", "02:00"], "date column"),
        (["Mon 10:00"], "weekday of 2024-03-14"),
    ],
)
def test_clock_times_of_unknown_day_are_rejected(clocks, message):
    with pytest.raises(errors.InputError, match=message):
        parse_batches(clocks, start="2024-03-14")


def test_zone_in_the_header_requires_time_zone():
    with pytest.raises(errors.InputError, match="--time_zone"):
        parse_batches(["2024-03-14 06:00"], name="Time (EDT)")
    assert parse_batches(["2024-03-14 06:00"], name="Time (EDT)", time_zone="-04:00") == [T0_S]
    assert parse_batches(["2024-03-14 10:00"], name="Time (GMT)") == [T0_S]


def parse_beside_dates(numbers):
    dates = pd.Series(["2024-03-14", "2024-03-15"])
    return parse_batches(times.combine_date_and_time(dates, pd.Series(numbers, name="time")))


@pytest.mark.parametrize(
    "numbers", [[36_000, 36_070], ["36000.0", "36070,0"], [36_000 / 86_400, 36_070 / 86_400]]
)
def test_number_beside_a_date_is_a_time_of_day(numbers):
    assert parse_beside_dates(numbers) == [T0_S, T0_S + 86_470]


def test_epoch_beside_a_date_is_used_alone():
    assert parse_beside_dates([T0_S, T0_S + 1]) == [T0_S, T0_S + 1]


@pytest.mark.parametrize("numbers", [[100_000, 100_010], [80_000, 80_130]])
def test_hhmmss_beside_a_date_is_rejected(numbers):
    with pytest.raises(errors.InputError, match="HH:MM:SS"):
        parse_beside_dates(numbers)


def test_invalid_time_error_lists_every_row_with_it():
    with pytest.raises(values.CellError, match=r"'noon' \(time, data row 2\)") as raised:
        parse_batches(["2024-03-14 10:00", "noon", None, "noon"])
    assert raised.value.rows.tolist() == [1, 3]


@pytest.mark.parametrize(
    "settings", [{"start": "01.02.2024"}, {"start": "01/02/2024", "date_order": "dmy"}]
)
def test_start_of_times_of_day_follows_the_date_order(settings):
    # 1 February is 42 days before 14 March 2024.
    assert parse_batches(["10:00:00"], **settings) == [T0_S - 42 * 86_400]


@pytest.mark.parametrize(
    "text", ["00:10.0", "10:02-10:04", "Mar 14 10:00:00", "240314 10:00:00", "24-03-14 10:00:00"]
)
def test_a_missing_or_ambiguous_date_is_not_guessed(text):
    with pytest.raises(errors.InputError, match=text):
        parse_batches([text])


@pytest.mark.parametrize("cell", ["2024-03-14 10:00:00", pd.Timestamp("2024-03-14 10:00")])
def test_a_utc_header_outranks_time_zone(cell):
    assert parse_batches([cell], name="time_utc", time_zone="Europe/Zurich") == [T0_S]


@pytest.mark.parametrize("name", ["Time (UTC+1)", "time_local", "Time [CET]"])
def test_a_header_with_another_zone_requires_time_zone(name):
    with pytest.raises(errors.InputError, match="--time_zone"):
        parse_batches(["2024-03-14 11:00:00"], name=name)
    assert parse_batches(["2024-03-14 11:00:00"], name=name, time_zone="+01:00") == [T0_S]


@pytest.mark.parametrize("time", ["1899-12-30 10:00:00", pd.Timestamp("1900-01-01 10:00")])
def test_date_column_replaces_a_placeholder_date(time):
    column = times.combine_date_and_time(pd.Series(["2024-03-14"]), pd.Series([time]))
    assert parse_batches(column) == [T0_S]
