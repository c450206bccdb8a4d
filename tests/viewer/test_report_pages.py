import json
import re

import attrs
import pytest
from playwright.sync_api import expect

from eventlog import SessionDetails
from eventlog.model.payloads import Tag
from eventlog.web import text
from eventlog.web.reports import PAGE_ROWS
from tests.viewer.support import answer, at, call, prompt, result, serving

pytestmark = pytest.mark.long

expect.set_options(timeout=30_000)

SHOP = {"project": "/srv/shop"}  # The example's.
PAGES = [("/", {}), ("/sessions", {}), ("/sessions", {"q": "cart"}), ("/tools", {}), ("/calls", {})]
PAGES.append(("/session", {"id": "fix-rounding", "step": 3}))
PAGES += [("/actions", {}), ("/waste", {}), ("/file", {"path": "cart.py"}), ("/changes", {"id": "fix-rounding"})]


def test_the_overview_agrees_with_the_tokens_command(page, viewer, served_log, cli):
    (total,) = json.loads(cli("tokens", "--project", "shop", "--json", db=served_log.path).stdout)
    page.goto(viewer.url("/", **SHOP))
    figures = page.locator(".tiles dt + dd")
    expect(figures.nth(0)).to_have_text(text.dollars(total["cost_microdollars"]))
    expect(figures.nth(1)).to_have_attribute("title", f"{total['total_tokens']:,}")
    expect(page.locator(".key")).to_have_text(["claude-sonnet-4-5", "claude-haiku-4-5"])
    page.get_by_role("link", name="By project").click()
    expect(page.locator(".key")).to_have_text(["shop"])


def test_a_bar_leads_to_the_sessions_of_its_day(page, viewer):
    page.goto(viewer.url("/", **SHOP))
    expect(page.locator(".plot a")).to_have_count(4)
    page.locator(".plot a").nth(1).click()
    expect(page.locator("[data-row]")).to_have_text(["Build the release and upload it to staging."])


def test_days_are_those_of_the_chosen_zone(log):
    log.append("s1", call("1"), occurred_at=at(0))
    with serving(log.path, "--tz", "Pacific/Honolulu") as viewer:
        assert "2026-04-01 23:00" in viewer.get("/sessions", until="2026-04-01").text
        assert "Nothing found" in viewer.get("/sessions", since="2026-04-02").text


def test_sessions_are_filtered_and_subagents_are_folded_into_their_parent(page, viewer):
    page.goto(viewer.url("/sessions", **SHOP))
    expect(page.locator("tbody tr")).to_contain_text(["1 unanswered", "1 subagent"])
    page.get_by_label("Status").select_option("completed")
    page.get_by_role("button", name="Apply").click()
    expect(page.locator("[data-row]")).to_have_text(["Fix the cart's rounding"])


def test_a_subagent_is_listed_where_a_filter_leaves_its_parent_out(viewer, served_log):
    served_log.append("at home", SessionDetails(project="/home"), prompt("Send someone."))
    served_log.append("away", SessionDetails(project="/worktree", parent_session_id="at home"), prompt("Work here."))
    assert "Work here." in viewer.get("/sessions", project="/worktree").text


def test_a_long_list_comes_in_pages(page, viewer, served_log):
    for number in range(PAGE_ROWS + 1):
        served_log.append(
            f"many-{number}", SessionDetails(agent="many"), prompt(f"No. {number}"), occurred_at=at(number)
        )
    page.goto(viewer.url("/sessions", agent="many"))
    expect(page.locator("[data-row]")).to_have_count(PAGE_ROWS)
    page.get_by_role("link", name="Next").click()
    expect(page.locator("[data-row]")).to_have_text(["No. 0"])


def test_the_keyboard_alone_gets_from_a_search_to_the_event(page, viewer):
    page.goto(viewer.address)
    page.keyboard.press("/")
    page.keyboard.type("test_three_items\n")
    expect(page.locator(".hits mark").first).to_have_text("test_three_items")
    page.keyboard.press("j")
    page.keyboard.press("Enter")
    expect(page.locator(".current .call.error[open]")).to_be_visible()
    page.keyboard.press("Enter")
    expect(page.locator(".current .call.error:not([open])")).to_be_visible()


def test_tools_drill_down_to_the_failed_call_in_its_session(page, viewer):
    page.goto(viewer.url("/tools", **SHOP))
    bash = page.locator("tbody tr").first
    expect(bash.locator("td")).to_contain_text(["Bash", "4", "1", "33.3%"])
    expect(page.locator(".listed-call").first).to_contain_text("31.0 s")
    bash.locator("a.bad").first.click()
    page.locator(".listed-call > a").click()
    expect(page.locator(".current .output")).to_contain_text("1 failed, 7 passed")


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_colours_follow_the_system_until_switched(page, viewer, scheme):
    def is_dark():
        return page.evaluate("parseInt(getComputedStyle(document.body).backgroundColor.slice(4)) < 128")

    page.emulate_media(color_scheme=scheme)
    page.goto(viewer.address)
    assert is_dark() == (scheme == "dark")
    page.get_by_role("button", name="Switch between light and dark").click()
    page.reload()
    assert is_dark() == (scheme == "light")


