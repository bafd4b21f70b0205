"""Combines several raters' levels for each minute, and measures their agreement.

`votes` has a row for each rating and minute that it covers: `minute`, `level`, `rater`, the
rating's `time_s` and `end_s`, and `origin`, which is the rater's name, or the file's if it names
no rater. No result depends on the order of the rows.
"""

from collections.abc import Mapping

import pandas as pd


def select_latest(votes: pd.DataFrame) -> tuple[pd.DataFrame, int]:
    """Returns each rater's latest vote for each minute, and the number of contradictions.

    Of ratings that start together, the shortest is the latest. If those differ in level, the
    rater has no vote for that minute.
    """
    keys = ["minute", "rater", "time_s", "end_s"]
    votes = votes.assign(end_s=votes["end_s"].fillna(votes["time_s"]))
    votes = votes.drop_duplicates([*keys, "level"])
    votes = votes.assign(is_contradicted=votes.duplicated(keys, keep=False))
    votes = votes.sort_values(keys, ascending=[True, True, False, True])
    votes = votes.drop_duplicates(["minute", "rater"])
    return votes[~votes["is_contradicted"]], int(votes["is_contradicted"].sum())


def resolve_levels(votes: pd.DataFrame) -> tuple[pd.Series, pd.Series]:
    """Returns the level of each minute that has one, and a mask of the minutes in dispute.

    In the HGRL paper two raters judge every sample, and a third resolves their disagreements.
    If three all differ, the third is the one with the fewest votes. Without such a rater, and
    with more than three, the level is the lower median. Two who differ give no level.
    """
    by_minute = votes.groupby("minute")["level"]
    count, level_count = by_minute.size(), by_minute.nunique()
    levels = by_minute.quantile(0.5, interpolation="lower")
    third_levels = votes[_is_third_rater(votes)].set_index("minute")["level"]
    third_levels = third_levels.reindex(levels.index)
    levels = levels.mask((level_count == 3) & third_levels.notna(), third_levels)
    is_disputed = level_count > 1
    return levels[~is_disputed | (count > 2)], is_disputed


def _is_third_rater(votes: pd.DataFrame) -> pd.Series:
    """Returns which `votes` are of the one of a minute's three origins with the fewest votes."""
    vote_count = votes.groupby("origin")["minute"].transform("size")
    by_minute = vote_count.groupby(votes["minute"])
    return (by_minute.transform("size") == 3) & (by_minute.rank(method="max") == 1)


def measure_agreement(votes: pd.DataFrame) -> dict[str, float | None]:
    """Returns the scores of one rater against another, pooled over all pairs at shared minutes.

    The keys are `raters`, `samples` (shared minutes), `accuracy`, `mae` and `kappa`, which is
    Cohen's with quadratic weights, or None if undefined. It is empty if no minute is shared.
    """
    # A rater who only resolves disagreements would lower the agreement by that selection.
    is_third = _is_third_rater(votes)
    level_count = votes[~is_third].groupby("minute")["level"].nunique()
    is_resolving = is_third & (votes["minute"].map(level_count) > 1)
    is_arbiter = is_resolving.groupby(votes["rater"]).transform("all")
    independent = votes.loc[~is_arbiter, ["minute", "rater", "origin", "level"]]
    pairs = independent.merge(independent, on="minute")
    pairs = pairs[pairs["rater_x"] != pairs["rater_y"]]
    if pairs.empty:
        return {}
    by_origins = pairs.groupby(["origin_x", "origin_y"])[["level_x", "level_y"]]
    means = by_origins.mean()
    chance_mse = by_origins.var(ddof=0).sum(axis=1) + (means["level_x"] - means["level_y"]) ** 2
    chance_sum = float((chance_mse * by_origins.size()).sum())
    error = (pairs["level_x"] - pairs["level_y"]).abs()
    return {
        "raters": pairs["rater_x"].nunique(),
        "samples": pairs["minute"].nunique(),
        "accuracy": float((error == 0).mean()),
        "mae": float(error.mean()),
        "kappa": 1 - float((error**2).sum()) / chance_sum if chance_sum else None,
    }


def describe_agreement(agreement: Mapping[str, float | None]) -> str:
    """Returns a sentence on `agreement`, the result of `measure_agreement`."""
    if not agreement:
        return "No minute has two raters, so their agreement is unknown."
    kappa = "undefined" if agreement["kappa"] is None else f"{agreement['kappa']:.2f}"
    return (
        f"The {agreement['raters']} raters, in pairs, agree on {agreement['accuracy']:.1%} of "
        f"{agreement['samples']:,} shared sector-minutes (MAE {agreement['mae']:.3f}, quadratic "
        f"weighted kappa {kappa})."
    )
