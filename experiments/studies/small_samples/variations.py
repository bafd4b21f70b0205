"""The settings of `gfss_svm` that the parameter studies and the proposals try."""

import dataclasses
import itertools
from collections.abc import Sequence
from typing import Any

from experiments.runner import cross_validation
from experiments.studies.small_samples import trials
from hgrl_jax.ensembles import settings

MODEL = "gfss_svm"
_TENTHS = [n / 10 for n in range(1, 10)]

# For each study, the config overrides at each of its points (sections 4.2 and 5).
STUDIES: dict[str, list[dict[str, Any]]] = {
    "tau": [{"tau": n / 20} for n in range(1, 11)],
    "thresholds": [
        {"theta_ln": low, "theta_nh": high} for low, high in itertools.combinations(_TENTHS, 2)
    ],
    "k": [{"subset_size": k} for k in range(3, 18)],
    "guidance": [{"alpha": float(n), "beta": float(n)} for n in range(6)],
    "balance": [{"alpha": n / 5, "beta": (10 - n) / 5} for n in range(0, 11, 2)],
    "proposals": [
        {"tune": tune, "unlabelled": unlabelled}
        for tune in (False, True)
        for unlabelled in (0, 400)
    ],
}


def select_studies(parts: Sequence[str]) -> list[str]:
    """Returns the studies that the protocol's `parts` include."""
    selected = {*parts, "balance"} if "guidance" in parts else set(parts)
    return [study for study in STUDIES if study in selected]


def run_study(
    runner: trials.TrialRunner, config: settings.GuidedSvm, study: str, sizes: Sequence[int]
) -> trials.Criteria:
    """Returns `[points, sizes, R]` criteria for `config` at each point of `study`."""
    cross_validation.log_progress(f"{study}: {len(STUDIES[study])} settings of {MODEL}")
    configs = (dataclasses.replace(config, **overrides) for overrides in STUDIES[study])
    return trials.stack_criteria(
        [runner.compute_curve(MODEL, variant, sizes) for variant in configs]
    )


def format_label(overrides: dict[str, Any]) -> str:
    """Formats the `overrides` of a point."""
    return ", ".join(f"{name} {value}" for name, value in overrides.items())
