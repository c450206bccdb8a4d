"""Two logs and some agents' files. Each step does one thing to the product, and notes in a ledger what must follow.

The product is driven only as its manual shows. A step's arguments are plain values, and a number that chooses a
message counts round those that there are, so that any list of steps can be run.
"""

import json
import re
import shutil
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from itertools import count

from eventlog import (
    BadInput,
    ConversationMessage,
    EventLogError,
    SessionDetails,
    backup,
    import_transcripts,
    lift_exclusion,
    prune,
    redact,
    reparse,
    verify,
)
from tests.commands import run_command
from tests.fuzz.stateful import doors, evidence, outside
from tests.fuzz.stateful.doors import new_log, take
from tests.fuzz.stateful.files import faults_in_files
from tests.fuzz.stateful.ledger import MASK, Entry, Ledger, Message
from tests.fuzz.stateful.transcripts import (
    CLIENT_PROJECT,
    SHAPES,
    ClaudeTranscript,
    CodexTranscript,
    PlainTranscript,
    new_transcripts,
    own_form,
)
from tests.support import write

START = datetime(2026, 4, 2, 9, tzinfo=UTC)
IMPORTED_ID = "0123456789abcdef0123:1:1:0"  # The form that docs/schema.md gives for an imported event's id.


class Machine:
    """A log that stays open, as a program's would, and what is expected of it."""

    def __init__(self, folder):
        self.folder, self.path = folder, folder / "log.db"
        self.log, self.ledger = new_log(self.path), Ledger()
        self.leaves = []
        self.imported = {}  # By file: the contents that the log has been given and must not take again.
        self.stored = {}  # The same, but a salvage doesn't forget them.
        self.is_salvaged = False
        self.checkpoints = {}  # By file: the events that it covers, as they were then.

    def command(self, *arguments, **options):
        return run_command(self.path, *arguments, **options)

    def column(self, sql, *parameters):
        with evidence.opened(self.path) as db:
            return evidence.column(db, sql, *parameters)

    def contents(self):
        return self.column("SELECT hex(salt) || data FROM events ORDER BY position")

    def sessions_of(self, family):
        return self.column("SELECT DISTINCT session_id FROM events WHERE instr(session_id, ?) ORDER BY 1", family)

    def faults(self):
        names = {CLIENT_PROJECT.rpartition("/")[2]} if self.ledger.excluded else set()
        with evidence.opened(self.path) as db:
            yield from evidence.readable(db, self.ledger.unreadable() | names)
            yield from evidence.faults_in_messages(db, self.ledger)
            yield from evidence.faults_in_counts(db, self.ledger)
            yield from faults_in_files(db, self.ledger)
            before, self.leaves = self.leaves, evidence.column(db, "SELECT leaf FROM events ORDER BY position")
        if self.leaves[: len(before)] != before:
            yield "REWRITTEN: the log's earlier leaves changed, so its old checkpoints can't verify"


