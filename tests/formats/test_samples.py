"""The reference figures of the shared samples."""

import random

import pytest

from eventlog import EventLog, import_transcripts
from tests.formats.builders import figures
from tests.support import rows

FIGURES = {
    "codex": (657, 2_989_702, 228_364, 0, 74_362_624),
    "gemini": (39, 270_681, 9_470, 0, 265_430),
    "atif": (11, 6_942, 850, 0, 0),
}


@pytest.mark.parametrize("agent", FIGURES)
def test_the_figures_hold_to_the_token_in_any_order(samples, tmp_path, request, agent):
    paths = sorted((samples / agent).rglob("*.json*"))
    shuffles = range(5 if request.config.getoption("--long") else 0)
    orders = [paths, paths[::-1], *(random.Random(seed).sample(paths, len(paths)) for seed in shuffles)]
    results = []
    for number, order in enumerate(orders):
        with EventLog(tmp_path / f"{number}.db") as log:
            summary = import_transcripts(log, *order)
            assert (summary.files, summary.notices, figures(log)) == (len(paths), [], FIGURES[agent])
            assert import_transcripts(log, samples / agent).events == 0
            calls = "SELECT session_id, status, inherited, count(*) FROM tool_calls GROUP BY 1, 2, 3"
            results.append([rows(log, sql) for sql in ("SELECT * FROM token_totals", "SELECT * FROM sessions", calls)])
    assert results == [results[0]] * len(orders)