def test_every_page_fits_a_narrow_screen(page, viewer):
    page.set_viewport_size({"width": 360, "height": 720})
    for path, parameters in PAGES:
        assert page.goto(viewer.url(path, **parameters)).ok
        assert page.evaluate("document.documentElement.scrollWidth") == 360, path
    page.goto(viewer.url("/actions", file="cart.py", kind="edit"))
    expect(page.get_by_text("a cent off")).to_be_visible()


@pytest.mark.parametrize(
    ("path", "parameters", "field", "said"),
    [
        ("/", {"since": "2026-04-03", "until": "2026-04-02"}, "since", "must begin before it ends"),
        ("/sessions", {"project": "shpo"}, "project", "Did you mean shop?"),
        ("/calls", {"status": "failed"}, "status", "is not one of ok, error"),
        ("/actions", {"regex": "("}, "regex", "is not a regular expression"),
    ],
)
def test_a_wrong_filter_is_explained_beside_its_field(page, viewer, path, parameters, field, said):
    page.goto(viewer.url(path, **parameters))
    expect(page.locator(f".field:has([name={field}]) .problem")).to_contain_text(said)
    expect(page.locator(f".filters [name={field}]")).to_have_value(parameters[field])


def test_a_period_shows_its_own_cost_and_a_week_opens_its_days(page, log):
    for days, tokens in ((0, 100_000), (1, 10_000), (200, 10)):
        log.append("long", answer("Hi", tokens), occurred_at=at(days * 86400))
    with serving(log.path, "--tz", "UTC") as viewer:
        page.goto(viewer.url("/"))
        page.locator(".plot a").first.click()
        expect(page.locator("figcaption").first).to_have_text("Tokens by day")
        expect(page.locator("figure").last.locator(".value")).to_have_text(["$0.30", "$0.03"])
        page.locator(".plot a").last.click()
        expect(page.locator(".sessions tbody td").last).to_have_text("$0.03")


def test_a_period_offers_the_projects_that_were_worked_on_in_it(page, log):
    for day, project in enumerate(("/code/shop", "/code/blog")):
        log.append(project, SessionDetails(project=project), answer("Hi"), occurred_at=at(day * 86400))
    with serving(log.path, "--tz", "UTC") as viewer:
        for period, offered in (({}, ["blog", "shop"]), ({"since": "2026-04-03"}, ["blog"])):
            page.goto(viewer.url("/sessions", **period))
            expect(page.locator("select[name=project] option")).to_have_text(["All", *offered, "unknown"])


def test_tables_sort_and_the_unknown_project_has_a_link(page, viewer, served_log):
    served_log.append("homeless", prompt("With no project"), answer("Yes"))
    page.goto(viewer.url("/sessions", **SHOP))
    for first in ("Fix the cart's rounding", "Build the release and upload it to staging."):
        page.get_by_role("link", name="Cost").click()
        expect(page.locator("[data-row]").first).to_have_text(first)
    page.goto(viewer.url("/"))
    page.locator(".breakdowns").get_by_role("link", name="unknown").click()
    expect(page.locator(".sessions")).to_contain_text("With no project")
    expect(page.locator(".sessions")).not_to_contain_text("Fix the cart")


def test_a_search_keeps_the_filters_and_applies_them_to_messages(page, viewer):
    page.goto(viewer.url("/tools", since="2026-04-03", **SHOP))
    page.locator(".top input[type=search]").fill("the")
    page.keyboard.press("Enter")
    expect(page.locator(".filters [name=since]")).to_have_value("2026-04-03")
    assert set(page.locator(".hits b").all_inner_texts()) == {"Build the release and upload it to staging."}
    page.goto(viewer.url("/sessions", q="the", status="completed", **SHOP))
    expect(page.locator(".filters [name=status]")).to_have_value("completed")
    expect(page.locator(".hits")).not_to_contain_text("Build the release")


def test_listed_calls_open_by_key_and_show_all_in_place(page, viewer, served_log):
    for number in "123":
        served_log.append("listed", call(number, "Listed"), result(number, "line\n" * 2000 + f"end {number}"))
    page.goto(viewer.url("/calls", tool="Listed"))
    for key in "jjo":
        page.keyboard.press(key)
    page.locator("[open] .more").click()
    expect(page.locator("[open] .output")).to_contain_text("end 2")
    page.locator("[open] > summary").click()
    for key in "jo":
        page.keyboard.press(key)
    expect(page.locator(".listed-call").last.locator(".pair")).to_be_visible()


def test_actions_are_filtered_by_file_branch_and_tag(page, viewer, served_log):
    edit = call("1", "Edit", file_path="/app/pay.py")
    served_log.append("tagged", SessionDetails(branch="pay"), Tag("team", "money"), prompt("Mend pay"), edit)
    for parameters in ({"file": "pay.py"}, {"branch": "pay"}, {"tag": "team=money"}):
        page.goto(viewer.url("/actions", **parameters))
        expect(page.locator("tbody tr")).to_contain_text([re.compile("/app/pay.py.*Mend pay", re.DOTALL)])
    page.locator("[data-row]").click()
    expect(page.locator(".current")).to_be_in_viewport()


def test_the_overview_says_when_status_has_something_to_say(page, viewer, served_log):
    served_log.append("unpriced", attrs.evolve(answer("Hi"), model="unheard-of"))
    page.goto(viewer.url("/"))
    expect(page.locator("#status")).to_contain_text("with no price")
