"""The small-sample paper's experiments, by default its Group A on the `swiss` day.

Variants may be joined by commas, as in `:simulated,full`. `simulated` takes six
simulated sectors of 960 minutes, and `quick` is a smoke run. Each name in `PARTS` runs
that part, and `full` runs them all. `--config.table=FILE` takes your own table of
factors and levels.
"""

import dataclasses

import ml_collections

from experiments.configs import base
from hgrl_jax import configs, errors

PARAMETER_STUDIES = ("tau", "thresholds", "k", "guidance")
PARTS = ("curves", *PARAMETER_STUDIES, "proposals", "appendix")


@dataclasses.dataclass(frozen=True)
class Protocol:
    """The parts to run, with their sample sizes and run counts.

    Attributes:
        parts: a comma-separated subset of `PARTS`.
        sizes: training sizes of the learning curves.
        runs: random draws for each of `sizes`.
        test_size: test samples in each run.
        parameter_sizes: training sizes of the parameter studies and proposals.
        parameter_runs: random draws for each of `parameter_sizes`.
    """

    parts: str = "curves,appendix"
    sizes: tuple[int, ...] = (18, *range(30, 541, 30))
    runs: int = 60
    test_size: int = 1080
    parameter_sizes: tuple[int, ...] = (90, 270, 540)
    parameter_runs: int = 20

    def __post_init__(self) -> None:
        if not set(self.parts.split(",")) <= set(PARTS):
            raise errors.InputError(f"parts={self.parts!r} must be among {','.join(PARTS)}.")
        for name in ("sizes", "parameter_sizes"):
            sizes = getattr(self, name)
            if not sizes or not all(isinstance(n, int) and n > 0 for n in sizes):
                raise errors.InputError(f"{name}={sizes} must list one or more positive integers.")
        configs.check_range(self, "runs", 2, 1000)
        configs.check_range(self, "parameter_runs", 2, 1000)
        configs.check_range(self, "test_size", 1)


def get_config(variant: str = "") -> ml_collections.ConfigDict:
    """Returns the config for `variant`; `swiss` is fetched and cached on first use."""
    variants = variant.split(",")
    for name in variants:
        base.check_variant(name, "quick", "simulated", "full", *PARTS)
    config = base.get_config()
    config.study = "small_samples"
    config.models = "gfss_svm,gfss_nn,rs_svm,rs_nn,bpnn_pca,atcem,count,dead_reckoning"
    config.proxy_levels = 3
    # The paper's split. `blocked` tests on hours that are excluded from training.
    config.split = "random"
    # A table that replaces the tracks, and its factor columns (by default all numeric ones).
    config.table = config.factors = ""
    config.protocol = dataclasses.asdict(Protocol())
    if parts := [part for part in PARTS if {part, "full"} & set(variants)]:
        config.protocol.parts = ",".join(parts)
    if "simulated" in variants:
        config.simulation.update(kind="enroute", days=1, hours=16, sectors=6)
    else:
        config.data.tracks = config.data.sectors = "swiss"
    if "quick" in variants:
        config.quick = True
        config.protocol.update(sizes=(18, 30, 60, 90), parameter_sizes=(90,))
        config.protocol.update(runs=3, parameter_runs=3)
    return config
