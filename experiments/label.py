"""Writes an offline page on which a controller rates minutes of a recording.

    python -m experiments.label --tracks=swiss --sectors=swiss --minutes=120 \\
        --out=label.html

The page saves a ratings file, which `experiments.run` trains on.
"""

import dataclasses
import shlex

from absl import flags

from data_tools import cli
from data_tools.config import STREAM, DataConfig
from experiments.cli import flag_checks
from hgrl_jax import errors
from hgrl_jax.io import atomic
lazy from experiments.cli import runtime
lazy from experiments.labeling import label_page


def main() -> None:
    """Validates the flags before importing JAX, then writes the page."""
    config, output_path = cli.get_data_config(), flags.FLAGS.out
    flag_checks.check_files(config, page=output_path)
    if STREAM in (config.tracks, config.instructions):
        raise errors.InputError("Sampling minutes needs a complete recording; pass a file, not -.")
    runtime.configure_jax()
    page, receipt = label_page.build_page(config, flags.FLAGS.minutes)
    with atomic.write_atomically(output_path) as temporary_path:
        temporary_path.write_text(page, "utf-8")
    print(receipt)
    print(f"Open {output_path} in a browser. To train on the ratings that it saves:")
    print(_format_training_command(config, len(label_page.LEVELS)))


def _format_training_command(config: DataConfig, num_levels: int) -> str:
    training_config = dataclasses.replace(config, ratings="ratings.csv", num_levels=num_levels)
    arguments = [
        f"--config.data.{name}={shlex.quote(str(value))}"
        for name, value in vars(training_config).items()
        if value != getattr(DataConfig, name)
    ]
    return " ".join(["python -m experiments.run --config=swiss", *arguments])


if __name__ == "__main__":
    cli.define_data_flags(skip=("ratings", "num_levels", "minute_means"))
    cli.define_flag(
        "minutes",
        120,
        "The number of sector-minutes to rate.",
        lower_bound=1,
        upper_bound=flag_checks.MAX_MINUTES,
    )
    cli.define_flag("out", "", "The .html page to write.")
    cli.run(main)
