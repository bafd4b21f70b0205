import numpy as np
import pandas as pd
import pytest

from data_tools.annotations import ratings
from data_tools.config import DataConfig
from hgrl_jax import errors
from tests.support import traffic

SNAPSHOTS = pd.DataFrame(
    {
        "time": pd.date_range("2024-03-14T10:00Z", periods=9, freq="min"),
        "sector": "box",
        "has_data": [True] * 6 + [False, False, True],
    }
)


def read_ratings(directory, header, *lines, **settings):
    text = "\n".join([header, *lines]).replace("@", "2024-03-14 10:0")
    path = traffic.write_file(directory, "ratings.csv", text)
    return ratings.read(DataConfig(ratings=path, **settings), SNAPSHOTS)


def get_levels(rated):
    return dict(zip(rated.table["time"].dt.minute, rated.table["level"], strict=True))


def test_a_blank_level_is_skipped_and_the_highest_level_sets_the_scale(tmp_path):
    rated = read_ratings(tmp_path, "time,sector,level", "@0,box,1", "@1,BOX,", "@2:40,Box,4")
    assert (get_levels(rated), rated.num_levels) == ({0: 1, 2: 4}, 4)


def test_level_words_are_parsed(tmp_path):
    rated = read_ratings(tmp_path, "Time;Rating", "@0;low", "@1;Normal", "@2;HIGH")
    assert (get_levels(rated), rated.num_levels) == ({0: 1, 1: 2, 2: 3}, 3)


def test_an_interval_covers_its_minutes_with_data_but_not_its_end(tmp_path):
    rated = read_ratings(tmp_path, "start,end,level", "@0,@2,2", "@4,@9,3")
    assert get_levels(rated) == {0: 2, 1: 2, 4: 3, 5: 3, 8: 3}


def test_each_minute_has_the_span_of_the_ratings_that_cover_it(tmp_path):
    lines = "@0,@2,2,ann", "@1,@4,2,bob", "@5,,1,ann"
    table = read_ratings(tmp_path, "start,end,level,rater", *lines).table
    assert table["first"].dt.minute.tolist() == [0, 0, 1, 1, 5]
    assert table["last"].dt.minute.tolist() == [1, 3, 3, 3, 5]


@pytest.mark.parametrize(
    ("copy_lines", "is_copy"), [(["@1,3", "@0,2"], True), (["@0,2", "@1,1"], False)]
)
def test_one_raters_file_given_twice_is_one_rater(copy_lines, is_copy, tmp_path):
    for name, lines in {"a.csv": ["@0,2", "@1,3"], "b.csv": copy_lines}.items():
        text = "\n".join(["time,level", *lines]).replace("@", "2024-03-14 10:0")
        traffic.write_file(tmp_path, name, text)
    receipt = str(ratings.read(DataConfig(ratings=str(tmp_path)), SNAPSHOTS))
    assert ("kappa" not in receipt, "left out 1 repeated" in receipt) == (is_copy, is_copy)


def test_a_third_rater_resolves_disagreements(tmp_path):
    votes = {"third": "..4..", "ann": "12223", "bob": "1233."}
    lines = [
        f"@{minute},{level},{rater}"
        for rater, rater_levels in votes.items()
        for minute, level in enumerate(rater_levels)
        if level != "."
    ]
    rated = read_ratings(tmp_path, "time,level,rater", *lines)
    assert get_levels(rated) == {0: 1, 1: 2, 2: 4, 4: 3}
    # Squared differences average 1/2, and 9/8 by chance: kappa is 5/9.
    assert "50.0% of 4 shared sector-minutes (MAE 0.500" in str(rated)
    assert rated.agreement["kappa"] == pytest.approx(5 / 9)
    assert "1 disagreements settled by another rater, 1 left out" in str(rated)


def test_repeated_timestamps_count_as_separate_raters(tmp_path):
    rated = read_ratings(tmp_path, "time,level", "@0,2", "@0,2", "@0,3", "@1,1", "@1,3", "@1,3")
    assert get_levels(rated) == {0: 2, 1: 3}


def test_unmatched_ratings_are_counted(tmp_path):
    rated = read_ratings(tmp_path, "time,sector,level", "@0,box,1", "@7,box,2", "@1,east,3")
    assert "1 of 3 matched" in str(rated)
    assert "east at 2024-03-14 10:01:00Z" in str(rated)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("@0,box,5", "'5'.*1 to 4"),
        ("@0,box,0", "'0'.*1 to 4"),
        ("@0,box,2.5", "use an integer"),
        ('@0,box,"1,000"', "use an integer"),
        ("@0,east,2", "names east.*are box"),
        ("2024-03-14 12:00,box,2", "--time_zone"),
        ("10:00,box,2", "has no date"),
        (",box,2", "has no time"),
    ],
)
def test_invalid_ratings_raise_input_error(line, message, tmp_path):
    with pytest.raises(errors.InputError, match=message):
        read_ratings(tmp_path, "time,sector,level", line, num_levels=4)


