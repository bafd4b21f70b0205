"""Browser tests of the rating report."""

import dataclasses
import json

import numpy as np
import pytest
import shapely

from data_tools.config import DataConfig
from experiments import api
from experiments.commands import rate
from experiments.reports import replay
from hgrl_jax import errors, trained
from tests.support import pages, planning, scenes, traffic
from tests.support.pages import SECTOR, get_texts

playwright = pytest.importorskip("playwright.sync_api")


def set_replay_minute(page, minute):
    page.locator("#scrub").fill(str(traffic.T0_S + 60 * minute))


def write_layered_inputs(directory):
    """Writes `SECTOR`, with three aircraft, and 13 layers, of which only the last has one."""
    layers = [
        traffic.make_feature(
            -1, -1, 1, 1, name=f"L{n:02}", floor_fl=190 + 10 * n, ceiling_fl=200 + 10 * n
        )
        for n in range(8, 21)
        if n != 16
    ]
    tracks = scenes.make_head_on_scene(seconds=range(0, 361, 10))
    lowest = traffic.make_feature(-1, -1, 1, 1, name="L00", floor_fl=100, ceiling_fl=200)
    return pages.write_inputs(directory, tracks, lowest, *layers, reference_density=0.5)


@pytest.fixture(scope="module")
def layered_report(tmp_path_factory):
    directory = tmp_path_factory.mktemp("report")
    return pages.write_report(directory, write_layered_inputs(directory))


def test_the_replay_marks_drivers_and_pairs_and_escapes_names(tmp_path, open_page):
    trained.save(scenes.train_model(), tmp_path / "model.npz")
    config = pages.write_inputs(
        tmp_path, scenes.make_head_on_scene(pages.MARKUP_CALLSIGNS, range(0, 241, 10))
    )
    page = open_page(pages.write_report(tmp_path, config, str(tmp_path / "model.npz")))
    set_replay_minute(page, 1)
    row = api.rate(config.tracks, config.sectors, scenes.train_model()).iloc[1]
    assert get_texts(page, "#level") == [f"Level {row['level']}"]
    assert get_texts(page, "#probabilities span")[1] == f"{row['p1']:.0%}"
    assert set(get_texts(page, "#drivers span")) == set(pages.MARKUP_CALLSIGNS)
    assert set(get_texts(page, "#radar .driver text")) == {*pages.MARKUP_CALLSIGNS, "350 450"}
    assert get_texts(page, "#radar .inside text") == ["ALONE", "390 450"]
    assert get_texts(page, "#sector") == get_texts(page, "#timelines .name") == [SECTOR]
    assert page.locator("img, b:text('x'), b:text-is('S')").count() == 0

    def measure_relative_line_width():
        line, outline = (
            page.locator(f"#radar {part}").evaluate("e => e.getBBox().width")
            for part in (".converging", ".outline")
        )
        return line / outline

    assert measure_relative_line_width() == pytest.approx(45 / 120.2, abs=0.005)
    set_replay_minute(page, 3)
    assert measure_relative_line_width() == pytest.approx(15 / 120.2, abs=0.005)
    page.click("#play")
    playwright.expect(page.locator("#clock")).to_have_text("2024-03-14 10:04:00 UTC")


@pytest.mark.parametrize(
    ("limits", "expected"),
    [
        ({"peak_occupancy": 3}, []),
        ({"peak_occupancy": 2}, ["2024-03-14 10:00 to 10:05", "6", "3", "peak occupancy"]),
        (
            {"sustained_occupancy": 2, "sustained_minutes": 2},
            ["2024-03-14 10:01 to 10:05", "5", "3", "sustained occupancy"],
        ),
    ],
)
def test_a_count_above_a_declared_limit_is_an_overload(tmp_path, open_page, limits, expected):
    tracks = scenes.make_head_on_tracks(seconds=range(-120, 301, 20))
    page = open_page(pages.write_report(tmp_path, pages.write_inputs(tmp_path, tracks, **limits)))
    assert get_texts(page, "#overloads td")[1:] == expected
    set_replay_minute(page, 3)
    assert get_texts(page, "#overload:visible") == [f"Overload: {text}" for text in expected[3:]]


