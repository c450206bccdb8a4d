import sys

import click

from eventlog.cli.opening import db_option, open_for_writing
from eventlog.errors import BadInput
from eventlog.formats.plain import read_strictly


@click.command("append")
@click.argument("session")
@click.option("--expected-version", type=click.IntRange(0), metavar="N", help="Fail unless the session is at N.")
@click.option("--event-id", metavar="ID", help="Makes a retry of the same messages write nothing.")
@db_option
def command(session: str, expected_version: int | None, event_id: str | None) -> None:
    """Append messages from standard input to a session, all or none.

    Give one message a line, or one JSON message or array. Prints the session's new version.

    \b
    echo '{"role":"user","blocks":[{"type":"text","text":"2+2?"}]}' | eventlog append s1

    \b
    eventlog append s1 < messages.jsonl
    """
    try:
        messages = read_strictly(sys.stdin.buffer.read())
    except BadInput as error:
        raise BadInput(f"standard input, {error}; nothing was appended") from None
    log = open_for_writing()
    click.echo(log.append(session, *messages, expected_version=expected_version, event_id=event_id))
