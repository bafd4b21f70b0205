"""Decodes the ATCS binary format of the `usa` sample.

The layout is little-endian: a header, one record for each flight, then eight columns. Each
column is a 32-bit byte count followed by the values of all flights. The first seven hold
zigzag LEB128 varints, delta-coded within each flight; the last is the on-ground bitmap.
"""

import numpy as np
import pyarrow as pa

from hgrl_jax import errors

_SIGNATURE = b"ATCS\x01"
_HEADER = np.dtype(
    [
        ("signature", "S5"),
        ("step_s", "u1"),
        ("unused", "V2"),
        ("start_s", "<u4"),
        ("duration_s", "<u4"),
        ("flight_count", "<u4"),
    ]
)
_FLIGHT = np.dtype(
    [
        ("address", "<u4"),
        ("callsign", "S8"),
        ("type_and_airports", "V12"),
        ("first_step", "<u4"),
        ("sample_count", "<u4"),
    ]
)
_COLUMN_COUNT = 8
_UNITS_PER_DEGREE, _ALTITUDE_UNIT_FT, _RATE_UNIT_FPM = 1e5, 25, 64


def decode_tracks(data: bytes) -> pa.Table:
    """Returns the reports in `data`, an uncompressed ATCS file, in time order.

    The columns have the names and units of `traffic`. `altitude` is barometric.
    """
    if not data.startswith(_SIGNATURE):
        raise errors.InputError(f"The file starts with {data[:5]!r}, not ATCS version 1.")
    header = np.frombuffer(data, _HEADER, 1)[0]
    flights = np.frombuffer(data, _FLIGHT, header["flight_count"], _HEADER.itemsize)
    *varint_columns, bitmap = _split_columns(data, _HEADER.itemsize + flights.nbytes)
    counts = flights["sample_count"].astype(np.int32)
    flight = np.repeat(np.arange(len(flights), dtype=np.int32), counts)
    first_row = (np.cumsum(counts, dtype=np.int32) - counts)[flight]
    sample = np.arange(len(flight), dtype=np.int32) - first_row
    step = flights["first_step"].astype(np.int32)[flight] + sample
    order = np.argsort(step, kind="stable")

    def decode_column(index: int, has_second_differences: bool = False) -> np.ndarray:
        deltas = _decode_varints(varint_columns[index])
        if has_second_differences:
            totals = np.cumsum(deltas, dtype=np.int32)
            deltas = np.where(sample == 0, deltas, totals - totals[first_row])
        # The running total may wrap around int32; differences within one flight are still exact.
        totals = np.cumsum(deltas, dtype=np.int32)
        return (totals - (totals - deltas)[first_row])[order]

    def decode_degrees(index: int) -> np.ndarray:
        # float32 rounds by under 0.5 m, less than the format's resolution.
        degrees = decode_column(index, has_second_differences=True) / _UNITS_PER_DEGREE
        return degrees.astype(np.float32)

    def encode_dictionary(labels: list[str]) -> pa.Array:
        return pa.array(labels).dictionary_encode().take(flight[order])

    byte_counts = (counts + 7) // 8
    first_bit = 8 * (np.cumsum(byte_counts) - byte_counts)
    on_ground = np.unpackbits(bitmap, bitorder="little")[first_bit[flight] + sample]
    time_s = int(header["start_s"]) + int(header["step_s"]) * step[order].astype(np.int64)
    return pa.table(
        {
            "timestamp": pa.array(time_s, pa.timestamp("s", "UTC")),
            "icao24": encode_dictionary([f"{a:06x}" for a in flights["address"].tolist()]),
            "callsign": encode_dictionary([c.decode().strip() for c in flights["callsign"]]),
            "latitude": decode_degrees(0),
            "longitude": decode_degrees(1),
            "altitude": (decode_column(2) + decode_column(3)) * _ALTITUDE_UNIT_FT,
            "groundspeed": decode_column(4),
            "track": decode_column(5) % 360,
            "vertical_rate": decode_column(6) * _RATE_UNIT_FPM,
            "onground": on_ground[order].astype(bool),
        }
    )


def _split_columns(data: bytes, offset: int) -> list[np.ndarray]:
    columns = []
    for _ in range(_COLUMN_COUNT):
        size = int.from_bytes(data[offset : offset + 4], "little")
        columns.append(np.frombuffer(data, np.uint8, size, offset + 4))
        offset += 4 + size
    return columns


def _decode_varints(encoded: np.ndarray) -> np.ndarray:
    """Returns the int32 values of the zigzag LEB128 bytes `encoded`."""
    ends = np.flatnonzero(encoded < 0x80)
    lengths = np.diff(ends, prepend=-1)
    values = encoded[ends].astype(np.uint32)
    rows = np.flatnonzero(lengths > 1)
    for distance in range(1, lengths.max(initial=0)):
        rows = rows[lengths[rows] > distance]
        values[rows] = values[rows] << 7 | encoded[ends[rows] - distance] & 0x7F
    return (values >> 1).astype(np.int32) ^ -(values & 1).astype(np.int32)
