"""One change to one file, and the text of a file with all that is uncertain about it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property
from typing import NamedTuple

from eventlog.changes.lines import Hunk, compared, essence, split
from eventlog.model.payloads import MASK


class Doubt(StrEnum):
    LINE_ENDINGS = "whether its lines ended in LF or CRLF"
    BYTE_ORDER_MARK = "whether it began with a byte-order mark"
    FINAL_NEWLINE = "whether it ended with a newline"
    INDENTATION = "the agent showed tabs as spaces in the lines around its edits"
    COMMAND = "a command that ran in between may have changed it"
    PERSON = "a person or another session may have changed it in between"
    CONTRADICTED = "something that the log does not show changed it in between"
    SHARED = "another session edited it in between"
    OUTDATED = "it was edited later, but the log has too little to rebuild the result"
    EXPANDED = "the shell may have expanded parts of the here-document that wrote it"
    FAILED = "the command that wrote it failed"
    REDACTED = f"it has {MASK} where text may have been erased"
    UNDECODED = "the agent may have replaced bytes that were not UTF-8"
    CUT = "the agent may have cut it short"
    MAY_HAVE_EXISTED = "it is taken for a new file, but the log does not show that there was none before"


# With only these, every line is known, though not every byte.
OF_FORM = frozenset({Doubt.LINE_ENDINGS, Doubt.BYTE_ORDER_MARK, Doubt.FINAL_NEWLINE})


def in_words(doubts: frozenset[Doubt]) -> str:
    unrecorded = ", or ".join(doubt for doubt in Doubt if doubt in doubts & OF_FORM)
    others = [doubt.value for doubt in Doubt if doubt in doubts - OF_FORM]
    return "; ".join([*others, f"the agent did not record {unrecorded}"] if unrecorded else others)


@dataclass(frozen=True, slots=True)
class Text:
    content: str | None  # None where there is no such file.
    doubts: frozenset[Doubt] = frozenset()

    def doubting(self, *doubts: Doubt) -> "Text":
        return Text(self.content, self.doubts.union(doubts))


NO_FILE = Text(None)


class Replacement(NamedTuple):
    old: str
    new: str
    is_everywhere: bool = False


@dataclass(frozen=True)
class Change:
    """Each field but the path is what happens to be known. With none, all we know is that the file changed."""

    path: str
    before: Text | None = None
    after: Text | None = None
    replacements: Sequence[Replacement] = ()
    hunks: Sequence[Hunk] = ()
    # None if the hunks are only for showing, and may have other white space than the file.
    hunk_doubts: frozenset[Doubt] | None = None
    appended: str | None = None
    doubts: frozenset[Doubt] = frozenset()  # About what it wrote.
    moved_from: str | None = None  # The hunks are then against that file.
    survives_failure: bool = False  # More of its command follows, so the command can fail after it is done.

    @cached_property
    def difference(self) -> Sequence[Hunk] | None:
        """The lines that it added and removed, among those that it kept. None if they are unknown."""
        if self.hunks or self.moved_from:
            return self.hunks
        if self.before and self.after:
            return [compared(split(self.before.content or ""), split(self.after.content or ""))]
        if self.replacements:
            return [compared(_ended(old), _ended(new)) for old, new, _ in self.replacements]
        written = self.after.content if self.after else self.appended
        return None if written is None else [compared([], split(written))]

    def written(self) -> Iterator[str]:
        """The essence of each line that it added."""
        return (essence(line[1:]) for hunk in self.difference or () for line in hunk.lines if line[0] == "+")

    def counts(self) -> tuple[int | None, int | None]:
        """How many lines it added and removed. None is unknown, as for what a whole write replaced."""
        if (hunks := self.difference) is None:
            return (0 if self.after else None), None
        signs = [line[0] for hunk in hunks for line in hunk.lines]
        replaces_unknown_text = self.after and not (self.before or self.hunks)
        return signs.count("+"), None if replaces_unknown_text else signs.count("-")


def _ended(fragment: str) -> list[str]:
    return [line.removesuffix("\n") + "\n" for line in split(fragment)]


def known(value: object) -> str | None:
    """A value from a call or a record, if it is text and was not erased as a whole."""
    return value if isinstance(value, str) and value != MASK else None


def text_of(value: object, *doubts: Doubt) -> Text | None:
    """A carriage return shows that the agent kept the line endings, and a byte-order mark that it kept that."""
    if (content := known(value)) is None:
        return None
    settled = {
        Doubt.LINE_ENDINGS: "\r\n" in content or "\n" not in content,
        Doubt.BYTE_ORDER_MARK: content.startswith("\ufeff"),
    }
    return Text(content, frozenset(doubt for doubt in doubts if not settled.get(doubt)))
