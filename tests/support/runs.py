"""Small runs on a few simulated hours."""

import os
import pathlib
import runpy
import subprocess
import sys
from unittest import mock

from absl import flags as absl_flags
from absl.testing import flagsaver

from data_tools import cli
from experiments.cli import runtime
from experiments.runner import run_directory, settings

ROOT = pathlib.Path(__file__).parents[2]
TINY = {
    "simulation.kind": "enroute",
    "simulation.hours": 5,
    "hgrl_paper.num_layers": 1,
    "hgrl_paper.width": 8,
    "hgrl_paper.max_epochs": 3,
    "models": "hgrl_paper,count",
}
TINY_HGRL = {
    "hgrl.num_layers": 1,
    "hgrl.width": 8,
    "hgrl.steps": 20,
    "hgrl.members": 1,
    "hgrl.waves": 8,
}


def make_config(**overrides):
    config = settings.load("simulated:quick")
    config.update_from_flattened_dict(TINY | overrides)
    return config


def open_run_directory(path, config):
    return run_directory.RunDirectory(path, settings.get_effective_config(config))


def start_command(module, *flags, **environment):
    """Starts the entry point `module` in a subprocess, with `flags` and `environment`."""
    return subprocess.Popen(
        [sys.executable, "-m", module, *map(str, flags)],
        cwd=ROOT,
        env=os.environ | environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def run_entry_point(module, *flags, expected_status=0):
    """Runs the entry point `module` with `flags` in this process, and checks its exit status."""
    with (
        flagsaver.flagsaver(),
        mock.patch.object(sys, "argv", [module, *map(str, flags)]),
        mock.patch.object(cli, "_data_flag_names", []),
        mock.patch.object(runtime, "configure_jax"),
    ):
        absl_flags.FLAGS.unparse_flags()
        try:
            runpy.run_module(module, run_name="__main__", alter_sys=True)
        except SystemExit as exit_request:
            status = exit_request.code or 0
    if isinstance(status, str):
        print(status, file=sys.stderr)
        status = 1
    assert status == expected_status
