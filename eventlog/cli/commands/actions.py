import json
import os
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from datetime import tzinfo
from typing import TYPE_CHECKING, Any

import click

from eventlog.cli.opening import db_option, open_for_reading, open_for_writing
from eventlog.cli.options import filter_options, mention_pruned, output_options, resolved
from eventlog.cli.output import print_data, safe_json, warn
from eventlog.cli.tables import PathText, id_shortener, note, print_table
from eventlog.display import local_time, plural
from eventlog.log import FOLLOW_POLL_S, EventLog
from eventlog.reports.actions import ActionFilters, ActionReport, actions, map_tool, unreadable_actions
from eventlog.reports.freshness import catch_up
from projections import Filters
from projections.actions import KINDS, STATUSES
from projections.sessions import title_from

if TYPE_CHECKING:
    from eventlog.reports.risks.rules import Risks


@click.command("actions")
@click.option("--kind", "kinds", multiple=True, type=click.Choice(KINDS), help="Only this kind; repeatable.")
@click.option("--status", "statuses", multiple=True, type=click.Choice(STATUSES), help="Only this outcome; repeatable.")
@click.option("--file", metavar="PATH", help="Only this file: its path, or its last parts.")
@click.option("--commit", metavar="HASH", help="Only the making of this commit.")
@click.option("--regex", metavar="PATTERN", help="Only where the target matches this regular expression.")
@click.option("--risky", is_flag=True, help="Only dangerous actions, each with the reason.")
@click.option("--rules", metavar="FILE", help="More rules for what is dangerous, in TOML.")
@click.option("--follow", is_flag=True, help="Print each new action as it lands, as one line of JSON.")
@click.option("--check", is_flag=True, help="Exit with 1 if any action is listed.")
@click.option("--limit", type=click.IntRange(1), metavar="N", help="Only the latest N.")
@click.option(
    "--map", "mappings", type=(str, click.Choice((*KINDS, "none")), str), multiple=True, metavar="TOOL KIND ARGUMENT",
    help="First record in the log that each call of TOOL is an action of this KIND, whose target is its ARGUMENT.",
)  # fmt: skip
@filter_options
@output_options
@db_option
def command(
    rules: str | None,
    follow: bool,
    check: bool,
    limit: int | None,
    mappings: tuple[tuple[str, str, str], ...],
    filters: Filters,
    output: str,
    **chosen: Any,
) -> None:
    """List the commands run, files read or edited, fetches, searches and commits.

    It sees what tools were asked to do. A file that a shell command wrote shows only as that command.

    \b
    eventlog actions --file src/billing.py --kind edit --limit 1
    eventlog actions --commit 6706f44
    eventlog actions --risky --since 7d
    """
    only = ActionFilters(**chosen)
    if follow and (check or output == "csv" or only.statuses):
        raise click.UsageError("--follow prints JSON before the outcome is known; drop --check, --csv and --status")
    if rules is not None and not (only.risky or follow):
        raise click.UsageError("--rules goes with --risky or --follow")
    for tool, kind, argument in mappings:
        map_tool(open_for_writing(create=False), tool, None if kind == "none" else kind, argument)
    log = open_for_reading()
    filters = resolved(log, filters)
    only = only._replace(file=only.file and _file_meant(log, only.file.strip()))
    risks = _risks(log, rules) if only.risky or follow else None
    if follow:
        _follow(log, _landing(log, filters, only, limit, risks))
        return
    with log.store.snapshot() as db:
        found = actions(db, filters, only, limit, risks=risks)[::-1]
        unreadable = unreadable_actions(db, filters) if only.risky else 0
    if check and found:  # What a CI job prints is kept, and many can read it.
        from eventlog.audit.concealing import Concealer

        (concealer := Concealer(log)).learn_sessions(action.session_id for action in found)
        found = concealer.conceal(found)
    if output != "table":
        columns = ActionReport._fields[: None if only.risky else -1]
        print_data(output, columns, (action[: len(columns)] for action in found))
    elif found:
        _print(log, found, filters.tz)
    else:
        note("No action matches." + " What a shell command did to a file can't be seen here." * bool(only.file))
    mention_pruned(log, filters)
    if unreadable:
        warn(f"{plural(unreadable, 'action')} could not be checked: the target was erased, or never recorded.")
    if check and found:
        raise click.exceptions.Exit(1)


def _file_meant(log: EventLog, path: str) -> str:
    """./cart.py is the file here, if there is one or the log knows one. Otherwise it was copied from somewhere else."""
    if path.split("/")[0] not in (".", ".."):
        return path
    here = os.path.realpath(path)
    with log.store.connection() as db:
        return here if os.path.lexists(here) or actions(db, Filters(), ActionFilters(file=here), 1) else path


def _risks(log: EventLog, path: str | None) -> "Risks":
    from eventlog.cli.auditing import read_text
    from eventlog.reports.risks.rules import Risks, read_rules  # Slow to import.

    return Risks(log.path, [] if path is None else read_rules(read_text(path)))


def _landing(
    log: EventLog, filters: Filters, only: ActionFilters, limit: int | None, risks: "Risks | None"
) -> Iterator[ActionReport]:
    """Each action from now on, after the earlier ones that a period or a limit asks for."""
    reached = 0 if limit or filters.since else log.position
    warn("Following the log for new actions.")
    while True:
        if log.position > reached:
            catch_up(log)
            with log.store.snapshot() as db:
                found = actions(db, filters, only._replace(after=reached), limit, risks=risks)
                reached, limit = max(reached, log.position - log.lag("actions").get("actions", 0)), None
            yield from reversed(found)
        time.sleep(FOLLOW_POLL_S)


def _follow(log: EventLog, landing: Iterator[ActionReport]) -> None:
    from eventlog.audit.concealing import Concealer
    from eventlog.reports.whereabouts import whereabouts

    concealer = Concealer(log)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        for action in landing:
            concealer.learn_sessions([action.session_id])
            line = (
                concealer.conceal(action)._asdict() | concealer.conceal(whereabouts(log, action.session_id))._asdict()
            )
            # Not sys.stdout, which for this command drops what nobody reads. A follower ends with its reader.
            click.echo(safe_json(json.dumps(line, ensure_ascii=False)).encode(), sys.__stdout__)


def _print(log: EventLog, found: list[ActionReport], tz: tzinfo | None) -> None:
    short, is_risky = id_shortener(log), bool(found[0].reason)
    rows = [
        (
            *(local_time(action.occurred_at, tz), short(action.session_id), action.reason or action.kind),
            f"exit {action.exit_code}" if action.exit_code and action.status == "error" else action.status,
            PathText(action.target) if action.target and action.kind in ("read", "edit") else action.target,
            "(typed by the person)" if action.actor == "person" else action.prompt and title_from(action.prompt),
        )
        for action in found
    ]
    headings = ("when", "session", "reason" if is_risky else "kind", "status", "target", "prompt")
    print_table(headings, rows, squeeze=("target", "prompt"), optional=("prompt", "session"))
