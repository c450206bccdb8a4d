import re

import attrs
import pytest
from playwright.sync_api import expect

from eventlog import ConversationMessage
from eventlog.audit.redaction import redact
from eventlog.model.messages import ImageBlock, OpaqueBlock, ThinkingBlock, ToolResultBlock
from eventlog.model.payloads import ApiError, Compaction, Outcome, Retraction, SessionDetails, Title
from eventlog.web.export import session_html
from eventlog.web.render import SHOWN_CHARACTERS_MAX
from tests.viewer.support import answer, at, call, prompt, result, serving, turns

pytestmark = pytest.mark.long
expect.set_options(timeout=30_000)

PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
MARKUP = """</pre></title>"'><script>window.ran = 1</script><img src=x onerror="window.ran = 1"> {{ 7 * 7 }}"""
LINKS = "![picture](http://example.invalid/a.png) [link](javascript:ran=1) <http://example.invalid>"


@pytest.fixture
def show(page, viewer, served_log, request):
    """Appends to a session of the test's own, and opens its page."""

    def show(*payloads, **parameters):
        served_log.append(show.id, *payloads)
        page.goto(viewer.url("/session", id=show.id, **parameters))

    show.id = request.node.name
    return show


def press(page, key, step):
    page.keyboard.press(key)
    expect(page.locator(".current")).to_have_attribute("data-step", str(step))


def test_a_call_opens_beside_its_result(page, viewer):
    page.goto(viewer.url("/session", id="fix-rounding"))
    failed = page.locator(".call.error")
    failed.locator("summary").click()
    given, got = failed.locator("section").all()
    expect(given).to_contain_text("pytest tests/test_cart.py -q")
    expect(got).to_contain_text("assert 3.01 == 3.02")
    assert given.bounding_box()["y"] == got.bounding_box()["y"]
    assert given.bounding_box()["x"] < got.bounding_box()["x"]


def test_failed_and_unanswered_calls_stand_out_while_closed(page, show):
    show(call("1"), result("1", "fine"), call("2"), result("2", "broke", True), call("3"), result("9", "stray"))
    rows = page.locator(".call:not([open]) > summary")
    assert [row.locator(".tag").all_inner_texts() for row in rows.all()] == [
        [],
        ["failed"],
        ["unanswered"],
        ["no call"],
    ]
    fine, failed, unanswered, _ = rows.evaluate_all("rows => rows.map(row => getComputedStyle(row).backgroundColor)")
    assert len({fine, failed, unanswered}) == 3


def test_a_subagent_opens_inside_its_parent(page, viewer):
    page.goto(viewer.url("/session", id="fix-rounding"))
    expect(page.locator(".is-call:has-text('Find callers') + .is-subagent")).to_have_count(1)
    page.locator(".subagent > summary").click()
    expect(page.locator(".subagent .call > summary")).to_contain_text("Grep")
    page.get_by_text("on its own page").click()
    expect(page.locator("#heading")).to_contain_text("Subagent of Fix the cart's rounding")


def test_the_next_failure_may_be_inside_a_subagent(page, show, served_log):
    served_log.append("failing helper", SessionDetails(parent_session_id=show.id), *turns(50))
    show(prompt("Go."))
    press(page, "f", 199)
    expect(page.locator(".subagent .call.error .output")).to_be_in_viewport()


def test_compactions_retractions_errors_and_forks_are_marked(page, show, served_log):
    served_log.append(show.id, prompt("A slip."), event_id="slip")
    served_log.fork(show.id, into="the fork")
    show(
        Retraction("rewind", ["slip"]), Compaction(trigger="auto", summary="So far."), ApiError(text="Busy", status=529)
    )
    expect(page.locator(".step")).to_contain_text(
        ["retracted", "a fork branches off here", "1 earlier message", "compacted (auto)", "API error 529: Busy"]
    )
    page.locator(".is-branch .rule a").click()
    expect(page.locator(".step")).to_contain_text(["inherited history", "forked here from A slip."])


def test_keys_step_through_a_long_run_with_its_running_tokens(page, show):
    show(*turns(100))
    press(page, "j", 1)
    press(page, "j", 2)
    press(page, "j", 3)
    expect(page.locator(".current .pair")).to_be_visible()
    expect(page.locator("#place")).to_contain_text("Step 3 of 400 100 tokens")
    press(page, "f", 199)
    press(page, "p", 201)
    press(page, "G", 400)
    expect(page.locator(".current")).to_be_in_viewport()
    expect(page.locator("#place")).to_contain_text("20,000 tokens")
    press(page, "F", 399)
    press(page, "k", 398)
    press(page, "g", 1)
    expect(page.locator("details[open]")).to_have_count(0)


