import signal
import time
from collections.abc import Iterator
from contextlib import suppress
from datetime import tzinfo
from itertools import islice

import click

from eventlog.cli.feed import Feed, as_json_line
from eventlog.cli.opening import db_option, open_for_reading
from eventlog.cli.options import project_option, resolved, tag_filter_option, tz_option
from eventlog.export.selection import selected
from eventlog.log import FOLLOW_POLL_S, EventLog
from eventlog.model.event import Event
from eventlog.reports.filters import read_filters
from projections import Filters

_EVENTS_SHOWN = 10


@click.command("tail")
@click.option("--session", metavar="ID", help="Only this session and its subagents, named by any unique prefix.")
@project_option
@click.option("--agent", metavar="NAME", help="Only this agent's sessions, as in claude-code or codex.")
@tag_filter_option
@click.option(
    "-n",
    "--last",
    type=click.IntRange(0),
    metavar="N",
    help=f"Begin with the last N events. Default: {_EVENTS_SHOWN}.",
)
@click.option("--after", type=click.IntRange(0), metavar="POSITION", help="Begin after this position.")
@click.option("--no-follow", is_flag=True, help="Stop at the end of the log.")
@click.option("--json", "as_json", is_flag=True, help="Print JSONL: each event whole, as one line of JSON.")
@tz_option
@db_option
def command(
    session: str | None,
    project: str | None,
    agent: str | None,
    tags: tuple[str, ...],
    last: int | None,
    after: int | None,
    no_follow: bool,
    as_json: bool,
    tz: tzinfo | None,
) -> None:
    """Show the latest events, and then each new one as it lands.

    \b
    eventlog tail --project . -n 50
    """
    if last is not None and after is not None:
        raise click.UsageError("give --last or --after, not both")
    log = open_for_reading()
    filters = resolved(log, read_filters(session, project, tags=tags, agent=agent)._replace(subagents=True))

    def is_shown(event: Event) -> bool:
        return as_json or event.type != "record"  # Those say nothing, and can outnumber the rest.

    if after is None:
        after = log.position
        backwards = (stored.event for stored in selected(log, filters, through=after, backwards=True))
        for event in islice(filter(is_shown, backwards), min(_EVENTS_SHOWN if last is None else last, after)):
            after = event.position - 1
    feed = Feed(log, tz)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        for event in filter(is_shown, _events(log, filters, after, follow=not no_follow)):
            if as_json:
                click.echo(as_json_line(event).encode())
            else:
                feed.print(event)


def _events(log: EventLog, filters: Filters, after: int, *, follow: bool) -> Iterator[Event]:
    while True:
        end = log.position
        yield from (stored.event for stored in selected(log, filters, after=after, through=end))
        if not follow:
            return
        after = max(after, end)
        time.sleep(FOLLOW_POLL_S)
