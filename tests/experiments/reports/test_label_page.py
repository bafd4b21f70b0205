"""Browser tests of the label page, and of training on the file that it saves."""

import functools
import json
import pathlib
import shlex

import pandas as pd
import pytest

from experiments import api
from tests.support import pages, scenes
from tests.support.pages import SECTOR, get_texts

playwright = pytest.importorskip("playwright.sync_api")

# The localStorage of version 0.1's page for `pages.write_label_page`: Ann's 1, 2, 3 and Bob's 4.
RELEASED_STORAGE = pathlib.Path(__file__).parents[2] / "fixtures/label-storage-0.1.json"
SECTOR_CELL = '"' + f"'{SECTOR}".replace('"', '""') + '"'


@pytest.fixture(scope="module")
def label_path(tmp_path_factory):
    return pages.write_label_page(tmp_path_factory.mktemp("label"))


@pytest.fixture
def open_page(open_page):
    """Returns `open_page` with a paused clock, which also stops the replay's animation."""
    return functools.partial(open_page, time_s=0)


def press_keys(page, *keys):
    """Presses each of `keys` after the page's debounce interval."""
    for key in keys:
        page.clock.fast_forward(1000)
        page.keyboard.press(key)


def enter_name(page, name):
    page.click("#name")
    page.keyboard.type(name)
    page.keyboard.press("Enter")


def answer_question(page, text):
    page.click(f"#question button:has-text({json.dumps(text)})")


def expect_text(page, selector, text):
    playwright.expect(page.locator(selector)).to_contain_text(text)


def resume_from_text(page, text):
    content = text if isinstance(text, bytes) else text.encode()
    page.set_input_files("#file", {"name": "r.csv", "mimeType": "text/csv", "buffer": content})


def write_storage(page, items):
    page.evaluate("items => Object.assign(localStorage, items) && null", items)
    page.reload()


def test_a_rater_can_correct_stop_and_resume(tmp_path, label_path, open_page):
    page, ratings_path = open_page(label_path), tmp_path / "ratings.csv"
    assert not any(word in page.text_content("#data") for word in ("rated", "density", "drivers"))
    assert set(pages.MARKUP_CALLSIGNS) < set(get_texts(page, "#radar text"))
    assert page.locator("img, b:text-is('x')").count() == 0
    press_keys(page, "1", "ArrowLeft", "4", "ArrowRight", "7", "Control+3")
    for _ in range(3):
        page.clock.fast_forward(1000)
        page.keyboard.down("2")
    enter_name(page, "=Ann 1")
    expect_text(page, "#name", "=Ann 1")
    page.reload()
    assert get_texts(page, "#position, #rated-count") == ["Minute 2 of 4", "2 rated"]
    rows = pages.download_ratings(page, ratings_path)
    assert sorted(rows["level"]) == [2, 4]
    assert set(rows["sector"]) | set(rows["rater"]) == {f"'{SECTOR}", "'=Ann 1"}

    fresh_page = open_page(label_path)
    fresh_page.set_input_files("#file", ratings_path)
    expect_text(fresh_page, "#rated-count", "2 rated")
    pd.testing.assert_frame_equal(pages.download_ratings(fresh_page, ratings_path), rows)


@pytest.mark.parametrize(("answer", "expected"), [("Use all", 4), ("Keep all", 1), ("Cancel", 1)])
def test_a_correction_in_a_resumed_file_raises_a_question(
    tmp_path, label_path, open_page, answer, expected
):
    page, path = open_page(label_path), tmp_path / "ratings.csv"
    enter_name(page, "Ann")
    expect_text(page, "#name", "Ann")
    press_keys(page, "1")
    pages.download_ratings(page, path).assign(level=4).to_csv(path, index=False)
    page.set_input_files("#file", path)
    expect_text(page, "#question", "differ")
    assert get_texts(page, "#fields legend, #fields label") == [
        "Minute 1",
        "1 here",
        "4 in the file",
    ]
    answer_question(page, answer)
    expect_text(page, "#message", "oaded")
    assert pages.download_ratings(page, path)["level"].tolist() == [expected]


def test_clear_straight_after_a_rating_undoes_it(tmp_path, label_path, open_page):
    page = open_page(label_path)
    press_keys(page, "1", "2", "0")
    assert get_texts(page, "#position, #rated-count") == ["Minute 2 of 4", "1 rated"]
    # The undo of a correction restores the earlier level.
    press_keys(page, "ArrowLeft", "4")
    page.dblclick("#clear")
    assert get_texts(page, "#position, [aria-pressed=true] kbd") == ["Minute 1 of 4", "1"]
    page.reload()
    assert pages.download_ratings(page, tmp_path / "r.csv")["level"].tolist() == [1]


