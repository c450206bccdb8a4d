"""The steps of a set-up, and the record by which they are undone."""

import json
import subprocess
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import attrs
import cattrs
import platformdirs

from eventlog.errors import BadInput, EventLogError
from eventlog.export.whole_file import whole_file

Command = list[str]
_COMMAND_S_MAX = 60


class CommandFailed(EventLogError):
    """Another program refused what a step asked of it."""


@attrs.define
class Step:
    says: str
    files: dict[str, str] = attrs.Factory(dict)  # The text of each, by its path.
    commands: list[Command] = attrs.Factory(list)
    undo: list[Command] = attrs.Factory(list)  # These run before the files go.
    hooks: dict[str, dict[str, Any]] = attrs.Factory(dict)  # By the path of Claude Code's settings: a hook by event.
    is_optional: bool = False  # The set-up works without it.
    # What carrying it out found: the text of the files that it replaced, and the files and folders that it made.
    replaced: dict[str, str] = attrs.Factory(dict)
    made: list[str] = attrs.Factory(list)

    def carry_out(self) -> None:
        for name, text in self.files.items():
            with suppress(FileNotFoundError):
                self.replaced[name] = Path(name).read_text("utf-8")
            self._write(Path(name), text)
        for name, hooks in self.hooks.items():
            settings = _settings(Path(name))
            for event, hook in hooks.items():
                settings.setdefault("hooks", {}).setdefault(event, []).append(hook)
            self._write(Path(name), json.dumps(settings, indent=2, ensure_ascii=False) + "\n")
        for command in self.commands:
            run(command)

    def take_back(self, on_failure: Callable[[str], None]) -> None:
        for command in self.undo:
            try:
                run(command)
            except CommandFailed as error:
                on_failure(str(error))
        for name in self.files:
            Path(name).unlink(missing_ok=True)
        for name, text in self.replaced.items():
            self._write(Path(name), text)
        for name, hooks in self.hooks.items():
            self._remove_hooks(Path(name), hooks)
        for name in self.made:
            with suppress(OSError):  # It is a file, or something else has been put in it.
                Path(name).rmdir()

    def _remove_hooks(self, path: Path, hooks: dict[str, Any]) -> None:
        """The user and the agent change these settings too, so only our entries go."""
        settings = _settings(path)
        for event, hook in hooks.items():
            if hook in (listed := settings.get("hooks", {}).get(event, [])):
                listed.remove(hook)
                if not listed:
                    del settings["hooks"][event]
        settings = {key: value for key, value in settings.items() if (key, value) != ("hooks", {})}
        if settings or (path.exists() and str(path) not in self.made):
            self._write(path, json.dumps(settings, indent=2, ensure_ascii=False) + "\n")
        else:
            path.unlink(missing_ok=True)

    def _write(self, path: Path, text: str) -> None:
        self.made += [str(missing) for missing in (path, *path.parents) if not missing.exists()]
        path.parent.mkdir(parents=True, exist_ok=True)
        with whole_file(path.resolve()) as file:  # Settings are often a link into a repository of dotfiles.
            file.write(text.encode())


def run(command: Sequence[str]) -> str:
    """What the command printed. Raises CommandFailed unless it succeeds."""
    try:
        done = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace", timeout=_COMMAND_S_MAX
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise CommandFailed(f"{command[0]} could not be run: {error}") from None
    if done.returncode:
        raise CommandFailed(f"`{' '.join(command)}` failed: {(done.stderr or done.stdout).strip()}")
    return done.stdout


def installed() -> list[Step]:
    """The steps that are in force, in the order in which they were carried out."""
    try:
        return cattrs.structure(json.loads(_record().read_bytes()), list[Step])
    except FileNotFoundError:
        return []
    except (ValueError, cattrs.BaseValidationError) as error:
        raise BadInput(f"{_record()} is damaged ({error}); delete it, and run setup again") from None


def install(steps: Sequence[Step], on_failure: Callable[[str], None]) -> None:
    """Replace the set-up that is in force. If a step that is needed fails, that one is put back."""
    earlier = [attrs.evolve(step, replaced={}, made=[]) for step in installed()]
    try:
        _replace(steps, on_failure)
    except (EventLogError, OSError):
        try:
            _replace(earlier, on_failure)
        except (EventLogError, OSError):
            uninstall(on_failure)
            on_failure("the earlier set-up could not be started again, so nothing is watching")
        raise


def _replace(steps: Sequence[Step], on_failure: Callable[[str], None]) -> None:
    uninstall(on_failure)
    done: list[Step] = []
    for step in steps:
        try:
            step.carry_out()
        except (EventLogError, OSError) as error:
            # Its commands may have failed on something of the user's own, such as a server of the same name.
            (attrs.evolve(step, undo=[]) if step.is_optional else step).take_back(lambda _: None)
            if not step.is_optional:
                raise
            on_failure(f"left out, because {error}")
        else:
            done.append(step)
            _record().parent.mkdir(parents=True, exist_ok=True)
            with whole_file(_record()) as file:
                file.write(json.dumps(cattrs.unstructure(done), indent=2).encode())


def uninstall(on_failure: Callable[[str], None]) -> None:
    for step in reversed(installed()):
        step.take_back(on_failure)
    _record().unlink(missing_ok=True)


def own_folder() -> Path:
    return platformdirs.user_data_path("eventlog")


def _record() -> Path:
    return own_folder() / "setup.json"


def _settings(path: Path) -> dict[str, Any]:
    try:
        settings = json.loads(path.read_bytes().strip() or "{}") if path.exists() else {}
        if not all(isinstance(listed, list) for listed in settings.get("hooks", {}).values()):
            raise ValueError("its hooks are not lists")
    except (ValueError, AttributeError) as error:
        raise BadInput(f"{path} was left as it is, because it is not valid settings: {error}") from None
    return dict(settings)
