import click

from eventlog.cli.opening import db_option, open_for_reading
from eventlog.cli.options import filter_options, output_options, resolved
from eventlog.cli.output import print_data
from eventlog.cli.tables import print_table, short_ids
from eventlog.display import local_time, project_name
from projections import Filters
from projections.sessions import SessionSummary


@click.command("sessions")
@filter_options
@output_options
@db_option
def command(filters: Filters, output: str) -> None:
    """List sessions, oldest first, with subagents under their parent."""
    log = open_for_reading()
    sessions = log.sessions(resolved(log, filters)._replace(subagents=True))
    if output != "table":
        print_data(output, SessionSummary._fields, sessions)
        return
    short, rows = short_ids(log), []
    depths: dict[str | None, int] = {}
    for each in sessions:
        depth = depths[each.session_id] = depths.get(each.parent_session_id, -1) + 1
        name = f"{'  ' * (depth - 1)}{'└ ' if depth else ''}{short[each.session_id]}"
        started = local_time(each.started_at, filters.tz)
        rows.append((name, started, project_name(each.project), each.message_count, each.status, each.title))
    print_table(("session", "started", "project", "messages", "status", "title"), rows, squeeze=("project", "title"))
