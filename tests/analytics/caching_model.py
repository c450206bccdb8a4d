"""A mock model that bills a prompt cache as providers do, and an agent that works against it through a real SDK.

Nothing here knows how eventlog finds waste. The true saving is the difference between the ledgers of two runs.
"""

import json
import re
from datetime import UTC, datetime, timedelta

import anthropic
import openai

from eventlog import record
from tests.agents.mock_model import MockModel

SONNET, HAIKU, GPT = "claude-sonnet-4-5", "claude-haiku-4-5", "gpt-5"
# Dollars for a million tokens: input, output, cache write, cache write for an hour, cache read.
RATES = {SONNET: (3, 15, 3.75, 6, 0.3), HAIKU: (1, 5, 1.25, 2, 0.1), GPT: (1.25, 10, 0, 0, 0.125)}
START = datetime(2026, 4, 2, 9, tzinfo=UTC)
TOOLS = ("Bash", "Read", "Edit")


def text_of(tokens, word="line"):
    return " ".join(f"{word}{'s' * (number % 3)}" for number in range(tokens))


def count_tokens(value):
    return len(re.findall(r"\w+", json.dumps(value)))


class CachingModel(MockModel):
    """It reads the longest start of a request that it has cached and that is still alive, and keeps all of it."""

    def __init__(self):
        super().__init__()
        self.time, self.next_answer, self.expiries = START, {}, {}

    def rule_for(self, api, request):
        return self.next_answer

    def bill(self, api, path, request, headers):
        line = super().bill(api, path, request, headers)
        is_long = request.get("cache_control", {}).get("ttl") == "1h"
        parts = [request["tools"], request.get("system", ""), *request["messages"]]
        starts = [json.dumps([request["model"], parts[:end]]) for end in range(1, len(parts) + 1)]
        alive = sum(self.expiries.get(start, START) > self.time for start in starts)
        self.expiries |= dict.fromkeys(starts, self.time + timedelta(minutes=60 if is_long else 5))
        read, rest = count_tokens(parts[:alive]), count_tokens(parts[alive:])
        written = rest if "cache_control" in request else 0
        counters = {
            "input_tokens": rest - written,
            "output_tokens": count_tokens(self.next_answer),
            "cache_creation_input_tokens": written,
            "cache_read_input_tokens": read,
        }
        for_an_hour = written * is_long
        if written:
            lives = {"ephemeral_1h_input_tokens": for_an_hour, "ephemeral_5m_input_tokens": written - for_an_hour}
            self.next_answer["usage"] = {"cache_creation": lives}
        tokens = (rest - written, counters["output_tokens"], written - for_an_hour, for_an_hour, read)
        cost = sum(count * rate for count, rate in zip(tokens, RATES.get(request["model"], ()), strict=False))
        self.ledger[-1] |= counters | {"microdollars": cost}
        return line | counters


class Agent:
    """Each step is one model call, ten seconds after the last. The test says what the model and the tools answer."""

    def __init__(self, server, log, session, model=SONNET, ttl="5m"):
        self.server, self.model, self.ttl, self.messages = server, model, ttl, []
        self.system = f"{session} {text_of(3000, 'rule')}"  # So no two runs share a cache, but for the tools.
        self._first_line = len(server.ledger)
        self._client = record(self.connect(), log, session)
        server.expiries.clear()

    @property
    def microdollars(self):
        return sum(line["microdollars"] for line in self.server.ledger[self._first_line :])

    def connect(self):
        return anthropic.Anthropic(base_url=self.server.url, api_key="made-up")

    def pause(self, minutes):
        self.server.time += timedelta(minutes=minutes)

    def prompt(self, text):
        self.messages.append({"role": "user", "content": text})

    def answer(self):
        self._call({"text": "That is done."})

    def tool(self, name, arguments, output, is_error=False):
        self.messages.append(self._result(self._call({"tool": name, "input": arguments}), output, is_error))

    def _call(self, answer):
        self.server.time += timedelta(seconds=10)
        self.server.next_answer = answer
        return self._send()

    def _send(self):
        reply = self._client.messages.create(
            model=self.model,
            max_tokens=100,
            system=self.system,
            tools=[{"name": name, "input_schema": {"type": "object"}} for name in TOOLS],
            messages=self.messages,
            extra_body={"cache_control": {"type": "ephemeral", "ttl": self.ttl}},
        )
        self.messages.append({"role": "assistant", "content": [block.to_dict() for block in reply.content]})
        return getattr(reply.content[0], "id", None)

    def _result(self, call_id, output, is_error):
        block = {"type": "tool_result", "tool_use_id": call_id, "content": output, "is_error": is_error}
        return {"role": "user", "content": [block]}


class OpenAIAgent(Agent):
    def connect(self):
        return openai.OpenAI(base_url=f"{self.server.url}/v1", api_key="made-up")

    def _send(self):
        reply = self._client.chat.completions.create(
            model=self.model,
            tools=[{"type": "function", "function": {"name": name}} for name in TOOLS],
            messages=[{"role": "system", "content": self.system}, *self.messages],
        )
        message = reply.choices[0].message
        self.messages.append(message.to_dict())
        return message.tool_calls and message.tool_calls[0].id

    def _result(self, call_id, output, is_error):
        return {"role": "tool", "tool_call_id": call_id, "content": output}
