"""Joins complexity ratings to sector-minutes and resolves rater disagreements."""

import dataclasses
from collections.abc import Mapping

import numpy as np
import pandas as pd

from data_tools.annotations import votes
from data_tools.config import DataConfig, format_flag
from data_tools.io import sources
from data_tools.readers import tables, times, values
from data_tools.receipt import Receipt, format_names
from data_tools.snapshots import states
from hgrl_jax import errors, units

MAX_INTERVAL_S = units.SECONDS_PER_DAY
_MAX_LEVELS = 7
# Two raters do not agree on this many ratings without exception by chance.
_MIN_COPIED_RATINGS = 20
_DURATION_UNITS_S = {"duration_s": 1, "duration_min": 60, "duration_h": 3_600}
# A bare number has no unit, and `05:00` could be five minutes or five hours.
_DURATION_CELL = r"\d+(\.\d+)? ?(s|sec|seconds?|min|minutes?|h|hours?)|\d+:\d\d:\d\d"
_COLUMN_ALIASES = {
    "time": ("timestamp", "start", "start_time", "from", "datetime", "time_utc"),
    "date": (),
    "end": ("end_time", "stop", "to", "until"),
    "duration_s": ("duration_sec", "duration_secs", "duration_seconds"),
    "duration_min": ("duration_mins", "duration_minutes"),
    "duration_h": ("duration_hr", "duration_hours"),
    "duration": (),
    "sector": ("sector_name", "airspace"),
    "level": ("rating", "complexity", "complexity_level", "isa", "label"),
    "rater": ("controller", "expert", "annotator"),
}
_WORD_RANKS = {
    "very_low": 0,
    "low": 1,
    **dict.fromkeys(("normal", "medium", "moderate"), 2),
    "high": 3,
    "very_high": 4,
}


@dataclasses.dataclass(frozen=True)
class Ratings:
    """One level for each rated sector-minute; `str` formats the receipt.

    Attributes:
        table: `time`, `sector`, `level`, which starts at 1, and the `first` and `last`
            minute that the ratings of this minute cover.
        num_levels: the size of the scale.
        receipt: match counts and inter-rater agreement.
        agreement: the result of `votes.measure_agreement`.
    """

    table: pd.DataFrame
    num_levels: int
    receipt: Receipt
    agreement: dict[str, float | None]

    def __str__(self) -> str:
        return str(self.receipt)


def read(config: DataConfig, table: pd.DataFrame) -> Ratings:
    """Returns `config.ratings` at the minutes of the snapshot `table` that have data."""
    if not config.ratings:
        raise errors.InputError(f"No ratings were given; set {format_flag('ratings', 'FILE')}.")
    minutes = table.loc[table["has_data"], ["time", "sector"]].drop_duplicates()
    minutes = minutes.sort_values(["sector", "time"], ignore_index=True)
    names = pd.Index(table["sector"].unique()).sort_values()
    parts, receipt = [], Receipt()
    for source in sources.find_sources(config.ratings):
        with source.annotate_errors():
            parts.append(_read_rows(source, config, names, receipt))
    ratings = pd.concat(parts, ignore_index=True)
    is_blank = values.is_blank(ratings["level"])
    ratings = ratings[~is_blank]
    if ratings.empty:
        raise errors.InputError(f"{config.ratings}: every level is blank.")
    ratings["level"], num_levels = _parse_scale(ratings["level"], config.num_levels)
    ratings["rater"] = _number_anonymous_raters(ratings)
    copied_raters = _find_copied_raters(ratings)
    ratings = ratings[~ratings["rater"].isin(copied_raters)]
    minute_votes = _expand_votes(ratings, minutes, names)
    unmatched = ratings.drop(minute_votes["rating"].unique()).sort_values(["time_s", "name"])
    if len(unmatched) == len(ratings):
        raise errors.InputError(_describe_mismatch(ratings, minutes, config))
    minute_votes, contradiction_count = votes.select_latest(minute_votes)
    levels, is_disputed = votes.resolve_levels(minute_votes)
    if levels.empty:
        raise errors.InputError(
            f"{config.ratings}: the ratings of every minute disagree; add a third rater, and "
            "give each rater one level for each time."
        )
    rated = minutes.loc[levels.index].assign(level=levels.astype(int))
    for name, bound in (("first", "min"), ("last", "max")):
        rating_minute = minute_votes.groupby("rating")["minute"].transform(bound)
        position = rating_minute.groupby(minute_votes["minute"]).agg(bound)[rated.index]
        rated[name] = minutes["time"].array[position.to_numpy()]

    receipt.add_note(
        "Ratings",
        f"{len(ratings) - len(unmatched):,} of {len(ratings):,} matched, giving {len(rated):,} "
        f"sector-minutes on a scale of {num_levels}",
    )
    if copied_raters:
        receipt.add_note(
            "Ratings",
            f"left out {len(copied_raters):,} repeated set(s) of one rater's ratings; add a rater "
            "column if they are independent",
        )
    if is_blank.any():
        receipt.add_note("Ratings", f"{is_blank.sum():,} with a blank level were left out")
    if len(unmatched):
        examples = [
            f"{row.name} at {times.format_iso(row.time_s)}" for row in unmatched[:3].itertuples()
        ]
        receipt.add_note(
            "Ratings",
            f"{len(unmatched):,} match no minute with data, such as {format_names(examples)}",
        )
    agreement = votes.measure_agreement(minute_votes)
    receipt.add_note("Raters", votes.describe_agreement(agreement))
    if agreement:
        unresolved_count = len(is_disputed) - len(levels)
        receipt.add_note(
            "Raters",
            f"{is_disputed.sum() - unresolved_count:,} disagreements settled by another rater, "
            f"{unresolved_count:,} left out for want of one",
        )
    if contradiction_count:
        receipt.add_note(
            "Raters",
            f"left out {contradiction_count:,} votes where one rater gave one time two levels",
        )
    rated = rated.sort_values(["time", "sector"], ignore_index=True)
    return Ratings(rated, num_levels, receipt, agreement)


