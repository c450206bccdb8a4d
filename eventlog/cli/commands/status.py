import os
from datetime import tzinfo
from typing import Any

import click

from eventlog.alterations import alterations
from eventlog.audit.erasure import lost_memory
from eventlog.audit.their_erasures import undecided
from eventlog.cli.opening import db_option, log_path, open_for_reading
from eventlog.cli.options import tz_option
from eventlog.cli.output import print_json
from eventlog.cli.tables import Dollars, PathText, id_shortener, print_table
from eventlog.display import local_time, plural, printable_line
from eventlog.ingest.status import NEEDS, AgentFiles, Concerns, agent_files, concerns, size_in_bytes
from eventlog.log import EventLog
from eventlog.reports.deliveries import FailedDelivery
from eventlog.reports.gaps import damaged_records
from eventlog.store.exclusions import Exclusions
from eventlog.store.locking import is_watched

_SESSIONS_SHOWN = 10


@click.command("status")
@click.option("--json", "as_json", is_flag=True, help="Print it all as one JSON object.")
@tz_option
@db_option
def command(as_json: bool, tz: tzinfo | None) -> None:
    """Say whether the log keeps up with your agents, and what it did not understand.

    \b
    eventlog status
    """
    log = open_for_reading(*NEEDS) if os.path.lexists(log_path()) else None
    about, agents = _about(log), agent_files(log)
    found = concerns(log) if log else Concerns([], [], [], reparse_due=False)
    excluded = Exclusions(log.store).since if log else {}
    exclusions = [{"since": since, "reason": exclusion.reason} for exclusion, since in excluded.items()]
    texts, erased_there = (len(log.store.private.texts), undecided(log.store)) if log else (0, {})
    forgotten = lost_memory(log) if log else None
    about |= {
        "remembered_texts": texts,
        "private_file_missing": bool(forgotten),
        "undecided": [{"log_id": name, "events": count} for name, count in erased_there.items()],
    }
    altered = alterations(log.store) if log else []
    about["alterations"] = [alteration._asdict() for alteration in altered]
    about["watching"] = bool(log and is_watched(log.path))
    undelivered = FailedDelivery.of(log) if log else None
    if as_json:
        about["failed_delivery"] = undelivered and undelivered._asdict()
        lists = {"agents": agents} | {name: rows for name, rows in found._asdict().items() if isinstance(rows, list)}
        as_dicts = {name: [row._asdict() for row in rows] for name, rows in lists.items()}
        print_json(about | as_dicts | {"reparse_due": found.reparse_due, "exclusions": exclusions})
        return
    _print_log(about, tz)
    click.echo("A watcher is running." if about["watching"] else "No watcher is running; `eventlog setup` starts one.")
    _print_agents(agents)
    for exclusion, since in excluded.items():
        _say(
            f"A project is excluded since {local_time(since, tz)}{f': {exclusion.reason}' if exclusion.reason else ''}."
        )
    if excluded:
        _say("The log keeps no names of excluded projects. `eventlog prune --project NAME --lift` ends an exclusion.")
    if texts:
        _say(f"The log masks {plural(texts, 'redacted text')} on the way in. `eventlog redact --lift` forgets one.")
    if forgotten:
        _say(forgotten)
    for log_id, count in erased_there.items():
        _say(
            f"The log {log_id[:8]} has erased {plural(count, 'event')} that this one still holds."
            " Import it again at a terminal to decide, or with --yes to erase them."
        )
    for alteration in altered[-_SESSIONS_SHOWN:]:
        _say(alteration.in_words())
    if len(altered) > _SESSIONS_SHOWN:
        _say(f"These are the last of {len(altered):,} alterations; --json has all.")
    if log:
        _print_concerns(log, found)
    is_behind = any(agent.not_imported or agent.unreadable or agent.unread for agent in agents)
    if undelivered:
        _say(undelivered.in_words(tz))
    elif not (found.in_words() or erased_there or altered or forgotten or is_behind):
        _say("Nothing needs your attention.")


def _about(log: EventLog | None) -> dict[str, Any]:
    if log is None:
        return {"path": log_path(), "bytes": None, "events": 0, "last_write": None, "damaged_records": 0}
    with log.store.snapshot() as db:
        last = log.store.at(log.position)
        figures = {"bytes": size_in_bytes(log), "events": log.position, "last_write": last and last.event.recorded_at}
        return {"path": str(log.path), **figures, "damaged_records": damaged_records(db)}


def _say(text: str) -> None:
    click.echo(f"\n{click.wrap_text(printable_line(text))}")


def _print_log(about: dict[str, Any], tz: tzinfo | None) -> None:
    click.echo(printable_line(about["path"]))
    if about["bytes"] is None:
        click.echo("There is no log here yet.")
        return
    facts = [f"{about['bytes'] / 1e6:,.1f} MB", plural(about["events"], "event")]
    facts += [f"last written {local_time(about['last_write'], tz)}"] if about["last_write"] else []
    facts += [f"{plural(about['damaged_records'], 'damaged record')} kept"] if about["damaged_records"] else []
    click.echo(", ".join(facts))


def _print_agents(agents: list[AgentFiles]) -> None:
    click.echo()
    rows = [(agent.agent, *agent[2:5], PathText(agent.folders[0])) for agent in agents]
    print_table(("agent", "files", "not imported", "unreadable", "folder"), rows, squeeze=("folder",))
    if any(agent.not_imported or agent.unreadable for agent in agents):
        _say("`eventlog import` adds what is new, and names each file that it can't read.")
    for agent in agents:
        if agent.unread:
            more = f", and {len(agent.unread) - 1:,} more that --json lists" if agent.unread[1:] else ""
            _say(f"{agent.agent} may keep sessions where eventlog doesn't read them{more and ', such as'}:")
            click.echo(printable_line(f"{agent.unread[0]}{more}"))


def _print_concerns(log: EventLog, found: Concerns) -> None:
    if found.unknown_kinds:
        _say(
            "These records are kept, but not understood. Once a later release reads them, a reparse adds what they say."
        )
        print_table(("agent", "version", "kind", "records"), found.unknown_kinds, squeeze=("kind",))
    if totals := found.different_totals:
        more = f" These are {_SESSIONS_SHOWN} of them; --json has all." if len(totals) > _SESSIONS_SHOWN else ""
        _say(f"The agent's own total differs in {plural(len(totals), 'session')}. It may count unsaved calls.{more}")
        short, dollars = id_shortener(log), Dollars([])
        rows = [(short(total[0]), *total[1:3], *map(dollars, total[3:])) for total in totals[:_SESSIONS_SHOWN]]
        print_table(("session", "our tokens", "its tokens", "our cost", "its cost"), rows)
    if found.unpriced_models:
        _say("These models have no known price. `eventlog prices FILE` sets one.")
        models = [(*model[:2], Dollars([])(model.reported_microdollars)) for model in found.unpriced_models]
        print_table(("model", "tokens", "reported cost"), models, squeeze=("model",))
    if found.reparse_due:
        _say("An older release read some of these transcripts. `eventlog reparse` brings them up to date.")
