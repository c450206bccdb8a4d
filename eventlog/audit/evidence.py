"""One session with the proofs that tie it to a checkpoint, in a file that is checked with no log at hand.

Proving checks the session's own events and the newest ones, and takes the rest of the tree from hashes that the log
keeps. Given an earlier checkpoint, those hashes must match it.
"""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, count
from sqlite3 import Connection
from typing import Any, BinaryIO, NamedTuple

import attrs

from eventlog.audit.checkpoints import Checkpoint, origin_of
from eventlog.audit.findings import PastRedaction
from eventlog.audit.merkle import BadProof, Tree, check_consistency, check_inclusion
from eventlog.audit.notes import SigningKey, from_base64, to_base64
from eventlog.audit.related import speaks_of_others
from eventlog.audit.verification import frontier_of, grow, refuse_damage, stored_tree
from eventlog.audit.walk import Walk, snapshot, stored_at, sync_commits, targets_of
from eventlog.display import plural
from eventlog.errors import BadInput, warn
from eventlog.formats.event_lines import LINE_BYTES_MAX, EventLine, read_line, write_line
from eventlog.log import EventLog
from eventlog.model.arguments import public
from eventlog.model.event import Event
from eventlog.model.fields import optional, required
from eventlog.model.jsontext import dump_json, parse_json
from eventlog.model.payloads import REDACTIONS_STREAM
from eventlog.store.hashing import commit, leaf_hash
from eventlog.store.subtrees import WIDTH_MIN
from projections import Filters

EVIDENCE_FORMAT = 1


@attrs.frozen(kw_only=True)
class Evidence:
    """What an evidence file proves."""

    session_id: str
    events: int
    checkpoint: str
    checkpoint_size: int
    redacted: tuple[int, ...]  # The positions of the events whose content is as a redaction left it.
    withheld: tuple[int, ...]  # And of those that are given without their content.
    unproved: tuple[str, ...]
    subagents: tuple[str, ...] = ()  # Those whose events are included.
    redactions: tuple[PastRedaction, ...] = ()  # The latest of each event that has one.


class _Header(NamedTuple):
    evidence: int
    session_id: str
    events: int
    checkpoint: str
    earlier_checkpoint: str | None
    consistency: list[str]


@public
def prove(
    log: EventLog,
    session_id: str,
    output: BinaryIO,
    *,
    key: SigningKey | None = None,
    checkpoint: str | None = None,
    subagents: bool = False,
) -> None:
    """Write a session's evidence, under a new checkpoint. With an earlier `checkpoint`, tie the two together.

    With `subagents`, the evidence of each subagent follows. Without it, a warning says if any were left out.
    """
    others = [summary.session_id for summary in log.sessions(Filters(session_id, subagents=True))]
    others = [name for name in others if name != session_id]
    with snapshot(log.path) as db:
        sql = "SELECT position, event_id FROM events WHERE session_id = ? ORDER BY version"
        sessions = {name: dict(db.execute(sql, (name,))) for name in [session_id, *(others if subagents else ())]}
        if not sessions[session_id] or session_id == REDACTIONS_STREAM:
            raise BadInput(f"there is no session {session_id}")
        walk, tree = Walk(db), stored_tree(db)
        earlier = None if checkpoint is None else Checkpoint.parse(checkpoint)
        head = _head(db, walk, tree, earlier)
        sync_commits(log.path)
        with_redactions = {name: [*_redactions_of(own.values(), walk), *own] for name, own in sessions.items()}
        for position in chain.from_iterable(with_redactions.values()):
            _check_before_proving(position, walk, tree, head)
        consistency = [*map(to_base64, tree.prove_consistency(earlier.size, head.size))] if earlier else []
        notes = (head.note(key), earlier.note() if earlier else None)
        for name, own in sessions.items():
            output.write(_header_line(_Header(EVIDENCE_FORMAT, name, len(own), *notes, consistency)))
            for position in with_redactions[name]:
                stored = stored_at(db, position)
                line = EventLine(walk.log_id, stored.event, stored.salt, stored.commitment, stored.leaf, stored.record)
                if speaks_of_others(db, line.event, line.record):
                    line = _without_content(line)
                output.write(_event_line(line, tree.prove_inclusion(position - 1, head.size)))
    if others and not subagents:
        warn(f"the evidence leaves out the session's {plural(len(others), 'subagent')}; --subagents includes them")


def _head(db: Connection, walk: Walk, tree: Tree, earlier: Checkpoint | None) -> Checkpoint:
    """A checkpoint of the whole log. The events after an earlier one are read; without one, only the newest are."""
    (size,) = db.execute("SELECT max(position) FROM events").fetchone()
    frontier = frontier_of(earlier, db, walk) if earlier else tree.frontier(max(0, size - WIDTH_MIN))
    grow(frontier, walk)
    return Checkpoint(origin_of(walk.log_id), frontier.size, frontier.root())


