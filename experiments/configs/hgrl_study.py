"""The HGRL paper's comparison, on nine simulated days of each kind of sector.

`:quick` is a smoke run. `:full` allows the paper's 1,000 epochs. `:parameters` varies
the depth, width and pooling ratio of `hgrl_paper` on one sector, as in its Fig. 10.
"""

import ml_collections

from experiments.configs import base

MAX_EPOCHS = 100


def get_config(variant: str = "") -> ml_collections.ConfigDict:
    """Returns the config for `variant`; `--config.simulation.kind` selects one sector."""
    base.check_variant(variant, "quick", "full", "parameters")
    config = base.get_config()
    config.simulation.days = 9
    config.data.minute_means = True
    config.split = "days"
    # Like the paper's models, `hgrl` reads only the snapshots, so it needs the longer training.
    config.hgrl.update(forecast=False, steps=500, members=4)
    if variant != "full":
        base.set_graph_models(config, max_epochs=MAX_EPOCHS)
    if variant == "parameters":
        config.study = "hgrl_study_parameters"
        config.simulation.kind = "approach"
        config.models = "hgrl_paper"
        config.vary = {
            "num_layers": (1, 2, 3, 4, 5),
            "width": (16, 32, 64, 128, 256),
            "pool_ratio": (0.5, 0.6, 0.7, 0.8, 0.9),
        }
        return config
    config.study = "hgrl_study"
    config.models = (
        "hgrl,hgrl_paper,hgrl_nci,bpnn,svm,gcn,gat,graphsage,gin,diffpool,asap,mincut,"
        "count,dead_reckoning"
    )
    # Every model is also trained under this split, unless it is empty.
    config.second_split = "random"
    if variant == "quick":
        config.quick = True
        config.simulation.kind = "approach"
        config.simulation.days = 3
        overrides = {"num_layers": 2, "width": 32, "batch_size": 64, "max_epochs": 20}
        base.set_graph_models(config, **overrides)
        config.hgrl.update(steps=100, members=1)
    return config
