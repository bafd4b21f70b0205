"""The flags that commands share, checked before JAX and pandas are imported."""

import os

from data_tools import cli, files, samples
from data_tools.config import STREAM, DataConfig
from experiments.load import settings
from hgrl_jax import errors

DRIVERS = 3
WAIT_S = 5
MAX_MINUTES = 2_000
_HEADER_START = b"time,sector,"


def define_load_flags() -> None:
    """Defines `--overload` and `--wait_s`, for the commands that read a live feed."""
    cli.define_flag("overload", settings.OVERLOAD, settings.HELP["overload"])
    define_wait_flag()


def define_wait_flag() -> None:
    """Defines `--wait_s`."""
    description = (
        "With --tracks=-, which reads JSON lines from standard input: the seconds "
        "that a minute stays open for out-of-order reports."
    )
    cli.define_flag("wait_s", WAIT_S, description, lower_bound=0, upper_bound=600)


def check_drivers(drivers: int) -> None:
    """Raises `InputError` if `drivers` is negative."""
    if drivers < 0:
        raise errors.InputError(f"drivers is {drivers}; use 0 or more.")


def check_feed(config: DataConfig, table: str, page: str) -> None:
    """Raises `InputError` if `config` or the output path `table` conflicts with streaming.

    `table` may be empty if there is a `page`.
    """
    if config.tracks != STREAM:
        if config.instructions == STREAM:
            raise errors.InputError("--instructions=- reads a live feed; pass --tracks=- too.")
    elif (table or not page) and table != STREAM and not table.lower().endswith(".csv"):
        raise errors.InputError("A live feed is written line by line; pass --out=FILE.csv.")
    elif table != STREAM and os.path.isfile(table):
        with open(table, "rb") as file:
            if file.read(len(_HEADER_START)) not in (b"", _HEADER_START):
                raise errors.InputError(
                    f"{table} exists, and is not the output of a feed; pass a new path to --out."
                )


def check_files(config: DataConfig, model: str = "", table: str = "", page: str = "") -> None:
    """Validates the input paths in `config` and `model`, and the outputs `table` and `page`."""
    check_inputs(config, model)
    check_table(table)
    files.check_outputs([config.tracks, config.sectors, config.instructions, model], table, page)


def check_inputs(config: DataConfig, model: str) -> None:
    """Raises `InputError` unless `config` names its inputs, and `model` is empty or exists."""
    if not config.tracks:
        raise errors.InputError("No tracks were given; set --tracks=FILE.")
    if config.tracks in (STREAM, *samples.TRACKS) and not config.sectors:
        raise errors.InputError("No sectors were given; set --sectors=FILE.")
    check_model(model)


def check_model(model: str) -> None:
    """Raises `InputError` unless `model` is empty, `pretrained` or a file."""
    if model not in ("", "pretrained") and not os.path.isfile(model):
        raise errors.InputError(
            f"--model is {model!r}; use the model.npz or forecaster.npz of a run, or pretrained."
        )


def check_table(table: str) -> None:
    """Raises `InputError` if the output path `table` is that of a page."""
    if table.lower().endswith(files.PAGE_SUFFIXES):
        raise errors.InputError(f"--out is {table!r}; write the page with --report=FILE.html.")
