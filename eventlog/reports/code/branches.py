"""The prompts behind some commits, with their cost."""

import os
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from sqlite3 import Connection

from eventlog.errors import BadInput
from eventlog.reports.code.blame import Source, blame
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
    prompts: list[PromptShare]  # Oldest first.

    @property
    def lines_traced(self) -> int:
        return sum(prompt.lines for prompt in self.prompts)


def branch(db: Connection, folder: Path, revisions: str) -> Branch:
    """`revisions` is a range as git takes it, such as main..HEAD."""
    if revisions.startswith("-"):
        raise BadInput(f"{revisions} is not a range of commits, such as main..HEAD")
    top = Path(os.fsdecode(git(folder, "rev-parse", "--show-toplevel").removesuffix(b"\n")))
    listed = git(top, "rev-list", "--topo-order", revisions, "--").decode().split()
    names = git(top, "log", "--format=", "--name-only", "--no-renames", "--no-show-signature", "-z", revisions, "--")
    hashes = set(listed)
    authors: list[Author | None] = []
    for name in sorted(set(map(os.fsdecode, names.split(b"\0"))) - {""}):
        try:
            content = git(top, "cat-file", "blob", f"{listed[0]}:{name}")
        except GitFailed:  # It was deleted, or it is a submodule.
            continue
        commits = {} if b"\0" in content else commits_of(top, name, listed[0])
        if added := [number for number, commit in commits.items() if commit.hash in hashes]:
            lines = blame(db, Source(str(top / name), as_text(content), name, commits))
            authors += [lines[number - 1].author for number in added if number <= len(lines)]
    return Branch(len(listed), len(authors), _shares(db, [author for author in authors if author]))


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
