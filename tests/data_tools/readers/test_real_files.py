"""Tests on real recordings outside the repository. Each test skips if its file is absent."""

import os
import pathlib

import pytest

from data_tools import samples
from tests.support import traffic

EUROPE, AMERICA = "box:-6,40,25,70,0,FL660", "box:-125,-15,-60,50,0,FL660"


def get_example_path(name):
    if "HGRL_JAX_EXAMPLES" not in os.environ:
        pytest.skip("HGRL_JAX_EXAMPLES is not set.")
    return str(pathlib.Path(os.environ["HGRL_JAX_EXAMPLES"], "formats", name))


@pytest.mark.parametrize(
    ("name", "sector", "callsign_count"),
    [
        ("bluesky", EUROPE, 3),
        ("opensky_csv", EUROPE, 1),
        ("opensky_parquet", EUROPE, 2),
        ("opensky_rest", AMERICA, 3),
        ("readsb", AMERICA, 4),
        ("scat", EUROPE, 7),
    ],
)
def test_real_tracks_have_plausible_airliner_values(name, sector, callsign_count):
    aircraft_rows = traffic.build_table(get_example_path(name), sector).dropna(subset="flight")
    assert aircraft_rows["callsign"].nunique() == callsign_count
    assert aircraft_rows["altitude_ft"].between(-500, 45_000).all()
    assert aircraft_rows["groundspeed_kt"].between(100, 560).all()
    assert aircraft_rows["vertical_rate_fpm"].abs().max() < 5000


def test_real_sectors_contain_the_flight_that_lands_in_them():
    tracks = get_example_path("opensky_parquet/ezy158t_spikes.parquet")
    inside = traffic.build_table(tracks, get_example_path("sector_traffic")).query("inside")
    assert inside["altitude_ft"].max() < 14_500
    vatspy_table = traffic.build_table(
        get_example_path("bluesky"), get_example_path("sector_vatspy"), heights="0,UNL"
    )
    assert "LSAS" in set(vatspy_table.query("inside")["sector"])


def test_paris_has_no_spurious_aircraft():
    if not (samples.get_cache_directory() / "paris.parquet").exists():
        pytest.skip("The sample has not been fetched.")
    inside = traffic.build_table("paris", "paris").query("inside")
    assert inside["groundspeed_kt"].min() > 60
    assert inside["recent_altitude_change_ft"].abs().max() < 6000
    assert inside.groupby("flight")["entered"].sum().max() <= 4
