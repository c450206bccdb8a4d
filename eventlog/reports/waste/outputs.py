"""Which tool outputs were avoidable, and where they lie in a conversation's requests."""

import re
from collections.abc import Iterator
from functools import cached_property
from sqlite3 import Connection
from typing import Any, NamedTuple

import attrs

from eventlog.built_in import read_call
from eventlog.model.payloads import MASK
from eventlog.reports.waste.causes import HUGE_OUTPUT, REPEATED_FAILURE, REPEATED_READ, Cause, Finding
from eventlog.reports.waste.requests import Request, Span
from projections.conversation import is_prompt
from projections.events import Event

HUGE_TOKENS_MIN = 10_000
HUGE_TOKENS_NEEDED = 2_000  # What a filtered output might have taken.
_READ_TOKENS_MIN = 100  # A shorter one may only say that the file is unchanged, or empty.
_BYTES_A_TOKEN_MIN = 2  # A request that grew by more than this allows had something else added, such as an image.

_PRINTS_A_FILE = re.compile(r"(cat|nl|head|tail|sed -n|Get-Content) [^;&<>\n]*")
# What a shell tool adds to a command's output, and is new each time.
_SHELL_TIMING = re.compile(r'^(Chunk ID|Wall time|Process Group PGID):? .*|"duration_seconds": ?[\d.]+', re.MULTILINE)
_DESCRIPTION = re.compile(r'"(?:description|explanation|justification)": ?"(?:[^"\\]|\\.)*+"')
_WAITS = re.compile(r"\bsleep \d")  # To wait and look again is no blind repeat.
_WORD_WITH_A_DIGIT = re.compile(r"\b(?=[^\W\d]*+\d)\w+")


class Pairing(NamedTuple):
    call_position: int
    call_block: int
    is_error: bool
    is_denied: bool


class Tools:
    """What the log knows of one session's tool calls."""

    def __init__(self, db: Connection, session_id: str) -> None:
        sql = """
            SELECT result_position, result_block, call_position, call_block, is_error, denied FROM tool_pairings
            WHERE session_id = ? AND call_position IS NOT NULL AND result_position IS NOT NULL
        """
        self.pairings = {row[:2]: Pairing._make(row[2:]) for row in db.execute(sql, (session_id,))}
        self._mapped_kinds = dict(db.execute("SELECT tool, kind FROM tool_mappings"))

    def actions(self, name: str, arguments: str) -> list[tuple[str, str | None]]:
        if name in self._mapped_kinds:
            return [(self._mapped_kinds[name], None)]
        return list(read_call(name, arguments))


@attrs.frozen(slots=False)
class _Output:
    position: int
    name: str
    arguments: str
    actions: list[tuple[str, str | None]]
    block: dict[str, Any]
    pairing: Pairing
    span: Span

    @cached_property
    def subject(self) -> str:
        """What was asked for. A call is the same however the model describes it."""
        return f"{self.name} {_DESCRIPTION.sub('', self.arguments)}"

    @property
    def detail(self) -> str:
        targets = ", ".join(target for _, target in self.actions if target)
        return f"{self.name}: {targets or self.arguments}"

    @property
    def is_comparable(self) -> bool:
        """Equal masks may hide different texts."""
        return MASK not in self.arguments and MASK not in self.block["output"]

    @property
    def is_read(self) -> bool:
        return bool(self.actions) and all(
            kind == "read" or (kind == "command" and _PRINTS_A_FILE.fullmatch(target or ""))
            for kind, target in self.actions
        )

    @property
    def changes_nothing(self) -> bool:
        return self.is_read or {kind for kind, _ in self.actions} == {"search"}


class _Read(NamedTuple):
    detail: str
    content: tuple[str, object]
    tokens: int


class Burden(NamedTuple):
    """Avoidable tokens that each request sends again."""

    finding: Finding
    span: Span


