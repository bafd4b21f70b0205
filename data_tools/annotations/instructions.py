"""Controllers' instructions as node features (HGRL paper, section 3.2)."""

import contextlib
import dataclasses
import functools
import math
import re

import numpy as np
import pandas as pd

from data_tools.annotations import changes, instruction_feeds, phraseology
from data_tools.annotations.phraseology import Instruction
from data_tools.config import DataConfig, format_flag
from data_tools.io import sources
from data_tools.readers import feeds, tables, times, values
from data_tools.receipt import Receipt, format_names
from data_tools.tracks import cleaning, flight_ids
from hgrl_jax import columns, errors, units

KINDS = ("height", "speed", "heading")  # in the order of `columns.INSTRUCTIONS`

_ALIASES = {
    "time": ("timestamp", "datetime", "time_utc"),
    "date": (),
    "flight": ("flight_id", "callsign", "icao24", "aircraft", "id"),
    "kind": ("type",),
    "value": ("target",),
    "unit": ("units",),
    "text": ("instruction", "command", "phrase", "clearance", "transcript"),
}
# For each alias, the kind and the unit that it implies.
_KIND_ALIASES = {
    **dict.fromkeys(("height", "altitude", "alt", "climb", "descend"), ("height", "")),
    **dict.fromkeys(("flight_level", "fl", "cfl"), ("height", "fl")),
    **dict.fromkeys(("speed", "spd"), ("speed", "")),
    **dict.fromkeys(("heading", "hdg", "track"), ("heading", "")),
    **dict.fromkeys(("groundspeed", "ground_speed"), ("speed", "")),
    "level": ("height", ""),
    "mach": ("speed", "mach"),
}
_MAX_FLIGHT_LEVEL = 660
_GROUND_ALIASES = ("track", "groundspeed", "ground_speed")
_UNBOUNDED = (-math.inf, math.inf)
_COLUMNS = ("time_s", "flight", *Instruction._fields)
# A log within a feed has no known end, so it is taken to have stopped after this silence.
STREAM_TIMEOUT_S = 1_800


@dataclasses.dataclass
class InstructionLog:
    """The instructions of a recording.

    Attributes:
        instructions: one row per instruction, sorted by time: `time_s`, `flight` and the
            fields of `Instruction`.
        unparsed_lines: the lines with no instruction, or with a clause that was not understood.
        matched: for each instruction, whether `apply` has matched it to a flight.
        span_s: the times of the first and the last line; None for an empty log.
        with_tracks: whether the tracks came from the same files, in which case
            identifiers and times are necessarily consistent.
    """

    instructions: pd.DataFrame
    unparsed_lines: list[str]
    matched: np.ndarray
    span_s: tuple[float, float] | None = _UNBOUNDED
    with_tracks: bool = False

    def add_receipt_notes(self, receipt: Receipt) -> None:
        """Adds match counts and examples of unmatched instructions to `receipt`."""
        unmatched = self.instructions[~self.matched]
        lines = [f"{self.matched.sum():,} of {len(self.instructions):,} matched"]
        if len(unmatched):
            examples = [
                f"{instruction.flight} at {times.format_iso(instruction.time_s)}"
                for instruction in unmatched.head(3).itertuples()
            ]
            lines += [
                f"{len(unmatched):,} match no flight in or near a sector, "
                f"such as {format_names(examples)}"
            ]
        if self.unparsed_lines:
            examples = [repr(line[:70]) for line in self.unparsed_lines[:3]]
            lines += [
                f"{len(self.unparsed_lines):,} lines not understood, "
                f"such as {format_names(examples)}"
            ]
        if len(lines) > 1 and not (self.matched.any() or self.with_tracks):
            raise errors.InputError(
                f"No instruction could be used: {'; '.join(lines[1:])}. Check the "
                f"flight identifiers and {format_flag('time_zone', 'ZONE')}."
            )
        if self.span_s is None:
            lines += ["the log is empty, so the instruction features are null"]
        elif self.span_s != _UNBOUNDED:
            first, last = map(times.format_iso, self.span_s)
            lines += [f"the log runs from {first} to {last}; at other times the features are null"]
        receipt.notes["Instructions"] = lines


class StreamLog:
    """The instructions within a live feed, which arrive beside its reports."""

    def __init__(self) -> None:
        self._instructions = _build_log(pd.DataFrame(columns=_COLUMNS), [], []).instructions

    def add_instructions(self, tables: list[pd.DataFrame]) -> None:
        """Buffers `tables`, each an `InstructionLog.instructions`."""
        if tables := [table for table in (self._instructions, *tables) if len(table)]:
            self._instructions = pd.concat(tables).sort_values("time_s", kind="stable")

    def apply(self, table: pd.DataFrame) -> pd.DataFrame:
        """Returns the next snapshot `table` with instructions, and discards expired ones.

        The features are null unless there was an instruction in the last `STREAM_TIMEOUT_S`.
        """
        issued_s, time_s = self._instructions["time_s"], times.to_epoch_seconds(table["time"])
        latest_s = np.append(-np.inf, issued_s)[np.searchsorted(issued_s, time_s, side="right")]
        table, _ = _fill_features(table, self._instructions, time_s - latest_s < STREAM_TIMEOUT_S)
        if len(time_s):
            is_retained = (issued_s - time_s.max()).between(
                -STREAM_TIMEOUT_S, flight_ids.RETENTION_S
            )
            self._instructions = self._instructions[is_retained]
        return table


