"""Lays out an opening scheme as blocks, with a row for each elementary sector."""

import itertools
import string
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from data_tools.readers import times
from experiments.load.schemes import Scheme
from hgrl_jax import units

WIDTH = 800
# A panel of this many rows fits on a printed page.
ROWS_PER_PANEL = 48

_MINUTE_S, _DAY_S = units.SECONDS_PER_MINUTE, units.SECONDS_PER_DAY
_TICK_STEPS_S = _MINUTE_S * np.array([5, 15, 30, 60, 120])
_MAX_TICKS = 18


def build_timeline(scheme: Scheme, names: Sequence[str], order: np.ndarray) -> dict[str, Any]:
    """Returns the ticks and panels of `scheme`, whose elementary sectors have `names`.

    Rows are in `order` or in the order of `names`, whichever fragments fewer positions. Of a
    scheme that spans over 36 hours, only the UTC day with the most position-hours is drawn.
    """
    order = min(np.sort(order), order, key=lambda rows: np.diff(scheme.members[:, rows]).sum())
    rows = scheme.rows.assign(mean_load=scheme.mean_load)
    for name in ("start", "end"):
        rows[f"{name}_s"] = times.to_epoch_seconds(rows[name])
    start_s, end_s = rows["start_s"].min(), rows["end_s"].max()
    if is_excerpt := end_s - start_s > 1.5 * _DAY_S:
        day = (rows["end_s"] - rows["start_s"]).groupby(rows["start_s"] // _DAY_S).sum().idxmax()
        start_s, end_s = max(start_s, day * _DAY_S), min(end_s, (day + 1) * _DAY_S)
    rows = rows[(rows["end_s"] > start_s) & (rows["start_s"] < end_s)]
    start_s, end_s = max(start_s, rows["start_s"].min()), min(end_s, rows["end_s"].max())

    def scale_times(*times_s: float) -> list[float]:
        return np.interp(times_s, [start_s, end_s], [0, WIDTH]).round(1).tolist()

    panels: list[dict[str, list]] = [
        {"names": [names[index] for index in order[top : top + ROWS_PER_PANEL]], "blocks": []}
        for top in range(0, len(order), ROWS_PER_PANEL)
    ]
    for _, interval in rows.groupby("start"):
        letters = itertools.cycle(string.ascii_letters)
        for index, row in zip(interval.index, interval.to_dict("records"), strict=True):
            positions = np.flatnonzero(scheme.members[index, order])
            runs = _split_runs(positions, positions[1:] % ROWS_PER_PANEL == 0)
            row["letter"] = next(letters) if len(runs) > 1 else ""
            row["left"], row["right"] = scale_times(row["start_s"], row["end_s"])
            row["overloads"] = [
                scale_times(run[0] * _MINUTE_S, (run[-1] + 1) * _MINUTE_S)
                for run in _split_runs(scheme.overload_times_s[index] // _MINUTE_S)
            ]
            for run in runs:
                panel, top = divmod(int(run[0]), ROWS_PER_PANEL)
                panels[panel]["blocks"].append(row | {"top": top, "height": len(run)})
    step_s = _TICK_STEPS_S[(end_s - start_s > _TICK_STEPS_S[:-1] * _MAX_TICKS).sum()]
    ticks_s = np.arange(np.ceil(start_s / step_s) * step_s, end_s + 1, step_s)
    return {
        "panels": panels,
        "ticks": list(zip(scale_times(*ticks_s), times.to_utc(ticks_s), strict=True)),
        "excerpt": pd.Timestamp(start_s, unit="s", tz="UTC").floor("D") if is_excerpt else None,
    }


def _split_runs(values: np.ndarray, is_break: np.ndarray | bool = False) -> list[np.ndarray]:
    """Splits sorted integer `values` where they are not consecutive, and where `is_break`."""
    runs = np.split(values, np.flatnonzero((np.diff(values) > 1) | is_break) + 1)
    return runs if len(values) else []
