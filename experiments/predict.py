"""Samples the paths of all aircraft at one time, up to 30 minutes ahead, with no training.

    python -m experiments.predict --tracks=swiss --at=2018-08-01T14:00 --out=paths.csv \\
        --conflicts=conflicts.csv --score

`--conflicts` lists the pairs that would lose separation if nobody acted.
"""

import os

from absl import flags

from data_tools import cli, files
from data_tools.config import STREAM
from experiments.cli import flag_checks
from experiments.load import settings
from hgrl_jax import errors
from hgrl_jax.forecasting import horizons, weights
lazy from experiments.cli import runtime
lazy from experiments.commands import predict

_UNUSED_FLAGS = ("sectors", "heights", "unions", "select", "ratings", "num_levels")


def main() -> None:
    """Validates the flags before importing JAX, then predicts the tracks."""
    config, options = cli.get_data_config(), flags.FLAGS
    if config.tracks in ("", STREAM):
        raise errors.InputError("predict reads a recording; set --tracks=FILE.")
    flag_checks.check_model(options.model)
    tables = [path for path in (options.out, options.conflicts) if path]
    if not tables and not options.score:
        raise errors.InputError("There is nothing to write; set --out, --conflicts or --score.")
    if len(set(map(os.path.realpath, tables))) < len(tables):
        raise errors.InputError(f"--out and --conflicts are both {options.out!r}; use two files.")
    for path in tables:
        files.check_outputs([config.tracks, options.model], path)
    runtime.configure_jax()
    session = predict.Session(config, options.at, options.horizon_min, options.model)
    predict.run_command(session, options.out, options.conflicts, score=options.score)


if __name__ == "__main__":
    cli.define_data_flags(skip=(*_UNUSED_FLAGS, "minute_means", "instructions"))
    cli.define_flag("at", "", "The time of the prediction; by default the recording's last minute.")
    cli.define_flag("horizon_min", horizons.DEFAULT_PATH_MIN, "The length of a path, from 1 to 30.")
    cli.define_flag("model", weights.PRETRAINED, settings.HELP["model"])
    cli.define_flag("out", "", "For the paths: a .csv, .csv.gz or .parquet file, or - for stdout.")
    cli.define_flag("conflicts", "", "Likewise, for the pairs in conflict if nobody acts.")
    cli.define_flag("score", False, "Scores the prediction against what the aircraft then did.")
    cli.run(main)
