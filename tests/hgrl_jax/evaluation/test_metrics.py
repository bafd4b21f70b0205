import numpy as np
import pytest
from sklearn import metrics as oracle

from hgrl_jax.evaluation import calibration, metrics

RNG = np.random.default_rng(0)
TRUTH = RNG.integers(1, 5, 300)
LEVEL = np.clip(TRUTH + RNG.integers(-1, 3, 300), 1, 4)
BLOCK = np.arange(300) // 30


def test_scores_match_scikit_learn():
    prediction = calibration.Prediction(np.eye(4)[LEVEL - 1], LEVEL, LEVEL - 1, LEVEL)
    actual = metrics.summarize_scores(TRUTH, prediction, BLOCK)
    precision, recall, f1, _ = oracle.precision_recall_fscore_support(TRUTH, LEVEL, average="macro")
    expected = {
        "accuracy": oracle.accuracy_score(TRUTH, LEVEL),
        "mae": oracle.mean_absolute_error(TRUTH, LEVEL),
        "macro_precision": precision,
        "macro_recall": recall,
        "macro_f1": f1,
        "macro_f1_paper": 2 * precision * recall / (precision + recall),
        "kappa": oracle.cohen_kappa_score(TRUTH, LEVEL, weights="quadratic"),
        "coverage": np.isin(LEVEL - TRUTH, [0, 1]).mean(),
        "mean_width": 2,
        "commonest_share": max(np.mean(level == TRUTH) for level in range(1, 5)),
        "blocks": 10,
    }
    assert {name: actual[name] for name in expected} == pytest.approx(expected)
    assert actual["confusion"] == oracle.confusion_matrix(TRUTH, LEVEL).tolist()


def test_interval_of_equal_blocks_is_the_t_interval_of_their_means():
    errors = BLOCK % 2
    actual = metrics.compute_paired_difference(errors, 0 * errors, BLOCK)["interval"]
    # Ten means of 0 or 1 have a standard error of 1/6, and t(0.975, 9) is 2.262.
    assert actual == pytest.approx([0.5 - 2.262 / 6, 0.5 + 2.262 / 6], abs=1e-3)


@pytest.mark.parametrize("block_count", [3, 5, 17])
@pytest.mark.parametrize(("alpha", "beta"), [(6, 14), (1, 19)], ids=["common", "rare"])
def test_intervals_cover_the_true_score_in_95_percent_of_simulations(block_count, alpha, beta):
    rng, error_rate, is_covered = np.random.default_rng(0), alpha / (alpha + beta), []
    for _ in range(500):
        block = np.repeat(np.arange(block_count), rng.integers(30, 121, block_count))
        # Each block has its own error rate, so errors are correlated within it.
        errors, others = rng.binomial(1, rng.beta(alpha, beta, (2, block_count))[:, block])
        truth = rng.integers(1, 4, len(block))
        intervals = metrics.compute_intervals(
            metrics.compute_confusion(truth, truth + errors, 4, block)
        )
        intervals["paired"] = metrics.compute_paired_difference(errors, others, block)["interval"]
        expected = {"accuracy": 1 - error_rate, "mae": error_rate, "paired": 0}
        is_covered.append([intervals[n][0] <= v <= intervals[n][1] for n, v in expected.items()])
    # The standard error of 500 simulations is 1%.
    coverage = np.mean(is_covered, axis=0)
    assert coverage.min() > 0.925 and coverage[-1] < 0.985


def test_no_errors_and_one_block_do_not_give_an_empty_interval():
    perfect = metrics.compute_intervals(metrics.compute_confusion(TRUTH, TRUTH, 4, BLOCK))
    assert perfect["accuracy"] == pytest.approx([300 / (300 + 1.96**2), 1], abs=1e-4)
    single = metrics.compute_intervals(metrics.compute_confusion(TRUTH, LEVEL, 4, 0 * BLOCK))
    assert (single["accuracy"], single["mae"]) == ([0, 1], [0, 3])


def test_a_difference_is_paired():
    actual = metrics.compute_paired_difference(BLOCK + 1, BLOCK, BLOCK)
    assert actual == {"mean": 1, "interval": [1, 1]}
