"""Back, Forward, reloading and landing on a step, in Chromium and, with --long, in Firefox."""

import os
import shutil
import socket
import time
from contextlib import closing

import pytest

from eventlog import SessionDetails
from tests.viewer.support import answer, call, chromium, prompt, result, turns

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

    def rests_at(self, step):
        """The step is marked, and is still in the window once everything around it has arrived."""
        self.until(f"{CURRENT}.dataset.step", str(step))
        self.until("document.querySelectorAll('#run > .waiting').length", 0)
        self.until(f"(box => box.top >= 0 && box.top < innerHeight)({CURRENT}.getBoundingClientRect())")


@pytest.fixture(scope="module", params=["chromium", pytest.param("firefox", marks=pytest.mark.long)])
def tab(request, tmp_path_factory):
    program = shutil.which(request.param) or shutil.which(f"{request.param}-esr")
    if not program:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{request.param} is not installed")
    if request.param == "chromium":
        with chromium() as browser:
            page = browser.new_page(viewport={"width": 1200, "height": 800})
            yield Tab(page.goto, page.evaluate, page.keyboard.press, page.go_back, page.go_forward, page.reload)
        return
    from marionette_driver.marionette import Marionette

    with closing(socket.create_server(("127.0.0.1", 0))) as free:
        port = free.getsockname()[1]
    folder = tmp_path_factory.mktemp("firefox")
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


@pytest.fixture(scope="module")
def viewer(_served):
    log, viewer = _served
    log.append("deep", *turns(11), prompt("Ask a helper."), call("h", "Agent", prompt="Help."), result("h", "Helped."))
    log.append("deep", *turns(60), answer("Filler of the words.\n\n" * 200 + "The cart *runs after* all."), *turns(20))
    log.append("deep helper", SessionDetails(parent_session_id="deep"), prompt("Help."), *turns(30))
    return viewer


def test_going_back_shows_the_filters_of_the_address(tab, viewer):
    tab.goto(viewer.url("/sessions"))
    fields = "[...document.querySelectorAll('.filters [name]')].map(field => field.value).join('')"
    tab.evaluate("""(form => {
        form.project.value = "/srv/shop"; form.since.value = "2026-04-03"; form.q.value = "make"; form.requestSubmit();
    })(document.querySelector(".filters"))""")
    tab.until("location.search.includes('make') && document.readyState === 'complete'")
    tab.back()
    tab.until(f"location.search + {fields}", "")
    tab.forward()
    tab.until(fields, "make/srv/shop2026-04-03")


@pytest.mark.parametrize("step", [101, 110, 300])
def test_a_link_lands_on_its_step(tab, viewer, step):
    tab.goto(viewer.url("/session", id="deep", step=step))
    tab.rests_at(step)


def test_a_subagent_is_left_and_returned_to_at_its_step(tab, viewer):
    tab.goto(viewer.url("/session", id="deep", step=47))
    tab.rests_at(47)
    tab.press("j")
    tab.click(".open-alone a")
    tab.until("document.querySelector('h1').textContent", "Help.")
    tab.back()
    tab.rests_at(48)
    tab.forward()
    tab.click("#heading .above a")
    tab.rests_at(48)


def test_closing_a_subagent_and_reloading_keep_the_place(tab, viewer):
    tab.goto(viewer.url("/session", id="deep", step="48.110"))
    tab.rests_at(110)
    tab.reload()
    tab.rests_at(110)
    tab.press("o")
    tab.rests_at(48)
    tab.until("location.search.endsWith('step=48')")
    tab.reload()
    tab.rests_at(48)


def test_a_search_lands_on_its_phrase(tab, viewer):
    tab.goto(viewer.url("/sessions", q="The cart runs after all", session="deep"))
    tab.click(".hits a")
    tab.until(f"{CURRENT}.dataset.step", "289")
    tab.until("document.querySelectorAll('#run > .waiting').length", 0)
    phrase = f"{CURRENT}.querySelector('em').getBoundingClientRect()"
    tab.until(f"{phrase}.top > 0 && {phrase}.bottom < innerHeight")
