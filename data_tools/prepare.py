"""Writes the snapshot table of tracks and sectors, and prints a receipt.

python -m data_tools.prepare --tracks=FILE --sectors=FILE --out=FILE

Without --sectors, it writes the state table, which is accepted wherever tracks are.
"""

import sys

from absl import flags

from data_tools import cli, files, receipt
from data_tools.config import STREAM
lazy from data_tools import pipeline, stored


def main() -> None:
    """Runs the pipeline with the parsed flags."""
    config, output_path = cli.get_data_config(), flags.FLAGS.out
    files.check_outputs([config.tracks, config.sectors, config.instructions], output_path)
    input_receipt = receipt.Receipt()
    stored.write(pipeline.iter_prepared_tables(config, input_receipt), output_path)
    print(input_receipt, file=sys.stderr if output_path == STREAM else sys.stdout)


if __name__ == "__main__":
    cli.define_data_flags(skip=("ratings", "num_levels"))
    cli.define_flag("out", "", "A .csv, .csv.gz or .parquet file, or - for stdout.")
    cli.run(main)
