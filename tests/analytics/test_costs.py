import json
import random
import subprocess
import sys
from datetime import UTC, datetime, timedelta

import pytest
from genai_prices import Usage, calc_price
from genai_prices.data import providers

from eventlog import ConversationMessage, EventLog, SessionDetails, TextBlock, TokenUsage, import_transcripts
from eventlog.apis.registry import APIS
from eventlog.errors import BadInput
from eventlog.model.payloads import ModelTotal, ReportedTotals, UsageReport
from eventlog.reports.price_file import read_price_file, record_prices
from projections import costs, projection
from tests.support import claude_answer, projected, rows, write

SONNET = "claude-sonnet-4-5"
APRIL = datetime(2026, 4, 2, 9, tzinfo=UTC)


def answer(model, *counters, one_hour=None, **fields):
    usage = TokenUsage(*counters, cache_creation_1h_input_tokens=one_hour)
    return ConversationMessage("assistant", (TextBlock("ok"),), usage, model=model, **fields)


def priced(log):
    log.catch_up("costs")
    return [cost for (cost,) in rows(log, "SELECT cost_microdollars FROM costs ORDER BY position")]


def set_prices(log, prices):
    return record_prices(log, read_price_file(json.dumps(prices).encode()))


def test_each_kind_of_token_has_its_own_rate(log):
    log.append("s", answer(SONNET, 100, 100, 300, 600), answer(SONNET, 100, 100, 300, 600, one_hour=200))
    assert priced(log) == [3105, 3555]


def test_a_write_kept_for_an_hour_costs_twice_the_input_rate(log):
    set_prices(log, {"m": {"input": 10, "output": 50, "cache_write": 12.5}})
    log.append("s", answer("m", 0, 0, 37_175, one_hour=37_175), answer("m", 0, 0, 37_175))
    assert priced(log) == [743_500, 464_688]


def test_each_request_is_priced_by_its_own_size(log):
    log.append("s", answer(SONNET, 200_000), answer(SONNET, 200_001), answer(SONNET, 1, 0, 0, 200_000))
    assert priced(log) == [600_000, 1_200_006, 120_006]


def test_a_response_is_priced_at_its_own_date(log):
    change = datetime(2026, 3, 13, tzinfo=UTC)  # When long prompts stopped costing this model more.
    for moment in (change - timedelta(milliseconds=1), change):
        log.append("s", answer("claude-opus-4-6", 300_000), occurred_at=moment)
    assert priced(log) == [3_000_000, 1_500_000]


def test_every_model_costs_what_genai_prices_says(log, is_long):
    chance, messages, expected = random.Random(1), [], {}
    for provider in providers:
        for info in provider.models[:: 1 if is_long else 5]:
            name = f"{provider.id}/{info.id}"
            for _ in range((6 if isinstance(info.prices, list) else 1) * (2 if is_long else 1)):
                moment = APRIL + timedelta(minutes=chance.randrange(-600_000, 400_000))
                fresh, output, written, read = (chance.randrange(chance.choice((900, 150_000))) for _ in range(4))
                hour = chance.randrange(written + 1) if provider.id == "anthropic" else 0
                usage = Usage(
                    input_tokens=fresh + written + read, output_tokens=output,
                    cache_write_tokens=written, cache_read_tokens=read, cache_write_1h_tokens=hour,
                )  # fmt: skip
                try:
                    price = calc_price(usage, name, provider_id="litellm", genai_request_timestamp=moment)
                except LookupError:
                    continue
                rates = price.model_price
                is_complete = None not in (rates.input_mtok, rates.output_mtok) and "anthropic." not in name
                if is_complete and (not hour or rates.cache_write_1h_mtok):
                    key = str(len(messages))
                    messages.append(
                        (answer(name, fresh, output, written, read, one_hour=hour, response_key=key), moment)
                    )
                    expected[f"key {key}"] = float(price.total_price) * 1e6
    with EventLog(log.path, synchronous="NORMAL") as fast:
        for message, moment in messages:
            fast.append("s", message, occurred_at=moment)
    log.catch_up("costs")
    assert len(expected) > (1500 if is_long else 250)
    assert rows(log, "SELECT count(*) FROM costs") == [(len(expected),)]
    assert dict(rows(log, "SELECT response_key, cost_microdollars FROM costs")) == pytest.approx(expected, abs=0.7)


