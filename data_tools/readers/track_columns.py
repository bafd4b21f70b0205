"""Declares the columns and units of each tabular format, and finds them in a table."""

import dataclasses
import functools
from collections.abc import Mapping

import numpy as np
import pandas as pd

from data_tools import unit_factors
from data_tools.config import DataConfig, format_flag
from data_tools.io import sources
from data_tools.readers import delimited, tables, values
from hgrl_jax import errors

_BAROMETRIC_NAMES = ("baroaltitude", "baro_altitude", "alt_baro", "altitude_baro", "baro_alt")
# Each canonical column name and its aliases, in order of preference.
NAMES = {
    "timestamp": ("time_utc", "utc", "time", "simt", "datetime", "date_time", "time_s", "ts"),
    "date": (),
    "last_position": ("lastposupdate", "time_position"),
    "flight_id": (),
    "icao24": ("hex", "icao", "icao_address", "address", "id", "acid", "aircraft", "flight"),
    "callsign": ("call_sign", "flight"),
    "latitude": ("lat",),
    "longitude": ("lon", "lng", "long"),
    "position": (),
    "x": (),
    "y": (),
    "altitude": (*_BAROMETRIC_NAMES, "alt", "flight_level", "fl"),
    "groundspeed": ("ground_speed", "gs", "velocity", "speed"),
    "track": ("trk", "true_track", "course", "heading", "direction"),
    "vertical_rate": ("baro_rate", "vertrate", "vert_rate", "vertical_speed", "vs", "rocd"),
    "onground": ("on_ground",),
    "simulated": (),
    "sbs_message": (),
}
# These are read only to exclude reports by them.
CODE_NAMES = {
    "squawk": ("squawk_code", "ssr", "ssr_code", "mode_a", "mode_3a", "transponder"),
    "category": ("emitter_category", "emitter"),
}
# Of several columns for one quantity, those of the highest rank are used; the default is 0.
# A plain altitude may be a GNSS height, a speed an airspeed, and a heading that of the nose.
_RANKS = {
    **dict.fromkeys((*_BAROMETRIC_NAMES, "baro_rate"), 1),
    **dict.fromkeys(("velocity", "speed", "heading"), -1),
    "direction": -2,
}
# Two columns agree if their median difference is within these relative and absolute tolerances.
_AGREEMENT_TOLERANCES = {
    **dict.fromkeys(("latitude", "longitude"), (0.0, 0.001)),
    **dict.fromkeys(("altitude", "groundspeed", "track", "vertical_rate"), (0.05, 1.0)),
}

IDENTIFIERS = ("flight_id", "icao24", "callsign")
UNITS = {
    "altitude": unit_factors.FT,
    "groundspeed": unit_factors.KT,
    "vertical_rate": unit_factors.FPM,
    "x": unit_factors.NM,
    "y": unit_factors.NM,
}
_UNIT_ALIASES = {
    values.normalize_name(unit): unit for factors in UNITS.values() for unit in factors
} | {
    "feet": "ft",
    **dict.fromkeys(("metres", "meters"), "m"),
    **dict.fromkeys(("kts", "kn", "knots"), "kt"),
    **dict.fromkeys(("ms", "mps"), "m/s"),
    **dict.fromkeys(("kmh", "kph"), "km/h"),
    "fpm": "ft/min",
    **dict.fromkeys(("deg", "degrees", "utc"), ""),
}
_AVIATION = {name: next(iter(factors)) for name, factors in UNITS.items()}
_SI = dict(zip(UNITS, ("m", "m/s", "m/s", "m", "m"), strict=True))
_UNIT_SYSTEMS = {"aviation": _AVIATION, "si": _SI, "metric": _SI}


@dataclasses.dataclass(frozen=True)
class Format:
    """A tabular format: the `signature` columns that identify it, and its default `units`."""

    name: str
    signature: frozenset[str] = frozenset()
    units: Mapping[str, str] = dataclasses.field(default_factory=lambda: _AVIATION)
    simulated: bool = False


BLUESKY = Format("BlueSky log", frozenset({"simt"}), _SI, simulated=True)
FORMATS = (
    BLUESKY,
    Format("OpenSky state vectors", frozenset({"baroaltitude"}), _SI),
    *(
        Format("OpenSky REST", frozenset({"baro_altitude", name}), _SI)
        for name in ("velocity", "true_track", "time_position", "last_contact", "origin_country")
    ),
    Format("SBS log", frozenset({"sbs_message"})),
    Format("Flightradar24", frozenset({"position", "direction"})),
    Format("traffic", frozenset({"baro_altitude"})),
    Format("traffic", frozenset({"timestamp", "latitude", "altitude"})),
    Format("table"),
)


