"""Back, Forward, reloading and landing on a step, in Chromium and, with --long, in Firefox."""

import pytest

from eventlog import SessionDetails
from tests.viewer.support import answer, call, prompt, result, turns
from tests.viewer.tabs import CURRENT

pytestmark = pytest.mark.long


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
