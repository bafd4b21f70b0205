"""A smoke test of the pages in the system's Firefox, which Playwright cannot drive."""

import json
import shutil
import socket
import subprocess
import time

import pytest

from experiments.commands import driver
from experiments.reports import live_page
from tests.support import pages, scenes

PREFERENCES = {
    "marionette.port": 0,  # Firefox picks a free port, and writes it to MarionetteActivePort.
    "network.dns.disabled": True,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
}
TIMEOUT_S = 120
ENTER_KEY, RIGHT_KEY = "\ue007", "\ue014"


def wait_until(predicate):
    deadline = time.monotonic() + TIMEOUT_S
    while not predicate():
        assert time.monotonic() < deadline, f"Timed out after {TIMEOUT_S} s."
        time.sleep(0.1)


class Marionette:
    """A client of Firefox's Marionette protocol, whose messages are `LENGTH:JSON`."""

    def __init__(self, stream):
        self._stream = stream
        self._read_message()  # The greeting.
        self.send_command("NewSession")
        self.send_command("SetTimeouts", implicit=1000 * TIMEOUT_S)

    def _read_message(self):
        prefix = b""
        while (byte := self._stream.read(1)) not in (b":", b""):
            prefix += byte
        return json.loads(self._stream.read(int(prefix)))

    def send_command(self, name, **parameters):
        body = json.dumps([0, 1, f"WebDriver:{name}", parameters]).encode()
        self._stream.write(b"%d:%s" % (len(body), body))
        self._stream.flush()
        _, _, error, result = self._read_message()
        assert error is None, error
        return result and result.get("value")

    def click_element(self, selector):
        (element,) = self.send_command("FindElement", using="css selector", value=selector).values()
        self.send_command("ElementClick", id=element)

    def press_keys(self, keys):
        actions = [{"type": kind, "value": key} for key in keys for kind in ("keyDown", "keyUp")]
        self.send_command(
            "PerformActions", actions=[{"type": "key", "id": "k", "actions": actions}]
        )

    def get_texts(self, selector):
        script = "return [...document.querySelectorAll(arguments[0])].map((e) => e.textContent)"
        return self.send_command("ExecuteScript", script=script, args=[selector])


@pytest.fixture
def firefox(tmp_path_factory):
    path = shutil.which("firefox-esr") or pytest.skip("needs firefox-esr")
    profile = tmp_path_factory.mktemp("profile")
    lines = (f'user_pref("{name}", {json.dumps(value)});' for name, value in PREFERENCES.items())
    (profile / "user.js").write_text("\n".join(lines))
    command = [path, "--headless", "--marionette", "--no-remote", "--profile", str(profile)]
    with subprocess.Popen(command) as process:
        try:
            port_path = profile / "MarionetteActivePort"
            wait_until(lambda: port_path.exists() and port_path.read_text())
            address = "127.0.0.1", int(port_path.read_text())
            with socket.create_connection(address, TIMEOUT_S) as connection:
                yield Marionette(connection.makefile("rwb"))
        finally:
            process.terminate()


def test_the_pages_work_in_firefox(tmp_path, firefox, monkeypatch):
    label_url = pages.write_label_page(tmp_path).as_uri()
    firefox.send_command("Navigate", url=label_url)
    firefox.click_element(".choice")
    firefox.send_command("FindElement", using="css selector", value=".choice[aria-disabled=false]")
    firefox.press_keys("3")
    firefox.click_element("#name")
    firefox.press_keys(f"Ann{ENTER_KEY}")
    wait_until(lambda: firefox.get_texts("#name") == ["Rater: Ann"])

    config = pages.write_inputs(tmp_path, scenes.make_head_on_scene())
    firefox.send_command("Navigate", url=pages.write_report(tmp_path, config).as_uri())
    wait_until(lambda: firefox.get_texts("#minute") != [""])
    for _ in range(3):
        firefox.click_element("#step-back")
    firefox.press_keys(RIGHT_KEY)
    assert firefox.get_texts("#minute, #radar .pair") == ["", "10:01 UTC"]

    firefox.send_command("Navigate", url=label_url)
    assert firefox.get_texts("#name, #rated-count") == ["Rater: Ann", "2 rated"]

    monkeypatch.setattr(live_page, "POLL_S", 0.5)
    path, html = tmp_path / "live.html", (tmp_path / "report.html").read_text("utf-8")
    driver.write_page(str(path), live_page.embed_status(html, has_ended=False))
    firefox.send_command("Navigate", url=path.as_uri())
    driver.write_page(str(path), live_page.embed_status(html, has_ended=True))
    firefox.send_command("FindElement", using="css selector", value=".stale #feed-status")
