"""One way to drive Chromium and Firefox."""

import os
import shutil
import socket
import time
from contextlib import closing, contextmanager

import pytest

from tests.viewer.support import chromium

WAIT_S = 30
CURRENT = "document.querySelector('.current')"


class Tab:
    """What both browsers can do. Playwright can't drive a stock Firefox, so that one goes through Marionette."""

    def __init__(self, goto, evaluate, press, back, forward, reload):
        self.goto, self.evaluate, self.press = goto, evaluate, press
        self.back, self.forward, self.reload = back, forward, reload

    def until(self, expression, expected=True):
        deadline, found = time.monotonic() + WAIT_S, None
        while time.monotonic() < deadline:
            try:
                if (found := self.evaluate(expression)) == expected:
                    return
            except Exception as error:  # The page is still loading.
                found = error
            time.sleep(0.05)
        pytest.fail(f"{expression} is {found!r}, not {expected!r}")

    def click(self, selector):
        self.until(f"Boolean(document.querySelector({selector!r}))")
        self.evaluate(f"document.querySelector({selector!r}).click()")

    def shows(self, selector, text):
        self.until(f"document.querySelector({selector!r}).innerText.includes({text!r})")

    def rests_at(self, step):
        """The step is marked, and is still in the window once everything around it has arrived."""
        self.until(f"{CURRENT}.dataset.step", str(step))
        self.until("document.querySelectorAll('#run > .waiting').length", 0)
        self.until(f"(box => box.top >= 0 && box.top < innerHeight)({CURRENT}.getBoundingClientRect())")


@contextmanager
def open_tab(name, folder):
    program = shutil.which(name) or shutil.which(f"{name}-esr")
    if not program:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not installed")
    if name == "chromium":
        with chromium() as browser:
            page = browser.new_page(viewport={"width": 1200, "height": 800})
            yield Tab(page.goto, page.evaluate, page.keyboard.press, page.go_back, page.go_forward, page.reload)
        return
    from marionette_driver.marionette import Marionette

    with closing(socket.create_server(("127.0.0.1", 0))) as free:
        port = free.getsockname()[1]
    # Anything but loopback goes to a proxy that is not there.
    offline = {"network.proxy.type": 1, "network.proxy.socks": "127.0.0.1", "network.proxy.socks_port": 1}
    firefox = Marionette(
        port=port, app="fxdesktop", bin=program, headless=True, gecko_log=str(folder / "log"), prefs=offline
    )
    try:
        firefox.start_session()
        keyboard = firefox.actions.sequence
        yield Tab(
            firefox.navigate,
            lambda expression: firefox.execute_script(f"return {expression}"),
            lambda key: keyboard("key", "keyboard").send_keys(key).perform(),
            *(firefox.go_back, firefox.go_forward, firefox.refresh),
        )
    finally:
        firefox.cleanup()
