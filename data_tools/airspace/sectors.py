"""Builds sectors from the features of a file, or from inline boxes and circles."""

import collections
import contextlib
import dataclasses
import fnmatch
import math
import unicodedata
from collections.abc import Collection
from typing import Any

import numpy as np
import shapely

from data_tools import samples
from data_tools.airspace import features, geodesy, limits, volumes
from data_tools.airspace.volumes import Sector
from data_tools.config import TYPED_SECTOR, DataConfig, format_flag
from data_tools.receipt import Receipt, format_names
from hgrl_jax import errors

MAX_SECTORS = 2_000
MAX_VERTICES = 20_000
MAX_PRISMS = 500
MAX_RADIUS_NM = 3_000

# The properties that name a sector's control centre, in order of precedence.
_CENTER_KEYS = ("center", "centre", "acc", "artcc", "unit", "fir")
_SHAPEFILE_KEY_LENGTH = 10
_SHAPE_SYNTAX = {
    "box": "box:WEST,SOUTH,EAST,NORTH,FLOOR,CEILING",
    "circle": "circle:LAT,LON,RADIUS_NM,FLOOR,CEILING",
}


@dataclasses.dataclass(frozen=True)
class _SectorPart:
    prism: volumes.Prism
    settings: dict[str, float]
    center: str


def read(config: DataConfig, receipt: Receipt | None = None) -> list[Sector]:
    """Returns `config.sectors` after unions and selection, sorted by name; logs to `receipt`."""
    if not config.sectors:
        raise errors.InputError(f"No sectors were given; set {format_flag('sectors', 'FILE')}.")
    receipt = receipt or Receipt()
    features_by_name = collections.defaultdict(list)
    for feature in _read_features(config, receipt):
        features_by_name[feature.name].append(feature)
    if not features_by_name:
        raise errors.InputError(f"{config.sectors} contains no polygon.")
    unions = {
        name: match_names(features_by_name, split_terms(patterns, features_by_name))
        for name, patterns in config.parse_pairs("unions").items()
    }
    members = {name: [name] for name in features_by_name} | unions
    if config.select:
        names = match_names(members, config.select.split(","))
    else:
        merged_names = {member for union in unions.values() for member in union}
        names = [name for name in members if name in unions or name not in merged_names]
    if len(names) > MAX_SECTORS:
        raise errors.InputError(
            f"There are {len(names):,} sectors and the limit is {MAX_SECTORS:,}; "
            f"select a subset with {format_flag('select', 'NAMES')}."
        )
    receipt.add_note("Sectors", format_names(sorted(names), 12))
    # Only the selected features are parsed, so that an invalid one can be left out.
    assumptions: dict[str, list[str]] = {}
    parts = {
        member: [
            _parse_part(feature, config, receipt, assumptions)
            for feature in features_by_name[member]
        ]
        for member in sorted({member for name in names for member in members[name]})
    }
    for name in parts:
        if len(layers := dict.fromkeys(feature.layer for feature in features_by_name[name])) > 1:
            text = f"the features of one name in {format_names([*layers])} form one sector"
            assumptions.setdefault(text, []).append(name)
    for text, sector_names in assumptions.items():
        receipt.add_note("Sectors", f"{format_names([*dict.fromkeys(sector_names)])}: {text}")
    return [
        _build_sector(
            name,
            [part for member in members[name] for part in parts[member]],
            name in unions,
        )
        for name in sorted(names)
    ]


def split_terms(text: str, names: Collection[str]) -> list[str]:
    """Splits `text` at each `+` that is not within one of `names`; the longest name wins."""
    known_names = {name.lower() for name in names}
    tokens, terms = text.split("+"), []
    while tokens:
        prefixes = ["+".join(tokens[:count]).strip() for count in range(len(tokens), 0, -1)]
        terms.append(next((p for p in prefixes if p.lower() in known_names), prefixes[-1]))
        tokens = tokens[terms[-1].count("+") + 1 :]
    return terms


