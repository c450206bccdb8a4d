"""How long a session of 10,000 messages takes to open in Chromium: python -m tests.viewer.open_time"""

import statistics
import tempfile
from contextlib import closing
from pathlib import Path

from eventlog import EventLog
from tests.viewer.support import chromium, serving, turns

RUNS = 5
TURNS = 2500
GLANCE_MS = 1000  # At the overview, so that the new tab's own start is not part of the time.
OUTPUT = "src/shop/cart.py:41: a line of a tool's output, as long as most are\n" * 30

# Resolves in the frame after the one that first draws the step.
DRAWN = """selector => new Promise(function look(resolve) {
    const isThere = document.querySelector(selector);
    requestAnimationFrame(() => isThere ? requestAnimationFrame(() => resolve(performance.now())) : look(resolve));
})"""


def main():
    with tempfile.TemporaryDirectory() as folder, chromium() as browser:
        path = Path(folder, "agent.db")
        with EventLog(path) as log:
            log.append("long", *turns(TURNS, OUTPUT))
        for name, place in (("at its start", {}), ("at its last event", {"event": 4 * TURNS})):
            times = []
            for _ in range(RUNS):
                with serving(path) as viewer, closing(browser.new_page()) as page:
                    page.goto(viewer.address)
                    page.wait_for_timeout(GLANCE_MS)
                    page.goto(viewer.url("/session", id="long", **place), wait_until="commit")
                    times.append(page.evaluate(DRAWN, ".step.current" if place else "#keys"))
            print(f"{name}: median {statistics.median(times):.0f} ms, from {min(times):.0f} to {max(times):.0f}")


if __name__ == "__main__":
    main()
