"""Forecasts each sector's occupancy and load up to six hours ahead, with no training.

    python -m experiments.forecast --tracks=swiss --sectors=swiss --out=forecast.csv \\
        --report=forecast.html
    feed | python -m experiments.forecast --tracks=- --sectors=sectors.geojson --out=- \\
        --horizons=15,60,180 --history=history/

The receipt scores the forecasts against what followed, beside persistence.
"""

from absl import flags

from data_tools import cli, files
from data_tools.config import STREAM
from experiments.cli import flag_checks
from experiments.load import settings
from hgrl_jax import errors
from hgrl_jax.forecasting import horizons, weights
lazy from experiments.cli import runtime
lazy from experiments.commands import forecast

_HISTORY_HELP = (
    "Earlier tracks or state tables. With --tracks=-, a directory of state tables, in which the "
    "process also saves its history."
)


def main() -> None:
    """Validates the flags before importing JAX, then forecasts the tracks."""
    config, options = cli.get_data_config(), flags.FLAGS
    horizons_min = horizons.parse_horizons(options.horizons)
    settings.parse_criteria(options.overload)
    if options.flights == STREAM:
        raise errors.InputError("--flights is '-'; use a file.")
    for table in list(filter(None, (options.out, options.flights))) or [""]:
        flag_checks.check_files(config, options.model, table, options.report)
        flag_checks.check_feed(config, table, options.report)
    files.check_outputs([options.history], options.out, options.report, options.flights)
    runtime.configure_jax()
    session = forecast.Session(config, options.model, horizons_min, options.overload)
    forecast.run_command(
        session,
        config,
        options.out,
        options.report,
        options.wait_s,
        options.history,
        options.flights,
    )


if __name__ == "__main__":
    cli.define_data_flags(skip=("ratings", "num_levels", "minute_means", "instructions"))
    default_horizons = ",".join(map(str, horizons.DEFAULT_HORIZONS_MIN))
    cli.define_flag("horizons", default_horizons, "Minutes ahead, each from 1 to 360.")
    cli.define_flag("history", "", _HISTORY_HELP)
    cli.define_flag("model", weights.PRETRAINED, settings.HELP["model"])
    cli.define_flag("out", "", "A .csv, .csv.gz or .parquet file, or - for stdout.")
    cli.define_flag("flights", "", "A table of the flights behind each warning, with advice.")
    cli.define_flag("report", "", "An .html page that draws forecasts against what followed.")
    flag_checks.define_load_flags()
    cli.run(main)
