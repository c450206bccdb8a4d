import tempfile
from pathlib import Path
from typing import BinaryIO, cast

import attrs
import click

from eventlog.audit.evidence import Evidence, check_and_read
from eventlog.audit.findings import some_positions
from eventlog.cli.auditing import allow_erased_option, checkpoint_option, say, say_unproved, verifier_option
from eventlog.cli.output import print_json
from eventlog.cli.transcript import print_transcript
from eventlog.display import plural
from eventlog.log import EventLog
from eventlog.model.event import Event
from eventlog.store.drafts import draft_folder
from eventlog.store.rows import seal


@click.command("check")
@click.argument("file")
@verifier_option
@checkpoint_option("A checkpoint that you already have, to which the evidence must be tied.")
@allow_erased_option
@click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
@click.option("--transcript", is_flag=True, help="If the evidence is sound, also print it as a transcript.")
def command(
    file: str, verifier: str | None, checkpoint: str | None, allow_erased: bool, as_json: bool, transcript: bool
) -> None:
    """Check a file that `eventlog prove` wrote. It needs no log.

    \b
    eventlog check session.evidence --verifier signing.key.pub --transcript
    """
    if as_json and transcript:
        raise click.UsageError("give --json or --transcript, not both")
    proved: list[Event] = []
    with click.open_file(file, "rb") as stream:
        on_event = proved.append if transcript else lambda _: None
        evidence = check_and_read(cast("BinaryIO", stream), verifier, checkpoint, allow_erased, on_event)
    if as_json:
        print_json(
            attrs.asdict(evidence, recurse=False)
            | {"redactions": [redaction._asdict() for redaction in evidence.redactions]}
        )
        return
    events, signed = plural(evidence.events, "event"), "signed " * (verifier is not None)
    say(f"Proved {events} of {evidence.session_id} under a {signed}checkpoint of {evidence.checkpoint_size:,}.")
    if evidence.subagents:
        say(f"They include {plural(len(evidence.subagents), 'subagent')}: {', '.join(evidence.subagents)}.")
    for what, positions in (("Redacted", evidence.redacted), ("Given without content", evidence.withheld)):
        if positions:
            say(f"{what}: {plural(len(positions), 'event')}, at {some_positions(positions)}.")
    for redaction in evidence.redactions:
        say(redaction.in_words())
    say_unproved(evidence.unproved)
    if transcript:
        _print_sessions(evidence, proved)


def _print_sessions(evidence: Evidence, events: list[Event]) -> None:
    """A transcript needs the tool calls paired, so the events go through a log that lasts only for this command."""
    withheld, sealed = set(evidence.withheld), []
    for event in events:
        # An event with no content is shown as nothing, but keeps the later events at their versions.
        kind = "record" if event.position in withheld or event.payload is None else event.type
        sealed.append(seal(event.session_id, event.event_id, kind, event.data, event.occurred_at))
    with draft_folder(Path(tempfile.gettempdir())) as folder, EventLog(folder / "evidence.db") as log:
        log.write(sealed, is_copy=True)
        for session_id in (evidence.session_id, *evidence.subagents):
            click.echo()
            print_transcript(log, log.session(session_id), None, full=True)
