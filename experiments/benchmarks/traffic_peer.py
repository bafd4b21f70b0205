"""Cleans and resamples a recording with `traffic`, once for each line of input.

That library needs Python 3.14 or older, so this script runs in a separate interpreter.
"""

import sys

import pandas as pd
from traffic.core import Traffic

if __name__ == "__main__":
    tracks = pd.read_parquet(sys.argv[1])
    tracks["timestamp"] = pd.to_datetime(tracks["timestamp"], unit="ms", utc=True)
    print("ready", flush=True)
    for _ in sys.stdin:
        Traffic(tracks).assign_id().filter().resample("1min").eval()
        print("done", flush=True)
