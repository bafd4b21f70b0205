"""Writes the 28 complexity factors and the level of every sector-minute.

python -m experiments.factors --tracks=FILE --sectors=FILE [--ratings=FILE] --out=FILE

A snapshot table needs no --sectors. Without ratings, the level is the proxy,
binned into equally frequent levels.
"""

import dataclasses
import math
import sys

from absl import flags

from data_tools import cli, files
from experiments.configs import small_samples
from hgrl_jax import errors
lazy from experiments.cli import runtime
lazy from experiments.datasets import dataset, factor_tables


def main() -> None:
    """Exports the table that the flags describe."""
    data_config, output_path = cli.get_data_config(), flags.FLAGS.out
    files.check_outputs([data_config.tracks, data_config.sectors, data_config.ratings], output_path)
    runtime.configure_jax()
    data = dataset.read(data_config, small_samples.get_config().proxy_levels)
    data = data.take(data.minutes.constants["has_data"])
    try:
        table = factor_tables.from_dataset(data)
    except errors.InputError as error:
        print(f"The levels are left blank. {error}", file=sys.stderr)
        unlabelled = dataclasses.replace(data, value=data.value * math.nan)
        table = factor_tables.from_dataset(unlabelled)
    files.write_csv(table.to_frame(), output_path)
    print(data.receipt, table, sep="\n", file=sys.stderr)


if __name__ == "__main__":
    cli.define_data_flags(skip=("instructions", "minute_means"))
    cli.define_flag("out", "", "A .csv, .csv.gz or .parquet file, or - for stdout.")
    cli.run(main)
