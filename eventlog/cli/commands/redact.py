import sys

import click

from eventlog.audit.redaction import lift_redaction
from eventlog.cli.auditing import read_text, reason_option, redact_with_consent, say, yes_option
from eventlog.cli.opening import db_option, open_for_writing
from eventlog.cli.output import warn
from eventlog.reports.filters import resolve_session


@click.command("redact")
@click.option("--text-file", metavar="FILE", help="Mask the text in this file everywhere; - is standard input.")
@click.option(
    "--position",
    "positions",
    metavar="N",
    type=int,
    multiple=True,
    help="Mask all of this event's content. Repeatable.",
)
@click.option(
    "--session", "sessions", metavar="ID", multiple=True, help="Mask this session and its subagents. Repeatable."
)
@click.option("--lift", is_flag=True, help="With --text-file: stop masking the text on its way in, and mask nothing.")
@reason_option
@yes_option
@db_option
def command(
    text_file: str | None,
    positions: tuple[int, ...],
    sessions: tuple[str, ...],
    lift: bool,
    reason: str | None,
    yes: bool,
) -> None:
    """Remove content from the log for good. Structure, usage and old checkpoints stay valid.

    It shows what it would mask, and asks. To remove a secret, use --text-file: the other two leave
    what other messages quote. The text is then also masked in whatever is stored later.

    \b
    eventlog redact --session 3f2a --session 91c0 --reason "client's request"
    """
    if [text_file, positions or None, sessions or None].count(None) != 2:
        raise click.UsageError("give one of --text-file, --position and --session")
    if lift and text_file is None:
        raise click.UsageError("--lift goes with --text-file")
    if text_file == "-" and sys.stdin.isatty():
        warn("Paste the text to redact, then press Enter and Ctrl-D.")
    text = None if text_file is None else read_text(text_file).strip()
    log = open_for_writing(create=False)
    if lift:
        lift_redaction(log, text or "")
        say("The text is no longer masked on its way in. What was masked stays masked.")
        return
    chosen = {resolve_session(log, name) for name in sessions}
    for other in log.sessions() if chosen else ():
        if other.session_id not in chosen and other.forked_from in chosen and not other.parent_session_id:
            warn(f"{other.session_id} is its fork, and is not redacted; add --session for it too")
    redact_with_consent(log, text=text, positions=positions or None, session=chosen or None, reason=reason, yes=yes)
