"""Tables that released versions wrote must stay readable. Never regenerate them.

`prepare --minute_means` wrote them from two synthetic flights: 039440 eastward
from the origin at 450 kt, climbing from 35,000 ft at 600 ft/min; and 3944e1 northward
from 0.1 S at 300 kt and 12,000 ft, above the sector Zürich. There is no data from 10:02
to 10:05. At 10:00:30, 3944e1 receives "descend 8000 ft, turn left heading 330".
"""

import pathlib

import numpy as np
import pytest

from hgrl_jax import columns, minutes
from tests.support import traffic

FIXTURES = pathlib.Path(__file__).parents[1] / "fixtures"


@pytest.mark.parametrize("suffix", ["csv", "csv.gz", "parquet"])
def test_a_table_of_version_0_1_loads_with_all_columns(suffix):
    table = traffic.build_table(FIXTURES / f"snapshots-0.1.{suffix}", "")
    saved = minutes.Minutes.from_table(table)
    assert saved.time_s.tolist() == np.repeat(traffic.T0_S + 60 * np.arange(7), 2).tolist()
    assert saved.sector.tolist() == ["Zürich", "high"] * 7
    assert saved.counts.tolist() == [1] * 6 + [0] * 7 + [1]
    assert saved.constants["has_data"].tolist() == [True] * 6 + [False] * 6 + [True] * 2
    assert saved.constants["ceiling_ft"].tolist() == [10_000, 66_000] * 7
    assert saved.constants["separation_nm"].tolist() == [3, 5] * 7
    assert saved.constants["reference_density"].tolist() == [65, 15] * 7

    rows = saved.rows
    assert set(rows) >= {*columns.AIRCRAFT, *columns.MEANS}
    assert rows["flight"].tolist() == ["3944e1", "039440"] * 3 + ["039440"]
    assert rows["callsign"][:2].tolist() == ["CES123", "=SWR4"]
    assert rows["inside"].tolist() == [False, True] * 3 + [True]
    south_nm = 0.1 * traffic.NM_PER_DEG_NORTH
    expected = {
        "x_nm": [0, 0, 0, 7.5, 0, 15, 45],
        "y_nm": [-south_nm, 0, 5 - south_nm, 0, 10 - south_nm, 0, 0],
        "altitude_ft": [12_000, 35_000, 12_000, 35_600, 12_000, 36_200, 38_600],
        "vx_kt": [0, 450, 0, 450, 0, 450, 450],
        "vy_kt": [300, 0, 300, 0, 300, 0, 0],
        "vertical_rate_fpm": [0, 600, 0, 600, 0, 600, 600],
        "altitude_change_ft": [np.nan, np.nan, 0, 600, 0, 1200, np.nan],
        "instructed_height_ft": [0, 0, -4000, 0, 0, 0, 0],
        "instructed_turn_deg": [0, 0, -30, 0, 0, 0, 0],
        "mean_altitude_ft": [12_000, 35_000, 12_000, 35_350, 12_000, 35_950, 38_350],
    }
    for name, values in expected.items():
        np.testing.assert_allclose(rows[name], values, atol=1e-3, err_msg=name)
