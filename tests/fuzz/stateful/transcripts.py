"""The messages of a history, and the files and responses in which agents and models would give them."""

import json
from dataclasses import dataclass, field
from typing import NamedTuple

from tests.formats import builders as codex
from tests.fuzz.stateful.ledger import INPUT_TOKENS, MASK
from tests.support import claude_answer, claude_prompt, claude_result, jsonl

SECRETS = ("hushalpha", "hushbravo")
# All words have one length, so nothing but its bytes tells a line from the one that it replaces.
SHAPES = {
    "plain": "say {word}",
    "command": "say {word}",  # An answer of this shape calls a tool too.
    "secret": f"{{word}} uses {SECRETS[0]} now",
    "other secret": f"{{word}} uses {SECRETS[1]} now",
    "only a secret": SECRETS[0],
    "literal mask": f"deploy {{word}} to {MASK} now",
    "production": "is {word} in production",
}
CLIENT_PROJECT = "/srv/acmecorp"


class Call(NamedTuple):
    """The model call that gave a transcript's last answer."""

    variable: str  # The one that has the API's address.
    path: str
    headers: dict
    body: dict
    response_headers: dict
    response_body: dict


@dataclass
class Transcript:
    path: str
    session_id: str
    family: str
    project: str = "/srv/shop"
    has_times: bool = True
    recorder: str | None = None  # "client" or "proxy", for a file that grows only as its agent is recorded.
    messages: list = field(default_factory=list)

    def content(self):
        return jsonl(*self.records())


class ClaudeTranscript(Transcript):
    def records(self):
        return [record for message in self.messages for record in (self._record(message), *self._results(message))]

    def _results(self, message):
        line = self._record(message)
        fields = {
            name: line[name] for name in line.keys() & {"sessionId", "cwd", "timestamp", "isSidechain", "agentId"}
        }
        return [claude_result(f"r{message.number}", f"toolu_{message.number}", "", **fields)] * message.calls_a_tool

    def _record(self, message):
        uuid, fields = (
            f"u{message.number}",
            {"session": self.session_id, "cwd": self.project, "timestamp": message.time},
        )
        if "agent-" in self.path:
            fields |= {"isSidechain": True, "agentId": "a1"}
        if message.role == "user":
            return claude_prompt(uuid, message.text, **fields)
        return claude_answer(uuid, anthropic_blocks(message), output=message.number, **fields)

    def call(self):
        *history, answer = self.messages
        messages = [{"role": message.role, "content": anthropic_blocks(message)} for message in history]
        tools = [{"name": "Bash", "input_schema": {"type": "object"}}]
        line = self._record(answer)
        return Call(
            "ANTHROPIC_BASE_URL",
            "/v1/messages",
            {"x-claude-code-session-id": self.session_id},
            {"model": "claude-x", "max_tokens": 9, "tools": tools, "messages": messages},
            {"request-id": line["requestId"]},
            line["message"] | {"type": "message", "stop_reason": "end_turn"},
        )


class CodexTranscript(Transcript):
    """Its messages have no ids, and their usage is on lines of its own, with a running total."""

    def records(self):
        first, answers = self.messages[0], []
        lines = [(first, codex.line("session_meta", id=self.session_id, cwd=self.project))]
        for message in self.messages:
            lines.append((message, codex.said(message.role, message.text)))
            if message.role == "assistant":
                answers.append(message)
                info = {"total_token_usage": _openai_usage(*answers), "last_token_usage": _openai_usage(message)}
                lines.append((message, codex.event("token_count", info=info)))
        return [{"timestamp": message.time} | line for message, line in lines]

    def call(self):
        *history, answer = (codex.said(message.role, message.text)["payload"] for message in self.messages)
        tools = [{"type": "function", "name": "exec_command", "parameters": {"type": "object"}}]
        response = {"id": f"resp_{self.messages[-1].number}", "object": "response", "status": "completed"}
        return Call(
            "OPENAI_BASE_URL",
            "/responses",
            {"originator": "codex_cli_rs", "session-id": self.session_id, "thread-id": self.session_id},
            {"model": "gpt-x", "tools": tools, "input": history},
            {},
            response | {"model": "gpt-x", "output": [answer], "usage": _openai_usage(self.messages[-1])},
        )


