"""What `run` and `proxy` share: their options, and what they say at the end."""

import logging
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import attrs
import click

from eventlog.cli.opening import db_option, open_for_reading, open_for_writing
from eventlog.cli.options import one_value_each
from eventlog.cli.output import warn
from eventlog.cli.tables import Dollars
from eventlog.display import plural, printable
from eventlog.log import EventLog
from eventlog.model.payloads import SessionDetails
from eventlog.replay.player import LiveFrom, Player
from eventlog.reports.filters import read_tag, resolve_session

if TYPE_CHECKING:
    from eventlog.recording.exchange import Recording

_SESSIONS_SHOWN_MAX = 20


def _read_step(_context: click.Context, _parameter: click.Parameter, text: str | None) -> LiveFrom:
    if text is None or text == "mismatch":
        return None if text is None else "mismatch"
    if not text.isdecimal() or not int(text):
        raise click.BadParameter(f"{text!r} is neither a step, counted from 1, nor the word mismatch")
    return int(text)


_OPTIONS = (
    click.option("--session", metavar="ID", help="The session to record in, or with --live-from the new fork's id."),
    click.option("--tag", "tags", metavar="KEY=VALUE", multiple=True, help="Label the sessions."),
    click.option("--play", metavar="SESSION", help="Answer from this session, with no model. Tools still really run."),
    click.option(
        "--live-from",
        metavar="STEP",
        callback=_read_step,
        help="With --play: from this step on, or from the first `mismatch`, call the model and record a fork.",
    ),
    click.option(
        "--ignore",
        metavar="PATTERN",
        multiple=True,
        help="With --play: a setting's path, or a regular expression for text that changes from run to run.",
    ),
    click.option(
        "--on-error",
        type=click.Choice(["raise", "warn"]),
        default="raise",
        help="If a call can't be recorded: make it fail (raise, the default), or warn and let it through.",
    ),
    db_option,
)


def recording_options(command: Callable[..., Any]) -> Callable[..., Any]:
    for option in reversed(_OPTIONS):
        command = option(command)
    return command


@attrs.frozen(kw_only=True)
class Choices:
    """The values of `recording_options`."""

    session: str | None
    tags: tuple[str, ...]
    play: str | None
    live_from: LiveFrom
    ignore: tuple[str, ...]
    on_error: str

    def recording(self, details: SessionDetails, tags: dict[str, str], *, is_one_run: bool) -> "Recording":
        """`details` and `tags` are what the command itself knows about the sessions."""
        from eventlog.recording.exchange import Recording
        from eventlog.recording.sessions import SortedSessions, new_session_id

        handler = logging.StreamHandler()
        handler.setFormatter(_Formatter())
        logging.getLogger("eventlog").addHandler(handler)
        if self.play is None and (self.live_from or self.ignore):
            raise click.UsageError("--live-from and --ignore go with --play")
        if self.play is not None and not self.live_from:
            if self.session or self.tags:
                raise click.UsageError("--play records nothing, so --session and --tag need --live-from too")
            log = open_for_reading()
            return Recording(player=Player(log, resolve_session(log, self.play), ignore=self.ignore))
        log, player, session_id = open_for_writing(create=self.play is None), None, self.session
        if self.play is not None:
            player = Player(log, resolve_session(log, self.play), live_from=self.live_from, ignore=self.ignore)
            session_id = session_id or new_session_id("fork")
        sessions = SortedSessions(
            log, session_id, tags | one_value_each(map(read_tag, self.tags)), details, is_one_run=is_one_run
        )
        if player:
            sessions.fork_of(player.session_id)
        return Recording(sessions, player, raises=self.on_error == "raise")


class _Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return f"eventlog: {printable(record.getMessage())}"


def print_summary(recording: "Recording") -> None:
    """Raises PlaybackMismatch if the program did not ask what was recorded."""
    player, sessions = recording.player, recording.sessions
    if player:
        warn(f"eventlog: played {len(player.played)} of {plural(len(player.steps), 'step')} from {player.session_id}")
    opened = sessions.opened if sessions else []
    for session_id in opened[:_SESSIONS_SHOWN_MAX]:
        assert sessions
        warn(f"eventlog: recorded {session_id}: {_totals(sessions.log, session_id)}")
    if len(opened) > _SESSIONS_SHOWN_MAX:
        warn(f"eventlog: and {len(opened) - _SESSIONS_SHOWN_MAX:,} more, which `eventlog sessions` lists")
    if failures := recording.failures:
        warn(f"eventlog: {plural(len(failures), 'call')} could not be recorded; the last because {failures[-1]}")
    if not recording.has_seen_a_call:
        warn("eventlog: saw no model call. A program that ignores the base-URL variables goes round the proxy.")
    elif player and sessions and not player.is_live:
        warn("eventlog: no call went to the model, so no fork was made")
    if player:
        player.finish()


def _totals(log: EventLog, session_id: str) -> str:
    totals = log.token_totals(session=session_id)
    parts = [plural(totals.responses, "call")]
    parts += [] if totals.total_tokens is None else [plural(totals.total_tokens, "token")]
    parts += [f"{plural(totals.unknown_responses, 'call')} of unknown usage"] if totals.unknown_responses else []
    cost = Dollars([totals.cost_microdollars])(totals.cost_microdollars, totals.unpriced_tokens)
    return ", ".join([*parts, cost.text if cost else "no known price"])
