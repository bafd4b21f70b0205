"""Scores a saved model on other traffic, beside the baselines.

    python -m experiments.evaluate --model=FILE --tracks=FILE --sectors=FILE \\
        [--ratings=FILE] --out=FILE.json

Without ratings, the label is the proxy: dynamic density two minutes later.
"""

import json
import os
import sys

from absl import flags

from data_tools import cli, files
from hgrl_jax import errors, models
from hgrl_jax.io import atomic
lazy from experiments.cli import runtime
lazy from experiments.runner import transfer

FLAGS = flags.FLAGS


def main() -> None:
    """Validates the flags before importing JAX, then writes and prints the scores."""
    data_config = cli.get_data_config()
    if FLAGS.model != "pretrained" and not os.path.isfile(FLAGS.model):
        raise errors.InputError(f"--model is {FLAGS.model!r}; use the model.npz of a run.")
    if not FLAGS.out.lower().endswith(".json"):
        raise errors.InputError(f"--out is {FLAGS.out!r}; use a .json file.")
    inputs = data_config.tracks, data_config.sectors, data_config.ratings, data_config.instructions
    files.check_outputs([*inputs, FLAGS.model], model=FLAGS.out)
    runtime.configure_jax()
    if FLAGS.own_model:
        models.register(FLAGS.own_model)
    result = transfer.evaluate_model(FLAGS.model, data_config)
    with atomic.write_atomically(FLAGS.out) as temporary_path:
        temporary_path.write_text(json.dumps(result, indent=1) + "\n", encoding="utf-8")
    print(result["receipt"], file=sys.stderr)
    print(transfer.format_result(result))


if __name__ == "__main__":
    cli.define_data_flags(skip=("minute_means",))
    cli.define_flag("model", "", "The model.npz of a run, or `pretrained`.")
    cli.define_flag("own_model", "", "The import path of a user-defined model in --model.")
    cli.define_flag("out", "", "A .json file for the scores.")
    cli.run(main)
