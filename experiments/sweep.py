"""Runs a grid of settings and seeds, and ranks the settings on validation.

    python -m experiments.sweep --config=swiss --config.models=hgrl \\
        --grid=hgrl.learning_rate=0.003,0.01 --grid=seed=0,1,2

The same command resumes a sweep, and retries its failed trials.
"""

import functools

from absl import flags

from data_tools import cli
from experiments.cli import config_flags
from experiments.runner import grid, settings
from hgrl_jax import errors
lazy from experiments.runner import sweeps

FLAGS = flags.FLAGS


def main(config: settings.Config) -> None:
    """Validates `config` and the grid before importing JAX, then runs the sweep."""
    config_flags.apply_overrides(config)
    settings.check_config(config)
    if not 0 <= FLAGS.job_index < FLAGS.job_count:
        raise errors.InputError(
            f"job_index is {FLAGS.job_index}; use a number from 0 to job_count - 1."
        )
    axes = grid.parse_axes(FLAGS.grid, config_flags.parse_value)
    points = grid.expand_points(config, axes)
    effective_config = settings.get_effective_config(config, [point.model for point in points])
    directory = config_flags.open_run_directory(
        effective_config | {"study": "sweep", "grid": axes}, "-sweep"
    )
    config_flags.configure_jax()
    sweeps.run(grid.shard_points(points, FLAGS.job_index, FLAGS.job_count), directory)
    sweeps.write_report(points, directory)


if __name__ == "__main__":
    flags.DEFINE_multi_string(
        "grid", [], "KEY=A,B,C: a key of the config and its values. Repeat the flag."
    )
    cli.define_flag("job_count", 1, "The number of array jobs that share the workdir.")
    cli.define_flag("job_index", 0, "The index of this job, from 0.")
    cli.run(functools.partial(main, config_flags.define_flags()))
