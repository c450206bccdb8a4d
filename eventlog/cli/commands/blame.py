import re
import shlex
import shutil
import sys
from collections.abc import Iterator
from dataclasses import astuple, fields
from datetime import tzinfo
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from eventlog.changes.change import in_words
from eventlog.cli.opening import db_option, open_for_reading
from eventlog.cli.options import output_options, tz_option
from eventlog.cli.output import print_data, warn
from eventlog.cli.tables import Dollars, id_shortener, note
from eventlog.display import cut_to, local_time, plural, printable, printable_line
from eventlog.log import EventLog
from eventlog.reports.code.blame import BlamedLine, blame, runs
from eventlog.reports.code.checkout import source_of
from eventlog.reports.code.prompts import said_before
from projections.sessions import title_from
from projections.token_report import sum_known

if TYPE_CHECKING:
    from eventlog.reports.code.branches import Branch

_COLUMNS = ("line", "text", "session_id", "position", "occurred_at", "model", "prompt")
_WITH_LINES = re.compile(r"(.+):(\d{1,9})(?:[-,](\d{1,9}))?", re.DOTALL)
_MARKUP = re.compile(r"[\\`*_\[\]<>|~&$]")
# On a code host these would notify a person, or close an issue. A word joiner after the sign prevents that.
_REFERENCE = re.compile(r"[@#](?=\w)")


@click.command("blame")
@click.argument("file", metavar="FILE[:LINES]", required=False)
@click.option("--commits", metavar="RANGE", help="Instead, the prompts and the cost behind these commits, as Markdown.")
@tz_option
@output_options
@db_option
def command(file: str | None, commits: str | None, tz: tzinfo | None, output: str) -> None:
    """Show the prompt behind each line of a file.

    For one line, it shows the whole prompt and what the agent said just before the edit.

    \b
    eventlog blame src/cart.py
    eventlog blame src/cart.py:40-60
    eventlog blame src/cart.py:42
    eventlog blame --commits main..HEAD
    """
    if (file is None) == (commits is None):
        raise click.UsageError("give a file or --commits")
    if file is None:
        _blame_commits(commits or "", tz, output)
        return
    name, first, last = _with_lines(file)
    log = open_for_reading()
    with log.store.snapshot() as db:
        source, is_on_disk = source_of(db, name, Path.cwd())
        lines = blame(db, source)
    if first and first > len(lines):
        raise click.ClickException(f"{printable_line(name)} has only {plural(len(lines), 'line')}")
    lines = lines[first - 1 : last] if first else lines
    if output != "table":
        print_data(output, _COLUMNS, map(_row, lines))
    elif first and first == last:
        _print_line(log, lines[0], tz)
    else:
        _print_runs(log, lines, tz)
    if not is_on_disk:
        note(f"There is no {name} here, so this is the log's last version of {source.path}.")
    if source.doubts:
        warn(f"This version is uncertain: {in_words(source.doubts)}.")


def _with_lines(file: str) -> tuple[str, int | None, int | None]:
    found = _WITH_LINES.fullmatch(file)
    if not found or Path(file).exists():
        return file, None, None
    first, last = int(found[2]), int(found[3] or found[2])
    if not 1 <= first <= last:
        raise click.UsageError("give the lines as FILE:42 or FILE:40-60; the first line is 1")
    return found[1], first, last


def _row(line: BlamedLine) -> tuple[Any, ...]:
    return line.line, line.text, *(line.author and getattr(line.author, name) for name in _COLUMNS[2:])


def _print_runs(log: EventLog, lines: list[BlamedLine], tz: tzinfo | None) -> None:
    short, digits = id_shortener(log), len(str(lines[-1].line)) if lines else 0
    width = shutil.get_terminal_size().columns if sys.stdout.isatty() else sys.maxsize
    for run in runs(lines):
        heading = "unknown"
        if author := run.author:
            facts = local_time(author.occurred_at, tz), short(author.session_id), author.model
            heading = printable_line("  ".join(filter(None, [*facts, title_from(author.prompt or "")])))
        click.secho(cut_to(heading, width), bold=bool(author), dim=not author)
        for line in run.lines:
            click.echo(f"  {line.line:>{digits}}  {printable(line.text)}".rstrip())


def _print_line(log: EventLog, line: BlamedLine, tz: tzinfo | None) -> None:
    click.echo(f"{line.line}  {printable(line.text)}\n")
    if (author := line.author) is None:
        click.echo("unknown: no edit in the log explains this line")
        return
    with log.store.snapshot() as db:
        said = said_before(db, author)
    session = id_shortener(log)(author.session_id)
    db_file = click.get_current_context().meta.get("db")
    replay = ["eventlog", *(["--db", db_file] if db_file else []), "replay", session, "--around", str(author.position)]
    facts = {"session": session, "when": local_time(author.occurred_at, tz), "model": author.model}
    facts |= {"prompt": author.prompt, "said": said, "open": shlex.join(replay)}
    for label, text in facts.items():
        if text:
            click.echo(click.style(f"{label:9}", bold=True) + printable(text.strip()).replace("\n", "\n" + " " * 9))


def _blame_commits(revisions: str, tz: tzinfo | None, output: str) -> None:
    from eventlog.audit.concealing import Concealer
    from eventlog.reports.code.branches import PromptShare, branch

    log = open_for_reading("costs")
    with log.store.snapshot() as db:
        found = branch(db, Path.cwd(), revisions)
    if output != "table":
        rows = [(*astuple(share)[:3], " ".join(share.models), *astuple(share)[4:]) for share in found.prompts]
        unknown = found.lines_added - found.lines_traced
        rows += [(None, None, None, None, None, unknown, None, 0)] * bool(unknown)
        print_data(output, [column.name for column in fields(PromptShare)], rows)
        return
    concealer = Concealer(log)  # This text is made to be published.
    concealer.learn_sessions(share.session_id for share in found.prompts)
    for text in _markdown(log, concealer.conceal(found), tz):
        click.echo(text)


def _markdown(log: EventLog, found: "Branch", tz: tzinfo | None) -> Iterator[str]:
    added = f"{plural(found.lines_added, 'line')} added in {plural(found.commits, 'commit')}"
    moved = f" Lines that were moved or copied from earlier work of agents: {found.lines_moved:,}." * bool(
        found.lines_moved
    )
    if not found.prompts:
        yield f"No prompt in the log is behind any of the {added}.{moved}"
        return
    costs = [share.cost_microdollars for share in found.prompts]
    dollars, short = Dollars(costs), id_shortener(log)
    total = dollars(sum_known(costs), sum(share.unpriced_tokens for share in found.prompts))
    sessions = plural(len({share.session_id for share in found.prompts}), "session")
    yield (
        f"Agents wrote {found.lines_traced:,} of the {added} ({100 * found.lines_traced // found.lines_added}%). "
        f"That took {plural(len(found.prompts), 'prompt')} in {sessions}{f', and cost {total.text}' if total else ''}."
        f"{moved}"
    )
    yield "\n| When | Session | Model | Lines | Cost | Prompt |\n|---|---|---|--:|--:|---|"
    for share in found.prompts:
        cost = dollars(share.cost_microdollars, share.unpriced_tokens)
        about = local_time(share.started_at, tz), short(share.session_id), ", ".join(share.models)
        figures = f"{share.lines:,}", cost.text if cost else "-"
        yield f"| {' | '.join([*map(_cell, about), *figures, _cell(title_from(share.prompt or ''))])} |"


def _cell(text: str | None) -> str:
    return _REFERENCE.sub("\\g<0>&#8288;", _MARKUP.sub(r"\\\g<0>", printable_line(text or "-")))
