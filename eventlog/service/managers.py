"""What each system's service manager needs in order to run `watch`, and to prune once a week."""

import getpass
import os
import plistlib
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple
from xml.sax.saxutils import escape

import platformdirs

from eventlog.service.steps import CommandFailed, Step, own_folder, run

# A service sees none of the shell's variables. These say where things are, and none of them holds a key.
VARIABLES = (
    "PATH",
    "XDG_CONFIG_HOME",
    "XDG_DATA_HOME",
    "CLAUDE_CONFIG_DIR",
    "CLAW_CONFIG_HOME",
    "CLINE_DATA_DIR",
    "CLINE_DIR",
    "CLINE_SESSION_DATA_DIR",
    "CODEX_HOME",
    "COPILOT_HOME",
    "CURSOR_DATA_DIR",
    "GEMINI_CLI_HOME",
    "KILO_DB",
    "OPENCODE_DB",
    "PI_CODING_AGENT_DIR",
    "PI_CODING_AGENT_SESSION_DIR",
    "QWEN_HOME",
    "QWEN_RUNTIME_DIR",
    "WATCHFILES_FORCE_POLLING",
)
# Without -P, a folder named eventlog in the working folder would be run instead.
PROGRAM = [sys.executable, "-P", "-m", "eventlog"]
_RESTART_AFTER_S = 10


class Job(NamedTuple):
    name: str
    says: str
    arguments: list[str]
    is_weekly: bool = False  # If not, it runs all the time.


Manager = Callable[[list[Job]], Iterator[Step]]


def find_manager() -> Manager | None:
    if manager := {"darwin": launchd, "win32": task_scheduler}.get(sys.platform):
        return manager
    with suppress(CommandFailed):
        run(["systemctl", "--user", "show-environment"])
        return systemd
    return None


def variables() -> dict[str, str]:
    """A service starts in another folder, so a relative one is made absolute."""
    found = {name: os.environ[name] for name in VARIABLES if os.environ.get(name)}
    return found | {
        name: str(Path(found[name]).expanduser().absolute()) for name in found if name.endswith(("_HOME", "_DIR"))
    }


def systemd(jobs: list[Job]) -> Iterator[Step]:
    folder, control = platformdirs.user_config_path("systemd") / "user", ["systemctl", "--user"]
    for job in jobs:
        service = [
            "[Service]",
            "ExecStart=" + " ".join(_quoted(word.replace("$", "$$")) for word in (*PROGRAM, *job.arguments)),
            *(f"Environment={_quoted(f'{name}={value}')}" for name, value in variables().items()),
        ]
        if job.is_weekly:  # Persistent: a laptop that was off makes up for it.
            timer = ["[Timer]", "OnCalendar=Sun 04:00", "Persistent=true", "[Install]", "WantedBy=timers.target"]
            units = {f"{job.name}.timer": timer, f"{job.name}.service": [*service, "Type=oneshot"]}
        else:
            service += ["Restart=on-failure", f"RestartSec={_RESTART_AFTER_S}", "[Install]", "WantedBy=default.target"]
            units = {f"{job.name}.service": service}
        unit, start = next(iter(units)), ["[Unit]", f"Description=eventlog {job.arguments[0]}"]
        yield Step(
            f"{job.says}, as the systemd unit {unit}",
            {str(folder / name): "\n".join([*start, *lines, ""]) for name, lines in units.items()},
            [[*control, "daemon-reload"], [*control, "enable", unit], [*control, "restart", unit]],
            [[*control, "disable", "--now", unit], *[[*control, "clean", "--what=state", unit]] * job.is_weekly],
        )


def lingering(is_ours: bool) -> Iterator[Step]:
    """Without it, systemd stops a user's services at the last logout, while an agent may go on under tmux."""
    user = getpass.getuser()
    with suppress(CommandFailed):
        if is_ours or run(["loginctl", "show-user", user, "--property=Linger"]).strip() == "Linger=no":
            commands, undo = ([["loginctl", f"{verb}-linger", user]] for verb in ("enable", "disable"))
            yield Step("Keep it running after you log out", commands=commands, undo=undo, is_optional=True)


