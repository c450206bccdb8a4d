import logging
import os
import re
import shutil
import signal
import subprocess
import sys
from collections.abc import Collection, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from eventlog.cli.output import warn
from eventlog.cli.recording import Choices, print_summary, recording_options
from eventlog.errors import BadInput, EventLogError
from eventlog.model.jsontext import readable
from eventlog.model.payloads import SessionDetails
from eventlog.replay.runs import Hosts

if TYPE_CHECKING:
    from eventlog.adapters.proxy.fence import Fence
    from eventlog.adapters.proxy.server import Proxy
    from eventlog.recording.recording import Recording

if sys.platform == "win32":
    _FROM_THE_KEYBOARD = _PASSED_ON = (signal.SIGINT, signal.SIGBREAK)
else:
    _FROM_THE_KEYBOARD = (signal.SIGINT, signal.SIGQUIT)
    _PASSED_ON = (*_FROM_THE_KEYBOARD, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)
_HOSTS_SHOWN_MAX = 10
_NO_CALL = "Name your model's host with --host or, for a client that ignores proxies, use --base-urls."


def _read_hosts(_context: click.Context, _parameter: click.Parameter, names: tuple[str, ...]) -> Hosts:
    try:
        return Hosts.of(*names)
    except BadInput as error:
        raise click.BadParameter(str(error)) from None


def _read_dollars(_context: click.Context, _parameter: click.Parameter, text: str | None) -> float | None:
    if text is not None and not re.fullmatch(r"\$?(\d+\.?\d*|\.\d+)", text):
        raise click.BadParameter(f"{text!r} is not an amount in dollars, such as 2.50")
    return None if text is None else float(text.removeprefix("$"))


_hosts_option = partial(click.option, metavar="HOST", multiple=True, callback=_read_hosts)


@click.command("run", context_settings={"allow_interspersed_args": False})
@click.argument("program", metavar="-- COMMAND...", nargs=-1, required=True)
@_hosts_option("--host", "hosts", help="Also record this host: a model's gateway, or the server of a tool.")
@_hosts_option("--allow", "allowed", help="With --play: let the program really reach this host.")
@click.option("--to", type=click.Path(dir_okay=False, path_type=Path), help="Also write the run as a file to review.")
@click.option("--max-cost", metavar="DOLLARS", callback=_read_dollars, help="Refuse model calls once they cost this.")
@click.option("--max-calls", type=click.IntRange(0), metavar="N", help="Refuse model calls after this many.")
@click.option(
    "--base-urls", is_flag=True, help="Set the providers' base-URL variables, for clients that ignore proxies."
)
@recording_options
def command(
    program: tuple[str, ...],
    hosts: Hosts,
    allowed: Hosts,
    to: Path | None,
    max_cost: float | None,
    max_calls: int | None,
    base_urls: bool,
    **options: Any,
) -> None:
    """Run a program and record its model calls, or answer them from a recording.

    The program is put behind a proxy on this machine, by HTTPS_PROXY and the variables that name trusted
    certificates. Each request goes where the program addressed it. In playback none goes out, even from a client that
    ignores proxies, but the program's shell commands and local tools still run.

    \b
    eventlog run -- python agent.py
    eventlog run --host tools.example.com --to run.yaml -- python agent.py
    eventlog run --play run.yaml -- python agent.py
    eventlog run --play SESSION --live-from mismatch -- python agent.py
    """
    from eventlog.adapters.proxy.fence import Fence
    from eventlog.adapters.proxy.program import behind_proxy
    from eventlog.adapters.proxy.routes import local_routes, routes_for
    from eventlog.recording.limits import Limits

    choices = Choices(**options)
    if allowed.names and choices.play is None:
        raise click.UsageError("--allow goes with --play")
    if to and choices.play is not None and not choices.live_from:
        raise click.UsageError("--play records nothing, so --to needs --live-from too")
    routes, commit = (routes_for if base_urls else local_routes)(os.environ), _git("rev-parse", "--verify", "HEAD")
    details = SessionDetails(project=readable(str(Path.cwd())), branch=_git("branch", "--show-current"))
    tags = {"commit": commit} if commit else {}
    recording = choices.recording(details, tags, is_one_run=True, hosts=hosts, allowed=allowed)
    if recording.sessions:
        recording.limits = Limits(recording.sessions, dollars=max_cost, calls=max_calls)
        if to:
            _check_destination(to, recording.sessions.log.path)
    for route in routes if base_urls else ():
        warn(f"eventlog: calls to {route.variable} go to {recording.credentials.masked_url(str(route.upstream))}")
    logging.getLogger("eventlog.refusals").disabled = True  # A mismatch or a limit is shown once, at the end.
    with behind_proxy(recording, routes, os.environ) as (proxy, environment):
        fence = Fence(proxy, recording.player)
        exit_code = _run(program, environment, fence)
    exit_code = exit_code or int(bool(recording.failures) and recording.raises)
    try:
        print_summary(recording, _NO_CALL)
    finally:
        _print_hosts(proxy, fence, is_playing=not recording.is_live)
    stopped = recording.limits and recording.limits.reached
    if to:
        _write_file(recording, to, has_passed=not exit_code and not stopped)
    if stopped:
        raise EventLogError(f"stopped the program's model calls: {stopped}")
    sys.exit(exit_code)