def test_the_report_shows_overload_gaps_and_each_day(tmp_path, open_page):
    later = traffic.make_flight("d0", range(172_800, 173_041, 20))
    tracks = traffic.concat_tracks(scenes.make_head_on_tracks(seconds=range(-120, 301, 20)), later)
    page = open_page(
        pages.write_report(tmp_path, pages.write_inputs(tmp_path, tracks, reference_density=1))
    )
    assert get_texts(page, "#overloads td") == [
        *(SECTOR, "2024-03-14 10:00 to 10:05", "6", "3", "load")
    ]
    assert get_texts(page, "#gaps td") == [
        *("all", "2024-03-14 10:06 to 2024-03-16 09:59", "2,874", "no data"),
        *("all", "2024-03-14 09:58 to 09:59", "2", "no data"),
        *("all", "2024-03-16 10:00 to 10:01", "2", "no data"),
    ]
    # The count's line starts at the first observed minute.
    line = page.locator("#timelines .count").bounding_box()
    page.mouse.click(line["x"] + 20, line["y"])
    assert get_texts(page, "#minute, #level") == ["10:00 UTC", "Level 4"]
    page.keyboard.press("ArrowLeft")
    assert get_texts(page, "#minute, #level") == ["09:59 UTC", "no data"]
    page.select_option("#day", "2024-03-16")
    set_replay_minute(page, 2882)
    assert get_texts(page, "#radar .inside text") == ["TD0", "350 450"]
    page.click("#overloads a")
    assert get_texts(page, "#clock") == ["2024-03-14 10:00:00 UTC"]
    page.go_back()
    playwright.expect(page.locator("#clock")).to_have_text("2024-03-16 10:02:00 UTC")


def test_the_map_draws_exactly_the_pairs_that_the_panel_counts(tmp_path, open_page):
    # The pair passes at 240 s. The fourth aircraft flies 2 NM beside ALONE, without closing.
    seconds = range(0, 301, 10)
    parallel = traffic.make_flight("e0", seconds, latitude=0.88, altitude=39e3, simulated=True)
    tracks = traffic.concat_tracks(scenes.make_head_on_scene(seconds=seconds), parallel)
    page = open_page(pages.write_report(tmp_path, pages.write_inputs(tmp_path, tracks)))
    for minute, pair_count in ((2, 1), (5, 0)):
        set_replay_minute(page, minute)
        assert get_texts(page, "#counts dd")[-1] == str(pair_count)
        assert page.locator("#radar .pair").count() == pair_count


def test_a_named_aircraft_outside_the_view_has_a_label(tmp_path, open_page):
    # It starts 20 NM north of the sector, and the view ends 18 NM north.
    inbound = traffic.make_flight("f0", latitude=1.335, track=180, speed=680, callsign="FAR")
    tracks = traffic.concat_tracks(inbound, traffic.make_flight("a0")).assign(simulated=True)
    config = pages.write_inputs(tmp_path, tracks)
    trained.save(scenes.train_model(), tmp_path / "model.npz")
    page = open_page(pages.write_report(tmp_path, config, tmp_path / "model.npz"))
    set_replay_minute(page, 0)
    assert "FAR" in get_texts(page, "#drivers span")
    assert not pages.is_unclipped(page, "#radar .driver rect")
    assert pages.is_unclipped(page, "#radar text:text-is('FAR')")


def test_the_busiest_sectors_come_first_with_their_load_and_coverage(layered_report, open_page):
    page = open_page(layered_report)
    assert get_texts(page, "#timelines .name")[:3] == [SECTOR, "L20", "L00"]
    set_replay_minute(page, 0)
    page.fill("#filter", "l2")
    page.click("#timelines .name")
    assert get_texts(page, "#timelines .name") == [page.input_value("#sector")] == ["L20"]
    # One steady aircraft against 2.25 times the en-route reference of 15: 0.0296.
    assert get_texts(page, "#load") == ["load 0.02"]
    cells = get_texts(page, "#sectors tr:has-text('L20') td")
    assert cells[:-1] == ["L20", "7", "0", "0", "0", "0.02", "0.02", "0", "1.0", "1", "100.0%"]


