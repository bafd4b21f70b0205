"""Input paths and reader options. Imports neither pandas nor JAX."""

import dataclasses
import re
from typing import Any

from hgrl_jax import errors

# The path that denotes standard input or output.
STREAM = "-"
# An inline sector definition. The groups are its name, shape and parameters.
TYPED_SECTOR = re.compile(r"(?:([^=]+)=)?(box|circle):(.*)", re.IGNORECASE)


def _make_field(default: Any, description: str) -> Any:
    return dataclasses.field(default=default, metadata={"help": description})


@dataclasses.dataclass(frozen=True)
class DataConfig:
    """Input options. Each field is also a flag, described by its `help` metadata."""

    tracks: str = _make_field(
        "", "A file, directory or glob of tracks, a snapshot table, `swiss`, `paris` or `usa`."
    )
    sectors: str = _make_field(
        "",
        "A file, directory or glob of sectors, `swiss`, `paris`, `usa`, "
        "`box:WEST,SOUTH,EAST,NORTH,FL245,FL660` or `circle:LAT,LON,NM,0ft,FL195`.",
    )
    ratings: str = _make_field("", "A table of time, sector, level[, end, rater].")
    instructions: str = _make_field(
        "",
        "A table of time, flight and either kind, value[, unit] or text; or SCAT or readsb files.",
    )
    minute_means: bool = _make_field(False, "Add each flight's means over the minute.")
    columns: str = _make_field(
        "", "Column and sector property overrides, such as `timestamp=Zeit,name=CODE`."
    )
    units: str = _make_field(
        "",
        "Track units, overriding the format's: `si`, `aviation`, or such as "
        "`altitude=fl,groundspeed=km/h,vertical_rate=m/s`.",
    )
    origin: str = _make_field("", "`LAT,LON` of the centre, for tracks given as x and y.")
    time_zone: str = _make_field("UTC", "The time zone of timestamps without an offset.")
    date_order: str = _make_field("", "`dmy` or `mdy`, for dates such as 01/02/2024.")
    start: str = _make_field("", "The date and time of second 0, for relative times.")
    encoding: str = _make_field("utf-8-sig", "The encoding of delimited text files.")
    heights: str = _make_field(
        "", "Floor and ceiling of sectors without limits, such as `FL245,FL660`."
    )
    unions: str = _make_field("", "Sectors to merge, such as `Zurich=LSAZM*,Geneva=LSAGL4+LSAGL5`.")
    select: str = _make_field("", "The sectors to keep, such as `Zurich,LSAG*`.")
    num_levels: int = _make_field(
        0, "The number of levels, 3 to 7; 0 uses the highest rating, if any."
    )

    def __post_init__(self) -> None:
        if self.date_order not in ("", "dmy", "mdy"):
            raise errors.InputError(f"date_order is {self.date_order!r}; use dmy or mdy.")
        if self.heights and self.heights.count(",") != 1:
            raise errors.InputError(f"heights is {self.heights!r}; write it as FL245,FL660.")
        if self.num_levels and not 3 <= self.num_levels <= 7:
            raise errors.InputError(f"num_levels is {self.num_levels}; use 3 to 7.")

    def parse_pairs(self, field: str) -> dict[str, str]:
        """Parses the value of `field`, of the form `a=b,c=d`, into a mapping."""
        items = [item.split("=", 1) for item in getattr(self, field).split(",") if item]
        if any(len(item) != 2 for item in items):
            raise errors.InputError(
                f"{field} is {getattr(self, field)!r}; write NAME=VALUE,NAME=VALUE."
            )
        return {name.strip(): value.strip() for name, value in items}


def format_flag(field: str, value: str) -> str:
    """Formats the flags that set `field` to `value`, for error messages."""
    return f"--{field}={value} (in a run, --config.data.{field})"
