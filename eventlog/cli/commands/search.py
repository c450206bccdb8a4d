import shutil
import sys
from difflib import get_close_matches
from itertools import takewhile

import click

from eventlog.cli.opening import db_option, open_for_reading
from eventlog.cli.options import filter_options, mention_pruned, output_options, resolved
from eventlog.cli.output import print_data, print_json_array, warn
from eventlog.cli.tables import UNKNOWN, id_shortener
from eventlog.display import local_time, printable
from eventlog.reports.filters import read_pattern
from projections import Filters
from projections.search import KINDS, Hit, search

_TYPO_LIKENESS_MIN = 0.75  # Two swapped letters in four.
_INDENT = "  "


class _Search(click.Command):
    """What people look for is full of dashes, as in `rm -rf` and `push --force`, so only our own are options."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ours = [name[2:] for param in self.get_params(ctx) for name in param.opts if name.startswith("--")]
        for word in takewhile("--".__ne__, args):
            name = word[2:].partition("=")[0]
            if not word.startswith("--") or " " in name or name in ours:
                continue
            if meant := get_close_matches(name, ours, 1, _TYPO_LIKENESS_MIN):
                ctx.fail(f"there is no option --{name}. Did you mean --{meant[0]}? To search for it, put -- before it.")
        return super().parse_args(ctx, ["--help"] if args == ["-h"] else args)


@click.command(
    "search", cls=_Search, context_settings={"ignore_unknown_options": True, "help_option_names": ["--help"]}
)
@click.argument("words", metavar="TEXT...", nargs=-1, required=True)
@click.option("--kind", "kinds", multiple=True, type=click.Choice(KINDS), help="Only this kind of text; repeatable.")
@click.option("--regex", is_flag=True, help="Take TEXT as a regular expression. This reads every message.")
@click.option(
    "--limit", type=click.IntRange(0), default=50, metavar="N", help="At most N hits; 0 for all. Default: 50."
)
@filter_options
@output_options
@db_option
def command(
    words: tuple[str, ...], kinds: tuple[str, ...], regex: bool, limit: int, filters: Filters, output: str
) -> None:
    """Find text in prompts, answers, thinking, tool calls and titles, newest first.

    A hit holds every word, whatever its case and accents. Put "a phrase" in double quotes, and a star
    after the start of a word, as in round*. A word like -rf or --force is text; put -- before one
    that could be taken for an option below.

    \b
    eventlog search "connection refused" --since 7d
    eventlog search --regex 'v2\\.[0-9]+' --kind prompt
    """
    text = " ".join(words)
    if not text.strip():
        raise click.UsageError("give some text to search for")
    log = open_for_reading("search")
    filters = resolved(log, filters)
    with log.store.snapshot() as db:
        found = search(
            db,
            read_pattern("regex", text) if regex else text,
            filters,
            min(limit + 1, sys.maxsize) if limit else None,
            kinds,
        )
    hits = found[: limit or None]
    if output == "json":
        print_json_array(hit._asdict() for hit in hits)
    elif output == "csv":
        print_data(output, Hit._fields[:-1], (hit[:-1] for hit in hits))
    elif hits:
        short = id_shortener(log)
        for hit in hits:
            _print_hit(hit, short(hit.session_id), filters)
    else:
        warn(f"Nothing matches {text}")
    mention_pruned(log, filters)
    if not hits and (dashed := [word for word in words if word.startswith("--")]):
        warn(f"{dashed[0]} was searched for as text; `eventlog search --help` lists the options.")
    if len(found) > len(hits):
        warn(f"These are the newest {limit:,}; --limit 0 shows them all.")


def _print_hit(hit: Hit, session: str, filters: Filters) -> None:
    kind = " ".join(filter(None, (hit.kind.replace("_", " "), hit.tool)))
    heading = f"{session}  {local_time(hit.occurred_at, filters.tz) or UNKNOWN}  {kind}  position {hit.position}"
    click.secho(printable(heading).replace("\n", " "), dim=True)
    snippet, reached = "", 0
    for start, end in hit.matches:
        found = click.style(printable(hit.snippet[start:end]), fg="red", bold=True)
        snippet, reached = snippet + printable(hit.snippet[reached:start]) + found, end
    snippet += printable(hit.snippet[reached:])
    lines = [snippet]
    if sys.stdout.isatty():
        import wcwidth  # Slow to import.

        lines = wcwidth.wrap(snippet, max(shutil.get_terminal_size().columns - len(_INDENT), 2))
    for line in lines:
        click.echo(_INDENT + line)
