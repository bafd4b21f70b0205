"""The tables of `forecast_skill` that score aircraft and pairs rather than sectors."""

from typing import Any

import numpy as np
import pandas as pd

from hgrl_jax import columns, units
from hgrl_jax.evaluation import metrics, splits
from hgrl_jax.forecasting import conflict_probe, predictors, scores, separation
from hgrl_jax.forecasting import history as histories
from hgrl_jax.forecasting.history import History
from hgrl_jax.forecasting.horizons import DEFAULT_HORIZONS_MIN, MAX_HORIZON_MIN

_MIN_SPEED_KT, _MIN_PAIR_ALTITUDE_FT = 150.0, 28_500.0
# The strides share no factor with the five minutes after which the precedents are refreshed.
_SCORE_STRIDE_MIN, _SAMPLE_STRIDE_MIN = 3, 11
_MANEUVER_HORIZON_MIN, _LOSS_HORIZONS_MIN = 5, (2, 5, 7, 10, 15)
_SPEED_TOLERANCE = 0.25


def _assign_blocks(history: History, rows: np.ndarray) -> np.ndarray:
    return splits.assign_blocks(history.get_minutes(rows) * units.SECONDS_PER_MINUTE)


def _score_conflicts(
    params: Any, history: History, rows: np.ndarray, values: scores.Scores
) -> pd.DataFrame:
    """Returns the effect of the conflict edges on those of `rows` that are in conflict."""
    h, blocks = DEFAULT_HORIZONS_MIN.index(_MANEUVER_HORIZON_MIN), _assign_blocks(history, rows)
    if not len(index := np.flatnonzero(values.is_conflict[:, h] & values.is_tracked[:, h])):
        return pd.DataFrame()
    horizons_min = np.array(DEFAULT_HORIZONS_MIN)
    ablated = scores.compute_scores(params, history, rows[index], horizons_min, use_conflicts=False)
    full, ablated = (
        scores.Scores._make(field[selection, h] for field in both)
        for both, selection in ((values, index), (ablated, slice(None)))
    )
    is_high = history.states[rows[index], histories.ALTITUDE] >= separation.FLOOR_FT
    groups = {
        "in conflict": full.is_conflict,
        "in conflict, above FL180": is_high,
        "both level": full.is_level_conflict,
        "both level, above FL180": full.is_level_conflict & is_high,
    }
    records = []
    for name, mask in filter(lambda group: group[1].any(), groups.items()):
        block, loss = blocks[index[mask]], full.maneuver_loss[mask]
        ratio, low, high = scores.compute_ratio(ablated.maneuver_loss[mask], loss, block)
        shares = full.level_change_probability[mask], full.has_level_change[mask]
        interval = metrics.compute_paired_difference(*shares, block)["interval"]
        records.append(
            {"aircraft": name, "count": mask.sum(), "log_loss": loss.mean()}
            | {"ratio_without_edges": ratio, "low": low, "high": high}
            | {"level_change": shares[1].mean(), "forecast": shares[0].mean()}
            | {"excess_low": interval[0], "excess_high": interval[1]}
            | {"without_edges": ablated.level_change_probability[mask].mean()}
        )
    return pd.DataFrame(records)


def _count_losses(points: np.ndarray) -> int:
    """Returns the number of pairs of `[N, 8]` `points` above FL285 that are not separated."""
    located = conflict_probe.locate_points(points[points[:, 2] > _MIN_PAIR_ALTITUDE_FT])
    return len(conflict_probe.find_losses(located, located)[1])


def _flag_consistent_speeds(points: np.ndarray, is_tracked: np.ndarray) -> np.ndarray:
    """Flags the one-minute segments of `[N, T, S]` paths whose length fits their ends' speed."""
    implied_kt = 60 * np.linalg.norm(
        np.diff(conflict_probe.locate_points(points)[:3], axis=2), axis=0
    )
    ownship_kt = (points[:, 1:, :, 3] + points[:, :-1, :, 3]) / 2
    is_consistent = np.abs(implied_kt - ownship_kt) <= _SPEED_TOLERANCE * ownship_kt
    return is_consistent[is_tracked[:, 1:] & is_tracked[:, :-1]]


