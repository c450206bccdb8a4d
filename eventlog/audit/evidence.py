"""One session with the proofs that tie it to a checkpoint, in a file that is checked with no log at hand."""

import json
from collections.abc import Iterator, Sequence
from itertools import count
from typing import Any, BinaryIO, NamedTuple

import attrs

from eventlog.audit.checkpoints import Checkpoint, origin_of
from eventlog.audit.merkle import BadProof, Tree, check_consistency, check_inclusion
from eventlog.audit.notes import SigningKey, from_base64, to_base64
from eventlog.audit.related import speaks_of_others
from eventlog.audit.verification import grow
from eventlog.audit.walk import Walk, snapshot, stored_at, sync, targets_of
from eventlog.errors import BadInput
from eventlog.formats.event_lines import LINE_BYTES_MAX, EventLine, read_line, write_line
from eventlog.log import EventLog
from eventlog.model.fields import optional, required
from eventlog.model.jsontext import dump_json, parse_json
from eventlog.model.payloads import REDACTIONS_STREAM
from eventlog.store.hashing import commit, leaf_hash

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


class _Header(NamedTuple):
    evidence: int
    session_id: str
    events: int
    checkpoint: str
    earlier_checkpoint: str | None
    consistency: list[str]


def prove(
    log: EventLog, session_id: str, output: BinaryIO, *, key: SigningKey | None = None, checkpoint: str | None = None
) -> None:
    """Write a session's evidence, under a new checkpoint. With an earlier `checkpoint`, tie the two together."""
    with snapshot(log.path) as db:
        sql = "SELECT position, event_id FROM events WHERE session_id = ? ORDER BY version"
        own = dict(db.execute(sql, (session_id,)))
        if not own or session_id == REDACTIONS_STREAM:
            raise BadInput(f"there is no session {session_id}")
        walk, tree = Walk(db), Tree()
        grow(tree, walk)
        sync(log.path)
        head = Checkpoint(origin_of(walk.log_id), tree.size, tree.root(tree.size))
        earlier = None if checkpoint is None else Checkpoint.parse(checkpoint)
        if earlier and (earlier.size > head.size or earlier != (head.origin, earlier.size, tree.root(earlier.size))):
            raise BadProof("the log does not extend that checkpoint; `eventlog verify --checkpoint` says more")
        consistency = tree.prove_consistency(earlier.size, head.size) if earlier else []
        notes = (head.note(key), earlier.note() if earlier else None)
        output.write(
            _header_line(_Header(EVIDENCE_FORMAT, session_id, len(own), *notes, [*map(to_base64, consistency)]))
        )
        redactions = {walk.redactions.positions.get(event_id, 0) for event_id in own.values()} - {0}
        for position in [*sorted(redactions), *own]:
            stored = stored_at(db, position)
            line = EventLine(walk.log_id, stored.event, stored.salt, stored.commitment, stored.leaf, stored.record)
            if speaks_of_others(db, line.event, line.record):
                line = _without_content(line)
            output.write(_event_line(line, tree.prove_inclusion(position - 1, head.size)))


def check(evidence: BinaryIO, *, verifier: str | None = None, checkpoint: str | None = None) -> Evidence:
    """Check evidence, against a verifier key or a checkpoint that you hold.

    Raises BadInput if any of them is malformed, and BadProof if the evidence does not hold.
    """
    lines = _lines(evidence)
    header = _read_header(next(lines, (1, b""))[1])
    head = Checkpoint.parse(header.checkpoint, verifier)
    earlier = None if header.earlier_checkpoint is None else Checkpoint.parse(header.earlier_checkpoint)
    if earlier:
        check_consistency(earlier.size, earlier.root, head.size, head.root, [*map(from_base64, header.consistency)])
    if earlier.origin != head.origin if earlier else header.consistency:
        raise BadProof("the evidence's two checkpoints are not of one log")
    held = None if checkpoint is None else Checkpoint.parse(checkpoint)
    if held and held not in (head, earlier):
        raise BadProof("the evidence is not tied to that checkpoint; ask for `eventlog prove --checkpoint` with it")
    reader = _Reader(header.session_id, head)
    for number, raw in lines:
        try:
            reader.take(raw)
        except (BadInput, BadProof) as error:
            raise type(error)(f"line {number}: {error}") from None
    if not 0 < reader.version == header.events:
        raise BadProof(f"the evidence should hold {header.events:,} events, and holds {reader.version:,}")
    return Evidence(
        session_id=header.session_id,
        events=reader.version,
        checkpoint=header.checkpoint,
        checkpoint_size=head.size,
        redacted=tuple(reader.redacted),
        withheld=tuple(reader.withheld),
        unproved=tuple(_unproved(reader, head if verifier is not None else held)),
    )


class _Reader:
    """Checks the event lines in order: first the redactions, then the session from its first version."""

    def __init__(self, session_id: str, head: Checkpoint) -> None:
        self._session_id, self._head = session_id, head
        self._masked: dict[str, bytes] = {}
        self.version = self.last_position = self.last_redaction = 0
        self.redacted: list[int] = []
        self.withheld: list[int] = []

    def take(self, raw: bytes) -> None:
        line = read_line(raw)
        proof = [from_base64(str(each)) for each in required(json.loads(raw), "proof", list)]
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
        else:
            raise BadProof(f"version {self.version + 1} of {self._session_id} should stand here")

    def _take_redaction(self, line: EventLine) -> None:
        _check_content(line, line.commitment)
        self.last_redaction = line.event.position
        try:
            self._masked |= targets_of(line.event.data)
        except (ValueError, TypeError, KeyError):
            raise BadInput("the redaction event is malformed") from None

    def _take_own(self, line: EventLine) -> None:
        event = line.event
        self.version, self.last_position = event.version, event.position
        if line == _without_content(line):
            self.withheld.append(event.position)
            return
        _check_content(line, self._masked.get(event.event_id, line.commitment))
        if event.event_id in self._masked:
            self.redacted.append(event.position)


def _check_content(line: EventLine, commitment: bytes) -> None:
    if commit(line.salt, line.event.data, line.record) != commitment:
        raise BadProof(f"the content at position {line.event.position} is not what was recorded")


def _unproved(reader: _Reader, trusted: Checkpoint | None) -> Iterator[str]:
    if trusted is None:
        yield "with no verifier key or checkpoint of your own, anyone could have made this file and its checkpoint"
    elif reader.last_position > trusted.size:
        yield f"the events after position {trusted.size} are newer than your checkpoint"
    if trusted and reader.last_redaction > trusted.size:
        yield "content that was redacted after your checkpoint is unproved"
    if reader.withheld:
        yield f"the content is withheld from {len(reader.withheld):,} of the events"
    yield f"the session may have gone on after version {reader.version}"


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
            [str(each) for each in required(fields, "consistency", list)],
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
