"""Any mix of operations loses nothing that was acknowledged, leaves nothing redacted readable, and verifies.

With `--long` it takes STEPS steps, 100,000 unless the environment says otherwise.
"""

import os
import shutil
import tempfile
from itertools import count
from pathlib import Path

from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule, run_state_machine_as_test

from eventlog import (
    ConversationMessage,
    EventLog,
    SigningKey,
    checkpoint,
    import_transcripts,
    prune,
    redact,
    reparse,
    verify,
)
from tests.support import claude_answer, claude_prompt, jsonl, message, stored_bytes, write

STEPS_IN_A_RUN = 25
VERIFY_EVERY = 5  # It takes longer than all the rest of a step.
KEY = SigningKey.generate("test")
# Two folders have files of the same names. A Claude Code file names its session and its messages; a plain one doesn't.
FILES = ("mon/chat.jsonl", "tue/chat.jsonl", "claude/one.jsonl", "claude/two.jsonl")
files = st.sampled_from(FILES)


class History(RuleBasedStateMachine):
    """Every message holds a word that no other has. The model is just which words must be there, and which must not."""

    steps = 0

    def __init__(self):
        super().__init__()
        self.folder = Path(tempfile.mkdtemp())
        self.log = EventLog(self.folder / "log.db", synchronous="NORMAL")
        self.numbers = count()
        self.lines = {name: [] for name in FILES}  # Each as its word and its record.
        self.acknowledged, self.redacted = set(), set()
        self.undecided, self.pruned, self.merged = set(), set(), []
        self.imported = {name: set() for name in FILES}
        self.note = checkpoint(self.log, key=KEY)

    def teardown(self):
        self.log.close()
        shutil.rmtree(self.folder)

    def new_word(self):
        return f"word{next(self.numbers):05}x"

    def new_line(self, name):
        word = self.new_word()
        if not name.startswith("claude"):
            # Once such a line is redacted, only its length tells it from another.
            return word, message("user", f"say {word}{'.' * (600 + int(word[4:9]))}")
        build = claude_answer if len(self.lines[name]) % 2 else claude_prompt
        return word, build(f"u{next(self.numbers)}", f"say {word}", session=Path(name).stem, second=int(word[4:9]))

    def session_ids(self):
        return [each.session_id for each in self.log.sessions()]

    def with_copies(self, session_id):
        """A copy is its session's own: that of a resumed one, or of one that a merge kept apart as `one~…`."""
        related = {each for each in self.session_ids() if each.startswith(("one", "two"))}
        return related if session_id in related else {session_id}

    def words_in(self, events):
        return {word for event in events for word in self.acknowledged if word in event.data}

    @rule(session_id=st.sampled_from(["live", "chat", "one"]), messages=st.integers(1, 3))
    def append(self, session_id, messages):
        words = [self.new_word() for _ in range(messages)]
        self.log.append(session_id, *(ConversationMessage.user_text(f"say {word}") for word in words))
        self.acknowledged.update(words)

    @rule(name=files, lines=st.integers(1, 3), is_imported=st.booleans())
    def grow_file(self, name, lines, is_imported):
        for _ in range(lines):
            self.lines[name].append(self.new_line(name))
        if is_imported:
            self.import_files([name])

    @rule(name=files, how=st.sampled_from(["cut", "replace one", "drop first"]), data=st.data())
    def rewrite_file(self, name, how, data):
        if lines := self.lines[name]:
            index = data.draw(st.integers(0, len(lines) - 1))
            if how == "replace one":
                lines[index] = self.new_line(name)
            else:
                del lines[slice(index, None) if how == "cut" else 0]
            self.import_files([name])

    @precondition(lambda self: self.lines["claude/one.jsonl"] and not self.lines["claude/two.jsonl"])
    @rule()
    def resume_into_another_file(self):
        copies = [(word, record | {"sessionId": "two"}) for word, record in self.lines["claude/one.jsonl"]]
        self.lines["claude/two.jsonl"] = [*copies, self.new_line("claude/two.jsonl")]

    @rule(names=st.lists(files, min_size=1, unique=True))
    def import_files(self, names):
        for name in names:
            (self.folder / name).parent.mkdir(exist_ok=True)
            (self.folder / name).write_bytes(jsonl(*(record for _, record in self.lines[name])))
        summary = import_transcripts(self.log, *(self.folder / name for name in names))
        assert not summary.failed, summary.notices
        words = {word for name in names for word, _ in self.lines[name]}
        # Without ids, a copy of a redacted message can't always be told from a new one. It is then kept, with a notice.
        for name in names:
            present = {word for word, _ in self.lines[name]}
            if "claude" not in name and (self.imported[name] - present) & (self.redacted - self.pruned):
                # A limit that docs/redaction.md states: a line can pass for the redacted one whose place it took.
                self.undecided |= present - self.imported[name]
            self.imported[name] |= present
            if any(notice.file.endswith(name) and "redact it again" in notice.text for notice in summary.notices):
                assert "claude" not in name
                doubtful = self.redacted & {word for word, _ in self.lines[name]}
                self.redacted -= {word for word in doubtful if word.encode() in stored_bytes(self.log)}
        self.acknowledged |= words - self.redacted - self.undecided

    def forget(self, words):
        self.acknowledged -= words
        self.redacted |= words

    @precondition(lambda self: self.session_ids())
    @rule(data=st.data())
    def fork(self, data):
        self.log.fork(data.draw(st.sampled_from(self.session_ids())), into=f"fork{next(self.numbers)}")

    @precondition(lambda self: self.acknowledged)
    @rule(data=st.data())
    def redact_text(self, data):
        word = data.draw(st.sampled_from(sorted(self.acknowledged)))
        assert redact(self.log, text=word).ok
        self.forget({word})

    @precondition(lambda self: self.acknowledged)
    @rule(data=st.data())
    def redact_a_message(self, data):
        word = data.draw(st.sampled_from(sorted(self.acknowledged)))
        assert redact(self.log, positions=[event.position for event in self.log.read() if word in event.data]).ok
        self.forget({word})

    @precondition(lambda self: self.session_ids())
    @rule(data=st.data())
    def redact_a_session(self, data):
        chosen = self.with_copies(data.draw(st.sampled_from(self.session_ids())))
        words = self.words_in(event for event in self.log.read() if event.session_id in chosen)
        assert redact(self.log, session=sorted(chosen)).ok
        self.forget(words)

    @precondition(lambda self: self.session_ids())
    @rule(data=st.data())
    def prune_a_session(self, data):
        chosen = self.with_copies(data.draw(st.sampled_from(self.session_ids())))
        said = {name: self.words_in(self.log.read(session=name)) for name in chosen}
        totals = self.log.token_totals()
        report = prune(self.log, session=sorted(chosen))
        assert report.ok
        assert self.log.token_totals() == totals
        kept = {word for name in report.kept for word in said.pop(name)}
        gone = set().union(*said.values())
        self.forget(gone - kept)
        self.pruned |= gone - kept
        if gone & kept:  # One of the two was kept for a fork, and a later import may mask its copies or keep them.
            self.acknowledged -= gone
            self.undecided |= gone & kept

    @rule(session_id=st.sampled_from(["live", "theirs"]), is_shared=st.booleans(), is_redacted=st.booleans())
    def merge(self, session_id, is_shared, is_redacted):
        """The other log has sessions of its own, and imports a file that this one has or will have."""
        with EventLog(self.folder / "other.db", synchronous="NORMAL") as other:
            other.append(session_id, ConversationMessage.user_text(f"say {(word := self.new_word())}"))
            words = {word}
            if is_shared:
                path = write(
                    self.folder / "laptop" / "one.jsonl", *(line for _, line in self.lines["claude/one.jsonl"])
                )
                assert not import_transcripts(other, path).failed
                words |= {word for word, _ in self.lines["claude/one.jsonl"]}
            if is_redacted and self.merged:
                gone = self.merged.pop()
                assert redact(other, text=gone).ok
                self.forget({gone})
        summary = import_transcripts(self.log, self.folder / "other.db")
        assert not summary.failed, summary.notices
        self.merged.append(word)
        self.acknowledged |= words - self.redacted - self.undecided
        assert import_transcripts(self.log, self.folder / "other.db").events == 0

    @rule()
    def rebuild(self):
        self.log.rebuild()

    @rule()
    def reparse(self):
        assert not reparse(self.log).failed

    @rule()
    def reopen(self):
        self.note = checkpoint(self.log, key=KEY)
        self.log.close()
        self.log = EventLog(self.folder / "log.db", synchronous="NORMAL")

    @invariant()
    def promises_hold(self):
        History.steps += 1
        said = " ".join(text or "" for (text,) in self.log.store.fetch("SELECT text FROM messages"))
        assert [word for word in sorted(self.acknowledged) if word not in said] == []
        # Opening the file itself would drop this process's locks on it, so SQLite hands its pages over.
        on_disk = self.log.db.conn.serialize() + (self.folder / "log.db-wal").read_bytes() + stored_bytes(self.log)
        assert [word for word in sorted(self.redacted) if word.encode() in on_disk] == []
        if History.steps % VERIFY_EVERY == 0:
            self.verifies()

    @rule()
    def verifies(self):
        report = verify(self.log, checkpoint=self.note, verifier=KEY.verifier)
        assert report.ok, report.problems


def test_any_mix_of_operations_keeps_the_promises(request):
    steps = int(os.environ.get("STEPS", 100_000)) if request.config.getoption("--long") else 400
    run = settings(
        max_examples=steps // STEPS_IN_A_RUN,
        stateful_step_count=STEPS_IN_A_RUN,
        derandomize=True,
        database=None,
        deadline=None,
        phases=[Phase.generate],  # Shrinking takes many minutes, and a run is short already.
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(History, settings=run)
    print(f"{History.steps:,} steps")
