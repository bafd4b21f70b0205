"""Limits, names and capacities in the forms that publishers use, and GIS formats."""

import math
import struct
import zipfile

import numpy as np
import pytest
import shapely

from data_tools.airspace import features, sectors
from data_tools.config import DataConfig
from data_tools.receipt import Receipt
from hgrl_jax import errors
from tests.support.traffic import make_feature, write_file, write_geojson

UPPER = {"floor_fl": 245, "ceiling_fl": 660}
KML = """<?xml version="1.0"?><kml xmlns="http://www.opengis.net/kml/2.2"><Document>{}</Document></kml>"""
KML_LAYER = """<Folder><name>{0}</name><Placemark><name>{0}</name><Polygon><outerBoundaryIs>
<LinearRing><coordinates>6,46,0 9,46,0 9,48,0 6,46,0</coordinates></LinearRing>
</outerBoundaryIs></Polygon></Placemark></Folder>"""


def read_sectors(path, receipt=None, **settings):
    return sectors.read(DataConfig(sectors=str(path), **settings), receipt)


def write_boxes(directory, *properties):
    return write_geojson(directory, *(make_feature(0, 0, 1, 1, **row) for row in properties))


def make_faa_limits(lower, upper):
    keys = [f"{side}_{field}" for side in ("LOWER", "UPPER") for field in ("VAL", "UOM", "CODE")]
    return dict(zip(keys, (*lower, *upper), strict=True))


def make_openaip_limits(lower, upper):
    keys = ("value", "unit", "referenceDatum")
    lower, upper = (dict(zip(keys, limit, strict=True)) for limit in (lower, upper))
    return {"lowerLimit": lower, "upperLimit": upper}


@pytest.mark.parametrize(
    ("properties", "expected_ft"),
    [
        (make_faa_limits((0, "FT", "SFC"), (10_000, "FT", "MSL")), (0, 10_000)),
        (make_faa_limits((180, "FL", "STD"), (-9998, None, "UNLTD")), (18_000, 99_900)),
        (make_openaip_limits((1524, 0, 1), (195, 6, 2)), (5000, 19_500)),
        (make_openaip_limits((0, 1, 0), (4500, 1, 1)), (0, 4500)),
        (make_faa_limits((0, "FT", "SFC"), (-9998, "FT", None)), (0, 18_000)),
        ({"lowerCeiling": {"value": 2500, "unit": "FT"}, "upperCeiling": "FL95"}, (2500, 9500)),
        ({"floorFt": 2500, "ceilingFL": 95}, (2500, 9500)),
        ({"lowerLimitM": 762, "upper_limit_ft": 9500}, (2500, 9500)),
        ({"MIN_FLIGHT": 195, "MAX_FLIGHT": 999}, (19_500, 99_900)),
        ({"min_fl": 0, "max_fl": 195}, (0, 19_500)),
        ({"lower": {"value": 2500, "unit": "FT"}, "upper": {"value": 195}}, (2500, 19_500)),
        ({"floor": "1,500 feet AMSL", "ceiling": "UNLIM"}, (1500, 99_900)),
        ({"lower": "Surface", "upper": "900 MSL"}, (0, 900)),
        ({"lower": 0, "upper": 950, "unit": "ft"}, (0, 950)),
        ({"lower": 0, "upper": 95, "unit": "Zurich ACC"}, (0, 9500)),
        ({"lower": 762, "lower_unit": "m", "upper": 95, "upperUnit": "FL"}, (2500, 9500)),
    ],
)
def test_published_limits_outrank_heights(properties, expected_ft, tmp_path):
    (sector,) = read_sectors(write_boxes(tmp_path, properties), heights="FL245,FL660")
    assert (sector.floor_ft, sector.ceiling_ft) == expected_ft


@pytest.mark.parametrize(
    ("properties", "message"),
    [
        ({"lower": 0, "upper": 9500}, "ceiling_ft"),
        ({"floor": "2.500 ft", "ceiling": "FL95"}, "2.500 ft"),
        ({"floor_ft": 1000, "floor_ref": "AGL", "ceiling_ft": 9500}, "above the ground"),
        ({"description": "GND / FL195"}, "description look like limits"),
        ({"FL_INF": 100, "FL_SUP": 200}, "fl_inf, fl_sup look like limits"),
        ({"floor": "1000 ft AGL", "ceiling": "FL95"}, "above the ground"),
        (make_faa_limits((700, "FT", "SFC"), (10_000, "FT", "MSL")), "above the ground"),
        (make_openaip_limits((1000, 1, 0), (195, 6, 2)), "above the ground"),
        (make_faa_limits((180, "FL", "STD"), (-9998, "FT", None)), "ceiling, -9998, is a marker"),
        ({"floor_ft": -9999, "ceiling_ft": 9500}, "floor, -9999, is a marker"),
        ({"min_alt": 0, "max_alt": 9500}, "min_alt, max_alt look like limits"),
        ({**UPPER, "sustained_occupancy": 15}, "sustained_minutes"),
        ({**UPPER, "hourly_capacity": -1}, "hourly_capacity=-1"),
    ],
)
def test_doubtful_property_is_rejected_despite_heights(properties, message, tmp_path):
    with pytest.raises(errors.InputError, match=message):
        read_sectors(write_boxes(tmp_path, properties), heights="FL245,FL660")


