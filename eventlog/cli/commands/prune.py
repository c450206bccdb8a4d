from datetime import tzinfo
from functools import partial

import click

from eventlog.audit.pruning import PruneReport, lift_exclusion, prune
from eventlog.cli.auditing import confirm, reason_option, say
from eventlog.cli.opening import db_option, open_for_reading, open_for_writing
from eventlog.cli.options import project_option, resolved, tag_filter_option, tz_option
from eventlog.cli.output import warn
from eventlog.display import plural
from eventlog.log import EventLog
from eventlog.reports.filters import read_filters, read_time, resolve_session

_SESSIONS_SHOWN_MAX = 20


@click.command("prune")
@click.option("--before", metavar="TIME", help="Only sessions last active before this day or time: 2026-04-02 or 90d.")
@project_option
@click.option("--session", "sessions", metavar="ID", multiple=True, help="Only this session. Repeatable.")
@tag_filter_option
@click.option(
    "--exclude", is_flag=True, help="With --project: take its subfolders and its name too, and never store them again."
)
@click.option("--lift", is_flag=True, help="With --project: end its exclusion, and prune nothing.")
@click.option("--dry-run", is_flag=True, help="Only show what would go.")
@reason_option
@click.option("--yes", "-y", is_flag=True, help="Prune without asking.")
@tz_option
@db_option
def command(
    before: str | None,
    project: str | None,
    sessions: tuple[str, ...],
    tags: tuple[str, ...],
    exclude: bool,
    lift: bool,
    dry_run: bool,
    reason: str | None,
    yes: bool,
    tz: tzinfo | None,
) -> None:
    """Remove what was said in some sessions, and give the space back. Totals and checkpoints stay valid.

    It takes the sessions that meet every condition, with their subagents, shows them, and asks.
    It never touches the agents' own files.

    \b
    eventlog prune --before 90d --yes
    eventlog prune --project clients/acme --exclude --reason "contract ended"
    """
    if before is None and project is None and not (sessions or tags):
        raise click.UsageError("say what to prune: give --before, --project, --session or --tag")
    if (exclude or lift) and (project is None or before or sessions or tags):
        raise click.UsageError(f"--{'lift' if lift else 'exclude'} goes with --project, and no other condition")
    if lift and (exclude or dry_run):
        raise click.UsageError("--lift goes with neither --exclude nor --dry-run")
    limit, filters = read_time("before", before, tz), read_filters(project=project, tags=tags)
    if len(dict(filters.tags)) < len(set(filters.tags)):
        raise click.UsageError("--tag gives one key two values, and no session has both")
    log = open_for_reading() if dry_run else open_for_writing(create=False)
    if lift and project:
        lift_exclusion(log, project)
        say(f"{project} is no longer excluded. The next import stores its transcripts; what was pruned stays pruned.")
        return
    if not exclude:  # An exclusion may well come before the project's first session.
        resolved(log, filters)
    chosen = [resolve_session(log, name) for name in sessions] or None
    run = partial(
        prune,
        log,
        before=limit,
        project=project,
        session=chosen,
        tags=dict(filters.tags),
        exclude=exclude,
        reason=reason,
    )
    if dry_run or not yes:
        plan = run(preview=True)
        if dry_run or plan.events or exclude:
            _show(log, plan, is_done=False, exclude=exclude)
            if exclude:
                say(f"Would exclude {project} and its subfolders: nothing more of them would be stored.")
            if dry_run:
                return
            confirm("This can't be undone. Prune?", "nothing was pruned")
    size = _size(log)
    report = run()
    _show(log, report, is_done=True, exclude=exclude)
    if report.events and report.ok:
        say(f"The log went from {size} to {_size(log)}.")
        warn("Original transcripts, backups and exports still have the content.")
    if exclude:
        say(f"{project} is excluded. To store it again, run this with --lift in place of --exclude.")
    if not report.ok:
        raise click.exceptions.Exit(1)


def _size(log: EventLog) -> str:
    """The file's own size would leave out what is still in its write-ahead log."""
    [(size,)] = log.store.fetch("SELECT page_count * page_size FROM pragma_page_count, pragma_page_size")
    return f"{size / 1e6:,.1f} MB"


def _show(log: EventLog, report: PruneReport, *, is_done: bool, exclude: bool) -> None:
    what = f"{plural(report.events, 'event')} in {plural(len(report.sessions), 'session')}"
    say("Found nothing to prune." if not report.events else f"Pruned {what}." if is_done else f"Would prune {what}:")
    if not is_done:
        for session_id in report.sessions[:_SESSIONS_SHOWN_MAX]:
            sql = "SELECT substr(ended_at, 1, 10), project, title FROM sessions WHERE session_id = ?"
            facts = [fact for row in log.store.fetch(sql, (session_id,)) for fact in row if fact]
            say(f"  {'  '.join([session_id, *facts])}")
        if len(report.sessions) > _SESSIONS_SHOWN_MAX:
            say(f"  and {len(report.sessions) - _SESSIONS_SHOWN_MAX:,} more")
    for project in dict.fromkeys(report.in_subfolders.values()) if exclude and not is_done else ():
        say(f"This includes the subfolder {project}.")
    for session_id, project in () if exclude else report.in_subfolders.items():
        if session_id not in report.sessions:
            say(f"{session_id} is left, because it is in the subfolder {project}.")
    for session_id, fork in report.kept.items():
        say(f"{session_id} is kept, because the fork {fork} needs its history. Prune the two together.")
    for problem in report.remaining:
        warn(f"{'Remains' if is_done else 'Would remain'}: {problem}")
