"""Compares one day of `experiments.indicators` with the Performance Review Unit's values.

    python -m experiments.studies.published_complexity --indicators=indicators.csv \\
        --published=complexity.csv
"""

import pandas as pd
from absl import flags

from data_tools import cli
from data_tools.readers import tables
from hgrl_jax import errors

# The columns of the Unit's traffic complexity dataset.
_PUBLISHED_COLUMNS = {
    "ENTITY_NAME": "sector",
    "CPLX_FLIGHT_HRS": "flight_hours",
    "CPLX_INTER": "interaction_hours",
    "VERTICAL_INTER_HRS": "vertical_hours",
    "HORIZ_INTER_HRS": "horizontal_hours",
    "SPEED_INTER_HRS": "speed_hours",
}
_KINDS = ("vertical", "horizontal", "speed")
MIN_COVERAGE = 0.55


def compare_hours(measured: pd.DataFrame, published: pd.DataFrame) -> pd.DataFrame:
    """Returns the scores and ratios of the sectors in the indices of `measured` and `published`.

    `coverage` is the ratio of flight hours. Adjusted density is proportional to the traffic, so
    its ratio, `density`, is divided by `coverage`. The other ratios are of the shares of each kind.
    """
    measured, published = measured.align(published, join="inner")
    ratio = measured / published
    table = pd.DataFrame({"coverage": ratio["flight_hours"]})
    for name, hours in (("score", measured), ("published_score", published)):
        table[name] = 60 * sum(hours[f"{kind}_hours"] for kind in _KINDS) / hours["flight_hours"]
    table["density"] = ratio["interaction_hours"] / ratio["flight_hours"] ** 2
    for kind in _KINDS:
        table[kind] = ratio[f"{kind}_hours"] / ratio["interaction_hours"]
    return table.sort_values("published_score", ascending=False)


def main() -> None:
    """Prints the comparison, and its summary over the sectors above `MIN_COVERAGE`."""
    hours = []
    for path in (flags.FLAGS.indicators, flags.FLAGS.published):
        table = tables.read(path, numeric=True).rename(columns=_PUBLISHED_COLUMNS)
        names = list(_PUBLISHED_COLUMNS.values())
        if missing := [name for name in names if name not in table]:
            raise errors.InputError(f"{path} lacks the columns for {', '.join(missing)}.")
        hours.append(table[names].groupby("sector").sum())
    table = compare_hours(*hours)
    covered = table[table["coverage"] > MIN_COVERAGE]
    correlation = covered["score"].corr(covered["published_score"], method="spearman")
    print(table.round(2).to_string())
    print(f"{len(covered)} sectors have over {MIN_COVERAGE:.0%} of the published flight hours.")
    print(f"Rank correlation of their scores: {correlation:.3f}")
    print(covered[["density", *_KINDS]].agg(["min", "median", "max"]).round(2).to_string())


if __name__ == "__main__":
    cli.define_flag("indicators", "", "The output of experiments.indicators.")
    cli.define_flag("published", "", "The Unit's rows for the same days and sector names.")
    cli.run(main)
