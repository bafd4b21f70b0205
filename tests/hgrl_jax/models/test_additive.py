import dataclasses

import jax
import numpy as np
import pytest
from scipy import stats
from sklearn import linear_model

import hgrl_jax
from hgrl_jax import columns, configs, density, levels, minutes
from hgrl_jax.models import base, graph_classifier
from hgrl_jax.models.additive import additive_model, features, regression
from hgrl_jax.networks import additive, node_targets
from tests.support import snapshot_tables

CONFIG = configs.AdditiveConfig(width=8, steps=1500, members=2, waves=8, weight_decay=1e-4)


def generate_rows():
    """Aircraft in trail, whose climbs show as altitude changes two minutes later."""
    rate_fpm = 1000 * (np.random.default_rng(0).random((64, 13)) < 0.5)
    for minute, count in enumerate(np.repeat([1, 9, 4, 13, 2, 7, 11, 5], 8)):
        for n in range(count):
            state = {"x_nm": 20 * n + minute % 5, "altitude_ft": 35_000, "vx_kt": 450}
            state["vertical_rate_fpm"] = rate_fpm[minute, n]
            state["altitude_change_ft"] = 2 * rate_fpm[minute - 2, n]
            yield {"minute": minute, "flight": str(n)} | state


TABLE = snapshot_tables.from_rows(*generate_rows())
PROXY = density.proxy(TABLE)
LABELED = np.flatnonzero(np.isfinite(PROXY))
CUTS = levels.quantile_cuts(PROXY[LABELED], 4)


def fit(train, config=CONFIG):
    validation = dataclasses.replace(train, index=train.index[:0], value=train.value[:0])
    return additive_model.MODEL.fit(config, train, validation, jax.random.key(0))


@pytest.fixture(scope="module")
def inputs():
    return additive_model.encode(CONFIG, TABLE)


@pytest.fixture(scope="module")
def state(inputs):
    return fit(base.Samples(inputs, LABELED, PROXY[LABELED], CUTS))


def test_node_targets_are_each_flights_state_at_the_horizon():
    far = {"x_nm": 200}
    table = snapshot_tables.from_rows(
        *({"minute": 0, "flight": name} for name in ("turns", "leaves", "lands")),
        {"minute": 2, "flight": "leaves", "inside": False} | far,
        {"minute": 2, "flight": "turns", "track_change_deg": -30},
    )
    actual, nan = node_targets.compute_targets(table), np.nan
    np.testing.assert_allclose(actual[0], [1, 1, *[0] * 7, 2 * np.tanh(-1), 0, 0])
    np.testing.assert_array_equal(actual[1], [0, 0, 0, 0, *[nan] * 5, 0, 0, 0])
    np.testing.assert_array_equal(actual[2], [0, *[nan] * 11])
    assert np.isnan(actual[3:]).all()


def test_saturated_outputs_give_the_weights_of_dynamic_density():
    outputs = np.array([[30, 30, -30, 30, *[-30] * 8], [-30, *[30] * 11]], np.float32)
    actual = node_targets.compute_expected_density(outputs)
    np.testing.assert_allclose(actual, [1 + 2.40 + 2.94, 0], atol=1e-5)


def test_forecast_logits_give_the_expected_share():
    terms = np.array([[0.5, 0.25, 0, 0.5, 0, 0, 0, 0, 0.125], [0] * 9], np.float32)
    outputs = np.pad(node_targets.compute_forecast_logits(terms), ((0, 0), (0, 3)))
    expected = 0.5 + 0.25 * 2.40 + 0.5 * 2.94 + 0.125 * 2.11
    # The pseudo-counts move a few hundredths to the conditions that no sample meets.
    actual = node_targets.compute_expected_density(outputs)
    np.testing.assert_allclose(actual, [expected, 0], atol=0.08)


def test_ordered_logits_equal_differences_of_the_logistic_cdf():
    value, cuts = np.array([-3.0, 4.5, 20.0]), np.array([2.0, 5.0, 9.0])
    cdf = stats.logistic.cdf([-np.inf, *cuts, np.inf], value[:, None], 1.5)
    actual = np.exp(additive.compute_ordered_logits(value, cuts, 1.5))
    np.testing.assert_allclose(actual, np.diff(cdf), atol=1e-6)


