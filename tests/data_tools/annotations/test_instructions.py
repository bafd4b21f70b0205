import hypothesis
import numpy as np
import pandas as pd
import pytest
from hypothesis import strategies as st

from data_tools.annotations import instructions, phraseology
from data_tools.annotations.phraseology import Instruction
from data_tools.config import DataConfig
from hgrl_jax import columns, errors
from tests.support import traffic
from tests.support.traffic import T0_S, make_flight, write_file

TRACKS = make_flight(callsign="CES123", speed=300, altitude=10_000)
SNAPSHOTS = traffic.build_table(TRACKS)
SIMULATED = SNAPSHOTS.assign(simulated=True)
NULL = [np.nan] * 3
SETTINGS = hypothesis.settings(deadline=None, database=None)


def write_log(directory, *lines, header="time,flight,text"):
    text = "\n".join([header, *(f"2024-03-14T10:{line}" for line in lines)])
    return write_file(directory, "log.csv", text + "\n")


def compute_features(path, snapshots=SIMULATED):
    log = instructions.read(DataConfig(instructions=path))
    return instructions.apply(snapshots, log)[list(columns.INSTRUCTIONS)].to_numpy()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("CES123, climb and maintain 2400 m", [("height", 7874.02)]),
        (
            "descend FL240, reduce speed 250 knots",
            [("height", 24_000), ("speed", 250, "target", -1)],
        ),
        ("turn left heading 090", [("heading", 90, "target", -1)]),
        ("CES123\uff0cdescend \uff26\uff2c\uff18\uff10", [("height", 8000)]),
        ("Turn right 20 degrees.", [("heading", 20, "change", 1)]),
        ("fly heading two seven zero", [("heading", 270)]),
        ("descend to altitude 4,000 feet, QNH 1013", [("height", 4000)]),
        ("climb four thousand five hundred feet", [("height", 4500)]),
        ("climb to one one thousand", [("height", 11_000)]),
        ("descend flight level one hundred", [("height", 10_000)]),
        ("maintain mach decimal seven eight", [("speed", 0.78, "mach")]),
        ("increase speed by 20 kt", [("speed", 20, "change", 1)]),
        ("maintain 180 knots", [("speed", 180)]),
        ("descend FL100, 1500 feet per minute", [("height", 10_000)]),
        ("climb FL200 report passing FL150", [("height", 20_000)]),
        ("after passing FL100 climb FL200", [("height", 20_000)]),
        ("expect descent to FL240", []),
        ("traffic 2 o'clock, 1000 feet above", []),
        ("wind 270 degrees, 15 knots, cleared to land", []),
        ("reduce rate of descent 1000 feet per minute", []),
        ("contact Zurich 133.050", []),
        ("descend 600", []),
        ("descend 1500 feet per minute", []),
        ("heading 400", []),
        ("reduce speed thirty knots", [("speed", -30, "change", -1)]),
        ("turn twenty-five degrees left", [("heading", -25, "change", -1)]),
        ("descend and maintain twelve thousand five hundred", [("height", 12_500)]),
        ("climb one zero thousand four hundred metres", [("height", 34_120.73)]),
        ("descend flight level two-one-zero", [("height", 21_000)]),
        ("heading two seventy-five", [("heading", 275)]),
        ("climb flight level two ah nine zero", [("height", 29_000)]),
        ("turn right heading 120, correction, 140", [("heading", 140, "target", 1)]),
        ("descend FL290 heading 270 correction FL310", [("height", 31_000), ("heading", 270)]),
        ("climb FL290 no FL310", [("height", 31_000)]),
        ("climb FL290, actually 310", [("height", 31_000)]),
        ("climb FL290, negative, 310", [("height", 31_000)]),
        ("climb FL290, I say again 290", [("height", 29_000)]),
        ("climb FL290 scratch that 310", [("height", 31_000)]),
        ("descend 4000 feet QNH 1013 correction 3000 feet", [("height", 3000)]),
        ("maintain four thousand, five hundred", [("height", 4500)]),
        ("maintain four thousand, two hundred ten knots", [("height", 4000), ("speed", 210)]),
        ("no faster than 230 knots", [("speed", 230, "maximum")]),
        ("descend level eight zero two two zero knots", [("height", 8000), ("speed", 220)]),
        ("due to traffic, stop climb at FL200", [("height", 20_000)]),
        ("descend from FL350 to FL290 at 2000 feet per minute", [("height", 29_000)]),
        ("cross abc at 9000 at 250 knots", [("height", 9000), ("speed", 250)]),
        ("do not exceed 230 knots", [("speed", 230, "maximum")]),
        ("maintain 300 knots or more", [("speed", 300, "minimum")]),
        ("climb FL200 break break SWR2 descend FL100", [("height", 20_000)]),
        ("traffic, eleven o'clock, five miles, flight level three five zero", []),
        ("descend FL290, disregard", []),
        ("can you maintain 250 knots?", []),
        ("climb 10100 meters, correction, 9144", [("height", 30_000)]),
        ("speed 500 km/h, correction, 463", [("speed", pytest.approx(250))]),
        ("descend FL240, no wait, FL250", [("height", 25_000)]),
        ("descend FL240, excuse me, 250", [("height", 25_000)]),
        ("maintain 250 knots or lower", [("speed", 250, "maximum")]),
        ("speed 250 knots minimum", [("speed", 250, "minimum")]),
        ("Mach .78 or greater", [("speed", 0.78, "minimum_mach")]),
        ("maintain Mach .78, or less", [("speed", 0.78, "maximum_mach")]),
        ("do not exceed mach point eight", [("speed", 0.8, "maximum_mach")]),
        ("maintain at least 250 knots", [("speed", 250, "minimum")]),
        ("heading 270 or greater", []),
        ("Mach .78 or greater, correction, .80", []),
        ("climb FL350 1500 feet per minute or greater", [("height", 35_000)]),
        ("climb FL350 at least 1500 feet per minute", [("height", 35_000)]),
        ("climb FL240, or above", []),
        ("max speed 250 knots", [("speed", 250, "maximum")]),
        ("transition altitude 5000 feet", []),
        ("minimum safe altitude 4500 feet", []),
        ("visibility, 800 metres", []),
        ("moderate turbulence, FL350", []),
        ("traffic opposite direction cleared FL350", []),
        ("in the event of missed approach climb 3000 feet", []),
    ],
)
def test_phrases_parse_to_the_expected_instructions(text, expected):
    assert phraseology.parse_text(text).instructions == [
        Instruction(*permutation) for permutation in expected
    ]