def read(config: DataConfig) -> InstructionLog:
    """Reads `config.instructions`: tables, SCAT flights or readsb files."""
    parts, unparsed = [], []
    line_times_s: list[float] = []
    rows: dict[feeds.Feed, list[tuple]] = {
        instruction_feeds.CLEARANCES: [],
        instruction_feeds.SELECTIONS: [],
    }
    with_tracks = config.instructions == config.tracks
    # The reader of tracks lists what is damaged in the same files, or refuses them.
    skipped_errors = (sources.CorruptFileError, sources.NoTableError) if with_tracks else ()
    on_damage = (lambda _: None) if with_tracks else None
    for source in sources.find_sources(config.instructions):
        if feeds.NOT_FLIGHTS.fullmatch(source.stem):
            continue
        with contextlib.suppress(*skipped_errors), source.annotate_errors():
            documents = list(source.iter_documents(on_damage)) if source.is_json else []
            feed_type = next(filter(None, map(feeds.detect_feed, documents)), None)
            if feed_type and (feed := instruction_feeds.INSTRUCTIONS.get(feed_type)):
                for document in documents:
                    with contextlib.suppress(*skipped_errors):
                        rows[feed] += feed.flatten_document(document)
            elif feed_type or not (with_tracks and source.is_json):
                log = from_table(tables.read_source(source, config, may_be_empty=True), config)
                parts.append(log.instructions)
                unparsed += log.unparsed_lines
                line_times_s += log.span_s or ()
    for feed, feed_rows in rows.items():
        instructions = feed.to_table(feed_rows)
        instructions["time_s"] = times.parse_seconds(instructions.pop("time"), config)
        line_times_s += instructions["time_s"].tolist()
        parts.append(
            _select_changes(instructions) if feed is instruction_feeds.SELECTIONS else instructions
        )
    log = _build_log(pd.concat(parts), unparsed, line_times_s)
    if with_tracks:
        log = dataclasses.replace(log, span_s=log.span_s and _UNBOUNDED, with_tracks=True)
    return log


def from_table(frame: pd.DataFrame, config: DataConfig) -> InstructionLog:
    """Parses `frame` with the reader options of `config`.

    The columns are `time, flight, kind, value[, unit]` or `time, flight, text`.
    """
    selected = tables.select_columns(frame, _ALIASES, ["time"], config)
    is_structured = "text" not in selected or {"kind", "value"} <= set(selected)
    tables.select_columns(
        frame, _ALIASES, ["flight", "kind", "value"] if is_structured else [], config
    )
    decimal = values.detect_decimal_mark(frame)
    time_s = times.parse_seconds(
        times.combine_date_and_time(selected.get("date"), selected["time"]), config, decimal
    )
    empty_column = pd.Series("", frame.index, "str")
    flight, kind, value, unit, text = (
        values.parse_text(selected[name]).fillna("") if name in selected else empty_column
        for name in ("flight", "kind", "value", "unit", "text")
    )
    # Where `flight` is blank, `text` starts with the callsign.
    flight = flight.mask(flight == "", text.str.replace(r"(?s)[\s,:].*", "", regex=True))
    if decimal == ",":
        value = value.str.replace(r"\.(\d{3})\b", r"\1", regex=True)
        value = value.str.replace(",", ".")
    _check_height_units(kind, value, unit)
    rows, unparsed = [], []
    cells = (column.tolist() for column in (flight, kind, value, unit, text))
    for row_time_s, name, *fields in zip(time_s.tolist(), *cells, strict=True):
        instructions, failure_count = _parse_row(*fields) if abs(row_time_s) < 1e10 else ([], 1)
        rows += [(row_time_s, name, *instruction) for instruction in instructions]
        if (failure_count or not instructions) and (name or any(fields)):
            unparsed.append(" ".join(filter(None, (name, *fields))))
    line_times_s = time_s[np.abs(time_s) < 1e10].tolist()
    return _build_log(pd.DataFrame(rows, columns=_COLUMNS), unparsed, line_times_s)


def apply(table: pd.DataFrame, log: InstructionLog) -> pd.DataFrame:
    """Returns the snapshot `table` with `columns.INSTRUCTIONS` filled in from `log`.

    An instruction matches a flight by identifier or callsign, case-insensitively. The features
    are null in a minute that lies wholly outside the span of `log`.
    """
    time_s = times.to_epoch_seconds(table["time"])
    first_s, last_s = log.span_s or (math.inf, -math.inf)
    is_logged = (first_s <= time_s) & (time_s - units.SECONDS_PER_MINUTE < last_s)
    table, matched_index = _fill_features(table, log.instructions, is_logged)
    log.matched[matched_index] = True
    return table


