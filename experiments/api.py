"""The Python interface of the commands, with DataFrames or paths as input.

A keyword that stands for a comma-separated flag also takes a list, or a dict of `NAME=VALUE` pairs.
"""

import contextlib
import datetime
import json
import os
import pathlib
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pandas as pd

from data_tools import config as data_config
from data_tools import receipt
from experiments.cli import flag_checks
from experiments.commands import rate as rate_command
from experiments.load import settings as plan_settings
from hgrl_jax import trained
from hgrl_jax.forecasting import horizons as forecast_horizons
from hgrl_jax.forecasting import weights
lazy from experiments.commands import forecast as forecast_command
lazy from experiments.commands import indicators as indicators_command
lazy from experiments.commands import predict as predict_command
lazy from experiments.load import capacity as capacity_tables
lazy from experiments.load import planner

Path = str | os.PathLike[str]


def rate(
    tracks: pd.DataFrame | Path,
    sectors: Mapping[str, Any] | Path | None,
    model: trained.Trained | Path | None = None,
    *,
    instructions: pd.DataFrame | Path | None = None,
    drivers: int = flag_checks.DRIVERS,
    overload: Sequence[str] | str = plan_settings.OVERLOAD,
    **data_options: Any,
) -> pd.DataFrame:
    """Returns the rows of `python -m experiments.rate`: one for each sector-minute.

    Args:
        tracks: reports or a snapshot table, or a value of `--tracks`.
        sectors: parsed GeoJSON, or a value of `--sectors`; None for a snapshot table.
        model: a run's `model.npz`, as a path or loaded, or `pretrained`. If None, the level
            is derived from dynamic density.
        instructions: the controller's log, for a model that was trained with one.
        drivers: the maximum number of aircraft listed per minute; 0 is faster and omits
            the columns `drivers` and `why`.
        overload: the criteria of an overload: `load`, `limits` or both.
        **data_options: other flags of the command, such as `units="si"`.

    Returns:
        The rows, with the input receipt in `attrs["receipt"]`.
    """
    flag_checks.check_drivers(drivers)
    if model is not None and not isinstance(model, trained.Trained):
        model = trained.load(model)
    with _open_inputs(tracks, sectors, data_options, instructions) as (config, frame):
        session = rate_command.Session(config, model, drivers, _format_option(overload), frame)
        rows = pd.concat(session.iter_rows(session.rated), ignore_index=True)
    return _attach_receipt(rows, session.receipt)


def forecast(
    tracks: pd.DataFrame | Path,
    sectors: Mapping[str, Any] | Path,
    model: Path | None = None,
    *,
    horizons: Sequence[int] | int | str = forecast_horizons.DEFAULT_HORIZONS_MIN,
    history: pd.DataFrame | Path = "",
    overload: Sequence[str] | str = plan_settings.OVERLOAD,
    **data_options: Any,
) -> pd.DataFrame:
    """Returns the rows of `python -m experiments.forecast`: one per minute, sector and horizon.

    Args:
        tracks: reports or a state table, or a value of `--tracks`.
        sectors: parsed GeoJSON, or a value of `--sectors`.
        model: the `forecaster.npz` of a `--config=pretrain` run; by default the shipped one.
        horizons: minutes ahead, each from 1 to 360.
        history: earlier reports or states, or a value of `--history`.
        overload: the criteria of an overload: `load`, `limits` or both.
        **data_options: other flags of the command, such as `units="si"`.

    Returns:
        The rows, with the receipt in `attrs["receipt"]`.
    """
    horizons_min = forecast_horizons.parse_horizons(horizons)
    with _open_inputs(tracks, sectors, data_options) as (config, frame):
        session = forecast_command.Session(
            config, model or weights.PRETRAINED, horizons_min, _format_option(overload)
        )
        earlier = history if isinstance(history, pd.DataFrame) else os.fspath(history)
        state_tables = session.open_tracks(earlier, frame)
        rows = pd.concat(session.iter_rows(state_tables), ignore_index=True)
    return _attach_receipt(rows, session.receipt)


def predict(
    tracks: pd.DataFrame | Path,
    at: str | datetime.datetime = "",
    model: Path = weights.PRETRAINED,
    *,
    horizon_min: int = forecast_horizons.DEFAULT_PATH_MIN,
    score: bool = False,
    **data_options: Any,
) -> pd.DataFrame:
    """Returns the rows of `python -m experiments.predict`: one per flight, sample and minute.

    Args:
        tracks: reports or a state table, or a value of `--tracks`.
        at: the time of the prediction; by default the last minute of `tracks`.
        model: the `forecaster.npz` of a `--config=pretrain` run; by default the shipped one.
        horizon_min: the length of a path, from 1 to 30.
        score: whether the receipt compares the prediction with what the aircraft then did.
        **data_options: other flags of the command, such as `units="si"`.

    Returns:
        The rows, with the receipt in `attrs["receipt"]`.
    """
    with _open_inputs(tracks, None, data_options) as (config, frame):
        session = predict_command.Session(config, at, horizon_min, model, frame)
    if score:
        session.note_scores()
    return _attach_receipt(session.sample_paths(), session.receipt)