def _score_samples(
    params: Any, history: History, rows: np.ndarray, observed: np.ndarray
) -> dict[str, pd.DataFrame]:
    """Compares the sampled traffic of `rows` with `observed`, the points of all of `history`."""
    horizons_min, minutes = np.arange(1, MAX_HORIZON_MIN + 1), history.get_minutes(rows)
    methods = {
        "sampled": predictors.NetworkPredictor(params),
        "independent": predictors.NetworkPredictor(params, use_conflicts=False),
    }
    losses, speeds = [], []
    for minute in np.unique(minutes[minutes + max(_LOSS_HORIZONS_MIN) <= history.get_minutes(-1)]):
        present = rows[minutes == minute]
        later = history.find_rows(present[:, None], horizons_min)[..., None]
        results = {name: method(history, present, horizons_min) for name, method in methods.items()}
        for name, (points, is_tracked) in (
            {"real": (observed[later], later >= 0)} | results
        ).items():
            flags = _flag_consistent_speeds(points, is_tracked)
            speeds.append((name, flags.sum(), len(flags)))
            for h in _LOSS_HORIZONS_MIN:
                samples = zip(points[:, h - 1].swapaxes(0, 1), is_tracked[:, h - 1].T, strict=True)
                counts = [_count_losses(sample[mask]) for sample, mask in samples]
                losses.append((h, name, np.mean(counts), minute))
    if not losses:
        return {}
    table = pd.DataFrame(losses, columns=["horizon_min", "method", "losses", "minute"])
    records = []
    for horizon_min, group in table.groupby("horizon_min"):
        counts = group.pivot_table("losses", "minute", "method")
        sampled, real = counts[["sampled", "real"]].to_numpy().T
        ratios = scores.compute_ratio(sampled, real, counts.index.to_numpy())
        records.append(
            {"horizon_min": horizon_min, "snapshots": len(counts), **counts.sum()}
            | dict(zip(("ratio", "low", "high"), ratios, strict=True))
        )
    totals = (
        pd.DataFrame(speeds, columns=["method", "consistent", "segments"]).groupby("method").sum()
    )
    totals["percent"] = 100 * totals.pop("consistent") / totals["segments"]
    return {"losses_of_separation": pd.DataFrame(records), "speeds": totals.reset_index()}


def score_paths(params: Any, states: pd.DataFrame, mask: pd.Series) -> dict[str, pd.DataFrame]:
    """Returns tables of the skill of the weights `params` on the rows of `states` in `mask`.

    The whole state table `states` is the history. Only aircraft above 150 kt are scored.
    """
    history = History.from_table(states)
    selected = History.from_table(states[mask & (states["groundspeed_kt"] > _MIN_SPEED_KT)])
    rows, minutes = np.searchsorted(history.keys, selected.keys), selected.get_minutes()
    if not len(scored := rows[minutes % _SCORE_STRIDE_MIN == 0]):
        return {}
    horizons_min = np.array(DEFAULT_HORIZONS_MIN)
    values = scores.compute_scores(params, history, scored, horizons_min)
    errors = scores.summarize_errors(values, horizons_min, _assign_blocks(history, scored))
    flights = histories.hash_flights(states["flight"])
    order = np.lexsort((flights, states["time"].to_numpy("datetime64[s]")))
    observed = states[[*columns.POSITION, "altitude_ft", "groundspeed_kt"]].to_numpy(float)[order]
    return {
        "path_errors": pd.DataFrame(errors),
        "conflicts": _score_conflicts(params, history, scored, values),
    } | _score_samples(params, history, rows[minutes % _SAMPLE_STRIDE_MIN == 0], observed)
