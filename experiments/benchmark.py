"""Times this project against peer implementations, in one run.

    python -m experiments.benchmark [--only=NAME | --only=gpu] [--out=FILE.json]

A peer that is not installed is skipped; `pip install -e '.[bench]'` adds them. For
`traffic`, set TRAFFIC_PYTHON to an interpreter that has it installed.
"""

import dataclasses
import fnmatch
import importlib
import json
import os
import subprocess
import time
from typing import Any

from absl import flags

from data_tools import cli
from hgrl_jax import errors
from hgrl_jax.io import atomic
lazy from experiments.benchmarks import commands
lazy from experiments.cli import runtime

# The modules of `experiments.benchmarks` that define `CASES`.
_MODULES = (
    *("kernels", "training", "baselines", "ensembles", "snapshots", "history_day", "rating"),
    *("evaluation", "planning", "forecasting"),
)
# The cases of `--only=gpu`. The last three can take hours on a CPU, so are not defaults.
_GPU_CASES = (
    "train_step",
    "train_step_16_trials",
    "pretraining_step",
    "path_sampling",
    "run_swiss",
    "sweep_64_trials",
    "hgrl_study_full",
)
_GPU_TIMEOUT_S = 470


def main() -> None:
    """Prints the result and rewrites the output file after each case."""
    deadline_s = time.monotonic() + _GPU_TIMEOUT_S if "gpu" in flags.FLAGS.only else None
    # PyTorch and the timed commands need GPU memory too.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    runtime.configure_jax(cache=False)
    cases: dict[str, Any] = {}
    for module in _MODULES:
        cases |= importlib.import_module(f"experiments.benchmarks.{module}").CASES
    aliases = {"gpu": _GPU_CASES, "default": tuple(cases)}
    cases |= commands.build_cases(deadline_s)
    selected: list[str] = []
    for pattern in (name for text in flags.FLAGS.only for name in aliases.get(text, [text])):
        if not (matches := fnmatch.filter(cases, pattern)):
            raise errors.InputError(
                f"--only={pattern!r} matches no benchmark. Use {', '.join(cases)}."
            )
        selected += matches
    results = {}
    for name in dict.fromkeys(selected):
        try:
            result = cases[name]()
        except subprocess.TimeoutExpired as error:
            print(f"{name}: unfinished after {error.timeout:.0f} s", flush=True)
            continue
        results[name] = dataclasses.asdict(result)
        ratios = [f"{n} {s / result.seconds:.2f}x" for n, s in result.peers.items()]
        print(
            f"{name}: {1000 * result.seconds:.2f} ms, after "
            f"{result.compile_seconds:.1f} s of compiling;",
            f"peers take {', '.join(ratios)}" if ratios else "no peer",
            flush=True,
        )
        if flags.FLAGS.out:
            with atomic.write_atomically(flags.FLAGS.out) as temporary_path:
                temporary_path.write_text(json.dumps(results, indent=1) + "\n")


if __name__ == "__main__":
    flags.DEFINE_list("only", ["default"], "Glob patterns of the cases to run, or `gpu`.")
    flags.DEFINE_string("out", "", "A JSON file for the results.")
    cli.run(main)
