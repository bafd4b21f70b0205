"""Rates each minute of a recording or a live feed, and explains each level.

    python -m experiments.rate --tracks=swiss --sectors=swiss --out=levels.csv \\
        --report=day.html
    feed | python -m experiments.rate --tracks=- --sectors=sector.geojson \\
        --model=model.npz --out=-

Without a model, the level is derived from dynamic density.
"""

from absl import flags

from data_tools import cli
from data_tools.config import STREAM
from experiments.cli import flag_checks
from experiments.load import settings
from hgrl_jax import errors, models
lazy from experiments.cli import runtime
lazy from experiments.commands import rate
lazy from hgrl_jax import trained


def main() -> None:
    """Validates the flags before importing JAX, then rates the tracks."""
    config, options = cli.get_data_config(), flags.FLAGS
    flag_checks.check_files(config, options.model, options.out, options.report)
    settings.parse_criteria(options.overload)
    flag_checks.check_drivers(options.drivers)
    if config.tracks == STREAM and options.report:
        raise errors.InputError(
            "--report needs a complete recording; save the feed to a file and pass it to --tracks."
        )
    flag_checks.check_feed(config, options.out, options.report)
    runtime.configure_jax()
    if options.own_model:
        models.register(options.own_model)
    model = trained.load(options.model) if options.model else None
    session = rate.Session(config, model, options.drivers, options.overload, wait_s=options.wait_s)
    rate.run_command(session, options.out, options.report)


if __name__ == "__main__":
    cli.define_data_flags(skip=("ratings", "num_levels", "minute_means"))
    cli.define_flag("model", "", "A run's model.npz or forecaster.npz, or `pretrained`.")
    cli.define_flag("own_model", "", "The import path of the user-defined model in --model.")
    cli.define_flag("out", "", "A .csv, .csv.gz or .parquet file, or - for stdout.")
    cli.define_flag("report", "", "An .html page for a supervisor, with a replay.")
    cli.define_flag(
        "drivers", flag_checks.DRIVERS, "Maximum aircraft listed per minute; 0 is faster."
    )
    flag_checks.define_load_flags()
    cli.run(main)
