import click

from eventlog.cli.opening import db_option, open_for_reading
from eventlog.cli.options import needs_extra, project_option, resolved
from projections import Filters


@click.command("mcp")
@project_option
@db_option
def command(project: str | None) -> None:
    """Let an agent search its own history, as a read-only MCP server on standard input and output.

    With --project it answers about that project alone, and offers no SQL.

    \b
    claude mcp add history -- eventlog mcp --project . --db ~/agents.db
    """
    with needs_extra("mcp"):
        from eventlog.mcp.server import build_server

    log = open_for_reading()
    build_server(log, resolved(log, Filters(project=project)).project).run()
