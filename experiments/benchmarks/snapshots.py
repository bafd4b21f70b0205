"""Benchmarks of building the snapshot table from tracks."""

import functools
import os
import pathlib
import subprocess
import sys
import tempfile
from collections.abc import Callable

import pandas as pd

from data_tools import config, pipeline, receipt, samples, stored
from experiments.benchmarks import timing
from hgrl_jax import errors

# This many copies of the Swiss day are 9.0 million reports, as in the HGRL paper.
_DAYS = 65


def _load_swiss_tracks() -> pd.DataFrame:
    tracks = pd.read_parquet(samples.fetch_tracks("swiss"))
    tracks["timestamp"] = pd.to_datetime(tracks["timestamp"], unit="ms", utc=True)
    return tracks


def time_snapshots() -> timing.Result:
    """Times the Swiss day from a DataFrame; `traffic` only cleans and resamples it."""
    settings = config.DataConfig(sectors="swiss")
    work = functools.partial(pipeline.snapshot_table, settings, _load_swiss_tracks())
    if not (python := os.environ.get("TRAFFIC_PYTHON")):
        return timing.compare_timings(work, {})
    script = pathlib.Path(__file__).with_name("traffic_peer.py")
    command = [python, "-I", str(script), str(samples.fetch_tracks("swiss"))]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0
    ) as process:
        assert process.stdin and process.stdout
        send_request, responses = process.stdin.write, process.stdout

        def wait_for_response() -> None:
            if not responses.readline():
                raise errors.InputError(
                    f"TRAFFIC_PYTHON={python} could not run traffic. See its error above."
                )

        def run_peer() -> None:
            send_request(b"\n")
            wait_for_response()

        wait_for_response()
        return timing.compare_timings(work, {"traffic": run_peer})


def time_nine_million_reports() -> timing.Result:
    """Times daily Parquet files to one Parquet table, as in `data_tools.prepare`."""
    tracks = _load_swiss_tracks()
    with tempfile.TemporaryDirectory() as directory:
        for day in range(_DAYS):
            shifted = tracks["timestamp"] + pd.Timedelta(days=day)
            path = pathlib.Path(directory, f"day_{day:02}.parquet")
            tracks.assign(timestamp=shifted).to_parquet(path)
        settings = config.DataConfig(f"{directory}/day_*", "swiss")
        output_path = f"{directory}/snapshots.parquet"
        return timing.compare_timings(
            lambda: stored.write(pipeline.pieces(settings, receipt.Receipt()), output_path), {}
        )


def time_usa() -> timing.Result:
    """Times `data_tools.prepare` on `usa`, with the sectors in `USA_SECTORS` or its own boxes."""
    samples.fetch_tracks("usa")
    with tempfile.TemporaryDirectory() as directory:
        command = [sys.executable, "-m", "data_tools.prepare", "--tracks=usa"]
        command += [f"--sectors={os.environ.get('USA_SECTORS', 'usa')}"]
        command += [f"--out={directory}/snapshots.parquet"]
        return timing.compare_timings(
            lambda: subprocess.run(command, check=True, stdout=subprocess.DEVNULL), {}
        )


CASES: dict[str, Callable[[], timing.Result]] = {
    "snapshots": time_snapshots,
    "snapshots_nine_million": time_nine_million_reports,
    "snapshots_usa": time_usa,
}