def test_a_file_never_changes_the_rater_without_a_question(tmp_path, label_path, open_page):
    page = open_page(label_path)
    enter_name(page, "Ann")
    expect_text(page, "#name", "Ann")
    press_keys(page, "1")
    resume_from_text(page, f"2024-03-14T10:00:00Z,{SECTOR_CELL},3,ann")
    expect_text(page, "#message", 'by Ann. The file spells the name "ann"')
    rows = pages.download_ratings(page, tmp_path / "r.csv")
    assert rows[["level", "rater"]].to_numpy().tolist() == [[3, "Ann"], [1, "Ann"]]
    resume_from_text(page, f"2024-03-14T10:00:00Z,{SECTOR_CELL},3,Anne")
    expect_text(page, "#question", "2 ratings by Ann. Is Anne the same person?")


def test_corrections_from_two_browsers_are_resolved_for_each_minute(
    tmp_path, label_path, open_page
):
    page, other_page, path = open_page(label_path), open_page(label_path), tmp_path / "r.csv"
    press_keys(page, *"1111", "ArrowRight", "2", "ArrowRight", "ArrowRight", "0")
    page.reload()
    press_keys(other_page, *"1111", "ArrowLeft", "ArrowLeft", "3", "ArrowLeft", "ArrowLeft", "0")
    pages.download_ratings(other_page, path)
    page.set_input_files("#file", path)
    answer_question(page, "Mine")
    for minute, text in enumerate(["2 here", "3 in the", "cleared here", "cleared in the"], 1):
        answer_question(page, "Apply")  # Refused while a minute has no choice.
        page.check(f"fieldset:has-text('Minute {minute}') label:has-text('{text}')")
    page.get_by_text("Apply").press("Enter")
    expect_text(page, "#rated-count", "2 rated")
    levels = pages.download_ratings(page, path)["level"]
    assert sorted(levels.fillna(0)) == [0, 0, 2, 3]


def test_a_loaded_file_can_be_undone(label_path, open_page):
    page = open_page(label_path)
    resume_from_text(page, f"2024-03-14T10:00:00Z,{SECTOR_CELL},3,Bob")
    page.click("#undo-import")
    page.reload()
    assert get_texts(page, "#name, #rated-count") == ["Enter your name", "0 rated"]


def test_an_unnamed_file_of_another_rater_is_kept_apart(tmp_path, label_path, open_page):
    page = open_page(label_path)
    press_keys(page, "1")
    resume_from_text(page, f"time,sector,level\n2024-03-14T10:00:00Z,{SECTOR_CELL},3\n")
    answer_question(page, "Another rater")
    page.fill("#rater", "Bob")
    press_keys(page, "Enter")
    expect_text(page, "#message", "Loaded 1 of 1 rating by Bob")
    assert pages.download_ratings(page, tmp_path / "bob.csv")["level"].tolist() == [3]
    page.click("#name")
    press_keys(page, "Delete", "Enter")
    answer_question(page, "Another rater")
    expect_text(page, "#name", "Enter your name")
    assert pages.download_ratings(page, tmp_path / "own.csv")["level"].tolist() == [1]


@pytest.mark.parametrize(
    "gesture", ["double click", "double tap", "held Enter", "two key presses", "click, Enter"]
)
def test_one_gesture_gives_one_rating_and_a_record(label_path, open_page, gesture):
    page = open_page(label_path, has_touch=gesture == "double tap")
    choice = page.locator(".choice").nth(1)
    box = choice.bounding_box()
    if gesture == "double click":
        choice.dblclick()
    elif gesture == "double tap":
        for _ in range(2):
            page.touchscreen.tap(box["x"] + 50, box["y"] + 20)
    elif gesture == "two key presses":
        page.keyboard.type("22")
    elif gesture == "click, Enter":
        choice.click()
        press_keys(page, "Enter")
    else:
        choice.focus()
        for _ in range(3):
            page.keyboard.down("Enter")
            page.clock.fast_forward(1000)
    assert get_texts(page, "#rated-count, #record") == ["1 rated", "Minute 1 rated 2, Normal."]
    page.clock.fast_forward(1000)
    choice.click()
    page.click("#change")
    assert get_texts(page, "#position, #rated-count") == ["Minute 2 of 4", "2 rated"]


