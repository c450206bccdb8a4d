import click

from eventlog.audit.findings import some_positions
from eventlog.cli.auditing import open_as_it_is, reason_option, redact_with_consent, yes_option
from eventlog.cli.opening import db_option, open_for_reading, open_for_writing
from eventlog.cli.options import filter_options, output_options, resolved
from eventlog.cli.output import print_data, warn
from eventlog.cli.tables import print_table
from eventlog.errors import BadInput
from projections import Filters

_COLUMNS = ("number", "kind", "masked", "length", "events", "position", "session_id")


@click.command("secrets")
@click.option(
    "--only", metavar="NUMBER", type=int, multiple=True, help="Only the finding with this number. Repeatable."
)
@click.option("--redact", is_flag=True, help="Redact what is listed.")
@click.option("--check", is_flag=True, help="Exit with 1 if anything is found.")
@reason_option
@yes_option
@filter_options
@output_options
@db_option
def command(
    only: tuple[int, ...], redact: bool, check: bool, reason: str | None, yes: bool, filters: Filters, output: str
) -> None:
    """List likely credentials, masked. None is sent anywhere to be tried.

    \b
    eventlog secrets --since 7d --check
    """
    from eventlog.audit.credentials import find_secrets  # Slow to import, and `eventlog --help` loads every command.

    if redact and output != "table":
        raise click.UsageError("--redact does not go with --json or --csv")
    if not redact and (yes or reason is not None):
        raise click.UsageError("--yes and --reason go with --redact")
    # Only filters need the projections, and without them this works on a log whose projections are damaged.
    log = open_as_it_is() if filters.where("session_id") == "1" else open_for_reading()
    found = dict(enumerate(find_secrets(log, resolved(log, filters)._replace(subagents=True)), 1))
    if unknown := set(only) - found.keys():
        raise BadInput(f"there is no finding {some_positions(sorted(unknown))}; there are {len(found):,}")
    found = {number: secret for number, secret in found.items() if number in only or not only}
    rows = []
    for number, secret in found.items():
        first = next(log.read(secret.positions[0] - 1))
        rows.append((number, secret.kind, secret.masked, len(secret.value), len(secret.positions), *first[:2]))
    if output != "table":
        print_data(output, _COLUMNS, rows)
    elif rows:
        print_table(("#", "kind", "begins", "length", "events", "first at", "session"), rows)
    else:
        warn("Found no likely credentials.")
    if redact and found:
        values = [secret.value for secret in found.values()]
        redact_with_consent(open_for_writing(create=False), text=values, reason=reason, yes=yes)
    if check and found:
        raise click.exceptions.Exit(1)
