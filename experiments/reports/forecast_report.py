"""The page of `forecast --report`: forecasts drawn against what followed."""

from collections.abc import Sequence

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib import dates
from matplotlib.figure import Figure

from data_tools.airspace import volumes
from data_tools.receipt import Receipt
from experiments.load import forecaster, scoring
from experiments.reports import page
from hgrl_jax.forecasting import correction

MAX_SECTORS, MAX_MINUTES = 12, 24 * 60
_MAX_HORIZONS = 4
_FORECAST_COLOUR, _OBSERVED_COLOUR, _OVERLOAD_COLOUR = "#1f6fb5", "#1c2430", "#c0392b"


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
            "Overloads": scores["overloads"].map("{:,}".format),
            "Warning precision": format_pair("precision", ".0%"),
            "Warning recall": format_pair("recall", ".0%"),
        }
    )


@mpl.rc_context(page.STYLE)
def _plot_sector(
    forecasts: forecaster.Forecasts, column: int, horizons_min: Sequence[int]
) -> Figure:
    """Plots the sector at index `column`, with a row of panels for each of a few horizons."""
    shown = np.unique(np.linspace(0, len(horizons_min) - 1, _MAX_HORIZONS).round().astype(int))
    figure = Figure(figsize=(10.5, 0.6 + 1.45 * len(shown)))
    panels = figure.subplots(len(shown), 2, sharex=True, sharey="col", squeeze=False)
    # A NaN after each gap in time breaks the lines there.
    gaps = np.flatnonzero(np.diff(forecasts.minutes) > 1) + 1
    time = np.insert(forecasts.minutes, gaps, forecasts.minutes[gaps - 1] + 1).astype("M8[m]")
    observed, mean, variance = (
        np.insert(v[..., column, :], gaps, np.nan, 0) for v in forecasts[1:4]
    )
    for h, (left, right) in zip(shown, panels, strict=True):
        due = time + np.timedelta64(horizons_min[h], "m")
        low, high = correction.compute_count_range(mean[:, h, 0], variance[:, h, 0])
        left.fill_between(
            due, low, high, color=_FORECAST_COLOUR, alpha=0.2, lw=0, label="90% range"
        )
        right.axhline(1, color=_OVERLOAD_COLOUR, lw=0.8, ls="--")
        for axes, measure in ((left, 0), (right, 2)):
            axes.plot(time, observed[:, measure], color=_OBSERVED_COLOUR, lw=0.5, label="Observed")
            axes.plot(due, mean[:, h, measure], color=_FORECAST_COLOUR, lw=1, label="Forecast")
        left.set_ylabel(f"{horizons_min[h]} min ahead")
    for axes, title in zip(panels[0], ("Aircraft", "Load (overload from 1)"), strict=True):
        axes.set(title=title, ylim=(0, None))
        axes.xaxis.set_major_formatter(dates.ConciseDateFormatter(axes.xaxis.get_major_locator()))
    figure.legend(*panels[0, 0].get_legend_handles_labels(), loc="outside lower center", ncols=3)
    return figure


def render_page(
    forecasts: forecaster.Forecasts,
    sectors: Sequence[volumes.Sector],
    horizons_min: Sequence[int],
    scores: pd.DataFrame,
    receipt: Receipt,
) -> str:
    """Returns the HTML for `forecasts` of `sectors` at `horizons_min`, `scores` and `receipt`."""
    total_loads = np.nansum(forecasts.observed[..., 2], axis=0)
    busiest = np.argsort(-total_loads, kind="stable")[:MAX_SECTORS]
    busiest = busiest[total_loads[busiest] > 0]
    parts: list[page.Part] = [
        "Each forecast uses only the traffic up to the minute in which it was made. Load is "
        "dynamic density on the common scale: a proxy for workload, not controllers' ratings.",
        page.Heading("Skill on this recording"),
        "Errors are mean absolute errors. The figures in parentheses are for persistence, which "
        "assumes that nothing changes. A warning is an overload probability of at least "
        f"{scoring.WARNING_PROBABILITY:.0%}.",
        _format_scores(scores),
        f"The charts show {len(busiest)} of {len(sectors)} sectors, busiest first, for at most the "
        f"last {MAX_MINUTES // 60} hours. A forecast is drawn at the time (UTC) that it predicts.",
    ]
    for column in busiest:
        parts += [page.Heading(sectors[column].name), _plot_sector(forecasts, column, horizons_min)]
    parts += [page.Heading("Input"), page.Verbatim(str(receipt))]
    return page.render_page("Traffic forecasts", parts)
