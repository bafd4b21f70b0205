"""The measurements of the study, and tests of the paper's five claims against them."""

import dataclasses
import functools
import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from experiments.studies.small_samples import trials, variations

# The size of the paper's Table 2, below which it claims the largest advantage.
REFERENCE_SIZE = 270
CLAIMS = {
    1: "Both guided ensembles beat the other four models at every training size.",
    2: "Guidance raises the members' accuracy, and the guided ensembles vary less "
    "than bpnn_pca and atcem.",
    3: "The SVM ensembles are weak on the middle level; the networks are more even.",
    4: "The best k is 7 to 9 and the best alpha = beta is 1 to 2; tau and the "
    "thresholds matter little.",
    5: "The guided ensembles need less PPT and PMTT than bpnn_pca and atcem, and the "
    "SVMs train faster than the networks.",
}
# A setting is negligible if its best and worst Acc differ by fewer percentage points.
NEGLIGIBLE_POINTS = 2.0

_GUIDED, _REDUCING = ("gfss_svm", "gfss_nn"), ("bpnn_pca", "atcem")
_UNGUIDED = ("rs_svm", "rs_nn")


@dataclasses.dataclass(frozen=True)
class Measurements:
    """The results of the parts that were run.

    Attributes:
        sizes: the training sizes of `curves`.
        curves: for each model, `[sizes, R]` criteria.
        reference: the element of `sizes` nearest to `REFERENCE_SIZE`.
        times: for each factor model, `[R]` PPT and PMTT at that size.
        study_sizes: the training sizes of `studies`.
        studies: for each of `variations.STUDIES`, `[points, sizes, R]` criteria.
    """

    sizes: list[int]
    curves: dict[str, trials.Criteria]
    reference: int
    times: dict[str, trials.Criteria]
    study_sizes: list[int]
    studies: dict[str, trials.Criteria]


class Finding(NamedTuple):
    """A paired difference that tests a claim, with its 95% interval."""

    claim: int
    difference: str
    unit: str
    mean: float
    low: float
    high: float
    verdict: str


def estimate_mean(runs: np.ndarray) -> tuple[float, float, float]:
    """Returns the mean of the finite values in `[R]` `runs`, and its 95% t interval."""
    runs = runs[np.isfinite(runs)]
    if len(runs) < 2:
        return np.nan, np.nan, np.nan
    mean = float(runs.mean())
    half_width = _compute_t_quantile(len(runs) - 1) * float(runs.std(ddof=1)) / len(runs) ** 0.5
    return mean, mean - half_width, mean + half_width


def summarize_criteria(criteria: trials.Criteria) -> dict[str, Any]:
    """Returns JSON values for the `mean`, `low` and `high` of `criteria` over the runs."""
    summary = {}
    for name, runs in criteria.items():
        parts = np.moveaxis(np.apply_along_axis(estimate_mean, -1, runs), -1, 0)
        parts = np.where(np.isnan(parts), np.array(None), parts).tolist()
        summary[name] = dict(zip(("mean", "low", "high"), parts, strict=True))
    return summary


def evaluate_claims(measurements: Measurements) -> list[Finding]:
    """Tests each claim whose models and parts are in `measurements`."""
    findings = itertools.chain(
        _compare_accuracy(measurements),
        _compare_members_and_spread(measurements),
        _compare_levels(measurements),
        _compare_parameters(measurements),
        _compare_times(measurements),
    )
    return [finding for finding in findings if np.isfinite(finding.mean)]


@functools.cache
def _compute_t_quantile(degrees_of_freedom: int) -> float:
    """Returns the 97.5% quantile of Student's t."""
    # With n degrees of freedom, atan(t / sqrt(n)) has a density proportional to cos^(n - 1).
    edges = np.linspace(0, np.pi / 2, 20_001)
    midpoints = (edges[1:] + edges[:-1]) / 2
    mass = np.cumsum(np.cos(midpoints) ** (degrees_of_freedom - 1))
    return degrees_of_freedom**0.5 * float(np.tan(np.interp(0.95 * mass[-1], mass, edges[1:])))


def _evaluate_difference(claim: int, text: str, runs: np.ndarray, unit: str = "points") -> Finding:
    """Tests whether the mean of `runs`, `[R]` differences in accuracy or seconds, is above 0."""
    mean, low, high = estimate_mean(runs * (100 if unit == "points" else 1000))
    status = "holds" if low > 0 else "fails" if high < 0 else "undecided"
    return Finding(claim, text, unit, mean, low, high, status)


