import click

from eventlog.cli.comparison import json_form, print_comparison
from eventlog.cli.opening import db_option, open_for_reading
from eventlog.cli.output import print_json
from eventlog.log import EventLog
from eventlog.replay.diff import Side, diff_sessions
from eventlog.replay.steps import step_numbers
from eventlog.reports.filters import resolve_session


@click.command("diff")
@click.argument("a")
@click.argument("b")
@click.option("--json", "as_json", is_flag=True, help="Print one object, with every text whole.")
@db_option
def command(a: str, b: str, as_json: bool) -> None:
    """Show where two sessions part, and how their tool calls and tokens differ.

    Example: eventlog diff 3f2a second-try
    """
    log = open_for_reading()
    diff = diff_sessions(log, resolve_session(log, a), resolve_session(log, b))
    steps = [_parting_step(log, side) for side in (diff.a, diff.b)]
    if as_json:
        print_json(json_form(diff, steps))
    else:
        print_comparison(diff, steps)


def _parting_step(log: EventLog, side: Side) -> int | None:
    """The model call that the side's first difference is part of, or would be sent in."""
    if side.parts_at is None:
        return None
    numbers, stored = (
        step_numbers(log, side.session_id),
        log.store.at_version(side.parts_at.session_id, side.parts_at.version),
    )
    assert stored
    return numbers.get(stored.event.position, max(numbers.values(), default=0) + 1)
