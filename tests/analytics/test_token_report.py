import json
from datetime import datetime
from zoneinfo import ZoneInfo

import pytest

from eventlog import SessionDetails
from projections import Filters
from projections.token_report import GROUPINGS, grand_total, token_report
from tests.analytics.test_costs import SONNET, answer


def report(log, by, column="input_tokens", **filters):
    log.catch_up("costs")
    with log.store.snapshot() as db:
        return {row[GROUPINGS[by][0]]: row[column] for row in token_report(db, Filters(**filters), [by])}


@pytest.fixture
def family(log):
    for session, parent, tokens in (
        ("main", None, 1),
        ("child", "main", 10),
        ("grandchild", "child", 100),
        ("stray", "absent", 1000),
    ):
        log.append(session, SessionDetails(agent="ours" if parent else "theirs", parent_session_id=parent))
        log.append(session, answer(SONNET, tokens * 1000))
    return log


def test_weeks_begin_on_monday_and_months_on_the_first_in_the_chosen_zone(log):
    for tokens, moment in ((1, "2026-05-31T18:14:59.999Z"), (10, "2026-05-31T18:15Z"), (100, "2026-06-08T00:00Z")):
        log.append("s", answer(SONNET, tokens), occurred_at=datetime.fromisoformat(moment))
    utc, kathmandu = ZoneInfo("UTC"), ZoneInfo("Asia/Kathmandu")
    assert report(log, "week", tz=utc) == {"2026-05-25": 11, "2026-06-08": 100}
    assert report(log, "week", tz=kathmandu) == {"2026-05-25": 1, "2026-06-01": 10, "2026-06-08": 100}
    assert report(log, "month", tz=utc) == {"2026-05": 11, "2026-06": 100}
    assert report(log, "month", tz=kathmandu) == {"2026-05": 1, "2026-06": 110}


def test_a_time_at_the_start_of_the_calendar_still_counts(log):
    log.append("s", answer(SONNET, 1), occurred_at=datetime.fromisoformat("0001-01-01T00:00Z"))
    assert list(report(log, "week", tz=ZoneInfo("America/Lima")).values()) == [1]


def test_tokens_are_grouped_by_agent(family):
    assert report(family, "agent") == {"ours": 1_110_000, "theirs": 1000}


def test_subagents_roll_up_to_the_furthest_ancestor_in_the_log(family):
    assert len(report(family, "session")) == 4
    assert report(family, "session", subagents=True) == {"main": 111_000, "stray": 1_000_000}
    assert report(family, "session", subagents=True, session="child") == {"child": 110_000}


def test_sessions_that_name_each_other_as_parents_are_counted_once(log):
    for session, parent in ("ab", "ba", "cb"):
        log.append(session, SessionDetails(parent_session_id=parent), answer(SONNET, 1))
    assert report(log, "session", subagents=True) == {"a": 3}


def test_the_cache_hit_rate_is_the_share_of_all_input_that_was_read(log):
    log.append("warm", answer(SONNET, 5, 999, 20, 75))
    log.append("silent", answer(SONNET, 0, 1))
    assert report(log, "session", "cache_hit_rate") == {"warm": 0.75, "silent": None}


@pytest.mark.parametrize("by", GROUPINGS)
def test_the_groups_add_up_to_the_whole(family, by):
    family.append("main", answer("unheard-of", 1, 2, 3, 4))
    whole = family.token_totals()
    with family.store.snapshot() as db:
        assert grand_total(token_report(db, Filters(), [by])) == whole
    assert whole.unpriced_tokens == 10


def test_an_empty_log_costs_nothing(log):
    assert (log.token_totals().cost_microdollars, log.token_totals().cache_hit_rate) == (0, None)


def test_the_table_nests_subagents_and_shows_what_the_family_cost(family, cli):
    lines = cli("tokens", "--by", "session").stdout.splitlines()
    assert [line[:12].rstrip() for line in lines] == ["session", "main", "  child", "  grandchild", "stray", "total"]
    assert lines[1].split()[-3:-1] == ["$0.0030", "$0.3330"]


def test_a_session_takes_in_its_subagents(family, cli):
    assert len(json.loads(cli("tokens", "--session", "main", "--by", "session", "--json").stdout)) == 3
    (row,) = json.loads(cli("tokens", "--session", "main", "--json").stdout)
    assert row["cost_microdollars"] == 333_000


def test_the_table_says_what_it_left_unpriced(log, cli):
    log.append("s", answer(SONNET, 4_000_000), answer("unheard-of", 1200, 34), answer("gpt-4o", 1))
    done = cli("tokens", "--by", "model")
    assert [line.split()[-1] for line in done.stdout.splitlines()] == ["cost", "$24.00", "<$0.01", "-", "$24.00+"]
    assert "1,234 unpriced tokens (unheard-of)" in done.stderr