def _openai_usage(*answers):
    counters = {"input_tokens": INPUT_TOKENS * len(answers), "output_tokens": sum(answer.number for answer in answers)}
    return counters | {"total_tokens": sum(counters.values())}


class PlainTranscript(Transcript):
    """Its messages have no ids."""

    def records(self):
        return [own_form(message) | ({"timestamp": message.time} if message.time else {}) for message in self.messages]


class GeminiTranscript(Transcript):
    """It has none of the ids that a recording has."""

    def records(self):
        start = {"sessionId": self.session_id, "projectHash": "p", "startTime": self.messages[0].time}
        return [start, *map(self._record, self.messages)]

    def _record(self, message):
        record = {"id": f"g{message.number}", "timestamp": message.time, "type": "user", "content": message.text}
        tokens = {"input": INPUT_TOKENS, "output": message.number, "cached": 0}
        return record if message.role == "user" else record | {"type": "gemini", "tokens": tokens, "model": "gemini-3"}

    def call(self):
        """Its request names no session, and has no history."""
        prompt, answer = self.messages[-2:]
        candidate = {"content": {"role": "model", "parts": [{"text": answer.text}]}, "finishReason": "STOP"}
        usage = {"promptTokenCount": INPUT_TOKENS, "candidatesTokenCount": answer.number}
        return Call(
            "GOOGLE_GEMINI_BASE_URL",
            "/v1beta/models/gemini-3:generateContent",
            {},
            {"contents": [{"role": "user", "parts": [{"text": prompt.text}]}]},
            {},
            {"candidates": [candidate], "usageMetadata": usage, "responseId": f"r{answer.number}"},
        )


def new_transcripts():
    return {
        "one": ClaudeTranscript("claude/one.jsonl", "one", "one"),
        "resumed": ClaudeTranscript("claude/one-resumed.jsonl", "one-resumed", "one"),
        "subagent": ClaudeTranscript("helpers/agent-a1.jsonl", "one", "one"),
        "client": ClaudeTranscript("claude/client.jsonl", "client", "client", CLIENT_PROJECT),
        "subfolder": ClaudeTranscript("claude/client-api.jsonl", "client-api", "client", f"{CLIENT_PROJECT}/api"),
        # Two different files of one name, which say nothing of their session.
        "monday": PlainTranscript("mon/chat.jsonl", "chat", "chat", has_times=False),
        "tuesday": PlainTranscript("tue/chat.jsonl", "chat", "chat"),
        "codex": CodexTranscript("codex/rollout-thread.jsonl", "thread", "thread"),
        "recorded": ClaudeTranscript("claude/coder.jsonl", "coder", "coder", recorder="client"),
        "proxied claude": ClaudeTranscript("claude/helper.jsonl", "helper", "helper", recorder="proxy"),
        "proxied codex": CodexTranscript("codex/rollout-task.jsonl", "task-1775120400000", "task", recorder="proxy"),
        # The proxy names such an agent's sessions run-….
        "proxied gemini": GeminiTranscript("gemini/session-g1.jsonl", "run-gemini", "run-", recorder="proxy"),
    }


def own_form(message):
    form = {"role": message.role, "blocks": [{"type": "text", "text": message.text}]}
    if message.calls_a_tool:
        call = anthropic_blocks(message)[1]
        form["blocks"].append(call | {"input": json.dumps(call["input"])})
    usage = {"input_tokens": INPUT_TOKENS, "output_tokens": message.number}
    return form if message.role == "user" else form | {"usage": usage}


def anthropic_blocks(message):
    command = f"cat > /srv/notes/{message.number}.txt <<'EOF'\n{message.text}\nEOF"
    call = {"type": "tool_use", "id": f"toolu_{message.number}", "name": "Bash", "input": {"command": command}}
    return [{"type": "text", "text": message.text}, *[call] * message.calls_a_tool]