def _get_names(config: DataConfig) -> dict[str, tuple[str, ...]]:
    return NAMES | {name: CODE_NAMES[name] for name in config.parse_excluded_codes()}


def make_column_filter(config: DataConfig) -> delimited.ColumnFilter:
    """Returns a predicate for the column names that `resolve_columns` uses with `config`."""
    user_names = {values.normalize_name(name) for name in config.parse_pairs("columns").values()}
    names = _get_names(config)
    accepted_names = user_names.union(names, *names.values())
    return lambda name: bool({values.normalize_name(name), split_unit(name)[0]} & accepted_names)


def detect_format(frame: pd.DataFrame) -> Format:
    """Returns the first format whose signature is a subset of the columns of `frame`."""
    names = {values.normalize_name(name) for name in tables.get_header(frame)}
    return next(table_format for table_format in FORMATS if table_format.signature <= names)


@functools.cache
def _index_joined_names() -> dict[str, tuple[str, str]]:
    """Returns the alias and unit of each header that joins their words, such as `altbaroft`."""
    joined_names: dict[str, tuple[str, str]] = {}
    for name, aliases in (NAMES | CODE_NAMES).items():
        suffixes = {"": ""} | {
            suffix: unit for suffix, unit in _UNIT_ALIASES.items() if unit in UNITS.get(name, ("",))
        }
        if name == "timestamp":  # The unit of an epoch is inferred from its size.
            suffixes |= dict.fromkeys(("s", "sec", "ms"), "")
        for alias in (name, *aliases):
            for suffix, unit in suffixes.items():
                joined_names.setdefault((alias + suffix).replace("_", ""), (alias, unit))
    return joined_names


def split_unit(name: object) -> tuple[str, str]:
    """Returns `altitude` and `m` for the header `Altitude (m)` or `altitudeM`.

    A header that is only a unit, such as `kts`, is also its own name.
    """
    words = values.normalize_name(name).split("_")
    for index in range(len(words)):
        if (unit := "_".join(words[index:])) in _UNIT_ALIASES:
            return _find_alias(words[:index] or words)[0], _UNIT_ALIASES[unit]
    return _find_alias(words)


def _find_alias(words: list[str]) -> tuple[str, str]:
    return _index_joined_names().get("".join(words), ("_".join(words), ""))


def resolve_columns(
    frame: pd.DataFrame, table_format: Format, config: DataConfig, needs_identifier: bool = True
) -> tuple[dict[str, pd.Series], dict[str, str]]:
    """Returns the columns of `frame` by canonical name, and the unit of each quantity.

    Args:
        frame: a table of tracks.
        table_format: supplies the units that neither a header nor `config` declares.
        config: overrides column names and units.
        needs_identifier: whether a table without an identifier column is an error.
    """
    split_headers = {header: split_unit(header)[0] for header in frame.columns}
    known_names = _get_names(config)
    candidates = {
        name: [
            h for alias in (name, *aliases) for h, base in split_headers.items() if base == alias
        ]
        for name, aliases in known_names.items()
    }
    names = {
        name: (*aliases, *map(values.normalize_name, candidates[name]))
        for name, aliases in known_names.items()
    }
    columns = tables.select_columns(frame, names, (), config)
    if table_format is BLUESKY and "icao24" not in columns:
        raise errors.InputError(
            "The BlueSky log has no aircraft identifier column; add `id` to the "
            "logger, as in `TRK ADD id,lat,lon,alt,gs,trk,vs`."
        )
    position_names: tuple[str, ...] = ("x", "y") if config.origin else ("latitude", "longitude")
    if "position" in columns and not {*position_names} & set(columns):
        position_names = ("position",)
    if {"x", "y"} <= set(columns) and not {*position_names} <= set(columns):
        raise errors.InputError(f"x and y need an origin; set {format_flag('origin', 'LAT,LON')}.")
    required = ["date" if "date" in columns else "timestamp", *position_names, "altitude"]
    if needs_identifier and not set(IDENTIFIERS) & set(columns):
        required.insert(1, "icao24")
    if not set(required) <= set(columns):
        # A table with at most one of time, position and altitude is not meant as tracks.
        essentials = ({"timestamp", "date"}, set(position_names), {"altitude"})
        is_tracks = sum(not group.isdisjoint(columns) for group in essentials) > 1
        try:
            tables.select_columns(frame, names, required, config)
        except errors.InputError as error:
            raise error if is_tracks else sources.NoTableError(str(error)) from None
    for name in {"x", "y", "latitude", "longitude", "position"} - set(position_names):
        columns.pop(name, None)
    user_headers = set(map(values.normalize_name, config.parse_pairs("columns").values()))
    default_units = {**table_format.units, **_parse_declared_units(config)}
    for name in _AGREEMENT_TOLERANCES:
        if (
            name in columns
            and len(candidates[name]) > 1
            and values.normalize_name(columns[name].name) not in user_headers
        ):
            options = [frame.iloc[:, list(frame.columns).index(h)] for h in candidates[name]]
            columns[name] = _choose_column(name, options, default_units.get(name, ""))
    column_units = dict(table_format.units)
    column_units |= _parse_declared_units(config)
    # A unit system is only a default, whereas a declared pair outranks the header.
    declared_names = set(_parse_declared_units(config) if "=" in config.units else ())
    for name in (set(UNITS) & set(columns)) - declared_names:
        column_units[name] = _get_header_unit(columns[name]) or column_units[name]
    for name, unit in column_units.items():
        if unit not in UNITS[name]:
            raise errors.InputError(f"Invalid {name} unit {unit!r}; use {', '.join(UNITS[name])}.")
    return columns, column_units


