from pathlib import Path

import attrs
import click

from eventlog.audit.coverage import coverage
from eventlog.audit.verification import Verification, verify
from eventlog.cli.auditing import allow_erased_option, open_as_it_is, read_text, say, say_unproved, verifier_option
from eventlog.cli.opening import db_option
from eventlog.cli.output import print_json
from eventlog.display import plural


@click.command("verify")
@click.option(
    "--checkpoint", metavar="PATH", help="Also prove that the log extends this checkpoint, or all in a folder."
)
@verifier_option
@allow_erased_option
@click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
@db_option
def command(checkpoint: str | None, verifier: str | None, allow_erased: bool, as_json: bool) -> None:
    """Recompute every hash and projection, and exit 1 on damage. It changes nothing.

    With a checkpoint, it also exits 1 if content that the checkpoint covers was erased later.

    \b
    eventlog verify --checkpoint today.checkpoint --verifier signing.key.pub
    """
    if verifier is not None and checkpoint is None:
        raise click.UsageError("--verifier goes with --checkpoint")
    log = open_as_it_is()
    folder = coverage(log, Path(checkpoint), verifier) if checkpoint and Path(checkpoint).is_dir() else None
    note = folder.newest if folder else None if checkpoint is None else read_text(checkpoint)
    result = verify(log, checkpoint=note, verifier=verifier, allow_erased=allow_erased)
    result = folder.added_to(result, allow_erased=allow_erased) if folder else result
    if as_json:
        rows = {
            name: [row._asdict() for row in getattr(result, name)]
            for name in ("problems", "redactions", "erasures", "alterations")
        }
        print_json(
            {"ok": result.ok, **attrs.asdict(result, recurse=False), **rows, **(folder.figures() if folder else {})}
        )
    else:
        _in_words(result, is_signed=verifier is not None)
        if folder:
            say(folder.in_words())
    if not result.ok:
        raise click.exceptions.Exit(1)


def _in_words(result: Verification, is_signed: bool) -> None:
    if result.ok:
        say(f"Verified {plural(result.events, 'event')}: no damage.")
    elif not result.problem_count:
        say("ERASED: content that a checkpoint covers was erased after it. --allow-erased accepts that.")
    else:
        say(f"DAMAGED: {plural(result.problem_count, 'problem')} in a log of {plural(result.events, 'event')}.")
    for problem in result.problems:
        say(f"  {problem}")
    if unlisted := result.problem_count - len(result.problems):
        say(f"  and {unlisted:,} more")
    if not result.problem_count and result.checkpoint_size is not None:
        say(f"The log extends the {'signed ' * is_signed}checkpoint of {plural(result.checkpoint_size, 'event')}.")
    failing = set(result.erasures)
    for redaction in result.redactions:
        is_late = redaction in failing or (result.checkpoint_size is not None and not redaction.is_proved)
        say(redaction.in_words() + " (after the checkpoint)" * is_late)
    for alteration in result.alterations:
        say(alteration.in_words())
    say_unproved(result.unproved)
