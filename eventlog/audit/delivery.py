"""Sending a checkpoint away from the log, soon after anything new is logged."""

import os
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from hashlib import sha256
from pathlib import Path

from eventlog.audit.checkpoints import Checkpoint
from eventlog.audit.notes import SigningKey
from eventlog.audit.verification import checkpoint
from eventlog.errors import BadInput, EventLogError
from eventlog.log import EventLog
from eventlog.model.times import now
from eventlog.reports.deliveries import FailedDelivery, failure_path
from eventlog.system import sync_file

POLL_S = 0.25
PAUSE_S = 5  # After a delivery, so that a busy agent does not cause a file or a commit for each message.
FIRST_RETRY_S = 1
RETRY_S_MAX = 60
COMMAND_S_MAX = 30

_CAUSE_CHARACTERS_MAX = 300

# Takes the text of a checkpoint, and raises unless it was kept.
Destination = Callable[[str], None]


def destination(text: str) -> Destination:
    """A folder or, after a `|`, a shell command. A mistyped folder must never be run, so a command needs the mark."""
    if not text.removeprefix("|").strip():
        raise BadInput("checkpoints need a folder, or a | and then a command")
    if text.startswith("|"):
        return partial(_give_to_command, text[1:])
    folder = Path(text).expanduser().absolute()
    if " " in text and not folder.is_dir():
        raise BadInput(f"there is no folder {text}; create it or, if this is a command, put a | before it")
    return partial(_write_to_folder, folder)


@contextmanager
def delivering(log: EventLog, send: Destination, key: SigningKey | None, say: Callable[[str], None]) -> Iterator[None]:
    """Deliver checkpoints while the block runs, and a last one at its end. A slow destination delays no import."""
    courier, stop = _Courier(log, send, key, say), threading.Event()
    thread = threading.Thread(target=courier.run, args=(stop,), daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


class _Courier:
    def __init__(self, log: EventLog, send: Destination, key: SigningKey | None, say: Callable[[str], None]) -> None:
        self._log, self._send, self._key, self._say = log, send, key, say
        self._newest: str | None = None  # The next one extends it, so only new events are read.
        self._delivered_size = 0
        self._failure = FailedDelivery.of(log)

    def run(self, stop: threading.Event) -> None:
        pause_s, retry_s = POLL_S, FIRST_RETRY_S
        while True:
            is_last = stop.wait(pause_s)
            try:
                pause_s, retry_s = PAUSE_S if self._deliver_news() else POLL_S, FIRST_RETRY_S
            except (EventLogError, OSError) as error:
                self._note_failure(str(error))
                pause_s, retry_s = retry_s, min(2 * retry_s, RETRY_S_MAX)
            if is_last:
                return

    def _deliver_news(self) -> bool:
        if self._log.position == self._delivered_size:
            return False
        self._newest = checkpoint(self._log, key=self._key, checkpoint=self._newest)
        self._send(self._newest)
        self._delivered_size = Checkpoint.parse(self._newest).size
        if self._failure:
            failure_path(self._log).unlink(missing_ok=True)
            self._failure = None
            self._say("Checkpoints are being delivered again.")
        return True

    def _note_failure(self, cause: str) -> None:
        if not self._failure or self._failure.cause != cause:
            self._say(f"A checkpoint was not delivered, and will be tried again: {cause}")
        self._failure = FailedDelivery(self._failure.since if self._failure else now(), now(), cause)
        with suppress(OSError):  # A full disk must not end the retries.
            self._failure.save(self._log)


def _write_to_folder(folder: Path, note: str) -> None:
    """Under a name of its own, and never by renaming, which a write-once folder would refuse."""
    folder.mkdir(exist_ok=True)  # Without parents: those may be a drive that is not mounted.
    raw = note.encode()
    path = folder / f"{Checkpoint.parse(note).size:012}-{sha256(raw).hexdigest()[:8]}.checkpoint"
    if not path.exists() or path.read_bytes() != raw:
        with path.open("wb") as stream:
            stream.write(raw)
            stream.flush()
            sync_file(stream.fileno())


def _give_to_command(command: str, note: str) -> None:
    # A file, since a pipe would keep us waiting for any program that the command leaves running.
    with tempfile.TemporaryFile() as output:
        process = subprocess.Popen(
            command, shell=True, stdin=subprocess.PIPE, stdout=output, stderr=output, start_new_session=True
        )
        try:
            process.communicate(note.encode(), COMMAND_S_MAX)
        except subprocess.TimeoutExpired:
            if sys.platform == "win32":
                subprocess.run(["taskkill", "/F", "/T", "/PID", str(process.pid)], capture_output=True)
            else:
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
            raise EventLogError(f"the command was stopped after {COMMAND_S_MAX} seconds") from None
        if process.returncode:
            output.seek(max(0, output.seek(0, os.SEEK_END) - _CAUSE_CHARACTERS_MAX))
            said = " ".join(output.read().decode(errors="replace").split())
            raise EventLogError(f"the command exited with {process.returncode}{f': {said}' if said else ''}")
