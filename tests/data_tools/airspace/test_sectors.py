import math

import numpy as np
import pytest

from data_tools.airspace import sectors
from data_tools.config import DataConfig
from data_tools.receipt import Receipt
from hgrl_jax import errors
from tests.support import traffic
from tests.support.traffic import make_feature, write_geojson

UPPER = {"floor_fl": 245, "ceiling_fl": 660}
SQUARE_NM2 = traffic.NM_PER_DEG_EAST * traffic.NM_PER_DEG_NORTH


def read_sectors(text, **settings):
    return sectors.read(DataConfig(sectors=text, **settings))


def contains_points(sector, *points):
    return sector.contains(*np.array(points, float).T).tolist()


@pytest.mark.parametrize(
    "properties",
    [
        {"name": "A", "floor_ft": 24_500, "ceiling_ft": 66_000},
        {"Sector": " A", "FLOOR_FL": "245", "CEILING_FL": "660"},
        {"designator": "A", "lower": 245, "upper": 660},
        {"name": "A", "floor": "FL245", "ceiling": "20116.8 m"},
    ],
)
def test_name_and_limit_aliases_are_equivalent(properties, tmp_path):
    (sector,) = read_sectors(write_geojson(tmp_path, make_feature(0, 0, 1, 1, **properties)))
    assert (sector.name, sector.floor_ft, sector.ceiling_ft) == ("A", 24_500, 66_000)


def test_features_with_the_same_name_form_a_union_of_prisms(tmp_path):
    low = make_feature(0, 0, 1, 1, name="A", floor_ft=0, ceiling_ft=6000)
    wide = make_feature(0, 0, 2, 1, name="A", floor_ft=5000, ceiling_ft=8000)
    (sector,) = read_sectors(write_geojson(tmp_path, low, wide))
    points = [(0.5, 0.5, 1000), (0.5, 1.5, 1000), (0.5, 1.5, 7000), (0.5, 0.5, 8000)]
    assert contains_points(sector, *points) == [True, False, True, False]
    assert sector.volume_nm2_ft == pytest.approx(SQUARE_NM2 * (5000 + 6000), rel=1e-3)
    assert len(sector.get_outlines_nm()) == 1


def test_a_hole_is_outside_and_ends_a_crossing(tmp_path):
    ring = make_feature(-1, -1, 1, 1, name="A", **UPPER)
    hole = make_feature(-0.5, -0.5, 0.5, 0.5)["geometry"]["coordinates"]
    ring["geometry"]["coordinates"] += hole
    tracks = traffic.make_flight(longitude=-0.75)
    first = traffic.build_table(tracks, write_geojson(tmp_path, ring)).iloc[0]
    assert first["exit_s"] == pytest.approx(0.25 * traffic.NM_PER_DEG_EAST * 8, abs=0.1)


def test_edges_are_straight_in_degrees():
    # A great circle between the corners would pass north of 60.3.
    (sector,) = read_sectors("box:-10,50,10,60,0,FL660")
    assert contains_points(sector, (59.99, 0, 0), (60.01, 0, 0)) == [True, False]
    x_nm, y_nm, _ = sector.project_points(np.array([60.0]), np.array([0.0]))
    assert sector.compute_boundary_nm(x_nm, y_nm) == pytest.approx(0, abs=0.01)


def test_inline_circle_has_its_radius_and_no_reference_density():
    (sector,) = read_sectors("TMA=circle:49,2.5,40,1500ft,FL195")
    np.testing.assert_allclose(np.hypot(*sector.get_outlines_nm()[0].T), 40, atol=0.02)
    assert sector.name == "TMA"
    assert math.isnan(sector.reference_density)


def test_traffic_airspace_json_accepts_an_infinite_ceiling(tmp_path):
    shape = {"lower": 65, "upper": math.inf, "polygon": make_feature(0, 0, 1, 1)["geometry"]}
    path = traffic.write_file(tmp_path, "a.json", {"name": "TMA", "shapes": [shape]})
    (sector,) = read_sectors(path)
    assert (sector.name, sector.floor_ft, sector.ceiling_ft) == ("TMA", 6500, 99_900)


