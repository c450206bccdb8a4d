import sys

import click

from eventlog.cli.options import db_option, open_for_reading
from eventlog.cli.output import safe_json
from eventlog.export.jsonl import event_lines


@click.command("export")
@click.option("--format", "form", type=click.Choice(["jsonl"]), default="jsonl", help="The form to write.")
@db_option
def command(form: str) -> None:
    """Print whole events, one a line. `eventlog import` reads them back."""
    for line in event_lines(open_for_reading()):
        sys.stdout.buffer.write(safe_json(line).encode())