@pytest.mark.parametrize(
    ("model", "priced_as"),
    [
        ("claude-sonnet-4-5-20250929", SONNET),
        ("anthropic/claude-sonnet-4-5", SONNET),
        ("us.anthropic.claude-sonnet-4-5-20250929-v1:0", "regional.anthropic.claude-sonnet-4-5-20250929-v1:0"),
        ("models/gemini-2.5-pro", "gemini-2.5-pro"),
        ("codex-mini-latest", "codex-mini"),
        ("chatgpt-4o-latest", "chatgpt-4o-latest"),
        ("ft:gpt-4o-mini-2024-07-18:shop:tone:9x", "ft:gpt-4o-mini"),
    ],
)
def test_a_model_is_known_under_its_usual_names(log, model, priced_as):
    log.append("s", answer(model, 1000))
    assert priced(log)[0] > 0
    assert rows(log, "SELECT priced_as FROM costs") == [(priced_as,)]


@pytest.mark.parametrize("model", ["deepseek-r1:7b", "deepseek-r1:latest", "deepseek-r1-distill-qwen-32b"])
def test_a_local_model_does_not_cost_what_the_hosted_one_does(log, model):
    log.append("s", answer(model, 1000), answer("deepseek-r1", 1000))
    assert [cost is None for cost in priced(log)] == [True, False]


def with_usage(model, *counters, **details):
    return ConversationMessage("assistant", (TextBlock("ok"),), TokenUsage(*counters, **details), model=model)


@pytest.mark.parametrize(
    ("model", "context"),
    [
        ("claude-opus-4-8", {"speed": "fast"}),
        ("gpt-5.4", {"service_tier": "priority"}),
        ("gpt-5.4", {"service_tier": "flex"}),
        (SONNET, {"processing": "batch"}),
    ],
)
def test_a_tier_has_its_own_price(log, model, context):
    (tier,), moment = context.values(), datetime(2026, 12, 1, tzinfo=UTC)
    log.append("s", with_usage(model, 9000, 700, tier=tier), with_usage(model, 9000, 700), occurred_at=moment)
    usage = Usage(input_tokens=9000, output_tokens=700)
    in_tier, standard = priced(log)
    expected = calc_price(usage, model, genai_request_timestamp=moment, price_context=context).total_price
    assert in_tier == round(expected * 10**6) != standard
    assert rows(log, "SELECT priced_as FROM costs ORDER BY position") == [(f"{model} ({tier})",), (model,)]


def test_a_call_from_before_its_tier_was_listed_has_the_first_price_of_the_tier(log):
    moment = datetime(2026, 3, 10, tzinfo=UTC)
    usage, context = Usage(input_tokens=100_000, output_tokens=10_000), {"service_tier": "priority"}
    listed = calc_price(usage, "gpt-5.4", genai_request_timestamp=moment, price_context=context)
    assert round(listed.total_price * 10**6) == 400_000  # For that day, genai-prices has only the standard price.
    log.append("s", with_usage("gpt-5.4", 100_000, 10_000, tier="priority"), occurred_at=moment)
    assert priced(log) == [800_000]


def test_a_tier_that_only_one_report_of_a_call_names_still_counts(log):
    log.append("s", UsageReport(usage=TokenUsage(100_000, 10_000, tier="fast"), response_id="r"))
    log.append("s", answer("claude-opus-4-8", 100_000, 10_000, response_id="r"))
    assert priced(log) == [1_500_000]


def test_audio_has_its_own_price(log):
    details = {"audio_input_tokens": 600, "audio_output_tokens": 300, "audio_cache_read_tokens": 50}
    log.append("s", with_usage("gpt-realtime", 1000, 400, 0, 200, **details))
    usage = Usage(
        input_tokens=1200, output_tokens=400, cache_read_tokens=200,
        input_audio_tokens=650, output_audio_tokens=300, cache_audio_read_tokens=50,
    )  # fmt: skip
    assert priced(log) == [round(calc_price(usage, "gpt-realtime").total_price * 10**6)]


