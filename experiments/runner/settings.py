"""Converts a ConfigDict to the frozen dataclasses that the other packages take."""

import dataclasses
import importlib
import pkgutil
import runpy
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import ml_collections

from data_tools import config as data_settings
from data_tools import samples
from data_tools.simulator import settings as simulator_settings
from experiments import configs as packaged
from experiments.configs import base
from hgrl_jax import configs, errors, models
from hgrl_jax.evaluation import splits

type Config = ml_collections.ConfigDict


def load(name: str) -> Config:
    """Returns the config for `name`: a packaged name or a Python file, then any `:variant`."""
    packaged_names = [m.name for m in pkgutil.iter_modules(packaged.__path__) if m.name != "base"]
    source, _, variant = name.rpartition(":")
    if not source or variant.endswith(".py"):
        source, variant = name, ""
    if source in packaged_names:
        return importlib.import_module(f"{packaged.__name__}.{source}").get_config(variant)
    if not (source.endswith(".py") and Path(source).is_file()):
        raise errors.InputError(
            f"No config {source!r}. Set --config to a .py file or one of "
            f"{', '.join(packaged_names)}."
        )
    get_config = runpy.run_path(source).get("get_config")
    if get_config is None:
        raise errors.InputError(f"{source} defines no get_config().")
    return get_config(variant) if variant else get_config()


def get_model_names(config: Config | dict[str, str]) -> list[str]:
    """Returns the distinct names in `config.models`, in order."""
    names = [name.strip() for name in config["models"].split(",") if name.strip()]
    if not names:
        raise errors.InputError(f"models is empty. Choose from {', '.join(models.CATALOGUE)}.")
    return list(dict.fromkeys(names))


def _get_model_key(name: str) -> str:
    """Returns the key of model `name`'s settings. A ConfigDict key cannot contain a dot."""
    return name.replace(".", "/")


def add_model(config: Config, path: str, **overrides: Any) -> None:
    """Imports the user-defined model at `path`, and adds its settings to `config`.

    `overrides` replace its defaults. `config.models` is not modified.
    """
    models.register(path)
    if _get_model_key(path) not in config:
        defaults = models.default_config(path)
        values = dataclasses.asdict(defaults)
        if config.get("quick") and isinstance(defaults, configs.GraphConfig):
            for key, value in base.QUICK_GRAPH_SETTINGS.items():
                values[key] = (
                    value if values[key] == getattr(configs.GraphConfig, key) else values[key]
                )
        config[_get_model_key(path)] = values
    update_config(config, {f"{path}.{key}": value for key, value in overrides.items()})


def iter_leaves(config: Config, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yields each dotted key of `config`, after `prefix`, with its value."""
    for key, value in config.items():
        if isinstance(value, ml_collections.ConfigDict):
            yield from iter_leaves(value, f"{prefix}{key.replace('/', '.')}.")
        else:
            yield prefix + key, value


def update_config(config: Config, values: Mapping[str, Any]) -> None:
    """Sets the dotted keys of `values`, as `iter_leaves` yields them, in `config`."""
    for key, value in values.items():
        parent, _, leaf = key.rpartition(".")
        if models.is_user_defined(parent) and _get_model_key(parent) in config:
            key = f"{_get_model_key(parent)}.{leaf}"
        config.update_from_flattened_dict({key: value})


def get_model_config(config: Config, name: str) -> Any:
    """Returns the settings of model `name` in `config`."""
    defaults = models.default_config(name)
    try:
        return dataclasses.replace(defaults, **config[_get_model_key(name)])
    except errors.InputError as error:
        raise errors.InputError(f"{name}.{error}") from None


def get_data_config(config: Config) -> data_settings.DataConfig:
    """Returns the input files and reader settings of `config`."""
    return data_settings.DataConfig(**config.data)


def get_simulation(config: Config) -> simulator_settings.Simulation | None:
    """Returns the simulator settings of `config`, or None if it reads traffic from files."""
    if not config.simulation.kind:
        return None
    if config.data.tracks or config.data.sectors or config.data.instructions or config.recordings:
        raise errors.InputError(
            f"simulation.kind={config.simulation.kind!r} simulates the traffic. Use --config=swiss "
            "to read data.tracks, data.sectors, data.instructions or recordings."
        )
    return simulator_settings.Simulation(**config.simulation)


def get_recordings(config: Config) -> list[str]:
    """Returns the distinct entries of `config.recordings`, in order."""
    entries = list(dict.fromkeys(filter(None, map(str.strip, config.recordings.split(",")))))
    for key in ("tracks", "sectors", "select", "unions", "heights", "instructions"):
        if entries and config.data[key] not in ("", *samples.TRACKS):
            raise errors.InputError(
                f"data.{key} cannot be combined with recordings. Pass --{key} to "
                "data_tools.prepare, and list its snapshot table in recordings."
            )
    return entries


def check_config(config: Config) -> None:
    """Raises `InputError` if `config` is invalid. Reads no data."""
    for name in get_model_names(config):
        get_model_config(config, name)
    get_data_config(config)
    get_simulation(config)
    get_recordings(config)
    configs.check_range(config, "proxy_levels", 3, 7)
    configs.check_range(config, "seed", 0, 2**31 - 1)
    splits.check_kind(config.split)


def get_effective_config(config: Config, names: Sequence[str] = ()) -> dict[str, Any]:
    """Returns `config` as a dict with only the models in `names`, by default `config.models`.

    A user-defined model's defaults are omitted: they are source, and an edit retrains it.
    """
    names = list(dict.fromkeys(names)) or get_model_names(config)
    values = {key.replace("/", "."): value for key, value in config.to_dict().items()}
    unused = {*models.CATALOGUE, *filter(models.is_user_defined, values)} - set(names)
    values = {key: value for key, value in values.items() if key not in unused}
    for name in filter(models.is_user_defined, names):
        defaults = dataclasses.asdict(models.default_config(name))
        values[name] = {key: v for key, v in values[name].items() if v != defaults[key]}
    return values | {"models": ",".join(names)}
