"""A model that speaks four APIs on loopback and keeps a ledger of what it billed. It uses only the standard library.

In a test:

    with MockModel({"BREAK": {"tool": "Bash", "input": {"command": "exit 3"}}}) as model:
        ...  # Point a client at model.url; OpenAI's clients want model.url + "/v1".
        assert totals(model.ledger)["output_tokens"] == ...

As a program, for example inside a network namespace. It serves until COMMAND ends, and exits as COMMAND did:

    python mock_model.py --port 8901 --ledger ledger.jsonl --rules '{...}' -- COMMAND ...

With no COMMAND it prints its address and serves until it is stopped. Several runs can add to one ledger.

The model answers a tool result with a text. It answers a prompt by calling the weather tool or the shell tool, if the
request offers one, and else with a text. A rule changes that for each prompt that holds its word:

    {"text": "Hello"}                        say this, and call no tool
    {"tool": NAME, "input": {...}}           call this tool, if the request offers any; "namespace" is optional, and a
                                             string as input makes a custom tool call in the Responses API
    {"then": [RULE, ...]}                    answer the tool results that follow by these rules, one each
    {"thinking": "Hmm"}                      think first
    {"usage": {...}}, {"response": {...}}    add these keys to the usage or to the response, in the API's own form
    {"status": 529}                          fail with this status, and bill nothing
    {"fault": "stall"}                       stop half way, until `model.go_on` is set
    {"fault": "hang up"}                     close the connection half way
"""

import argparse
import gzip
import json
import subprocess
import sys
import threading
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import NamedTuple

COUNTERS = ("input_tokens", "output_tokens", "cache_creation_input_tokens", "cache_read_input_tokens")
FINAL_TEXT = "That is done."
SHELL_LINE = "echo made-by-the-tool"
STALL_S_MAX = 60
USUAL_CALLS = {
    "weather": {"city": "Oslo"},
    "Bash": {"command": SHELL_LINE, "description": "Print a line"},
    "bash": {"command": SHELL_LINE, "description": "Print a line"},
    "run_shell_command": {"command": SHELL_LINE, "description": "Print a line"},
    "shell_command": {"command": SHELL_LINE},
    "shell": {"command": ["sh", "-c", SHELL_LINE]},
    "exec_command": {"cmd": SHELL_LINE},
    "exec": f"text(await tools.exec_command({{cmd: {json.dumps(SHELL_LINE)}}}))",
}
# Gemini CLI asks for JSON with these keys when it chooses a model, or who speaks next.
ROUTING = {"reasoning": "-", "next_speaker": "user", "complexity_reasoning": "-", "complexity_score": 1}


def totals(ledger):
    """The four counters, which never overlap, and the number of calls."""
    return {name: sum(line[name] for line in ledger) for name in COUNTERS} | {"responses": len(ledger)}


def read_ledger(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()] if Path(path).exists() else []


class Answer(NamedTuple):
    """What to say. `rule` has "text" or "tool", and `bill` is the call's line in the ledger."""

    rule: dict
    bill: dict

    @property
    def id(self):
        return self.bill["id"]

    @property
    def prompt_tokens(self):
        return sum(self.bill[name] for name in COUNTERS if name != "output_tokens")


