"""Whole commands, each in a new process with its own run directory and compilation cache."""

import functools
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable

from experiments.benchmarks import timing

_SWISS = ("experiments.run", "--config=swiss")
_SWEEP = (
    *("experiments.sweep", "--config=swiss", "--config.models=hgrl", "--grid=seed=0,1,2,3"),
    "--grid=hgrl.learning_rate=0.003,0.006,0.01,0.02",
    "--grid=hgrl.weight_decay=0.001,0.002,0.004,0.008",
)
_STUDY = ("experiments.run", "--config=hgrl_study:full")


def _time_process(
    command: tuple[str, ...], cache_directory: str, deadline_s: float | None
) -> float:
    environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": cache_directory}
    with tempfile.TemporaryDirectory() as directory:
        arguments = [sys.executable, "-m", *command, f"--workdir={directory}/run"]
        start_s = time.monotonic()
        timeout_s = None if deadline_s is None else max(deadline_s - start_s, 0)
        subprocess.run(
            arguments, env=environment, timeout=timeout_s, stdout=subprocess.DEVNULL, check=True
        )
        return time.monotonic() - start_s


def _time_command(command: tuple[str, ...], deadline_s: float | None, warm: bool) -> timing.Result:
    """Times `command` with an empty compilation cache, and then again if `warm`."""
    with tempfile.TemporaryDirectory() as cache_directory:
        cold_s = _time_process(command, cache_directory, deadline_s)
        seconds = _time_process(command, cache_directory, deadline_s) if warm else cold_s
    return timing.Result(seconds, max(cold_s - seconds, 0.0), {})


def build_cases(deadline_s: float | None) -> dict[str, Callable[[], timing.Result]]:
    """Returns cases that raise `TimeoutExpired` at `deadline_s` on the monotonic clock."""
    return {
        "run_swiss": functools.partial(_time_command, _SWISS, deadline_s, warm=True),
        "sweep_64_trials": functools.partial(_time_command, _SWEEP, deadline_s, warm=False),
        "hgrl_study_full": functools.partial(_time_command, _STUDY, deadline_s, warm=False),
    }