def test_a_name_can_be_corrected_or_changed_and_takes_no_level_keys(
    tmp_path, label_path, open_page
):
    page = open_page(label_path)
    enter_name(page, "Bne")
    expect_text(page, "#name", "Bne")
    press_keys(page, *"231")
    assert get_texts(page, "#name, #rated-count") == ["Rater: Bne", "3 rated"]
    enter_name(page, "Ben")
    answer_question(page, "Same person")
    expect_text(page, "#name", "Ben")
    assert pages.download_ratings(page, tmp_path / "r.csv")["rater"].tolist() == ["Ben"] * 3
    for name, expected in (("Ann", "0 rated"), ("Ben", "3 rated")):
        enter_name(page, name)
        if name == "Ann":
            answer_question(page, "Another rater")
        expect_text(page, "#rated-count", expected)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("time;sector;level\r\n{0}00:00Z;{1};1\r\n{0}01:00Z;{1};2\r\n;;\r\n", "Loaded 2 of 2"),
        ("{0}00:00Z,{1},1\n{0}01:00Z,{1},2", "Loaded 2 of 2"),
        ("Level\tTime\tSector\n1\t{0}00\t{1}\n2.0\t{0}01\t{1}\n", "Loaded 2 of 2"),
        ("{0}00:00Z,{1},1\n{0}01:00Z,{1},2\n{0}02:00Z,{1},\n", "Found 1 with a blank level"),
        ("{0}00:00Z,{1},1\n{0}01:00Z,{1},2\n{0}02:00Z,{1},9\n", "Skipped 1 with an invalid"),
        ("{0}00:00.000Z,{1},1\n2024-03-14 15:31:00+0530,{1},2", "Loaded 2 of 2"),
        ("{0}00:00 UTC,{1},1\n2024-03-14 08:01:00-02,{1},2", "Loaded 2 of 2"),
    ],
    ids=["semicolons", "no header", "reordered", "blank level", "invalid level", "+0530", "-02"],
)
def test_an_edited_file_loses_no_valid_rating(tmp_path, label_path, open_page, text, message):
    page = open_page(label_path, timezone_id="Asia/Tokyo")
    resume_from_text(page, text.format("2024-03-14T10:", SECTOR_CELL))
    expect_text(page, "#message", message)
    assert pages.download_ratings(page, tmp_path / "r.csv").to_numpy().tolist() == [
        ["2024-03-14T10:00:00Z", f"'{SECTOR}", 1],
        ["2024-03-14T10:01:00Z", f"'{SECTOR}", 2],
    ]


def test_a_misspelt_sector_is_reported(label_path, open_page):
    page = open_page(label_path)
    resume_from_text(page, f"2024-03-14T10:00:00Z,{SECTOR_CELL},1\n2024-03-14T10:01:00Z,eats,2")
    expect_text(page, "#message", 'outside this recording, such as "2024-03-14T10:01:00Z,eats"')


def test_an_unusable_file_is_refused_with_its_cause(label_path, open_page):
    page, row = open_page(label_path), f"2024-03-14T10:00:00Z,{SECTOR_CELL}"
    tracks, (sectors,) = label_path.with_name("tracks.csv"), label_path.parent.glob("*.geojson")
    for text, cause in (
        ("", "no row has a time"),
        (f"{row},1,Ann\n{row},1,Bob", 'several raters, "Ann" and "Bob"'),
        (f"{row},1\n{row},2", "two levels"),
        (f"{row},1,Zoë".encode("cp1252"), "not UTF-8"),
        ("2024-03-14T10:00:00Z,other,1", "no minute of this recording"),
        (api.rate(tracks, sectors).to_csv(index=False), "not a person's ratings"),
    ):
        resume_from_text(page, text)
        expect_text(page, "#message", cause)
    assert get_texts(page, "#rated-count") == ["0 rated"]


def test_released_storage_opens_unchanged_under_an_equal_fingerprint(label_path, open_page):
    page = open_page(label_path)
    (stored,) = json.loads(RELEASED_STORAGE.read_text()).values()
    write_storage(page, {page.evaluate("STORAGE_KEY"): stored})
    assert get_texts(page, "#name, #rated-count, dialog[open]") == ["Rater: Bob", "1 rated"]


