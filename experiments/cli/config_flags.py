"""The flags `--config`, `--config.KEY` and `--workdir`, shared by `run` and `sweep`."""

import ast
import functools
import sys
from pathlib import Path
from typing import Any

from absl import flags

from data_tools import cli
from experiments.runner import run_directory, settings
from hgrl_jax import errors, models
lazy from experiments.cli import runtime

FLAGS = flags.FLAGS


class _TupleParser(flags.ArgumentParser):
    """Parses a tuple such as `(3,4)` or `3,4`."""

    def parse(self, argument: Any) -> tuple:
        try:
            value = ast.literal_eval(str(argument))
        except SyntaxError:
            raise errors.InputError("expected values of the form (3,4)") from None
        return tuple(value) if isinstance(value, tuple | list) else (value,)


@functools.cache
def configure_jax() -> None:
    """Configures JAX once. It must precede a user's code, which may initialise the devices."""
    # The jobs of an array are independent, so they must not join as one cluster.
    runtime.configure_jax(detect_cluster="job_count" not in FLAGS or FLAGS.job_count == 1)


def _load_config(arguments: list[str]) -> settings.Config:
    """Returns `--config`, with the settings of each user-defined model in `arguments`."""
    if ".py" in FLAGS.config:
        configure_jax()
    config = settings.load(FLAGS.config)
    model_flags = flags.FlagValues()
    flags.DEFINE_string("config.models", config.models, "", model_flags)
    flags.DEFINE_multi_string("grid", [], "", model_flags)
    model_flags(arguments, known_only=True)
    names = getattr(model_flags, "config.models").split(",")
    for axis in model_flags.grid:
        key, _, values = axis.partition("=")
        names += values.split(",") if key.strip().removeprefix("config.") == "models" else []
    for path in filter(models.is_user_defined, map(str.strip, names)):
        configure_jax()
        settings.add_model(config, path)
    return config


def define_flags() -> settings.Config:
    """Defines the flags, one for each key of the config named on the command line.

    Returns:
        That config, which `apply_overrides` updates once the flags are parsed.
    """
    cli.define_flag(
        "config",
        "swiss",
        "NAME_OR_PATH[:variant]: swiss, paris, usa, simulated, hgrl_study, small_samples "
        "or a .py file. --config.KEY=VALUE sets one key; --helpfull lists them.",
    )
    cli.define_flag("workdir", "", "The run directory; by default a new one under runs/.")
    arguments = [argument for argument in sys.argv if not argument.startswith("--help")]
    try:
        FLAGS(arguments, known_only=True)
        config = _load_config(arguments)
    except (flags.Error, errors.InputError) as error:
        sys.exit(f"Error: {error}")
    FLAGS.unparse_flags()
    for key, value in settings.iter_leaves(config):
        if isinstance(value, tuple | list):
            flags.DEFINE(_TupleParser(), f"config.{key}", value, "A tuple.")
        else:
            cli.define_flag(f"config.{key}", value, "A key of the config.", module_name=__name__)
    return config


def parse_value(key: str, text: str) -> Any:
    """Parses `text` with the parser of the flag for the config's `key`."""
    if f"config.{key}" not in FLAGS:
        raise errors.InputError(f"The config has no key {key!r}; --helpfull lists its keys.")
    try:
        return FLAGS[f"config.{key}"].parser.parse(text)
    except ValueError as error:
        raise errors.InputError(f"{key}={text}: {error}") from None


def apply_overrides(config: settings.Config) -> None:
    """Updates `config` with the keys set on the command line."""
    config_flags = {key: FLAGS[f"config.{key}"] for key, _ in settings.iter_leaves(config)}
    settings.update_config(config, {k: f.value for k, f in config_flags.items() if f.present})


def open_run_directory(run: run_directory.Tree, suffix: str = "") -> run_directory.RunDirectory:
    """Opens `--workdir` for `run`, by default `runs/` plus the config name and `suffix`."""
    if FLAGS.workdir:
        return run_directory.RunDirectory(FLAGS.workdir, run)
    name = Path(FLAGS.config).name.replace(".py", "").replace(":", "-")
    return run_directory.RunDirectory.open_first_available(Path("runs", name + suffix), run)
