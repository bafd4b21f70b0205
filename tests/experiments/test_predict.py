import re

import numpy as np
import pandas as pd
import pytest

from experiments import api
from hgrl_jax import errors
from tests.support import runs, traffic

AT = traffic.T0 + pd.Timedelta(minutes=10)
# At `AT`, the first two are head-on and 20 NM apart. The third passes 4,000 ft above them.
TRACKS = traffic.concat_tracks(
    *(
        traffic.make_flight(
            address,
            range(0, 901, 20),
            longitude=side * 85 / traffic.NM_PER_DEG_EAST,
            track=180 + 90 * side,
            altitude=altitude,
        )
        for address, side, altitude in [
            ("aaaaa1", -1, 35_000.0),
            ("aaaaa2", 1, 35_000.0),
            ("aaaaa3", 1, 39_000.0),
        ]
    )
)


def test_command_writes_paths_conflicts_and_scores(tmp_path, capsys):
    TRACKS.to_csv(tmp_path / "tracks.csv", index=False)
    runs.run_entry_point(
        "experiments.predict",
        *(f"--tracks={tmp_path}/tracks.csv", "--at=2024-03-14T10:10", "--horizon_min=2"),
        *(f"--out={tmp_path}/paths.csv", f"--conflicts={tmp_path}/conflicts.csv", "--score"),
    )
    rows = pd.read_csv(tmp_path / "paths.csv", parse_dates=["time"])
    assert list(rows) == ["flight", "sample", "time", "latitude", "longitude", "altitude_ft"]
    medians = rows.groupby(["flight", "time"]).median()
    expected = TRACKS.set_index(["icao24", "timestamp"]).loc[medians.index]
    assert len(medians) == 6
    np.testing.assert_allclose(medians["longitude"], expected["longitude"], atol=0.02)
    np.testing.assert_allclose(medians.loc["aaaaa3", "altitude_ft"], 39_000)

    conflict = pd.read_csv(tmp_path / "conflicts.csv", parse_dates=["time"]).iloc[0]
    assert list(conflict.index) == ["flight", "other_flight", "time", "probability"]
    assert (conflict["flight"], conflict["other_flight"]) == ("aaaaa1", "aaaaa2")
    assert conflict["probability"] > 0.7
    # They close at 15 NM a minute, to 5 NM.
    assert (conflict["time"] - AT).total_seconds() == pytest.approx(60, abs=5)
    # The flights are straight, so constant velocity errs only by the Earth's flattening.
    assert re.search(r"2 min, 3 aircraft: .* \(constant velocity 0\.0\d\)", capsys.readouterr().out)


def test_prediction_reads_no_later_report_and_defaults_to_the_last_minute():
    expected = api.predict(TRACKS, "2024-03-14T11:10:40", horizon_min=2, time_zone="Europe/Zurich")
    actual = api.predict(TRACKS[TRACKS["timestamp"] <= AT], horizon_min=2)
    pd.testing.assert_frame_equal(actual, expected)
    assert len(api.conflicts(TRACKS, AT, horizon_min=2)) >= 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"at": "noon"}, "write a time such as"),
        ({"at": "2024-03-14T09:00"}, "from 2024-03-14 10:0.* to 2024-03-14 10:15"),
        ({"at": "2024-03-15T09:00"}, "No aircraft is tracked at 2024-03-15 09:00"),
        ({"horizon_min": 31}, "1 to 30"),
        ({"horizon_min": 2.5}, "1 to 30"),
    ],
)
def test_invalid_options_are_rejected(options, message):
    with pytest.raises(errors.InputError, match=message):
        api.predict(TRACKS, **options)


@pytest.mark.parametrize(
    ("flags", "message"),
    [([], "nothing to write"), (["--out=a.csv", "--conflicts=./a.csv"], "use two files")],
)
def test_invalid_outputs_are_rejected(flags, message, capsys):
    runs.run_entry_point("experiments.predict", "--tracks=swiss", *flags, expected_status=1)
    assert message in capsys.readouterr().err
