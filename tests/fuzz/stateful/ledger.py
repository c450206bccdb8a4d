"""The oracle: what a log must hold, must not hold and must count, worked out with none of the product's code."""

from dataclasses import dataclass, field

MASK = "[REDACTED]"
INPUT_TOKENS = 10


@dataclass(frozen=True)
class Message:
    """Its word is in no other message, and an answer's output tokens are its number, so each can be traced."""

    number: int
    word: str
    text: str
    role: str
    time: str | None
    family: str  # The ids of the sessions that can have it, and of no others, contain this.
    calls_a_tool: bool = False


@dataclass
class Entry:
    """What one log is expected to have of one message."""

    # "held" must be readable, and "erased" must not be. "hollow" came without its content, which is taken if it comes.
    # "open" may be readable or not, since no promise covers it.
    state: str = "hollow"
    texts: set = field(default_factory=set)  # It must read as one of these, while it is held.
    records: set = field(default_factory=set)  # The forms in which it came. Erasing it keeps just these out.
    counts: set = field(default_factory=lambda: {0})  # How many times its tokens may count.
    is_misread: bool = False  # An older parser read it, and no reparse has come since.
    was_erased: bool = False  # Some copy of it lacked content, and a reparse may be unable to read that copy.


class Ledger:
    def __init__(self):
        self.entries = {}
        self.remembered = set()  # Redacted texts, which are masked on the way in.
        self.learnt = set()  # Texts that another log redacted, which this one may remember too since it followed suit.
        self.excluded, self.with_gaps = set(), set()  # Families.

    def held(self):
        return [message for message, entry in self.entries.items() if entry.state == "held"]

    def receive(self, message, door, *, is_counted=True, is_misread=False):
        """A message comes from outside any log. Two that come by the same door have the same bytes."""
        if message.family not in self.excluded:
            records = {(door, message.text)}
            self._take(message, Entry("held", {message.text}, records, {int(is_counted)}, is_misread))

    def merge(self, other, *, with_content=True, only=lambda message: True):
        for message, theirs in other.entries.items():
            if not only(message):
                continue
            if message.family in self.excluded:
                # If the other log has erased the project's name too, its tokens can't be told from any others.
                if theirs.state != "held":
                    self._take(message, Entry(counts={0, *theirs.counts}, is_misread=theirs.is_misread))
            elif with_content and theirs.state in ("held", "open"):
                records = {(door, text) for door, _ in theirs.records for text in theirs.texts}
                self._take(message, Entry(**vars(theirs) | {"records": records}))
            else:
                self._take(message, Entry(counts=theirs.counts, is_misread=theirs.is_misread, was_erased=True))

    def _take(self, message, coming):
        entry = self.entries.setdefault(message, Entry())
        entry.counts = {max(ours, theirs) for ours in entry.counts for theirs in coming.counts}
        entry.is_misread |= coming.is_misread
        entry.was_erased |= coming.was_erased
        if coming.state == "hollow":
            return
        texts = {self._masked(text) for text in coming.texts}
        for secret in self.learnt:
            texts |= {text.replace(secret, MASK) for text in texts}
        entry.was_erased |= bool(texts - {message.text})
        if entry.state == "hollow":
            entry.state, entry.texts = coming.state, texts
        elif entry.state == "erased" and not (coming.records and coming.records <= entry.records):
            entry.state, entry.texts = "open", texts
        else:  # A fuller copy may take the place of a masked one, but a masked one never takes the place of ours.
            entry.texts |= texts if entry.state == "open" or message.text not in entry.texts else set()
        entry.records |= coming.records

    def _masked(self, text):
        for secret in self.remembered:
            text = text.replace(secret, MASK)
        return text

    def redact_text(self, secret):
        self.remembered.add(secret)
        for message, entry in self.entries.items():
            entry.texts = {self._masked(text) for text in entry.texts}
            entry.was_erased |= secret in message.text

    def erase(self, is_chosen):
        for message, entry in self.entries.items():
            if is_chosen(message):
                if entry.state not in ("held", "erased"):  # The log may never have seen these records.
                    entry.records = set()
                entry.state, entry.texts, entry.was_erased = "erased", set(), True

    def apply_erasures_of(self, other):
        """An appended message is one event in both logs, so its erasure must arrive. That of any other may."""
        self.learnt |= other.remembered
        for message, theirs in other.entries.items():
            entry = self.entries.get(message)
            if entry is None or entry.state == "erased":
                continue
            if theirs.state == "erased":
                entry.was_erased = True
                if {door for door, _ in entry.records} == {door for door, _ in theirs.records} == {"append"}:
                    entry.state, entry.texts = "erased", set()
                else:
                    entry.state = "open"
            elif theirs.state == "open":
                entry.state, entry.was_erased = "open", True
            elif theirs.texts - {message.text} and entry.state == "held":
                entry.texts |= theirs.texts
                entry.was_erased = True

    def lose(self, word):
        for message, entry in self.entries.items():
            if message.word == word and entry.state != "erased":
                self.with_gaps.add(message.family)
                entry.state, entry.texts, entry.counts = "hollow", set(), {0, *entry.counts}

    def reparse(self):
        for message, entry in self.entries.items():
            # A parser needs every line of a file, so one that a salvage or a prune left with a gap is not read again.
            entry.is_misread &= entry.was_erased or message.family in self.with_gaps

    def unreadable(self):
        """Every text that must be nowhere in the log's files."""
        allowed = {message.word for message, entry in self.entries.items() if entry.state != "erased"}
        return {message.word for message in self.entries} - allowed | self.remembered