def test_the_buttons_the_slider_and_the_scroll_bar_reach_every_step(page, show):
    show(*turns(600))
    assert page.locator(".step").count() <= 2000
    stepper = page.locator("#stepper")  # Looking for a role among thousands of steps takes seconds.
    stepper.get_by_role("button", name="Next failure").click()
    expect(page.locator(".current .call.error")).to_contain_text("make job-50")
    stepper.get_by_role("button", name="Previous step").click()
    expect(page.locator(".current")).to_have_attribute("data-step", "198")
    stepper.get_by_role("slider").fill("2101")
    expect(page.get_by_text("Please do job 526.")).to_be_in_viewport()
    page.evaluate("scrollTo(0, document.documentElement.scrollHeight)")
    expect(page.get_by_text("Job 600 is finished.")).to_be_attached()


def test_a_jump_to_the_end_holds_while_the_page_above_shrinks(page, show):
    show(*turns(20))
    page.locator("#stepper").get_by_role("slider").fill("21")
    expect(page.get_by_text("Please do job 6.").last).to_be_in_viewport()
    page.evaluate("scrollTo(0, document.documentElement.scrollHeight); document.querySelector('h1').remove()")
    page.evaluate("new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))")
    expect(page.get_by_text("Job 20 is finished.")).to_be_in_viewport(timeout=5000)


def test_the_link_to_an_event_opens_at_it_and_holds_no_token(page, show, viewer, served_log):
    show(*turns(200))
    page.goto(f"{viewer.origin}/events/{served_log.position - 201}")  # A result.
    expect(page.locator(".current")).to_contain_text("make job-150")
    expect(page.locator(".current .output")).to_be_in_viewport()
    press(page, "j", 600)
    page.keyboard.press("l")
    assert viewer.token not in page.url
    page.reload()
    expect(page.locator(".current")).to_contain_text("Job 150 is finished.")


def test_a_long_output_is_cut_until_asked_for_or_searched(page, show, viewer):
    show(call("1"), result("1", "line\n" * SHOWN_CHARACTERS_MAX + "a wombat"))
    page.locator(".call > summary").click()
    expect(page.locator(".output")).not_to_contain_text("wombat")
    page.get_by_text("Show all 30,008 characters").click()
    expect(page.locator(".call[open] .output")).to_contain_text("wombat")
    page.goto(viewer.url("/sessions", q="wombat*"))
    page.locator(".hits a").click()
    expect(page.locator(".current .output")).to_contain_text("wombat")
    assert page.evaluate("[...CSS.highlights.get('found')].map(String)") == ["wombat"]
    assert page.locator(".output").evaluate("pane => pane.scrollTop") > 0


def test_new_events_appear_and_what_is_open_stays_open(page, show, served_log):
    show(prompt("Go."), call("1", "Agent", prompt="Help."))
    page.locator(".call.unanswered > summary").click()
    served_log.append("live helper", SessionDetails(parent_session_id=show.id), prompt("Help."))
    page.locator(".subagent > summary").click()
    expect(page.locator(".subagent .prompt")).to_be_visible()
    served_log.append("live helper", answer("Helping."))
    served_log.append(show.id, result("1", "Helped."), answer("All done."))
    expect(page.locator(".call.ok[open] .output")).to_contain_text("Helped.")
    expect(page.locator(".subagent .answer")).to_be_visible()
    expect(page.get_by_text("All done.")).to_be_visible()
    expect(page.locator(".totals")).to_contain_text("300 tokens")


def test_a_reader_at_the_end_is_carried_along(page, show, served_log):
    show(*turns(24))
    press(page, "G", 96)
    served_log.append(show.id, *turns(10), answer("The latest."))
    expect(page.get_by_text("The latest.")).to_be_in_viewport()


def test_a_redaction_leaves_an_open_page_and_is_marked(page, show, served_log):
    show(call("1", command="env"), result("1", "KEY=swordfish"))
    expect(page.locator(".result")).to_contain_text("swordfish")
    with page.expect_navigation():
        assert redact(served_log, text="swordfish", reason="a key").ok
    expect(page.locator(".is-call .tag.redacted")).to_have_text("redacted: a key")
    assert "swordfish" not in page.content()


def test_the_page_says_when_the_viewer_has_stopped(page, log):
    log.append("s1", prompt("Hello"))
    with serving(log.path) as viewer:
        page.goto(viewer.url("/session", id="s1"))
    expect(page.locator("#live")).to_have_text("offline")