def _read_rows(
    source: sources.Source, config: DataConfig, names: pd.Index, receipt: Receipt
) -> pd.DataFrame:
    frame = tables.read_source(source, config)
    required = ["time", "level", *(["sector"] if len(names) > 1 else [])]
    selected = tables.select_columns(frame, _COLUMN_ALIASES, required, config)
    decimal = values.detect_decimal_mark(frame)
    time_s, end_s = (
        times.parse_seconds(
            times.combine_date_and_time(selected.get("date"), selected[name]), config, decimal
        )
        if name in selected
        else np.full(len(frame), np.nan)
        for name in ("time", "end")
    )
    end_name, duration_s = _parse_durations(selected, decimal)
    end_s = end_s if end_name == "end" else time_s + duration_s
    used_names = {"time", "date", "sector", "level", "rater", end_name} & set(selected)
    used_headers = {selected[name].name for name in used_names}
    if unused := [str(header) for header in frame.columns if header not in used_headers]:
        receipt.add_note("Ratings", f"columns not used: {format_names(unused, 20)}")
    if "duration" in selected and end_name not in selected:
        receipt.add_note(
            "Ratings",
            f"WARNING: {selected['duration'].name!r} has no clear unit, so each row rates one "
            f"minute; set {format_flag('columns', 'duration_min=NAME')}, or duration_s",
        )
    level = values.parse_text(selected["level"])
    if (lacks_time := ~(np.abs(time_s) < 1e10) & ~values.is_blank(level)).any():
        raise errors.InputError(
            f"The rating {values.describe_cell(selected['level'], lacks_time)} has no time."
        )
    if (is_invalid := (end_s < time_s) | (end_s > time_s + MAX_INTERVAL_S)).any():
        raise errors.InputError(
            f"{values.describe_cell(selected[end_name], is_invalid)} "
            "must end the rating within a day after its start."
        )
    name = pd.Series(names[0], frame.index)
    if "sector" in selected:
        name = values.parse_text(selected["sector"]).fillna(names[0] if len(names) == 1 else "")
    sector_indices = {sector_name.lower(): index for index, sector_name in enumerate(names)}
    sector = names.get_indexer(name)
    sector = np.where(sector >= 0, sector, name.str.lower().map(sector_indices).fillna(-1))
    rows = pd.DataFrame({"time_s": time_s, "end_s": end_s, "name": name, "level": level}).assign(
        sector=sector.astype(int)
    )
    if "rater" in selected:
        rater = values.parse_text(selected["rater"]).fillna("").str.lower()
        return rows.assign(origin=rater, is_anonymous=False)
    return rows.assign(origin=source.name, is_anonymous=True)


def _number_anonymous_raters(ratings: pd.DataFrame) -> pd.Series:
    """Returns the rater of each of `ratings`: without a name, each repeat of a time has its own."""
    ordered = ratings.sort_values(["end_s", "level"])
    repeat = ordered.groupby(["origin", "time_s", "sector"]).cumcount().astype("str")
    return ratings["origin"].mask(ratings["is_anonymous"], ratings["origin"] + " " + repeat)


def _parse_durations(selected: dict[str, pd.Series], decimal: str) -> tuple[str, np.ndarray]:
    """Returns the key of the duration in `selected` and its seconds, or else `end` and NaN."""
    if "end" not in selected:
        for name, unit_s in _DURATION_UNITS_S.items():
            if name in selected:
                return name, values.parse_numbers(selected[name], decimal) * unit_s
        if "duration" in selected:
            cells = values.parse_text(selected["duration"]).str.lower()
            cells = cells.mask(values.is_blank(cells))
            if cells.dropna().str.fullmatch(_DURATION_CELL).all():
                duration = pd.to_timedelta(cells, errors="coerce")
                return "duration", duration.dt.total_seconds().to_numpy()
    return "end", np.full(len(selected["time"]), np.nan)