@pytest.mark.parametrize(
    "clause",
    [
        "descend FL290 correction",
        "descend flight level two nine",
        "descend flight level two nine zero one three",
        "descend FL290 uh FL310",
        "descend by 2000 feet",
        "heading two seven",
        "heading 270 or 280",
        "descend FL290, cancel that",
        "descend and maintain three, uh, four thousand",
        "descend 4000 feet, altimeter 2992, correction 3000",
        "climb flight level three five, zero",
        "climb FL340, 350",
        "descend FL240 err 250",
        "descend flight level two four zero correction five zero",
        "heading 270 runway two seven correction two eight zero",
        "maintain 1000 feet separation",
    ],
)
def test_a_doubtful_clause_is_counted_and_not_guessed(clause):
    parsed = phraseology.parse_text(f"speed 250 knots, {clause}")
    assert parsed == ([Instruction("speed", 250)], 1)


@SETTINGS
@hypothesis.given(
    st.integers(10, 450),
    st.integers(100, 350),
    st.integers(1, 360),
    st.permutations(range(3)),
    st.sampled_from([", ", " ", " and ", "; "]),
    st.sampled_from([str, str.upper, str.title]),
)
def test_any_clearance_round_trips(level, speed, heading, permutation, separator, case):
    clauses = [
        f"climb to flight level {level}",
        f"reduce speed {speed} knots",
        f"turn right heading {heading:03}",
    ]
    text = case("SWR12A, " + separator.join(clauses[index] for index in permutation))
    assert phraseology.parse_text(text).instructions == [
        Instruction("height", 100 * level),
        Instruction("speed", speed, "target", -1),
        Instruction("heading", heading, "target", 1),
    ]


WORDS = ["climb", "fl", "mach", "turn left", "by", "speed", "heading", ".", ",", "m"]


@SETTINGS
@hypothesis.given(
    st.lists(st.sampled_from(WORDS) | st.text("0.,é٣ ") | st.integers(0).map(str)).map(" ".join)
)
def test_any_text_yields_only_values_in_range(text):
    for instruction in phraseology.parse_text(text).instructions:
        assert (
            abs(instruction.value)
            <= {"height": 70e3, "speed": 1e3, "heading": 360}[instruction.kind]
        )


