"""Scores forecasts against what followed, and against persistence."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from experiments.load import forecaster
from hgrl_jax.forecasting import correction
from hgrl_jax.load import overload

_SUMS = (
    *("count", "aircraft", "density", "persistence_aircraft", "persistence_density", "in_range"),
    *("overloads", "warnings", "hits", "persistence_warnings", "persistence_hits"),
)


def find_outcomes(forecasts: forecaster.Forecasts, horizons_min: Sequence[int]) -> np.ndarray:
    """Returns `[T, H, G, MEASURES]` what `forecasts` observed `horizons_min` later, or NaN."""
    due = forecasts.minutes[:, None] + np.array(horizons_min)
    index = np.minimum(np.searchsorted(forecasts.minutes, due), len(due) - 1)
    is_found = forecasts.minutes[index] == due
    return np.where(is_found[..., None, None], forecasts.observed[index], np.nan)


class Scorecard:
    """Scores consecutive forecasts of sectors with `limits` at `horizons_min`."""

    def __init__(self, limits: overload.Limits, horizons_min: Sequence[int]) -> None:
        self._limits, self._horizons_min = limits, horizons_min
        self._recent: forecaster.Forecasts | None = None
        self._sums = np.zeros((len(_SUMS), len(horizons_min), len(limits.load)))

    @property
    def sums(self) -> dict[str, np.ndarray]:
        """The `[H, G]` totals of the verified forecasts, by name."""
        return dict(zip(_SUMS, self._sums, strict=True))

    def add_forecasts(self, latest: forecaster.Forecasts) -> None:
        """Scores the forecasts whose outcomes are in `latest`, and keeps those still pending."""
        is_continued = self._recent is not None and self._recent.minutes[-1] < latest.minutes[0]
        forecasts = latest
        if self._recent is not None and is_continued:
            forecasts = forecaster.concatenate_batches([self._recent, latest])
        outcomes = find_outcomes(forecasts, self._horizons_min)
        is_new = forecasts.minutes[:, None] + np.array(self._horizons_min) >= latest.minutes[0]
        mask = np.isfinite(outcomes[..., 0] + forecasts.mean[..., 0]) & is_new[..., None]
        low, high = correction.compute_count_range(
            forecasts.mean[..., 0], forecasts.variance[..., 0]
        )
        present = np.broadcast_to(forecasts.observed[:, None], outcomes.shape)
        overloads, persisted = (
            overload.flag_overload(v, self._limits) for v in (outcomes, present)
        )
        warnings = forecasts.probability >= overload.WARNING_PROBABILITY
        values = [
            mask,
            *(abs(v - outcomes)[..., m] for v in (forecasts.mean, present) for m in (0, 1)),
            (low <= outcomes[..., 0]) & (outcomes[..., 0] <= high),
            *(overloads, warnings, warnings & overloads, persisted, persisted & overloads),
        ]
        self._sums += np.sum(values, axis=1, where=mask)
        self._recent = forecaster.Forecasts(*(v[-max(self._horizons_min) :] for v in forecasts))

    def compute_scores(self) -> pd.DataFrame:
        """Returns a row for each horizon with a verified forecast. Errors are mean absolute.

        Sectors that were empty throughout are excluded, since any method is exact there.
        """
        is_used = self._sums[_SUMS.index("persistence_density")].sum(axis=0) > 0
        sums = pd.DataFrame(self._sums[..., is_used].sum(axis=-1).T, self._horizons_min, _SUMS)
        sums = sums[sums["count"] > 0].rename_axis("horizon_min")
        scores = sums[list(_SUMS[1:6])].div(sums["count"], axis=0)
        for prefix in ("", "persistence_"):
            scores[f"{prefix}precision"] = sums[f"{prefix}hits"] / sums[f"{prefix}warnings"]
            scores[f"{prefix}recall"] = sums[f"{prefix}hits"] / sums["overloads"]
        return scores.join(sums[["count", "overloads"]].astype(int))

    def format_lines(self) -> list[str]:
        """Returns the scores as lines of a receipt."""
        lines = [
            f"{row.Index:>3} min: mean error {row.aircraft:.2f} aircraft (persistence "
            f"{row.persistence_aircraft:.2f}), density {row.density:.2f} "
            f"({row.persistence_density:.2f}); {row.in_range:.0%} of {row.count:,} in range"
            for row in self.compute_scores().itertuples()
        ]
        return lines or ["not scored: no forecast has an observed outcome yet"]
