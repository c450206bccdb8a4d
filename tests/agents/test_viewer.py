"""The viewer follows the real Claude Code as it works, by way of `eventlog watch`."""

import time

from playwright.sync_api import expect

from tests.agents.mock_model import totals
from tests.agents.setups import claude_code
from tests.viewer.support import chromium, serving

SESSION = "33333333-2222-4333-8444-555555555555"
TAX = "def tax(amount):\n    return amount * 0.25\n"

expect.set_options(timeout=60_000)


def test_an_open_page_follows_the_agent_to_the_file_that_it_wrote(machine_with):
    machine = claude_code(machine_with)
    path = machine.project / "tax.py"
    machine.rules = {"TAX": {"tool": "Write", "input": {"file_path": str(path), "content": TAX}}}
    allowed = ("--allowedTools", "Bash(echo *)", "Write")
    with machine.watched() as db, serving(db, env=machine.environment) as viewer, chromium() as browser:
        machine.run("claude", "-p", "Print a line", "--session-id", SESSION, *allowed)
        page = browser.new_page()
        deadline = time.monotonic() + 60
        while not page.goto(viewer.url("/session", id=SESSION)).ok and time.monotonic() < deadline:
            time.sleep(0.2)
        expect(page.locator(".is-call b")).to_have_text(["Bash"])
        page.locator("#outline > summary").click()

        machine.run("claude", "-p", "Add the TAX", "--resume", SESSION, *allowed)
        expect(page.locator(".is-call b")).to_have_text(["Bash", "Write"])
        billed = sum(count for name, count in totals(machine.ledger).items() if name != "responses")
        expect(page.locator(".totals > [title]")).to_have_attribute("title", f"{billed:,} tokens")

        page.locator("#outline").get_by_role("link", name="tax.py").click()
        expect(page.locator(".author a")).to_have_text(["Add the TAX"])
        with page.expect_download() as saving:
            page.get_by_role("link", name="Save").click()
        assert saving.value.path().read_bytes() == path.read_bytes()
