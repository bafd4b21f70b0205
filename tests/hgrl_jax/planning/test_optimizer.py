"""Compares the decision diagram and the optimiser with exhaustive enumeration."""

import itertools
import time

import numpy as np
import pytest

from hgrl_jax import errors
from hgrl_jax.planning import candidates, configurations, optimizer
from hgrl_jax.planning.objectives import Objective

CHAIN = np.eye(4, k=1) + np.eye(4, k=-1)
DIAGRAM = candidates.build_default_diagram(CHAIN)[0]
PERIOD_MINUTES = np.array([3, 5, 5, 5, 5, 2])


def enumerate_configurations(groups):
    return [
        indices
        for size in range(1, groups.shape[1] + 1)
        for indices in itertools.combinations(range(len(groups)), size)
        if (groups[list(indices)].sum(axis=0) == 1).all()
    ]


def score_sequences(sequences, options, overload_minutes, objective):
    """Returns a comparable cost of each `[P]` sequence of `options`; infinite if it is invalid."""
    weights = 2 * DIAGRAM.groups.sum(axis=1) - 1
    sizes = np.array([len(option) for option in options])
    overloads = np.array([(overload_minutes * weights)[:, list(o)].sum(axis=1) for o in options])
    changes = np.diff(sequences) != 0
    is_valid = (sizes[sequences] <= (objective.max_positions or 4)).all(axis=1)
    elapsed = np.zeros(len(sequences))
    for minutes, is_end in zip(PERIOD_MINUTES, [*changes.T, True], strict=True):
        elapsed += minutes
        is_valid &= np.logical_not(is_end) | (elapsed >= objective.min_duration_min)
        elapsed *= np.logical_not(is_end)
    costs = sizes[sequences] @ PERIOD_MINUTES + objective.reconfiguration_cost * changes.sum(axis=1)
    costs += (objective.overload_cost or 10**9) * overloads[sequences, np.arange(6)].sum(axis=1)
    return np.where(is_valid, costs, np.inf)


@pytest.mark.parametrize("max_positions", [0, 2])
@pytest.mark.parametrize("seed", range(12))
def test_the_scheme_costs_as_little_as_the_best_of_all_sequences(seed, max_positions):
    random = np.random.default_rng(seed)
    choices = [0, 5, 7, 10], [0, 3, 12], [0, 0, 1]
    objective = Objective(max_positions, *map(random.choice, choices))
    load = random.uniform(0, 1, (6, 4)) * random.uniform(0, 1.2, (6, 1)) @ DIAGRAM.groups.T
    overload_minutes = (load > 1) * random.integers(1, 3, load.shape)
    options = enumerate_configurations(DIAGRAM.groups)
    sequences = np.indices((len(options),) * 6).reshape(6, -1).T
    segments = optimizer.optimize_scheme(DIAGRAM, overload_minutes, PERIOD_MINUTES, objective, load)
    actual = [options.index(groups) for start, end, groups in segments for _ in range(start, end)]
    costs = score_sequences(np.vstack([actual, sequences]), options, overload_minutes, objective)
    assert costs[0] == costs[1:].min() < np.inf


@pytest.mark.parametrize("seed", range(6))
def test_pruning_keeps_the_optimum_of_a_long_scheme(seed):
    random = np.random.default_rng(seed)
    demand = 0.35 + 0.3 * np.sin(np.arange(80) / 6)[:, None]
    overload_minutes = (random.uniform(0, 2, (80, 4)) * demand @ DIAGRAM.groups.T > 1) * 1
    costs = 5 + 4 * overload_minutes * (2 * DIAGRAM.groups.sum(axis=1) - 1)
    options = enumerate_configurations(DIAGRAM.groups)
    option_costs = np.array([costs[:, list(option)].sum(axis=1) for option in options])
    best = [0, *[np.inf] * 5]
    for end in range(6, 81):
        segment_costs = (option_costs[:, start:end].sum(axis=1).min() for start in range(end - 5))
        best.append(min(cost + 1 + best[start] for start, cost in enumerate(segment_costs)))
    objective = Objective(0, 30, 1, 4)
    segments = optimizer.optimize_scheme(DIAGRAM, overload_minutes, np.full(80, 5), objective)
    actual = sum(1 + costs[start:end, list(groups)].sum() for start, end, groups in segments)
    assert actual == best[-1]