def _redactions_of(event_ids: Iterable[str], walk: Walk) -> list[int]:
    return sorted({walk.redactions.positions.get(event_id, 0) for event_id in event_ids} - {0})


def _check_before_proving(position: int, walk: Walk, tree: Tree, head: Checkpoint) -> None:
    leaf = walk.leaf_at(position)
    try:
        check_inclusion(leaf, position - 1, head.size, tree.prove_inclusion(position - 1, head.size), head.root)
    except BadProof:
        walk.problems.add("the log's stored hashes do not lead from it to the root", position)
    refuse_damage(walk)


@public
def check(
    evidence: BinaryIO, *, verifier: str | None = None, checkpoint: str | None = None, allow_erased: bool = False
) -> Evidence:
    """Check evidence, against a verifier key or a checkpoint that you already have.

    Raises BadInput if any of them is malformed, and BadProof if a proof or signature fails or, unless `allow_erased`,
    if content that your checkpoint covers was erased after it.
    """
    return check_and_read(evidence, verifier, checkpoint, allow_erased, lambda _: None)


def check_and_read(
    evidence: BinaryIO,
    verifier: str | None,
    checkpoint: str | None,
    allow_erased: bool,
    on_event: Callable[[Event], None],
) -> Evidence:
    """Like `check`, and passes on each event of the sessions. Trust none of them unless this returns."""
    lines = _lines(evidence)
    header = _read_header(next(lines, (1, b""))[1])
    head = Checkpoint.parse(header.checkpoint, verifier)
    earlier = None if header.earlier_checkpoint is None else Checkpoint.parse(header.earlier_checkpoint)
    if earlier:
        check_consistency(earlier.size, earlier.root, head.size, head.root, [*map(from_base64, header.consistency)])
    if earlier.origin != head.origin if earlier else header.consistency:
        raise BadProof("the evidence's two checkpoints are not of one log")
    own = None if checkpoint is None else Checkpoint.parse(checkpoint)
    if own and own not in (head, earlier):
        raise BadProof("the evidence is not tied to that checkpoint; ask for `eventlog prove --checkpoint` with it")
    readers = [_Reader(header, head, on_event)]
    for number, raw in lines:
        try:
            if raw.startswith(b'{"evidence":'):
                readers.append(_Reader(_subagent_header(raw, readers), head, on_event))
            else:
                readers[-1].take(raw)
        except (BadInput, BadProof) as error:
            raise type(error)(f"line {number}: {error}") from None
    for reader in readers:
        if not 0 < reader.version == reader.header.events:
            raise BadProof(f"the evidence should have {reader.header.events:,} events, but has {reader.version:,}")
    redactions = tuple(
        redaction._replace(is_proved=redaction.position <= (own or head).size)
        for reader in readers
        for redaction in reader.redactions.values()
        if redaction.positions
    )
    erasures = [redaction.in_words() for redaction in redactions if own and redaction.erases_under(own.size)]
    if erasures and not allow_erased:
        heading = "content that your checkpoint covers was erased after it; --allow-erased accepts that"
        raise BadProof("\n".join([heading, *erasures]))
    return Evidence(
        redactions=redactions,
        session_id=header.session_id,
        events=sum(reader.version for reader in readers),
        checkpoint=header.checkpoint,
        checkpoint_size=head.size,
        redacted=tuple(position for reader in readers for position in reader.redacted),
        withheld=tuple(position for reader in readers for position in reader.withheld),
        unproved=tuple(_unproved(readers, head if verifier is not None else own)),
        subagents=tuple(reader.header.session_id for reader in readers[1:]),
    )


def _subagent_header(raw: bytes, readers: Sequence["_Reader"]) -> _Header:
    header = _read_header(raw)
    if header != readers[0].header._replace(session_id=header.session_id, events=header.events):
        raise BadProof("a subagent's evidence is under another checkpoint")
    if any(header.session_id == reader.header.session_id for reader in readers):
        raise BadProof(f"the evidence has {header.session_id} twice")
    return header


