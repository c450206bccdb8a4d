import logging
import os
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import click

from eventlog.cli.output import warn
from eventlog.cli.recording import Choices, print_summary, recording_options
from eventlog.model.jsontext import readable
from eventlog.model.payloads import SessionDetails

_FROM_THE_KEYBOARD = (signal.SIGINT, signal.SIGQUIT)
_PASSED_ON = (*_FROM_THE_KEYBOARD, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)


@click.command("run", context_settings={"allow_interspersed_args": False})
@click.argument("program", metavar="-- COMMAND...", nargs=-1, required=True)
@recording_options
def command(program: tuple[str, ...], **options: Any) -> None:
    """Run a program and record its model calls, or answer them from the log.

    The program is pointed at a proxy on this machine by ANTHROPIC_BASE_URL, OPENAI_BASE_URL and
    GOOGLE_GEMINI_BASE_URL. Calls go on to where those pointed before, or else to the provider.

    \b
    eventlog run -- python agent.py
    eventlog run --play SESSION -- python agent.py
    eventlog run --play SESSION --live-from 7 -- python agent.py
    """
    from eventlog.adapters.proxy import bypassing_web_proxy, placeholder_keys, routes_for, serving

    routes, commit = routes_for(os.environ), _git("rev-parse", "--verify", "HEAD")
    details = SessionDetails(project=readable(str(Path.cwd())), branch=_git("branch", "--show-current"))
    recording = Choices(**options).recording(details, {"commit": commit} if commit else {}, is_one_run=True)
    logging.getLogger("eventlog.playback").disabled = True  # A mismatch is shown once, at the end.
    with serving(recording, routes) as variables:
        keys = {} if recording.sessions else placeholder_keys(os.environ)
        exit_code = _run(program, os.environ | variables | keys | bypassing_web_proxy(os.environ))
    print_summary(recording)
    sys.exit(exit_code or int(bool(recording.failures) and recording.raises))


def _git(*arguments: str) -> str | None:
    try:
        done = subprocess.run(["git", *arguments], stdin=subprocess.DEVNULL, capture_output=True)
    except OSError:
        return None
    return done.stdout.decode(errors="replace").strip() or None


def _run(program: Sequence[str], environment: Mapping[str, str]) -> int:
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
        child = subprocess.Popen(program, env=environment, close_fds=False)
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
    try:
        with Path("/dev/tty").open("rb", buffering=0) as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False
