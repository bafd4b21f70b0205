"""Converts snapshot tables, streamed or read from files, to one row per sector-minute."""

import dataclasses
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pandas as pd

from data_tools import samples, stored
from data_tools.config import STREAM, DataConfig
from data_tools.readers import times
from data_tools.receipt import Receipt
from experiments.inference import causes, explanations
from experiments.load import settings
from hgrl_jax import errors, levels, minutes, models, trained
from hgrl_jax.evaluation import calibration, familiarity
from hgrl_jax.explanation import attribution, encounters
from hgrl_jax.load import overload as overloads
from hgrl_jax.load import scenarios
from hgrl_jax.models import pretrained

NO_DATA = "no data"
NO_LOG = "no instruction log"
BY_DENSITY = "dynamic density against the sector's reference"
BY_FORECAST = "the two-minute forecast alone, as the traffic is unfamiliar to the model"

_UNFAMILIAR_LABELS = {
    "aircraft": "count",
    "altitude_ft": "altitude",
    "groundspeed_kt": "speed",
    "position": "place",
    "depth_ft": "depth",
    "area_nm2": "size",
    "separation_nm": "separation",
    "separation_ft": "separation",
}


@dataclasses.dataclass(frozen=True)
class RatedMinutes:
    """`B` rated sector-minutes, with the data that a replay needs.

    Attributes:
        rows: the output table, one row per sector-minute.
        traffic: their snapshots.
        pairs: the pairs that `converging_pairs` counts.
        drivers: rows of `traffic`, sorted by minute and then by descending effect.
        explained_rows: the rows of `traffic` that `drivers` or `why` names.
    """

    rows: pd.DataFrame
    traffic: minutes.Minutes
    pairs: encounters.Encounters
    drivers: np.ndarray
    explained_rows: np.ndarray


def resolve_data_config(
    config: DataConfig, model: trained.Trained | None, frame: pd.DataFrame | None = None
) -> DataConfig:
    """Returns `config` set to build snapshots like those that `model` was trained on.

    `frame`, if not None, replaces `config.tracks`.

    Raises:
        InputError: The model needs instructions, and the input has none.
    """
    if model is None:
        return config
    tracks = config.tracks if frame is None else frame
    needs_log = models.get(model.name).needs_instructions(model.config)
    is_file = frame is not None or config.tracks not in (STREAM, *samples.TRACKS)
    if needs_log and not config.instructions and not (is_file and stored.is_table(tracks, config)):
        raise errors.InputError(
            f"This {model.name} model was trained with controller instructions. Pass "
            "a log of them with --instructions=FILE, or use a model trained without."
        )
    return dataclasses.replace(config, minute_means=model.inputs["minute_means"])


def list_model_warnings(model: trained.Trained | None) -> list[str]:
    """Returns a warning if the source of user-defined `model` has changed since its training."""
    if model is None:
        return []
    digest = models.get_source_digest(model.name)
    if model.provenance.get("model_sources", {}).get(model.name, digest) == digest:
        return []
    return [f"The source of {model.name} has changed since this model was trained; retrain it."]


def rate_tables(
    tables: Iterable[pd.DataFrame],
    model: trained.Trained | None,
    max_drivers: int,
    overload: str = settings.OVERLOAD,
    receipt: Receipt | None = None,
) -> Iterator[RatedMinutes]:
    """Rates consecutive `tables` with `model`, listing up to `max_drivers` per minute.

    `overload` is the value of `--overload`. No row depends on a later minute.
    """
    judge = causes.OverloadJudge(settings.parse_criteria(overload), receipt or Receipt())
    history_s = models.get(model.name).history_s if model else 0
    history: list[pd.DataFrame] = []
    has_log = model is None or not models.get(model.name).needs_instructions(model.config)
    for table in tables:
        current = traffic = minutes.Minutes.from_table(table)
        if history_s:
            # A live feed that recovers from a wrong clock repeats minutes.
            start = table["time"].min()
            merged = pd.concat([*(past[past["time"] < start] for past in history), table])
            traffic = minutes.Minutes.from_table(merged)
            history = [
                merged[times.to_epoch_seconds(merged["time"]) > current.time_s[-1] - history_s]
            ]
        has_log = has_log or bool(current.counts.any() and current.has_instructions)
        yield _rate_minutes(current, traffic, model, max_drivers, judge)
    if not has_log:
        raise errors.InputError(
            "The model was trained with controller instructions, and no minute with traffic is "
            "within a log. Pass one with --instructions=FILE, or use a model trained without."
        )


