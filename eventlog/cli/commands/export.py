import json
import os
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import click

from eventlog.cli.opening import db_option, open_for_reading
from eventlog.cli.options import filter_options, needs_extra, resolved
from eventlog.cli.output import safe_json, warn
from eventlog.display import plural, printable
from eventlog.errors import BadInput
from eventlog.export.whole_file import whole_file
from projections import Filters

if TYPE_CHECKING:
    from eventlog.audit.concealing import Concealer
    from eventlog.log import EventLog
    from eventlog.store.rows import StoredEvent


def _jsonl(log: "EventLog", filters: Filters) -> Iterator[str]:
    from eventlog.export.jsonl import event_lines

    lines = map(safe_json, event_lines(log, filters))
    if first := next(lines, None):
        yield first
        yield from lines
    else:
        warn("No event matches, so the export is empty.")


def _claw(log: "EventLog", filters: Filters) -> Iterator[str]:
    from eventlog.export.claw import claw_document
    from eventlog.export.unpruned import with_content

    document = claw_document(log, with_content(log, log.session(_one_session(log, filters)), warn))
    yield safe_json(json.dumps(document, ensure_ascii=False, separators=(",", ":"))) + "\n"


def _markdown(log: "EventLog", filters: Filters, concealer: "Concealer") -> Iterator[str]:
    from eventlog.export.markdown import markdown

    with log.store.snapshot():  # So that nothing is written that was not searched.
        session_ids = _sessions(log, filters._replace(subagents=True))
        concealer.learn_sessions(session_ids)
        for session_id in session_ids:
            yield from markdown(log, log.session(session_id), filters.tz, concealer.conceal)
    if masked := concealer.in_words():
        yield f"> Note: {masked}\n"


def _html(log: "EventLog", filters: Filters, concealer: "Concealer") -> Iterator[str]:
    with needs_extra("viewer"):
        from eventlog.web.export import session_html

    yield session_html(log, _one_session(log, filters), filters.tz, concealer)


_EXACT = {"jsonl": _jsonl, "claw": _claw}
_TO_READ = {"markdown": _markdown, "html": _html}


@click.command("export")
@click.option(
    "--format", "form", type=click.Choice([*_EXACT, *_TO_READ, "parquet"]), default="jsonl", help="Default: jsonl."
)
@click.option("--to", metavar="PATH", help="The file to write, or for parquet the folder. Default: standard output.")
@click.option("--no-content", is_flag=True, help="With parquet: leave out what was said, and keep the figures.")
@click.option("--keep-projects", is_flag=True, help="With --no-content: keep the projects' names.")
@click.option("--keep-secrets", is_flag=True, help="Neither mask credentials nor warn of them.")
@filter_options
@db_option
def command(
    form: str, to: str | None, no_content: bool, keep_projects: bool, keep_secrets: bool, filters: Filters
) -> None:
    """Write the log, or a part of it, in another form.

    \b
    jsonl     whole events, one a line, which `eventlog import` reads back
    claw      one session as claw-code's JSON document
    markdown  sessions to read
    html      one session as a page that needs no server
    parquet   tables for DuckDB and the like

    \b
    eventlog export --session 3f2a --format markdown --to notes.md
    """
    from eventlog.audit.concealing import Concealer, NoConcealer  # Slow to import.

    if to == "":
        raise click.BadParameter("it is empty", param_hint="--to")
    path = None if to is None or to == "-" else Path(to).expanduser()
    if keep_projects and not no_content:
        raise click.UsageError("--keep-projects goes with --no-content")
    if form == "parquet":
        _export_parquet(path, filters, content=not no_content, projects=keep_projects, keep_secrets=keep_secrets)
        return
    if no_content:
        raise click.UsageError("--no-content goes with --format parquet")
    log = open_for_reading(*(["costs"] if form == "html" else []))
    filters, concealer = resolved(log, filters), (NoConcealer if keep_secrets else Concealer)(log)
    texts = _EXACT[form](log, filters) if form in _EXACT else _TO_READ[form](log, filters, concealer)
    pieces = map(str.encode, texts)
    if path is None:
        sys.stdout.buffer.writelines(pieces)
    else:
        _write(log, path, pieces)
    if masked := concealer.in_words():
        warn(f"{masked} --keep-secrets leaves them in.")
    if form in _EXACT and not keep_secrets:
        sys.stdout.flush()  # The search takes longer than the export, and a reader need not wait for it.
        _warn_of_credentials(_events_of(log, filters, form))


def _events_of(log: "EventLog", filters: Filters, form: str) -> Iterable["StoredEvent"]:
    from eventlog.export.jsonl import exported_events

    if form == "jsonl":
        return exported_events(log, filters)
    return filter(None, (log.store.at(event.position) for event in log.session(_one_session(log, filters)).events))


def _warn_of_credentials(events: Iterable["StoredEvent"]) -> None:
    from eventlog.audit.concealing import warning_about

    if warning := warning_about(events, "the export"):
        warn(warning)


def _write(log: "EventLog", path: Path, pieces: Iterable[bytes]) -> None:
    if log.store.owns(path):
        raise BadInput(f"{path} is the log itself")
    # A pipe or a device must be written to, not replaced.
    with (
        path.open("wb") if path.exists() and not path.is_file() else whole_file(Path(os.path.realpath(path))) as stream
    ):
        stream.writelines(pieces)


def _export_parquet(
    folder: Path | None, filters: Filters, *, content: bool, projects: bool, keep_secrets: bool
) -> None:
    if folder is None:
        raise click.UsageError("--format parquet writes a folder; name it with --to")
    if filters != Filters():
        raise click.UsageError("--format parquet covers the whole log; filter it in your query")
    with needs_extra("parquet"):
        from eventlog.export.parquet import export_parquet

    log = open_for_reading("costs")
    done = export_parquet(log, folder, content=content, projects=projects)
    others = f"{done.unchanged:,} unchanged, {done.removed:,} removed"
    click.echo(printable(f"Wrote {plural(done.written, 'partition')} to {folder}; {others}."))
    if content and done.written and not keep_secrets:
        _warn_of_credentials(log.store.read_stored())


def _sessions(log: "EventLog", filters: Filters) -> list[str]:
    if found := [summary.session_id for summary in log.sessions(filters)]:
        return found
    raise BadInput("no session matches; `eventlog sessions` lists them")


def _one_session(log: "EventLog", filters: Filters) -> str:
    found = _sessions(log, filters._replace(subagents=False))
    if len(found) > 1:
        raise click.UsageError(f"this format holds one session, and {len(found):,} match; name one with --session")
    return found[0]