def test_linear_readout_undoes_shrinkage():
    value = np.arange(20.0)
    summary = np.stack([value / 2 + 1, value / 2 + 5], axis=1)[..., None]
    readout = regression.fit_linear_readout(summary, value, np.array([4.5, 9.5, 14.5]))
    np.testing.assert_allclose([*readout["weights"][:, 0], readout["intercept"]], [1, 1, -6])


def test_ridge_readout_equals_scikit_learn_rescaled_to_the_rating_deviation():
    summary = np.random.default_rng(0).normal(size=(30, 1, 8))
    summary /= summary.std(axis=0)
    value = np.clip(np.round(2.5 + summary[:, 0, 1] + summary[:, 0, 5] / 2), 1, 4)
    readout = regression.fit_ridge_readout(summary, value, levels.make_rating_cuts(4), summary)
    inputs = summary[:, 0] * np.sqrt([0.2, 1, *[0.2] * 6])
    ridge = linear_model.Ridge(alpha=6).fit(inputs, value).predict(inputs)
    actual = summary[:, 0] @ readout["weights"][0] + readout["intercept"]
    np.testing.assert_allclose(actual, value.mean() + value.std() * stats.zscore(ridge))


def test_the_summary_counts_only_the_aircraft_inside(state):
    rows = TABLE.rows | {"inside": np.arange(TABLE.counts.sum()) % 3 > 0}
    table = dataclasses.replace(TABLE, rows=rows)
    inputs = additive_model.encode(CONFIG, table)
    actual, _ = additive_model._predict_outputs(CONFIG, state, inputs, np.arange(len(table)))
    np.testing.assert_array_equal(actual[:, 0, 0, 1], table.inside().counts)


def test_prediction_in_blocks_equals_prediction_on_the_whole_table(inputs, state, monkeypatch):
    samples = base.Samples(inputs, np.random.default_rng(0).permutation(len(TABLE))[:63])
    expected = additive_model.MODEL.predict_values(CONFIG, state, samples)
    monkeypatch.setattr(additive_model, "_BLOCK_SIZE", 32)
    actual = additive_model.MODEL.predict_values(CONFIG, state, samples)
    np.testing.assert_allclose(actual.value, expected.value, rtol=1e-5)
    np.testing.assert_allclose(actual.shares, expected.shares, rtol=1e-5)


def test_members_learn_a_climb_effect_beyond_the_count(inputs, state):
    steady = LABELED[LABELED % 8 < 6]
    actual, _ = additive_model._predict_outputs(CONFIG, state, inputs, steady)
    climbing = TABLE.sum_by_minute(TABLE.rows["vertical_rate_fpm"] > 0)
    np.testing.assert_allclose(PROXY[steady], (TABLE.counts + 2.94 * climbing)[steady])
    slopes = np.linalg.lstsq(np.c_[TABLE.counts, climbing][steady], actual[:, :, 0, 0])[0]
    # In each member, a climb increases an aircraft's contribution.
    assert np.all(slopes[1] > 1)


def test_the_model_uses_hgrl_with_counting(state):
    assert type(hgrl_jax.HGRL(5, counting=True, waves=4)) is hgrl_jax.HGRL
    network = additive_model.build_network(CONFIG, state)
    assert type(network) is hgrl_jax.HGRL and network.counting


