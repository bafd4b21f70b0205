"""Input paths and reader options. Imports neither pandas nor JAX."""

import dataclasses
import fnmatch
import re
from typing import Any

from hgrl_jax import errors

# The path that denotes standard input or output.
STREAM = "-"
# An inline sector definition. The groups are its name, shape and parameters.
TYPED_SECTOR = re.compile(r"(?:([^=]+)=)?(box|circle):(.*)", re.IGNORECASE)
_EMITTER_CATEGORIES = [f"{letter}{number}" for letter in "ABCD" for number in range(8)]
# Run directories are named by a hash of the `repr` of a config. These fields are newer than the
# first directories, so it omits them at their defaults.
_LATER_FIELDS = ("exclude_squawks", "exclude_categories")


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
    exclude_squawks: str = _make_field(
        "", "Squawks whose reports are left out, such as `7000,0020-0047`."
    )
    exclude_categories: str = _make_field(
        "", "Emitter categories whose reports are left out, such as `A1,A7,B*`."
    )

    def __repr__(self) -> str:
        items = (f"{k}={v!r}" for k, v in vars(self).items() if v or k not in _LATER_FIELDS)
        return f"DataConfig({', '.join(items)})"

    def __post_init__(self) -> None:
        if self.date_order not in ("", "dmy", "mdy"):
            raise errors.InputError(f"date_order is {self.date_order!r}; use dmy or mdy.")
        if self.heights and self.heights.count(",") != 1:
            raise errors.InputError(f"heights is {self.heights!r}; write it as FL245,FL660.")
        if self.num_levels and not 3 <= self.num_levels <= 7:
            raise errors.InputError(f"num_levels is {self.num_levels}; use 3 to 7.")
        self.parse_excluded_codes()

    def parse_excluded_codes(self) -> dict[str, frozenset[str]]:
        """Returns the codes to exclude, under `squawk` and `category` if there are any."""
        codes = {
            name: frozenset(
                code for term in text.split(",") if term.strip() for code in expand(term.strip())
            )
            for name, text, expand in (
                ("squawk", self.exclude_squawks, _expand_squawks),
                ("category", self.exclude_categories, _expand_categories),
            )
        }
        return {name: members for name, members in codes.items() if members}

    def parse_pairs(self, field: str) -> dict[str, str]:
        """Parses the value of `field`, of the form `a=b,c=d`, into a mapping."""
        items = [item.split("=", 1) for item in getattr(self, field).split(",") if item]
        if any(len(item) != 2 for item in items):
            raise errors.InputError(
                f"{field} is {getattr(self, field)!r}; write NAME=VALUE,NAME=VALUE."
            )
        return {name.strip(): value.strip() for name, value in items}


def _expand_squawks(term: str) -> list[str]:
    match = re.fullmatch(r"([0-7]{4})(?:-([0-7]{4}))?", term)
    numbers = range(int(match[1], 8), int(match[2] or match[1], 8) + 1) if match else ()
    if not numbers:
        raise errors.InputError(
            f"exclude_squawks has {term!r}; write four octal digits, or a range such as 0020-0047."
        )
    return [f"{number:04o}" for number in numbers]


def _expand_categories(term: str) -> list[str]:
    # A table may number its categories instead.
    if codes := [term] if term.isdigit() else fnmatch.filter(_EMITTER_CATEGORIES, term.upper()):
        return codes
    raise errors.InputError(
        f"exclude_categories has {term!r}; write A0 to D7, or a pattern such as B*."
    )


def format_flag(field: str, value: str) -> str:
    """Formats the flags that set `field` to `value`, for error messages."""
    return f"--{field}={value} (in a run, --config.data.{field})"
