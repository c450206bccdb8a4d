"""A model server on loopback, and a program for each official client. None of it uses eventlog."""

import asyncio
import gzip
import json
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import anthropic
import openai

KEY = "sk-dummy-0123456789"
WAIT_S = 30
SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}}


@dataclass
class Reply:
    """What the model says next. `calls` are (id, city); the other fields make things go wrong."""

    text: str = ""
    calls: tuple = ()
    thinking: str = ""
    status: int = 200
    body: object = None
    stop_after: int | None = None  # Events of the stream.
    then: str = "end"  # Or "break", "error", or "wait" for `gate`.
    gate: threading.Event = field(default_factory=threading.Event)
    is_gzipped: bool = False


def pieces(text):
    return [text[start : start + 4] for start in range(0, len(text), 4)]


class Anthropic:
    name = "anthropic"
    sdk = anthropic

    def __init__(self):
        self.settings = {"model": "claude-x", "max_tokens": 99, "system": "Be brief."}
        self.settings["tools"] = [{"name": "weather", "description": "The weather.", "input_schema": SCHEMA}]

    def client(self, url, is_async=False, **options):
        kind = anthropic.AsyncAnthropic if is_async else anthropic.Anthropic
        return kind(base_url=url, **{"api_key": KEY, "max_retries": 0} | options)

    def endpoint(self, client):
        return client.messages

    def final(self, stream):
        return stream.get_final_message()

    def said(self, response):
        return "".join(block.text for block in response.content if block.type == "text")

    def echo(self, response):
        return {"role": "assistant", "content": response.content}

    def calls(self, response):
        return [(block.id, block.name, block.input) for block in response.content if block.type == "tool_use"]

    def results(self, outputs):
        blocks = [{"type": "tool_result", "tool_use_id": i, "content": o, "is_error": e} for i, o, e in outputs]
        return [{"role": "user", "content": blocks}]

    def body(self, reply):
        content = [{"type": "thinking", "thinking": reply.thinking, "signature": "c2ln"}] if reply.thinking else []
        content += [{"type": "text", "text": reply.text}] if reply.text else []
        for call_id, city in reply.calls:
            call = {"type": "tool_use", "id": call_id, "name": "weather", "input": {"city": city}}
            content.append(call | {"caller": {"type": "direct"}})
        usage = {"input_tokens": 86, "cache_read_input_tokens": 17817, "output_tokens": 7, "service_tier": "standard"}
        ending = {"stop_reason": "tool_use" if reply.calls else "end_turn", "stop_sequence": None}
        named = {"id": "msg_1", "type": "message", "role": "assistant", "model": "claude-x-1"}
        return named | ending | {"content": content, "usage": usage}

    def events(self, reply, request):
        body = self.body(reply)
        start = body | {"content": [], "stop_reason": None, "usage": body["usage"] | {"output_tokens": 1}}
        events = [{"type": "message_start", "message": start}, {"type": "ping"}]
        for index, block in enumerate(body["content"]):
            if block["type"] == "tool_use":
                empty = {"input": {}}
                deltas = [{"type": "input_json_delta", "partial_json": p} for p in pieces(json.dumps(block["input"]))]
            else:
                key = block["type"]
                empty = {name: "" for name in block if name != "type"}
                deltas = [{"type": f"{key}_delta", key: piece} for piece in pieces(block[key])]
                deltas += [{"type": "signature_delta", "signature": "c2ln"}] if key == "thinking" else []
            events.append({"type": "content_block_start", "index": index, "content_block": block | empty})
            events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
            events.append({"type": "content_block_stop", "index": index})
        ending = {"stop_reason": body["stop_reason"], "stop_sequence": None}
        events += [{"type": "message_delta", "delta": ending, "usage": {"output_tokens": 7}}, {"type": "message_stop"}]
        return [self.event(event) for event in events]

    def event(self, event):
        return f"event: {event['type']}\ndata: {json.dumps(event, ensure_ascii=False)}\n\n".encode()


