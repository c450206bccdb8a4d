import sys
from pathlib import Path

import click

from eventlog.audit.evidence import prove
from eventlog.audit.notes import SigningKey
from eventlog.cli.auditing import checkpoint_option, key_option, open_as_it_is
from eventlog.cli.options import db_option, resolve_session
from eventlog.errors import BadInput
from eventlog.export.whole_file import whole_file


@click.command("prove")
@click.argument("session")
@click.option(
    "--output", "-o", metavar="FILE", type=click.Path(path_type=Path), help="A new file. Default: standard output."
)
@key_option
@checkpoint_option("Tie the evidence to this earlier checkpoint, which its reader holds.")
@db_option
def command(session: str, output: Path | None, key: SigningKey | None, checkpoint: str | None) -> None:
    """Write one session's events with their proofs, for `eventlog check`."""
    if output is None and sys.stdout.isatty():
        raise click.UsageError("evidence is a file: give --output FILE, or redirect it")
    if output and output.exists():
        raise BadInput(f"{output} exists already; name a new file")
    log = open_as_it_is()
    session_id = resolve_session(log, session)
    if output is None:
        prove(log, session_id, sys.stdout.buffer, key=key, checkpoint=checkpoint)
        return
    with whole_file(output, replace=False) as stream:
        prove(log, session_id, stream, key=key, checkpoint=checkpoint)