def _find_copied_raters(ratings: pd.DataFrame) -> list[str]:
    """Returns the anonymous raters whose `ratings` are a copy or an earlier export of another's."""
    keys = ratings[["time_s", "end_s", "sector", "level"]].fillna(-1)
    by_rater = keys.groupby([ratings[name] for name in ("is_anonymous", "origin", "rater")])
    rating_sets = {key: set(rows.itertuples(index=False, name=None)) for key, rows in by_rater}
    # A file with two levels for one time has several raters, whose rows cannot be told apart.
    level_counts = ratings.groupby(["origin", "time_s", "sector"])["level"].nunique()
    has_several_raters = level_counts.groupby("origin").max() > 1
    originals: list[tuple[str, set]] = []
    copied_raters = []
    for (is_anonymous, origin, rater), rows in sorted(
        rating_sets.items(), key=lambda item: -len(item[1])
    ):
        is_large = len(rows) >= _MIN_COPIED_RATINGS
        if is_anonymous and any(
            rows <= other if is_large else rows == other
            for other_origin, other in originals
            if other_origin != origin or not has_several_raters[origin]
        ):
            copied_raters.append(rater)
        else:
            originals.append((origin, rows))
    return copied_raters


def parse_levels(column: pd.Series, word_levels: Mapping[str, int], max_level: int) -> np.ndarray:
    """Returns the levels in `column`, with 0 for blank cells.

    Raises:
        InputError: A cell is neither an integer nor a key of `word_levels`, or its
            level is not from 1 to `max_level`.
    """
    cells = values.parse_text(column)
    # The comma of `1,000` may be a thousands separator, so that cell stays invalid.
    text = cells.str.normalize("NFKC").str.replace(r",(?!\d{3}$)", ".", regex=True)
    numbers = pd.to_numeric(text, errors="coerce")
    words = cells.map(values.normalize_name).map(word_levels).to_numpy(float)
    levels = np.where(np.isnan(words), numbers.to_numpy(float), words)
    if (is_invalid := ~values.is_blank(cells) & ~np.isin(levels, range(1, max_level + 1))).any():
        raise errors.InputError(
            f"{values.describe_cell(column, is_invalid)} is not a level; use an integer from 1 "
            f"to {max_level}, or low, normal or high. The scale is set by "
            f"{format_flag('num_levels', 'N')}."
        )
    return np.nan_to_num(levels).astype(int)


def _parse_scale(cells: pd.Series, num_levels: int) -> tuple[np.ndarray, int]:
    """Returns the levels of non-blank `cells`, and `num_levels` or the inferred scale size."""
    ranks = cells.map(values.normalize_name).map(_WORD_RANKS)
    if ranks.notna().any() and ranks.isna().any():
        raise errors.InputError(
            f"The ratings mix words with {values.describe_cell(cells, ranks.isna())}; use "
            "numbers, or Low, Normal and High."
        )
    offset = int(ranks.min() == 0 or num_levels == 5)  # The scale starts at "very low".
    word_levels = {word: rank + offset for word, rank in _WORD_RANKS.items()}
    levels = parse_levels(cells, word_levels, num_levels or _MAX_LEVELS)
    return levels, num_levels or max(int(levels.max()), word_levels["high"])


def _expand_votes(ratings: pd.DataFrame, minutes: pd.DataFrame, names: pd.Index) -> pd.DataFrame:
    """Returns a row for each rating and minute that it covers.

    An instant rates the minute that it falls in; an interval excludes its end.
    """
    keys = names.get_indexer(minutes["sector"]) + 1j * times.to_epoch_seconds(minutes["time"])
    start_s = ratings["time_s"].to_numpy() // units.SECONDS_PER_MINUTE
    start_s *= units.SECONDS_PER_MINUTE
    end_s = np.fmax(ratings["end_s"].to_numpy(), start_s + 1)
    sector = ratings["sector"].to_numpy()
    first, end = (np.searchsorted(keys, sector + 1j * s) for s in (start_s, end_s))
    rating, minute = states.expand_ranges(first, end - first)
    rows = ratings[["level", "rater", "origin", "time_s", "end_s"]].iloc[rating]
    return rows.assign(minute=minute).reset_index(names="rating")


def _describe_mismatch(ratings: pd.DataFrame, minutes: pd.DataFrame, config: DataConfig) -> str:
    if minutes.empty:
        return "No rating matches: the tracks observe no minute of any sector."
    if (ratings["sector"] < 0).all():
        rated_text, sector_names = (
            format_names([*n.unique()]) for n in (ratings["name"], minutes["sector"])
        )
        return (
            f"No rating matches: {config.ratings} names {rated_text}, but the sectors with "
            f"data are {sector_names}."
        )
    rated_text, tracked_text = (
        f"{times.format_iso(time_s.min())} to {times.format_iso(time_s.max())}"
        for time_s in (ratings["time_s"], times.to_epoch_seconds(minutes["time"]))
    )
    return (
        f"No rating matches a minute with data: the ratings run from {rated_text}, the "
        f"tracks from {tracked_text}. For local times, set {format_flag('time_zone', 'ZONE')}."
    )
