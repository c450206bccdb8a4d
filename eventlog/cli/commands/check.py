from typing import BinaryIO, cast

import attrs
import click

from eventlog.audit.evidence import check
from eventlog.cli.auditing import checkpoint_option, say, say_unproved, some_positions, verifier_option
from eventlog.cli.output import print_json
from eventlog.display import plural


@click.command("check")
@click.argument("file")
@verifier_option
@checkpoint_option("A checkpoint that you hold, to which the evidence must be tied.")
@click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
def command(file: str, verifier: str | None, checkpoint: str | None, as_json: bool) -> None:
    """Check a file that `eventlog prove` wrote. It needs no log."""
    with click.open_file(file, "rb") as stream:
        evidence = check(cast("BinaryIO", stream), verifier=verifier, checkpoint=checkpoint)
    if as_json:
        print_json(attrs.asdict(evidence))
        return
    events, signed = plural(evidence.events, "event"), "signed " * (verifier is not None)
    say(f"Proved {events} of {evidence.session_id} under a {signed}checkpoint of {evidence.checkpoint_size:,}.")
    for what, positions in (("Redacted", evidence.redacted), ("Given without content", evidence.withheld)):
        if positions:
            say(f"{what}: {plural(len(positions), 'event')}, at {some_positions(positions)}.")
    say_unproved(evidence.unproved)
