"""The tables and sections of the study's report."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from experiments.reports import page
from experiments.studies.small_samples import figures, findings, variations

_HEADINGS = {
    "tau": "The window of the regression, tau (Fig. 5)",
    "k": "The size of a subset, k (Fig. 7)",
    "guidance": "The strength of the guidance, alpha = beta (Fig. 8)",
    "balance": "Noise against redundancy, alpha + beta = 2 (Fig. 9)",
}


def _format_interval(runs: np.ndarray, format_spec: str = ".1f", minimum: float = 0) -> str:
    # With few runs, the t interval can exceed the range of a percentage.
    mean, low, high = np.clip(findings.estimate_mean(runs), minimum, 100)
    return (
        ""
        if np.isnan(mean)
        else f"{mean:{format_spec}} ({low:{format_spec}} to {high:{format_spec}})"
    )


def build_criteria_table(measurements: findings.Measurements) -> pd.DataFrame:
    """Returns the seven criteria of `measurements` at the reference size; see Table 2."""
    size_index, rows = measurements.sizes.index(measurements.reference), []
    for model, curve in measurements.curves.items():
        percentages = {
            f"{n}, %": _format_interval(100 * runs[size_index]) for n, runs in curve.items()
        }
        times = measurements.times.get(model, {})
        durations = {f"{n}, ms": f"{1000 * runs.mean():.1f}" for n, runs in times.items()}
        rows.append({"model": model} | percentages | durations)
    return pd.DataFrame(rows).fillna("")


def _build_claim_table(claim_findings: list[findings.Finding]) -> pd.DataFrame:
    return pd.DataFrame(
        {
            "difference": finding.difference,
            "mean (95% interval)": f"{finding.mean:+.2f} ({finding.low:+.2f} to "
            f"{finding.high:+.2f}) {finding.unit}",
            "verdict": finding.verdict,
        }
        for finding in claim_findings
    )


def _build_proposal_table(measurements: findings.Measurements) -> pd.DataFrame:
    """Returns each proposal's gain in Acc over the paper's method, in points."""
    accuracy = 100 * measurements.studies["proposals"]["Acc"]
    points = variations.STUDIES["proposals"]
    return pd.DataFrame(
        {"settings": variations.format_label(point)}
        | {
            f"{size} samples": _format_interval(runs, "+.2f", -100)
            for size, runs in zip(measurements.study_sizes, gain, strict=True)
        }
        for point, gain in zip(points[1:], accuracy[1:] - accuracy[0], strict=True)
    )


def _build_threshold_section(measurements: findings.Measurements) -> Iterator[page.Part]:
    yield page.Heading("The two thresholds of independence (Fig. 6)")
    yield figures.plot_thresholds(measurements)
    pairs = np.array([[*point.values()] for point in variations.STUDIES["thresholds"]])
    ranked = pairs[np.argsort(-measurements.studies["thresholds"]["Acc"].mean(-1), axis=0)]
    means = ["({:.2f}, {:.2f})".format(*ranked[:n].mean((0, 1))) for n in range(1, 5)]
    yield f"The mean of each size's best 1, 2, 3 and 4 pairs: {', '.join(means)}."


def build_sections(
    measurements: findings.Measurements, all_findings: list[findings.Finding]
) -> Iterator[page.Part]:
    """Yields a section for each part in `measurements`, then one for `all_findings`."""
    if measurements.curves:
        yield page.Heading(f"The criteria at {measurements.reference} samples (Table 2)")
        yield build_criteria_table(measurements)
        yield (
            "AccBC is the members' mean accuracy. PPT is the time to analyse and "
            "choose the factors of one training set, and PMTT the time to train on "
            "them, without compiling. Models without times see the tracks and the "
            "uncut label, not the factors and the level."
        )
        yield page.Heading("Accuracy by training size (Fig. 3)")
        yield figures.plot_learning_curves(measurements)
    if subspaces := {n: c for n, c in measurements.curves.items() if "AccBC" in c}:
        yield page.Heading("Ensembles and their members (Fig. 4)")
        yield figures.plot_members(measurements.sizes, subspaces)
    for study in measurements.studies:
        if study == "thresholds":
            yield from _build_threshold_section(measurements)
        elif study == "proposals":
            yield page.Heading("Tuning, and unlabelled samples")
            yield f"The gain in Acc of {variations.MODEL}, in points."
            yield _build_proposal_table(measurements)
        else:
            yield page.Heading(_HEADINGS[study])
            yield f"For {variations.MODEL}; bars are standard deviations."
            yield figures.plot_parameter(measurements, study)
    if all_findings:
        yield page.Heading("The paper's claims")
        yield (
            "Each row pairs the same runs. It holds if its interval is above 0, or, "
            f"for best less worst, under {findings.NEGLIGIBLE_POINTS:g} points."
        )
    for claim, text in findings.CLAIMS.items():
        if claim_findings := [finding for finding in all_findings if finding.claim == claim]:
            yield f"{claim}. {text}"
            yield _build_claim_table(claim_findings)