def test_no_log_differs_from_no_instruction(tmp_path):
    assert SNAPSHOTS[list(columns.INSTRUCTIONS)].isna().all(axis=None)
    assert np.isnan(compute_features(write_log(tmp_path))).all()
    # A line without an instruction still extends the span of the log.
    path = write_log(tmp_path, "00:30Z,CES123,climb FL130", "01:30Z,CES123,good day")
    np.testing.assert_array_equal(compute_features(path), [NULL, [3000, 0, 0], [0, 0, 0], NULL])


def test_a_log_in_a_feed_lasts_from_its_first_line_until_a_timeout():
    line = pd.DataFrame({"time": [T0_S + 30], "flight": "CES123", "text": "climb FL130"})
    log = instructions.StreamLog()
    assert log.apply(SNAPSHOTS[:1])["instructed_height_ft"].isna().all()
    log.add_instructions([instructions.from_table(line, DataConfig()).instructions])
    later = SNAPSHOTS.assign(time=SNAPSHOTS["time"] + pd.Timedelta(minutes=29))
    tables = [log.apply(table) for table in (SNAPSHOTS[1:2], SNAPSHOTS[2:], later)]
    expected = [3000, 0, 0, 0, 0, np.nan, np.nan]
    np.testing.assert_array_equal(pd.concat(tables)["instructed_height_ft"], expected)


def test_each_snapshot_uses_the_latest_instruction_of_the_preceding_minute(tmp_path):
    lines = ["00:50Z,CES123,climb FL130", "00:10Z,CES123,descend FL80 turn right 120"]
    lines += ["01:01Z,3944E1,speed 250 kt", "03:00Z,ces123,heading 080"]
    expected = [NULL, [3000, 0, 30], [0, -50, 0], [0, 0, -10]]
    np.testing.assert_array_equal(compute_features(write_log(tmp_path, *lines)), expected)


def test_kind_value_and_unit_columns_are_parsed(tmp_path):
    lines = ["00:30Z,CES123,Height,3657.6,m", "00:30Z,CES123,speed,280,"]
    lines += ["01:30Z,CES123,altitude,FL80,", "01:30Z,CES123,heading,350,deg"]
    path = write_log(tmp_path, *lines, header="time,flight,kind,value,unit")
    np.testing.assert_array_equal(compute_features(path)[1:3], [[2000, -20, 0], [-2000, 0, -100]])


def test_an_ambiguous_height_without_a_unit_is_rejected(tmp_path):
    lines = ["00:30Z,CES123,height,240", "00:40Z,CES123,height,7000"]
    path = write_log(tmp_path, *lines, header="time,flight,kind,value")
    with pytest.raises(errors.InputError, match="feet or a flight level"):
        compute_features(path)


def test_a_turn_follows_the_instructed_direction(tmp_path):
    path = write_log(tmp_path, '00:30Z,"CES123, turn left heading 180"', header="time,text")
    assert compute_features(path)[1, 2] == -270


def test_mach_and_airspeed_are_converted_to_true_speed(tmp_path):
    lines = ["00:30Z,CES123,mach .5", "01:30Z,CES123,maintain 280 knots"]
    # From tables of the standard atmosphere at 10,000 ft.
    np.testing.assert_allclose(
        compute_features(write_log(tmp_path, *lines), SNAPSHOTS)[1:3, 1],
        [319.2 - 300, 322.8 - 300],
        atol=0.5,
    )


def test_a_speed_limit_that_is_met_asks_for_no_change(tmp_path):
    lines = ["00:30Z,CES123,do not exceed 280 knots", "01:30Z,CES123,280 knots or greater"]
    features = compute_features(write_log(tmp_path, *lines), SNAPSHOTS)
    np.testing.assert_allclose(features[1:3, 1], [0, 322.8 - 300], atol=0.5)


def test_a_heading_is_magnetic_and_a_track_is_true(tmp_path):
    # The variation at Seattle was 15 degrees east in 2024.
    seattle = SNAPSHOTS.assign(latitude=47.5, longitude=-122.3)
    lines = ["00:30Z,CES123,heading,90", "01:30Z,CES123,track,90"]
    path = write_log(tmp_path, *lines, header="time,flight,kind,value")
    np.testing.assert_allclose(compute_features(path, seattle)[1:3, 2], [15, 0], atol=0.5)


