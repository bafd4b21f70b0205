"""Writes trajectories as SO6."""

import itertools

import pandas as pd


def format_so6(flight, points, first_sequence=1, aircraft_type="A320"):
    """Returns the SO6 lines that join `points`, which are (time, latitude, longitude, level)."""
    lines = []
    for sequence, (start, end) in enumerate(itertools.pairwise(points), first_sequence):
        times = [pd.Timestamp(point[0]) for point in (start, end)]
        fields = [
            *("A_B", "LSZH", "EDDF", aircraft_type, *(f"{time:%H%M%S}" for time in times)),
            *(start[3], end[3], 2, f"TST{flight}", *(f"{time:%y%m%d}" for time in times)),
            *(60.0 * degrees for degrees in (*start[1:3], *end[1:3])),
            *(flight, sequence, 0, 0),
        ]
        lines.append(" ".join(map(str, fields)) + "\n")
    return "".join(lines)