def conflicts(
    tracks: pd.DataFrame | Path,
    at: str | datetime.datetime = "",
    model: Path = weights.PRETRAINED,
    *,
    horizon_min: int = forecast_horizons.DEFAULT_PATH_MIN,
    **data_options: Any,
) -> pd.DataFrame:
    """Returns the table of `python -m experiments.predict --conflicts`: a row for each pair.

    `tracks`, `at`, `model`, `horizon_min` and `data_options` are as for `predict`.
    """
    with _open_inputs(tracks, None, data_options) as (config, frame):
        session = predict_command.Session(config, at, horizon_min, model, frame)
    return _attach_receipt(session.find_conflicts(), session.receipt)


def plan(
    tracks: pd.DataFrame | Path, sectors: Mapping[str, Any] | Path, **options: Any
) -> pd.DataFrame:
    """Returns the rows of `python -m experiments.plan`: one for each open sector and interval.

    Args:
        tracks: reports or a state table, or a value of `--tracks`.
        sectors: parsed GeoJSON, or a value of `--sectors`.
        **options: other flags of the command, such as `max_positions=3` or `select="LSAZM*"`.

    Returns:
        The rows, with the receipt in `attrs["receipt"]`.
    """
    result = _make_plan(tracks, sectors, options)
    return _attach_receipt(result.scheme.rows, result.receipt)


def capacity(
    tracks: pd.DataFrame | Path, sectors: Mapping[str, Any] | Path, **options: Any
) -> pd.DataFrame:
    """Returns the table of `python -m experiments.plan --capacity`: a row for each sector.

    `tracks`, `sectors` and `options` are as for `plan`, and so is `attrs["receipt"]`.
    """
    result = _make_plan(tracks, sectors, options)
    del result.receipt.notes["Candidates"]
    return _attach_receipt(capacity_tables.build_capacity_table(result), result.receipt)


def indicators(
    tracks: pd.DataFrame | Path,
    sectors: Mapping[str, Any] | Path,
    *,
    period: str = "day",
    **data_options: Any,
) -> pd.DataFrame:
    """Returns the rows of `python -m experiments.indicators`: one for each sector and period.

    Args:
        tracks: reports, trajectories or a state table, or a value of `--tracks`.
        sectors: parsed GeoJSON, or a value of `--sectors`.
        period: `day` or `hour`, in UTC.
        **data_options: other flags of the command, such as `units="si"`.

    Returns:
        The rows, with the receipt in `attrs["receipt"]`.
    """
    with _open_inputs(tracks, sectors, data_options) as (config, frame):
        rows, hours = indicators_command.compute_rows(config, period, frame)
    return _attach_receipt(rows, hours.receipt)


def _make_plan(
    tracks: pd.DataFrame | Path, sectors: Mapping[str, Any] | Path, options: dict[str, Any]
) -> planner.Plan:
    values = {
        name: _format_option(options.pop(name)) for name in plan_settings.HELP if name in options
    }
    with _open_inputs(tracks, sectors, options) as (config, frame):
        return planner.make_plan(config, plan_settings.PlanSettings(**values), frame)


def _format_option(value: Any) -> Any:
    """Returns a list, tuple or mapping as the text of a flag, and any other `value` unchanged."""
    if isinstance(value, Mapping):
        value = [f"{key}={item}" for key, item in value.items()]
    return ",".join(map(str, value)) if isinstance(value, list | tuple) else value


def _attach_receipt(rows: pd.DataFrame, input_receipt: receipt.Receipt) -> pd.DataFrame:
    rows.attrs["receipt"] = str(input_receipt)
    return rows


@contextlib.contextmanager
def _open_inputs(
    tracks: pd.DataFrame | Path,
    sectors: Mapping[str, Any] | Path | None,
    data_options: Mapping[str, Any],
    instructions: pd.DataFrame | Path | None = None,
) -> Iterator[tuple[data_config.DataConfig, pd.DataFrame | None]]:
    """Yields the config of the inputs, and `tracks` if that is a DataFrame."""
    with tempfile.TemporaryDirectory() as directory:
        config = data_config.DataConfig(
            tracks="" if isinstance(tracks, pd.DataFrame) else os.fspath(tracks),
            sectors=_resolve_path(sectors, pathlib.Path(directory, "sectors.geojson")),
            instructions=_resolve_path(instructions, pathlib.Path(directory, "log.csv")),
            **{name: _format_option(value) for name, value in data_options.items()},
        )
        yield config, tracks if isinstance(tracks, pd.DataFrame) else None


def _resolve_path(source: Any, temporary_path: pathlib.Path) -> str:
    """Returns a path for `source`, saving in-memory data so all input uses the same readers."""
    if source is None or isinstance(source, str | os.PathLike):
        return os.fspath(source or "")
    if isinstance(source, Mapping):
        temporary_path.write_text(json.dumps(source))
    else:
        source.to_csv(temporary_path, index=any(source.index.names))
    return str(temporary_path)
