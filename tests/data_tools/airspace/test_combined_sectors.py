import dataclasses
import json

import pytest

from data_tools.airspace import adjacency, export, sectors
from data_tools.config import DataConfig
from tests.support.traffic import make_feature, write_geojson

UPPER = {"floor_fl": 245, "ceiling_fl": 660}
HALVES = "W=box:0,0,1,1,FL245,FL350;E=box:1,0,2,1,FL245,FL350"


def read_sectors(text, **settings):
    return sectors.read(DataConfig(sectors=str(text), **settings))


@pytest.mark.parametrize(
    ("others", "expected"),
    [
        ("X=box:0,0,2,1,FL245,FL350", {"X": ["E", "W"]}),
        ("X=box:-0.001,0.001,2.001,1,FL245,FL350", {"X": ["E", "W"]}),
        ("X=box:0,0,2.1,1,FL245,FL350", {}),
        ("X=box:0,0,2,1,FL245,FL360", {}),
        ("X=box:0,0,1.5,1,FL245,FL350", {}),
        ("X=box:0,0,1,1,FL245,FL350", {"X": ["W"]}),
        (
            "A=box:0,0,2,1,FL245,FL660;B=box:0,0,2,1,FL245,FL350;U=box:0,0,2,1,FL350,FL660",
            {"A": ["E", "U", "W"], "B": ["E", "W"]},
        ),
    ],
    ids=["exact", "rounded", "wider", "higher", "overlapping", "duplicate", "nested"],
)
def test_combined_sectors_resolve_to_elementary_members(others, expected):
    assert adjacency.find_members(read_sectors(f"{HALVES};{others}")) == expected


def test_a_union_across_the_antimeridian_has_its_members():
    text = "W=box:179,0,180,1,0,FL660;E=box:-180,0,-179,1,0,FL660"
    selected = read_sectors(text, unions="U=W+E", select="*")
    assert adjacency.find_members(selected) == {"U": ["E", "W"]}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("A+C", ["A", "C"]),
        ("A+B", ["A+B"]),
        ("C + a+b+D*", ["C", "a+b", "D*"]),
        ("FL350++A", ["FL350+", "A"]),
        ("B+A+", ["B", "A", ""]),
    ],
)
def test_a_plus_within_a_name_does_not_split(text, expected):
    assert sectors.split_terms(text, ["A", "B", "C", "A+B", "FL350+"]) == expected


def test_a_union_can_include_a_sector_with_a_plus_in_its_name(tmp_path):
    features = [make_feature(i, 0, i + 1, 1, name=n, **UPPER) for i, n in enumerate(["A+B", "C"])]
    (union,) = read_sectors(write_geojson(tmp_path, *features), unions="U=A+B+C")
    assert union.bounds == (0, 0, 2, 1)


def test_a_union_has_a_center_only_if_its_members_agree(tmp_path):
    declared = [{"ARTCC": "ZOB"}, {"unit": "ZOB"}, {"centre": "ZNY"}, {"unit": "FL", "center": [0]}]
    features = [
        make_feature(i, 0, i + 1, 1, name="abcd"[i], **UPPER, **properties)
        for i, properties in enumerate(declared)
    ]
    selected = read_sectors(
        write_geojson(tmp_path, *features), unions="x=a+b,y=b+c,z=c+d", select="*"
    )
    assert [sector.center for sector in selected] == ["ZOB", "ZOB", "ZNY", "", "ZOB", "", ""]
    assert adjacency.merge_sectors(selected[:2]).center == "ZOB"
    assert adjacency.merge_sectors(selected[1:3]).center == ""


def test_exported_sectors_read_back_equal_with_their_other_properties(tmp_path):
    source = write_geojson(
        tmp_path,
        make_feature(0, 0, 1, 1, Sector="Zürich", Frequency="128.05", Peak_Occupancy=9, **UPPER),
        make_feature(0, 0, 2, 1, Sector="Zürich", floor="SFC", ceiling="2400m"),
        make_feature(179, 0, -179, 1, name="b", unit="X", hourly_capacity=30, **UPPER),
        make_feature(-179, 0, -178, 1, name="c", unit="Y", separation_nm=3, **UPPER),
    )
    first, *others = read_sectors(source, unions="u=b+c", select="*")
    expected = [dataclasses.replace(first, peak_occupancy=12, reference_density=20.5), *others]
    export.write_geojson(path := tmp_path / "exported.geojson", expected)
    assert read_sectors(path) == expected
    assert read_sectors(path)[0] != first
    properties = json.loads(path.read_bytes())["features"][0]["properties"]
    assert (properties["Frequency"], properties["peak_occupancy"]) == ("128.05", 12)
    assert not {"Peak_Occupancy", "floor_fl", "hourly_capacity"} & properties.keys()