def test_a_gap_names_only_the_sectors_that_it_affects(tmp_path, open_page):
    low = traffic.make_feature(-1, -1, 1, 1, name="LOW", floor_fl=0, ceiling_fl=100)
    config = pages.write_inputs(
        tmp_path, scenes.make_head_on_tracks(seconds=range(0, 301, 10)), low
    )
    page = open_page(pages.write_report(tmp_path, config))
    assert get_texts(page, "#gaps td") == [
        *("LOW", "2024-03-14 10:00 to 10:05", "6", "no data"),
        *(SECTOR, "2024-03-14 10:00 to 10:01", "2", "no data"),
    ]
    assert get_texts(page, "#sectors td:nth-last-child(2)") == ["66.6%", "0.0%"]
    assert get_texts(page, "#sectors td:last-child")[1] == "0%"


@pytest.mark.parametrize(("labels", "overload_count"), [("proxy", "0"), ("ratings", "1")])
def test_the_top_level_of_a_model_scale_is_overload_only_for_ratings(
    tmp_path, open_page, monkeypatch, labels, overload_count
):
    model = dataclasses.replace(scenes.train_model(), labels=labels)
    trained.save(model, tmp_path / "model.npz")
    monkeypatch.setattr(trained.Trained, "has_common_scale", False)
    # Forty aircraft exceed the model's top quantile, at a fifth of the sector's overload density.
    flights = (
        traffic.make_flight(
            f"a{n}",
            range(0, 361, 30),
            latitude=n / 25 - 0.8,
            longitude=-0.9,
            altitude=32e3 + 1e3 * (n % 5),
        )
        for n in range(40)
    )
    tracks = traffic.concat_tracks(*flights)
    config = pages.write_inputs(tmp_path, tracks.assign(simulated=True), reference_density=99)
    page = open_page(pages.write_report(tmp_path, config, tmp_path / "model.npz"))
    assert get_texts(page, "#level") == ["Level 4"]
    assert "keeps its own scale of 4 levels" in page.inner_text("#source")
    assert get_texts(page, ".facts b")[0] == overload_count


def test_past_the_size_limit_only_the_quietest_sectors_lose_their_replay(
    tmp_path, open_page, monkeypatch
):
    config = write_layered_inputs(tmp_path)
    # Seven minutes of 14 sectors, and of the three aircraft of the busiest.
    monkeypatch.setattr(replay, "MAX_POSITIONS", 7 * 14 + 7 * 3)
    page = open_page(pages.write_report(tmp_path, config))
    set_replay_minute(page, 1)
    assert set(get_texts(page, "#radar .driver text")) == {"EAST1", "WEST1", "350 450"}
    assert page.locator("#radar .pair").count() == 1
    page.select_option("#sector", "L20")
    assert get_texts(page, "#level, #radar .aircraft") == ["Level 1"]
    assert "traffic is omitted" in page.text_content("#radar")
    monkeypatch.setattr(replay, "MAX_POSITIONS", 7 * 14 + 7 * 3 - 1)
    with pytest.raises(errors.InputError, match="--select"):
        pages.write_report(tmp_path, config)


def test_the_chart_and_replay_fit_one_screen_and_no_column_is_clipped(layered_report, open_page):
    page = open_page(layered_report)
    for width, height in pages.SCREEN_SIZES:
        page.set_viewport_size({"width": width, "height": height})
        assert pages.is_unclipped(page, "#timelines, #radar, #play, #level")
        assert page.locator("#radar").bounding_box()["height"] > 250
        assert pages.list_overflowing(page) == []
    playwright.expect(page.locator("#visible-rows")).to_have_text("▼ 1\N{EN DASH}3 of 14")
    page.locator("#timelines").evaluate("e => e.scrollTop = 999")
    playwright.expect(page.locator("#visible-rows")).to_have_text("▲ 12\N{EN DASH}14 of 14")
    pages.emulate_paper(page)
    assert pages.list_overflowing(page) == []


def test_a_peak_load_links_to_its_minute_which_a_reload_keeps(layered_report, open_page):
    page = open_page(layered_report, time_s=0)
    peak_minute = page.inner_text("#minute")
    page.select_option("#sector", "L20")
    set_replay_minute(page, 6)
    assert peak_minute != "10:06 UTC"
    page.clock.fast_forward(1000)
    page.reload()
    pages.wait_until_ready(page)
    assert (page.input_value("#sector"), page.inner_text("#minute")) == ("L20", "10:06 UTC")
    link = page.locator("#sectors a[data-time]").first
    link.click()
    assert page.input_value("#sector") == SECTOR
    assert get_texts(page, "#minute, #load") == [peak_minute, f"load {link.inner_text()}"]


