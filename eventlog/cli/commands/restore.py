import shlex
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import click

from eventlog.cli.opening import db_option, open_for_reading
from eventlog.cli.output import warn
from eventlog.display import plural, printable
from eventlog.errors import BadInput
from eventlog.export.restore import KeptFile, kept_files, restore
from eventlog.formats.registry import AGENTS
from eventlog.log import EventLog
from eventlog.reports.filters import resolve_session
from eventlog.store.rows import check_id

_FILES_MENTIONED_MAX = 10
_IN_OWN_FOLDER = ", once it is in the agent's own folder"


@click.command("restore")
@click.argument("sessions", metavar="[SESSION...]", nargs=-1)
@click.option("--to", metavar="DIR", required=True, help="The folder to write under. It is made if need be.")
@click.option(
    "--generation", metavar="N", type=click.IntRange(1), help="For a file that was rewritten: which version, from 1."
)
@db_option
def command(sessions: tuple[str, ...], to: str, generation: int | None) -> None:
    """Write imported transcripts back, byte for byte, under their original paths.

    A session comes with its subagents and saved tool outputs. With no SESSION, every file is restored.
    A different file that is already there is never overwritten.

    \b
    eventlog restore 3f2a --to ~/.claude/projects
    """
    if not to:
        raise click.BadParameter("it is empty", param_hint="--to")
    log = open_for_reading()
    files = {file for name in sessions for file in _files_of(log, name, generation)}
    files = files or set(kept_files(log, generation=generation))
    if generation and all(file.generation.number != generation for file in files):
        raise BadInput(f"none of these files has a generation {generation}")
    counts: Counter[str] = Counter()
    for file, outcome, cause in restore(log, files, Path(to).expanduser()):
        counts[outcome] += 1
        if cause and (outcome != "pruned" or counts[outcome] <= _FILES_MENTIONED_MAX):
            warn(f"{file.path}: not restored: {cause}")
    _mention_other_generations(files)
    notes = [
        f"{counts[key]:,} {text}"
        for key, text in (("present", "already there"), ("pruned", "pruned"), ("failed", "failed"))
        if counts[key]
    ]
    click.echo(
        printable(f"Restored {plural(counts['written'], 'file')} to {to}{'; ' if notes else ''}{', '.join(notes)}.")
    )
    if counts["failed"] or (sessions and counts["pruned"]):
        raise click.exceptions.Exit(1)
    for line in _resume_commands(log, files, Path(to).expanduser().absolute()) if sessions else ():
        warn(line)


def _resume_commands(log: EventLog, files: set[KeptFile], folder: Path) -> Iterator[str]:
    templates = {form.name: agent.resume for agent in AGENTS for form in agent.formats}
    by_session = {file.session_id: file for file in files if templates.get(file.format or "")}
    for session in log.sessions():
        if session.session_id in by_session and not session.parent_session_id:
            file = by_session[session.session_id]
            template = templates[file.format or ""] or ""
            line = template.format(id=shlex.quote(session.session_id), file=shlex.quote(str(folder / file.path)))
            line = f"cd {shlex.quote(session.folder)} && {line}" if session.folder else line
            yield f"To resume it{'' if '{file}' in template else _IN_OWN_FOLDER}: {line}"


def _mention_other_generations(files: set[KeptFile]) -> None:
    rewritten = sorted(file for file in files if file.other_generations)
    for file in rewritten[:_FILES_MENTIONED_MAX]:
        number, last = file.generation.number, max(file.generation.number, *file.other_generations)
        warn(f"{file.path} was rewritten, and this is generation {number} of {last}; --generation N restores another")
    if len(rewritten) > _FILES_MENTIONED_MAX:
        warn(f"{plural(len(rewritten) - _FILES_MENTIONED_MAX, 'more file')} with other generations")


def _files_of(log: EventLog, name: str, generation: int | None) -> list[KeptFile]:
    check_id("session id", name)
    # An empty file makes no session, so only its whole id names it.
    session_id = name if log.store.version(name) else resolve_session(log, name)
    if files := kept_files(log, session_id, generation):
        return files
    raise BadInput(f"{session_id} has no file of its own to restore; `eventlog export` writes any session")