def _check_destination(path: Path, log_path: Path) -> None:
    from eventlog.recording.run_file import is_run_file

    if path.resolve() == log_path.resolve() or (path.exists() and path.stat().st_size and not is_run_file(path)):
        raise BadInput(f"{path} is not a recorded run, so --to won't replace it")


def _write_file(recording: "Recording", path: Path, *, has_passed: bool) -> None:
    """A run that failed, perhaps for want of a key, must not replace a good recording."""
    from eventlog.recording.run_file import write_run

    assert recording.sessions
    if not (tops := recording.sessions.tops()):
        warn(f"eventlog: nothing was recorded, so {path} was not written")
    elif has_passed or not (path.exists() and path.stat().st_size):
        for line in [f"wrote {path}", *write_run(recording.sessions.log, tops[0], path)]:
            warn(f"eventlog: {line}")
    else:
        warn(f"eventlog: the program failed, so {path} is as it was")


def _print_hosts(proxy: "Proxy", fence: "Fence", *, is_playing: bool) -> None:
    def listed(hosts: Collection[str]) -> str:
        more = len(hosts) - _HOSTS_SHOWN_MAX
        return ", ".join(list(hosts)[:_HOSTS_SHOWN_MAX]) + (f" and {more:,} more" if more > 0 else "")

    if unread := proxy.unread:
        advice = "" if is_playing else f" If one serves a model or a tool, record it too: --host {next(iter(unread))}"
        warn(f"eventlog: also reached, and not recorded: {listed(unread)}.{advice}")
    if refused := proxy.outside.refused:
        warn(f"eventlog: refused in playback: {listed(refused)}. To let one through: --allow {next(iter(refused))}")
    if refused := fence.refused:
        warn(
            f"eventlog: refused in playback, from a client that ignores proxies: {listed(refused)}. If it calls a "
            f"model, record and play with --base-urls. To let one through: --allow {next(iter(refused))}"
        )
    if fence.has_gaps:
        warn("eventlog: this system did not let playback stop every client that ignores proxies")
    if hosts := proxy.distrustful:
        warn(f"eventlog: the program did not accept this run's certificate for {listed(hosts)}. Try --base-urls.")


def _git(*arguments: str) -> str | None:
    try:
        done = subprocess.run(["git", *arguments], stdin=subprocess.DEVNULL, capture_output=True)
    except OSError:
        return None
    return done.stdout.decode(errors="replace").strip() or None


def _run(program: Sequence[str], environment: Mapping[str, str], fence: "Fence") -> int:
    """The program's exit code, as a shell would give it."""
    child: subprocess.Popen[bytes] | None = None
    early: list[int] = []

    def pass_on(number: int, _: object) -> None:
        if child is None:
            early.append(number)
        elif number not in _FROM_THE_KEYBOARD or not _has_the_keyboard():  # Else the terminal has sent it to both.
            child.send_signal(number)

    # A signal that is ignored, as under nohup, stays so for the program.
    handlers = {n: signal.signal(n, pass_on) for n in _PASSED_ON if signal.getsignal(n) != signal.SIG_IGN}
    try:
        # By itself, Windows would not find the .cmd files that npm installs.
        found = shutil.which(program[0]) if sys.platform == "win32" else None
        child = fence.start([found or program[0], *program[1:]], environment)
        for number in early:
            child.send_signal(number)
        code = child.wait()
    except OSError as error:
        warn(f"eventlog: can't run {program[0]}: {error.strerror}")
        sys.exit(127 if isinstance(error, FileNotFoundError) else 126)
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
    return code if code >= 0 else 128 - code


def _has_the_keyboard() -> bool:
    if sys.platform == "win32":  # Only a console sends these, and to all of its programs.
        return True
    try:
        with Path("/dev/tty").open("rb", buffering=0) as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False
