"""The implementation of `python -m experiments.indicators`."""

import sys

import pandas as pd

from data_tools import files
from data_tools.config import STREAM, DataConfig
from experiments.commands import driver
from experiments.load import interaction_hours
from hgrl_jax import errors
lazy from experiments.reports import indicator_report

_FREQUENCIES = {"day": "D", "hour": "h"}
_DECIMALS = 6


def compute_rows(
    config: DataConfig, period: str, tracks: pd.DataFrame | None = None
) -> tuple[pd.DataFrame, interaction_hours.InteractionHours]:
    """Returns a row for each `period` and sector, and the hours of `tracks` or `config.tracks`."""
    if period not in _FREQUENCIES:
        raise errors.InputError(f"period is {period!r}; use day or hour.")
    hours = interaction_hours.measure_hours(config, tracks)
    start = hours.by_sector["start"].dt.floor(_FREQUENCIES[period])
    sums = hours.by_sector.groupby([start, "sector"])[list(interaction_hours.HOURS)].sum()
    rows = interaction_hours.add_indicators(sums).round(_DECIMALS)
    return rows.swaplevel().reset_index(), hours


def run_command(config: DataConfig, period: str, output_path: str, report_path: str) -> None:
    """Measures `config.tracks` by `period`, writes each path that is set, and prints a receipt."""
    rows, hours = compute_rows(config, period)
    if output_path:
        files.write_tables([rows], output_path)
    if report_path:
        driver.write_page(report_path, indicator_report.render_page(hours))
    print(hours.receipt, file=sys.stderr if output_path == STREAM else sys.stdout)
