"""The differences between two runs, for the terminal and as JSON."""

from typing import Any

import click

from eventlog.apis.base import without
from eventlog.cli.tables import Dollars, Number, print_table
from eventlog.display import plural, printable_line
from eventlog.replay.alignment import shared_length
from eventlog.replay.diff import CallChange, SessionDiff, Side
from projections.tool_calls import ToolCall

EXCERPT_CHARACTERS_MAX = 160
_CHARACTERS_BEFORE_CHANGE = 40
_SETTINGS_SHOWN_MAX = 10
_NOT_SET = "(not set)"
_COLOURS = {"A": "red", "B": "green"}
_CALL_KEYS = ("tool_use_id", "name", "input", "output", "status")
_TOKEN_ROWS = {
    "responses": "model calls",
    "unknown_responses": "  of unknown usage",
    "input_tokens": "input tokens",
    "output_tokens": "output tokens",
    "cache_creation_input_tokens": "cache write tokens",
    "cache_read_input_tokens": "cache read tokens",
    "total_tokens": "total tokens",
}


def json_form(diff: SessionDiff) -> dict[str, Any]:
    def run(side: Side) -> dict[str, Any]:
        return without(side._asdict(), "parting_step") | {
            "parts_at": side.parts_at and side.parts_at._asdict() | {"step": side.parting_step},
            "tokens": side.tokens._asdict(),
        }

    def call(side: ToolCall | None) -> dict[str, Any] | None:
        return {key: getattr(side, key) for key in _CALL_KEYS} if side else None

    calls = [{"a": call(change.a), "b": call(change.b)} for change in diff.calls]
    changes = [change._asdict() for change in diff.setting_changes]
    return diff._asdict() | {"a": run(diff.a), "b": run(diff.b), "calls": calls, "setting_changes": changes}


def print_comparison(diff: SessionDiff) -> None:
    for label, run in (("A", diff.a), ("B", diff.b)):
        _print_side(label, f"{run.session_id} · {plural(run.tokens.responses, 'model call')}")
    _print_parting(diff)
    if diff.settings:
        click.echo(f"\nTheir request settings differ in: {printable_line(', '.join(diff.settings))}")
    for setting in diff.setting_changes[:_SETTINGS_SHOWN_MAX]:
        for label, excerpt in zip(
            "AB", _excerpts(*(_NOT_SET if text is None else text for text in setting[1:])), strict=True
        ):
            _print_side(label, f"{setting.path}: {excerpt}")
    if (more := len(diff.setting_changes) - _SETTINGS_SHOWN_MAX) > 0:
        click.echo(f"… and {more:,} more, which --json lists")
    if diff.calls:
        click.secho("\nTool calls that differ", bold=True)
    for change in diff.calls:
        _print_change(change)
    click.echo()
    _print_counts(diff.a, diff.b)


def _print_parting(diff: SessionDiff) -> None:
    sides = diff.a, diff.b
    steps = [side.parting_step for side in sides]
    if not any(steps):
        click.secho("\nThey say and do the same at every step", bold=True)
        return
    click.secho(f"\nThey part at step {min(filter(None, steps))}", bold=True)
    excerpts = _excerpts(*(side.parts_at.text if side.parts_at else "" for side in sides))
    for label, side, excerpt in zip("AB", sides, excerpts, strict=True):
        if (said := side.parts_at) is None:
            _print_side(label, "(ends here)")
        else:
            owner = "" if said.session_id == side.session_id else f" of {said.session_id}"
            _print_side(label, f"v{said.version}{owner} {said.kind}: {excerpt}")


def _print_change(change: CallChange) -> None:
    a, b = change
    if a and b:
        click.echo(f"=  {printable_line(_call_text(a))}")
        for label, call, excerpt in zip("AB", (a, b), _excerpts(a.output or "", b.output or ""), strict=True):
            _print_side(label, f"  ← {call.status} {excerpt}")
    elif only := a or b:
        _print_side("A" if a else "B", f"{_call_text(only)} ← {only.status}")


def _print_counts(a: Side, b: Side) -> None:
    counts = [("tool calls", a.tool_calls, b.tool_calls)]
    for name, label in _TOKEN_ROWS.items():
        if name != "unknown_responses" or a.tokens.unknown_responses or b.tokens.unknown_responses:
            counts.append((label, getattr(a.tokens, name), getattr(b.tokens, name)))
    rows: list[tuple[Any, ...]] = [(*row, _change(*row[1:])) for row in counts]
    if any(costs := [a.cost_microdollars, b.cost_microdollars]):
        dollars, (one, other) = Dollars(costs), costs
        amount = None if one is None or other is None else dollars(abs(other - one))
        sign = "" if one == other else "+" if (other or 0) > (one or 0) else "-"
        rows.append(("cost", dollars(one), dollars(other), amount and Number(sign + amount.text)))
    print_table(("", "A", "B", "B - A"), rows)


def _change(a: int | None, b: int | None) -> Number | None:
    return None if a is None or b is None else Number(f"{b - a:+,}" if a != b else "0")


def _call_text(call: ToolCall) -> str:
    return _cut(f"{call.name or call.tool_use_id} {call.input or ''}")


def _excerpts(a: str, b: str) -> list[str]:
    """Each text from just before the first character at which they differ."""
    fits = max(len(a), len(b)) <= EXCERPT_CHARACTERS_MAX
    start = 0 if fits else max(0, shared_length(a, b) - _CHARACTERS_BEFORE_CHANGE)
    return [_cut(f"…{text[start:]}" if start else text) for text in (a, b)]


def _cut(text: str) -> str:
    return text if len(text) <= EXCERPT_CHARACTERS_MAX else f"{text[: EXCERPT_CHARACTERS_MAX - 1]}…"


def _print_side(label: str, text: str) -> None:
    click.secho(f"{label}  {printable_line(text)}".rstrip(), fg=_COLOURS[label])