def test_answers_are_set_and_stored_images_are_shown(page, show):
    shot = ToolResultBlock("1", "Read", "", attachments=[ImageBlock("image/png", PIXEL)])
    show(answer("**Bold**, `code`\n\n| a |\n|--:|\n| 1 |"), call("1"), ConversationMessage("tool", [shot]))
    assert page.locator(".answer :is(strong, code, td)").all_inner_texts() == ["Bold", "code", "1"]
    expect(page.locator(".output img")).to_have_js_property("naturalWidth", 1)


def test_transcript_text_stays_text_on_every_page_and_in_the_file(page, viewer, served_log, tmp_path):
    session_id = f"../a/?b#c&d=%2F {MARKUP}"
    images = [ImageBlock(url="http://example.invalid/b.png"), ImageBlock("image/svg+xml", "PHN2Zy8+")]
    served_log.append(
        session_id,
        *(SessionDetails(agent=MARKUP, project=MARKUP), Title(MARKUP), prompt(f"{MARKUP} \0\ud83d\u202e")),
        attrs.evolve(answer(f"{MARKUP}\n\n{LINKS}\n\n```{MARKUP}\n```"), model=MARKUP),
        ConversationMessage("assistant", [ThinkingBlock(MARKUP), OpaqueBlock(MARKUP, {MARKUP: MARKUP}), *images]),
        *(call("1", MARKUP, **{MARKUP: MARKUP}), result("1", MARKUP, True), ApiError(text=MARKUP)),
    )
    file = tmp_path / "session.html"
    file.write_text(session_html(served_log, session_id, None))
    lists = [viewer.url(path, project=MARKUP) for path in ("/", "/sessions", "/tools", "/calls")]
    for address in (*lists, viewer.url("/sessions", q=MARKUP), file.as_uri(), viewer.url("/session", id=session_id)):
        page.goto(address)
        assert MARKUP in page.locator("main").text_content()
        assert page.locator("img, .answer a, body script:not(main > :last-child)").count() == 0
        assert page.evaluate("window.ran") is None
    expect(page.locator(".answer").first).to_contain_text(LINKS)
    expect(page.locator(".prompt")).to_contain_text(r"\x00\ud83d\u202e")
    page.goto(lists[1])
    page.locator("[data-row]").click()
    expect(page.locator("h1")).to_have_text(MARKUP)


def test_a_saved_page_is_whole_and_works_with_no_server(page, show, served_log, tmp_path):
    served_log.append("saved helper", SessionDetails(parent_session_id=show.id), answer("From the helper."))
    show(*turns(60), call("long"), result("long", "x" * SHOWN_CHARACTERS_MAX + "the end"))
    with page.expect_download() as download:
        page.get_by_text("Save as HTML").click()
    download.value.save_as(file := tmp_path / "session.html")
    requests = []
    page.goto(file.as_uri())
    page.on("request", lambda request: requests.append(request.url))
    assert not re.search(r""" (href|src|action)="(?!#|data:)""", file.read_text())
    assert "the end" in page.locator(".output").last.text_content()
    press(page, "f", 200)
    nested = page.locator(".subagent .step").get_attribute("id")
    page.goto(f"{file.as_uri()}#{nested}")
    expect(page.get_by_text("From the helper.")).to_be_in_viewport()
    assert requests == []


def test_every_failure_in_every_subagent_is_visited_and_no_refusal(page, show, served_log):
    refusal = ConversationMessage("tool", [ToolResultBlock("r", "Bash", "No.", True, denied=True)])
    for name, steps in (("one", [*turns(100), call("r"), refusal]), ("two", [prompt("Go."), ApiError(text="Busy")])):
        served_log.append(f"{show.id} {name}", SessionDetails(parent_session_id=show.id), *steps, answer("Done."))
    show(prompt("Go."), call("1"), result("1", "broke", True), answer("Oh."))
    expect(page.locator(".totals .tags")).to_have_text("3 failed1 refused")
    for path in ("1.199", "1.399", "2.2", "5", "1.199"):
        press(page, "f", path.rpartition(".")[2])
        expect(page).to_have_url(re.compile(f"step={path}$"))
    press(page, "j", 200)
    page.keyboard.press("l")
    assert page.url.endswith("step=1.200")
    page.keyboard.press("d")
    expect(page.locator("body")).to_contain_text("Job 50 is **finished**.")


