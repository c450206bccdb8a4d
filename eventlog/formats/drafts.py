"""Events that several agents' parsers build in the same way."""

from collections.abc import Iterable, Iterator
from typing import Any, Literal

import attrs

from eventlog.formats.base import Draft, other_record
from eventlog.formats.settings import Settings
from eventlog.model.checks import INTEGER_MAX
from eventlog.model.messages import ConversationMessage, TextBlock
from eventlog.model.payloads import Action, ApiError, UsageReport

COPY = "copy"  # The kind of a record that a fork copied, and that belongs to its parent alone.
_MICRODOLLARS = 10**6


class Facts:
    """What is known of a session, as drafts. Only a change is worth an event."""

    def __init__(self, agent: str) -> None:
        self._agent, self._settings = agent, Settings()
        self._project: str | None = None

    def update(self, version: str | None = None, project: str | None = None, **details: str | None) -> Iterator[Draft]:
        """`details` are fields of SessionDetails. A session stays in the project that it began in."""
        self._project = self._project or project
        return map(
            Draft, self._settings.changes(agent=self._agent, agent_version=version, project=self._project, **details)
        )


def timed(drafts: Iterable[Draft], occurred_at: str | None) -> list[Draft]:
    """Give a record's time to those of its drafts that have none of their own."""
    return [draft._replace(occurred_at=draft.occurred_at or occurred_at) for draft in drafts]


def as_copies(drafts: Iterable[Draft]) -> Iterator[Draft]:
    """What a fork copied from its parent. A copied call counts in the fork only if the log lacks the parent."""
    for draft in drafts:
        match draft.payload:
            case ConversationMessage() as message:
                yield draft._replace(payload=attrs.evolve(message, usage=None, inherited=True))
                if message.usage:
                    names = ("usage", "model", "response_id", "response_key", "stop_reason")
                    yield Draft(UsageReport(nested=True, **{name: getattr(message, name) for name in names}))
            case UsageReport() as report:  # One that is already nested would tie with the parent's.
                yield draft._replace(payload=attrs.evolve(report, nested=True, inherited=report.nested))
            case Action() | ApiError():
                yield other_record(COPY)
            case _:
                yield draft


def injected(text: str, **fields: Any) -> ConversationMessage:
    """Text that the agent put into the conversation as the user's."""
    return ConversationMessage("user", (TextBlock(text),), injected=True, **fields)


def typed_command(command: str, output: str, exit_code: int | None, label: str | None) -> Iterator[Draft]:
    """A shell command that the person ran, and that the model is then told of."""
    status: Literal["ok", "error", "unknown"] = "unknown" if exit_code is None else "error" if exit_code else "ok"
    yield Draft(injected(f"$ {command}\n{output}".rstrip()), label=label)
    yield Draft(Action("command", command, actor="person", status=status, exit_code=exit_code))


def whole_number(value: object) -> int | None:
    """An exit code or a status, which a record can do without."""
    return value if type(value) is int and abs(value) <= INTEGER_MAX else None


def microdollars(dollars: object) -> int | None:
    """What an agent says a call cost. Agents write 0 when they know no price."""
    is_amount = isinstance(dollars, int | float) and 0 < dollars < INTEGER_MAX / _MICRODOLLARS
    return round(dollars * _MICRODOLLARS) if is_amount else None  # type: ignore[operator]