def halves(text):
    return [text[: len(text) // 2], text[len(text) // 2 :]]


def tool_names(value):
    """Every name in a list of tools, however the API nests them."""
    if isinstance(value, list):
        return [name for each in value for name in tool_names(each)]
    if not isinstance(value, dict):
        return []
    inner = [value.get(key) for key in ("function", "tools", "functionDeclarations", "function_declarations")]
    return [name for name in [value.get("name")] if name] + tool_names(inner)


class Anthropic:
    name = "anthropic"

    def last(self, request):
        """The last thing said, and whether it is a tool's result."""
        content = next(each for each in reversed(request["messages"]) if each["role"] != "system")["content"]
        blocks = [{"text": content}] if isinstance(content, str) else content
        results = [number for number, block in enumerate(blocks, 1) if block.get("type") == "tool_result"]
        typed = [b for b in blocks[max(results, default=0) :] if not b.get("text", "").startswith("<system-reminder")]
        return typed if results else blocks, bool(results) and not typed

    def body(self, answer):
        rule, content = answer.rule, []
        if "thinking" in rule:
            content.append({"type": "thinking", "thinking": rule["thinking"], "signature": "c2lnbmVk"})
        if "tool" in rule:
            call = {"id": f"toolu_{answer.id}", "name": rule["tool"], "input": rule["input"]}
            content.append({"type": "tool_use", **call})
        else:
            content.append({"type": "text", "text": rule["text"]})
        return {
            "id": f"msg_{answer.id}",
            "type": "message",
            "role": "assistant",
            "model": answer.bill["model"],
            "content": content,
            "stop_reason": "tool_use" if "tool" in rule else "end_turn",
            "stop_sequence": None,
            "usage": {name: answer.bill[name] for name in COUNTERS} | rule.get("usage", {}),
        }

    def events(self, body, request):
        opening = {"content": [], "stop_reason": None, "usage": body["usage"] | {"output_tokens": 1}}
        yield {"type": "message_start", "message": body | opening}
        for index, block in enumerate(body["content"]):
            if block["type"] == "tool_use":
                blank = {"input": {}}
                deltas = [{"type": "input_json_delta", "partial_json": p} for p in halves(json.dumps(block["input"]))]
            else:
                kind, blank = block["type"], {key: "" for key in block if key != "type"}
                deltas = [{"type": f"{kind}_delta", kind: piece} for piece in halves(block[kind])]
                deltas += [{"type": "signature_delta", "signature": block["signature"]}] if kind == "thinking" else []
            yield {"type": "content_block_start", "index": index, "content_block": block | blank}
            yield from ({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas)
            yield {"type": "content_block_stop", "index": index}
        ending = {key: body[key] for key in ("stop_reason", "stop_sequence")}
        yield {"type": "message_delta", "delta": ending, "usage": body["usage"]}
        yield {"type": "message_stop"}


class ChatCompletions:
    name = "chat"

    def last(self, request):
        return request["messages"][-1], request["messages"][-1]["role"] == "tool"

    def body(self, answer):
        rule, bill = answer
        message = {"role": "assistant", "content": None if "tool" in rule else rule["text"]}
        if "tool" in rule:
            function = {"name": rule["tool"], "arguments": json.dumps(rule["input"])}
            message["tool_calls"] = [{"id": f"call_{answer.id}", "type": "function", "function": function}]
        usage = {
            "prompt_tokens": answer.prompt_tokens,
            "prompt_tokens_details": {"cached_tokens": bill["cache_read_input_tokens"]},
            "completion_tokens": bill["output_tokens"],
            "total_tokens": answer.prompt_tokens + bill["output_tokens"],
        }
        return {
            "id": f"chatcmpl-{answer.id}",
            "object": "chat.completion",
            "created": 1_800_000_000,
            "model": bill["model"],
            "choices": [{"index": 0, "message": message, "finish_reason": "tool_calls" if "tool" in rule else "stop"}],
            "usage": usage | rule.get("usage", {}),
        }

    def events(self, body, request):
        (choice,) = body["choices"]
        deltas = [{"role": "assistant"}]
        for call in choice["message"].get("tool_calls", ()):
            first, second = halves(call["function"]["arguments"])
            deltas.append({"tool_calls": [call | {"index": 0, "function": call["function"] | {"arguments": first}}]})
            deltas.append({"tool_calls": [{"index": 0, "function": {"arguments": second}}]})
        deltas += [{"content": piece} for piece in halves(choice["message"]["content"] or "") if piece]
        chunk = body | {"object": "chat.completion.chunk", "usage": None}
        yield from (chunk | {"choices": [{"index": 0, "delta": delta, "finish_reason": None}]} for delta in deltas)
        yield chunk | {"choices": [{"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]}]}
        if (request.get("stream_options") or {}).get("include_usage"):
            yield chunk | {"choices": [], "usage": body["usage"]}
        yield "[DONE]"


class Responses:
    name = "responses"

    def last(self, request):
        item = request["input"][-1] if isinstance(request["input"], list) else {"content": request["input"]}
        return item, item.get("type", "").endswith("_output")

    def body(self, answer):
        rule, bill = answer
        output = []
        if "thinking" in rule:
            summary = [{"type": "summary_text", "text": rule["thinking"]}]
            output.append({"type": "reasoning", "id": f"rs_{answer.id}", "summary": summary, "encrypted_content": "eA"})
        output.append(self._item(answer) | {"status": "completed"})
        usage = {
            "input_tokens": answer.prompt_tokens,
            "input_tokens_details": {"cached_tokens": bill["cache_read_input_tokens"], "cache_write_tokens": 0},
            "output_tokens": bill["output_tokens"],
            "output_tokens_details": {"reasoning_tokens": 0},
            "total_tokens": answer.prompt_tokens + bill["output_tokens"],
        }
        body = {"id": f"resp_{answer.id}", "created_at": 1_800_000_000, "usage": usage | rule.get("usage", {})}
        if bill["path"].endswith("/compact"):
            kept = [each for each in bill["request"]["input"] if isinstance(each, dict) and each.get("role") == "user"]
            summary = {"type": "compaction", "id": f"cmp_{answer.id}", "encrypted_content": "c2hvcnRlcg"}
            return body | {"object": "response.compaction", "output": [*kept, summary]}
        settings = {"model": bill["model"], "parallel_tool_calls": True, "tool_choice": "auto", "tools": []}
        return body | settings | {"object": "response", "status": "completed", "output": output}

    def _item(self, answer):
        rule = answer.rule
        if "tool" not in rule:
            content = [{"type": "output_text", "text": rule["text"], "annotations": []}]
            return {"type": "message", "id": f"msg_{answer.id}", "role": "assistant", "content": content}
        call = {"call_id": f"call_{answer.id}", "name": rule["tool"]}
        call |= {"namespace": rule["namespace"]} if "namespace" in rule else {}
        if isinstance(rule["input"], str):
            return {"type": "custom_tool_call", "id": f"ctc_{answer.id}", **call, "input": rule["input"]}
        return {"type": "function_call", "id": f"fc_{answer.id}", **call, "arguments": json.dumps(rule["input"])}

    def events(self, body, request):
        events = [("created", {"response": body | {"status": "in_progress", "output": [], "usage": None}})]
        for index, item in enumerate(body["output"]):
            at = {"output_index": index, "item_id": item["id"]}
            blank = {"message": {"content": []}, "function_call": {"arguments": ""}}.get(item["type"], {})
            events.append(("output_item.added", {"output_index": index, "item": item | blank}))
            for part in item.get("content", ()):
                at |= {"content_index": 0, "logprobs": []}
                events.append(("content_part.added", at | {"part": part | {"text": ""}}))
                events += [("output_text.delta", at | {"delta": piece}) for piece in halves(part["text"])]
                events += [
                    ("output_text.done", at | {"text": part["text"]}),
                    ("content_part.done", at | {"part": part}),
                ]
            if "arguments" in item:
                events += [("function_call_arguments.delta", at | {"delta": p}) for p in halves(item["arguments"])]
            events.append(("output_item.done", {"output_index": index, "item": item}))
        events.append(("completed", {"response": body}))
        return [{"type": f"response.{kind}", "sequence_number": n, **rest} for n, (kind, rest) in enumerate(events)]


class Gemini:
    name = "gemini"

    def last(self, request):
        parts = request["contents"][-1]["parts"]
        return parts, "functionResponse" in parts[-1]

    def body(self, answer):
        rule, bill = answer
        parts = [{"text": rule["thinking"], "thought": True}] if "thinking" in rule else []
        if bill["request"].get("generationConfig", {}).get("responseMimeType") == "application/json":
            parts.append({"text": json.dumps(ROUTING | {"model_choice": "flash"})})
        elif "tool" in rule:
            parts.append({"functionCall": {"name": rule["tool"], "args": rule["input"]}, "thoughtSignature": "c2ln"})
        else:
            parts.append({"text": rule["text"]})
        usage = {
            "promptTokenCount": answer.prompt_tokens,
            "cachedContentTokenCount": bill["cache_read_input_tokens"],
            "candidatesTokenCount": bill["output_tokens"],
            "totalTokenCount": answer.prompt_tokens + bill["output_tokens"],
        }
        return {
            "responseId": answer.id,
            "modelVersion": bill["model"],
            "candidates": [{"index": 0, "content": {"role": "model", "parts": parts}, "finishReason": "STOP"}],
            "usageMetadata": usage | rule.get("usage", {}),
        }

    def events(self, body, request):
        (candidate,) = body["candidates"]
        parts = candidate["content"]["parts"]
        *early, last = [
            p | {"text": h} if h else p for p in parts for h in (halves(p["text"]) if "text" in p else [""])
        ]
        for part in early:
            named = {key: body[key] for key in ("responseId", "modelVersion")}
            yield named | {"candidates": [{"index": 0, "content": {"role": "model", "parts": [part]}}]}
        yield body | {"candidates": [candidate | {"content": {"role": "model", "parts": [last]}}]}


APIS = {
    "/messages": Anthropic(),
    "/chat/completions": ChatCompletions(),
    "/responses": Responses(),
    "/responses/compact": Responses(),
    ":generateContent": Gemini(),
    ":streamGenerateContent": Gemini(),
}


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    wbufsize = -1  # The headers and the body of an answer go out together.

    def do_GET(self):
        self.server.seen.append((self.command, self.path, dict(self.headers)))
        is_known = self.path.partition("?")[0].endswith("/models")
        self._send_json(200 if is_known else 404, {"object": "list", "data": [], "models": []} if is_known else {})

    do_HEAD = do_GET

    def do_POST(self):
        self.server.seen.append((self.command, self.path, dict(self.headers)))
        path, content = self.path.partition("?")[0], self._content()
        api = next((api for ending, api in APIS.items() if path.endswith(ending)), None)
        if api is None:
            is_count = path.endswith(("/count_tokens", ":countTokens"))
            return self._send_json(200 if is_count else 404, {"input_tokens": 9, "totalTokens": 9} if is_count else {})
        request = json.loads(content)
        rule = self.server.rule_for(api, request)
        if "status" in rule:
            error = {"type": "api_error", "code": rule["status"], "message": "The mock was told to fail."}
            return self._send_json(rule["status"], {"type": "error", "error": error})
        answer = Answer(rule, self.server.bill(api, path, request, dict(self.headers)))
        body = api.body(answer) | rule.get("response", {})
        if request.get("stream") or ":stream" in path:
            return self._send_events(list(api.events(body, request)), rule.get("fault"), answer.id)
        return self._send_json(200, body, answer.id) if self._survives(rule.get("fault")) else None

    def _content(self):
        if self.headers["transfer-encoding"] == "chunked":
            content = b""
            while size := int(self.rfile.readline(), 16):
                content += self.rfile.read(size + 2)[:-2]
            self.rfile.readline()
        else:
            content = self.rfile.read(int(self.headers["content-length"] or 0))
        return gzip.decompress(content) if self.headers["content-encoding"] == "gzip" else content

    def _survives(self, fault):
        if fault == "stall":
            self.server.go_on.wait(STALL_S_MAX)
        self.close_connection |= fault == "hang up"
        return fault != "hang up"

    def _start(self, status, call_id, headers):
        self.send_response(status)
        for name, value in (headers | dict.fromkeys(("request-id", "x-request-id"), f"req_{call_id}")).items():
            self.send_header(name, value)
        self.end_headers()

    def _send_json(self, status, body, call_id="none"):
        content = json.dumps(body).encode()
        self._start(status, call_id, {"content-type": "application/json", "content-length": len(content)})
        self.wfile.write(b"" if self.command == "HEAD" else content)

    def _send_events(self, events, fault, call_id):
        self._start(200, call_id, {"content-type": "text/event-stream", "transfer-encoding": "chunked"})
        for number, event in enumerate(events):
            if number == len(events) // 2 and not self._survives(fault):
                return
            name = f"event: {event['type']}\n" if isinstance(event, dict) and "type" in event else ""
            chunk = f"{name}data: {event if isinstance(event, str) else json.dumps(event)}\n\n".encode()
            self.wfile.write(b"%x\r\n%s\r\n" % (len(chunk), chunk))
            self.wfile.flush()
        self.wfile.write(b"0\r\n\r\n")

    def log_message(self, *_):
        pass


class MockModel(ThreadingHTTPServer):
    """`ledger` has a line for each call that was billed, and `seen` the method, path and headers of every request."""

    request_queue_size = 128

    def __init__(self, rules=None, *, port=0, ledger_path=None, keeps_requests=True):
        super().__init__(("127.0.0.1", port), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.rules, self.seen, self.go_on = rules or {}, [], threading.Event()
        self._next_calls = []
        self.ledger = read_ledger(ledger_path) if ledger_path else []
        self._ledger_path, self._keeps_requests, self._mutex = ledger_path, keeps_requests, threading.Lock()
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *_):
        self.go_on.set()
        self.shutdown()
        self.server_close()

    def rule_for(self, api, request):
        last, is_result = api.last(request)
        if is_result:
            return self._next_calls.pop(0) if self._next_calls else {"text": FINAL_TEXT}
        rule = next((rule for word, rule in self.rules.items() if word in json.dumps(last)), {})
        # Codex can define its tools in the first item of the input.
        offered = tool_names([request.get("tools"), request["input"][:1] if "input" in request else None])
        if "text" in rule or not offered:
            return {"text": FINAL_TEXT} | {key: value for key, value in rule.items() if key != "tool"}
        self._next_calls = list(rule.get("then", ()))
        usual = ({"tool": name, "input": USUAL_CALLS[name]} for name in USUAL_CALLS if name in offered)
        return next(usual, {"text": FINAL_TEXT}) | rule

    def bill(self, api, path, request, headers):
        """No two calls cost the same, so one that is lost can't hide behind one that is counted twice."""
        with self._mutex:
            number = len(self.ledger) + 1
            line = {
                "number": number,
                "id": uuid.uuid4().hex[:20],
                "api": api.name,
                "path": path,
                "model": request.get("model") or path.rpartition("/")[2].partition(":")[0],
                "input_tokens": 200 + 3 * number,
                "output_tokens": 20 + number,
                "cache_creation_input_tokens": 40 + number if api.name == "anthropic" else 0,
                "cache_read_input_tokens": 900 + 7 * number,
            }
            sent = {"request": request, "headers": headers}
            self.ledger.append(line | sent if self._keeps_requests else line)
            if self._ledger_path:
                with Path(self._ledger_path).open("a") as file:
                    print(json.dumps(self.ledger[-1]), file=file)
        return line | sent

    def handle_error(self, request, client_address):
        if not isinstance(sys.exception(), ConnectionError):  # Clients are free to hang up.
            super().handle_error(request, client_address)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--port", type=int, default=0)
    parser.add_argument("--ledger", help="a JSON Lines file to add each call to, with its request")
    parser.add_argument("--rules", type=json.loads)
    parser.add_argument("command", nargs="*")
    options = parser.parse_args()
    settings = {"port": options.port, "ledger_path": options.ledger, "keeps_requests": bool(options.ledger)}
    with MockModel(options.rules, **settings) as model:
        if options.command:
            return subprocess.run(options.command).returncode
        print(model.url, flush=True)
        return threading.Event().wait()


if __name__ == "__main__":
    sys.exit(main())
