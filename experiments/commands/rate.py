"""The implementation of `python -m experiments.rate` and `api.rate`."""

import collections
from collections.abc import Generator, Iterable

import pandas as pd

from data_tools.config import DataConfig
from data_tools.receipt import Receipt
from experiments.commands import driver
from experiments.inference import explanations, rating
from experiments.load import settings, sources
from hgrl_jax import trained
lazy from experiments.reports import rating_report


class Session:
    """Rates the input of `config`, or the tracks in `frame`, with `model`, which may be None.

    `max_drivers`, `overload` and `wait_s` are the values of `--drivers`, `--overload` and
    `--wait_s`.

    Attributes:
        receipt: describes the input and the levels.
        rated: the lazily rated minutes.
    """

    def __init__(
        self,
        config: DataConfig,
        model: trained.Trained | None,
        max_drivers: int,
        overload: str = settings.OVERLOAD,
        frame: pd.DataFrame | None = None,
        wait_s: int = 0,
    ) -> None:
        self.config, self.model = rating.resolve_data_config(config, model, frame), model
        self.receipt = Receipt()
        for warning in rating.list_model_warnings(model):
            self.receipt.add_note("Warning", warning)
        tables = sources.iter_snapshot_tables(
            self.config, self.receipt, frame, trained.get_forecaster(model), overload, wait_s
        )
        self.rated = rating.rate_tables(tables, model, max_drivers, overload, self.receipt)

    def iter_rows(self, rated: Iterable[rating.RatedMinutes]) -> Generator[pd.DataFrame]:
        """Yields the rows of `rated`, updating the level counts in the receipt."""
        source_counts: collections.Counter[str] = collections.Counter()
        unfamiliar_counts: collections.Counter[str] = collections.Counter()
        notes = self.receipt.notes
        for chunk in rated:
            source_counts.update(chunk.rows["source"].tolist())
            notes["Levels"] = [f"{count:,}: {name}" for name, count in source_counts.items()]
            fitted = chunk.rows[chunk.rows["source"] != rating.BY_FORECAST]
            unfamiliar_counts.update(filter(None, fitted.get("unfamiliar", ())))
            if unfamiliar_counts:
                reasons = {
                    reason
                    for text in unfamiliar_counts
                    for reason in text.split(explanations.SEPARATOR)
                }
                notes["Unfamiliar"] = [
                    f"{unfamiliar_counts.total():,} sector-minutes are far from the model's "
                    f"training traffic in {', '.join(sorted(reasons))}; do not rely on their levels"
                ]
            yield chunk.rows


def run_command(session: Session, output_path: str, report_path: str) -> None:
    """Runs `session`, and writes `output_path` and `report_path`, if set."""
    rated = session.rated
    if report_path:
        report = rating_report.Report(session.config, session.model)
        rated = report.record_batches(rated)
    driver.write_outputs(
        session.config,
        session.iter_rows(rated),
        session.receipt,
        output_path,
        report_path,
        lambda: report.render_page(session.receipt),
    )