def match_names(names: Collection[str], patterns: list[str]) -> list[str]:
    """Returns the `names` that match any of the glob `patterns`. Every pattern must match."""
    selected: dict[str, Any] = {}
    for pattern in (pattern.strip() for pattern in patterns):
        matches = [name for name in names if fnmatch.fnmatch(name.lower(), pattern.lower())]
        matches = [pattern] if pattern in names else matches
        if not matches:
            raise errors.InputError(
                f"No sector matches {pattern!r}; choose from {format_names(sorted(names), 12)}."
            )
        selected |= dict.fromkeys(matches)
    return list(selected)


def _build_sector(name: str, parts: list[_SectorPart], is_union: bool) -> Sector:
    vertex_count = sum(shapely.get_num_coordinates(part.prism.outline) for part in parts)
    if vertex_count > MAX_VERTICES or len(parts) > MAX_PRISMS:
        raise errors.InputError(
            f"Sector {name} has {vertex_count:,} vertices in {len(parts):,} parts; the "
            f"limits are {MAX_VERTICES:,} and {MAX_PRISMS}. Simplify its outline."
        )
    west = parts[0].prism.outline.bounds[0]
    prisms = tuple(
        dataclasses.replace(part.prism, outline=_shift_longitude(part.prism.outline, west))
        for part in parts
    )
    centers = {part.center for part in parts}
    settings: dict[str, Any] = {"center": centers.pop()} if len(centers) == 1 else {}
    for key in volumes.SETTINGS:
        declared = {part.settings[key] for part in parts if key in part.settings}
        # A union takes the lowest limits of its members, as a group in a plan does.
        if len(declared) > 1 and (not is_union or key.startswith("separation")):
            raise errors.InputError(f"The parts of {name} differ in {key}: {sorted(declared)}.")
        if declared:
            settings[key] = min(declared)
    if ("sustained_occupancy" in settings) != ("sustained_minutes" in settings):
        raise errors.InputError(
            f"Sector {name} must declare sustained_occupancy and sustained_minutes together."
        )
    sector = Sector(name, prisms, **settings)
    points = shapely.get_coordinates([prism.outline for prism in prisms])
    radius_nm = geodesy.solve_inverse(*sector.origin, points[:, 1], points[:, 0])[2].max()
    if radius_nm > MAX_RADIUS_NM:
        raise errors.InputError(
            f"Sector {name} reaches {radius_nm:,.0f} NM from its centre; "
            f"the limit is {MAX_RADIUS_NM:,} NM. Split the sector."
        )
    return sector


def _shift_longitude(outline: shapely.Geometry, longitude: float) -> shapely.Geometry:
    """Shifts `outline` by a multiple of 360 degrees to within 180 of `longitude`."""
    revolutions = round((longitude - outline.bounds[0]) / 360)
    return shapely.transform(outline, lambda points: points + np.array([360 * revolutions, 0]))


def _read_features(config: DataConfig, receipt: Receipt) -> list[features.Feature]:
    text = samples.SECTORS.get(config.sectors, config.sectors)
    if TYPED_SECTOR.match(text):
        return [_parse_inline_shape(shape.strip()) for shape in text.split(";") if shape.strip()]
    return features.read_features(text, config, receipt)


def _parse_inline_shape(text: str) -> features.Feature:
    match = TYPED_SECTOR.fullmatch(text)
    if not match:
        raise errors.InputError(f"{text!r} is not {' or '.join(_SHAPE_SYNTAX.values())}.")
    shape, fields = match[2].lower(), match[3].split(",")
    number_count = _SHAPE_SYNTAX[shape].count(",") - 1
    try:
        numbers = [float(field) for field in fields[:number_count]]
    except ValueError:
        numbers = []
    if len(numbers) != number_count or len(fields) not in (number_count, number_count + 2):
        raise errors.InputError(f"{text!r} is not {_SHAPE_SYNTAX[shape]}.")
    if shape == "box":
        west, south, east, north = numbers
        east += 360 * (east < west)
        if east - west >= 180:
            raise errors.InputError(
                f"{text!r} must span under 180 degrees: {_SHAPE_SYNTAX[shape]}."
            )
        ring = np.array([[west, south], [east, south], [east, north], [west, north]])
    else:
        latitude, longitude, radius_nm = numbers
        if not 0 < radius_nm <= MAX_RADIUS_NM:
            raise errors.InputError(f"{text!r} needs a radius of 0 to {MAX_RADIUS_NM:,} NM.")
        circle_points = geodesy.solve_direct(latitude, longitude, np.arange(0, 360, 2.0), radius_nm)
        ring = np.stack(circle_points[::-1], axis=1)
    return features.Feature(
        name=unicodedata.normalize("NFC", (match[1] or shape).strip()),
        properties=dict(zip(("floor", "ceiling"), fields[number_count:], strict=False)),
        geometry={"type": "Polygon", "coordinates": [ring]},
        source_properties={},
    )


