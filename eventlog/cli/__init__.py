"""The `eventlog` command. Each module in `commands` is one subcommand, and is loaded only when it is used."""

import gc
import sys
import time
from contextlib import suppress
from copy import copy
from importlib import import_module
from typing import Any

import click

from eventlog.cli.opening import db_option
from eventlog.cli.streams import drop_unread_output, is_unread, prepare_streams
from eventlog.display import printable
from eventlog.errors import EventLogError
from eventlog.model.jsontext import OBJECTS_BETWEEN_COLLECTIONS
from eventlog.reports.filters import BadFilter

_SECTIONS = {
    "Start here": ("setup", "sessions", "tokens", "search", "blame"),
    "Record": ("run", "proxy", "import", "watch", "status", "reparse", "append", "fork", "tag"),
    "Read": ("replay", "files", "diff", "tail", "serve", "mcp"),
    "Count": ("actions", "turns", "prices", "tools", "calls", "sql"),
    "Prove and redact": ("verify", "keygen", "checkpoint", "prove", "check", "secrets", "redact"),
    "Keep": ("backup", "prune", "restore", "export", "rebuild"),
}
# What people type who know other tools. These are only suggested, so that each command has one name.
_GUESSES = {
    **dict.fromkeys(("show", "view", "cat"), "replay"),
    **dict.fromkeys(("cost", "costs", "usage", "stats", "daily"), "tokens"),
    **dict.fromkeys(("list", "ls", "log"), "sessions"),
    **dict.fromkeys(("install", "init"), "setup"),
    **dict.fromkeys(("find", "grep"), "search"),
    "sync": "import",
    "help": "--help",
}
# These can print a great deal and have nothing else to finish, so they stop when their reader does.
_PRINTERS = ("export", "tail", "sql", "calls", "replay", "mcp")


def _refuse_repeats(command: click.Command, arguments: list[str]) -> None:
    """Given an option twice, click would keep the second value and drop the first without a word."""
    probe = copy(command)
    probe.params = [copy(param) for param in command.params]
    single = [
        param for param in probe.params if isinstance(param, click.Option) and not (param.multiple or param.is_flag)
    ]
    for option in single:
        option.multiple = True
    values: dict[str, Any] = {}
    with suppress(click.UsageError):  # The real parse reports it.
        values = probe.make_parser(click.Context(probe, **probe.context_settings)).parse_args(list(arguments))[0]
    for option in single:
        if len(set(values.get(option.name or "", ()))) > 1:
            raise click.UsageError(f"{max(option.opts, key=len)} takes one value, and was given several")


class _Commands(click.Group):
    def main(self, *arguments: Any, **options: Any) -> Any:
        """On Windows, click would expand * and % in every argument: in SQL, and in the command given to `run`."""
        return super().main(*arguments, **options, windows_expand_args=False)

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        self.format_commands(ctx, formatter)
        click.Command.format_options(self, ctx, formatter)

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.meta["began"] = time.perf_counter()
        _refuse_repeats(self, args)
        return super().parse_args(ctx, args)

    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(name for names in _SECTIONS.values() for name in names)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, names in _SECTIONS.items():
            commands = {name: command for name in names if (command := self.get_command(ctx, name))}
            with formatter.section(title):
                formatter.write_dl(
                    [(f"{name:10}", command.get_short_help_str(200)) for name, command in commands.items()]
                )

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

            if meant := get_close_matches(args[0].lower(), [*names, *_GUESSES], 1):
                ctx.fail(f"No such command {args[0]!r}. Did you mean {_GUESSES.get(meant[0], meant[0])!r}?")
        name, command, rest = super().resolve_command(ctx, args)
        if command and not ctx.resilient_parsing:
            prepare_streams(stop_when_unread=name in _PRINTERS)
            _refuse_repeats(command, rest)
        return name, command, rest

    def invoke(self, ctx: click.Context) -> Any:
        try:
            result = super().invoke(ctx)
            sys.stdout.flush()
            return result
        except BadFilter as error:
            raise click.BadParameter(printable(error.cause), param_hint=f"--{error.field}") from None
        except EventLogError as error:
            raise click.ClickException(printable(str(error))) from None
        except OSError as error:
            if is_unread(error):
                drop_unread_output()
                return None
            where = f"{error.filename}: " if error.filename else ""
            raise click.ClickException(printable(f"{where}{error.strerror or error}")) from None


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@db_option
@click.version_option(package_name="agent-eventlog", prog_name="eventlog")
def main() -> None:
    """The flight recorder for AI agents: every message, in one SQLite file."""
    gc.set_threshold(OBJECTS_BETWEEN_COLLECTIONS)
