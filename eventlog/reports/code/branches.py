"""The prompts behind some commits, with their cost."""

import os
from collections import Counter
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from sqlite3 import Connection

from eventlog.changes.lines import essence, split
from eventlog.errors import BadInput
from eventlog.reports.code.blame import BlamedLine, Source, blame
from eventlog.reports.code.checkout import GitFailed, as_text, commits_of, git
from eventlog.reports.code.prompts import Author
from eventlog.reports.turns import turns
from projections import Filters


@dataclass(frozen=True, slots=True)
class PromptShare:
    session_id: str
    position: int
    started_at: str | None
    models: list[str]
    prompt: str | None
    lines: int
    cost_microdollars: int | None  # Of the whole turn, with its subagents.
    unpriced_tokens: int


@dataclass(frozen=True, slots=True)
class Branch:
    commits: int
    lines_added: int  # Those that the commits added, and that the newest of them still has.
    lines_moved: int  # Those of them that agents wrote before the branch began.
    prompts: list[PromptShare]  # Oldest first.

    @property
    def lines_traced(self) -> int:
        return sum(prompt.lines for prompt in self.prompts)


def branch(db: Connection, folder: Path, revisions: str) -> Branch:
    """`revisions` is a range as git takes it, such as main..HEAD."""
    if revisions.startswith("-"):
        raise BadInput(f"{revisions} is not a range of commits, such as main..HEAD")
    revisions = revisions.replace("...", "..")  # As a pull request means it: the commits of the right side alone.
    top = Path(os.fsdecode(git(folder, "rev-parse", "--show-toplevel").removesuffix(b"\n")))
    rows = git(top, "rev-list", "--topo-order", "--boundary", revisions, "--").decode().split()
    listed = [row for row in rows if not row.startswith("-")]
    names = git(top, "log", "--format=", "--name-only", "--no-renames", "--no-show-signature", "-z", revisions, "--")
    hashes, bases = set(listed), [row[1:] for row in rows if row.startswith("-")]
    added: list[BlamedLine] = []
    old_lines: set[str] = set()
    for name in sorted(set(map(os.fsdecode, names.split(b"\0"))) - {""}):
        old_lines.update(essence(line) for base in bases for line in split(_text_at(top, base, name)))
        if text := _text_at(top, listed[0], name):
            commits = commits_of(top, name, listed[0])
            if numbers := {number for number, commit in commits.items() if commit.hash in hashes}:
                added += [
                    line for line in blame(db, Source(str(top / name), text, name, commits)) if line.line in numbers
                ]
    begun_at = max((int(git(top, "rev-list", "-1", "--timestamp", base).split()[0]) for base in bases), default=0)
    traced = [(line.author, essence(line.text) in old_lines) for line in added if line.author]
    # A prompt from before the branch, whose lines were all there already, is not behind it: its code was only moved.
    turns_behind = {author.turn for author, is_old in traced if not (is_old and _is_before(author, begun_at))}
    authors = [author for author, _ in traced if author.turn in turns_behind]
    return Branch(len(listed), len(added), len(traced) - len(authors), _shares(db, authors))


def _text_at(top: Path, commit: str, name: str) -> str:
    """Empty for a binary file, a submodule, and a file that the commit lacks."""
    try:
        content = git(top, "cat-file", "blob", f"{commit}:{name}")
    except GitFailed:
        return ""
    return "" if b"\0" in content else as_text(content)


def _is_before(author: Author, timestamp: int) -> bool:
    return author.occurred_at is not None and datetime.fromisoformat(author.occurred_at).timestamp() < timestamp


def _shares(db: Connection, authors: list[Author]) -> list[PromptShare]:
    by_turn: dict[tuple[str, int], Counter[Author]] = {}
    for author in authors:
        by_turn.setdefault(author.turn or (author.session_id, author.position), Counter())[author] += 1
    reports = {
        (turn.session_id, turn.position): turn
        for session_id in {session_id for session_id, _ in by_turn}
        for turn in turns(db, Filters(session_id), roll_up=True)
    }
    shares = []
    for key, counts in by_turn.items():
        turn, first = reports.get(key), next(iter(counts))
        models = sorted({author.model for author in counts if author.model})
        cost = (turn.cost_microdollars, turn.unpriced_tokens) if turn else (None, 0)
        started_at = turn.started_at if turn else first.occurred_at
        shares.append(PromptShare(*key, started_at, models, first.prompt, counts.total(), *cost))
    return sorted(shares, key=lambda share: (share.started_at or "", share.position))
