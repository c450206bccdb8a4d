"""Live model calls: recording them, and answering them from a recording.

What is logged in each case:
- A request repeats the history: a `message` for each new message only, also in a new process, a resumed session or a
  fork.
- The history was edited or trimmed: a `retraction` of what left, and a `repeat` of earlier messages that have moved.
- The model, the tools, the system prompt or another setting changes: a `request` with all of the request but its
  messages.
- An answer: a `message` with its usage, model, stop reason and `latency_ms`; `native` has the rest of the response.
- The server compacted the context or asked an advisor on the way: a `usage` for each of those calls.
- Another HTTP exchange: two `action` events, for the request and the response. Token counts are kept in this way too.
- An API error or a lost connection: an `error` for each attempt, those that the client retries included.
- A stream stops early: the part that arrived, with the `stop_reason` `cut_short`, then an `error`. A session that ends
  there is `interrupted_turn`.

An error's `kind` is the API's error type, the name of the connection's exception, `cut_short` (the server ended the
stream), `abandoned` (the program hung up or was cancelled) or `unreadable` (a response of another shape).

- An assistant message that the program wrote or edited, and an edited copy of a tool result, are marked `inherited`.
  They don't count as a model call or as a second tool call.
- A request that goes on from `previous_response_id`, a `conversation` or an Anthropic thread counts as the whole
  conversation, if the answer that it continues is in the session.
- All the items of one Responses answer are one message. Reasoning is a thinking block, and a tool that the server runs
  is an opaque block. `/responses/compact` is a model call whose answer is the compaction item.
- An Anthropic block that stops with `incomplete: true` is left out of the message, so it is not a tool call.
- A Gemini call's id in the log is the name of its tool, because the API pairs calls with results by name and order.
- A run that ends on a structured output is `completed`: that is a call of the only tool that the model could choose, or
  of `final_result`, `final_answer` or `StructuredOutput`.
- `cache_control` marks on messages are not stored, and moving one does not count as an edit.
"""
