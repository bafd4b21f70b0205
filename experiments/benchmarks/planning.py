"""Benchmarks of planning a day of 14 elementary sectors."""

import functools
import subprocess
import sys
import tempfile
from collections.abc import Callable

import numpy as np

from data_tools import config, samples
from data_tools.receipt import Receipt
from experiments.benchmarks import timing
from experiments.load import airspace, settings
from hgrl_jax.planning import objectives, optimizer

# The two halves of the Swiss sample, in seven layers each.
_LEVELS = (300, 325, 345, 355, 365, 375, 385, 660)
_SECTORS = ";".join(
    f"{name}{index}=box:{west},46.05,{west + 1.9:.1f},47.65,FL{floor},FL{_LEVELS[index]}"
    for name, west in (("west", 6.3), ("east", 8.2))
    for index, floor in enumerate(_LEVELS[:-1], 1)
)


def time_plan_command() -> timing.Result:
    """Times the entire process on the Swiss day, from tracks to the scheme and its page."""
    samples.fetch_tracks("swiss")
    with tempfile.TemporaryDirectory() as directory:
        command = [sys.executable, "-m", "experiments.plan", "--tracks=swiss"]
        command += [
            f"--sectors={_SECTORS}",
            f"--out={directory}/a.csv",
            f"--report={directory}/a.html",
        ]
        return timing.compare_timings(functools.partial(subprocess.check_output, command), {})


def time_optimizer() -> timing.Result:
    """Times the optimiser alone, on random loads in 288 periods."""
    diagram = airspace.read_airspace(
        config.DataConfig(sectors=_SECTORS), settings.PlanSettings(), Receipt()
    ).diagram
    demand = 1 + np.sin(np.linspace(0, 2 * np.pi, 288))[:, None]
    load = demand * np.random.default_rng(0).gamma(4, 0.05, (288, 14)) @ diagram.groups.T
    arguments = diagram, load >= 1, np.full(288, 5), objectives.Objective(), load
    return timing.compare_timings(functools.partial(optimizer.optimize_scheme, *arguments), {})


CASES: dict[str, Callable[[], timing.Result]] = {
    "plan_command": time_plan_command,
    "plan_optimizer": time_optimizer,
}
