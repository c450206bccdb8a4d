from datetime import tzinfo

import click

from eventlog.apis.registry import APIS
from eventlog.cli.opening import db_option, open_for_reading
from eventlog.cli.options import tz_option
from eventlog.cli.output import print_json, print_json_array, warn
from eventlog.cli.transcript import print_transcript
from eventlog.export.unpruned import with_content
from eventlog.reports.filters import resolve_session
from eventlog.session import Session


@click.command("replay")
@click.argument("session")
@click.option("--version", type=click.IntRange(0), metavar="N", help="As the session stood at this version.")
@click.option(
    "--around", type=click.IntRange(1), metavar="POSITION", help="Only what is near this position of a search hit."
)
@click.option("--full", is_flag=True, help="Show injected text, and all of each tool input and output.")
@click.option("--json", "as_json", is_flag=True, help="Print the array of messages.")
@click.option("--as", "api", type=click.Choice(list(APIS)), help="Print a request that resumes it.")
@click.option("--limit", type=click.IntRange(1), metavar="N", help="With --as: at most the last N messages.")
@click.option("--model", metavar="NAME", help="With --as: the model to ask. Default: the session's own.")
@tz_option
@db_option
def command(
    session: str,
    version: int | None,
    around: int | None,
    full: bool,
    as_json: bool,
    api: str | None,
    limit: int | None,
    model: str | None,
    tz: tzinfo | None,
) -> None:
    """Show a session as a transcript, each tool call beside its result.

    With --as, print the body of an API request that carries the session on, and on stderr what had to be repaired.

    Example: eventlog replay 3f2a --around 1207
    """
    if api and as_json:
        raise click.UsageError("give --as or --json, not both")
    if not api and (limit or model):
        raise click.UsageError("--limit and --model go with --as")
    if around and (api or as_json):
        raise click.UsageError("--around goes with neither --as nor --json")
    log = open_for_reading()
    replayed = with_content(log, log.session(resolve_session(log, session), version=version), warn)
    if api:
        _print_request(replayed, api, limit, model)
    elif as_json:
        print_json_array(message.to_dict() for message in replayed.messages)
    else:
        print_transcript(log, replayed, tz, full=full, around=around)


def _print_request(session: Session, api: str, limit: int | None, model: str | None) -> None:
    from eventlog.replay.resume import to_request

    body, repairs = to_request(session, api, limit=limit, **({"model": model} if model else {}))
    print_json(body)
    for repair, count in repairs.items():
        warn(repair if count == 1 else f"{repair} ({count:,} times)")
    if not body[APIS[api].messages_key]:
        warn("the session has no message to resume from; add one before sending")
    if "model" not in body:
        warn("the session names no model of this API; give one with --model")
