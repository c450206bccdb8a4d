import sys
from datetime import tzinfo
from pathlib import Path
from sqlite3 import Connection

import click

from eventlog.changes.change import OF_FORM, Doubt, Text, in_words
from eventlog.changes.lines import split
from eventlog.cli.opening import db_option, open_for_reading
from eventlog.cli.options import mention_pruned, output_options, tz_option
from eventlog.cli.output import print_data, warn
from eventlog.cli.tables import Number, PathText, id_shortener, note, print_table
from eventlog.display import local_time, plural, printable, printable_line
from eventlog.errors import BadInput
from eventlog.log import EventLog
from eventlog.reports.code.checkout import earlier_spellings, spellings, text_on_disk
from eventlog.reports.code.session_changes import ChangedFile, SessionChanges, session_changes
from eventlog.reports.code.touches import paths_meant, the_only
from eventlog.reports.code.versions import Version, text_at, versions
from eventlog.reports.filters import resolve_session
from projections import Filters

_VERSION_FIELDS = ("position", "session_id", "occurred_at", "kind", "tool", "lines_added", "lines_removed")
_FILE_FIELDS = ("path", "edits", "lines_added", "lines_removed", "first_position", "last_position")


@click.command("files")
@click.argument("path", required=False)
@click.option("--at", type=click.IntRange(1), metavar="POSITION", help="Print the file as this action left it.")
@click.option("--before", type=click.IntRange(1), metavar="POSITION", help="Print the file as this action found it.")
@click.option("--session", metavar="ID", help="Instead, list the files that this session and its subagents changed.")
@click.option("--patch", is_flag=True, help="With --session: print its changes as one diff for `git apply`.")
@tz_option
@output_options
@db_option
def command(
    path: str | None,
    at: int | None,
    before: int | None,
    session: str | None,
    patch: bool,
    tz: tzinfo | None,
    output: str,
) -> None:
    """List the versions of a file, print one of them, or show what a session changed.

    It never writes a file. Whatever is uncertain about a version is said on stderr.

    \b
    eventlog files src/cart.py
    eventlog files src/cart.py --before 1207 > cart.old.py
    eventlog files --session 3f2a --patch | git apply --reverse
    """
    position = at or before
    if (path is None) == (session is None):
        raise click.UsageError("give a path or --session")
    if (at and before) or (position and session):
        raise click.UsageError("give --at or --before, with a path")
    if patch and not session:
        raise click.UsageError("--patch goes with --session")
    if (patch or position) and output != "table":
        raise click.UsageError(f"--{output} is for the lists, and not for a file's text or a patch")
    log = open_for_reading()
    with log.store.snapshot() as db:
        if session is not None:
            changes = session_changes(db, resolve_session(log, session), text_on_disk)
            _print_patch(changes) if patch else _print_files(changes, output)
            return
        if not position:  # A pruned action names no file, so any of them may have been about this one.
            mention_pruned(log, Filters())
        paths = _paths_under_every_name(db, path or "", position)
        if position:
            logged = the_only(paths)
            _print_text(logged, text_at(db, logged, position, is_before=bool(before), now=text_on_disk(logged)))
        else:
            _print_versions(log, {logged: versions(db, logged, text_on_disk(logged)) for logged in paths}, tz, output)


def _paths_under_every_name(db: Connection, typed: str, position: int | None) -> list[str]:
    paths, errors = [], []
    for name in (spellings(typed, Path.cwd()), *earlier_spellings(typed, Path.cwd())):
        try:
            paths += paths_meant(db, name, position)
        except BadInput as error:
            errors.append(error)
        if paths and position:
            break
    if not paths:
        raise errors[0]
    return list(dict.fromkeys(paths))


def _write(text: str) -> None:
    """Byte for byte, except to a terminal, on which control characters would act."""
    sys.stdout.buffer.write((printable(text) if sys.stdout.isatty() else text).encode(errors="replace"))
    sys.stdout.buffer.flush()


def _print_text(path: str, text: Text) -> None:
    if text.content is None:
        raise click.ClickException(printable(f"there was {'probably ' * bool(text.doubts)}no file {path} then"))
    _write(text.content)
    if text.doubts:
        warn(f"This version is uncertain: {in_words(text.doubts)}.")


def _certainty(doubts: frozenset[Doubt]) -> str:
    return "uncertain" if doubts - OF_FORM else "whole" if doubts else "exact"


def _state(text: Text | None) -> str:
    if text is None:
        return "unknown"
    return "absent" if text.content is None and not text.doubts else _certainty(text.doubts)


def _print_versions(log: EventLog, by_path: dict[str, list[Version]], tz: tzinfo | None, output: str) -> None:
    def texts(version: Version) -> tuple[int | None, str, str]:
        content = version.after.content if version.after else None
        return None if content is None else len(split(content)), _state(version.before), _state(version.after)

    if output != "table":
        rows = [
            (path, *(getattr(version, name) for name in _VERSION_FIELDS), *texts(version), _doubts_after(version))
            for path, found in by_path.items()
            for version in found
        ]
        print_data(output, ("path", *_VERSION_FIELDS, "lines", "before", "at", "doubts"), rows)
        return
    short = id_shortener(log)
    for number, (path, found) in enumerate(by_path.items()):
        click.echo("\n" * bool(number) + printable_line(path))
        print_table(
            ("position", "when", "session", "action", "added", "removed", "lines", "before", "at"),
            (
                (
                    *(Number(str(version.position)), local_time(version.occurred_at, tz), short(version.session_id)),
                    *(version.kind, version.lines_added, version.lines_removed, *texts(version)),
                )
                for version in found
            ),
            optional=("lines", ("added", "removed")),
        )
    note("Print a version with --before POSITION or --at POSITION.")


def _doubts_after(version: Version) -> str | None:
    return in_words(version.after.doubts) or None if version.after else None


def _patch_state(file: ChangedFile) -> str:
    return "unknown" if file.patch is None else _certainty(file.doubts)


def _print_files(changes: SessionChanges, output: str) -> None:
    if output != "table":
        rows = [(*(getattr(file, name) for name in _FILE_FIELDS), _patch_state(file)) for file in changes.files]
        print_data(output, (*_FILE_FIELDS, "patch"), rows)
    else:
        print_table(
            ("file", "edits", "added", "removed", "patch"),
            (
                (PathText(_label(file)), file.edits, file.lines_added, file.lines_removed, _patch_state(file))
                for file in changes.files
            ),
            squeeze=("file",),
        )
    _mention_commands(changes)


def _label(file: ChangedFile) -> str:
    return file.name or file.path or "(erased)"


def _print_patch(changes: SessionChanges) -> None:
    _write(changes.patch)
    for file in changes.files:
        if file.patch is None:
            warn(f"Could not rebuild {_label(file)}: {in_words(file.doubts) or 'the log has too little of it'}.")
        elif file.name is None:
            warn(f"Left out {file.path}, which is outside the session's folder.")
        elif file.doubts:
            warn(f"{file.name} is uncertain: {in_words(file.doubts)}.")
    _mention_commands(changes)


def _mention_commands(changes: SessionChanges) -> None:
    if changes.writing_commands:
        note(f"The session also ran {plural(changes.writing_commands, 'command')} that may have changed files.")
