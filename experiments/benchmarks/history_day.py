"""A benchmark of reading a synthetic readsb history day, as ADSB.lol publishes it."""

import gzip
import io
import json
import pathlib
import tarfile
import tempfile
from collections.abc import Callable

import numpy as np

from data_tools import config, pipeline
from experiments.benchmarks import timing

# About 400 MB, a tenth of a published day. One trace in `_NEAR_INTERVAL` crosses the sectors.
_TRACE_COUNT, _NEAR_INTERVAL = 6_000, 30
_POINT_COUNT, _STEP_S = 2_000, 10
_MIDNIGHT_S = 1_710_374_400
_DETAIL_FIELDS = ("alt_geom", "ias", "tas", "mach", "wd", "ws", "roll", "mag_heading", "nav_qnh")


def _make_trace(index: int, longitude: float) -> bytes:
    """Returns the gzipped trace of a northbound flight at 450 kt, with details on every fourth."""
    random = np.random.default_rng(index)
    points = []
    for step, noise in enumerate(random.uniform(0, 400, (_POINT_COUNT, 3 + len(_DETAIL_FIELDS)))):
        details = dict(zip(_DETAIL_FIELDS, noise[3:].round(2).tolist(), strict=True))
        position = [round(25 + step * 1.25 / 60, 6), round(longitude + noise[0] / 1e7, 6)]
        state = [step * _STEP_S, *position, 31_000 + 1000 * (index % 9), 450.0, 0.0, 0, 0]
        points.append([*state, None if step % 4 else details, "adsb_icao", *noise[1:3].round(2)])
    start_s = _MIDNIGHT_S + int(random.integers(60_000))
    trace = {"icao": f"{index:06x}", "timestamp": start_s, "trace": points}
    return gzip.compress(json.dumps(trace, separators=(",", ":")).encode(), compresslevel=6)


def write_history_day(path: pathlib.Path, trace_count: int) -> None:
    """Writes a tar of `trace_count` traces to `path`. Those far from Switzerland are copies."""
    far_trace = _make_trace(0, -90.0)
    with tarfile.open(path, "w") as archive:
        for index in range(trace_count):
            is_near = index % _NEAR_INTERVAL == 0
            content = _make_trace(index, 6.5 + 3.5 * index / trace_count) if is_near else far_trace
            member = tarfile.TarInfo(f"traces/{index % 256:02x}/trace_full_{index:06x}.json")
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))


def time_history_day() -> timing.Result:
    """Times the archive to a snapshot table of the `swiss` sectors."""
    with tempfile.TemporaryDirectory() as directory:
        path = pathlib.Path(directory, "day.tar.aa")
        write_history_day(path, _TRACE_COUNT)
        settings = config.DataConfig(str(path), "swiss")
        return timing.compare_timings(lambda: pipeline.snapshot_table(settings), {})


CASES: dict[str, Callable[[], timing.Result]] = {"history_day": time_history_day}
