from pathlib import Path

import click

from eventlog.audit.backups import backup
from eventlog.audit.salvage import Salvage, salvage
from eventlog.cli.auditing import open_as_it_is, say
from eventlog.cli.opening import db_option, log_path, wait_s
from eventlog.cli.output import warn
from eventlog.display import plural


@click.command("backup")
@click.argument("path")
@click.option("--salvage", "is_salvage", is_flag=True, help="Copy what a damaged log still has. Exit 1 on any loss.")
@click.option("--no-content", is_flag=True, help="Leave out what was said. The copy keeps figures, tags and projects.")
@click.option("--no-projects", is_flag=True, help="With --no-content: leave out the projects' names too.")
@db_option
def command(path: str, is_salvage: bool, no_content: bool, no_projects: bool) -> None:
    """Copy the log to PATH, a new file, and verify the copy. Writers can carry on meanwhile.

    \b
    eventlog backup backups/monday.db
    eventlog backup saved.db --salvage
    eventlog backup totals.db --no-content
    """
    if no_projects and not no_content:
        raise click.UsageError("--no-projects goes with --no-content")
    if no_content and is_salvage:
        raise click.UsageError("give --no-content or --salvage, not both")
    if not is_salvage:
        log = open_as_it_is()
        copy = backup(log, path, content=not no_content, projects=not no_projects)
        what = plural(copy.events, "event") + " without their content" * no_content
        say(f"Copied {what} to {path}, and verified the copy.")
        if log.store.private.texts:
            warn(f"No backup has {log.store.private.path}, which keeps redacted texts out. Keep that file safe too.")
        return
    result = salvage(Path(log_path()), path, wait_s())
    say(f"Saved {plural(result.saved, 'event')} to {path}, and verified the copy.")
    _say_losses(result)
    if not result.is_whole:
        raise click.exceptions.Exit(1)


def _say_losses(result: Salvage) -> None:
    if result.is_whole:
        say("Nothing was lost. Your checkpoints verify against the copy.")
        return
    if result.lost:
        say(f"Lost {plural(sum(result.lost.values()), 'event')}:")
    for session_id, count in result.lost.items():
        say(f"  {'(session unknown)' if session_id is None else session_id}: {plural(count, 'event')}")
    if not result.is_end_known:
        say("The log's record of its own length is gone, so later events may have been lost too.")
    if not result.has_log_id:
        say("The log's id was lost, so each event's content was checked, but not its session, type or times.")
    if result.unchanged:
        say(f"Checkpoints of up to {plural(result.unchanged, 'event')} verify against the copy. Larger ones do not.")
    else:
        say("No old checkpoint verifies against the copy.")
    say("Keep the damaged file, import the transcripts that you still have into the copy, and make a new checkpoint.")
