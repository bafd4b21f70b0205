"""Inputs and queries shared by the browser tests."""

import pandas as pd

from data_tools.config import DataConfig
from experiments.commands import rate
from experiments.labeling import label_page
from hgrl_jax import trained
from tests.support import scenes, traffic

MARKUP_CALLSIGNS = "<b>x", "</script><img src=x onerror=document.title=1>"
SECTOR = '=1+1,"<b>S'
SCREEN_SIZES = [(768, 1024), (1024, 768), (1366, 650)]

# True if the element is inside the viewport, and inside every ancestor that clips it.
_IS_UNCLIPPED = """element => {
  const box = element.getBoundingClientRect();
  const bounds = [new DOMRect(0, 0, innerWidth, innerHeight)];
  for (let parent = element.parentElement; parent; parent = parent.parentElement) {
    if (getComputedStyle(parent).overflow === "visible") continue;
    bounds.push(parent.getBoundingClientRect());
  }
  return box.height > 0 && bounds.every((b) =>
    box.left >= b.left - 1 && box.right <= b.right + 1 &&
    box.top >= b.top - 1 && box.bottom <= b.bottom + 1);
}"""


def write_inputs(directory, tracks, *other_sectors, **settings):
    """Writes `tracks`, `SECTOR` with `settings` and `other_sectors`; returns their config."""
    tracks.to_csv(directory / "tracks.csv", index=False)
    box = traffic.make_feature(-1, -1, 1, 1, name=SECTOR, floor_fl=200, ceiling_fl=660, **settings)
    sectors = traffic.write_geojson(directory, box, *other_sectors)
    return DataConfig(str(directory / "tracks.csv"), sectors)


def write_report(directory, config, model=""):
    """Writes the report of `config` and the file `model` in `directory`; returns its path."""
    session = rate.Session(config, trained.load(model) if model else None, 3)
    rate.run_command(session, "", str(directory / "report.html"))
    return directory / "report.html"


def write_label_page(directory, minute_count=4, callsigns=MARKUP_CALLSIGNS):
    """Writes a label page for `minute_count` of four minutes in `directory`; returns its path."""
    config = write_inputs(directory, scenes.make_head_on_scene(callsigns))
    path = directory / "label.html"
    path.write_text(label_page.build_page(config, minute_count)[0], "utf-8")
    return path


def get_texts(page, selector):
    """Returns the text of each element that matches `selector`."""
    return page.locator(selector).all_text_contents()


def is_unclipped(page, selector):
    """Returns whether `selector` matches, and every match is wholly visible without scrolling."""
    elements = page.locator(selector).all()
    return bool(elements) and all(element.evaluate(_IS_UNCLIPPED) for element in elements)


def wait_until_ready(page):
    """Waits until the script of `page` has unpacked its data."""
    page.wait_for_selector("body:not([aria-busy])", state="attached")


def emulate_paper(page):
    """Lays out `page` as printed, at the width of A4 within its margins."""
    page.emulate_media(media="print")
    page.set_viewport_size({"width": 688, "height": 1000})


def list_overflowing(page):
    """Returns the start of each part of `page` whose content is wider than it is."""
    parts = page.locator("html, .scroll, .wide, pre").all()
    return [p.inner_text()[:40] for p in parts if p.evaluate("e => e.scrollWidth > e.clientWidth")]


def download_ratings(page, path):
    """Saves the ratings of `page` to `path`, and returns them."""
    with page.expect_download() as download:
        page.keyboard.press("s")
    download.value.save_as(path)
    return pd.read_csv(path)