def _parse_part(
    feature: features.Feature,
    config: DataConfig,
    receipt: Receipt,
    assumptions: dict[str, list[str]],
) -> _SectorPart:
    """Returns the part that `feature` defines, adding its name to the `assumptions` it needs."""
    name, properties, geometry, source_properties, _ = feature
    try:
        floor_ft, ceiling_ft = limits.parse_limits_ft(
            properties, config, lambda text: assumptions.setdefault(text, []).append(name)
        )
        outline = _parse_outline(geometry)
        if not outline.is_valid:
            outline = shapely.make_valid(outline, method="structure", keep_collapsed=False)
            outline = shapely.MultiPolygon(list(shapely.get_parts(outline)))
            receipt.add_note("Repaired", f"the outline of {name}, which crossed itself")
        if not outline.area > 0:
            raise errors.InputError("its outline has no area.")
        _reject_truncated_keys(properties, config)
        settings = {
            key: _parse_positive(key, properties[key])
            for key in volumes.SETTINGS
            if properties.get(key) is not None
        }
    except errors.InputError as error:
        raise errors.InputError(f"Sector {name}: {error}") from error
    except (ValueError, TypeError, LookupError) as error:  # From NumPy and Shapely.
        raise errors.InputError(
            f"Sector {name}: each ring must list at least 3 [longitude, latitude] vertices."
        ) from error
    prism = volumes.Prism(outline, floor_ft, ceiling_ft, source_properties)
    return _SectorPart(prism, settings, _parse_center(properties))


def _parse_center(properties: dict[str, Any]) -> str:
    # `center` may instead be a position, and `unit` the unit of the limits.
    texts = (value.strip() for value in map(properties.get, _CENTER_KEYS) if isinstance(value, str))
    return next((text for text in texts if not limits.is_qualifier(text)), "")


def _reject_truncated_keys(properties: dict[str, Any], config: DataConfig) -> None:
    """Raises if `properties` has a setting under a name that a shapefile has truncated."""
    mapped_keys = {name.lower() for name in config.parse_pairs("columns").values()}
    for key in volumes.SETTINGS:
        short_key = key[:_SHAPEFILE_KEY_LENGTH]
        is_unread = key not in properties and short_key not in mapped_keys
        if is_unread and isinstance(properties.get(short_key), int | float):
            raise errors.InputError(
                f"its property {short_key} is not read. If it is {key}, as a shapefile truncates "
                f"it, set {format_flag('columns', f'{key}={short_key}')}; otherwise rename it."
            )


def _parse_positive(key: str, value: Any) -> float:
    with contextlib.suppress(ValueError, TypeError):
        if 0 < float(value) < math.inf:
            return float(value)
    raise errors.InputError(f"{key}={value!r} must be a finite number greater than 0.")


def _parse_outline(geometry: dict[str, Any]) -> shapely.Geometry:
    coordinates = geometry["coordinates"]
    polygons: list[shapely.Polygon] = []
    west = None
    for rings in [coordinates] if geometry["type"] == "Polygon" else filter(None, coordinates):
        unwrapped = []
        for ring in rings:
            longitude, latitude = np.array([point[:2] for point in ring], float).T
            if not ((np.abs(latitude) <= 90) & (np.abs(longitude) <= 540)).all():
                raise errors.InputError("its vertices must be longitude, latitude in degrees.")
            longitude = np.unwrap(longitude, period=360)
            west = longitude[0] if west is None else west
            longitude += 360 * round((west - longitude[0]) / 360)
            if abs(longitude[-1] - longitude[0]) > 180:
                raise errors.InputError("its outline encloses a pole, which is not supported.")
            unwrapped.append(np.stack([longitude, latitude], axis=1))
        polygons.append(shapely.Polygon(unwrapped[0], unwrapped[1:]))
    return shapely.MultiPolygon(polygons)