def test_a_reported_cost_is_used_only_where_no_price_is_known(log):
    log.append("s", *(with_usage(model, 1000, reported_microdollars=77) for model in ("unheard-of", SONNET)))
    assert priced(log) == [77, 3000]
    assert [source == "reported" for (source,) in rows(log, "SELECT price_source FROM costs")] == [True, False]


def test_a_cost_reported_for_a_session_is_shared_among_its_calls_and_its_subagents(log):
    log.append("s", answer("unheard-of", 1000, 100), answer("also-unknown", 5))
    log.append("helper", SessionDetails(parent_session_id="s"), answer("unheard-of", 0, 100))
    for counters, cost in (((1000, 100), 1), ((1000, 200), 8000)):
        log.append("s", ReportedTotals([ModelTotal("unheard-of", TokenUsage(*counters, reported_microdollars=cost))]))
    assert priced(log) == [6000, None, 2000]
    assert log.token_totals().total_tokens == 1205


def test_an_unknown_model_or_usage_is_unknown_and_not_free(log):
    unknown_usage = ConversationMessage("assistant", (), model=SONNET)
    log.append("s", answer("unheard-of", 5, 6), answer(None, 7), answer("<synthetic>"), unknown_usage)
    assert priced(log) == [None] * 4
    assert (log.token_totals().cost_microdollars, log.token_totals().unpriced_tokens) == (None, 18)


def test_a_response_that_grows_is_priced_once_at_its_final_usage(log):
    log.append("s", answer(SONNET, 1000, 1, response_id="r"))
    assert priced(log) == [3015]
    log.append("s", UsageReport(usage=TokenUsage(1000, 100), response_id="r"))
    log.append("copy", answer(SONNET, 1000, 1, response_id="r"))
    assert priced(log) == [4500]


def test_the_largest_counters_do_not_overflow(log):
    log.append("s", answer(SONNET, 10**12, 10**12))
    assert priced(log) == [pytest.approx(28.5 * 10**12)]
    assert rows(log, "SELECT typeof(cost_microdollars) FROM costs") == [("integer",)]


def test_a_price_file_reprices_old_and_new_responses_until_it_is_replaced(log):
    log.append("s", answer(SONNET, 1000), answer("ours", 1000))
    assert priced(log) == [3000, None]
    set_prices(log, {SONNET: {"input": 1, "output": 1}, "ours": {"input": 0, "output": 0}})
    log.append("s", answer(SONNET, 0, 0, 10, 100))
    assert priced(log) == [1000, 0, 110]
    set_prices(log, {"ours": {"input": 0.5, "output": 0}})
    assert priced(log) == [3000, 500, 68]
    assert [session.session_id for session in log.sessions()] == ["s"]


def test_the_same_prices_again_add_no_event(log):
    prices = {"m": {"input": 1, "output": 2}}
    assert [set_prices(log, each) for each in ({}, prices, prices, {}, {})] == [False, True, False, True, False]
    assert log.position == 2


def test_an_exact_name_beats_a_pattern_and_a_long_pattern_a_short_one(log):
    names = ("*", "m-*", "m-1", "m-[1m]", "m?", "")
    set_prices(log, {name: {"input": rate, "output": 0} for rate, name in enumerate(names, 1)})
    log.append("s", *(answer(model, 1) for model in ("other", "m-2", "m-1", "m-[1m]", "mx", None)))
    assert priced(log) == [1, 2, 3, 4, 1, 6]


def test_dated_prices_follow_the_published_one(log, tmp_path):
    dated = [{"since": "2026-04-04", "input": 1, "output": 0}, {"since": "2026-04-03", "input": 2, "output": 0}]
    set_prices(log, {SONNET: dated, "ours": dated})
    for days in range(3):
        log.append("s", answer(SONNET, 1), answer("ours", 1), occurred_at=APRIL + timedelta(days))
    import_transcripts(log, write(tmp_path / "untimed.jsonl", answer(SONNET, 1).to_dict()))
    assert priced(log) == [3, None, 2, 2, 1, 1, 1]