def _filter_pairs(pairs: Any, results: dict[str, Any]) -> list[tuple[str, str]]:
    return [pair for pair in pairs if set(pair) <= set(results)]


def _compare_accuracy(measurements: Measurements) -> Iterator[Finding]:
    curves, sizes = measurements.curves, np.array(measurements.sizes)
    for model, baseline in _filter_pairs(itertools.product(_GUIDED, _UNGUIDED + _REDUCING), curves):
        difference = curves[model]["Acc"] - curves[baseline]["Acc"]
        worst_size = sizes[difference.mean(-1).argmin()]
        for text, mask in (
            (f"sizes under {REFERENCE_SIZE}", sizes < REFERENCE_SIZE),
            (f"sizes from {REFERENCE_SIZE}", sizes >= REFERENCE_SIZE),
            (f"worst size ({worst_size})", sizes == worst_size),
        ):
            if mask.any():
                yield _evaluate_difference(
                    1, f"Acc, {model} - {baseline}, {text}", difference[mask].mean(0)
                )


def _compare_members_and_spread(measurements: Measurements) -> Iterator[Finding]:
    curves = measurements.curves
    for model, baseline in _filter_pairs(zip(_GUIDED, _UNGUIDED, strict=True), curves):
        difference = curves[model]["AccBC"] - curves[baseline]["AccBC"]
        yield _evaluate_difference(2, f"AccBC, {model} - {baseline}", difference.mean(0))
    spread = {
        name: np.abs(curve["Acc"] - curve["Acc"].mean(-1, keepdims=True)).mean(0)
        for name, curve in curves.items()
    }
    for model, baseline in _filter_pairs(itertools.product(_GUIDED, _REDUCING), curves):
        text = f"Mean deviation of Acc, {baseline} - {model}"
        yield _evaluate_difference(2, text, spread[baseline] - spread[model])


def _compare_levels(measurements: Measurements) -> Iterator[Finding]:
    dip = {
        name: ((curve["AccL"] + curve["AccH"]) / 2 - curve["AccN"]).mean(0)
        for name, curve in measurements.curves.items()
        if "AccN" in curve
    }
    for svm_model, network_model in _filter_pairs((_GUIDED, _UNGUIDED), dip):
        yield _evaluate_difference(3, f"Dip, (AccL + AccH) / 2 - AccN, {svm_model}", dip[svm_model])
        text = f"Dip, {svm_model} - {network_model}"
        yield _evaluate_difference(3, text, dip[svm_model] - dip[network_model])


def _compare_parameters(measurements: Measurements) -> Iterator[Finding]:
    claimed_ranges = {"k": ("subset_size", 7, 9), "guidance": ("alpha", 1, 2)}
    for study, criteria in measurements.studies.items():
        points, accuracy = variations.STUDIES[study], criteria["Acc"].mean(1)
        ranked = np.argsort(-accuracy.mean(-1)).tolist()
        if study in claimed_ranges:
            name, low, high = claimed_ranges[study]
            best, other = (
                next(p for p in ranked if (low <= points[p][name] <= high) == within)
                for within in (True, False)
            )
        elif study in ("tau", "thresholds"):
            best, other = ranked[0], ranked[-1]
        else:
            continue
        names = [variations.format_label(points[point]) for point in (best, other)]
        kinds = ("best claimed", "best other") if study in claimed_ranges else ("best", "worst")
        text = f"Acc, {kinds[0]} ({names[0]}) - {kinds[1]} ({names[1]})"
        finding = _evaluate_difference(4, text, accuracy[best] - accuracy[other])
        if study not in claimed_ranges:
            is_negligible = finding.high < NEGLIGIBLE_POINTS
            is_substantial = finding.low > NEGLIGIBLE_POINTS
            status = "holds" if is_negligible else "fails" if is_substantial else "undecided"
            finding = finding._replace(verdict=status)
        yield finding


def _compare_times(measurements: Measurements) -> Iterator[Finding]:
    times, pairs = measurements.times, list(itertools.product(_GUIDED, _REDUCING))
    for name, compared in (("PPT", pairs), ("PMTT", [*pairs, _GUIDED])):
        for model, baseline in _filter_pairs(compared, times):
            saved_s = times[baseline][name] - times[model][name]
            yield _evaluate_difference(5, f"{name}, {baseline} - {model}", saved_s, "ms")
