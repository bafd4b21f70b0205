"""Plans when to split and merge sectors, and reports their capacity and hot spots.

    python -m experiments.plan --tracks=swiss --sectors=swiss --out=scheme.csv \\
        --capacity=capacity.csv --report=plan.html
    python -m experiments.plan --tracks=states.parquet --sectors=sectors.geojson \\
        --groups='A+B,A+B+C' --horizon_min=15 --out=scheme.csv
"""

import dataclasses
import sys

from absl import flags

from data_tools import cli, files
from data_tools.config import STREAM
from experiments.cli import flag_checks
from experiments.planning import settings
from hgrl_jax import errors
from hgrl_jax.io import atomic
lazy from experiments.cli import runtime
lazy from experiments.planning import planner, report, summaries


def main() -> None:
    """Validates the flags before importing JAX, then writes the outputs and prints a receipt."""
    config, options = cli.get_data_config(), flags.FLAGS
    plan_settings = settings.PlanSettings(
        **{name: getattr(options, name) for name in settings.HELP}
    )
    if config.tracks == STREAM:
        raise errors.InputError("plan needs a recording; save the feed and pass it to --tracks.")
    flag_checks.check_files(config, table=options.out or options.capacity, page=options.report)
    if options.out and options.capacity:
        flag_checks.check_files(config, table=options.capacity, page=options.report)
        files.check_outputs([], options.out, model=options.capacity)
    runtime.configure_jax()
    if options.out or options.report:
        plan = planner.make_plan(config, plan_settings)
        capacity = summaries.build_capacity_table(plan.recording) if options.capacity else None
        receipt = plan.receipt
    else:
        capacity, receipt = planner.measure_capacity(config)
    if options.out:
        files.write_tables([plan.scheme.rows], options.out)
    if capacity is not None:
        files.write_tables([capacity], options.capacity)
    if options.report:
        with atomic.write_atomically(options.report) as temporary_path:
            temporary_path.write_text(report.render_page(plan), "utf-8")
    print(receipt, file=sys.stderr if STREAM in (options.out, options.capacity) else sys.stdout)


if __name__ == "__main__":
    cli.define_data_flags(skip=("ratings", "num_levels", "minute_means", "instructions"))
    cli.define_flag("out", "", "The scheme: a .csv, .csv.gz or .parquet file, or - for stdout.")
    cli.define_flag("capacity", "", "A table of each sector's capacity figures; as for --out.")
    cli.define_flag("report", "", "A printable .html page, with no tracks in it.")
    for field in dataclasses.fields(settings.PlanSettings):
        cli.define_flag(field.name, field.default, settings.HELP[field.name])
    cli.run(main)