class World:
    def __init__(self, folder):
        self.folder, self.numbers = folder, count(1)
        self.machines = {name: Machine(folder / name) for name in ("desk", "laptop")}
        self.files, self.versions, self.rewritten = new_transcripts(), {}, set()
        self.mirrored_from = {}  # By file: the index of the first message that is pushed.
        self.has_alterations = False
        for name in self.machines:  # An export would turn an empty log into the other one.
            self.append(name, f"{name}-start", "plain")

    def close(self):
        for machine in self.machines.values():
            machine.log.close()

    def check(self):
        faults = [f"{fault} (on the {name})" for name, machine in self.machines.items() for fault in machine.faults()]
        faults += [f"{fault} (on the {name})" for name in self.machines for fault in self._faults_in_order(name)]
        assert not faults, "\n".join(faults)

    def _faults_in_order(self, name):
        """The messages of a file that only grew stand in the order in which they were said."""
        machine = self.machines[name]
        for file, transcript in self.files.items():
            is_misread = any(machine.ledger.entries.get(message, Entry()).is_misread for message in transcript.messages)
            if transcript.messages and not (is_misread or file in self.rewritten or transcript.recorder):
                said = {message.word for message in transcript.messages}
                live = [logged.message.text for logged in machine.log.session(transcript.session_id).live]
                sql = "SELECT coalesce(prompt, '') FROM turns WHERE session_id = ? ORDER BY position"
                for name, texts in (("live messages", live), ("turns", machine.column(sql, transcript.session_id))):
                    words = [word for word in re.findall(r"word\d+x", " ".join(texts)) if word in said]
                    if words != sorted(words):
                        yield f"OUT OF ORDER: the {name} of {transcript.session_id} read {words}"

    def _both(self, name):
        (other,) = self.machines.keys() - {name}
        return self.machines[name], self.machines[other]

    def _scratch(self, name):
        return self.folder / f"{next(self.numbers)}-{name}"

    def _message(self, family, shape, is_answer, moment=START):
        number = next(self.numbers)
        word = f"word{number:04}x"
        moment = moment and (moment + timedelta(milliseconds=number))
        time = moment and moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")
        role, text = "assistant" if is_answer else "user", SHAPES[shape].format(word=word)
        return Message(number, word, text, role, time, family, is_answer and shape == "command")

    def _line(self, transcript, shape, is_answer):
        if transcript.recorder or isinstance(transcript, CodexTranscript):
            shape = shape.replace("command", "plain")
        moment = datetime.now(UTC) if transcript.recorder else START  # A recording takes its times from the clock.
        return self._message(transcript.family, shape, is_answer, moment if transcript.has_times else None)

    # What agents and programs do

    def grow(self, file, *shapes):
        messages = self.files[file].messages
        for shape in shapes:
            messages.append(self._line(self.files[file], shape, is_answer=len(messages) % 2 == 1))

    def rewrite(self, file, how, choice):
        if not (messages := self.files[file].messages) or isinstance(self.files[file], CodexTranscript):
            return  # Codex only ever appends.
        self.rewritten.add(file)
        old = messages[index := choice % len(messages)]
        new = self._line(self.files[file], "plain", is_answer=old.role == "assistant")
        if how == "replace":
            messages[index] = new
        elif how == "insert":
            messages.insert(index, new)
        elif how == "drop":
            del messages[index]
        elif how == "cut":
            del messages[index + 1 :]
        elif MASK in old.text:
            messages[index] = replace(new, word=old.word, text=old.text.replace(MASK, "production"))

    def alter(self, name, file, choice):
        """Someone edits a prompt in a transcript that the log has, and leaves its id and time as they were."""
        machine, transcript = self.machines[name], self.files[file]
        self.import_file(name, file)
        entries = machine.ledger.entries
        prompts = [
            message
            for message in transcript.messages
            if message.role == "user" and entries.get(message) and not entries[message].was_erased
        ]
        prompts = [message for message in prompts if entries[message].texts == {message.text}]
        if file != "one" or not prompts or self.files["resumed"].messages:
            return
        old, word = prompts[choice % len(prompts)], f"word{next(self.numbers):04}x"
        transcript.messages[transcript.messages.index(old)] = replace(old, word=word, text=f"say {word}")
        self.rewritten.add(file)
        self.has_alterations = True
        self.import_file(name, file)
        listed = json.loads(machine.command("status", "--json").stdout)["alterations"]
        assert any(found["now"] == f"say {word}" for found in listed), f"SILENT: an altered prompt, among {listed}"

    def resume(self):
        if not self.files["resumed"].messages:
            self.files["resumed"].messages += self.files["one"].messages
            self.rewritten.update(["resumed"] * ("one" in self.rewritten))

    def append(self, name, session_id, shape, event_id=None):
        machine = self.machines[name]
        if machine.column("SELECT 1 FROM events WHERE event_id IN (?1, ?1 || '#2', ?1 || '#3')", event_id):
            event_id = None
        messages = [self._message(session_id, shape, is_answer) for is_answer in (False, True)]
        messages[1] = replace(messages[1], time=messages[0].time)
        payloads = [ConversationMessage.from_dict(own_form(message)) for message in messages]
        if session_id == "client":
            payloads.append(SessionDetails(project=CLIENT_PROJECT))
        options = {"event_id": event_id, "occurred_at": datetime.fromisoformat(messages[0].time)}
        if session_id in machine.ledger.excluded:
            with refused("an append"):
                machine.log.append(session_id, *payloads, **options)
            return
        try:
            version = machine.log.append(session_id, *payloads, **options)
        except BadInput:
            if event_id == IMPORTED_ID:  # It may be refused, but if it is taken it must be kept.
                return
            raise
        if event_id:
            assert machine.log.append(session_id, *payloads, **options) == version, "STORED TWICE: a retried append"
        for message in messages:
            machine.ledger.receive(message, "append")

    def record(self, file, shape):
        """An agent makes a model call that is recorded on the desk, and writes it in its transcript too."""
        desk, transcript = self.machines["desk"], self.files[file]
        self.grow(file, shape, shape)
        call = transcript.call()
        if transcript.recorder == "client":
            outside.ask_recorded_client(desk.log, transcript.session_id, call)
        else:
            self.reopen("desk")  # Reading the log's bytes drops this process's locks, which another must now see.
            outside.ask_through_proxy(desk.path, call)
        *history, answer = transcript.messages
        for message in history:
            if message.text in str(call.body):
                desk.ledger.receive(message, f"request {answer.number}", is_counted=False)
        desk.ledger.receive(answer, f"request {answer.number}")

    def push(self, name, file, skipped=0):
        """A mirror that was switched on late never gets the first turns."""
        machine, transcript = self.machines[name], self.files[file]
        if not (isinstance(transcript, ClaudeTranscript) and transcript.messages):
            return
        first = self.mirrored_from.setdefault(file, skipped % len(transcript.messages) // 2 * 2)
        transcript = replace(transcript, messages=transcript.messages[first:])
        with suppress(EventLogError) if transcript.family in machine.ledger.excluded else nullcontext():
            outside.push_lines(machine.log, transcript)
        for message in transcript.messages:
            machine.ledger.receive(message, f"pushed {file}")

    def fork(self, name, family):
        machine = self.machines[name]
        spoken = set(machine.column("SELECT session_id FROM messages")) & set(machine.sessions_of(family))
        if spoken and family != "client" and any(message.family == family for message in machine.ledger.held()):
            machine.log.fork(min(spoken), into=f"{family}-fork{next(self.numbers)}")

    # Ways in

    def import_file(self, name, file, misreading=None):
        machine, transcript = self.machines[name], self.files[file]
        if not transcript.messages:
            return
        path = write(machine.folder / transcript.path, content := transcript.content())
        with outside.older_parser(misreading) if misreading else nullcontext():
            summary = import_transcripts(machine.log, path)
        assert not summary.failed, f"REFUSED: {summary.notices}"
        if machine.imported.get(file) == content:
            assert summary.events == 0, f"STORED TWICE: the same file added {summary.events} events"
        if transcript.family not in machine.ledger.excluded:
            machine.imported[file] = machine.stored[file] = content
        if self.versions.setdefault(transcript.path, [content])[-1] != content:
            self.versions[transcript.path].append(content)
        for message in transcript.messages:
            machine.ledger.receive(message, file, is_misread=bool(misreading) and message.role == "assistant")

    def merge(self, name):
        ours, theirs = self._both(name)
        take(ours.log, theirs.path)
        ours.ledger.merge(theirs.ledger)
        with ours.log.store.transaction() as db:  # So that the second merge reads all that the first may have skipped.
            db.execute("DELETE FROM seen_files WHERE source_event_id IS NULL")
        assert (events := take(ours.log, theirs.path).events) == 0, (
            f"STORED TWICE: a second merge added {events} events"
        )

    def merge_with_erasures(self, name):
        ours, theirs = self._both(name)
        ours.command("import", theirs.path, "--yes")
        ours.ledger.merge(theirs.ledger)
        ours.ledger.apply_erasures_of(theirs.ledger)

    def merge_without_content(self, name):
        ours, theirs = self._both(name)
        backup(theirs.log, copy := self._scratch("hollow.db"), content=False)
        said = {message.word for message in theirs.ledger.entries}
        with evidence.opened(copy) as db:
            assert not (faults := list(evidence.readable(db, said))), "\n".join(faults)
        take(ours.log, copy)
        ours.ledger.merge(theirs.ledger, with_content=False)

    def import_export(self, name):
        ours, theirs = self._both(name)
        theirs.command("export", "--to", export := self._scratch("export.jsonl"))
        take(ours.log, export)
        ours.ledger.merge(theirs.ledger)

    def import_export_until(self, name, family, choice):
        self.import_export_since(name, family, choice, "--until")

    def import_export_since(self, name, family, choice, option="--since"):
        ours, theirs = self._both(name)
        times = [message.time for message in theirs.ledger.held() if message.family == family and message.time]
        # Such an export lacks the event that names a project, and a recording's times are not its transcript's.
        if (
            not times
            or family == "client"
            or any(file.recorder for file in self.files.values() if file.family == family)
        ):
            return
        cut = times[choice % len(times)]
        for session_id in theirs.sessions_of(family):
            lines = theirs.command("export", "--session", session_id, option, cut).stdout
            if lines:
                take(ours.log, write(self._scratch("export.jsonl"), lines.encode()))

        def is_exported(message):
            return message.family == family and message.time and (message.time >= cut) == (option == "--since")

        ours.ledger.merge(theirs.ledger, only=is_exported)
        ours.ledger.with_gaps.add(family)

    # Erasing

    def redact_text(self, name, text):
        machine = self.machines[name]
        machine.command("redact", "--text-file", "-", "--yes", stdin=text)
        machine.ledger.redact_text(text)

    def redact_word(self, name, choice):
        if held := self.machines[name].ledger.held():
            self.redact_text(name, held[choice % len(held)].word)

    def lift_text(self, name, choice):
        machine = self.machines[name]
        if texts := sorted(machine.ledger.remembered):
            machine.command("redact", "--text-file", "-", "--lift", stdin=(text := texts[choice % len(texts)]))
            machine.ledger.remembered.remove(text)

    def redact_message(self, name, choice):
        machine = self.machines[name]
        if word := self._stored_word(machine, choice):
            positions = machine.column("SELECT position FROM events WHERE instr(data, ?)", word)
            assert_nothing_remains(redact(machine.log, positions=positions))
            machine.ledger.erase(lambda message: message.word == word)

    def _stored_word(self, machine, choice):
        words = [
            message.word
            for message, entry in machine.ledger.entries.items()
            if entry.state == "held" and not entry.is_misread and all(message.word in text for text in entry.texts)
        ]
        return words[choice % len(words)] if words else None

    def redact_sessions(self, name, family):
        machine = self.machines[name]
        if sessions := machine.sessions_of(family):
            assert_nothing_remains(redact(machine.log, session=sessions))
            machine.ledger.erase(lambda message: message.family == family)

    def prune(self, name, family):
        machine = self.machines[name]
        if sessions := machine.sessions_of(family):
            assert_nothing_remains(prune(machine.log, session=sessions))
            machine.ledger.erase(lambda message: message.family == family)
            machine.ledger.with_gaps.add(family)

    def exclude(self, name):
        machine = self.machines[name]
        known = machine.column("SELECT session_id FROM sessions WHERE instr(project, ?)", CLIENT_PROJECT)
        # A session that came without its project's name can't be told from any other.
        if machine.ledger.excluded or set(known) != set(machine.sessions_of("client")):
            return
        machine.command("prune", "--project", CLIENT_PROJECT, "--exclude", "--yes")
        machine.ledger.erase(lambda message: message.family == "client")
        machine.ledger.excluded.add("client")
        for session_id in known:
            messages = [self._message("client", "plain", is_answer) for is_answer in (False, True)]
            call = replace(self.files["client"], messages=messages).call()
            with refused("a recording"):
                outside.ask_recorded_client(machine.log, session_id, call)

    def lift_exclusion(self, name):
        machine = self.machines[name]
        if machine.ledger.excluded:
            lift_exclusion(machine.log, CLIENT_PROJECT)
            machine.ledger.excluded.clear()

    # Mending and looking

    def salvage(self, name, choice):
        """One bit of a message flips on the disk, and the salvaged copy takes the log's place."""
        machine = self.machines[name]
        if not (word := self._stored_word(machine, choice)) or machine.log.position == 1:
            return
        machine.log.close()
        start_of_message = rb'(?<=\{"type":"text","text":")[^"]*' + word.encode()
        machine.path.write_bytes(
            re.sub(start_of_message, lambda found: found[0][:-1] + b"y", machine.path.read_bytes())
        )
        machine.command("backup", saved := self._scratch("saved.db"), "--salvage", code=1)
        for suffix in ("-wal", "-shm"):
            machine.path.with_name(machine.path.name + suffix).unlink(missing_ok=True)
        shutil.move(saved, machine.path)
        machine.log, machine.leaves, machine.is_salvaged = new_log(machine.path), [], True
        machine.imported.clear()
        machine.checkpoints.clear()
        machine.ledger.lose(word)

    def reparse(self, name):
        machine = self.machines[name]
        before, was_misread = evidence.reports(machine.path), any(e.is_misread for e in machine.ledger.entries.values())
        assert not (summary := reparse(machine.log)).failed, f"REFUSED: {summary.notices}"
        if not (was_misread or machine.is_salvaged):
            evidence.assert_same_reports(before, evidence.reports(machine.path), "before (-) and after (+) a reparse")
        machine.ledger.reparse()
        self.check()
        assert (events := reparse(machine.log).events) == 0, f"STORED TWICE: a second reparse added {events} events"

    def interrupt_reparse(self, name, drafts):
        with outside.ctrl_c_after(drafts), suppress(KeyboardInterrupt):
            reparse(self.machines[name].log)

    def rebuild(self, name):
        machine = self.machines[name]
        before = evidence.reports(machine.path)
        machine.log.rebuild()
        evidence.assert_same_reports(before, evidence.reports(machine.path), "before (-) and after (+) a rebuild")

    def reopen(self, name):
        machine = self.machines[name]
        machine.log.close()
        machine.log = new_log(machine.path)

    def restore(self, name, file):
        """A file that only grew comes back whole, or else the command says that something is wrong."""
        machine, transcript = self.machines[name], self.files[file]
        path = machine.folder / transcript.path
        if file in self.rewritten or isinstance(transcript, PlainTranscript) or not path.exists():
            return
        if transcript.session_id not in machine.sessions_of(transcript.family):
            return
        done = machine.command("restore", transcript.session_id, "--to", folder := self._scratch("restored"), code=None)
        family = [entry for message, entry in machine.ledger.entries.items() if message.family == transcript.family]
        if any(entry.was_erased for entry in family) or transcript.family in machine.ledger.excluded:
            return
        restored, imported = [copy.read_bytes() for copy in folder.rglob(path.name)], machine.stored.get(file, b"")
        is_whole = not imported or any(content.startswith(imported) for content in restored)
        has_said_so = machine.is_salvaged and (done.returncode or re.search("lost|salvag", done.stdout + done.stderr))
        assert is_whole or has_said_so, f"RESTORED SHORT: {[*map(len, restored)]} of {len(imported)} bytes: {done}"

    def checkpoint(self, name):
        machine = self.machines[name]
        note = write(self._scratch("checkpoint"), machine.command("checkpoint").stdout.encode())
        machine.checkpoints[note] = machine.contents()

    def verify(self, name):
        """A checkpoint fails exactly if something that it covers has changed, and then only for the erasure."""
        machine = self.machines[name]
        assert (report := verify(machine.log)).ok, f"DAMAGED: {report.problems}"
        assert self.has_alterations or not report.alterations, f"FALSE ALARM: {report.alterations}"
        for note, covered in machine.checkpoints.items():
            is_erased = machine.contents()[: len(covered)] != covered
            machine.command("verify", "--checkpoint", note, code=int(is_erased))
            assert verify(machine.log, checkpoint=note.read_text(), allow_erased=True).ok, "REWRITTEN: a checkpoint"

    def compare_doors(self, door):
        # Which of two unrelated sessions keeps their name does depend on the order.
        if versions := {path: contents for path, contents in self.versions.items() if not path.startswith("tue")}:
            doors.compare(self._scratch("doors"), versions, door)


@contextmanager
def refused(what):
    with suppress(EventLogError):
        yield
        raise AssertionError(f"NOT REFUSED: {what} in an excluded project raised no error")


def assert_nothing_remains(report):
    assert report.ok, f"READABLE: {report.remaining}"
