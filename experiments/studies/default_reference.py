"""Fits the default en-route reference density, and compares its overloads with Monitor Alert.

python -m experiments.studies.default_reference --tracks=usa --sectors=sectors.geojson

The fit uses the sectors that are wholly outside the held-out region of `usa`.
"""

import numpy as np
import pandas as pd

from data_tools import cli
from experiments.cli import flag_checks, runtime
from experiments.load import capacity, planner, settings
from hgrl_jax import levels
from hgrl_jax.forecasting import weights


def compare_with_monitor_alert(plan: planner.Plan) -> pd.DataFrame:
    """Returns a row for the sectors of `plan` outside the held-out region, inside it, and all.

    `reference` makes 1 the median load of the minutes that hold the Monitor Alert count.
    """
    sectors = plan.airspace.sectors
    table = capacity.build_capacity_table(plan).set_index("sector")
    counts = table["monitor_alert"].astype(float)[[sector.name for sector in sectors]].to_numpy()
    aircraft, density, load = np.moveaxis(plan.statistics.measures[:, : len(sectors), :3], 2, 0)
    west, south, east, north = np.array([sector.bounds for sector in sectors]).T
    latitude, longitude = weights.HELD_OUT_CORNER
    regions = {
        "outside": (north <= latitude) | (east <= longitude),
        "held out": (south >= latitude) & (west >= longitude),
        "all": np.ones(len(sectors), bool),
    }
    rows = {}
    for name, is_selected in regions.items():
        mask = np.isfinite(load) & is_selected
        is_at_count = mask & (aircraft == counts)
        is_overloaded = plan.statistics.is_overloaded[:, : len(sectors)]
        rows[name] = {
            "sectors": is_selected.sum(),
            "overloaded": pd.Series(is_overloaded[mask]).mean(),
            "above Monitor Alert": pd.Series((aircraft > counts)[mask]).mean(),
            "median load at it": pd.Series(load[is_at_count]).median(),
            "reference": pd.Series(density[is_at_count]).median() / levels.OVERLOAD_RATIO,
        }
    return pd.DataFrame.from_dict(rows, orient="index")


def main() -> None:
    """Prints the comparison."""
    config = cli.get_data_config()
    flag_checks.check_files(config, table="-")
    runtime.configure_jax()
    plan = planner.make_plan(config, settings.PlanSettings(overload="load"))
    print(compare_with_monitor_alert(plan).round(3).to_string())


if __name__ == "__main__":
    cli.define_data_flags(skip=("ratings", "num_levels", "minute_means", "instructions"))
    cli.run(main)
