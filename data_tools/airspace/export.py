"""Writes sectors as GeoJSON."""

import json
import math
from collections.abc import Iterable
from typing import Any

import shapely

from data_tools.airspace import limits, volumes
from hgrl_jax.io import atomic

# Source properties that the written ones replace. The last two are `traffic`'s geometry.
_REPLACED_KEYS = limits.KEYS | {"name", *volumes.SETTINGS, "shapes", "polygon"}


def write_geojson(path: atomic.PathLike, sectors: Iterable[volumes.Sector]) -> None:
    """Atomically writes `sectors` to `path`, a feature per prism, for `sectors.read` to restore.

    Each feature has the sector's name, limits and settings, and its source's other properties.
    """
    lines = [
        json.dumps(_build_feature(sector, prism), ensure_ascii=False, default=str)
        for sector in sectors
        for prism in sector.prisms
    ]
    text = '{"type": "FeatureCollection", "features": [\n' + ",\n".join(lines) + "\n]}\n"
    with atomic.write_atomically(path) as temporary_path:
        temporary_path.write_text(text, encoding="utf-8")


def _build_feature(sector: volumes.Sector, prism: volumes.Prism) -> dict[str, Any]:
    properties = {"name": sector.name, "floor_ft": prism.floor_ft, "ceiling_ft": prism.ceiling_ft}
    properties |= {key: float(getattr(sector, key)) for key in volumes.SETTINGS}
    properties |= {
        key: value
        for key, value in prism.properties.items()
        if key.strip().lower() not in _REPLACED_KEYS
    }
    if sector.center:
        properties["center"] = sector.center
    return {
        "type": "Feature",
        # JSON has neither NaN nor infinity.
        "properties": {
            key: value
            for key, value in properties.items()
            if not isinstance(value, float) or math.isfinite(value)
        },
        "geometry": shapely.geometry.mapping(prism.outline),
    }