class OpenAi:
    name = "openai"
    sdk = openai

    def __init__(self):
        tool = {"name": "weather", "description": "The weather.", "parameters": SCHEMA}
        self.settings = {"model": "gpt-x", "tools": [{"type": "function", "function": tool}]}

    def client(self, url, is_async=False, **options):
        kind = openai.AsyncOpenAI if is_async else openai.OpenAI
        return kind(base_url=f"{url}/v1", **{"api_key": KEY, "max_retries": 0} | options)

    def endpoint(self, client):
        return client.chat.completions

    def final(self, stream):
        return stream.get_final_completion()

    def said(self, response):
        return response.choices[0].message.content

    def echo(self, response):
        return response.choices[0].message

    def calls(self, response):
        calls = response.choices[0].message.tool_calls or ()
        return [(call.id, call.function.name, json.loads(call.function.arguments)) for call in calls]

    def results(self, outputs):
        return [{"role": "tool", "tool_call_id": call_id, "content": output} for call_id, output, _ in outputs]

    def body(self, reply):
        message = {"role": "assistant", "content": reply.text or None, "refusal": None, "annotations": []}
        for call_id, city in reply.calls:
            function = {"name": "weather", "arguments": json.dumps({"city": city})}
            message.setdefault("tool_calls", []).append({"id": call_id, "type": "function", "function": function})
        usage = {"prompt_tokens": 17903, "completion_tokens": 7, "total_tokens": 17910}
        usage["prompt_tokens_details"] = {"cached_tokens": 17817}
        choice = {"index": 0, "message": message, "finish_reason": "tool_calls" if reply.calls else "stop"}
        named = {"id": "chatcmpl-1", "object": "chat.completion", "created": 5, "model": "gpt-x-1"}
        return named | {"choices": [choice], "usage": usage}

    def events(self, reply, request):
        body = self.body(reply)
        (choice,) = body["choices"]
        deltas = [{"role": "assistant", "content": "" if reply.text else None}]
        deltas += [{"content": piece} for piece in pieces(reply.text)]
        for index, call in enumerate(choice["message"].get("tool_calls", ())):
            deltas.append({"tool_calls": [call | {"index": index, "function": {"name": "weather", "arguments": ""}}]})
            for piece in pieces(call["function"]["arguments"]):
                deltas.append({"tool_calls": [{"index": index, "function": {"arguments": piece}}]})
        choices = [{"index": 0, "delta": delta, "finish_reason": None} for delta in deltas]
        choices.append({"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]})
        chunk = body | {"object": "chat.completion.chunk", "usage": None}
        events = [chunk | {"choices": [each]} for each in choices]
        if request.get("stream_options"):
            events.append(chunk | {"choices": [], "usage": body["usage"]})
        return [*map(self.event, events), b"data: [DONE]\n\n"]

    def event(self, event):
        return f"data: {json.dumps(event, ensure_ascii=False)}\r\n\r\n".encode()


def error_body(text):
    return {"type": "error", "error": {"type": "overloaded_error", "message": text}}


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        self.server.requests.append(request)
        api, reply = self.server.api, self.server.answer(request)
        self.close_connection = True
        if reply.status == 200 and request.get("stream"):
            self._stream(api, reply, request)
        elif reply.then != "break":
            if reply.then == "wait":
                reply.gate.wait(WAIT_S)
            body = reply.body or (api.body(reply) if reply.status == 200 else error_body(reply.text))
            self._head(reply, "application/json")
            self._send(body if isinstance(body, bytes) else json.dumps(body).encode(), b"")

    def _stream(self, api, reply, request):
        events = api.events(reply, request)
        self._head(reply, "text/event-stream")
        self._send(*[gzip.compress(b"".join(events))] if reply.is_gzipped else events[: reply.stop_after])
        if reply.then == "error":
            self._send(api.event(error_body("Overloaded")))
        if reply.then == "wait" and reply.gate.wait(WAIT_S):
            self._send(*events[reply.stop_after :])
        if reply.then != "break":
            self._send(b"")

    def _head(self, reply, kind):
        self.send_response(reply.status)
        headers = {"content-type": kind, "transfer-encoding": "chunked", "connection": "close", "retry-after-ms": "1"}
        headers |= {"request-id": "req-header", "x-request-id": "req-header"}
        for name, value in (headers | ({"content-encoding": "gzip"} if reply.is_gzipped else {})).items():
            self.send_header(name, value)
        self.end_headers()

    def _send(self, *chunks):
        for chunk in chunks:
            self.wfile.write(b"%x\r\n%s\r\n" % (len(chunk), chunk))

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    def __init__(self, api):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.api, self.replies, self.requests = api, [], []
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(0.005,), daemon=True).start()

    def will(self, *replies):
        self.replies += [Reply(reply) if isinstance(reply, str) else reply for reply in replies]

    def answer(self, request):
        return self.replies.pop(0) if self.replies else Reply("ok")

    def stop(self):
        self.shutdown()
        self.server_close()

    def handle_error(self, *_):
        """Clients hang up on purpose."""


def user(text):
    return {"role": "user", "content": text}


def assistant(text):
    return {"role": "assistant", "content": text}


def ask(api, client, messages, *, streamed=False, **settings):
    """One call, from a sync or an async client, to its whole response."""
    arguments = api.settings | {"messages": messages} | settings
    if streamed and api.name == "openai":
        arguments["stream_options"] = {"include_usage": True}
        # The helper takes only strict tools.
        arguments["extra_body"] = {"tools": arguments.pop("tools")}
    endpoint = api.endpoint(client)
    if type(client).__name__.startswith("Async"):
        return asyncio.run(_ask(api, endpoint, arguments, streamed))
    if not streamed:
        return endpoint.create(**arguments)
    with endpoint.stream(**arguments) as stream:
        return api.final(stream)


async def _ask(api, endpoint, arguments, streamed):
    if not streamed:
        return await endpoint.create(**arguments)
    async with endpoint.stream(**arguments) as stream:
        return await api.final(stream)


def weather(city):
    if city == "Atlantis":
        raise LookupError("no such city")
    return f"Sunny in {city} ☀"


WEATHER_RUN = (
    Reply("Looking.", calls=(("call_1", "Paris"), ("call_2", "Atlantis")), thinking="Two cities."),
    Reply(calls=(("call_1", "Zürich"),)),
    Reply("Sunny in both. ☀"),
)


def run_agent(api, client, prompt="Weather?", tools=None, **options):
    """A tool-using loop. Returns its responses."""
    messages, responses = [user(prompt)], []
    while True:
        responses.append(response := ask(api, client, messages, **options))
        messages.append(api.echo(response))
        outputs = []
        for call_id, name, arguments in api.calls(response):
            try:
                outputs.append((call_id, (tools or {"weather": weather})[name](**arguments), False))
            except Exception as error:
                outputs.append((call_id, str(error), True))
        if not outputs:
            return responses
        messages += api.results(outputs)
