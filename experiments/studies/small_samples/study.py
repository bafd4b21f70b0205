"""Runs the parts of the protocol and writes the results."""

import hashlib
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from experiments.configs import small_samples as packaged
from experiments.datasets import digests, factor_tables
from experiments.reports import page
from experiments.runner import (
    cross_validation,
    data_loading,
    outputs,
    run_directory,
    settings,
)
from experiments.studies.small_samples import appendix, draws, findings, report, trials, variations
from hgrl_jax import errors, models
from hgrl_jax.ensembles import settings as factor_settings
from hgrl_jax.evaluation import metrics

_SPLIT_TEXT = {
    "sector": "from other sectors",
    "recording": "from other recordings",
    "random": "drawn at random as in the paper, which leaks between neighbouring rows",
    "blocked": "from different blocks of time",
    "days": "from different days",
}


def _get_model_configs(config: settings.Config) -> dict[str, Any]:
    """Returns each model's settings; only the factor models if `config.table` is set."""
    all_configs = {
        n: settings.get_model_config(config, n) for n in settings.get_model_names(config)
    }
    if not config.table:
        return all_configs
    factor_configs = {n: c for n, c in all_configs.items() if n in models.FACTOR_MODELS}
    if not factor_configs or config.split != "random":
        raise errors.InputError(
            f"table requires split='random' and a factor model, but split={config.split!r} and "
            f"models={config.models!r}. Choose from {', '.join(models.FACTOR_MODELS)}."
        )
    if skipped := [name for name in all_configs if name not in factor_configs]:
        cross_validation.log_progress(f"Skipped models that require tracks: {', '.join(skipped)}.")
    return factor_configs


def _build_runner(
    config: settings.Config, protocol: packaged.Protocol, directory: run_directory.RunDirectory
) -> trials.TrialRunner:
    data, folds = None, []
    if config.table:
        names = [name.strip() for name in config.factors.split(",") if name.strip()]
        table = factor_tables.read(config.table, settings.get_data_config(config), names)
    else:
        data = data_loading.load_dataset(config)
        cross_validation.log_progress(data.receipt)
        if config.split != "random":
            folds = cross_validation.make_folds(
                data, config.split, config.seed, settings.get_model_names(config)
            )
        table = factor_tables.from_dataset(data)
    cross_validation.log_progress(str(table))
    run_draws = draws.draw_runs(
        table.level,
        folds,
        run_count=max(protocol.runs, protocol.parameter_runs),
        test_size=protocol.test_size,
        train_size=max(*protocol.sizes, *protocol.parameter_sizes),
        seed=config.seed,
    )
    run_draws.filter_sizes(protocol.sizes)  # Rejects the sizes before any file is written.
    content = (
        repr(data and data.fingerprint).encode() + table.factors.tobytes() + table.level.tobytes()
    )
    inputs = data.inputs if data else digests.compute_input_digests([config.table])
    directory.check_fingerprint("factors", hashlib.sha256(content).hexdigest(), inputs)
    return trials.TrialRunner(table, data, run_draws, config.seed, directory)


def _run_protocol(
    runner: trials.TrialRunner,
    protocol: packaged.Protocol,
    model_configs: Mapping[str, Any],
    guided_config: factor_settings.GuidedSvm,
) -> findings.Measurements:
    parts, sizes = protocol.parts.split(","), runner.draws.filter_sizes(protocol.sizes)
    reference = min(sizes, key=lambda size: abs(size - findings.REFERENCE_SIZE))
    names = variations.select_studies(parts)
    study_sizes = runner.draws.filter_sizes(protocol.parameter_sizes) if names else []
    curves, times, curve_runner = {}, {}, runner.truncate_runs(protocol.runs)
    for name, config in model_configs.items() if "curves" in parts else ():
        cross_validation.log_progress(f"{name}: {protocol.runs} runs at {len(sizes)} sizes")
        curves[name] = curve_runner.compute_curve(name, config, sizes)
        if name in models.FACTOR_MODELS:
            times[name] = curve_runner.measure_times(name, config, reference)
    study_runner = runner.truncate_runs(protocol.parameter_runs)
    studies = {
        name: variations.run_study(study_runner, guided_config, name, study_sizes) for name in names
    }
    return findings.Measurements(sizes, curves, reference, times, study_sizes, studies)


