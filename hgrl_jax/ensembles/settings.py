"""Settings of the factor models. Imports no JAX.

A model combines a factor selection method with a member kind, and inherits the fields
of both. Defaults come from the small-sample paper wherever it specifies one.
"""

import dataclasses
from typing import ClassVar

from hgrl_jax import configs, errors

SCALINGS = ("minmax", "zscore")


@dataclasses.dataclass(frozen=True)
class Scaled:
    """Base class of the settings. Its class variables declare the kind of model.

    Attributes:
        selection: `all`, `random`, `guided`, `pca` or `genetic` factor selection.
        member_kind: `svm` or `network`; empty in a class that only selects factors.
        is_subspace: whether each member is trained on a separately sampled subset.
        is_tunable: whether `tune` is a field.
        is_boosted: whether the members are trained by AdaBoost.
        uses_validation: whether validation samples select the final weights.
        scaling: `minmax` to [0, 1], or `zscore`, over the training samples.
    """

    selection: ClassVar[str] = "all"
    member_kind: ClassVar[str] = ""
    is_subspace: ClassVar[bool] = False
    is_tunable: ClassVar[bool] = False
    is_boosted: ClassVar[bool] = False
    uses_validation: ClassVar[bool] = False
    # Fields in some subclasses. Not annotated: under multiple inheritance, a `ClassVar`
    # inherited from one base would remove the field of the other.
    tune = False
    unlabelled = 0

    scaling: str = "minmax"

    def __post_init__(self) -> None:
        if self.scaling not in SCALINGS:
            raise errors.InputError(f"scaling={self.scaling!r} must be minmax or zscore.")


@dataclasses.dataclass(frozen=True)
class Tunable(Scaled):
    """A model whose settings can be tuned on its training samples.

    Attributes:
        tune: whether cross-validation selects those of `bandwidth`, `cost`, `alpha`,
            `beta` and `subset_size` that the model has.
    """

    is_tunable = True

    tune: bool = False


@dataclasses.dataclass(frozen=True)
class Random(Tunable):
    """Random subspaces.

    Attributes:
        members: `T`, the number of base classifiers.
        subset_size: `k`, the number of factors per member, capped at the factor count.
    """

    selection = "random"
    is_subspace = True

    members: int = 10
    subset_size: int = 9

    def __post_init__(self) -> None:
        super().__post_init__()
        configs.check_range(self, "members", 1, 1000)
        configs.check_range(self, "subset_size", 1)


@dataclasses.dataclass(frozen=True)
class Guided(Random):
    """Subspaces whose sampling penalises noisy and redundant factors.

    Attributes:
        alpha: the strength of the guidance by signal-to-noise ratio.
        beta: the strength of the guidance by independence.
        tau: the fraction of the samples in the window of each local regression.
        least_window: the minimum number of samples in that window.
        theta_ln: the g2 threshold between low and normal independence.
        theta_nh: the g2 threshold between normal and high independence.
        unlabelled: the maximum number of unlabelled samples used for scaling and g2.
    """

    selection = "guided"

    alpha: float = 1.0
    beta: float = 1.0
    tau: float = 0.1
    least_window: int = 10
    theta_ln: float = 0.4
    theta_nh: float = 0.75
    unlabelled: int = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        configs.check_range(self, "alpha", 0, 100)
        configs.check_range(self, "beta", 0, 100)
        configs.check_range(self, "tau", 1e-6, 1)
        configs.check_range(self, "least_window", 1)
        configs.check_range(self, "theta_ln", 0, 1)
        configs.check_range(self, "theta_nh", self.theta_ln, 1)
        configs.check_range(self, "unlabelled", 0)


@dataclasses.dataclass(frozen=True)
class Svm(Tunable):
    """Gaussian-kernel SVMs in a decision DAG. Used alone, it is the model `svm`.

    Attributes:
        cost: `C`, the penalty on margin violations.
        bandwidth: the kernel is `exp(-|x - y|^2 / (2 bandwidth^2))`.
    """

    member_kind = "svm"

    cost: float = 1.0
    bandwidth: float = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        configs.check_range(self, "cost", 1e-3, 1e3)
        configs.check_range(self, "bandwidth", 0.05, 1e3)


@dataclasses.dataclass(frozen=True)
class Network(Scaled):
    """A network of one hidden layer.

    Attributes:
        hidden_units: the size of that layer.
        max_iterations: the maximum number of full-batch Rprop steps.
        mse_limit: training stops at this mean squared error, specified for three
            equally frequent levels and otherwise scaled by the target variance.
    """

    member_kind = "network"

    hidden_units: int = 15
    max_iterations: int = 500
    mse_limit: float = 0.15

    def __post_init__(self) -> None:
        super().__post_init__()
        configs.check_range(self, "hidden_units", 1, 4096)
        configs.check_range(self, "max_iterations", 1, 1_000_000)
        configs.check_range(self, "mse_limit", 0, 0.2)


@dataclasses.dataclass(frozen=True)
class GuidedSvm(Svm, Guided):
    """`gfss_svm`."""


@dataclasses.dataclass(frozen=True)
class GuidedNetwork(Network, Guided):
    """`gfss_nn`."""


@dataclasses.dataclass(frozen=True)
class RandomSvm(Svm, Random):
    """`rs_svm`."""


@dataclasses.dataclass(frozen=True)
class RandomNetwork(Network, Random):
    """`rs_nn`."""


@dataclasses.dataclass(frozen=True)
class ValidatedNetwork(Network):
    """`bpnn`: one network on every factor, with the weights of minimum validation loss.

    Without validation samples, it holds out the last fifth of each level.
    """

    uses_validation = True

    mse_limit: float = 0.0


@dataclasses.dataclass(frozen=True)
class PrincipalNetwork(Network):
    """`bpnn_pca`: one network, on a factor from each of `subset_size` components."""

    selection = "pca"

    subset_size: int = 6

    def __post_init__(self) -> None:
        super().__post_init__()
        configs.check_range(self, "subset_size", 1)


@dataclasses.dataclass(frozen=True)
class Atcem(Network):
    """`atcem`: boosted networks on the factors that a genetic algorithm selects.

    Attributes:
        members: the maximum number of boosting rounds.
        subset_size: the number of factors selected.
        population: the number of subsets per generation.
        generations: the number of generations.
    """

    selection = "genetic"
    is_boosted = True

    members: int = 10
    subset_size: int = 7
    population: int = 30
    generations: int = 30

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("members", "subset_size", "population", "generations"):
            configs.check_range(self, name, 1, 1000)
