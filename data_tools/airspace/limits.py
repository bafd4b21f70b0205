"""Parses the floor and ceiling in a feature's properties."""

import math
import re
from collections.abc import Callable
from typing import Any

from data_tools import unit_factors
from data_tools.airspace import volumes
from data_tools.config import DataConfig, format_flag
from hgrl_jax import errors

# The floor key, the ceiling key, and the unit of a bare number, in order of precedence.
_KEY_PAIRS = (
    ("floor_ft", "ceiling_ft", "ft"),
    ("floor_fl", "ceiling_fl", "fl"),
    ("floor_m", "ceiling_m", "m"),
    ("lower", "upper", "fl"),  # traffic
    ("floor", "ceiling", ""),
    ("min_fl", "max_fl", "fl"),  # EUROCONTROL
    ("min_flight", "max_flight", "fl"),  # EUROCONTROL shapefiles
    ("lower_val", "upper_val", ""),  # FAA
    ("lowerlimit", "upperlimit", ""),  # openAIP
    ("lower_limit", "upper_limit", ""),
    ("lowerceiling", "upperceiling", ""),
    ("lower_ceiling", "upper_ceiling", ""),
    # Other names that end in their unit. Keys are in lower case, so `floorFt` is `floorft`.
    *(
        (separator.join([*lower, unit]), separator.join([*upper, unit]), unit)
        for lower, upper in (
            (["floor"], ["ceiling"]),
            (["lower"], ["upper"]),
            (["lower", "limit"], ["upper", "limit"]),
            (["lower", "ceiling"], ["upper", "ceiling"]),
        )
        for unit in ("ft", "fl", "m")
        for separator in ("_", "")
    ),
    ("minfl", "maxfl", "fl"),
)
KEYS = frozenset(key for pair in _KEY_PAIRS for key in pair[:2])
_LIMIT_LIKE_KEY = re.compile(
    r"floor|ceil|lower|upper|(?<![a-z])(top|bottom|base)(?![a-z])"
    r"|(min|max|low|high|top|base).?(alt|fl|level|height)|(alt|fl|level|height)\w*(min|max|low|high)"
    r"|^(min|max|altitudes?|levels?|fl.?(inf|sup))$"
)
_LEVEL_TEXT = re.compile(r"\bFL ?\d{2,3}\b")
# The suffixes of the properties that qualify a limit, as in `lower_unit`.
_UNIT_SUFFIXES, _DATUM_SUFFIXES = ("unit", "units", "uom"), ("ref", "reference", "datum")
_OPENAIP_UNITS, _OPENAIP_DATUMS = {0: "m", 1: "ft", 6: "fl"}, {0: "gnd", 1: None, 2: None}
_SURFACE = "sfc|gnd|surface|ground|agl|asfc|agnd"
_UNLIMITED = re.compile(r"\bunl(td|im|imited)?$")
_HEIGHT = re.compile(
    r"(?P<prefix>fl?)? *(?P<number>-?inf|-?\d{1,3}(?:[, ]\d{3})+|-?\d+\.?\d*) *"
    rf"(?P<unit>fl|ft|feet|m|met(?:er|re)s)? *(?P<datum>a?msl|std|(?P<surface>{_SURFACE}))?"
)
_MAX_FLIGHT_LEVEL = 999
# No airspace is this low, so a lower number is a marker for a missing value.
_MIN_HEIGHT_FT = -2_000
# The FAA's ceiling for "up to the airspace above", at the latest the floor of Class A.
_FAA_MARKER, _CLASS_A_FLOOR_FT = -9998, 18_000.0
_SIDES = ("floor", "ceiling")


def parse_limits_ft(
    properties: dict[str, Any], config: DataConfig, add_note: Callable[[str], None]
) -> tuple[float, float]:
    """Returns the floor and ceiling in `properties`, or `config.heights` where it has none.

    `add_note` is called with each assumption.
    """
    floor_ft, ceiling_ft = (_parse_limit_ft(properties, side, config, add_note) for side in (0, 1))
    if ceiling_ft == _FAA_MARKER and 0 <= floor_ft < _CLASS_A_FLOOR_FT:
        ceiling_ft = _CLASS_A_FLOOR_FT
        add_note(f"the ceiling {_FAA_MARKER}, up to the airspace above, is read as 18,000 ft")
    for side_name, limit_ft in zip(_SIDES, (floor_ft, ceiling_ft), strict=True):
        if -math.inf < limit_ft < _MIN_HEIGHT_FT:
            raise errors.InputError(
                f"its {side_name}, {limit_ft:.0f}, is a marker and not a height, as the FAA's "
                f"{_FAA_MARKER} means 'up to the airspace above'; replace it with a height."
            )
    floor_ft = 0.0 if floor_ft == -math.inf else floor_ft
    ceiling_ft = min(ceiling_ft, volumes.UNLIMITED_FT)
    if not floor_ft < ceiling_ft:
        raise errors.InputError(
            f"its floor, {floor_ft:,.0f} ft, is not below its ceiling, {ceiling_ft:,.0f} ft."
        )
    return floor_ft, ceiling_ft


