"""Compares the forecaster with dead reckoning that gets the same arrivals and correction.

The sectors are those with a mean occupancy above 1. Intervals resample blocks of time.
`path_skill` adds the tables of aircraft and pairs.
"""

import dataclasses
import json
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
import shapely

from data_tools import pipeline
from data_tools.airspace import geodesy, sectors, volumes
from data_tools.config import DataConfig
from data_tools.receipt import Receipt
from experiments.datasets import digests
from experiments.load import airspace, forecaster, recording, scoring
from experiments.reports import page
from experiments.runner import outputs, run_directory, settings
from experiments.studies import path_skill
from hgrl_jax import errors, levels, units
from hgrl_jax.evaluation import splits
from hgrl_jax.forecasting import predictors, scores, weights
from hgrl_jax.forecasting.horizons import DEFAULT_HORIZONS_MIN as HORIZONS_MIN
from hgrl_jax.load import overload

FORECASTER, BASELINE = "forecaster", "dead reckoning"
_MIN_OCCUPANCY = 1.0
_ROTATION_DEG = 97.0
# Design choices were made on `swiss` before this UTC hour.
_SWISS_TEST_HOUR = 13


def _forecast_recording(
    state_tables: Sequence[pd.DataFrame],
    airspaces: Sequence[volumes.Sector],
    predictor: predictors.Predictor,
) -> forecaster.Forecasts:
    masks, limits = np.eye(len(airspaces), dtype=bool), overload.stack_limits(airspaces)
    model = forecaster.Forecaster(
        airspace.Groups(airspaces, masks, limits), predictor, HORIZONS_MIN
    )
    return forecaster.concatenate_batches(
        forecasts for states in state_tables for forecasts in model.iter_forecasts(states)
    )


def _rotate_recording(
    state_tables: Sequence[pd.DataFrame], airspaces: Sequence[volumes.Sector]
) -> tuple[list[pd.DataFrame], list[volumes.Sector]]:
    """Returns `state_tables` and `airspaces`, moved east by `_ROTATION_DEG`."""

    def rotate_prism(prism: volumes.Prism) -> volumes.Prism:
        outline = shapely.transform(prism.outline, lambda xy: xy + np.array([_ROTATION_DEG, 0]))
        return dataclasses.replace(prism, outline=outline)

    return (
        [
            t.assign(longitude=geodesy.wrap_deg(t["longitude"] + _ROTATION_DEG))
            for t in state_tables
        ],
        [dataclasses.replace(s, prisms=tuple(map(rotate_prism, s.prisms))) for s in airspaces],
    )


def fit_in_hindsight(forecasts: forecaster.Forecasts) -> np.ndarray:
    """Returns means like those of `forecasts`, from least squares on the outcomes themselves.

    The regressors are the corrected, uncorrected and present value of every measure, pooled
    over the sectors. This is not causal: it bounds what a linear correction adds.
    """
    outcomes = scoring.find_outcomes(forecasts, HORIZONS_MIN)[..., :3]
    fitted = np.empty_like(outcomes)
    for h in range(len(HORIZONS_MIN)):
        parts = forecasts.mean[:, h], forecasts.sampled_mean[:, h], forecasts.observed
        design = np.dstack([*(part[..., :3] for part in parts), np.ones(parts[0].shape[:2])])
        mask = np.isfinite(design.sum(axis=-1) + outcomes[:, h, :, 0])
        fitted[:, h] = np.maximum(
            design @ np.linalg.lstsq(design[mask], outcomes[:, h][mask])[0], 0
        )
    return fitted


def forecast_variants(
    state_tables: list[pd.DataFrame],
    airspaces: Sequence[volumes.Sector],
    params: Any,
    *,
    rotate: bool,
) -> tuple[dict[str, forecaster.Forecasts], list[volumes.Sector]]:
    """Returns each method's forecasts of `state_tables`, and the `airspaces` that are busy enough.

    `params` are the network's weights. `rotate` adds a run on traffic moved in longitude.
    """
    observer = recording.Observer(airspaces)
    masks, limits = np.eye(len(airspaces), dtype=bool), overload.stack_limits(airspaces)
    parts = [observer.observe_states(t).measure_groups(masks, limits) for t in state_tables]
    occupancy = np.concatenate([part.measures[..., overload.AIRCRAFT] for part in parts])
    is_busy = pd.DataFrame(occupancy).mean().to_numpy() > _MIN_OCCUPANCY
    if not is_busy.any():
        raise errors.InputError(f"No sector has a mean occupancy above {_MIN_OCCUPANCY:g}.")
    airspaces = [sector for sector, busy in zip(airspaces, is_busy, strict=True) if busy]
    runs: dict[str, tuple[Any, Any, Any]] = {
        BASELINE: (state_tables, airspaces, predictors.predict_dead_reckoning),
        FORECASTER: (state_tables, airspaces, predictors.NetworkPredictor(params)),
        "no precedents": (
            state_tables,
            airspaces,
            predictors.NetworkPredictor(params, use_precedents=False),
        ),
    }
    if rotate:
        runs["rotated"] = (
            *_rotate_recording(state_tables, airspaces),
            predictors.NetworkPredictor(params),
        )
    variants = {name: _forecast_recording(*arguments) for name, arguments in runs.items()}
    for name in (BASELINE, FORECASTER):
        fitted = fit_in_hindsight(variants[name])
        variants[f"{name}, fitted in hindsight"] = variants[name]._replace(mean=fitted)
    reference = variants[BASELINE]
    present = np.broadcast_to(reference.observed[:, None], reference.mean.shape)
    return variants | {"persistence": reference._replace(mean=present)}, airspaces


