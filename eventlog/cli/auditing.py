"""What the audit commands share: reading keys and checkpoints, and redacting with the user's consent."""

import os
import sys
from collections import Counter
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from eventlog.audit.findings import some_positions
from eventlog.audit.notes import SigningKey
from eventlog.cli.opening import F, log_path
from eventlog.cli.output import warn
from eventlog.display import plural, printable_line
from eventlog.errors import BadInput
from eventlog.log import EventLog

if TYPE_CHECKING:
    from eventlog.audit.redaction import RedactionReport

TEXT_BYTES_MAX = 64 * 1024
_SESSIONS_SHOWN_MAX = 20


def read_text(path: str) -> str:
    """A small text file, or standard input for a dash."""
    name = "standard input" if path == "-" else path
    with click.open_file(path, "rb") as stream:
        raw: bytes = stream.read(TEXT_BYTES_MAX + 1)
    if len(raw) > TEXT_BYTES_MAX:
        raise BadInput(f"{name} is larger than the limit of {TEXT_BYTES_MAX >> 10} KiB")
    try:
        return raw.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise BadInput(f"{name} is not UTF-8 text") from None


def _key(_context: click.Context, _parameter: click.Parameter, path: str | None) -> SigningKey | None:
    return None if path is None else SigningKey.parse(read_text(path))


def _checkpoint(_context: click.Context, _parameter: click.Parameter, path: str | None) -> str | None:
    return None if path is None else read_text(path)


def _verifier(_context: click.Context, _parameter: click.Parameter, key: str | None) -> str | None:
    return read_verifier(key)


def read_verifier(key: str | None) -> str | None:
    # Unlike Path.exists, this takes a key that is too long to be a file name.
    return read_text(key) if key and (os.path.exists(key) or "+" not in key) else key  # noqa: PTH110


key_option = click.option("--key", metavar="FILE", callback=_key, help="Sign the checkpoint with this key.")
verifier_option = click.option(
    "--verifier", metavar="KEY", callback=_verifier, help="The verifier key that must have signed, or its file."
)
yes_option = click.option("--yes", "-y", is_flag=True, help="Redact without asking.")
allow_erased_option = click.option(
    "--allow-erased", is_flag=True, help="Accept content that was erased after the checkpoint."
)
reason_option = click.option("--reason", metavar="TEXT", help="Why; it stays in the log for good.")


def checkpoint_option(text: str) -> Callable[[F], F]:
    return click.option("--checkpoint", metavar="FILE", callback=_checkpoint, help=text)


def open_as_it_is() -> EventLog:
    """The log, with no projection caught up: an audit changes nothing."""
    return click.get_current_context().with_resource(EventLog(log_path(), read_only=True))


def say(text: str) -> None:
    click.echo(printable_line(text))


def say_unproved(limits: Iterable[str]) -> None:
    for limit in limits:
        say(f"Not proved: {limit}.")


def redact_with_consent(log: EventLog, *, yes: bool, **request: Any) -> None:
    """Preview a redaction, ask, and carry it out. Exits 1 if any of the content remains."""
    from eventlog.audit.redaction import redact

    if not yes and (plan := redact(log, preview=True, **request)).masked:
        _show(plan, "Would mask")
        for problem in plan.remaining:
            warn(f"Would remain: {problem}")
        confirm("This can't be undone. Redact?", "nothing was redacted")
    report = redact(log, **request)
    _show(report, "Masked")
    for problem in report.remaining:
        warn(f"Remains: {problem}")
    if not report.ok:
        raise click.exceptions.Exit(1)
    if request.get("text"):
        warn("The log will mask it on its way in from now on.")
    if report.masked:
        warn("Original transcripts, backups and exports still hold it. If it is a credential, revoke it.")


def _show(report: "RedactionReport", verb: str) -> None:
    if not report.masked:
        say("Found nothing to mask.")
        return
    counts = Counter(event.session_id for event in report.masked)
    say(f"{verb} {plural(len(report.masked), 'event')} in {plural(len(counts), 'session')}:")
    for session_id, count in counts.most_common(_SESSIONS_SHOWN_MAX):
        masked = [event for event in report.masked if event.session_id == session_id]
        types = ", ".join(sorted({event.type for event in masked}))
        positions = some_positions(event.position for event in masked)
        say(f"  {session_id}: {plural(count, 'event')} ({types}), at {positions}")
    if len(counts) > _SESSIONS_SHOWN_MAX:
        say(f"  and {len(counts) - _SESSIONS_SHOWN_MAX:,} more")


def confirm(question: str, otherwise: str) -> None:
    if not agrees(f"{question} [y/N] "):
        raise click.ClickException(f"{otherwise}; answer y, or give --yes")


def agrees(question: str) -> bool:
    click.echo(question, nl=False, err=True)
    answer = sys.stdin.buffer.readline()
    if not answer and sys.stderr.isatty():  # Standard input carried the secret, so ask the terminal itself.
        with Path("CONIN$" if sys.platform == "win32" else os.ttyname(sys.stderr.fileno())).open("rb") as terminal:
            answer = terminal.readline()
    elif not sys.stdin.isatty():
        click.echo(err=True)
    return answer.strip().lower() in (b"y", b"yes")
