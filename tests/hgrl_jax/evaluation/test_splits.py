import numpy as np
import pytest

from hgrl_jax import errors
from hgrl_jax.evaluation import splits

HOUR = 3600


def make_labeled_times(hours=17, sectors=2):
    time_s = np.repeat(5 * HOUR + 60 * np.arange(60 * hours), sectors)
    return time_s, np.ones(len(time_s), bool)


def test_hours_are_assigned_round_robin_with_a_ten_minute_margin():
    time_s, labeled = make_labeled_times()
    folds = splits.make_folds("blocked", time_s, labeled)
    for index, fold in enumerate(folds):
        hours = [np.unique(time_s[part] // HOUR).tolist() for part in fold[1:3]]
        assert hours == [list(range(5 + (index + 1) % 5, 22, 5)), list(range(5 + index, 22, 5))]
    tested = np.sort(np.concatenate([fold.test for fold in folds]))
    np.testing.assert_array_equal(tested, np.arange(len(time_s)))
    for fold in folds:
        held_out_s = time_s[np.append(fold.validation, fold.test)]
        assert np.abs(time_s[fold.train, None] - held_out_s).min() == 660
        assert np.abs(time_s[fold.validation, None] - time_s[fold.test]).min() == 180


def test_margin_grows_with_the_horizon():
    time_s, labeled = make_labeled_times(sectors=1)
    fold = splits.make_folds("blocked", time_s, labeled, horizon_s=900)[0]
    assert np.abs(time_s[fold.train, None] - time_s[fold.test]).min() == 900 + 480 + 60


def test_short_last_block_is_merged():
    time_s = 60 * np.arange(308)
    folds = splits.make_folds("blocked", time_s, np.ones(308, bool))
    assert [len(fold.test) for fold in folds] == [60, 60, 60, 60, 68]
    # The two minutes next to the test block are purged.
    assert [len(fold.validation) for fold in folds] == [58, 58, 58, 66, 60]


@pytest.mark.parametrize("kind", splits.KINDS)
@pytest.mark.parametrize("sector_count", [2, 6])
def test_fixed_test_minutes_are_never_trained_or_validated_on(kind, sector_count):
    time_s, labeled = make_labeled_times(67, sector_count)
    sector = np.arange(len(time_s)) % sector_count
    folds = splits.make_folds(
        kind, time_s, labeled, sector=sector, recording=sector, fixed_test=True
    )
    for fold in folds:
        np.testing.assert_array_equal(fold.test, folds[0].test)
        assert len(fold.validation) and len(fold.test)
        assert not np.isin(fold.test, np.append(fold.train, fold.validation)).any()


@pytest.mark.parametrize(
    ("kind", "count", "expected"),
    [
        ("sector", 2, [{0}, {1}]),
        ("sector", 6, [{0, 5}, {1}, {2}, {3}, {4}]),
        ("recording", 6, [{0}, {1}, {2}, {3}, {4}, {5}]),
    ],
)
def test_airspaces_are_held_out_whole(kind, count, expected):
    time_s, _ = make_labeled_times(sectors=count)
    airspace, labeled = np.arange(len(time_s)) % count, time_s % 120 == 0
    folds = splits.make_folds(kind, time_s, labeled, sector=airspace, recording=airspace)
    assert [set(airspace[fold.test]) for fold in folds] == expected
    for fold, tested in zip(folds, expected, strict=True):
        assert len(fold.test) == 510 * len(tested) and len(fold.validation)
        other_index = np.concatenate([fold.train, fold.validation, fold.unlabelled])
        assert not tested & set(airspace[other_index])


@pytest.mark.parametrize("kind", ["blocked", "random"])
def test_minutes_of_an_interval_rating_stay_together(kind):
    time_s, labeled = make_labeled_times(24)
    sector = np.arange(len(time_s)) % 2
    # Two-hour ratings, which start an hour later in the second sector.
    first_s = (time_s - HOUR * sector) // (2 * HOUR) * 2 * HOUR + HOUR * sector
    span_s, rating = np.stack([first_s, first_s + 2 * HOUR - 60], axis=1), first_s + sector
    for fold in splits.make_folds(kind, time_s, labeled, sector=sector, span_s=span_s):
        train, validation, test = (set(rating[part]) for part in fold[:3])
        assert train and test and not (train & test or train & validation or validation & test)
        np.testing.assert_array_equal(np.flatnonzero(np.isin(rating, list(test))), fold.test)


def test_training_minutes_that_share_a_rating_with_a_test_minute_are_purged():
    time_s, labeled = make_labeled_times(sectors=1)
    # Two raters' two-hour ratings overlap by an hour, so each label depends on three hours.
    hour_s = time_s // HOUR * HOUR
    span_s = np.stack([hour_s - HOUR, hour_s + 2 * HOUR - 60], axis=1)
    fold = splits.make_folds("random", time_s, labeled, span_s=span_s)[0]
    assert np.abs(hour_s[fold.train, None] - hour_s[fold.test]).min() >= 2 * HOUR


@pytest.mark.parametrize(("hours", "length_s"), [(3, 1080), (30, HOUR), (120, 86400)])
def test_block_length_depends_on_the_time_span(hours, length_s):
    block = splits.assign_blocks(make_labeled_times(hours, sectors=1)[0])
    assert 60 * np.sum(block == 1) == length_s


def test_margin_also_applies_to_unlabelled_minutes():
    time_s, _ = make_labeled_times()
    labeled = time_s % 1200 == 0
    for fold in splits.make_folds("blocked", time_s, labeled):
        assert not labeled[fold.unlabelled].any()
        held_out_hours = np.unique(time_s[np.append(fold.validation, fold.test)] // HOUR)
        for shift_s in (-600, 0, 600):
            assert not np.isin((time_s[fold.unlabelled] + shift_s) // HOUR, held_out_hours).any()


def test_split_by_days_tests_on_the_last_day():
    time_s, labeled = make_labeled_times(67)
    (fold,) = splits.make_folds("days", time_s, labeled)
    assert [set(time_s[part] // 86400) for part in fold[:3]] == [{0}, {1}, {2}]


def test_short_span_raises_input_error_with_the_remedy():
    with pytest.raises(errors.InputError, match="spread over two hours"):
        splits.make_folds("blocked", 60 * np.arange(20), np.ones(20, bool))


@pytest.mark.parametrize(
    "kind, min_accuracy, max_accuracy", [("blocked", 0.17, 0.33), ("random", 0.8, 1)]
)
def test_nearest_minute_lookup_beats_chance_only_under_the_random_split(
    kind, min_accuracy, max_accuracy
):
    time_s, labeled = make_labeled_times(sectors=1)
    level = np.repeat(np.random.default_rng(0).integers(4, size=len(time_s) // 10), 10)
    correct = []
    for fold in splits.make_folds(kind, time_s, labeled):
        nearest = np.abs(time_s[fold.test, None] - time_s[fold.train]).argmin(axis=1)
        correct += list(level[fold.train[nearest]] == level[fold.test])
    assert min_accuracy < np.mean(correct) < max_accuracy
