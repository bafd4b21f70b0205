import numpy as np

from hgrl_jax import configs, levels
from hgrl_jax.models import base, pretrained


def test_thirty_noisy_ratings_suffice_despite_irrelevant_features():
    generator = np.random.default_rng(0)
    inputs = generator.uniform(0, 40, (500, 19))
    workload = 0.5 + inputs[:, 0] / 10
    ratings = np.clip(np.round(workload + generator.normal(0, 0.3, 500)), 1, 4)
    cuts, config = levels.make_rating_cuts(4), configs.EmptyConfig()
    train = base.Samples(inputs, np.arange(30), ratings[:30], cuts, rated=True)
    state = pretrained.MODEL.fit(config, train, train, None)
    regression = pretrained.MODEL.predict_values(
        config, state, base.Samples(inputs, np.arange(500))
    )
    design = np.column_stack([np.ones(500), inputs])
    unpenalized = design @ np.linalg.lstsq(design[:30], ratings[:30])[0]
    error = np.abs(regression.value - workload).mean()
    assert error < min(0.2, 0.6 * np.abs(unpenalized - workload).mean())
