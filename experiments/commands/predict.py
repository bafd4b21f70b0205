"""The implementation of `python -m experiments.predict`, `api.predict` and `api.conflicts`."""

import collections
import datetime
import sys

import numpy as np
import pandas as pd

from data_tools import files, pipeline
from data_tools.config import STREAM, DataConfig
from data_tools.readers import times
from data_tools.receipt import Receipt
from experiments.load import forecaster
from hgrl_jax import errors, units
from hgrl_jax.forecasting import (
    conflict_probe,
    horizons,
    paths,
    precedents,
    predictors,
    scores,
    weights,
)
from hgrl_jax.forecasting import history as histories
from hgrl_jax.io import atomic

_MINUTE_S = units.SECONDS_PER_MINUTE
_POSITION_COLUMNS = ["latitude", "longitude", "altitude_ft"]


def _parse_minute(at: str | datetime.datetime, config: DataConfig) -> int:
    """Returns the minute since 1970 of `at`, which is in `config.time_zone` unless it has one."""
    try:
        time = datetime.datetime.fromisoformat(at) if isinstance(at, str) else at
        return int(times.parse_seconds(pd.Series([time]), config)[0] // _MINUTE_S)
    except errors.InputError:
        raise
    except ValueError:
        raise errors.InputError(f"at is {at!r}; write a time such as 2024-03-14T10:30.") from None


def _format_minute(minute: int) -> str:
    return times.format_iso(minute * _MINUTE_S)


class Session:
    """Predicts the aircraft of `config.tracks`, or of `frame`, at the minute `at`.

    An empty `at` is the last minute. Paths last `horizon_min`, from the weights at `model_path`.

    Attributes:
        receipt: describes the input as far as it was read, and any scores.
    """

    def __init__(
        self,
        config: DataConfig,
        at: str | datetime.datetime,
        horizon_min: int,
        model_path: atomic.PathLike,
        frame: pd.DataFrame | None = None,
    ) -> None:
        if horizon_min not in range(1, horizons.MAX_HORIZON_MIN + 1):
            raise errors.InputError(
                f"horizon_min is {horizon_min!r}; use 1 to {horizons.MAX_HORIZON_MIN} minutes."
            )
        self.receipt, self._horizons_min = Receipt(), np.arange(1, int(horizon_min) + 1)
        self._params, self._model_path = weights.load_weights(model_path), model_path
        self._read_states(config, _parse_minute(at, config) if at else None, frame)
        keys = histories.hash_flights(self._present["flight"])
        rows = np.arange(*self._history.find_first_row(np.array([0, 1]) + self._minute))
        self._rows = rows[np.searchsorted(self._history.get_flights(rows), keys)]
        self.receipt.notes["Predicted"] = [
            f"{len(rows):,} aircraft from {_format_minute(self._minute)}, for {horizon_min} min"
        ]

    def _read_states(self, config: DataConfig, at: int | None, frame: pd.DataFrame | None) -> None:
        """Reads the history that precedes the minute `at`, and the outcomes that follow it."""
        parts: collections.deque[histories.History] = collections.deque()
        present = pd.DataFrame()
        span: list[int] = []
        for states in pipeline.iter_state_tables(config, self.receipt, frame):
            forecaster.check_causal(states)
            if (states := states.dropna(subset="flight")).empty:
                continue
            parts.append(histories.History.from_table(states))
            minutes = times.to_epoch_seconds(states["time"]) // _MINUTE_S
            span = [*(span[:1] or [int(minutes[0])]), int(minutes[-1])]
            self._minute = span[1] if at is None else at
            if (minutes == self._minute).any():
                present = states[minutes == self._minute]
            # The search periods end up to an hour before the minute.
            while len(parts) > 1 and (
                parts[0].get_minutes(-1)
                < min(self._minute, span[1]) - precedents.MAX_HISTORY_MIN - 120
            ):
                parts.popleft()
            if len(present) and span[1] >= self._minute + self._horizons_min[-1]:
                break
        if not span:
            raise errors.InputError("The tracks have no airborne aircraft at any whole minute.")
        if present.empty:
            raise errors.InputError(
                f"No aircraft is tracked at {_format_minute(self._minute)}. Choose a minute "
                f"with traffic, from {_format_minute(span[0])} to {_format_minute(span[1])}."
            )
        self._present = present.sort_values("flight")
        self._history = histories.History.concatenate(parts)

    def _convert_times(self, offsets_min: np.ndarray) -> pd.DatetimeIndex:
        return times.to_utc(self._minute * _MINUTE_S + np.rint(offsets_min * _MINUTE_S).astype(int))

    def sample_paths(self) -> pd.DataFrame:
        """Returns a row for each flight, sample and minute, until that sample's track ends."""
        predictor = forecaster.load_predictor(self._params)
        points, is_tracked = predictor(self._history, self._rows, self._horizons_min)
        flight, sample, step = np.nonzero(is_tracked.swapaxes(1, 2))
        positions = points[flight, step, sample, :3].astype(float)
        return pd.DataFrame(
            {
                "flight": self._present["flight"].array.take(flight),
                "sample": sample,
                "time": self._convert_times(self._horizons_min).take(step),
                "latitude": positions[:, 0].round(5),
                "longitude": positions[:, 1].round(5),
                "altitude_ft": positions[:, 2].round(),
            }
        )

    def find_conflicts(self) -> pd.DataFrame:
        """Returns the pairs that would lose separation if nobody acted, the most probable first."""
        predictor = predictors.NetworkPredictor(self._params, use_conflicts=False)
        found = conflict_probe.find_conflicts(
            self._present[_POSITION_COLUMNS].to_numpy(float),
            *predictor(self._history, self._rows, self._horizons_min),
        )
        rows = pd.DataFrame(
            {
                "flight": self._present["flight"].array.take(found.pairs[0]),
                "other_flight": self._present["flight"].array.take(found.pairs[1]),
                "time": self._convert_times(found.time_min),
                "probability": found.probability.round(3),
            }
        )
        self.receipt.notes["Conflicts"] = [
            f"{len(rows):,} pairs, {np.sum(found.probability >= 0.5):,} with a probability of at "
            "least 0.5, if nobody acts"
        ]
        return rows.sort_values(["probability", "time"], ascending=[False, True], ignore_index=True)

    def note_scores(self) -> None:
        """Adds to the receipt the errors of the prediction, beside those of constant velocity."""
        last_min = len(self._horizons_min)
        horizons_min = paths.get_knots_min(last_min).clip(max=last_min)
        values = scores.compute_scores(self._params, self._history, self._rows, horizons_min)
        lines = [
            "{horizon_min} min, {aircraft:,} aircraft: mean 3-D error {error_nm:.2f} NM (constant "
            "velocity {baseline_error_nm:.2f}); log-likelihood {log_likelihood:.2f} "
            "({baseline_log_likelihood:.2f})".format(**row)
            for row in scores.summarize_errors(values, horizons_min, self._rows)
        ]
        self.receipt.notes["Score"] = lines or ["none: the tracks end here; set an earlier time"]
        first, last = np.array(weights.TRAINING_PERIOD, "M8[m]").astype(int)
        is_seen = weights.flag_training_region(*self._present[_POSITION_COLUMNS[:2]].to_numpy().T)
        if (
            self._model_path == weights.PRETRAINED
            and first <= self._minute <= last
            and is_seen.any()
        ):
            self.receipt.add_note(
                "Score",
                f"the shipped weights trained on {is_seen.sum():,} of these aircraft, so their "
                "skill is overstated",
            )


def run_command(session: Session, output_path: str, conflicts_path: str, *, score: bool) -> None:
    """Writes `output_path` and `conflicts_path`, if set, and prints the receipt, with `score`."""
    if output_path:
        files.write_tables([session.sample_paths()], output_path, use_arrow=output_path != STREAM)
    if conflicts_path:
        files.write_tables([session.find_conflicts()], conflicts_path)
    if score:
        session.note_scores()
    is_piped = STREAM in (output_path, conflicts_path)
    print(session.receipt, file=sys.stderr if is_piped else sys.stdout)
