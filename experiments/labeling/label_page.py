"""The page on which a controller rates sampled minutes."""

import hashlib
import json

import numpy as np

from data_tools import pipeline
from data_tools.config import DataConfig
from data_tools.receipt import Receipt, format_names
from experiments.labeling import sampling
from experiments.reports import replay
from hgrl_jax import errors, minutes, units

# The four levels of the HGRL paper's Table 2: name, workload and traffic description.
LEVELS = (
    (
        "Low",
        "You only watch, and could take on much more.",
        "Traffic is well spaced and flows by itself.",
    ),
    (
        "Normal",
        "You are working steadily and are on top of everything.",
        "More traffic, but no bunching; problems are soon solved.",
    ),
    (
        "Saturated",
        "You are instructing all the time, and could not keep it up for long.",
        "Traffic bunches, and several flights lose time.",
    ),
    (
        "Excessive",
        "You have nothing in reserve, and tasks are left undone.",
        "The whole sector is congested; conflicts and delays mount.",
    ),
)
# The duration of the replay, which ends at the rated minute.
LEAD_MINUTES = 2
# The length of an aircraft's trail; equals `TRAIL_S` in radar.js.
_TRAIL_MINUTES = 3


def build_page(config: DataConfig, count: int) -> tuple[str, Receipt]:
    """Returns the HTML for `count` minutes of the recording in `config`, and its receipt."""
    snapshots, receipt = pipeline.snapshot_table(config)
    table = minutes.Minutes.from_table(snapshots)
    indices = sampling.sample_minutes(table, count)
    names, counts = np.unique(table.sector[indices], return_counts=True)
    sector_counts = [f"{n:,} of {name}" for name, n in zip(names, counts, strict=True)]
    receipt.add_note("To rate", format_names(sector_counts, 12))
    return _render_page(config, table, indices), receipt


def _render_page(config: DataConfig, table: minutes.Minutes, indices: np.ndarray) -> str:
    """Renders the minutes at `indices` of `table`. The page contains no level or density."""
    lags_s = units.SECONDS_PER_MINUTE * np.arange(LEAD_MINUTES + _TRAIL_MINUTES + 1)
    replay_indices = table.find_minutes(
        np.subtract.outer(table.time_s[indices], lags_s).ravel(),
        np.repeat(table.sector[indices], len(lags_s)),
    )
    traffic = table.take(np.unique(replay_indices[replay_indices >= 0]))
    if traffic.counts.sum() > replay.MAX_POSITIONS:
        raise errors.InputError(
            f"--minutes={len(indices)} selects {traffic.counts.sum():,} aircraft positions, above "
            f"the page limit of {replay.MAX_POSITIONS:,}. Reduce --minutes."
        )
    scene_json = json.dumps(replay.encode_scene(traffic), default=np.ndarray.tolist)
    items = zip(table.sector[indices].tolist(), table.time_s[indices].tolist(), strict=True)
    data = {
        "scenes": [json.loads(scene_json)],
        "airspaces": list(replay.describe_airspaces(config, table).items()),
        "items": list(items),
        "lead_s": LEAD_MINUTES * units.SECONDS_PER_MINUTE,
        "span_s": [int(table.time_s.min()), int(table.time_s.max())],
        # Part of the localStorage key. The page offers the ratings stored under any other
        # fingerprint that match its sector names and `span_s`.
        "fingerprint": hashlib.sha256(scene_json.encode()).hexdigest()[:16],
    }
    return replay.render_page("label", data, levels=LEVELS, count=len(indices))
