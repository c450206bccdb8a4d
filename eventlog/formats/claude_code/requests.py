"""What Claude Code notes of its requests: their settings, and its own totals for them."""

from collections.abc import Iterator

from eventlog.apis.counters import counter
from eventlog.model.fields import Record, objects, optional, text_at
from eventlog.model.messages import TokenUsage
from eventlog.model.payloads import ModelTotal, ReportedTotals, RequestSettings

_TOTALS = ("inputTokens", "outputTokens", "cacheCreationInputTokens", "cacheReadInputTokens")


class Requests:
    """The requests of one thread. A line for each names its shape, which is its system prompt and its tools."""

    def __init__(self) -> None:
        self._shapes: dict[str | None, Record] = {}  # By hash.
        self._unanswered: dict[str | None, Record] = {}  # By id.
        self._snapshot: Record | None = None
        self._last: object = None

    def note(self, line: Record) -> None:
        if line["type"] == "api-request-shape":
            self._shapes[text_at(line, "shapeHash")] = optional(line, "shape", dict) or {}
        elif line["type"] == "api-request":
            self._unanswered[text_at(line, "id")] = line
        else:
            self._snapshot = _shape_in(line["attachment"])

    def new_settings(self, answer: Record) -> Iterator[RequestSettings]:
        """The settings of the request that this line answers, if they have changed.

        Going by the answer leaves out requests that failed, and those for side jobs such as a title.
        """
        if request := self._unanswered.pop(text_at(answer, "requestRef") or "", None):
            self._unanswered.clear()
            mark, shape = settings_mark(request), self._shapes.get(text_at(request, "shapeHash"))
            # `betas` goes in a header.
            params = {key: value for key, value in (optional(request, "params", dict) or {}).items() if key != "betas"}
        elif self._snapshot and not self._shapes and "requestRef" not in answer:
            mark, shape, params = self._snapshot, self._snapshot, {}
        else:
            return
        if mark != self._last and shape is not None:
            yield RequestSettings("anthropic", params | shape)
        self._last = mark


def settings_mark(request: Record) -> object:
    """Equal for two `api-request` lines with the same settings."""
    return request.get("shapeHash"), request.get("params")


def _shape_in(snapshot: Record) -> Record:
    """A `prompt_snapshot`, for a version that writes no shapes."""
    parts = [part for part in optional(snapshot, "systemPrompt", list) or [] if text_at(part)]
    texts = (text_at(snapshot, "cliPrefix"), "\n\n".join(parts))
    tools = [
        {"name": tool.get("name"), "description": tool.get("description"), "input_schema": schema}
        for tool in objects(optional(snapshot, "tools", list) or [])
        if (schema := tool.get("input_schema") or (optional(tool, "schema", dict) or {}).get("input_schema"))
    ]
    shape = {"system": [{"type": "text", "text": text} for text in texts if text], "tools": tools}
    return {key: value for key, value in shape.items() if value}


def reported_totals(cost_state: Record) -> ReportedTotals:
    """A `cost-state` line. Its totals carry on through a resume, and in a fork they include the parent's."""
    totals: dict[str, list[int]] = {}
    models = optional(cost_state, "modelUsage", dict) or {}
    for name, usage in zip(models, objects(list(models.values())), strict=True):
        cost = usage.get("costUSD")
        microdollars = round(cost * 10**6) if isinstance(cost, int | float) and 0 <= cost < 10**9 else 0
        figures = [*(counter(usage, key) for key in _TOTALS), microdollars]
        model = name.partition("[")[0]  # Responses name "claude-opus-4-6[1m]" without its context size.
        totals[model] = [sum(pair) for pair in zip(figures, totals.get(model, [0] * len(figures)), strict=True)]
    is_guess = cost_state.get("hasUnknownModelCost") is True  # It then prices the model as if it were another.
    return ReportedTotals(
        tuple(
            ModelTotal(model, TokenUsage(*counts, reported_microdollars=None if is_guess else cost or None))
            for model, (*counts, cost) in totals.items()
        )
    )
