from datetime import tzinfo

import click

from eventlog.cli.options import db_option, open_for_reading, resolve_session, tz_option
from eventlog.cli.output import print_json_array
from eventlog.cli.transcript import print_transcript


@click.command("replay")
@click.argument("session")
@click.option("--version", type=click.IntRange(0), metavar="N", help="As the session stood at this version.")
@click.option("--full", is_flag=True, help="Show all of each tool input and output, not only the start.")
@click.option("--json", "as_json", is_flag=True, help="Print the array of messages.")
@tz_option
@db_option
def command(session: str, version: int | None, full: bool, as_json: bool, tz: tzinfo | None) -> None:
    """Show a session as a transcript, each tool call beside its result."""
    log = open_for_reading()
    replayed = log.session(resolve_session(log, session), version=version)
    if as_json:
        print_json_array(message.to_dict() for message in replayed.messages)
    else:
        print_transcript(log, replayed, tz, full=full)
