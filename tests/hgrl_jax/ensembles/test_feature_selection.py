import collections
import functools
import itertools

import jax
import numpy as np
import pytest
from scipy import stats

from hgrl_jax.ensembles import feature_selection

SAMPLE_COUNT = 20_000
SNR = np.float32([2, 1, 0.5, 1.5])
G2 = np.float32([[0, 0.1, 0.5, 0.9], [1, 0, 0.2, 0.6], [0.5, 0.9, 0, 0.1], [1, 1, 0, 0]])
LEVELS = np.array([[1, 1, 2, 3], [3, 1, 1, 2], [2, 3, 1, 1], [3, 3, 1, 1]])
sample_subsets = jax.jit(
    functools.partial(
        feature_selection.sample_guided_subsets,
        members=SAMPLE_COUNT,
        size=3,
        theta_ln=0.4,
        theta_nh=0.75,
    )
)


def compute_probability(sequence, alpha, beta):
    """Returns the probability of `sequence` by a direct implementation of Table 1."""
    probability = 1.0
    for step, factor in enumerate(sequence):
        previous = list(sequence[:step])
        weight = np.float64(SNR) ** alpha * (LEVELS[previous].mean(0) if step else 1) ** beta
        weight[previous] = 0
        probability *= weight[factor] / weight.sum()
    return probability


@pytest.mark.parametrize(("alpha", "beta"), [(0, 0), (1, 1), (2, 0), (0, 2)])
def test_subset_frequencies_match_the_pseudocode(alpha, beta):
    subsets = sample_subsets(SNR, G2, jax.random.key(0), alpha=1.0 * alpha, beta=1.0 * beta)
    counts = collections.Counter(map(tuple, subsets.tolist()))
    sequences = list(itertools.permutations(range(4), 3))
    assert set(counts) <= set(sequences)
    expected = [SAMPLE_COUNT * compute_probability(sequence, alpha, beta) for sequence in sequences]
    assert stats.chisquare([counts[s] for s in sequences], expected).pvalue > 1e-3


def test_a_factor_without_signal_is_sampled_only_when_no_other_remains():
    snr = np.float32([0, 1, 0, 1])
    subsets = np.asarray(sample_subsets(snr, G2, jax.random.key(0), alpha=1.0, beta=1.0))
    assert set(subsets[:, :2].flat) == {1, 3}
    np.testing.assert_allclose(np.mean(subsets[:, 2] == 0), 0.5, atol=0.02)
    unguided = sample_subsets(snr, G2, jax.random.key(0), alpha=0.0, beta=0.0)
    np.testing.assert_allclose(np.mean(unguided[:, 0] == 0), 0.25, atol=0.02)