def compare_errors(variants: dict[str, forecaster.Forecasts]) -> pd.DataFrame:
    """Returns the MAE of each of `variants`, and the forecaster's as a fraction of it.

    `low` and `high` bound that ratio: the paired 95% interval of the difference, over the MAE.
    """
    forecast = variants[FORECASTER]
    outcomes = scoring.find_outcomes(forecast, HORIZONS_MIN)
    blocks = splits.assign_blocks(forecast.minutes * units.SECONDS_PER_MINUTE)
    rows = []
    for h, horizon_min in enumerate(HORIZONS_MIN):
        mask = np.isfinite(outcomes[:, h, :, 0] + forecast.mean[:, h, :, 0])
        if not mask.any():
            continue
        block, truth = blocks[np.nonzero(mask)[0]], outcomes[:, h][mask]
        method_errors = {}
        for name, forecasts in variants.items():
            mean = forecasts.mean[:, h][mask]
            predicted, actual = (levels.assign_load_levels(v[:, 2]) for v in (mean, truth))
            differences = [*(mean.T[:2] - truth.T[:2]), predicted - actual]
            method_errors[name] = np.abs(differences)
        for m, measure in enumerate((*overload.MEASURES[:2], "level")):
            for name, error in method_errors.items():
                ratios = scores.compute_ratio(method_errors[FORECASTER][m], error[m], block)
                rows.append((measure, horizon_min, name, error[m].mean(), *ratios))
    names = ["measure", "horizon_min", "method", "mae", "ratio", "low", "high"]
    return pd.DataFrame(rows, columns=names).sort_values(names[:2], kind="stable")


def _select_periods(name: str, minutes: np.ndarray) -> list[tuple[str, np.ndarray]]:
    periods = [(name, np.ones(len(minutes), bool))]
    if name == "swiss":
        periods.append(
            (f"swiss from {_SWISS_TEST_HOUR}:00", minutes // 60 % 24 >= _SWISS_TEST_HOUR)
        )
    return periods


def _score_paths(
    name: str, state_tables: list[pd.DataFrame], params: Any
) -> dict[str, pd.DataFrame]:
    """Returns the tables of `path_skill` for the test part of the recording `name`."""
    states = pd.concat(state_tables, ignore_index=True).dropna(subset="flight")
    mask = states["time"].dt.hour >= (_SWISS_TEST_HOUR if name == "swiss" else 0)
    if name == "usa":
        mask = weights.flag_held_out_region(states["latitude"], states["longitude"])
    return path_skill.score_paths(params, states, mask)


def _score_sectors(
    name: str, variants: dict[str, forecaster.Forecasts], airspaces: Sequence[volumes.Sector]
) -> Iterator[tuple[str, dict[str, pd.DataFrame]]]:
    for title, mask in _select_periods(name, variants[FORECASTER].minutes):
        selected = {n: forecaster.Forecasts(*(v[mask] for v in f)) for n, f in variants.items()}
        scorecard = scoring.Scorecard(overload.stack_limits(airspaces), HORIZONS_MIN)
        scorecard.add_forecasts(selected[FORECASTER])
        scored = scorecard.compute_scores().reset_index()
        yield title, {"errors": compare_errors(selected), "scores": scored}


def run(config: settings.Config, directory: run_directory.RunDirectory) -> None:
    """Scores `config.forecaster` on `config.data` and `config.samples`; writes to `directory`."""
    params, data = weights.load_weights(config.forecaster), settings.get_data_config(config)
    recordings = {data.tracks: data}
    recordings |= {name: DataConfig(name, name) for name in config.samples.split(",") if name}
    inputs = digests.compute_input_digests([*recordings, config.forecaster])
    directory.check_fingerprint("tracks", run_directory.compute_digest(inputs), inputs)
    parts: list[page.Part] = [
        "Labels are the recorded occupancy and the proxy, not ratings. `ratio` is the forecaster's "
        "mean absolute error over the method's, with its paired 95% interval. `no precedents` "
        "removes the edges at inference; the network is not retrained."
    ]
    results = {}
    for name, source in recordings.items():
        state_tables = list(pipeline.iter_state_tables(source, Receipt()))
        variants, airspaces = forecast_variants(
            state_tables, sectors.read(source), params, rotate=source is not data
        )
        sections = dict(_score_sectors(name, variants, airspaces))
        sections[f"{name}, paths"] = _score_paths(name, state_tables, params)
        parts.append(f"{name} has {len(airspaces)} sectors.")
        for title, tables in sections.items():
            results[title] = {n: json.loads(t.to_json(orient="records")) for n, t in tables.items()}
            parts += [f"{title}:", *(table.round(3) for table in tables.values())]
        directory.write_json("metrics.json", {"labels": "proxy"} | results)
    outputs.write_report(directory, "Skill of the forecaster", parts, parts)
