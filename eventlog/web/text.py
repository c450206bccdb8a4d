"""How numbers and a transcript's text are set on a page."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import date, datetime
from itertools import chain, islice, pairwise
from typing import Any, NamedTuple

from markupsafe import Markup

from eventlog.display import duration_text, printable
from eventlog.model.masking import COLOUR_CODE
from eventlog.model.messages import ImageBlock
from eventlog.model.payloads import MASK
from eventlog.patterns import Pattern
from eventlog.reports import names
from eventlog.reports.sessions import SessionRow
from eventlog.web.run import PageStep, arguments_of
from projections.filters import PRUNED
from projections.search import Hit
from projections.tool_calls import ToolCall

UNKNOWN = "–"
GIST_CHARACTERS_MAX = 200
GIST_VALUES_MAX = 12

# The arguments that say most about a call, best first.
_TELLING = (
    "command",
    "cmd",
    "pattern",
    "file_path",
    "path",
    "url",
    "query",
    "description",
    "subject",
    "prompt",
    "message",
)
_CODEX_HEADING = re.compile(
    r"(?:Command: (?s:.*?)\n)?"
    r"(?:(?:Chunk ID|Wall time|Process|Script|Exit code|Original token|Total output).*\n)+Output:"
)
_BASE64 = re.compile(r"[A-Za-z0-9+/=\s]+")
_IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")


class Argument(NamedTuple):
    name: str
    text: str


def count(number: int | None) -> str:
    return UNKNOWN if number is None else f"{number:,}"


def compact(number: float | None) -> str:
    """A number to three figures, as in 12.3k."""
    if number is None:
        return UNKNOWN
    rounded = float(f"{number:.3g}")
    for size, suffix in ((1e12, "T"), (1e9, "B"), (1e6, "M"), (1e3, "k")):
        if rounded >= size:
            return f"{rounded / size:g}{suffix}"
    return f"{rounded:g}"


def dollars(microdollars: int | None) -> str:
    """To the cent; but under a cent to four places, so that a cheap run doesn't look free."""
    if microdollars is None:
        return UNKNOWN
    if 0 < microdollars < 100:
        return "<$0.0001"
    return f"${microdollars / 1e6:,.{4 if 0 < microdollars < 10_000 else 2}f}"


def percent(share: float | None) -> str:
    return UNKNOWN if share is None else f"{share:.1%}"


def duration(milliseconds: int | None) -> str:
    return UNKNOWN if milliseconds is None else duration_text(milliseconds)


def elapsed(start: str, end: str) -> str:
    minutes, seconds = divmod(int((datetime.fromisoformat(end) - datetime.fromisoformat(start)).total_seconds()), 60)
    hours, minutes = divmod(minutes, 60)
    if hours >= 48:
        return f"{hours // 24} days"
    return f"{hours} h {minutes} min" if hours else f"{minutes} min" if minutes else f"{seconds} s"


def uncoloured(text: str) -> str:
    return COLOUR_CODE.sub("", text)


def gist(text: str | None) -> str:
    """The start of some text, on one line."""
    return " ".join(uncoloured((text or "").lstrip()[:GIST_CHARACTERS_MAX]).split())


def unwrapped(output: str) -> str:
    """A tool's output as it was printed. Codex wraps some in JSON, with the exit code."""
    with suppress(ValueError, RecursionError):
        match json.loads(output) if output.startswith('{"output":') else None:
            case {"output": str(printed), "metadata": {"exit_code": int(code)}, **others} if not others:
                return f"Exit code: {code}\nOutput:\n{printed}" if code else printed
    return output


def output_gist(output: str | None) -> str:
    """The start of a tool's output, after the heading that Codex puts on each. With nothing else, how it ended."""
    output = unwrapped(output or "")
    heading = _CODEX_HEADING.match(output)
    if not heading:
        return gist(output)
    endings = [line for line in heading[0].splitlines() if line.startswith(("Process", "Exit code", "Script"))]
    return gist(heading.string[heading.end() :]) or " ".join(endings)


def visible_space(text: str) -> Markup:
    """The same text, with each space and tab in an element that the style draws."""
    space = {" ": Markup('<i class="space"> </i>'), "\t": Markup('<i class="tab">\t</i>')}
    return Markup().join(space.get(piece) or printable(piece) for piece in re.split(r"([ \t])", text))


def with_code(sentence: str) -> Markup:
    """One of our own sentences, in which a command stands between backticks."""
    pieces = enumerate(printable(sentence).split("`"))
    return Markup().join(Markup("<code>{}</code>").format(piece) if index % 2 else piece for index, piece in pieces)


def or_pruned(text: str, step: PageStep) -> str:
    return text.replace(MASK, PRUNED) if step.is_pruned else text


def within(path: str, folder: str | None) -> str:
    """A path from a folder, if it is inside."""
    return path.removeprefix(f"{folder}/").removeprefix(f"{folder}\\") if folder else path


def excerpt(text: str, pattern: Pattern | None, *, is_whole: bool = False) -> Markup:
    """The start of a text or, with a pattern, the part around its first match, which is marked."""
    match = pattern.search(text) if pattern else None
    start, end = match.span() if match else (0, 0)
    room = len(text) if is_whole else GIST_CHARACTERS_MAX
    first = 0 if end <= room else max(start - room // 2, 0)
    last = first + room
    pieces = ("…" * (first > 0) + text[first:start], text[start : min(end, last)], text[end:last])
    before, found, after = (printable(uncoloured(piece)) for piece in pieces)
    marked = Markup("<mark>{}</mark>").format(found) if found else Markup()
    return before + marked + after + "…" * (last < len(text))


def is_day(text: str) -> bool:
    try:
        return date.fromisoformat(text).isoformat() == text
    except ValueError:
        return False


def arguments(call: ToolCall) -> list[Argument]:
    """A call's input by name, so that a command or a file reads as it was written and not as escaped JSON."""
    return [
        Argument(name, value if isinstance(value, str) else as_json(value))
        for name, value in arguments_of(call).items()
    ]


def call_gist(call: ToolCall, project: str | None = None) -> str:
    """What a call was about, with paths relative to the project."""
    named = arguments_of(call)
    if telling := next((named[name] for name in _TELLING if named.get(name)), None):
        text = " ".join(map(str, telling)) if isinstance(telling, list) else str(telling)
    else:
        text = " · ".join(islice(_leaves(named), GIST_VALUES_MAX)) if named else call.input or ""
    return gist(within(text, project))


def _leaves(value: Any) -> Iterator[str]:
    pending = [value]
    while pending:
        match pending.pop():
            case dict(named):
                pending += reversed(named.values())
            case list(items):
                pending += reversed(items)
            case leaf:
                yield leaf if isinstance(leaf, str) else json.dumps(leaf)


def as_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, indent=2)


def image_source(image: ImageBlock) -> str | None:
    """The image as a data URL, if the log holds it and it is of a kind that can't run or fetch anything."""
    if image.media_type in _IMAGE_TYPES and image.data and _BASE64.fullmatch(image.data):
        return f"data:{image.media_type};base64,{image.data}"
    return None


def marked_snippet(hit: Hit) -> Markup:
    edges = [0, *chain.from_iterable(hit.matches), len(hit.snippet)]
    pieces = (printable(uncoloured(hit.snippet[start:end])) for start, end in pairwise(edges))
    return Markup().join(
        Markup("<mark>{}</mark>").format(piece) if index % 2 else piece for index, piece in enumerate(pieces)
    )


def session_name(session: SessionRow) -> str:
    return gist(names.session_name(session.session_id, session.title)) or session.session_id