def _fill_features(
    table: pd.DataFrame, instructions: pd.DataFrame, is_logged: np.ndarray
) -> tuple[pd.DataFrame, np.ndarray]:
    """Returns `table` with features where `is_logged`, and the matched rows of `instructions`."""
    time_s = times.to_epoch_seconds(table["time"])
    minute_s = np.ceil(instructions["time_s"].to_numpy() / units.SECONDS_PER_MINUTE)
    minute_s = minute_s.astype(np.int64) * units.SECONDS_PER_MINUTE
    in_range = np.flatnonzero(np.isin(minute_s, time_s))
    instructions = instructions.iloc[in_range].assign(
        log_index=in_range, minute_s=minute_s[in_range]
    )
    instructions["name"] = _normalize_ids(instructions["flight"])
    row = np.flatnonzero(np.isin(time_s, minute_s[in_range]) & table["flight"].notna())
    flight, callsign = table["flight"].iloc[row], table["callsign"].iloc[row]
    identifiers = pd.concat(
        pd.DataFrame({"row": row, "minute_s": time_s[row], "name": _normalize_ids(names).array})
        for names in (flight, flight_ids.strip_flight_number(flight), callsign)
    )
    matches = instructions.merge(identifiers.dropna().drop_duplicates(), on=["minute_s", "name"])
    latest = matches.sort_values("log_index").drop_duplicates(["row", "kind"], keep="last")
    filled = {}
    for kind, column, compute_change in zip(
        KINDS,
        columns.INSTRUCTIONS,
        (changes.compute_climb_ft, changes.compute_speed_change_kt, changes.compute_turn_deg),
        strict=True,
    ):
        issued = latest[latest["kind"] == kind]
        row = issued["row"].to_numpy()
        change = compute_change(issued, table.iloc[row])
        filled[column] = np.where(table["flight"].notna() & is_logged, 0.0, np.nan)
        filled[column][row] = np.where(issued["form"] == "change", issued["value"], change)
    return table.assign(**filled), matches["log_index"].to_numpy()


def _normalize_ids(names: pd.Series) -> pd.Series:
    return values.normalize_identifiers(names.astype("str").str.replace(" ", ""))


def _build_log(
    instructions: pd.DataFrame, unparsed: list[str], line_times_s: list[float]
) -> InstructionLog:
    instructions = instructions.astype({"time_s": float, "value": float, "direction": int})
    instructions = instructions.sort_values("time_s", kind="stable", ignore_index=True)
    span_s = (min(line_times_s), max(line_times_s)) if line_times_s else None
    return InstructionLog(instructions, unparsed, np.zeros(len(instructions), bool), span_s)


@functools.lru_cache(2**14)
def _parse_row(alias: str, value: str, unit: str, text: str) -> phraseology.ParsedText:
    if not alias:
        return phraseology.parse_text(text)
    alias = values.normalize_name(alias)
    kind, implied_unit = _KIND_ALIASES.get(alias, ("", ""))
    if re.fullmatch(r"(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", value):
        value = f"{float(value):f}"
    has_unit = re.search(r"[^\W\d]", value)
    instruction = phraseology.parse_value(kind, value, unit or ("" if has_unit else implied_unit))
    if instruction is None:
        return phraseology.ParsedText([], 1)
    if alias in _GROUND_ALIASES and instruction.form == "target":
        instruction = instruction._replace(form="ground")
    return phraseology.ParsedText([instruction], 0)


def _check_height_units(kind: pd.Series, value: pd.Series, unit: pd.Series) -> None:
    aliases = [alias for alias, meaning in _KIND_ALIASES.items() if meaning == ("height", "")]
    is_height = kind.str.lower().isin(aliases)
    is_grouped = is_height & value.str.match(r"[1-9]\d?\.\d{3}\b") & (unit.str.lower() != "fl")
    if is_grouped.any():
        raise errors.InputError(
            f"{values.describe_cell(value.rename('value'), is_grouped)} could have a decimal "
            "point or a thousands separator; write heights without a separator."
        )
    lacks_unit = is_height & (unit == "")
    number = pd.to_numeric(value.where(lacks_unit), errors="coerce")
    if (is_ambiguous := (number > 0) & (number <= _MAX_FLIGHT_LEVEL)).any():
        raise errors.InputError(
            f"{values.describe_cell(value.rename('value'), is_ambiguous)} could be feet or a "
            "flight level; write FL240 or 500 ft, or add a `unit` column."
        )


def _select_changes(selected: pd.DataFrame) -> pd.DataFrame:
    """Returns the rows of `selected` whose altitude differs from the flight's previous one."""
    selected = selected.sort_values(["flight", "time_s"], kind="stable")
    previous = selected.shift()
    is_same_flight = selected["flight"] == previous["flight"]
    is_same_flight &= selected["time_s"] - previous["time_s"] <= cleaning.FLIGHT_GAP_S
    return selected[is_same_flight & (selected["value"] != previous["value"])]
