"""Writes the output files and the terminal summary of a study."""

from collections.abc import Iterable
from typing import Any

import pandas as pd

from data_tools import files
from experiments.datasets import dataset, factor_tables
from experiments.reports import page
from experiments.runner import cross_validation, run_directory
from hgrl_jax import trained

QUICK_NOTE = "This is a quick run, a smoke test with reduced settings. Do not cite its scores."


def write_metrics(
    directory: run_directory.RunDirectory,
    data: dataset.Dataset | factor_tables.Table,
    metrics: dict[str, Any],
    predictions: pd.DataFrame | None = None,
) -> None:
    """Writes `metrics`, after the label and traffic types of `data`, and any `predictions`."""
    header = {"labels": data.labels, "traffic": data.traffic, "quick": directory.is_quick}
    directory.write_json("metrics.json", header | metrics)
    if predictions is not None:
        predictions = predictions.assign(quick=True) if directory.is_quick else predictions
        files.write_csv(predictions, directory.get_output_path("predictions.csv"))


def write_model(
    directory: run_directory.RunDirectory,
    data: dataset.Dataset,
    trial: cross_validation.ModelSpec,
    result: cross_validation.CrossValidationResult,
) -> trained.Trained:
    """Saves and returns `trial`, refitted on all of `data` and calibrated on `result`."""
    model = cross_validation.refit_model(trial, data, result, directory)
    trained.save(model, directory.get_output_path("model.npz"))
    return model


def write_report(
    directory: run_directory.RunDirectory,
    title: str,
    parts: Iterable[page.Part],
    summary: Iterable[page.Part],
) -> None:
    """Writes `title` and `parts` to `report.html`, and prints the text and tables in `summary`."""
    if directory.is_quick:
        title, parts, summary = f"{title} (quick)", [QUICK_NOTE, *parts], [QUICK_NOTE, *summary]
    directory.write_text("report.html", page.render_page(title, parts))
    for part in summary:
        if isinstance(part, pd.DataFrame):
            print(part.to_string(index=False))
        elif isinstance(part, str):
            print(part)
