"""Trains and compares models, and writes a run directory.

    python -m experiments.run --config=swiss
    python -m experiments.run --config=swiss --config.data.tracks=day.csv \\
        --config.data.sectors=sector.geojson --config.data.ratings=ratings.csv

The same command resumes a run that was interrupted.
"""

import functools
import importlib.util

from data_tools import cli
from experiments.cli import config_flags
from experiments.runner import settings
from hgrl_jax import errors


def main(config: settings.Config) -> None:
    """Validates `config` before importing JAX, then runs its study."""
    config_flags.apply_overrides(config)
    settings.check_config(config)
    study = f"experiments.studies.{config.study}"
    if not config.study.isidentifier() or not importlib.util.find_spec(study):
        raise errors.InputError(f"study is {config.study!r}; use a module of experiments.studies.")
    directory = config_flags.open_run_directory(settings.get_effective_config(config))
    config_flags.configure_jax()
    importlib.import_module(study).run(config, directory)
    print(f"The results are in {directory.path}; open {directory.path / 'report.html'}.")


if __name__ == "__main__":
    cli.run(functools.partial(main, config_flags.define_flags()))