def _parse_limit_ft(
    properties: dict[str, Any], side: int, config: DataConfig, add_note: Callable[[str], None]
) -> float:
    """Returns the floor if `side` is 0, or the ceiling if it is 1."""
    key_units = {pair[side]: pair[2] for pair in _KEY_PAIRS}
    overridden_keys = [key for key in config.parse_pairs("columns") if key in key_units]
    for key in (*overridden_keys, *key_units):
        if (text := _format_height(properties, key)) is not None:
            return _parse_height_ft(key, text, key_units[key])
    unread_keys = [
        key
        for key, value in properties.items()
        if key not in KEYS
        and re.search(r"\d", str(value))
        and (_LIMIT_LIKE_KEY.search(key) or (key != "name" and _LEVEL_TEXT.search(str(value))))
    ]
    if unread_keys and not overridden_keys:
        raise errors.InputError(
            f"its properties {', '.join(unread_keys)} look like limits but are not read. Name "
            f"them with {format_flag('columns', 'floor_ft=NAME,ceiling_ft=NAME')}, or floor_fl "
            "and ceiling_fl; --columns=floor=,ceiling= ignores them in favour of --heights."
        )
    if config.heights:
        return _parse_height_ft("heights", config.heights.split(",")[side], "")
    # JSON has no infinity, so exporters write null. Two nulls are missing limits.
    has_other_limit = any(properties.get(pair[1 - side]) is not None for pair in _KEY_PAIRS)
    if has_other_limit and key_units.keys() & properties.keys():
        add_note(f"a null {_SIDES[side]} is read as {('the surface', 'unlimited')[side]}")
        return (0.0, math.inf)[side]
    raise errors.InputError(
        "it needs floor_ft and ceiling_ft (or floor_fl and ceiling_fl), "
        f"or set both with {format_flag('heights', 'FL245,FL660')}."
    )


def _format_height(properties: dict[str, Any], key: str) -> str | None:
    """Returns the property `key` as `VALUE UNIT DATUM`, or None if it is null."""
    value = properties.get(key)
    unit: Any = None
    datum: Any = None
    if isinstance(value, dict):
        fields = {name.lower(): field for name, field in value.items()}
        value, unit = str(fields.get("value", value)), fields.get("unit")
        datum = fields.get("referencedatum", fields.get("datum", fields.get("reference")))
        unit, datum = _OPENAIP_UNITS.get(unit, unit), _OPENAIP_DATUMS.get(datum, datum)
    elif key.endswith("_val"):
        unit, datum = (properties.get(key.replace("val", suffix)) for suffix in ("uom", "code"))
    elif re.fullmatch(r"[\d.]+", str(value)):
        stem = re.sub(r"_?(ft|fl|m)$", "", key)
        datum = _find_qualifier(properties, [stem, f"{stem}_"], _DATUM_SUFFIXES)
        if stem == key:
            unit = _find_qualifier(properties, [key, f"{key}_", ""], _UNIT_SUFFIXES)
    if value is None:
        return None
    return " ".join(str(part) for part in (value, unit, datum) if part is not None)


def _find_qualifier(
    properties: dict[str, Any], prefixes: list[str], suffixes: tuple[str, ...]
) -> str | None:
    """Returns the first unit or datum in `properties` under one of `prefixes` and `suffixes`."""
    cells = (properties.get(prefix + suffix) for prefix in prefixes for suffix in suffixes)
    # A property `unit` may also name the control unit.
    return next((cell for cell in cells if isinstance(cell, str) and is_qualifier(cell)), None)


def is_qualifier(text: str) -> bool:
    """Returns whether `text` is a unit or a datum of height, such as `FL` or `ft MSL`."""
    return bool(_HEIGHT.fullmatch(f"1 {text.lower()}"))


def _parse_height_ft(key: str, text: str, default_unit: str) -> float:
    lowercase = text.strip().lower()
    if re.fullmatch(_SURFACE, lowercase):
        return 0.0
    if _UNLIMITED.search(lowercase):
        return math.inf
    match = _HEIGHT.fullmatch(lowercase)
    # "2.500 ft" has a thousands separator.
    if not match or re.fullmatch(r"[1-9]\d?\.\d{3}", match["number"]):
        raise errors.InputError(f"write {key}={text!r} as FL245, 1500ft or 2400m.")
    number = float(re.sub("[, ]", "", match["number"]))
    if number == 0:
        return 0.0
    if number < _MIN_HEIGHT_FT:  # A marker has no unit or datum.
        return number
    if match["surface"]:
        raise errors.InputError(
            f"{key}={text!r} is a height above the ground; write it as an altitude, such as 1500ft."
        )
    # Charts omit the unit of an altitude in feet, as in `1500 MSL`.
    unit = match["unit"] or ("ft" if (match["datum"] or "").endswith("msl") else default_unit)
    unit = "fl" if match["prefix"] else "m" if unit.startswith("m") else unit.replace("ee", "")
    if not unit:
        raise errors.InputError(f"write {key}={text!r} as FL245, 1500ft or 2400m.")
    if unit == "fl" and _MAX_FLIGHT_LEVEL < number < math.inf:
        raise errors.InputError(
            f"{key}={text} is read as a flight level, but exceeds {_MAX_FLIGHT_LEVEL}. If the "
            "limits are in feet, rename them floor_ft and ceiling_ft, or set "
            f"{format_flag('columns', 'floor_ft=NAME,ceiling_ft=NAME')}."
        )
    return round(number * unit_factors.FT[unit], 2)
