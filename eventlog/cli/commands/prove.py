import sys
from contextlib import nullcontext
from pathlib import Path

import click

from eventlog.audit.evidence import prove
from eventlog.audit.notes import SigningKey
from eventlog.cli.auditing import checkpoint_option, key_option, open_as_it_is
from eventlog.cli.opening import db_option
from eventlog.cli.output import warn
from eventlog.errors import BadInput
from eventlog.export.whole_file import whole_file
from eventlog.reports.filters import resolve_session
from projections import Filters


@click.command("prove")
@click.argument("session")
@click.option("--to", metavar="FILE", type=click.Path(path_type=Path), help="A new file. Default: standard output.")
@click.option("--subagents", is_flag=True, help="Include the session's subagents.")
@key_option
@checkpoint_option("Tie the evidence to this earlier checkpoint, which its reader already has.")
@db_option
def command(session: str, to: Path | None, subagents: bool, key: SigningKey | None, checkpoint: str | None) -> None:
    """Write one session's events with their proofs, for `eventlog check`.

    \b
    eventlog prove fix-rounding --subagents --key signing.key --to session.evidence
    """
    from eventlog.audit.concealing import warning_about  # Slow to import.

    if to is None and sys.stdout.isatty():
        raise click.UsageError("evidence is a file: give --to FILE, or redirect it")
    if to and to.exists():
        raise BadInput(f"{to} exists already; name a new file")
    log = open_as_it_is()
    session_id = resolve_session(log, session)
    with nullcontext(sys.stdout.buffer) if to is None else whole_file(to, replace=False) as stream:
        prove(log, session_id, stream, key=key, checkpoint=checkpoint, subagents=subagents)
    proved = log.sessions(Filters(session_id, subagents=subagents))
    events = (stored for summary in proved for stored in log.store.read_stored(0, summary.session_id))
    if warning := warning_about(events, "the evidence"):
        warn(warning)
