"""The default value of every config key."""

import dataclasses

import ml_collections

from data_tools import config as data_config
from data_tools.simulator import settings as simulator_settings
from hgrl_jax import errors, models

QUICK_GRAPH_SETTINGS = {"max_epochs": 10, "num_layers": 2, "width": 32}


def get_config() -> ml_collections.ConfigDict:
    """Returns a comparison of the default models, with no traffic source set."""
    config = ml_collections.ConfigDict()
    # The module of `experiments.studies` to run.
    config.study = "comparison"
    config.data = dataclasses.asdict(data_config.DataConfig())
    # If `kind` is set, the simulator generates the tracks, sectors and instructions.
    config.simulation = dataclasses.asdict(simulator_settings.Simulation())
    config.simulation.kind = ""
    # Comma-separated sample names or snapshot tables, which replace `data.tracks` and `sectors`.
    config.recordings = ""
    # Marks every output as that of a smoke run.
    config.quick = False
    # Comma-separated names or import paths. The first is refitted on all labels and saved.
    config.models = "hgrl,count,dead_reckoning,pretrained"
    config.seed = 0
    # Ratings define their own level count. `data.num_levels` overrides both.
    config.proxy_levels = 4
    # One of `hgrl_jax.evaluation.splits.KINDS`.
    config.split = "blocked"
    for name in models.CATALOGUE:
        config[name] = dataclasses.asdict(models.default_config(name))
    return config


def check_variant(variant: str, *choices: str) -> None:
    """Raises `InputError` unless `variant` is empty or in `choices`."""
    if variant and variant not in choices:
        raise errors.InputError(f"Unknown variant {variant!r}; use {', '.join(choices)} or none.")


def set_graph_models(config: ml_collections.ConfigDict, **settings: object) -> None:
    """Applies `settings` to every graph model in `config`."""
    for name in models.GRAPH_MODELS:
        config[name].update(settings)


def get_comparison_config(variant: str) -> ml_collections.ConfigDict:
    """Returns the settings for `variant` that `swiss`, `paris`, `usa` and `simulated` share."""
    check_variant(variant, "quick", "full", "ablation", "few_ratings")
    config = get_config()
    if variant != "full":
        # The paper allows 1,000 epochs, which would take over five minutes.
        config.hgrl_paper.max_epochs = config.hgrl_nci.max_epochs = 300
    if variant == "quick":
        config.quick = True
        set_graph_models(config, **QUICK_GRAPH_SETTINGS)
        config.hgrl.update(steps=100)
    elif variant == "full":
        config.models += ",hgrl_paper,gfss_svm,gfss_nn"
    elif variant:
        _configure_hgrl_variants(config, variant)
    return config


def _configure_hgrl_variants(config: ml_collections.ConfigDict, study: str) -> None:
    config.study = study
    config.seeds = 3
    # Scores are also reported before and from this UTC hour; 0 disables this.
    config.divide_hour = 0
    if study == "few_ratings":
        config.models += ",gfss_svm"
        config.ratings = 60
    else:
        config.models += ",hgrl_paper"
        # Settings of `hgrl` that are changed, one at a time.
        config.changes = (
            "forecast=False,without=inbound,without=boundary,without=history,without=terms,"
            "without=shares,max_degree=0,waves=0,num_layers=1,members=1"
        )