@pytest.mark.parametrize(
    ("words", "num_levels", "expected"),
    [
        (["very low", "low"], 0, ([1, 2], 4)),
        (["low", "very high"], 0, ([1, 4], 4)),
        (["low", "high"], 5, ([2, 4], 5)),
    ],
)
def test_level_words_start_at_very_low_if_the_scale_has_it(words, num_levels, expected, tmp_path):
    lines = [f"@{minute},{word}" for minute, word in enumerate(words)]
    rated = read_ratings(tmp_path, "time,level", *lines, num_levels=num_levels)
    assert (rated.table["level"].tolist(), rated.num_levels) == expected


@pytest.mark.parametrize(
    ("header", "cell", "columns"),
    [
        ("Duration (min)", "3", ""),
        ("duration_s", "180", ""),
        ("duration_hours", "0.05", ""),
        ("duration", "3 min", ""),
        ("duration", "00:03:00", ""),
        ("duration", "3", "duration_min=duration"),
    ],
)
def test_a_duration_with_a_unit_gives_an_interval(tmp_path, header, cell, columns):
    rated = read_ratings(tmp_path, f"time,level,{header}", f"@0,2,{cell}", "@4,1,", columns=columns)
    assert get_levels(rated) == {0: 2, 1: 2, 2: 2, 4: 1}
    assert "not used" not in str(rated)


@pytest.mark.parametrize("cell", ["3", "03:00"])
def test_a_duration_without_a_unit_is_listed_as_unused(tmp_path, cell):
    rated = read_ratings(tmp_path, "time,level,duration,remark", f"@0,2,{cell},busy")
    assert get_levels(rated) == {0: 2}
    assert "columns not used: duration, remark" in str(rated)
    assert "--columns=duration_min=NAME" in str(rated)


def test_a_negative_duration_is_refused(tmp_path):
    with pytest.raises(errors.InputError, match=r"'-3' \(duration_min.*within a day"):
        read_ratings(tmp_path, "time,level,duration_min", "@4,2,-3")


def test_three_equal_raters_give_the_median_and_the_agreement_of_all_pairs(tmp_path):
    votes = {"ann": "13", "bob": "23", "eve": "43"}
    lines = [f"@{n},{levels[n]},{rater}" for rater, levels in votes.items() for n in (0, 1)]
    rated = read_ratings(tmp_path, "time,level,rater", *lines)
    assert get_levels(rated) == {0: 2, 1: 3}
    # The pairs differ by 1, 3, 2 and three times by 0. Their MSE by chance is 3/2, 7/2 and 3/2.
    expected = {"raters": 3, "samples": 2, "accuracy": 0.5, "mae": 1, "kappa": 1 - 14 / 13}
    assert rated.agreement == pytest.approx(expected)


@pytest.mark.parametrize("header", ["time,end,level,rater", "time,end,level,remark"])
@pytest.mark.parametrize("row_count", [12, 24, 48])
def test_no_result_depends_on_the_order_of_the_rows(header, row_count, tmp_path):
    rng = np.random.default_rng(row_count)
    lines = [
        f"@{rng.integers(6)},{rng.choice(['', '', '@6'])},{rng.integers(1, 5)},{rng.integers(3)}"
        for _ in range(row_count)
    ]
    expected = read_ratings(tmp_path, header, *lines)
    for reordered in (lines[::-1], rng.permutation(lines)):
        rated = read_ratings(tmp_path, header, *reordered)
        pd.testing.assert_frame_equal(rated.table, expected.table)
        assert str(rated) == str(expected)


def test_a_later_rating_replaces_an_earlier_and_a_contradiction_is_left_out(tmp_path):
    lines = "@0:40,3,ann", "@0:10,1,ann", "@1,1,ann", "@1,2,ann", "@2,2,ann", "@2,2,ann"
    rated = read_ratings(tmp_path, "time,level,rater", *lines)
    assert get_levels(rated) == {0: 3, 2: 2}
    assert "left out 1 votes" in str(rated)


def test_a_majority_in_one_file_without_names_is_not_a_copy(tmp_path):
    rated = read_ratings(tmp_path, "time,level", "@0,1", "@0,2", "@0,1", "@1,3", "@1,2", "@1,2")
    assert get_levels(rated) == {0: 1, 1: 2}
