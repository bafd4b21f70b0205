"""Applies the advised level restrictions to the real tracks, beside flights chosen by entry time.

python -m experiments.studies.restrictions --tracks=usa --sectors=calibrated.geojson

A warning is acted on unless its sector had advice in the preceding horizon. Each alternative
restricts as many flights for each warning, among the listed ones that can still be restricted.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from data_tools import cli, pipeline
from data_tools.airspace import volumes
from data_tools.config import DataConfig
from data_tools.receipt import Receipt
from data_tools.snapshots import state_table
from experiments.cli import flag_checks, runtime
from experiments.load import airspace, flights, forecaster, recording, settings
from hgrl_jax.forecasting import weights

HORIZON_MIN = 15
# A restriction applies to the flight's time in the sector until this long after the warned minute.
_DURATION = pd.Timedelta(minutes=20)


def flag_overloads(states: pd.DataFrame, groups: airspace.Groups) -> np.ndarray:
    """Returns `[T, G]` the overloads of `groups` in the state table `states`."""
    observed = recording.Observer(groups.sectors).observe_states(states)
    return observed.measure_groups(groups.masks, groups.limits).is_overloaded


def apply_restrictions(
    states: pd.DataFrame, sectors: Sequence[volumes.Sector], restrictions: pd.DataFrame
) -> pd.DataFrame:
    """Returns `states` with each row of `restrictions` held at its level while in its sector."""
    by_name, rows_by_flight = {s.name: s for s in sectors}, states.groupby("flight").indices
    coordinates = states[list(state_table.COORDINATES)].to_numpy()
    altitude_ft = coordinates[:, 2].copy()
    for row in restrictions.itertuples():
        index = rows_by_flight[row.flight]
        end = row.time + pd.Timedelta(minutes=row.horizon_min) + _DURATION
        index = index[states["time"].iloc[index].between(row.time, end, "right")]
        is_inside = by_name[row.sector].contains(*coordinates[index].T)
        altitude_ft[index[is_inside]] = row.restriction_ft
    return states.assign(altitude_ft=altitude_ft)


def select_warnings(rows: pd.DataFrame) -> pd.DataFrame:
    """Returns the `rows` of the warnings with advice, at most one in a horizon for each sector."""
    advised = rows.dropna(subset="restriction").drop_duplicates(["time", "sector"])
    next_times: dict[str, pd.Timestamp] = {}
    selected = []
    for row in advised.itertuples():
        if row.time >= next_times.get(row.sector, row.time):
            next_times[row.sector] = row.time + pd.Timedelta(minutes=row.horizon_min)
            selected.append(row.Index)
    return rows.merge(rows.loc[selected, ["time", "sector"]])


def compare_choices(config: DataConfig) -> pd.DataFrame:
    """Returns the overloads that each choice of flights removes and creates in `config`."""
    receipt = Receipt()
    groups = airspace.read_sectors(config, settings.OVERLOAD, receipt)
    predictor = forecaster.load_predictor(weights.PRETRAINED)
    model = forecaster.Forecaster(groups, predictor, [HORIZON_MIN], stride_min=5)
    lister = flights.FlightLister(groups, predictor, [HORIZON_MIN])
    tables = list(pipeline.iter_state_tables(config, receipt))
    parts = [
        lister.build_rows(states, model.sampler.history, *batch)
        for states in tables
        for batch in model.iter_batches(states)
    ]
    rows, states = select_warnings(pd.concat(parts, ignore_index=True)), pd.concat(tables)
    choices = {"advised": rows.dropna(subset="restriction")}
    counts = rows.groupby(["time", "sector"])["restriction"].transform("count")
    feasible = rows.dropna(subset="nearest_level_ft")
    for name, is_ascending in [("first to enter", True), ("last to enter", False)]:
        ranks = feasible.groupby(["time", "sector"])["entry_time"].rank("first", is_ascending)
        chosen = feasible[ranks <= counts[feasible.index]]
        choices[name] = chosen.assign(restriction_ft=chosen["nearest_level_ft"])
    before, results = flag_overloads(states, groups), {}
    for name, restrictions in choices.items():
        after = flag_overloads(apply_restrictions(states, groups.sectors, restrictions), groups)
        results[name] = {
            "flights": len(restrictions),
            "overloaded minutes": before.sum(),
            "removed": np.sum(before & ~after),
            "created": np.sum(after & ~before),
            "net reduction": before.sum() - after.sum(),
        }
    return pd.DataFrame.from_dict(results, orient="index")


def main() -> None:
    """Prints the comparison."""
    config = cli.get_data_config()
    flag_checks.check_files(config, table="-")
    runtime.configure_jax()
    print(compare_choices(config).to_string())


if __name__ == "__main__":
    cli.define_data_flags(skip=("ratings", "num_levels", "minute_means", "instructions"))
    cli.run(main)
