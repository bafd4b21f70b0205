"""Joins complexity ratings to sector-minutes and resolves rater disagreements."""

import dataclasses
from collections.abc import Mapping

import numpy as np
import pandas as pd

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
    """

    table: pd.DataFrame
    num_levels: int
    receipt: Receipt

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
    copied_raters = _find_copied_raters(ratings)
    ratings = ratings[~ratings["rater"].isin(copied_raters)]
    votes = _expand_votes(ratings, minutes, names)
    unmatched = ratings.drop(votes["rating"].unique())
    if len(unmatched) == len(ratings):
        raise errors.InputError(_describe_mismatch(ratings, minutes, config))
    votes = votes.drop_duplicates(["minute", "rater"], keep="last")
    levels, lines = _resolve_votes(votes)
    rated = minutes.loc[levels.index].assign(level=levels.astype(int))
    for name, bound in (("first", "min"), ("last", "max")):
        rating_minute = votes.groupby("rating")["minute"].transform(bound)
        position = rating_minute.groupby(votes["minute"]).agg(bound)[rated.index]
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
    receipt.notes["Raters"] = lines
    rated = rated.sort_values(["time", "sector"], ignore_index=True)
    return Ratings(rated, num_levels, receipt)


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
        return rows.assign(rater=rater, is_anonymous=False)
    # Without a rater column, each file and each repeated timestamp is a separate rater.
    repeat = rows.groupby(["time_s", "sector"], dropna=False).cumcount()
    return rows.assign(rater=f"{source.name} " + repeat.astype("str"), is_anonymous=True)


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
    rating_sets = {
        (is_anonymous, rater): set(rows.itertuples(index=False, name=None))
        for (is_anonymous, rater), rows in keys.groupby([ratings["is_anonymous"], ratings["rater"]])
    }
    originals: list[set] = []
    copied_raters = []
    for (is_anonymous, rater), rows in sorted(rating_sets.items(), key=lambda item: -len(item[1])):
        is_large = len(rows) >= _MIN_COPIED_RATINGS
        if is_anonymous and any(
            rows <= other if is_large else rows == other for other in originals
        ):
            copied_raters.append(rater)
        else:
            originals.append(rows)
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
    """Returns a row for each rating and minute that it covers, in order of time.

    An instant rates the minute that it falls in; an interval excludes its end.
    """
    ratings = ratings.sort_values("time_s", kind="stable")
    keys = names.get_indexer(minutes["sector"]) + 1j * times.to_epoch_seconds(minutes["time"])
    start_s = ratings["time_s"].to_numpy() // units.SECONDS_PER_MINUTE
    start_s *= units.SECONDS_PER_MINUTE
    end_s = np.fmax(ratings["end_s"].to_numpy(), start_s + 1)
    sector = ratings["sector"].to_numpy()
    first, end = (np.searchsorted(keys, sector + 1j * s) for s in (start_s, end_s))
    rating, minute = states.expand_ranges(first, end - first)
    votes = ratings[["level", "rater"]].iloc[rating].assign(minute=minute)
    return votes.reset_index(names="rating")


def _resolve_votes(votes: pd.DataFrame) -> tuple[pd.Series, list[str]]:
    """Returns each minute's level, and receipt lines on inter-rater agreement.

    In the HGRL paper two raters judge every sample, and a third resolves their
    disagreements. The third is the rater with the fewest votes, or on a tie the
    last in the file. With more than three raters the lower median is used.
    """
    raters = votes.groupby("rater")["rating"].agg(["size", "min"])
    rater_order = raters.sort_values(["size", "min"], ascending=[False, True]).index
    votes = votes.assign(rank=rater_order.get_indexer(votes["rater"]))
    votes = votes.sort_values(["minute", "rank"])
    by_minute = votes.groupby("minute")["level"]
    count, last = by_minute.size(), by_minute.last()
    if count.max() == 1:
        return last, ["one for each minute, so their agreement is unknown"]
    position = by_minute.cumcount()
    first, second = (
        votes[position == n].set_index("minute")["level"].reindex(count.index) for n in (0, 1)
    )
    is_disputed = second.notna() & (first != second)
    median = by_minute.quantile(0.5, interpolation="lower")
    levels = first.mask(is_disputed, last).mask(count > 3, median)
    is_unresolved = is_disputed & (count == 2)
    first, second = first[count > 1].to_numpy(), second[count > 1].to_numpy()
    expected_mse = first.var() + second.var() + (first.mean() - second.mean()) ** 2
    mse, agreement = np.mean((first - second) ** 2), np.mean(first == second)
    kappa = f"{1 - mse / expected_mse:.2f}" if expected_mse else "undefined"
    return levels[~is_unresolved], [
        f"{len(rater_order)}; the first two agree on {agreement:.0%} of {len(first):,} "
        f"shared sector-minutes (quadratic weighted kappa {kappa})",
        f"{(is_disputed & ~is_unresolved).sum():,} disagreements settled by another rater, "
        f"{is_unresolved.sum():,} left out for want of one",
    ]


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
