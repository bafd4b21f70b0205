"""Reports are excluded by the squawk or emitter category that their aircraft last stated."""

import pandas as pd
import pytest

from data_tools import pipeline
from data_tools.config import DataConfig
from data_tools.readers import tables, tracks
from data_tools.receipt import Receipt
from hgrl_jax import errors
from tests.support.traffic import T0_S, concat_tracks, make_flight, write_file


def read_reports(source, **settings):
    read = tracks.from_frame if isinstance(source, pd.DataFrame) else tracks.read
    receipt = Receipt()
    return pd.concat(read(source, DataConfig(**settings), receipt)), receipt


@pytest.mark.parametrize(
    "squawks", [[7000.0, 20, 47, 50, 1000], ["7000", "0020", "0047", "0050", "1000"]]
)
def test_squawks_and_ranges_match_numbers_and_text(squawks):
    flight = make_flight(seconds=range(5)).assign(Squawk=squawks)
    reports, receipt = read_reports(flight, exclude_squawks="7000, 0020-0047")
    assert (reports["time_s"] - T0_S).tolist() == [3, 4]
    assert receipt.dropped["excluded by squawk"] == 3


@pytest.mark.parametrize("batch_rows", [1, 100])
def test_a_code_applies_to_the_later_reports_of_its_aircraft(batch_rows, monkeypatch):
    monkeypatch.setattr(tables, "BATCH_ROWS", batch_rows)
    light = make_flight("aaaaaa", [0, 10, 20, 30, 40, 50, 1900])
    light["squawk"] = [None, "7000", None, "1000", None, "7000", None]
    both = concat_tracks(light, make_flight("bbbbbb", [25]))
    reports, _ = read_reports(both, exclude_squawks="7000")
    assert sorted(reports["time_s"] - T0_S) == [0, 25, 30, 40, 1900]


def make_document(feed, address, squawk, category):
    if feed == "opensky":
        state = [address, "", "", T0_S, T0_S, 7, 46, 900, False, 50, 90, 0, None, 0, squawk]
        return {"time": T0_S, "states": [[*state, False, 0, {"B1": 9, "A3": 4}[category]]]}
    codes = {"squawk": squawk, "category": category}
    if feed == "trace":
        return {"icao": address, "timestamp": T0_S, "trace": [[0, 46, 7, 900, 90, 0, 0, 0, codes]]}
    aircraft = {"hex": address, "lat": 46, "lon": 7, "alt_baro": 900} | codes
    return {"now": T0_S, "aircraft": [aircraft]}


@pytest.mark.parametrize("feed", ["opensky", "trace", "aircraft"])
@pytest.mark.parametrize("settings", [{"exclude_squawks": "7000"}, {"exclude_categories": "a1,B*"}])
def test_each_feed_states_its_codes(feed, settings, tmp_path):
    documents = [
        make_document(feed, "aaaaaa", "7000", "B1"),
        make_document(feed, "bbbbbb", "1000", "A3"),
    ]
    reports, receipt = read_reports(write_file(tmp_path, "a.json", documents), **settings)
    assert reports["identifier"].tolist() == ["bbbbbb"]
    assert "Columns" not in receipt.notes
    live_reports = tracks.DocumentReader(DataConfig(**settings), Receipt()).read_reports(documents)
    pd.testing.assert_frame_equal(live_reports, reports)


def test_an_exclusion_that_cannot_apply_is_refused():
    with pytest.raises(errors.InputError, match=r"No report states a category.*category=NAME"):
        read_reports(make_flight(), exclude_categories="B*")
    states = pd.concat(pipeline.iter_state_tables(DataConfig(), Receipt(), make_flight()))
    with pytest.raises(errors.InputError, match="exclude_squawks"):
        list(pipeline.iter_state_tables(DataConfig(exclude_squawks="7000"), Receipt(), states))


@pytest.mark.parametrize(
    ("field", "value"),
    [("exclude_squawks", "7800"), ("exclude_squawks", "0047-0020"), ("exclude_categories", "VFR")],
)
def test_an_invalid_code_is_refused(field, value):
    with pytest.raises(errors.InputError, match=f"{field} has '{value}'"):
        DataConfig(**{field: value})


def test_only_a_set_exclusion_changes_the_repr_that_names_run_directories():
    assert repr(DataConfig("a")) == (
        "DataConfig(tracks='a', sectors='', ratings='', instructions='', minute_means=False, "
        "columns='', units='', origin='', time_zone='UTC', date_order='', start='', "
        "encoding='utf-8-sig', heights='', unions='', select='', num_levels=0)"
    )
    assert repr(DataConfig(exclude_squawks="7000")).endswith(", exclude_squawks='7000')")