def _get_header_unit(column: pd.Series) -> str:
    alias, unit = split_unit(column.name)
    return unit or ("fl" if alias == "flight_level" else "")


def _choose_column(name: str, options: list[pd.Series], default_unit: str) -> pd.Series:
    """Returns the one of `options` that holds the quantity `name`, or raises if they disagree."""
    options = [column for column in options if column.notna().any()] or options
    ranks = [_RANKS.get(split_unit(column.name)[0], 0) for column in options]
    chosen, *others = (c for c, rank in zip(options, ranks, strict=True) if rank == max(ranks))
    factors = UNITS.get(name, {})
    for other in others:
        chosen_unit, other_unit = _get_header_unit(chosen), _get_header_unit(other)
        chosen_numbers, other_numbers = (values.parse_numbers(c, ".") for c in (chosen, other))
        other_numbers = other_numbers * factors.get(other_unit or default_unit, 1)
        chosen_scale = factors.get(chosen_unit or default_unit, 1)
        if _is_close(name, chosen_numbers * chosen_scale, other_numbers):
            continue
        # A header without a unit may hold the same quantity in a unit other than the default.
        is_converted = any(
            _is_close(name, chosen_numbers * f, other_numbers) for f in factors.values()
        )
        if chosen_unit or not other_unit or not is_converted:
            raise errors.InputError(
                f"The columns {chosen.name!r} and {other.name!r} could both be {name}, and they "
                f"differ; choose one with {format_flag('columns', f'{name}=NAME')}."
            )
        chosen = other
    return chosen


def _is_close(name: str, numbers: np.ndarray, reference: np.ndarray) -> bool:
    is_paired = np.isfinite(numbers) & np.isfinite(reference)
    if not is_paired.any():
        return True
    numbers, reference = numbers[is_paired], reference[is_paired]
    deviation, magnitude = np.abs(numbers - reference), np.abs(reference)
    relative, absolute = _AGREEMENT_TOLERANCES[name]
    return bool(np.median(deviation) <= relative * np.median(magnitude) + absolute)


def _parse_declared_units(config: DataConfig) -> dict[str, str]:
    if config.units.lower() in _UNIT_SYSTEMS:
        return _UNIT_SYSTEMS[config.units.lower()]
    if config.units and "=" not in config.units:
        raise errors.InputError(
            f"units={config.units!r} is invalid; use si, aviation or pairs such as altitude=m."
        )
    declared = config.parse_pairs("units")
    if unknown := set(declared) - set(UNITS):
        raise errors.InputError(f"Unknown units key {min(unknown)!r}; use {', '.join(UNITS)}.")
    return {n: _UNIT_ALIASES.get(values.normalize_name(u)) or u for n, u in declared.items()}