@pytest.mark.parametrize(
    ("columns", "expected_ft"),
    [("floor_ft=BASE,ceiling_ft=TOP", (500, 9500)), ("floor=,ceiling=", (0, 66_000))],
)
def test_columns_names_or_ignores_unknown_limits(columns, expected_ft, tmp_path):
    path = write_boxes(tmp_path, {"BASE": 500, "TOP": 9500})
    (sector,) = read_sectors(path, columns=columns, heights="0,FL660")
    assert (sector.floor_ft, sector.ceiling_ft) == expected_ft


def test_nameless_features_are_merged_only_if_their_text_is_equal(tmp_path):
    path = write_boxes(tmp_path, {"Kennung": "A", **UPPER}, {"Kennung": "B", **UPPER})
    with pytest.raises(errors.InputError, match="--columns=name=kennung"):
        read_sectors(path)
    assert [sector.name for sector in read_sectors(path, columns="name=Kennung")] == ["A", "B"]
    layers = {"floor": "SFC", "ceiling": "FL95"}, {"floor": "FL95", "ceiling": "UNL"}
    assert [sector.name for sector in read_sectors(write_boxes(tmp_path, *layers))] == ["sectors"]


def test_union_takes_the_lowest_capacities(tmp_path):
    capacities = {"peak_occupancy": 18, "sustained_occupancy": 15, "sustained_minutes": 10}
    capacities["hourly_capacity"] = 34
    higher = {"name": "B", **UPPER, "peak_occupancy": 30}
    path = write_boxes(tmp_path, {"name": "A", **UPPER, **capacities}, higher)
    member, union = read_sectors(path, unions="U=A+B", select="A,U")
    assert {key: getattr(member, key) for key in capacities} == capacities
    assert {key: getattr(union, key) for key in capacities} == capacities


def test_features_without_an_area_are_listed_and_unselected_ones_are_not_parsed(tmp_path):
    boxes = [make_feature(0, 0, 1, 1, name=name, **UPPER) for name in "ABCD"]
    boxes[1]["geometry"]["coordinates"] = []
    boxes[2]["geometry"] = {"type": "LineString", "coordinates": [[0, 0], [1, 1]]}
    boxes[3]["geometry"]["coordinates"] = [[[0, 0], [1]]]
    path, receipt = write_geojson(tmp_path, *boxes), Receipt()
    assert len(read_sectors(path, receipt, select="A")) == 1
    assert receipt.notes["Skipped"][0].endswith("B (empty Polygon), C (LineString)")
    with pytest.raises(errors.InputError, match="Sector D: each ring"):
        read_sectors(path)


@pytest.mark.parametrize(
    ("name", "content", "format_name"),
    [
        ("a.txt", "* Comment\nAC D\nAN CTR\nDP 46:00:00 N 006:00:00 E\n", "OpenAir"),
        ("a.wkt", "POLYGON ((0 0, 1 0, 1 1, 0 0))", "WKT"),
        ("a.parquet", "PAR1", "Parquet"),
        ("a.shp", "", "shapefile"),
    ],
)
def test_unreadable_sector_format_is_named(name, content, format_name, tmp_path):
    with pytest.raises(errors.InputError, match=rf" {format_name}.*as GeoJSON"):
        read_sectors(write_file(tmp_path, name, content))


def test_gis_file_without_pyogrio_names_the_extra(tmp_path, monkeypatch):
    monkeypatch.setattr(features.importlib.util, "find_spec", lambda name: None)
    with pytest.raises(errors.InputError, match=r"KML.*gis extra"):
        read_sectors(write_file(tmp_path, "a.kml", KML))


def test_reads_every_kml_layer(tmp_path):
    pytest.importorskip("pyogrio")
    path = write_file(tmp_path, "a.kml", KML.format(KML_LAYER.format("A") + KML_LAYER.format("B")))
    bounds = {sector.name: sector.bounds for sector in read_sectors(path, heights="0,UNL")}
    assert bounds == {"A": (6, 46, 9, 48), "B": (6, 46, 9, 48)}


