"""Trains a factor model on a table of factors and levels, and rates new rows.

    python -m experiments.classify --train=rated.csv --table=new.csv --out=levels.csv
    python -m experiments.classify --train=rated.csv --save=model.npz
    python -m experiments.classify --load=model.npz --table=new.csv --out=levels.csv

To evaluate a model, use `experiments.run --config=small_samples` with
`--config.table=rated.csv`.
"""

import dataclasses
import functools
import sys
from typing import Any

from absl import flags
lazy import jax
lazy import numpy as np

from data_tools import cli, files
from data_tools import config as data_settings
from hgrl_jax import configs, errors, models
from hgrl_jax.ensembles import settings
from hgrl_jax.io import npz
lazy from experiments.cli import runtime
lazy from experiments.datasets import factor_tables
lazy from hgrl_jax.ensembles import classifier

_FORMAT = "table model 1"


def _check_flags(options: flags.FlagValues) -> None:
    if bool(options.train) == bool(options.load):
        raise errors.InputError("Pass either --train=TABLE or --load=MODEL.npz.")
    if not (options.table or options.save):
        raise errors.InputError("Pass --table=FILE to rate, or --save=MODEL.npz.")
    for name in ("model", "tune", "factors", "seed") if options.load else ():
        if options[name].present:
            raise errors.InputError(
                f"--{name} applies only to --train; remove it when using --load."
            )
    configs.check_range(options, "seed", 0, 2**31 - 1)
    files.check_outputs(
        [options.train, options.load, options.table], options.out, model=options.save
    )


def _get_model_config(options: flags.FlagValues) -> settings.Scaled:
    config = models.default_config(options.model)
    if options.tune and not config.is_tunable:
        raise errors.InputError(f"{options.model} has no tunable hyperparameters; remove --tune.")
    return dataclasses.replace(config, tune=True) if options.tune else config


def _train_model(
    options: flags.FlagValues, config: Any, data: data_settings.DataConfig
) -> tuple[Any, dict[str, Any]]:
    table = factor_tables.read(options.train, data, options.factors)
    print(table, file=sys.stderr)
    is_rated = table.level > 0
    state = classifier.fit(
        config,
        table.factors[is_rated],
        table.level[is_rated],
        jax.random.key(options.seed),
        num_levels=table.num_levels,
    )
    return state, {
        "format": _FORMAT,
        "config": dataclasses.asdict(config),
        "factors": table.names,
        "source": f"{options.model} trained on {table.labels} labels of {table.traffic} traffic",
    }


def main(options: flags.FlagValues) -> None:
    """Trains or loads a model, then saves it or rates a table, as set in `options`."""
    _check_flags(options)
    config, data = _get_model_config(options), cli.get_data_config()
    runtime.configure_jax()
    state, header = npz.load(options.load) if options.load else _train_model(options, config, data)
    if header.get("format") != _FORMAT:
        raise errors.InputError(
            f"{options.load} was not saved by this command; a run's model.npz rates "
            "tracks, with experiments.rate."
        )
    if options.save:
        npz.save(options.save, state, **header)
    if options.table:
        table = factor_tables.read(options.table, data, header["factors"], require_levels=False)
        level, probabilities, _ = classifier.predict(state, table.factors)
        predictions = table.build_predictions(np.arange(len(level)), probabilities, level)
        files.write_csv(predictions.assign(source=header["source"]), options.out)


def define_flags(flag_values: flags.FlagValues) -> None:
    """Defines all flags except the reader options in `flag_values`."""
    define = functools.partial(cli.define_flag, flag_values=flag_values)
    define("train", "", "A table of factors and a `level` column.")
    define("save", "", "The output path of the trained model, as .npz.")
    define("load", "", "A model written by --save, instead of --train.")
    define("table", "", "A table of the same factors, to be rated.")
    define("out", "-", "A .csv file for its levels, or - for stdout.")
    define("factors", [], "The factor columns; by default all numeric columns.")
    define("model", "gfss_svm", "The model to train.", enum_values=models.FACTOR_MODELS)
    define("tune", False, "Select hyperparameters by cross-validation.")
    define("seed", 0, "Random seed of the subsets and the initial weights.")


if __name__ == "__main__":
    define_flags(flags.FLAGS)
    fields = {field.name for field in dataclasses.fields(data_settings.DataConfig)}
    cli.define_data_flags(skip=fields - {"columns", "encoding", "num_levels"})
    cli.run(lambda: main(flags.FLAGS))
