"""What the manual shows is kept for good. Add to public_surface.txt when you add to it; never take from it."""

import inspect
import json
import re
from importlib import import_module
from pathlib import Path

import click

from eventlog import EventLog, import_transcripts
from eventlog.cli import main
from tests.support import EXAMPLE, ROOT

PINNED = Path(__file__).with_name("public_surface.txt")

MODULES = ("eventlog", "projections")
# Public, but imported from their own modules, since each needs an optional package.
OPTIONAL = {
    "eventlog.adapters.openai_agents": ("EventLogHooks", "EventLogSession"),
    "eventlog.adapters.claude_agent_sdk": ("EventLogSessionStore",),
}
INTERNAL = {"python eventlog.EventLog.write"}  # The manual has this word, but for another thing.
UNNAMED = ("eventlog.EventLog.", "eventlog.Session.")
REPORTS = (
    "sessions",
    "tokens --by session,day,week,month,model,project,agent,branch",
    "turns",
    "actions",
    "blame cart.py",
    "status",
    "reparse",
    "tools",
    "calls",
    "prices",
    "search cart",
    "verify",
    "diff fix-rounding release",
    "import -- {example}",
)


def python_names():
    exports = {module: import_module(module).__all__ for module in MODULES} | OPTIONAL
    for module, names in exports.items():
        for name in names:
            value = getattr(import_module(module), name)
            yield from _with_arguments(f"{module}.{name}", value)
            for member in {*vars(value), *inspect.get_annotations(value)} if inspect.isclass(value) else ():
                if not member.startswith("_"):
                    yield from _with_arguments(f"{module}.{name}.{member}", getattr(value, member, None))


def _with_arguments(name, value):
    yield f"python {name}"
    can_be_built = inspect.isclass(value) and "__init__" in vars(value) and name != "eventlog.Session"
    if inspect.isfunction(value) or inspect.ismethod(value) or can_be_built:
        yield from (f"python {name}({each})" for each in inspect.signature(value).parameters if each != "self")


def commands():
    context = click.Context(main)
    for name in main.list_commands(context):
        yield f"command {name}"
        for option in main.get_command(context, name).params:
            flags = option.opts if isinstance(option, click.Option) else ()
            yield from (f"command {name} {flag}" for flag in flags)
            yield from (f"command {name} {flags[-1]} {each}" for each in flags and getattr(option.type, "choices", ()))


def documented_columns(log):
    """The columns that exist and that the manual names, in the tables that it documents."""
    manual = "\n".join((ROOT / "docs" / page).read_text() for page in ("schema.md", "costs.md"))
    named = set(re.findall(r"`(\w+)`", manual)) - {"number"}  # There it is a key of an event, and no column.
    tables = ("events", "sources", "log", "projections", "sessions", "messages", "responses", "token_totals")
    for table in (*tables, "tool_calls", "costs", "turns", "actions", "edits", "tags"):
        yield from (f"column {table}.{name}" for name in log.db[table].columns_dict if name in named)


def json_keys(cli):
    for report in REPORTS:
        name, *arguments = (word.format(example=EXAMPLE) for word in report.split())
        printed = json.loads(cli(name, "--json", *arguments).stdout)
        yield from (f"json {name} {key}" for key in (printed[0] if isinstance(printed, list) else printed))


def shown(surface):
    """The entries that the manual shows: one of its pages has each of their names, written as code."""
    pages = [ROOT / "README.md", *(ROOT / "docs").rglob("*.md")]
    manual = [page.read_text() for page in pages if page.name not in ("architecture.md", "changelog.md")]
    code = [set(re.findall(r"[\w-]+", " ".join(re.findall(r"(?s)```.*?```|`[^`]+`", text)))) for text in manual]
    return {entry for entry in surface - INTERNAL if any(_names_in(entry) <= words for words in code)}


def _names_in(entry):
    """An object is often shown without its class, as in `log.session(id)`."""
    kind, _, rest = entry.partition(" ")
    names = re.findall(r"[\w-]+", rest)
    if kind == "python":
        is_member = len(re.findall(r"\.\w+", rest.replace(".adapters.", ""))) > 1
        names = names[-2:] if "(" in rest or (is_member and not rest.startswith(UNNAMED)) else names[-1:]
    return set(names)


def test_nothing_public_is_gone_and_nothing_new_is_unpinned(cli, db_path):
    with EventLog(db_path) as log:
        import_transcripts(log, EXAMPLE)
        surface = {*python_names(), *commands(), *documented_columns(log), *json_keys(cli)}
    pinned = set(PINNED.read_text().splitlines())
    assert not pinned - surface, "these are gone:\n" + "\n".join(sorted(pinned - surface))
    assert not (new := shown(surface) - pinned), "pin these:\n" + "\n".join(sorted(new))
    assert not (extra := pinned - shown(surface)), "the manual does not show these:\n" + "\n".join(sorted(extra))


def test_type_checkers_see_every_export():
    stub = (ROOT / "eventlog" / "__init__.pyi").read_text()
    assert sorted(re.findall(r" as (\w+)", stub)) == import_module("eventlog").__all__


def test_every_command_module_is_listed():
    modules = {path.stem.rstrip("_") for path in (ROOT / "eventlog/cli/commands").glob("[a-z]*.py")}
    assert modules == set(main.list_commands(click.Context(main)))