def test_folding_event_by_event_gives_the_rows_of_a_rebuild(log):
    for step in (SONNET, {"m*": {"input": 1, "output": 2}}, "m1", "gpt-4o", {SONNET: {"input": 1, "output": 2}}, "m2"):
        set_prices(log, step) if isinstance(step, dict) else log.append("s", answer(step, 10, 10))
        log.catch_up("costs")
    live = projected(log, ("prices", "price_lists", "costs"))
    log.rebuild()
    assert projected(log, ("prices", "price_lists", "costs")) == live


def test_another_release_of_genai_prices_reprices(log, cli, tmp_path, monkeypatch):
    for release in ("0.4.0", "0.4.1"):
        write(tmp_path / release / "genai_prices" / "__init__.py")
        (tmp_path / release / f"genai_prices-{release}.dist-info").mkdir()
    program = [sys.executable, "-c", "from projections.costs import COSTS; print(COSTS.version)"]
    versions = {subprocess.check_output(program, cwd=tmp_path / release) for release in ("0.4.0", "0.4.1")}
    assert len(versions) == 2

    log.append("s", answer(SONNET, 1000))
    older = costs.COSTS._replace(version=costs.COSTS.version + 1)
    with log.store.transaction() as db:
        projection.catch_up(db, [older], log.position)
        db.execute("UPDATE prices SET input = 1")
    assert json.loads(cli("tokens", "--json").stdout)[0]["cost_microdollars"] == 3000


def test_a_report_on_known_models_loads_nothing_heavy(log):
    log.append("s", answer(SONNET, 1000))
    log.catch_up()
    log.append("s", answer(SONNET, 1000))
    program = [sys.executable, "-X", "importtime", "-m", "eventlog", "--db", log.path, "tokens", "--by", "day"]
    done = subprocess.run(program, capture_output=True, text=True, check=True)
    assert "$0.0060" in done.stdout
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "click" in loaded
    assert not loaded & {"genai_prices", "cattrs", "sqlite_utils"}


def test_the_command_sets_shows_and_clears_prices(cli, tmp_path):
    cli("import", write(tmp_path / "s1.jsonl", claude_answer("a", "Hi", model="ours")))
    file = write(tmp_path / "prices.json", b'\xef\xbb\xbf{\r\n"ours": {"input": 0.125, "output": 2}\r\n}\r\n')
    assert cli("prices", file).stdout.splitlines()[1].split()[:3] == ["ours", "$0.125", "$2.00"]
    assert "already" in cli("prices", file).stderr
    assert json.loads(cli("tokens", "--json").stdout)[0]["cost_microdollars"] == 11
    (price,) = json.loads(cli("prices", "--clear", "--json").stdout)
    assert (price["model"], price["input"], price["source"]) == ("ours", None, None)
    cli("prices", file, "--clear", code=2)


def test_a_bad_price_file_gets_one_line_and_makes_no_log(cli, db_path, tmp_path):
    done = cli("prices", write(tmp_path / "prices.json", b"{"), code=1)
    assert done.stderr.count("\n") == 1
    assert "prices.json: not valid JSON" in done.stderr
    assert not db_path.exists()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[]", "an object of models"),
        ('{"m": 3}', "needs `input` and `output`"),
        ('{"m": {"input": 3}}', "needs `input` and `output`"),
        ('{"m": {"input": 3, "output": 1, "cached": 1}}', "unknown key 'cached'"),
        *(
            (f'{{"m": {{"input": {rate}, "output": 1}}}}', "input must be")
            for rate in ("-1", '"3"', "true", "NaN", "1e7")
        ),
        ('{"m": {"input": 3, "output": 1, "since": "April"}}', "since must be a day"),
        ('{"m": [{"input": 3, "output": 1}, {"input": 2, "output": 1}]}', "`since` of its own"),
    ],
)
def test_a_mistake_in_a_price_file_is_named(text, cause):
    with pytest.raises(ValueError, match=cause):
        read_price_file(text.encode())


@pytest.mark.long
def test_the_claude_code_samples_cost_what_ccusage_says(log, samples):
    import_transcripts(log, samples / "claude-code")
    totals = log.token_totals()
    assert (round(totals.cost_microdollars / 1e6, 2), totals.unpriced_tokens) == (95.09, 0)


