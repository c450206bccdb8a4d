"""What `run` and `proxy` share: their options, and what they say at the end."""

import json
import logging
import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import attrs
import click

from eventlog.cli.opening import db_option, log_path, open_for_reading, open_for_writing
from eventlog.cli.options import one_value_each
from eventlog.cli.output import warn
from eventlog.cli.tables import Dollars
from eventlog.display import plural, printable
from eventlog.errors import BadInput, EventLogError, Excluded
from eventlog.log import EventLog
from eventlog.model.messages import ConversationMessage
from eventlog.model.payloads import SessionDetails, UsageReport
from eventlog.model.times import now
from eventlog.replay.player import LiveFrom, Player
from eventlog.replay.runs import HOSTS_TAG, Hosts, latest_run
from eventlog.reports.filters import read_tag, resolve_session
from eventlog.store.exclusions import Exclusions
from eventlog.store.rows import seal_payload
from projections import Filters
from projections.copies.proxied import PLAYBACKS_STREAM
from projections.token_report import token_totals

if TYPE_CHECKING:
    from eventlog.recording.recording import Recording
    from eventlog.recording.sessions import OneSession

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
    click.option(
        "--play", metavar="RUN", help="Answer from this session or file. Shell commands and local tools still run."
    ),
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

    def recording(
        self, details: SessionDetails, tags: dict[str, str], *, is_one_run: bool, hosts: Hosts, allowed: Hosts
    ) -> "Recording":
        """`details` and `tags` are what the command itself knows about the sessions."""
        from eventlog.recording.recording import Recording
        from eventlog.recording.sessions import SortedSessions, new_session_id

        handler = logging.StreamHandler()
        handler.setFormatter(_Formatter())
        logging.getLogger("eventlog").addHandler(handler)
        click.get_current_context().call_on_close(lambda: logging.getLogger("eventlog").removeHandler(handler))
        if self.play is None and (self.live_from or self.ignore):
            raise click.UsageError("--live-from and --ignore go with --play")
        if self.play is not None and not self.live_from and (self.session or self.tags):
            raise click.UsageError("--play records nothing, so --session and --tag need --live-from too")
        player = None if self.play is None else self._player(self.play, allowed)
        hosts = Hosts.of(*hosts.names, *(player.hosts.names if player else ()))
        on_played = partial(_note_played, Path(log_path()).expanduser())
        if player and not self.live_from:
            return Recording(player=player, hosts=hosts, on_played=on_played)
        log = open_for_writing()
        if Exclusions(log.store).covering(None, details.project):
            raise Excluded
        tags = tags | ({HOSTS_TAG: " ".join(hosts.names)} if hosts.names else {})
        session_id = self.session or (new_session_id("fork") if player else self.session)
        sessions = SortedSessions(
            log,
            session_id,
            tags | one_value_each(map(read_tag, self.tags)),
            details,
            is_one_run=is_one_run,
        )
        if player and not _is_file(self.play or ""):
            sessions.fork_of(player.session_id)
        return Recording(sessions, player, raises=self.on_error == "raise", hosts=hosts, on_played=on_played)

    def _player(self, recording: str, allowed: Hosts) -> Player:
        player = partial(Player, live_from=self.live_from, ignore=self.ignore, allowed=allowed)
        if _is_file(recording):
            from eventlog.adapters.run_files import loaded

            with loaded(Path(recording)) as (log, session_id):
                return player(log, session_id, name=recording)
        if Path(recording).suffix in (".yaml", ".yml"):
            raise BadInput(f"there is no file {recording}; `eventlog run --to {recording}` records one")
        log = open_for_reading()
        return player(log, latest_run(log, recording if recording.endswith("~1") else resolve_session(log, recording)))


def _is_file(recording: str) -> bool:
    """A session may well be named after the program, which is a file too."""
    from eventlog.recording.run_file import is_run_file

    path = Path(recording)
    return path.is_file() and (path.suffix in (".yaml", ".yml", ".json", ".jsonl") or is_run_file(path))


def _note_played(path: Path, answer: ConversationMessage) -> None:
    """So that the agent's transcript of this playback adds no cost to the log, if there is a log to write to."""
    if answer.usage and os.access(path, os.W_OK):
        try:
            with EventLog(path) as log:
                log.write([seal_payload(PLAYBACKS_STREAM, UsageReport(usage=answer.usage, model=answer.model), now())])
        except EventLogError as error:
            logging.getLogger("eventlog").warning("the log will not know that this call was played: %s", error)


class _Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return f"eventlog: {printable(record.getMessage())}"


def print_summary(recording: "Recording", no_call_advice: str) -> None:
    """Raises PlaybackMismatch if the program did not ask what was recorded."""
    player, sessions = recording.player, recording.sessions
    if player:
        fetches = f" and {plural(len(player.played_fetches), 'HTTP exchange')}" if player.played_fetches else ""
        warn(
            f"eventlog: played {len(player.played)} of {plural(len(player.steps), 'step')}{fetches} from {player.name}"
        )
        for fetch in player.sent_again:
            warn(
                f"eventlog: sent {fetch.request.method} {fetch.request.url} again, as it had failed or had no response"
            )
    if sessions:
        _print_recorded(sessions)
    if failures := recording.failures:
        warn(f"eventlog: {plural(len(failures), 'call')} could not be recorded; the last because {failures[-1]}")
    if not recording.has_seen_a_call:
        warn(f"eventlog: saw no model call. {no_call_advice}")
    elif player and sessions and not sessions.opened:
        warn("eventlog: no call went to the model, so no fork was made")
    if player:
        player.finish()


def _print_recorded(sessions: "OneSession") -> None:
    """Each session that has no parent among them, with those beneath it."""
    log = sessions.log
    families = {
        session_id: [member.session_id for member in log.sessions(Filters(session_id, subagents=True))]
        for session_id in sessions.tops()
    }
    for session_id, family in list(families.items())[:_SESSIONS_SHOWN_MAX]:
        beneath = f", in {len(family):,} sessions" if len(family) > 1 else ""
        warn(f"eventlog: recorded {session_id}: {_totals(log, session_id)}{beneath}")
    sql = """
        SELECT count(*) FROM erased_events JOIN events USING (position)
        WHERE session_id IN (SELECT value FROM json_each(?))
    """
    if masked := log.store.fetch(sql, (json.dumps([name for family in families.values() for name in family]),))[0][0]:
        warn(f"eventlog: {plural(masked, 'event')} had content that was erased before, and it was masked")
    if len(families) > _SESSIONS_SHOWN_MAX:
        warn(f"eventlog: and {len(families) - _SESSIONS_SHOWN_MAX:,} more, which `eventlog sessions` lists")


def _totals(log: EventLog, session_id: str) -> str:
    log.ready("costs")
    with log.store.snapshot() as db:
        totals = token_totals(db, Filters(session_id, subagents=True))
    parts = [plural(totals.responses, "call")]
    parts += [] if totals.total_tokens is None else [plural(totals.total_tokens, "token")]
    parts += [f"{plural(totals.unknown_responses, 'call')} of unknown usage"] if totals.unknown_responses else []
    cost = Dollars([totals.cost_microdollars])(totals.cost_microdollars, totals.unpriced_tokens)
    return ", ".join([*parts, cost.text if cost else "no known price"])
