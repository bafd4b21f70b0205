"""Plans when to split and merge sectors, and reports their capacity and hot spots.

    python -m experiments.plan --tracks=swiss --sectors=swiss --out=scheme.csv \\
        --capacity=capacity.csv --report=plan.html
    python -m experiments.plan --tracks=states.parquet --sectors=sectors.geojson \\
        --groups='A+B,A+B+C' --horizon_min=15 --out=scheme.csv
    python -m experiments.plan --tracks=days/ --sectors=sectors.geojson --date=2024-03-14 --out=-
    python -m experiments.plan --tracks=swiss --sectors=swiss --scheme=scheme.csv --growth=1.1 \\
        --out=scored.csv
    feed | python -m experiments.plan --tracks=- --sectors=sectors.geojson --horizon_min=15 \\
        --out=advice.csv --report=plan.html
"""

import dataclasses

from absl import flags

from data_tools import cli, files
from data_tools.config import STREAM
from experiments.cli import flag_checks
from experiments.load import settings
from hgrl_jax import errors
lazy from experiments.cli import runtime
lazy from experiments.commands import plan


def main() -> None:
    """Validates the flags before importing JAX, then writes the outputs and prints a receipt."""
    config, options = cli.get_data_config(), flags.FLAGS
    plan_settings = settings.PlanSettings(
        **{name: getattr(options, name) for name in settings.HELP}
    )
    is_live = config.tracks == STREAM
    if is_live and (not options.horizon_min or options.capacity or options.calibrate):
        raise errors.InputError(
            "A live feed needs --horizon_min, and writes only --out and --report. Otherwise, "
            "save the feed and pass it to --tracks."
        )
    outputs = options.out, options.capacity, options.report, options.calibrate
    inputs = [config.tracks, config.sectors, options.model, options.scheme, options.history]
    if options.calibrate and not options.calibrate.lower().endswith((".geojson", ".json")):
        raise errors.InputError(f"--calibrate is {options.calibrate!r}; use a .geojson file.")
    if options.calibrate and (options.date or options.growth != 1):
        raise errors.InputError("--calibrate fits the recorded traffic; omit --date and --growth.")
    if options.scheme:
        files.require_paths(options.scheme)
    flag_checks.check_inputs(config, options.model)
    for table in (options.out, options.capacity):
        flag_checks.check_table(table)
    files.check_outputs(inputs, options.out or options.capacity, options.report, options.calibrate)
    if options.out and options.capacity:
        files.check_outputs(inputs, options.capacity, options.report, options.out)
    flag_checks.check_feed(config, options.out, options.report)
    runtime.configure_jax()
    if is_live:
        plan.run_feed(config, plan_settings, options.out, options.report, options.wait_s)
    else:
        plan.run_command(config, plan_settings, *outputs)


if __name__ == "__main__":
    cli.define_data_flags(skip=("ratings", "num_levels", "minute_means", "instructions"))
    cli.define_flag("out", "", "The scheme: a .csv, .csv.gz or .parquet file, or - for stdout.")
    cli.define_flag("capacity", "", "A table of each sector's capacity figures; as for --out.")
    cli.define_flag("report", "", "A printable .html page, with no tracks in it.")
    cli.define_flag(
        "calibrate", "", "A .geojson file: the sectors, with limits fitted to the traffic."
    )
    for field in dataclasses.fields(settings.PlanSettings):
        cli.define_flag(field.name, field.default, settings.HELP[field.name])
    flag_checks.define_wait_flag()
    cli.run(main)
