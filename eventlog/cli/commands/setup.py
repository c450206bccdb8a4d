import re
import shlex
import time
from pathlib import Path

import click

from eventlog.audit.delivery import destination
from eventlog.audit.notes import SigningKey
from eventlog.cli.auditing import agrees, confirm, read_text, say
from eventlog.cli.commands import import_
from eventlog.cli.opening import db_option, log_path
from eventlog.cli.output import warn
from eventlog.display import plural
from eventlog.ingest.discovery import usual_folders
from eventlog.log import EventLog
from eventlog.service import agents
from eventlog.service.managers import PROGRAM, Job, find_manager, lingering, systemd
from eventlog.service.steps import Step, install, installed, uninstall
from eventlog.store.locking import is_watched

_START_S_MAX = 20
_FIRST_COMMANDS = {
    "sessions --since 7d": "what your agents did this week",
    "tokens --by day": "what it cost",
    "search WORDS": "where something was said",
    "status": "whether all is well",
}


@click.command("setup")
@click.option("--checkpoint-to", metavar="DEST", help="Have the watcher deliver checkpoints, as `watch` describes.")
@click.option("--key", metavar="FILE", help="Sign those checkpoints with this key.")
@click.option("--prune-before", metavar="AGE", help="Each week, prune the sessions older than this, such as 90d.")
@click.option("--dry-run", is_flag=True, help="Only show what it would do.")
@click.option("--undo", is_flag=True, help="Remove all that setup made. The log stays.")
@click.option("--yes", "-y", is_flag=True, help="Do all that it shows, without asking.")
@db_option
def command(
    checkpoint_to: str | None, key: str | None, prune_before: str | None, dry_run: bool, undo: bool, yes: bool
) -> None:
    """Keep every agent's history from now on, with a service that runs `watch`.

    It shows what it will do, and asks. Running it again replaces the earlier set-up.

    \b
    eventlog setup
    eventlog setup --checkpoint-to /mnt/audit --prune-before 90d
    """
    if undo:
        if checkpoint_to or key or prune_before:
            raise click.UsageError("--undo goes with no other set-up")
        _undo(dry_run=dry_run, yes=yes)
        return
    log, manager = Path(log_path()).absolute(), find_manager()
    jobs = _jobs(log, checkpoint_to, key, prune_before)
    if manager:
        is_lingering_ours = any(command[0] == "loginctl" for step in installed() for command in step.commands)
        steps = [*manager(jobs), *(lingering(is_lingering_ours) if manager is systemd else ())]
    else:
        _explain_no_manager(jobs, has_checkpoints=checkpoint_to is not None)
        steps = [agents.hooks(log)]
    offers = list(agents.mcp_servers(log))
    _show("This replaces the earlier set-up. It will:" if installed() else "Setup will:", steps)
    _show("If you wish, it will also:", offers)
    if dry_run:
        return
    if not yes:
        confirm("Go ahead?", "nothing was changed")
    steps += [offer for offer in offers if yes or agrees(f"{offer.says}? [y/N] ")]
    EventLog(log).close()
    install(steps, warn)
    if manager:
        _wait_for_watcher(log)
    else:
        click.get_current_context().invoke(import_.command)
    click.echo()
    say(f"The log is {log}. `eventlog setup --undo` takes the set-up back. Try these first:")
    for words, purpose in _FIRST_COMMANDS.items():
        say(f"  eventlog {words:20} {purpose}")


def _jobs(log: Path, checkpoint_to: str | None, key: str | None, prune_before: str | None) -> list[Job]:
    """A service starts in another folder, so every path is made absolute."""
    watch = ["watch", "--db", str(log)]
    if checkpoint_to is not None:
        destination(checkpoint_to)
        is_command = checkpoint_to.startswith("|")
        watch += ["--checkpoint-to", checkpoint_to if is_command else str(Path(checkpoint_to).expanduser().absolute())]
    if key is not None:
        if checkpoint_to is None or key == "-":
            raise click.UsageError("--key takes a file, and goes with --checkpoint-to")
        SigningKey.parse(read_text(key))
        watch += ["--key", str(Path(key).absolute())]
    jobs = [Job("eventlog", f"Run `eventlog {shlex.join(watch)}` now and at each login", watch)]
    if prune_before is not None:
        if not re.fullmatch(r"[1-9]\d{0,4}[dw]", prune_before):
            raise click.UsageError("--prune-before takes a number of days or weeks, such as 90d or 12w")
        prune = ["prune", "--db", str(log), "--before", prune_before, "--reason", f"{prune_before} retention", "--yes"]
        says = f"Each Sunday, erase for good what was said in sessions older than {prune_before}"
        jobs.append(Job("eventlog-prune", says, prune, is_weekly=True))
    return jobs


def _explain_no_manager(jobs: list[Job], *, has_checkpoints: bool) -> None:
    say("No service manager answers here, so nothing can keep `eventlog watch` running for you.")
    if has_checkpoints or len(jobs) > 1:
        for job in jobs:
            line = shlex.join([*PROGRAM, *job.arguments]).replace("%", r"\%")
            say(f"  {'0 4 * * 0' if job.is_weekly else '@reboot'} {line}")
        raise click.ClickException("hooks can't deliver checkpoints or prune; put the lines above in your crontab")


def _show(heading: str, steps: list[Step]) -> None:
    if steps:
        say(heading)
    for step in steps:
        say(f"- {step.says}")
        for line in (*(f"write {name}" for name in step.files), *map(shlex.join, step.commands)):
            say(f"    {line}")


def _undo(*, dry_run: bool, yes: bool) -> None:
    if not (steps := installed()):
        say("There is no set-up to undo.")
        return
    say("This will stop, and the log will stay:")
    for step in steps:
        say(f"- {step.says}")
    if dry_run:
        return
    if not yes:
        confirm("Go ahead?", "nothing was changed")
    uninstall(warn)
    say("Removed the set-up.")


def _wait_for_watcher(log: Path) -> None:
    deadline = time.monotonic() + _START_S_MAX
    while not is_watched(log):
        if time.monotonic() > deadline:
            raise click.ClickException("the service is installed but has not started; `eventlog watch` may show why")
        time.sleep(0.1)
    found = {folder: count for folder in usual_folders() if (count := sum(1 for _ in folder.files(lambda _: None)))}
    say(
        "The watcher is running"
        + (", and is importing these, newest first:" if found else ". No agent has written yet.")
    )
    for folder, count in found.items():
        say(f"  {plural(count, f'{folder.agent} file')} in {folder.path}")