@pytest.mark.parametrize(
    ("name", "pattern"),
    [("a.gpkg", "a.gpkg"), ("a.shp", "a.shp"), ("a.shp", ""), ("a.shp", "a.zip")],
)
def test_projected_gis_file_is_converted_to_degrees(name, pattern, tmp_path):
    raw = pytest.importorskip("pyogrio.raw")
    # In Web Mercator, x = R * longitude and y = R * asinh(tan(latitude)).
    east_m, north_m = 6_378_137 * math.radians(2), 6_378_137 * math.asinh(math.tan(math.radians(1)))
    raw.write(
        tmp_path / name,
        shapely.to_wkb([shapely.box(0, 0, east_m, north_m)]),
        [np.array(["A"], object), np.array([245]), np.array([660])],
        ["NAME", "MIN_FLIGHT", "MAX_FLIGHT"],
        geometry_type="Polygon",
        crs="EPSG:3857",
    )
    if pattern == "a.zip":
        paths = list(tmp_path.iterdir())
        with zipfile.ZipFile(tmp_path / pattern, "w") as archive:
            for path in paths:
                archive.write(path, f"sectors/{path.name}")
    (sector,) = read_sectors(tmp_path / pattern)
    assert (sector.name, sector.floor_ft, sector.ceiling_ft) == ("A", 24_500, 66_000)
    assert sector.bounds == pytest.approx((0, 0, 2, 1))


def test_a_setting_that_a_shapefile_truncated_must_be_named(tmp_path):
    path = write_boxes(tmp_path, {**UPPER, "separation": 3})
    with pytest.raises(errors.InputError, match="--columns=separation_nm=separation"):
        read_sectors(path)
    assert read_sectors(path, columns="separation_nm=separation")[0].separation_nm == 3


def test_one_null_limit_is_open_and_two_are_missing(tmp_path):
    receipt = Receipt()
    (sector,) = read_sectors(write_boxes(tmp_path, {"lower": 245, "upper": None}), receipt)
    assert (sector.floor_ft, sector.ceiling_ft) == (24_500, 99_900)
    assert "a null ceiling is read as unlimited" in str(receipt)
    with pytest.raises(errors.InputError, match="Sector TMA: it needs floor_ft"):
        read_sectors(write_boxes(tmp_path, {"name": "TMA", "lower": None, "upper": None}))


@pytest.mark.parametrize("stated_keys", [(), ("floor",)])
def test_a_placemark_without_the_limits_of_the_others_is_refused(stated_keys, tmp_path):
    pytest.importorskip("pyogrio")

    def make_placemark(name, keys):
        limits = {"floor": "FL245", "ceiling": "FL660"}
        data = "".join(f'<Data name="{k}"><value>{limits[k]}</value></Data>' for k in keys)
        polygon = KML_LAYER[KML_LAYER.index("<Polygon>") : KML_LAYER.index("</Folder>")]
        return f"<Placemark><name>{name}</name><ExtendedData>{data}</ExtendedData>{polygon}"

    placemarks = make_placemark("UPPER", ("floor", "ceiling")) + make_placemark("TMA", stated_keys)
    with pytest.raises(errors.InputError, match="Sector TMA: it needs floor_ft"):
        read_sectors(write_file(tmp_path, "a.kml", KML.format(placemarks)))


@pytest.mark.parametrize("is_page", [False, True])
def test_reads_properties_beside_the_geometry_as_in_openaip_json(is_page, tmp_path):
    geometry = make_feature(0, 0, 1, 1)["geometry"]
    items = [
        {"name": name, "type": 0, "geometry": geometry} | make_openaip_limits((50, 6, 2), upper)
        for name, upper in (("A", (150, 6, 2)), ("B", (9500, 1, 1)))
    ]
    path = write_file(tmp_path, "a.json", {"page": 1, "items": items} if is_page else items)
    limits = {s.name: (s.floor_ft, s.ceiling_ft) for s in read_sectors(path, heights="0,UNL")}
    assert limits == {"A": (5000, 15_000), "B": (5000, 9500)}


def test_reads_a_curved_outline_and_notes_a_name_in_two_layers(tmp_path):
    pyogrio = pytest.importorskip("pyogrio")
    # A CurvePolygon (10) of one CircularString (8): a circle of radius 1 around 7 E 46 N.
    circle = struct.pack("<BIIBII10d", 1, 10, 1, 1, 8, 5, 6, 46, 7, 47, 8, 46, 7, 45, 6, 46)
    for layer, outline in {"old": circle, "new": shapely.box(8, 46, 9, 47).wkb}.items():
        pyogrio.raw.write(
            tmp_path / "a.gpkg",
            np.array([outline], object),
            [np.array(["A"], object)],
            ["name"],
            layer=layer,
            geometry_type="Unknown",
            crs="EPSG:4326",
        )
    receipt = Receipt()
    (sector,) = read_sectors(tmp_path / "a.gpkg", receipt, heights="0,UNL")
    areas = sorted(prism.outline.area for prism in sector.prisms)
    assert areas == pytest.approx([1, math.pi], rel=0.002)
    assert "A: the features of one name in a.gpkg (layer old), a.gpkg (layer new)" in str(receipt)
