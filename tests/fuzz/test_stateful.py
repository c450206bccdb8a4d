"""Whatever is done to two logs, in whatever order, they keep four promises.

Nothing that was acknowledged is missing, nothing that was erased is readable, the reports don't depend on the order or
the door by which things came, and a reparse equals a fresh import. `stateful/ledger.py` is the oracle, and
`stateful/world.py` has the steps. With `--long` each theme has HISTORIES histories, 200 unless the environment says
otherwise.
"""

import os

import pytest

from tests.fuzz.stateful.histories import THEMES, describe, make_up, run, shorten
from tests.fuzz.stateful.known import KNOWN

STEPS_IN_A_HISTORY = 20
SHORT_HISTORIES = 1
SHORT_STEPS_MAX = 5  # A known history with more runs only with `--long`.


@pytest.mark.parametrize(
    "name",
    [pytest.param(name, marks=[pytest.mark.long] * (len(steps) > SHORT_STEPS_MAX)) for name, steps in KNOWN.items()],
)
def test_a_known_history_keeps_the_promises(name):
    if failure := run(KNOWN[name]):
        pytest.fail(describe(*failure), pytrace=False)


@pytest.mark.parametrize("theme", THEMES)
def test_any_history_keeps_the_promises(theme, is_long):
    first = [*THEMES].index(theme) * SHORT_HISTORIES  # So that each theme has other files.
    for seed in range(int(os.environ.get("HISTORIES", 200))) if is_long else range(first, first + SHORT_HISTORIES):
        if failure := run(make_up(theme, seed, STEPS_IN_A_HISTORY, with_proxy=is_long)):
            pytest.fail(describe(*shorten(*failure)), pytrace=False)