def test_no_label_of_dense_traffic_covers_another(tmp_path, open_page):
    flights = (
        traffic.make_flight(f"a{n}", latitude=n % 6 / 20, longitude=n // 6 / 20, altitude=3e4 + n)
        for n in range(36)
    )
    tracks = traffic.concat_tracks(*flights).assign(simulated=True)
    page = open_page(pages.write_report(tmp_path, pages.write_inputs(tmp_path, tracks)))
    boxes = page.locator("#radar .aircraft text:first-of-type").evaluate_all(
        "all => all.map((e) => e.getBBox()).map((b) => [b.x, b.y, b.x + b.width, b.y + 24])"
    )
    assert len(boxes) > 18
    rectangles = shapely.box(*np.transpose(boxes))
    assert shapely.union_all(rectangles).area == pytest.approx(shapely.area(rectangles).sum())


def test_the_page_decodes_the_scenes_that_were_packed(tmp_path, open_page):
    sectors = planning.write_sectors(tmp_path)
    planning.make_tracks().to_parquet(tmp_path / "tracks.parquet")
    config = DataConfig(str(tmp_path / "tracks.parquet"), sectors)
    page = open_page(pages.write_report(tmp_path, config))
    expected = replay.encode_scene(next(rate.Session(config, None, 0).rated).traffic)
    scene = page.evaluate(
        "JSON.stringify(MINUTES.get('A').values().next().value.scene, "
        "(_, value) => value instanceof Int32Array ? [...value] : value)"
    )
    expected = json.loads(json.dumps(expected, default=np.ndarray.tolist))
    assert len(expected["vx_kt"]) > 1000
    assert {name: json.loads(scene)[name] for name in expected} == expected


def test_a_warning_leaves_room_for_the_counts_on_an_upright_tablet(tmp_path, open_page):
    trained.save(scenes.train_model(), tmp_path / "model.npz")
    config = pages.write_inputs(tmp_path, scenes.make_head_on_scene(), separation_nm=3)
    page = open_page(pages.write_report(tmp_path, config, tmp_path / "model.npz"), (768, 1024))
    assert pages.is_unclipped(page, "#unfamiliar, #counts")


def test_the_sector_box_matches_the_figures_after_back(layered_report, open_page):
    page = open_page(layered_report)
    page.select_option("#sector", "L20")
    page.goto("about:blank")
    page.go_back()
    pages.wait_until_ready(page)
    assert [page.input_value("#sector")] == get_texts(page, "#timelines .selected .name")


def test_arrow_keys_and_step_buttons_move_time_and_keep_the_sector(layered_report, open_page):
    page = open_page(layered_report)
    set_replay_minute(page, 0)
    page.select_option("#sector", "L10")
    page.focus("#sector")
    page.keyboard.press("ArrowRight")
    page.dblclick("#step-forward")
    page.click("#step-back")
    assert (page.input_value("#sector"), page.inner_text("#minute")) == ("L10", "10:02 UTC")


def test_the_speed_control_sets_the_playback_rate(layered_report, open_page):
    page = open_page(layered_report)
    page.clock.install(time=0)
    page.clock.pause_at(3600)
    set_replay_minute(page, 0)
    page.select_option("#speed", "20")
    page.click("#play")
    page.clock.fast_forward(6500)  # 130 s of traffic.
    assert page.inner_text("#minute") == "10:02 UTC"


def test_a_touch_scroll_on_the_chart_leaves_the_replay_and_a_tap_moves_it(
    layered_report, open_page
):
    page = open_page(layered_report, (768, 1024), has_touch=True)
    set_replay_minute(page, 0)
    box = page.locator("#timelines").bounding_box()
    x, y = box["x"] + box["width"] - 70, box["y"] + box["height"] - 10
    session = page.context.new_cdp_session(page)
    for kind, offset in [("touchStart", 0), *(("touchMove", 30 * n) for n in range(1, 5))]:
        points = [{"x": x, "y": y - offset}]
        session.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})
    session.send("Input.dispatchTouchEvent", {"type": "touchCancel", "touchPoints": []})
    assert page.locator("#timelines").evaluate("e => e.scrollTop") > 0
    assert (page.input_value("#sector"), page.inner_text("#minute")) == (SECTOR, "10:00 UTC")
    page.touchscreen.tap(x, y)
    playwright.expect(page.locator("#minute")).to_have_text("10:06 UTC")