def test_a_name_that_prices_nothing_is_pointed_out(log, cli, tmp_path):
    log.append("s", answer("ours", 10, 10))
    prices = {name: {"input": 1, "output": 1} for name in ("our*", "uors")}
    done = cli("prices", write(tmp_path / "prices.json", json.dumps(prices).encode()))
    assert done.stderr.splitlines()[-1] == "No model in the log takes its price from 'uors' so far."
    assert cli("prices", "--clear").stderr == "Repriced the log, with the published prices.\n"


def test_a_model_with_an_empty_list_of_prices_is_refused():
    with pytest.raises(BadInput, match="needs `input` and `output`"):
        read_price_file(b'{"m": []}')


def test_a_later_version_does_not_take_the_price_of_one_that_its_name_begins_with(log):
    for model in ("claude-opus-4-1-20250805", "claude-opus-4-19"):
        log.append(model, answer(model, 10, 10))
    assert log.token_totals(session="claude-opus-4-1-20250805").cost_microdollars == 900
    assert log.token_totals(session="claude-opus-4-19").cost_microdollars is None


def test_images_and_searches_have_their_own_prices(log):
    log.append("s", with_usage("gemini-2.5-flash-image", 10, 1300, image_output_tokens=1290))
    log.append("s", with_usage(SONNET, 10, web_searches=3))
    prices = [
        calc_price(Usage(input_tokens=10, output_tokens=1300, output_image_tokens=1290), "gemini-2.5-flash-image"),
        calc_price(Usage(input_tokens=10, web_searches=3), SONNET),
    ]
    assert priced(log) == [round(price.total_price * 10**6) for price in prices] == [38_728, 30_030]


@pytest.mark.parametrize(
    ("model", "microdollars"),
    [
        ("anthropic/claude-opus-4.6-fast", 30_000),
        ("claude-opus-4.8-fast", 10_000),
        ("gpt-5-fast", 2500),
        ("x-ai/grok-4-fast", 200),
        ("openai/gpt-oss-120b:free", 0),
        ("unheard-of-fast", None),
    ],
)
def test_a_name_can_say_that_a_call_was_fast_or_free(log, model, microdollars):
    log.append("s", answer(model, 1000))
    assert priced(log) == [microdollars]


def test_what_a_provider_billed_wins_over_all_but_a_price_file(log):
    log.append("s", with_usage(SONNET, 1000, billed_microdollars=77), with_usage(SONNET, 1000, billed_microdollars=0))
    assert priced(log) == [77, 0]
    assert rows(log, "SELECT DISTINCT price_source FROM costs") == [("billed",)]
    set_prices(log, {SONNET: {"input": 1, "output": 1}})
    assert priced(log) == [1000, 1000]


def test_the_apis_give_what_is_priced_apart(log):
    written = {"cache_write_tokens": 1000, "cache_write_tokens_details": {"ttl_12h_tokens": 1000, "ttl_30m_tokens": 0}}
    searches = [{"type": "web_search_call", "action": {"type": action}} for action in ("search", "open_page")]
    grounded = {"content": {"parts": []}, "groundingMetadata": {"webSearchQueries": ["a", "b"]}}
    drawn = {"candidatesTokenCount": 100, "candidatesTokensDetails": [{"modality": "IMAGE", "tokenCount": 100}]}
    bodies = {
        "openai-responses": {
            "model": "gpt-6.2-sol", "output": searches, "usage": {"input_tokens": 1000, "input_tokens_details": written}
        },
        "gemini": {"modelVersion": "gemini-3-pro-image-preview", "candidates": [grounded], "usageMetadata": drawn},
        "anthropic": {
            "model": SONNET, "role": "assistant", "content": [],
            "usage": {"input_tokens": 0, "server_tool_use": {"web_search_requests": 2}},
        },
    }  # fmt: skip
    log.append("s", *(APIS[name].read_response(body) for name, body in bodies.items()))
    assert priced(log) == [4000 + 10_000, 12_000 + 28_000, 20_000]


def test_a_tier_with_no_known_price_is_not_priced_as_the_standard_one(log, cli):
    log.append("s", *(with_usage(SONNET, 1000, 0, tier=tier) for tier in (None, "unheard-of")))
    assert priced(log) == [3000, None]
    assert f"1,000 unpriced tokens ({SONNET} in the tier unheard-of)" in cli("tokens").stderr