def _summarize_runs(
    result: run_directory.Tree, curve: trials.Criteria, times: trials.Criteria
) -> dict[str, Any]:
    """Returns a model's means over the runs at the reference size, and its curves."""
    runs = metrics.compute_scores(result["confusion"])
    level_counts = result["confusion"].sum(axis=(0, 2))
    estimates = {n: findings.estimate_mean(v) for n, v in runs.items() if v.ndim == 1}
    return {name: values.mean(0).tolist() for name, values in runs.items()} | {
        "intervals": {name: interval for name, (_, *interval) in estimates.items()},
        "commonest_share": float(level_counts.max() / level_counts.sum()),
        "confusion": result["confusion"].sum(0).tolist(),
        "seconds": findings.summarize_criteria(times),
        "curves": findings.summarize_criteria(curve),
    }


def _build_predictions(
    runner: trials.TrialRunner, results: Mapping[str, run_directory.Tree]
) -> pd.DataFrame:
    """Returns each model's predictions in the first run at the reference size."""
    table, rows = runner.table, runner.draws.test[0]
    return pd.concat(
        table.build_predictions(rows, result["probabilities"], result["level"]).assign(
            model=name, labels=table.labels, traffic=table.traffic
        )
        for name, result in results.items()
    )


def _describe_basis(runner: trials.TrialRunner, protocol: packaged.Protocol, split: str) -> str:
    table = runner.table
    commonest_share = metrics.compute_commonest_share(
        table.level[runner.draws.test[: protocol.runs]]
    )
    labels = "ratings" if table.labels == "ratings" else f"{table.labels} labels"
    if table.labels == "proxy":
        labels += " (dynamic density two minutes later, not controllers' ratings)"
    return (
        f"{np.count_nonzero(table.level):,} samples of {table.traffic} traffic with "
        f"{labels} in {table.num_levels} levels. Each run has "
        f"{runner.draws.test.shape[1]:,} test samples and room for "
        f"{runner.draws.candidates.shape[1]:,} training samples, {_SPLIT_TEXT[split]}. "
        f"The commonest level is {commonest_share:.1%} of the test samples. "
        f"Curves are means of {protocol.runs} runs and parameter studies of "
        f"{protocol.parameter_runs}. The 95% intervals are over the runs, so they do "
        "not say how other traffic would differ."
    )


def run(config: settings.Config, directory: run_directory.RunDirectory) -> None:
    """Runs `config.protocol`, writes to `directory` and prints the main table."""
    protocol, model_configs = packaged.Protocol(**config.protocol), _get_model_configs(config)
    guided_config = settings.get_model_config(config, variations.MODEL)
    runner = _build_runner(config, protocol, directory)
    measurements = _run_protocol(runner, protocol, model_configs, guided_config)
    all_findings, table, size = (
        findings.evaluate_claims(measurements),
        runner.table,
        measurements.reference,
    )
    curve_runner = runner.truncate_runs(protocol.runs)
    results = {
        name: curve_runner.evaluate_model(name, model_configs[name], size)
        for name in measurements.curves
    }
    scores = {
        name: _summarize_runs(result, measurements.curves[name], measurements.times.get(name, {}))
        for name, result in results.items()
    }
    studies = {
        name: {"sizes": measurements.study_sizes, "points": variations.STUDIES[name]}
        | findings.summarize_criteria(criteria)
        for name, criteria in measurements.studies.items()
    }
    summary_metrics = {
        "split": config.split,
        "samples": int(np.count_nonzero(table.level)),
        "num_levels": table.num_levels,
        "test_size": runner.draws.test.shape[1],
        "training_size": size,
        "sizes": measurements.sizes,
        "models": scores,
        "studies": studies,
        "claims": [finding._asdict() for finding in all_findings],
    }
    predictions = _build_predictions(runner, results) if results else None
    outputs.write_metrics(directory, table, summary_metrics, predictions)
    basis = _describe_basis(runner, protocol, config.split)
    parts = [basis, *report.build_sections(measurements, all_findings)]
    if "appendix" in protocol.parts:
        parts += appendix.build_section(table, runner.draws.get_train_rows(size)[0], guided_config)
    receipt = f"{runner.data.receipt}\n{table}" if runner.data else str(table)
    parts += [page.Heading("What was read"), page.Verbatim(receipt)]
    title = f"Small samples: {table.traffic} traffic, {table.labels} labels"
    summary: list[page.Part] = [basis]
    if results:
        summary += [f"With {size} training samples:", report.build_criteria_table(measurements)]
    outputs.write_report(directory, title, parts, summary)
    if data := runner.data:
        # The saved model is calibrated on held-out blocks of time, whatever the split.
        trial = cross_validation.ModelSpec(*next(iter(model_configs.items())), config.seed)
        folds = cross_validation.make_folds(data, "blocked", config.seed, [trial.name])
        result = cross_validation.evaluate_trial(trial, data, folds, directory)
        outputs.write_model(directory, data, trial, result)