def test_sectors_that_are_overloaded_anyway_are_not_merged():
    (segment,) = optimizer.optimize_scheme(DIAGRAM, np.ones((6, 10)), PERIOD_MINUTES, Objective())
    assert len(segment.groups) == 4


def test_ties_keep_the_open_groups_and_then_balance_the_load():
    groups = DIAGRAM.groups
    overload_minutes, load = groups.all(axis=1) * 1, groups.sum(axis=1) / 4
    balanced = optimizer.select_configuration(DIAGRAM, overload_minutes, 20, Objective(), (), load)
    assert groups[list(balanced)].sum(axis=1).tolist() == [2, 2]
    all_split = tuple(np.flatnonzero(groups.sum(axis=1) == 1))
    for cost, expected_sizes in [(39, [1, 3]), (40, [1, 1, 1, 1])]:  # Merging saves 2 x 20.
        objective = Objective(reconfiguration_cost=cost)
        revised = optimizer.select_configuration(
            DIAGRAM, overload_minutes, 20, objective, all_split, load
        )
        assert sorted(groups[list(revised)].sum(axis=1)) == expected_sizes


@pytest.mark.parametrize(
    ("contact", "group_count", "configuration_count"),
    [(CHAIN, 10, 2**3), (np.ones((8, 8)), 255, 4140), (np.zeros((3, 3)), 3, 1), ([[0]], 1, 1)],
    ids=["chain", "Bell number", "isolated", "single"],
)
def test_the_default_diagram_has_every_connected_partition(
    contact, group_count, configuration_count
):
    diagram, area_size = candidates.build_default_diagram(np.array(contact))
    assert (len(diagram.groups), diagram.configuration_count) == (group_count, configuration_count)
    assert area_size == len(contact)


def test_listed_groups_give_the_enumerated_configurations():
    groups = np.random.default_rng(0).random((9, 6)) < 0.4
    diagram = configurations.build_diagram(groups[groups.any(axis=1)])
    expected = enumerate_configurations(diagram.groups)
    assert diagram.configuration_count == len(expected) > 5
    assert diagram.min_positions == min(map(len, expected))


def test_a_large_airspace_is_cut_into_areas_and_can_still_merge_completely():
    cells = np.indices((10, 10)).reshape(2, -1)
    contact = np.abs(cells[:, None] - cells[:, :, None]).sum(axis=0) == 1
    diagram, area_size = candidates.build_default_diagram(contact * 1.0)
    assert 1 < area_size < 100
    overload_minutes = (diagram.groups.sum(axis=1) > 25) * 1
    groups = optimizer.select_configuration(diagram, overload_minutes, 20, Objective(), ())
    assert (diagram.groups[list(groups)].sum(axis=0) == 1).all()
    assert diagram.min_positions == 1
    assert 4 <= len(groups) <= 8


def test_too_many_configurations_are_refused_quickly():
    pairs = np.eye(40, dtype=bool)[list(itertools.combinations(range(40), 2))].any(axis=1)
    start_s = time.process_time()
    with pytest.raises(errors.InputError, match="limit of 1,000,000 edges"):
        configurations.build_diagram(pairs)
    assert time.process_time() - start_s < 5


def test_an_infeasible_position_limit_is_refused():
    diagram = configurations.build_diagram(np.array([[True, True, False, False]]))
    with pytest.raises(errors.InputError, match="at least 3 positions"):
        optimizer.optimize_scheme(diagram, np.zeros((1, 5)), np.array([5]), Objective(2))
