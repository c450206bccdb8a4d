import click

from eventlog.cli.importing import print_summary, progress_bar, say_notice
from eventlog.cli.opening import db_option, open_for_writing
from eventlog.display import plural
from eventlog.ingest.reparsing import reparse


@click.command("reparse")
@click.option("--json", "as_json", is_flag=True, help="Print the summary as JSON.")
@db_option
def command(as_json: bool) -> None:
    """Read transcripts and recorded answers again with today's parsers, and append corrections.

    Run it after an upgrade. It reads the log's own copies, so the files may be gone. It changes no event, and it is
    safe to interrupt and to run again.

    \b
    eventlog reparse
    """
    log = open_for_writing(create=False)
    with progress_bar("Reparsing", in_bytes=False) as on_progress:
        summary = reparse(log, on_progress=on_progress)
    for notice in summary.notices:
        say_notice(notice)
    outcome = "nothing needed correcting"
    if summary.sessions:
        outcome = (
            f"corrected {plural(summary.sessions, 'session')}: "
            f"appended {plural(summary.events, 'event')} and withdrew {summary.withdrawn:,}"
        )
    print_summary(summary, f"Read {plural(summary.sources, 'source')} again; {outcome}.", as_json=as_json)
