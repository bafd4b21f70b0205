"""The page of `forecast --report`: what is coming, and how earlier forecasts turned out."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from data_tools.receipt import Receipt
from experiments.load import forecaster, scoring
from experiments.load.airspace import Groups
from experiments.reports import forecast_history, formats, live_page, packing, templates
from hgrl_jax import units
from hgrl_jax.load import overload

# The page holds the latest minutes, up to this many, and up to this many forecasts.
MAX_MINUTES, MAX_FORECASTS = 24 * 60, 500_000
_MAX_TABLE_ROWS = 200
# A sector's sentence is about the horizon nearest to this.
_SKILL_HORIZON_MIN = 15
_MINUTE_S = units.SECONDS_PER_MINUTE


class Report:
    """Accumulates the forecasts of `groups` at `horizons_min`, and renders them as a page."""

    def __init__(self, groups: Groups, horizons_min: Sequence[int]) -> None:
        self._groups, self._horizons_min = groups, list(horizons_min)
        affordable_min = MAX_FORECASTS // (len(groups.masks) * len(horizons_min))
        self._window_min = min(max(affordable_min, max(horizons_min) + 60), MAX_MINUTES)
        self._history: forecast_history.History | None = None
        self._is_truncated = False
        self._flights: dict[int, dict[str, Any]] = {}

    def add_forecasts(self, forecasts: forecaster.Forecasts) -> None:
        """Appends `forecasts`. They replace any minutes that a live feed repeats."""
        history = forecast_history.quantize_forecasts(forecasts, self._groups.limits)
        if self._history is not None:
            earlier = self._history.take(self._history.minutes < history.minutes[0])
            history = forecaster.concatenate_batches([earlier, history])
        is_recent = history.minutes > history.minutes[-1] - self._window_min
        self._is_truncated |= not is_recent.all()
        self._history = history.take(is_recent)
        self._flights = {
            minute: warnings
            for minute, warnings in self._flights.items()
            if self._history.minutes[0] <= minute < forecasts.minutes[0]
        }

    def add_flights(self, rows: pd.DataFrame) -> None:
        """Stores `rows` of `--flights`, for the warnings of the forecasts that were last added."""
        indices = {sector.name: index for index, sector in enumerate(self._groups.sectors)}
        for row in rows.astype(object).where(rows.notna(), None).itertuples():
            warnings = self._flights.setdefault(int(row.time.timestamp()) // _MINUTE_S, {})
            key = f"{indices[row.sector]}-{row.horizon_min}"
            warning = warnings.setdefault(key, {"advice": row.advice, "flights": []})
            if row.flight is not None:
                warning["flights"].append(_format_flight(row))

    def render_page(self, scorecard: scoring.Scorecard, receipt: Receipt) -> str:
        """Returns the HTML of the forecasts, their `scorecard` and `receipt`; "" without any."""
        if (history := self._history) is None:
            return ""
        names, limits = [sector.name for sector in self._groups.sectors], self._groups.limits
        overloads = forecast_history.find_overloads(history, self._horizons_min)
        cause_names = [formats.format_causes([text]) for text in _list_cause_texts()]
        data = {
            "sectors": names,
            "horizons_min": self._horizons_min,
            "warning_percent": forecast_history.WARNING_PERCENT,
            "cause_names": cause_names,
            "peak_occupancy": np.nan_to_num(limits.peak_occupancy).tolist(),
            "load_limit": np.nan_to_num(limits.load).tolist(),
            "packed": packing.pack_data({"history": history._asdict(), "flights": self._flights}),
        }
        return templates.ENVIRONMENT.get_template("forecast.html").render(
            data=data,
            span=formats.format_period(*(_MINUTE_S * history.minutes[[0, -1]])),
            unobserved_min=live_page.count_unobserved_minutes(history.observed_load >= 0),
            is_truncated=self._is_truncated,
            max_spacing_min=forecast_history.MAX_SPACING_MIN,
            overload_count=len(overloads),
            warned_count=sum(row["lead_min"] > 0 for row in overloads),
            overloads=[
                row
                | {
                    "period": formats.format_period(
                        _MINUTE_S * row["first"], _MINUTE_S * row["last"]
                    )
                }
                for row in overloads[:_MAX_TABLE_ROWS]
            ],
            skills=_describe_sectors(scorecard.sums, self._horizons_min, overloads),
            scores=_format_scores(scorecard.compute_scores()),
            receipt=str(receipt),
        )


def _format_flight(row: Any) -> list[str]:
    """Returns the cells of `row` of `--flights`, for `FLIGHT_COLUMNS` in forecast.js."""
    entry = f"{row.entry_time:%H:%M}" if row.entry_time else ""
    return [
        row.callsign or row.flight,
        f"{row.inside_probability:.0%}",
        f"{entry}, inside" if row.entry_time and row.entry_time <= row.time else entry,
        f"{row.load_share:.0%}",
        f"{row.restriction}, in {row.receiver}" if row.restriction else "",
    ]


def _list_cause_texts() -> list[str]:
    """Returns the value of the column `overload` for each value of `History.causes`."""
    bits = np.arange(len(overload.CAUSES))
    codes = np.arange(2 ** len(bits))
    return overload.format_causes(codes[:, None] >> bits & 1).tolist()


def _describe_sectors(
    sums: dict[str, np.ndarray], horizons_min: Sequence[int], overloads: list[dict[str, Any]]
) -> list[tuple[int, str]]:
    """Returns each sector's index and its skill in words, by descending missed overloads."""
    leads_min: list[list[int]] = [[] for _ in sums["count"].T]
    for row in overloads:
        leads_min[row["sector"]].append(row["lead_min"])
    distances_min = np.abs(np.array(horizons_min) - _SKILL_HORIZON_MIN)
    skills = []
    for sector, leads in enumerate(leads_min):
        sector_sums = {name: values[:, sector] for name, values in sums.items()}
        warned_count, warning_count = np.count_nonzero(leads), int(sector_sums["warnings"].sum())
        text = f"Overloads warned: {warned_count} of {len(leads)}" if leads else "No overload"
        if warning_count:
            text += (
                f"; warnings that came true: {sector_sums['hits'].sum():,.0f} of {warning_count:,}."
            )
        else:
            text += "; no warning has fallen due."
        h = np.where(sector_sums["count"] > 0, distances_min, np.inf).argmin()
        if count := sector_sums["count"][h]:
            text += (
                f" {horizons_min[h]} minutes ahead, the count was off by "
                f"{sector_sums['aircraft'][h] / count:.1f} aircraft on average (persistence "
                f"{sector_sums['persistence_aircraft'][h] / count:.1f}), and in its range "
                f"{sector_sums['in_range'][h] / count:.0%} of the time."
            )
        else:
            text += " No forecast has an observed outcome."
        skills.append((sector, text))
    return sorted(skills, key=lambda skill: -leads_min[skill[0]].count(0))


def _format_scores(scores: pd.DataFrame) -> pd.DataFrame:
    def format_pair(name: str, pattern: str) -> list[str]:
        pairs = zip(scores[name], scores[f"persistence_{name}"], strict=True)
        texts = [["n/a" if np.isnan(v) else format(v, pattern) for v in pair] for pair in pairs]
        return [f"{forecast} ({persistence})" for forecast, persistence in texts]

    return pd.DataFrame(
        {
            "Horizon": [f"{horizon_min} min" for horizon_min in scores.index],
            "Forecasts": scores["count"].map("{:,}".format),
            "Aircraft error": format_pair("aircraft", ".2f"),
            "Density error": format_pair("density", ".2f"),
            "In 90% range": scores["in_range"].map("{:.0%}".format),
            "Overloaded minutes": scores["overloads"].map("{:,}".format),
            "Warning precision": format_pair("precision", ".0%"),
            "Warning recall": format_pair("recall", ".0%"),
        }
    )
