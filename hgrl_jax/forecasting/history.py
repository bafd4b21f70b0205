"""Aircraft states at whole minutes, indexed by flight and minute. Needs no JAX."""

import dataclasses
import functools
import re
import zlib
from collections.abc import Iterable
from typing import Any, Self

import numpy as np

from hgrl_jax import columns, units

# The last axis of an encoded state. The first two are Earth-centred Cartesian vectors,
# which have no singularity at the poles or the antimeridian.
POSITION, DIRECTION, CHANGES = slice(0, 3), slice(3, 6), slice(9, 12)
ALTITUDE, SPEED, RATE = 6, 7, 8
STATE_SIZE = 12

_FLIGHT_BITS = 36
# The largest offset of `History.find_rows`.
MAX_OFFSET_MIN = 40
_OPERATOR = re.compile(r"[A-Z]{3}(?=\d)")


def compute_local_axes(latitude: np.ndarray, longitude: np.ndarray) -> np.ndarray:
    """Returns `[3, ..., 3]` the up, east and north unit vectors at `latitude`, `longitude`."""
    phi, lam = np.radians(latitude), np.radians(longitude)
    up = np.stack([np.cos(phi) * np.cos(lam), np.cos(phi) * np.sin(lam), np.sin(phi)], axis=-1)
    east = np.stack([-np.sin(lam), np.cos(lam), np.zeros_like(lam)], axis=-1)
    return np.stack([up, east, np.cross(up, east)])


def _hash_flight(flight: str) -> int:
    match = columns.NUMBERED_FLIGHT.fullmatch(flight)
    encoded = (match[1] if match else flight).encode()
    return (zlib.crc32(encoded) << 4 ^ zlib.crc32(encoded[::-1])) % 2**_FLIGHT_BITS


def _hash_operator(callsign: object) -> int:
    match = _OPERATOR.match(callsign) if isinstance(callsign, str) else None
    return int(match[0], 36) if match else 0


def _hash_column(values: Iterable[Any], hash_value: Any) -> np.ndarray:
    values = np.asarray(values, object).tolist()
    hashes = {value: hash_value(value) for value in set(values)}
    return np.fromiter(map(hashes.__getitem__, values), np.int64, len(values))


def hash_flights(flights: Iterable[str]) -> np.ndarray:
    """Returns the hash by which `History` identifies each of `flights`, a state table's column.

    Successive flights of one aircraft share a hash, so it is distinct only within a minute.
    """
    return _hash_column(flights, _hash_flight)


@dataclasses.dataclass(frozen=True)
class History:
    """`R` aircraft states, sorted by minute, then by flight.

    Attributes:
        keys: `[R]` int64: the minute since 1970 in the high bits, and a hash of the flight.
        states: `[R, STATE_SIZE]` float32. Unknown `CHANGES` are 0.
        operators: `[R]` the ICAO designator in the callsign as an integer, or 0.
    """

    keys: np.ndarray
    states: np.ndarray
    operators: np.ndarray

    @classmethod
    def from_table(cls, table: Any) -> Self:
        """Encodes a state `table`, a DataFrame or a mapping of columns, in any row order."""
        time_s = np.asarray(table["time"], "datetime64[s]").astype(np.int64)
        keys = time_s // units.SECONDS_PER_MINUTE << _FLIGHT_BITS
        keys, order = np.unique(keys | hash_flights(table["flight"]), True)

        def read_column(name: str) -> np.ndarray:
            return np.asarray(table[name], float)[order]

        up, east, north = compute_local_axes(*map(read_column, columns.POSITION))
        track_rad = np.radians(read_column("track_deg"))[:, None]
        scalars = ("altitude_ft", "groundspeed_kt", "vertical_rate_fpm", *columns.CHANGES)
        states = np.column_stack(
            [
                units.EARTH_RADIUS_NM * up,
                east * np.sin(track_rad) + north * np.cos(track_rad),
                *(np.nan_to_num(read_column(name)) for name in scalars),
            ]
        )
        operators = _hash_column(table["callsign"], _hash_operator)[order]
        return cls(keys, states.astype(np.float32), operators.astype(np.int32))

    @classmethod
    def concatenate(cls, parts: Iterable[Self]) -> Self:
        """Joins `parts`, which are in time order and share no minute."""
        fields = [(part.keys, part.states, part.operators) for part in parts]
        empty = np.zeros(0, np.int64), np.zeros((0, STATE_SIZE), np.float32), np.zeros(0, np.int32)
        return cls(*map(np.concatenate, zip(empty, *fields, strict=True)))

    def __len__(self) -> int:
        return len(self.keys)

    def take(self, index: np.ndarray | slice) -> Self:
        """Returns the rows at `index`, which must preserve their order."""
        return type(self)(self.keys[index], self.states[index], self.operators[index])

    def get_minutes(self, rows: np.ndarray | slice | int = slice(None)) -> np.ndarray:
        """Returns the minute since 1970 of each of `rows`."""
        return self.keys[rows] >> _FLIGHT_BITS

    def get_flights(self, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
        """Returns the flight hash of each of `rows`."""
        return self.keys[rows] & (2**_FLIGHT_BITS - 1)

    def find_first_row(self, minute: np.ndarray | int) -> np.ndarray:
        """Returns the index of the first row at or after `minute`."""
        return np.searchsorted(self.keys, np.asarray(minute, np.int64) << _FLIGHT_BITS)

    def find_rows(self, rows: np.ndarray, offsets_min: np.ndarray) -> np.ndarray:
        """Returns the row of the same flight `offsets_min` after each of `rows`, or -1."""
        if np.abs(offsets_min).max(initial=0) > MAX_OFFSET_MIN:
            raise ValueError(f"offsets_min must be within {MAX_OFFSET_MIN} of 0.")
        slots, timeline = self.timeline
        return timeline.take(slots[rows] + offsets_min)

    @functools.cached_property
    def timeline(self) -> tuple[np.ndarray, np.ndarray]:
        """Each row's index in an array of rows by flight and minute, and that array, -1 in gaps."""
        minutes, flights = self.get_minutes(), self.get_flights()
        keys = flights << (63 - _FLIGHT_BITS) | (minutes - minutes.min())
        order = np.argsort(keys)
        keys, slots = keys[order], np.empty(len(self), np.int64)
        steps = np.diff(keys, prepend=keys[0] - MAX_OFFSET_MIN)
        slots[order] = np.minimum(steps, MAX_OFFSET_MIN + 1).cumsum()
        timeline = np.full(slots.max() + MAX_OFFSET_MIN + 1, -1)
        timeline[slots] = np.arange(len(self))
        return slots, timeline
