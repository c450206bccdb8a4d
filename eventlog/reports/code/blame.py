"""For each line of a text, the edit that wrote it.

Lines are matched by what they say, so no commit, path or line number has to stay the same.
"""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from itertools import groupby
from sqlite3 import Connection
from typing import NamedTuple

from eventlog.changes.change import Change
from eventlog.changes.lines import split
from eventlog.reports.code.matching import Claims, Matcher
from eventlog.reports.code.prompts import Author, Authors
from eventlog.reports.code.touches import Touch, edits_at, paths_ending, touches_of
from eventlog.reports.code.versions import text_before
from projections import Filters
from projections.edits import file_name, fingerprints

# How many characters must agree, white space aside, to believe that an edit wrote them...
_IN_THE_FILE_MIN = 8  # ...in this file;
_IN_A_NAMESAKE_MIN = 40  # ...in a file of the same name, for that to be this file in another checkout;
_MOVED_MIN = 60  # ...in another file of the project.
_CONVINCING = 150  # More agreement than this adds nothing, and the newer edit wins.
_WRITINGS_MAX = 100  # A line that more edits wrote than this is boilerplate, and leads to none of them.
_CLOCK_SKEW = timedelta(minutes=5)


class Commit(NamedTuple):
    """The commit that git blames for a line. A rebase or an amendment moves only `committed_at`."""

    hash: str
    authored_at: datetime
    committed_at: datetime
    name: str  # The file's path in that commit.


@dataclass(frozen=True, slots=True)
class Source:
    """A text to blame, and what is known of where it is."""

    path: str
    text: str
    name: str | None = None  # Its path from the top of its checkout.
    commits: Mapping[int, Commit] = field(default_factory=dict)  # By line number.


@dataclass(frozen=True, slots=True)
class BlamedLine:
    line: int
    text: str
    author: Author | None  # None where no edit in the log explains the line.


@dataclass(frozen=True, slots=True)
class Run:
    """Neighbouring lines that one prompt wrote, or that nothing explains. `author` is that of the first."""

    author: Author | None
    lines: list[BlamedLine]


def blame(db: Connection, source: Source, filters: Filters = Filters()) -> list[BlamedLine]:  # noqa: B008
    """`filters` says which sessions may be named."""
    lines = split(source.text)
    matcher = Matcher(lines)
    best: dict[int, tuple[tuple[object, ...], Touch]] = {}
    for edit, claims, is_in_file in _credible_claims(db, source, matcher, filters):
        made_at = edit.occurred_at and datetime.fromisoformat(edit.occurred_at)
        for index, strength in claims.items():
            if timeliness := _timeliness(made_at or None, source.commits.get(index + 1)):
                rank = (timeliness, is_in_file, min(strength, _CONVINCING), edit.order)
                if index not in best or rank > best[index][0]:
                    best[index] = rank, edit
    edits = _with_short_lines(
        matcher.essences, [best[index][1] if index in best else None for index in range(len(lines))]
    )
    authors = Authors(db)
    by_edit = {order: authors.of(edit) for order, edit in {edit.order: edit for edit in edits if edit}.items()}
    return [
        BlamedLine(number, line.removesuffix("\n").removesuffix("\r"), edit and by_edit[edit.order])
        for number, (line, edit) in enumerate(zip(lines, edits, strict=True), 1)
    ]


def runs(lines: Iterable[BlamedLine]) -> list[Run]:
    def prompt_of(line: BlamedLine) -> object:
        return line.author and (line.author.session_id, line.author.turn_position, line.author.model)

    return [Run(group[0].author, group) for group in (list(group) for _, group in groupby(lines, prompt_of))]


def _timeliness(made_at: datetime | None, commit: Commit | None) -> int:
    """0 for an edit that came too late to be in the commit, and the most for one that came before it was first made."""
    if commit is None:
        return 3
    if made_at is None:
        return 1
    made_at = made_at.replace(microsecond=0)  # git keeps whole seconds.
    limits = (commit.authored_at, commit.committed_at, commit.committed_at + _CLOCK_SKEW)
    return sum(made_at <= limit for limit in limits)


