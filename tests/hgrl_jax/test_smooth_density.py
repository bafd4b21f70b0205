import jax
import numpy as np

import hgrl_jax
from tests.support import oracles

WEIGHTS = [1, 2.4, 2.45, 2.94, 2.45, 1.83, 4, 3, 2.11]
COUNTS = [12, 7, 1, 0]
AIRCRAFT = oracles.make_random_traffic(0, COUNTS, 12, span_nm=25.0)
CHANGES = np.random.default_rng(0).normal(0, [15, 10, 750], (4, 12, 3)).astype(np.float32)
CHANGES[:, 0] = np.nan


def test_smooth_density_tends_to_the_exact_density():
    expected = [
        np.reshape(
            oracles.compute_density_terms(oracles.get_rows(AIRCRAFT, n), CHANGES[n, :count]),
            (-1, 9),
        ).sum(axis=0)
        @ WEIGHTS
        for n, count in enumerate(COUNTS)
    ]
    errors = [
        np.abs(hgrl_jax.compute_smooth_density(AIRCRAFT, CHANGES, t) - np.array(expected)).max()
        for t in (2.0, 0.2, 1e-4)
    ]
    assert errors[0] > errors[1] > errors[2] and errors[2] < 1e-3


def test_gradients_are_finite_and_match_finite_differences():
    def compute_total(states):
        aircraft = hgrl_jax.Aircraft(*states, AIRCRAFT.mask)
        return hgrl_jax.compute_smooth_density(aircraft, CHANGES, 2.0).sum()

    states = np.stack(AIRCRAFT[:-1])
    gradient = jax.jit(jax.grad(compute_total))(states)
    assert np.isfinite(gradient).all() and not gradient[:, ~AIRCRAFT.mask].any()
    for field, step in [(0, 0.05), (3, 1.0)]:  # x_nm and vx_kt
        offset = np.zeros_like(states)
        offset[field, 0, np.abs(gradient[field, 0]).argmax()] = step
        difference = (compute_total(states + offset) - compute_total(states - offset)) / 2
        assert abs(difference) > 1e-3
        np.testing.assert_allclose(np.sum(gradient * offset), difference, rtol=0.05)