def test_a_slow_commands_error_is_shown_from_its_poll(page, show):
    def codex(status, output):
        return f"Command: make\nChunk ID: 1a\nWall time: 1 seconds\nProcess {status}\nOutput:\n{output}"

    started = (call("1", "exec_command", cmd="make"), result("1", codex("running with session ID 7", ""), None))
    polled = (call("2", "write_stdin"), result("2", codex("exited with code 2", "No rule to make it")))
    show(*started, *polled, Outcome("1", True, poll_id="2"))
    expect(page.locator(".call.error > summary .result")).to_have_text("No rule to make it")
    press(page, "f", 2)
    expect(page.locator(".call.error .output")).to_contain_text("No rule to make it")


def test_an_answer_can_be_seen_as_written_and_an_edit_as_a_diff(page, show):
    edit = call("1", "Edit", "# A **bold** plan", old_string="a = 1\nb = 2\nc", new_string="a = 1\nb = 2 \t\nc")
    show(edit, step=1)
    press(page, "w", 1)
    expect(page.locator(".written")).to_have_text("# A **bold** plan")
    expect(page.locator(".answer")).to_be_hidden()
    press(page, "j", 2)
    assert page.locator(".diff > span").all_text_contents() == ["  a = 1\n", "- b = 2\n", "+ b = 2 \t\n", "  c\n"]
    expect(page.locator(".diff mark > :is(.space, .tab)")).to_have_count(2)


def test_following_starts_on_a_short_session_and_goes_on_inside_a_subagent(page, show, served_log):
    show(prompt("Go."))
    expect(page.locator(".totals")).to_contain_text("working")
    served_log.append(show.id, *turns(20), call("h", "Agent", "Handing over.", prompt="Help."))
    expect(page.get_by_text("Handing over.")).to_be_in_viewport()
    helper = f"{show.id} helper"
    served_log.append(helper, SessionDetails(parent_session_id=show.id), prompt("Help."), answer("Pick me."))
    page.locator(".subagent > summary").click()
    page.get_by_text("Pick me.").select_text()
    for number in range(2):
        served_log.append(helper, *turns(15), answer(f"Latest {number}."))
        expect(page.get_by_text(f"Latest {number}.")).to_be_in_viewport()
    assert page.evaluate("String(getSelection())").strip() == "Pick me."


def test_an_agent_that_stopped_long_ago_is_interrupted(viewer, served_log):
    served_log.append("long ago", call("1"), occurred_at=at(0))
    assert ">interrupted<" in viewer.get("/session", id="long ago").text


def test_a_redaction_leaves_the_title_and_closed_subagents_and_marks_the_parent(page, show, served_log):
    served_log.append(f"{show.id} helper", SessionDetails(parent_session_id=show.id), prompt("Hi"), answer("marlin"))
    show(prompt("Use tuna."), *turns(60))
    page.locator(".subagent > summary").click()
    expect(page.locator(".subagent .answer")).to_have_text("marlin")
    page.locator(".subagent > summary").click()
    with page.expect_navigation():
        assert redact(served_log, text=["marlin", "tuna"]).ok
    expect(page).to_have_title("Use [REDACTED]. · eventlog")
    expect(page.locator(".is-subagent > .body > .tags .redacted")).to_have_count(1)
    assert not re.search("marlin|tuna", page.content())


def test_a_restarted_viewer_says_what_to_do(page, log):
    log.append("s1", prompt("Hello"))
    with serving(log.path) as first:
        page.goto(first.url("/session", id="s1"))
    with serving(log.path, port=first.port) as second:
        expect(page.locator("#restarted")).to_be_visible()
        page.context.new_page().goto(second.url("/"))
        expect(page.locator("#live")).to_have_text("live")


def test_the_outline_has_each_turn_with_its_cost_and_files(page, viewer):
    page.goto(viewer.url("/session", id="fix-rounding"))
    page.locator("#outline > summary").click()
    expect(page.locator("#outline tbody tr")).to_contain_text([re.compile(r"a cent off.*cart\.py.*\$0\.05", re.DOTALL)])
    page.locator("#outline [data-go]").click()
    expect(page.locator(".current .prompt")).to_be_visible()
    disposition = viewer.get("/parts/download", id="fix-rounding").getheader("Content-Disposition")
    assert 'filename="fix-rounding-fix-the-cart-s-rounding.html"' in disposition


def test_a_subagent_opens_after_the_history_that_it_copied(page, show):
    copies = [attrs.evolve(each, inherited=True) for each in turns(40)]
    show(SessionDetails(parent_session_id="elsewhere"), *copies, prompt("My own task."))
    expect(page.locator(".current")).to_have_text(re.compile("My own task."))
    expect(page.locator(".current")).to_be_in_viewport()
