"""Encodes traffic for `radar.js` and renders the pages that replay it."""

from typing import Any

import numpy as np
import pandas as pd

from data_tools.airspace import sectors
from data_tools.config import DataConfig
from experiments.inference import explanations
from experiments.reports import packing, templates
from hgrl_jax import columns, minutes, units
from hgrl_jax.explanation import encounters

# A browser holds every position in memory. Each adds about 8 bytes to a report.
MAX_POSITIONS = 2_000_000
# The columns of `Minutes.rows` that `encode_scene` reads.
SCENE_COLUMNS = (
    *("flight", "callsign", "x_nm", "y_nm", "altitude_ft", "vx_kt", "vy_kt", "vertical_rate_fpm"),
    *("inside", "entry_s", *columns.INSTRUCTIONS),
)


def encode_scene(table: minutes.Minutes) -> dict[str, Any]:
    """Returns the minutes and aircraft of `table` as columns, with integer arrays for rows."""
    rows = table.rows
    rate_fpm = rows["vertical_rate_fpm"]
    numeric_columns = {
        "x_tenth_nm": 10 * rows["x_nm"],
        "y_tenth_nm": 10 * rows["y_nm"],
        "flight_level": rows["altitude_ft"] / units.FT_PER_FLIGHT_LEVEL,
        "vx_kt": rows["vx_kt"],
        "vy_kt": rows["vy_kt"],
        "trend": np.sign(rate_fpm) * (np.abs(rate_fpm) > encounters.LEVEL_FPM),
        "concern": np.where(rows["inside"], 2, rows["entry_s"] < columns.INBOUND_S),
    }
    has_instruction = np.any([np.abs(rows[name]) > 0 for name in columns.INSTRUCTIONS], axis=0)
    return {
        "time_s": table.time_s.tolist(),
        "sector": encode_dictionary(table.sector),
        "counts": table.counts.tolist(),
        "flight": encode_dictionary(rows["flight"]),
        "callsign": encode_dictionary(explanations.get_aircraft_labels(table)),
        "orders": {
            row: ", ".join(explanations.describe_instructions(rows, row))
            for row in np.flatnonzero(has_instruction).tolist()
        },
    } | {
        name: np.nan_to_num(values).round().astype(int) for name, values in numeric_columns.items()
    }


def encode_scene_differences(table: minutes.Minutes) -> dict[str, Any]:
    """Returns `encode_scene` of `table`, each row less the flight's previous one, to compress well.

    For columns that depend on the sector's plane, the previous row is that of the same sector.
    """
    scene = encode_scene(table)
    flight, callsign = scene["flight"]["codes"], scene["callsign"]
    sector = scene["sector"]["codes"][table.minute_of_row]
    flight_columns = {"codes": callsign["codes"]} | {
        name: scene[name] for name in ("flight_level", "trend")
    }
    scene |= packing.encode_differences(flight_columns, flight)
    callsign["codes"] = scene.pop("codes")
    names = "x_tenth_nm", "y_tenth_nm", "vx_kt", "vy_kt", "concern"
    keys = sector * len(scene["flight"]["texts"]) + flight
    return scene | packing.encode_differences({name: scene[name] for name in names}, keys)


def encode_dictionary(texts: np.ndarray) -> dict[str, Any]:
    """Returns the unique `texts` and the integer `codes` that index them."""
    codes, unique_texts = pd.factorize(texts, use_na_sentinel=False)
    return {"codes": codes, "texts": list(map(str, unique_texts))}


def describe_airspaces(config: DataConfig, table: minutes.Minutes) -> dict[str, Any]:
    """Returns the floor and ceiling of each sector of `table`, and its outline from `config`."""
    definitions = sectors.read(config) if config.sectors else []
    rings = {s.name: [r.round(2).tolist() for r in s.get_outlines_nm()] for s in definitions}
    names, first_indices = np.unique(table.sector, return_index=True)
    return {
        name: {
            "rings_nm": rings.get(name, []),
            "floor_ft": float(table.constants["floor_ft"][index]),
            "ceiling_ft": float(table.constants["ceiling_ft"][index]),
        }
        for name, index in zip(names.tolist(), first_indices, strict=True)
    }


def render_page(page: str, data: dict[str, Any], **context: Any) -> str:
    """Renders `page` ("report" or "label") with `data` for its script and `context` for Jinja."""
    template = templates.ENVIRONMENT.get_template(f"{page}.html")
    return template.render(page=page, data=data, **context)