class Context:
    """Follows a conversation, request by request. `burdens` are the latest one's avoidable parts, in order."""

    def __init__(self, tools: Tools) -> None:
        self.burdens: list[Burden] = []
        self._tools = tools
        self._calls: dict[tuple[int, int], dict[str, Any]] = {}
        self._reads: dict[str, _Read] = {}  # The latest of each subject, while the context holds it.
        self._failures: dict[str, str] = {}  # The errors since anything last happened that might mend them.

    def advance(self, previous: Request, request: Request) -> Burden | None:
        """Take in a request's news. If it was made only because of a repeated failure, returns the burden of that."""
        if request.size < previous.size:
            self._shrink(previous.size - request.size)
        new: list[Burden] = []
        news = list(self._news(previous, request))
        for output in news:
            if output is None:
                self._failures.clear()
            elif cause := self._judge(output):
                finding = Finding(cause, output.detail, None if previous.is_copy else output.position)
                needed = HUGE_TOKENS_NEEDED if cause is HUGE_OUTPUT else 0
                new.append(Burden(finding, Span(output.span.start + needed, output.span.end)))
        if news and len(news) == sum(burden.finding.cause is REPEATED_FAILURE for burden in new):
            self.burdens.append(Burden(new[0].finding, Span(min(previous.size, request.size), new[-1].span.end)))
            return self.burdens[-1]
        self.burdens += new
        return None

    def _shrink(self, tokens: int) -> None:
        """The log doesn't say what left the context, so take it that any output went which could have."""
        self._reads = {subject: read for subject, read in self._reads.items() if read.tokens > 2 * tokens}
        self.burdens = [
            Burden(burden.finding, Span(burden.span.start - tokens, burden.span.end - tokens))
            for burden in self.burdens
            if burden.span.tokens > 2 * tokens and burden.span.start >= tokens
        ]

    def _news(self, previous: Request, request: Request) -> Iterator[_Output | None]:
        """Each new output with its place in the request, and None for each prompt.

        A provider counts only whole requests. So the growth since the last one, less the answer, is shared among the
        new texts by their length.
        """
        messages = [event for event in request.news if event.type == "message"]
        answers = [event for event in messages if event.form["role"] == "assistant"]
        others = [event for event in messages if event.form["role"] != "assistant"]
        for event in answers:
            self._calls |= {(event.position, index): block for index, block in enumerate(event.form["blocks"])}
        growth = max(0, request.size - previous.size)
        answer_bytes, other_bytes = _bytes_in(answers), _bytes_in(others)
        by_length = growth * answer_bytes / max(1, answer_bytes + other_bytes)
        answer_tokens = min(growth, max(by_length, previous.output))
        tokens_a_byte = min((growth - answer_tokens) / max(1, other_bytes), 1 / _BYTES_A_TOKEN_MIN)
        end = request.size - growth + answer_tokens
        for event in others:
            if is_prompt(event):
                yield None
            for index, block in enumerate(event.form["blocks"]):
                start, end = end, end + _bytes_of(block) * tokens_a_byte
                pairing = self._tools.pairings.get((event.position, index))
                if pairing and (call := self._calls.get(pairing[:2])):
                    name, arguments, span = call["name"], call["input"], Span(round(start), round(end))
                    yield _Output(
                        event.position, name, arguments, self._tools.actions(name, arguments), block, pairing, span
                    )

    def _judge(self, output: _Output) -> Cause | None:
        if self._fails_again(output):
            return REPEATED_FAILURE
        if self._is_read_again(output):
            return REPEATED_READ
        return HUGE_OUTPUT if output.span.tokens >= HUGE_TOKENS_MIN else None

    def _fails_again(self, output: _Output) -> bool:
        has_failed = output.pairing.is_error and not output.pairing.is_denied and output.is_comparable
        # Times and process ids differ from one try to the next.
        error = _WORD_WITH_A_DIGIT.sub("", _SHELL_TIMING.sub("", output.block["output"])) if has_failed else None
        if error is not None and self._failures.get(output.subject) == error:
            return not _WAITS.search(output.arguments)
        if not output.changes_nothing:  # Even a command that failed may have done part of its work.
            self._failures.clear()
        if error is None:
            self._failures.pop(output.subject, None)
        else:
            self._failures[output.subject] = error
        return False

    def _is_read_again(self, output: _Output) -> bool:
        for kind, path in output.actions:
            if kind == "edit" and path:  # To look at a file after editing it is no waste.
                self._reads = {subject: read for subject, read in self._reads.items() if path not in read.detail}
        if not output.is_read:
            return False
        earlier = self._reads.pop(output.subject, None)
        if output.pairing.is_error or not output.is_comparable:
            return False
        content = _SHELL_TIMING.sub("", output.block["output"]), output.block.get("attachments")
        self._reads[output.subject] = _Read(output.detail, content, output.span.tokens)
        return earlier is not None and earlier.content == content and output.span.tokens >= _READ_TOKENS_MIN


def _bytes_in(messages: list[Event]) -> int:
    return sum(_bytes_of(block) for event in messages for block in event.form["blocks"])


def _bytes_of(block: dict[str, Any]) -> int:
    return sum(len(block.get(key, "").encode()) for key in ("text", "input", "output", "thinking"))
