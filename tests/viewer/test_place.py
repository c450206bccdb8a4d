"""The reader keeps their place while they sort, jump and are overtaken by events, in Chromium and in Firefox."""

import uuid

import attrs
import pytest

from eventlog import SessionDetails, redact
from tests.viewer.support import answer, at, call, prompt, result, turns
from tests.viewer.tabs import CURRENT

pytestmark = pytest.mark.long


@pytest.fixture
def name():
    """For a session, since both browsers share the log."""
    return uuid.uuid4().hex


def test_an_event_that_is_open_loses_a_redacted_secret(tab, viewer, served_log, name):
    secret = uuid.uuid4().hex
    served_log.append(name, prompt(f"The key is {secret}."))
    tab.goto(viewer.url(f"/events/{served_log.position}/data"))
    tab.shows(".stored", secret)
    assert redact(served_log, text=secret).ok
    tab.shows(".stored", "The key is [REDACTED].")


def test_back_after_a_jump_returns_to_the_outline(tab, viewer, served_log, name):
    served_log.append(name, *turns(40))
    tab.goto(viewer.url("/session", id=name))
    tab.click("#outline > summary")
    tab.click("[data-go='117']")
    tab.rests_at(117)
    tab.back()
    tab.until("scrollY === 0 && document.querySelector('#outline').open")
    tab.forward()
    tab.rests_at(117)


def test_the_outline_leads_to_a_file_and_its_lines_to_their_edit(tab, viewer):
    tab.goto(viewer.url("/session", id="fix-rounding"))
    tab.click("#outline > summary")
    tab.click(".files a")
    tab.shows(".blame", "a cent off")
    tab.click(".author a")
    tab.shows(".current .diff", "ROUND_HALF_UP")


def test_sorting_leaves_the_page_where_it_is(tab, viewer, served_log, name):
    for size in range(1, 31):
        reply = attrs.evolve(answer("Hi", 100 * size), model=f"model-{size:02}")
        served_log.append(name, SessionDetails(project=name), reply, occurred_at=at(0))
    tab.goto(viewer.url("/", project=name))
    tab.shows("#status", "with no price")
    tab.shows(".breakdowns td", "model-30")
    tab.evaluate("scrollTo(0, 500)")
    tab.click(".breakdowns [data-sort]")
    tab.shows(".breakdowns td", "model-01")
    tab.until("Math.round(scrollY) === 500 && location.search.includes('sort=name')")


@pytest.mark.parametrize("step", [5, 100])  # The hundredth moves on to the next chunk.
def test_a_subagent_that_arrives_above_keeps_the_address_and_the_whole_text(tab, viewer, served_log, name, step):
    served_log.append(name, prompt("Begin."), occurred_at=at(0))
    fillers = [answer("Filler.")] * (step - 2)
    served_log.append(name, *fillers, prompt("word " * 2000 + "The end."), answer("Yes."), occurred_at=at(10))
    tab.goto(viewer.url("/session", id=name, step=step))
    tab.rests_at(step)
    tab.click(".current .more")
    tab.shows(".current", "The end.")
    served_log.append(f"aide {name}", SessionDetails(parent_session_id=name), prompt("Help."), occurred_at=at(5))
    tab.until(f"location.search.endsWith('step={step + 1}')")
    tab.rests_at(step + 1)
    tab.shows(".current", "The end.")


def test_j_goes_into_an_open_subagent_and_past_a_closed_one(tab, viewer, served_log, name):
    served_log.append(name, call("1", "Agent", prompt="Help."), result("1", "Helped."), answer("Done."))
    copied = attrs.evolve(prompt("The parent's."), inherited=True)
    served_log.append(f"aide {name}", SessionDetails(parent_session_id=name), copied, prompt("Help."))
    tab.goto(viewer.url("/session", id=name, step=3))
    tab.rests_at(3)
    for keys, path in (("j", "3.2"), ("j", "4"), ("k", "3"), ("oj", "4"), ("k", "3"), ("ooj", "3.2")):
        for key in keys:
            tab.press(key)
        tab.until(f"location.search.endsWith('step={path}')")
    tab.until(f"{CURRENT}.innerText.includes('Help.')")


def test_a_risky_action_is_mentioned_as_it_lands(tab, viewer, served_log, name):
    served_log.append(name, prompt("Push it."))
    tab.goto(viewer.url("/session", id=name))
    served_log.append(name, call("1", command="git push --force"))
    tab.click("#findings a")
    tab.shows(".action-list", "forces a push")