def _quoted(word: str) -> str:
    escaped = word.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n").replace("%", "%%")
    return f'"{escaped}"'


def launchd(jobs: list[Job]) -> Iterator[Step]:
    domain = f"gui/{os.getuid()}"
    for job in jobs:
        label = f"local.eventlog.{job.arguments[0]}"
        path = Path.home() / "Library" / "LaunchAgents" / f"{label}.plist"
        settings = {
            "Label": label,
            "ProgramArguments": [*PROGRAM, *job.arguments],
            "EnvironmentVariables": variables(),
            "StandardErrorPath": str(Path.home() / "Library" / "Logs" / "eventlog.log"),
            **(
                {"StartCalendarInterval": {"Weekday": 0, "Hour": 4, "Minute": 0}}
                if job.is_weekly
                else {"KeepAlive": True}
            ),
        }
        stop = ["launchctl", "bootout", f"{domain}/{label}"]
        # One that the user made by hand may be loaded already.
        commands = [["sh", "-c", '"$@" || true', "-", *stop], ["launchctl", "bootstrap", domain, str(path)]]
        yield Step(
            f"{job.says}, as the launchd agent {label}",
            {str(path): plistlib.dumps(settings).decode()},
            commands,
            [stop],
        )


_TASK = """<Task version="1.2" xmlns="http://schemas.microsoft.com/windows/2004/02/mit/task">
  <Triggers>{trigger}</Triggers>
  <Settings>
    <DisallowStartIfOnBatteries>false</DisallowStartIfOnBatteries>
    <StopIfGoingOnBatteries>false</StopIfGoingOnBatteries>
    <StartWhenAvailable>true</StartWhenAvailable>
    <ExecutionTimeLimit>PT0S</ExecutionTimeLimit>
    <RestartOnFailure><Interval>PT1M</Interval><Count>255</Count></RestartOnFailure>
  </Settings>
  <Actions><Exec><Command>{program}</Command><Arguments>{arguments}</Arguments></Exec></Actions>
</Task>
"""
_WEEKLY = """<CalendarTrigger><StartBoundary>2026-01-04T04:00:00</StartBoundary>
    <ScheduleByWeek><DaysOfWeek><Sunday/></DaysOfWeek><WeeksInterval>1</WeeksInterval></ScheduleByWeek></CalendarTrigger>"""
# A task can set no variables, and pythonw has no streams.
_LAUNCHER = """import os, sys
if __name__ == "__main__":
    os.environ.update({variables!a})
    sys.stdout = sys.stderr = open({journal!a}, "a", buffering=1, encoding="utf-8")
    from eventlog.cli import main
    main({arguments!a}, prog_name="eventlog")
"""


def task_scheduler(jobs: list[Job]) -> Iterator[Step]:
    folder, user = own_folder(), "\\".join(filter(None, (os.environ.get("USERDOMAIN"), getpass.getuser())))
    for job in jobs:
        launcher, definition, named = folder / f"{job.name}.pyw", folder / f"{job.name}.xml", ["/TN", job.name]
        task = _TASK.format(
            trigger=_WEEKLY if job.is_weekly else f"<LogonTrigger><UserId>{escape(user)}</UserId></LogonTrigger>",
            program=escape(str(Path(sys.executable).with_name("pythonw.exe"))),
            arguments=escape(subprocess.list2cmdline(["-P", str(launcher)])),
        )
        files = {
            str(launcher): _LAUNCHER.format(
                variables=variables(), journal=str(folder / "eventlog.log"), arguments=job.arguments
            ),
            str(definition): task.encode("ascii", "xmlcharrefreplace").decode(),  # So its encoding can't matter.
        }
        start, stop = ([] if job.is_weekly else [["schtasks", verb, *named]] for verb in ("/Run", "/End"))
        commands = [["schtasks", "/Create", "/F", *named, "/XML", str(definition)], *start]
        yield Step(
            f"{job.says}, as the scheduled task {job.name}",
            files,
            commands,
            [*stop, ["schtasks", "/Delete", "/F", *named]],
        )