def _credible_claims(
    db: Connection, source: Source, matcher: Matcher, filters: Filters
) -> Iterator[tuple[Touch, Claims, bool]]:
    """Each edit with the lines that it may have written, and whether it was made to this file, in any checkout."""
    found = edits_at(db, _writings(db, matcher.essences), filters)
    names = {source.name or file_name(source.path), *(commit.name for commit in source.commits.values())}
    checkout = source.path.removesuffix(source.name).rstrip("/") if source.name else source.path.rpartition("/")[0]
    # A checkout's folder is usually named after the repository.
    own = {source.path} | {path for name in names for path in paths_ending(db, f"{file_name(checkout)}/{name}")}
    namesakes = {edit.path for edit in found if file_name(edit.path) in map(file_name, names)}
    edits = {edit.order: edit for edit in found}
    edits |= {edit.order: edit for path in own | namesakes for edit in touches_of(db, path, filters)}
    by_path: dict[str, list[tuple[Touch, Claims]]] = defaultdict(list)
    for edit in edits.values():
        if edit.kind == "edit":
            by_path[edit.path].append((edit, _claims(db, edit, matcher)))

    def is_this_file(path: str) -> bool:
        claims = [claims for _, claims in by_path[path]]
        explained = sum(len(matcher.essences[index]) for index in {index for found in claims for index in found})
        strongest = max((strength for found in claims for strength in found.values()), default=0)
        has_its_name = any(path.replace("\\", "/").endswith(f"/{name}") or path == name for name in names)
        is_most_of_it = explained >= max(_MOVED_MIN, sum(map(len, matcher.essences)) / 2)  # As after a rename.
        return path in own or is_most_of_it or (has_its_name and strongest >= _IN_A_NAMESAKE_MIN)

    same = set(filter(is_this_file, by_path))
    projects = _projects(db, {edit.session_id for listed in by_path.values() for edit, _ in listed})
    related = {projects[edit.session_id] for path in same for edit, _ in by_path[path]}
    related |= {project for project in projects.values() if _is_near(project, source.path, checkout)}
    for path, listed in by_path.items():
        for edit, claims in listed:
            if path in same or projects[edit.session_id] in related:
                least = _IN_THE_FILE_MIN if path in same else _MOVED_MIN
                yield edit, {index: strength for index, strength in claims.items() if strength >= least}, path in same


def _is_near(project: str | None, path: str, checkout: str) -> bool:
    return project is not None and (path.startswith(f"{project}/") or file_name(project) == file_name(checkout))


def _projects(db: Connection, session_ids: set[str]) -> dict[str, str | None]:
    sql = "SELECT value, project FROM json_each(?) LEFT JOIN sessions ON session_id = value"
    return dict(db.execute(sql, (json.dumps(list(session_ids)),)))


def _writings(db: Connection, essences: Sequence[str]) -> set[tuple[str, int]]:
    """The sessions and positions of the edits that wrote any of these lines, in any file."""
    sql = "SELECT session_id, position FROM written_lines WHERE fingerprint = ? LIMIT ?"
    found = (db.execute(sql, (fingerprint, _WRITINGS_MAX + 1)).fetchall() for fingerprint in fingerprints(essences))
    return {place for places in found if len(places) <= _WRITINGS_MAX for place in places}


def _claims(db: Connection, edit: Touch, matcher: Matcher) -> Claims:
    change = edit.change
    if change.after and change.after.content and not (change.before or change.hunks):
        change = replace(change, before=text_before(db, edit))  # A whole write does not write the lines that it keeps.
    claims: Claims = {}
    for hunk in change.difference() or ():
        for index, strength in matcher.claims(hunk, is_fragment=_has_fragments(change)).items():
            claims[index] = max(strength, claims.get(index, 0))
    return claims


def _has_fragments(change: Change) -> bool:
    return bool(change.replacements) and not (change.hunks or (change.before and change.after))


def _with_short_lines(essences: Sequence[str], edits: list[Touch | None]) -> list[Touch | None]:
    """Blank and short lines that no edit claims follow their neighbours, if the lines on both sides are explained."""
    filled = list(edits)
    for is_open, group in groupby(range(len(edits)), lambda index: not edits[index] and _is_short(essences[index])):
        indexes = list(group)
        sides = [edits[index] for index in (indexes[0] - 1, indexes[-1] + 1) if 0 <= index < len(edits)]
        if is_open and sides and all(sides):
            for index in indexes:
                filled[index] = max(filter(None, sides), key=lambda edit: edit.order)
    return filled


def _is_short(line: str) -> bool:
    """Whether it has no word in it, as `});` has none."""
    return not any(character.isalnum() for character in line) and len(line) < _IN_THE_FILE_MIN