class _Reader:
    """Checks the event lines in order: first the redactions, then the session from its first version."""

    def __init__(self, header: _Header, head: Checkpoint, on_event: Callable[[Event], None]) -> None:
        self.header, self._session_id, self._head, self._on_event = header, header.session_id, head, on_event
        self.parent: object = None
        self._masked: dict[str, bytes] = {}
        self._masked_at: dict[str, int] = {}
        self.redactions: dict[int, PastRedaction] = {}  # By position.
        self.version = self.last_position = self.last_redaction = 0
        self.redacted: list[int] = []
        self.withheld: list[int] = []

    def take(self, raw: bytes) -> None:
        line = read_line(raw)
        proof = [from_base64(str(node)) for node in required(json.loads(raw), "proof", list)]
        event = line.event
        if raw != _event_line(line, proof):
            raise BadProof("it is not as `eventlog prove` writes it")
        if origin_of(line.log_id) != self._head.origin or leaf_hash(line.log_id, event, line.commitment) != line.leaf:
            raise BadProof(f"the event at position {event.position} does not match its leaf")
        check_inclusion(line.leaf, event.position - 1, self._head.size, proof, self._head.root)
        if event.session_id == REDACTIONS_STREAM and not self.version and event.position > self.last_redaction:
            self._take_redaction(line)
        elif (event.session_id, event.version) == (self._session_id, self.version + 1):
            self._take_own(line)
            self._on_event(event)
        else:
            raise BadProof(f"the evidence is missing version {self.version + 1} of session {self._session_id}")

    def _take_redaction(self, line: EventLine) -> None:
        _check_content(line, line.commitment)
        self.last_redaction = line.event.position
        try:
            self._masked |= (targets := targets_of(line.event.data))
            self._masked_at |= dict.fromkeys(targets, self.last_redaction)
            self.redactions[self.last_redaction] = PastRedaction(
                self.last_redaction, line.event.recorded_at, line.event.form.get("reason"), ()
            )
        except (ValueError, TypeError, KeyError):
            raise BadInput("the redaction event is malformed") from None

    def _take_own(self, line: EventLine) -> None:
        event = line.event
        self.version, self.last_position = event.version, event.position
        if redaction := self.redactions.get(self._masked_at.get(event.event_id, 0)):
            self.redactions[redaction.position] = redaction._replace(positions=(*redaction.positions, event.position))
        if line == _without_content(line):
            self.withheld.append(event.position)
            return
        _check_content(line, self._masked.get(event.event_id, line.commitment))
        if event.event_id in self._masked:
            self.redacted.append(event.position)
        if event.type == "session":
            self.parent = json.loads(event.data).get("parent_session_id", self.parent)


def _check_content(line: EventLine, commitment: bytes) -> None:
    if commit(line.salt, line.event.data, line.record) != commitment:
        raise BadProof(f"the content at position {line.event.position} is not what was recorded")


def _unproved(readers: Sequence[_Reader], trusted: Checkpoint | None) -> Iterator[str]:
    if trusted is None:
        yield "with no verifier key or checkpoint of your own, anyone could have made this file and its checkpoint"
    elif any(reader.last_position > trusted.size for reader in readers):
        yield f"the events after position {trusted.size} are newer than your checkpoint"
    if trusted and any(reader.last_redaction > trusted.size for reader in readers):
        yield "content that was redacted after your checkpoint is unproved"
    if withheld := sum(len(reader.withheld) for reader in readers):
        yield f"the content is withheld from {withheld:,} of the events"
    session_ids = [reader.header.session_id for reader in readers]
    for index, reader in enumerate(readers):
        if index and reader.parent not in session_ids[:index]:
            yield f"nothing in the evidence shows that {session_ids[index]} is a subagent of this session"
    yield f"the session may have gone on after version {readers[0].version}, or have subagents that are not included"


def _without_content(line: EventLine) -> EventLine:
    """With no salt, the commitment tells nothing."""
    return line._replace(event=line.event._replace(data="{}"), salt=b"", record=None)


def _event_line(line: EventLine, proof: Sequence[bytes]) -> bytes:
    return f'{write_line(line)[:-1]},"proof":{dump_json([*map(to_base64, proof)])}}}\n'.encode()


def _header_line(header: _Header) -> bytes:
    return f"{json.dumps(header._asdict(), separators=(',', ':'))}\n".encode()


def _read_header(raw: bytes) -> _Header:
    try:
        fields: Any = parse_json(raw)
        if not isinstance(fields, dict) or required(fields, "evidence", int) != EVIDENCE_FORMAT:
            raise BadInput(f"this release reads format {EVIDENCE_FORMAT}")
        header = _Header(
            EVIDENCE_FORMAT,
            required(fields, "session_id", str),
            required(fields, "events", int),
            required(fields, "checkpoint", str),
            optional(fields, "earlier_checkpoint", str),
            [str(node) for node in required(fields, "consistency", list)],
        )
        if raw != _header_line(header):
            raise BadInput("its first line is not as `eventlog prove` writes it")
    except BadInput as error:
        raise BadInput(f"not an evidence file: {error}") from None
    return header


def _lines(stream: BinaryIO) -> Iterator[tuple[int, bytes]]:
    """Each line with its number, as it was before mail or an editor added a BOM, CRs or blank lines."""
    for number, raw in zip(count(1), iter(lambda: stream.readline(LINE_BYTES_MAX), b"")):
        if line := raw.removeprefix(b"\xef\xbb\xbf").rstrip(b"\r\n"):
            yield number, line + b"\n"
