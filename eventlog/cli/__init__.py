"""The `eventlog` command. Each module in `commands` is one subcommand, and is loaded only when it is used."""

import gc
import os
import sys
from importlib import import_module
from typing import Any

import click

from eventlog.cli.opening import db_option
from eventlog.display import printable
from eventlog.errors import EventLogError
from eventlog.model.jsontext import OBJECTS_BETWEEN_COLLECTIONS

_SECTIONS = {
    "Record": ("import", "watch", "append", "fork"),
    "Read": ("sessions", "replay", "diff", "tail", "search", "serve"),
    "Count": ("tokens", "prices", "tools", "calls", "sql"),
    "Prove and redact": ("verify", "keygen", "checkpoint", "prove", "check", "secrets", "redact"),
    "Keep": ("backup", "restore", "export", "rebuild"),
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(name for names in _SECTIONS.values() for name in names)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, names in _SECTIONS.items():
            commands = {name: command for name in names if (command := self.get_command(ctx, name))}
            with formatter.section(title):
                formatter.write_dl([(f"{name:10}", each.get_short_help_str(200)) for name, each in commands.items()])

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        module = import_module(f"eventlog.cli.commands.{'import_' if cmd_name == 'import' else cmd_name}")
        command: click.Command = module.command
        return command

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        names = self.list_commands(ctx)
        if args[0] not in names and not ctx.resilient_parsing:
            from difflib import get_close_matches

            if meant := get_close_matches(args[0], names, 1):
                ctx.fail(f"No such command {args[0]!r}. Did you mean {meant[0]!r}?")
        return super().resolve_command(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            result = super().invoke(ctx)
            sys.stdout.flush()
            return result
        except EventLogError as error:
            raise click.ClickException(printable(str(error))) from None
        except BrokenPipeError:  # The reader had enough, as `head` does.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return None
        except OSError as error:
            place = f"{error.filename}: " if error.filename else ""
            raise click.ClickException(printable(f"{place}{error.strerror or error}")) from None


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@db_option
@click.version_option(package_name="agent-eventlog", prog_name="eventlog")
def main() -> None:
    """The flight recorder for AI agents: every message, in one SQLite file."""
    gc.set_threshold(OBJECTS_BETWEEN_COLLECTIONS)
