"""Times a workload and its peers in the same run."""

import dataclasses
import statistics
import time
from collections.abc import Callable, Mapping

import jax

Work = Callable[[], object]

_ROUND_COUNT = 5
_ROUND_S = 0.2
# A slower workload is timed once, since its warm-up is negligible.
_SLOW_S = 4.0


@dataclasses.dataclass(frozen=True)
class Result:
    """Median warm seconds; `compile_seconds` is the first call's additional time."""

    seconds: float
    compile_seconds: float
    peers: dict[str, float]


def _time_call(work: Work) -> float:
    start = time.perf_counter()
    jax.block_until_ready(work())
    return time.perf_counter() - start


def _time_round(work: Work) -> list[float]:
    seconds = [_time_call(work)]
    while sum(seconds) < _ROUND_S:
        seconds.append(_time_call(work))
    return seconds


def compare_timings(work: Work, peers: Mapping[str, Work]) -> Result:
    """Times `work` and `peers` in alternating rounds, so that drift affects them equally."""
    first_s = _time_call(work)
    peer_first_s = {name: _time_call(peer) for name, peer in peers.items()}
    slow_peer_s = {name: s for name, s in peer_first_s.items() if s > _SLOW_S}
    work_timings: list[float] = []
    peer_timings: dict[str, list[float]] = {name: [] for name in peers if name not in slow_peer_s}
    for _ in range(_ROUND_COUNT):
        work_timings += _time_round(work)
        for name, timings in peer_timings.items():
            timings += _time_round(peers[name])
        if min(work_timings) > _SLOW_S:
            break
    seconds = statistics.median(work_timings)
    medians = {name: statistics.median(timings) for name, timings in peer_timings.items()}
    return Result(seconds, max(first_s - seconds, 0.0), medians | slow_peer_s)