def describe_source(model: trained.Trained | None) -> str:
    """Returns the `source` of a level that `model` gives, which names any scale of its own."""
    if model is None or model.has_common_scale:
        return model.source if model else BY_DENSITY
    return f"{model.source}, on its own scale of {len(model.cuts) + 1} levels"


def _describe_sources(model: trained.Trained | None, table: minutes.Minutes) -> np.ndarray | str:
    """Returns the `source` of the minutes of `table`, with the use of any optional forecast."""
    source = describe_source(model)
    if not (model and models.get(model.name).accepts_forecast and model.config.forecast):
        return source
    if not table.has_forecast:
        return f"{source}, without a forecast"
    return np.where(trained.flag_forecast_only(model, table), BY_FORECAST, source)


def _rate_minutes(
    current: minutes.Minutes,
    with_history: minutes.Minutes,
    model: trained.Trained | None,
    max_drivers: int,
    judge: causes.OverloadJudge,
) -> RatedMinutes:
    has_data = current.constants["has_data"]
    pairs = encounters.find_encounters(current)
    pairs = pairs.take(has_data[current.minute_of_row[pairs.first]])
    measures, shares = scenarios.measure_minutes(current)
    rows: dict[str, Any] = {"time": times.to_utc(current.time_s), "sector": current.sector}
    rows |= {
        name: _to_nullable_int(n, has_data) for name, n in _count_traffic(current, pairs).items()
    }
    if model and models.get(model.name).needs_forecast:
        pretrained.check_forecast(current)
    if current.has_forecast:
        shares = pretrained.compute_expected_shares(current)
    entries = current.constants["entries"]
    rows["entries"] = _to_nullable_int(entries, has_data | (entries > 0))
    rows["dynamic_density"], load = (
        measures[:, overloads.DENSITY].round(2),
        measures[:, overloads.LOAD].copy(),
    )
    mask = trained.flag_predictable(model, current) if model else has_data
    is_eligible = np.zeros(len(shares), bool)
    if max_drivers:
        is_eligible = explanations.flag_explainable(current, pairs) & mask[current.minute_of_row]
    level, effects, model_columns = levels.assign_load_levels(load), shares, {}
    if model:
        # Removing an aircraft from a snapshot would not change the forecast of its sector.
        is_scorable = not models.get(model.name).needs_forecast
        prediction, predicted_load, effects = _apply_model(
            model, with_history, mask, is_eligible & is_scorable
        )
        effects = effects if is_scorable else shares
        level, load = prediction.level, load if predicted_load is None else predicted_load
        model_columns = {
            "level_low": _to_nullable_int(prediction.low, mask),
            "level_high": _to_nullable_int(prediction.high, mask),
            **{f"p{n}": p for n, p in enumerate(prediction.probabilities.round(4).T, 1)},
            "unfamiliar": _describe_unfamiliar(model, current, mask),
        }
        if model.is_forecaster:
            probability = current.constants["forecast_overload_probability"].astype(float)
            model_columns["overload_probability"] = probability.round(3)
    if model and model.labels == "ratings":
        measures[:, overloads.LOAD] = mask & (level > len(model.cuts))
    else:
        measures[:, overloads.LOAD] = load
    sources = _describe_sources(model, current)
    rows |= {
        "load": load.round(6),
        "level": _to_nullable_int(level, mask),
        "source": np.where(mask, sources, np.where(has_data, NO_LOG, NO_DATA)),
        "overload": pd.array(judge.name_causes(current, measures), "str"),
        **model_columns,
    }
    drivers = explained_rows = np.zeros(0, int)
    if max_drivers:
        converging = pairs.take(pairs.converging)
        is_converging = np.isin(np.arange(len(shares)), [converging.first, converging.second])
        effects = np.where(is_eligible, np.nan_to_num(effects), np.nan)
        drivers = attribution.select_drivers(current, shares, effects, is_converging, max_drivers)
        names, reasons, explained_rows = explanations.explain_drivers(
            current, drivers, pairs, shares, level
        )
        rows |= {"drivers": pd.array(names, "str"), "why": pd.array(reasons, "str")}
    return RatedMinutes(
        pd.DataFrame(rows), current, pairs.take(pairs.converging), drivers, explained_rows
    )


