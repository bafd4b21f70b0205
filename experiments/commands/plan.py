"""The implementation of `python -m experiments.plan`."""

import sys

from data_tools import files
from data_tools.airspace import export
from data_tools.config import STREAM, DataConfig
from experiments.commands import driver
from experiments.load import capacity, planner, settings
lazy from experiments.load import live_plan
lazy from experiments.reports import plan_report


def run_command(
    config: DataConfig,
    options: settings.PlanSettings,
    output_path: str,
    capacity_path: str,
    report_path: str,
    calibration_path: str,
) -> None:
    """Plans `config.tracks` with `options`, writes each path that is set, and prints a receipt."""
    plan = planner.make_plan(config, options)
    if output_path or report_path or options.has_scheme:
        rows = plan.scheme.rows
    else:
        del plan.receipt.notes["Candidates"]
    if output_path:
        files.write_tables([rows], output_path)
    if capacity_path:
        files.write_tables([capacity.build_capacity_table(plan)], capacity_path)
    if calibration_path:
        export.write_geojson(calibration_path, capacity.calibrate_sectors(plan))
    if report_path:
        driver.write_page(report_path, plan_report.render_page(plan))
    print(plan.receipt, file=sys.stderr if STREAM in (output_path, capacity_path) else sys.stdout)


def run_feed(
    config: DataConfig,
    options: settings.PlanSettings,
    output_path: str,
    report_path: str,
    wait_s: int,
) -> None:
    """Advises on the feed with `options`, and keeps `output_path` and `report_path` current."""
    session = live_plan.LivePlanner(config, options)

    def render_page() -> str:
        plan = session.build_plan()
        return plan_report.render_page(plan) if plan else ""

    rows = session.iter_rows(session.open_feed(wait_s))
    driver.write_outputs(config, rows, session.receipt, output_path, report_path, render_page)
