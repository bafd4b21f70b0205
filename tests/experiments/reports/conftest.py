"""One Chromium for all page tests."""

import shutil

import pytest

from tests.support import pages

OFFLINE_FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
    "--no-first-run",
]


@pytest.fixture(scope="session")
def browser():
    # The headless shell opens a page in under half of the full browser's time.
    path = shutil.which("chromium-headless-shell") or shutil.which("chromium")
    if not path:
        pytest.skip("needs chromium")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=path, args=OFFLINE_FLAGS)


@pytest.fixture
def open_page(browser):
    """Yields a function that opens a file with empty storage. Script errors and requests fail.

    With `time_s`, the page's clock is paused one hour after that Unix time.
    """
    failures, contexts = [], []

    def open_file(path, size=(1280, 720), time_s=None, **options):
        viewport = {"width": size[0], "height": size[1]}
        contexts.append(browser.new_context(viewport=viewport, **options))
        page = contexts[-1].new_page()
        page.on("pageerror", failures.append)
        page.on("console", lambda m: m.type == "error" and failures.append(m.text))
        page.on("request", lambda r: r.url.startswith(path.as_uri()) or failures.append(r.url))
        if time_s is not None:
            page.clock.install(time=time_s)
            page.clock.pause_at(time_s + 3600)
        page.goto(path.as_uri())
        pages.wait_until_ready(page)
        return page

    yield open_file
    for context in contexts:
        context.close()
    assert failures == []