def test_a_member_on_a_graphs_tuple_gives_the_training_paths_logits(inputs, state):
    network = additive_model.build_network(CONFIG, state, max_nodes=20)
    variables = graph_classifier.get_member_variables(state, member=1)
    rng = np.random.default_rng(0)
    table = TABLE.take(np.arange(0, 32, 8))
    order = np.argsort(table.minute_of_row + rng.random(table.counts.sum()))
    shuffled = dataclasses.replace(table, rows={n: v[order] for n, v in table.rows.items()})

    @jax.jit
    def compute_both_logits(padded, batch):
        graph = hgrl_jax.look_ahead_graph(
            minutes.get_aircraft(padded),
            CONFIG.max_degree,
            nodes=features.compute_sender_features(padded),
        )
        edges = features.compute_edge_features(graph.edges, graph.nodes[graph.senders])
        nodes = features.compute_node_features(padded, ["instructions", "forecast"])
        graph = hgrl_jax.look_ahead_graph(
            minutes.get_aircraft(padded), CONFIG.max_degree, nodes=nodes
        )
        actual = network.apply(variables, graph._replace(edges=edges))[:-1]
        return actual, network.apply(variables, batch, method="logits")

    batch = inputs.graphs.take(np.arange(0, 32, 8), 16)
    np.testing.assert_allclose(
        *compute_both_logits(shuffled.pad_columns(20), batch), rtol=1e-3, atol=1e-4
    )


def test_ratings_adapt_networks_that_learnt_the_proxy_on_unrated_minutes(inputs, state):
    rated, unrated = LABELED[::3][:20], np.setdiff1d(LABELED, LABELED[::3][:20])
    # The rating decreases with the aircraft count, unlike the proxy.
    rating = 5 - levels.assign_levels(TABLE.counts, np.array([3, 6, 10]))
    cuts = levels.make_rating_cuts(4)
    adapted = fit(base.Samples(inputs, rated, rating[rated] * 1.0, cuts, unrated, True))
    actual = additive_model.MODEL.probabilities(CONFIG, adapted, base.Samples(inputs, unrated))
    assert np.abs(actual.argmax(axis=1) + 1 - rating[unrated]).mean() < 0.4
    for name, expected in state["variables"]["scaling"].items():
        np.testing.assert_array_equal(adapted["variables"]["scaling"][name], expected)


def mutate_minutes(index):
    """Returns `TABLE` with different traffic in the minutes at `index`."""
    selected = np.isin(TABLE.minute_of_row, index)
    rows = dict(TABLE.rows)
    for name in (*columns.STATE, *columns.CHANGES):
        noise = np.random.default_rng(0).uniform(50, 3000, len(selected))
        rows[name] = (rows[name] + selected * noise).astype(rows[name].dtype)
    rows["inside"] = rows["inside"] & ~(selected & (rows["flight"] == "1"))
    return dataclasses.replace(TABLE, rows=rows)


def test_with_ratings_the_networks_see_no_held_out_minute():
    rated, unrated = np.arange(0, 20, 2), np.arange(1, 20, 2)
    value, cuts = 1.0 + rated % 4, levels.make_rating_cuts(4)

    def fit_table(table):
        inputs = additive_model.encode(CONFIG, table)
        return fit(base.Samples(inputs, rated, value, cuts, unrated, True))

    expected = fit_table(TABLE)
    # Minutes 20 and 21 supply the proxy labels of training minutes 18 and 19.
    actual = fit_table(mutate_minutes(np.arange(22, len(TABLE))))
    jax.tree.map(np.testing.assert_array_equal, actual, expected)

    # Positive control: corrupting one unrated training minute changes the weights.
    control = fit_table(mutate_minutes([9]))
    weights = (state["variables"]["params"] for state in (control, expected))
    assert not jax.tree.all(jax.tree.map(np.array_equal, *weights))


def test_inspected_pools_name_the_table_rows_with_the_highest_scores(state):
    minute = TABLE.take(np.array([24]))
    # Row 0 is far outside the sector, so it is not a node.
    is_first = np.arange(13) == 0
    outside = {"inside": False, "boundary_nm": -50, "entry_s": np.nan}
    rows = {name: np.where(is_first, v, minute.rows[name]) for name, v in outside.items()}
    minute = dataclasses.replace(minute, rows=minute.rows | rows)
    (pool,) = additive_model.MODEL.inspect_pools(CONFIG, state, minute)
    np.testing.assert_array_equal(pool.rows, np.arange(1, 13))
    np.testing.assert_allclose(pool.scores[pool.kept - 1], np.sort(pool.scores)[:5:-1], atol=1e-3)
    np.testing.assert_allclose(pool.structure.sum(axis=1), np.ones(6), atol=1e-5)
