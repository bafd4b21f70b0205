"""Computes EUROCONTROL's complexity score and its components for each sector and day or hour.

    python -m experiments.indicators --tracks=swiss --sectors=swiss --out=indicators.csv
    python -m experiments.indicators --tracks=m3.so6.7z --sectors=providers.geojson \\
        --period=hour --out=indicators.csv --report=indicators.html
"""

from absl import flags

from data_tools import cli
from data_tools.config import STREAM
from experiments.cli import flag_checks
from hgrl_jax import errors
lazy from experiments.cli import runtime
lazy from experiments.commands import indicators


def main() -> None:
    """Validates the flags before importing JAX, then writes the outputs and prints a receipt."""
    config, options = cli.get_data_config(), flags.FLAGS
    if config.tracks == STREAM:
        raise errors.InputError("The indicators need whole hours; pass a file to --tracks.")
    flag_checks.check_files(config, table=options.out, page=options.report)
    runtime.configure_jax()
    indicators.run_command(config, options.period, options.out, options.report)


if __name__ == "__main__":
    cli.define_data_flags(skip=("ratings", "num_levels", "minute_means", "instructions"))
    cli.define_flag("period", "day", "The UTC period of a row.", enum_values=["day", "hour"])
    cli.define_flag("out", "", "The table: a .csv, .csv.gz or .parquet file, or - for stdout.")
    cli.define_flag("report", "", "An .html page with a map of the score, and no tracks in it.")
    cli.run(main)