def _to_nullable_int(values: np.ndarray, mask: np.ndarray) -> pd.arrays.IntegerArray:
    return pd.arrays.IntegerArray(values.astype(np.int64), ~mask)


def _count_traffic(table: minutes.Minutes, pairs: encounters.Encounters) -> dict[str, np.ndarray]:
    inside, rate_fpm = table.rows["inside"], table.rows["vertical_rate_fpm"]
    converging = np.bincount(pairs.first[pairs.converging], minlength=len(inside))
    return {
        "aircraft": table.sum_by_minute(inside),
        "entries": table.constants["entries"],
        "climbing": table.sum_by_minute(inside & (rate_fpm > encounters.LEVEL_FPM)),
        "descending": table.sum_by_minute(inside & (rate_fpm < -encounters.LEVEL_FPM)),
        "converging_pairs": table.sum_by_minute(converging),
    }


def _apply_model(
    model: trained.Trained, table: minutes.Minutes, mask: np.ndarray, is_eligible: np.ndarray
) -> tuple[calibration.Prediction, np.ndarray | None, np.ndarray]:
    """Returns the prediction, any predicted load, and the effects of the eligible aircraft.

    `mask` and `is_eligible` cover the last minutes and rows of `table`; the rest is history.
    """
    history_length, first_row = len(table) - len(mask), table.counts.sum() - len(is_eligible)
    implementation = models.get(model.name)
    load, effects = None, np.full(len(is_eligible), np.nan)
    level_count = len(levels.LOAD_CUTS if model.has_common_scale else model.cuts) + 1
    if not mask.any():
        unrated = np.full((len(mask), level_count), np.nan), *np.zeros((3, len(mask)), int)
        load = np.full(len(mask), np.nan) if model.has_common_scale else None
        return calibration.Prediction(*unrated), load, effects
    if not table.has_instructions and implementation.needs_instructions(model.config):
        # Only empty minutes are rated, as the log does not cover the others.
        table = table.filter_rows(np.zeros(table.counts.sum(), bool))
        is_eligible, first_row = is_eligible[:0], 0
    if model.has_common_scale:
        load, prediction, shares = trained.predict_load(model, table)
        load = load[history_length:]
        prediction = calibration.Prediction._make(part[history_length:] for part in prediction)
        if not is_eligible.any():
            return prediction, load, effects
        if shares is not None:
            return prediction, load, shares[first_row:]
    raw, leave_one_out = attribution.score_leave_one_out(
        lambda copies: trained.predict_probabilities(model, copies),
        table,
        np.pad(mask, (history_length, 0)),
        np.pad(is_eligible, (first_row, 0)),
        implementation.history_s,
    )
    if is_eligible.any():
        log_odds = attribution.compute_log_odds(raw)[table.minute_of_row]
        effects = (log_odds - attribution.compute_log_odds(leave_one_out))[first_row:]
    if not model.has_common_scale:
        calibrated = calibration.predict(
            model.calibration, raw[history_length:], implementation.ordinal
        )
        prediction = trained.mask_prediction(model, calibrated, mask)
    return prediction, load, effects


def _describe_unfamiliar(
    model: trained.Trained, table: minutes.Minutes, mask: np.ndarray
) -> np.ndarray:
    flags = familiarity.flag_unfamiliar(model.inputs, table)
    labels = np.array([_UNFAMILIAR_LABELS.get(name, name) for name in flags])
    patterns, pattern_index = np.unique(
        np.stack([flag & mask for flag in flags.values()], axis=1), axis=0, return_inverse=True
    )
    texts = [explanations.SEPARATOR.join(dict.fromkeys(labels[row])) for row in patterns]
    return np.array(texts)[pattern_index]
