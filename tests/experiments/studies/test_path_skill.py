import pytest

from experiments.studies import path_skill
from hgrl_jax.forecasting import weights
from tests.support import flights


def test_tables_count_a_real_loss_of_separation_that_the_samples_avoid():
    # The two fly straight and meet head-on 5 minutes after minute 0.
    aircraft = (-37.5, 0, 35_000, 90), (37.5, 0, 35_000, 270)
    states = flights.make_states(*aircraft, minutes=range(-8, 16))
    minute = states["time"].iloc[8]
    states["time"] += minute.ceil("33min") - minute
    mask = states["time"] == minute.ceil("33min")
    tables = path_skill.score_paths(weights.load_weights(), states, mask)
    assert tables["path_errors"]["horizon_min"].tolist() == [2, 5, 15]
    assert tables["path_errors"]["baseline_error_nm"].max() < 0.05
    assert tables["conflicts"]["count"].tolist() == [2] * 4
    assert tables["conflicts"]["level_change"].tolist() == [0] * 4
    losses = tables["losses_of_separation"].set_index("horizon_min")
    assert losses["real"].tolist() == [0, 1, 0, 0, 0]
    assert losses.loc[5, "sampled"] < 0.1 < 0.3 < losses.loc[5, "independent"]
    assert tables["speeds"]["percent"].tolist() == pytest.approx([100] * 3, abs=1)