def test_two_spellings_that_the_last_release_stored_can_be_joined(tmp_path, label_path, open_page):
    page = open_page(label_path)
    # Version 0.2's page stored Ann's 1, 2, 3, and then switched to a file with ann's 4.
    (stored,) = json.loads(RELEASED_STORAGE.with_stem("label-storage-0.2").read_text()).values()
    write_storage(page, {page.evaluate("STORAGE_KEY"): stored})
    assert get_texts(page, "#name, #rated-count") == ["Rater: ann", "1 rated"]
    enter_name(page, "Ann")
    answer_question(page, "Same person")
    answer_question(page, "Use all")
    expect_text(page, "#name", "Ann")
    assert pages.download_ratings(page, tmp_path / "r.csv")["level"].tolist() == [4, 1, 2]


def test_released_storage_survives_another_scene_and_sample(tmp_path, open_page):
    page = open_page(pages.write_label_page(tmp_path, 2, callsigns=("NEW1", "NEW2")))
    items = json.loads(RELEASED_STORAGE.read_text())
    write_storage(page, items)
    expect_text(page, "#question", "3 ratings by Ann, 1 rating by Bob")
    answer_question(page, "other traffic")
    page.wait_for_selector("#recover")
    page.reload()
    assert get_texts(page, "#rated-count, dialog[open]") == ["0 rated"]
    page.click("#recover")
    answer_question(page, "Add them")
    expect_text(page, "#name", "Bob")
    page.reload()
    assert pages.download_ratings(page, tmp_path / "r.csv")["level"].tolist() == [4]
    enter_name(page, "Ann")
    answer_question(page, "Another rater")
    expect_text(page, "#rated-count", "from other pages")
    assert sorted(pages.download_ratings(page, tmp_path / "r.csv")["level"]) == [1, 2, 3]
    assert items.items() <= page.evaluate("({ ...localStorage })").items()


def test_storage_of_another_recording_is_not_offered(label_path, open_page):
    page = open_page(label_path)
    (stored,) = json.loads(RELEASED_STORAGE.read_text()).values()
    write_storage(
        page, {"hgrl_jax ratings a": stored.replace("2024", "2023"), "hgrl_jax ratings b": "{"}
    )
    assert get_texts(page, "#rated-count, dialog[open], #recover:visible") == ["0 rated"]


@pytest.mark.parametrize("size", pages.SCREEN_SIZES)
def test_the_radar_and_level_buttons_fit_one_screen(label_path, open_page, size):
    page = open_page(label_path, size, has_touch=True)
    press_keys(page, "1")
    assert pages.is_unclipped(page, "#radar, #play, .choice, #skip, #record, #save")
    assert page.locator("#radar").bounding_box()["height"] > 400


def test_ratings_from_the_browser_train_a_model_that_reproduces_them(tmp_path, open_page):
    config = pages.write_inputs(tmp_path, scenes.make_busy_tracks())
    flags = f"--tracks={config.tracks}", f"--sectors={config.sectors}"
    exit_code, stdout, stderr = scenes.run_command(
        "experiments.label", tmp_path, *flags, "--minutes=40", "--out=label.html"
    )
    assert exit_code == 0, stderr
    page = open_page(tmp_path / "label.html")
    # Seek to the end of each replay, and derive the level from the displayed aircraft count.
    for _ in range(40):
        count = page.evaluate(
            "radar.seek(Infinity), document.querySelectorAll('#radar .inside').length"
        )
        press_keys(page, str(min(1 + count // 4, 4)))
    # A cleared minute is a row with a blank level, which is not a sample.
    press_keys(page, "ArrowLeft", "0")
    levels = pages.download_ratings(page, tmp_path / "ratings.csv")["level"]
    assert (len(levels), levels.count()) == (40, 39)

    _, _, module, *training_flags = shlex.split(stdout.splitlines()[-1])
    exit_code, _, stderr = scenes.run_command(
        module, tmp_path, *training_flags, "--config.models=count", "--workdir=run"
    )
    assert exit_code == 0, stderr
    model = tmp_path / "run/model.npz"
    rows = api.rate(config.tracks, config.sectors, model, drivers=0).dropna()
    assert set(rows["source"]) == {
        "count trained on ratings labels of real traffic, on its own scale of 4 levels"
    }
    expected = (1 + rows["aircraft"] // 4).clip(upper=4)
    assert expected.value_counts(normalize=True).max() < 0.6
    assert (rows["level"] == expected).mean() > 0.8