@pytest.mark.parametrize(
    ("cells", "expected_ft"),
    [
        ('"11,000",m', 26_089.24),
        ("11 000,metres", 26_089.24),
        ("11000 m,m", 26_089.24),
        ("FL110,m", 0),
    ],
)
def test_the_unit_column_is_never_ignored(cells, expected_ft, tmp_path):
    path = write_log(
        tmp_path, f"00:30Z,CES123,height,{cells}", header="time,flight,kind,value,unit"
    )
    assert compute_features(path)[1, 0] == pytest.approx(expected_ft)


def test_the_receipt_lists_unmatched_and_unparsed_lines(tmp_path):
    lines = [
        "00:30Z,CES123,climb FL130",
        "00:30Z,CES123,good day",
        "00:40Z,X1,climb FL90",
    ]
    receipt = str(traffic.run_pipeline(TRACKS, instructions=write_log(tmp_path, *lines))[1])
    assert "1 of 2 matched" in receipt
    assert "X1 at 2024-03-14 10:00:40Z" in receipt
    assert "1 lines not understood, such as 'CES123 good day'" in receipt
    with pytest.raises(errors.InputError, match="No instruction could be used"):
        traffic.run_pipeline(TRACKS, instructions=write_log(tmp_path, lines[2]))


def test_scat_clearances_count_only_when_they_change(tmp_path):
    records = [
        {"time_stamp": "2024-03-14T08:00:00", "cfl": None},
        {"time_stamp": "2024-03-14T10:00:30.5", "cfl": 120, "cfl_unit": "F"},
        {"time_stamp": "2024-03-14T10:01:30", "cfl": 120, "cfl_unit": "F"},
        {"time_stamp": "2024-03-14T10:02:30", "cfl": 5000, "cfl_unit": "A"},
    ]
    records[2]["assigned_heading_val"] = 100
    document = {"id": "3944e1", "plots": [], "fpl": {"fpl_clearance": records}}
    expected = [NULL, [2000, 0, 0], [0, 0, 10], [-5000, 0, 0]]
    np.testing.assert_array_equal(
        compute_features(write_file(tmp_path, "a.json", document)), expected
    )


def test_a_log_that_matches_nothing_is_rejected_unless_it_came_with_the_tracks(tmp_path):
    point = [0, 0, 0, 35_000, 450, 90, 0, 0, {"nav_altitude_mcp": 35_000}]
    # The change comes after the last whole minute.
    later = [10, 0, 0.02, *point[3:8], {"nav_altitude_mcp": 37_000}]
    trace = {"icao": "aaaaaa", "timestamp": T0_S, "trace": [point, later]}
    path = write_file(tmp_path, "a.json", trace)
    assert "0 of 1 matched" in str(traffic.run_pipeline(path, instructions=path)[1])
    with pytest.raises(errors.InputError, match="No instruction could be used"):
        traffic.run_pipeline(TRACKS, instructions=path)


def test_a_change_of_selected_altitude_is_an_instruction(tmp_path):
    selected = {10: 12_000, 70: 12_016, 130: 14_016}
    trace = [[s, *[0] * 7, {"nav_altitude_mcp": ft}] for s, ft in selected.items()]
    path = write_file(tmp_path, "a.json", {"icao": "3944e1", "timestamp": T0_S, "trace": trace})
    assert compute_features(path)[1:, 0].tolist() == [0, 0, 4000]


@pytest.mark.parametrize(("kind", "value"), [("height", "0"), ("speed", "0"), ("speed", "20")])
def test_a_placeholder_or_an_amount_is_not_a_target(kind, value):
    assert phraseology.parse_value(kind, value) is None


@pytest.mark.parametrize("cells", ["11.000,ft", "10.100 m,"])
def test_a_height_with_a_thousands_point_is_rejected(cells, tmp_path):
    path = write_log(
        tmp_path, f"00:30Z,CES123,height,{cells}", header="time,flight,kind,value,unit"
    )
    with pytest.raises(errors.InputError, match="thousands separator"):
        compute_features(path)


@pytest.mark.parametrize(
    ("text", "expected_kt"),
    # The speed of sound at 10,000 ft is 638.3 kt, and the aircraft flies at 300 kt.
    [(".40 or greater", 0), (".50 or greater", 19.2), (".50 or less", 0), (".40 or less", -44.7)],
)
def test_a_mach_limit_asks_for_a_change_only_if_it_is_not_met(tmp_path, text, expected_kt):
    features = compute_features(write_log(tmp_path, f"00:30Z,CES123,Mach {text}"), SNAPSHOTS)
    assert features[1, 1] == pytest.approx(expected_kt, abs=0.1)
