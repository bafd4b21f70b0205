"""Scoring a saved model: an entire `evaluate` process, on a small and a large recording."""

import functools
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable

from experiments.benchmarks import timing


def _time_process(sample: str) -> timing.Result:
    """Times `evaluate` on `sample`; the first run fills an empty compilation cache."""
    with tempfile.TemporaryDirectory() as directory:
        environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": f"{directory}/cache"}

        def run_module(*arguments: str) -> None:
            command = [sys.executable, "-m", *arguments]
            subprocess.run(command, check=True, capture_output=True, env=environment)

        # One training step suffices, since the weights do not affect the timing.
        run_flags = "--config=paris", "--config.models=hgrl", "--config.hgrl.steps=1"
        run_module("experiments.run", *run_flags, f"--workdir={directory}/run")
        flags = f"--model={directory}/run/model.npz", f"--out={directory}/scores.json"
        flags_with_data = *flags, f"--tracks={sample}", f"--sectors={sample}"
        return timing.compare_timings(
            lambda: run_module("experiments.evaluate", *flags_with_data), {}
        )


CASES: dict[str, Callable[[], timing.Result]] = {
    f"evaluate_{sample}": functools.partial(_time_process, sample) for sample in ("swiss", "usa")
}