@pytest.mark.parametrize(
    ("select", "expected"),
    [("", ["LFEE", "LSAGE", "Zurich"]), ("Zurich,LSAZ*", ["LSAZM1", "LSAZM2", "Zurich"])],
)
def test_union_replaces_its_members_unless_they_are_selected(select, expected, tmp_path):
    names = ["LSAZM1", "LSAZM2", "LSAGE", "LFEE"]
    boxes = (make_feature(n, 0, n + 1, 1, name=name, **UPPER) for n, name in enumerate(names))
    selected = read_sectors(write_geojson(tmp_path, *boxes), unions="Zurich=LSAZM*", select=select)
    assert [sector.name for sector in selected] == expected
    assert selected[-1].bounds == (0, 0, 2, 1)


def test_sector_settings_are_copied_to_the_snapshot_table(tmp_path):
    settings = {"reference_density": 30, "separation_nm": 3, "separation_ft": 2000}
    path = write_geojson(tmp_path, make_feature(-1, -1, 1, 1, name="A", **UPPER, **settings))
    assert (
        traffic.build_table(traffic.make_flight(), path)[list(settings)].iloc[0].to_dict()
        == settings
    )


def test_parts_split_at_the_antimeridian_are_joined_and_use_declared_heights(tmp_path):
    parts = (
        make_feature(179, 0, 180, 1, id="NFFF"),
        make_feature(-180, 0, -179, 1, id="NFFF"),
    )
    (sector,) = read_sectors(write_geojson(tmp_path, *parts), heights="0,FL100")
    assert contains_points(sector, (0.5, 179.5, 0), (0.5, -179.5, 0), (0.5, 0, 0)) == [1, 1, 0]
    assert sector.volume_nm2_ft == pytest.approx(2 * SQUARE_NM2 * 10_000, rel=1e-3)


def test_self_intersecting_ring_is_repaired_with_a_note(tmp_path):
    bowtie = make_feature(0, 0, 1, 1, name="A", **UPPER)
    bowtie["geometry"]["coordinates"] = [[[0, 0], [1, 1], [1, 0], [0, 1], [0, 0]]]
    receipt = Receipt()
    (sector,) = sectors.read(DataConfig(sectors=write_geojson(tmp_path, bowtie)), receipt)
    assert contains_points(sector, (0.5, 0.1, 30_000), (0.5, 0.9, 30_000)) == [True, True]
    assert "Repaired" in str(receipt)


def make_oversized_feature():
    feature = make_feature(0, 0, 1, 1, name="A", **UPPER)
    angles = np.linspace(0, 6.28, 20_001)
    feature["geometry"]["coordinates"] = [np.c_[np.cos(angles), np.sin(angles)].tolist()]
    return feature


@pytest.mark.parametrize(
    ("definition", "message"),
    [
        (make_feature(0, 0, 1, 1, name="A"), "--heights"),
        (make_feature(0, 0, 1, 1, name="A", floor=245, ceiling=660), "FL245, 1500ft"),
        (make_feature(0, 0, 1, 1, name="A", lower=300, upper=200), "not below"),
        (make_feature(0, 0, 9e5, 9e5, name="A", **UPPER), "in degrees"),
        (make_feature(0, 0, 0, 1, name="A", **UPPER), "no area"),
        (make_feature(0, -60, 170, 60, name="A", **UPPER), "limit is 3,000 NM"),
        (make_oversized_feature(), "20,000"),
        ({"rows": 1}, "neither GeoJSON"),
        ("box:1,2,3", "WEST,SOUTH"),
        ("nowhere.geojson", "does not exist"),
    ],
)
def test_invalid_sector_raises_input_error(definition, message, tmp_path):
    with pytest.raises(errors.InputError, match=message):
        read_sectors(
            definition if isinstance(definition, str) else write_geojson(tmp_path, definition)
        )
