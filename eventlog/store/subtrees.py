"""The hashes of the log's larger Merkle subtrees, kept so that a proof need not read every event."""

from collections.abc import Sequence
from sqlite3 import Connection

from eventlog.errors import StorageError
from eventlog.store.hashing import node
from projections import Event, Projection

WIDTH_MIN = 64  # Smaller subtrees are hashed from their leaves when they are needed.

_SCHEMA = """
CREATE TABLE subtrees (
    position INTEGER,  -- Of its last leaf.
    width INTEGER,
    hash BLOB NOT NULL,
    PRIMARY KEY (position, width)
) WITHOUT ROWID;
"""


def subtree_hash(db: Connection, low: int, high: int, *, is_stored: bool = True) -> bytes:
    """The hash of the complete subtree over the events after position `low`, through `high`."""
    width = high - low
    sql = "SELECT hash FROM subtrees WHERE position = ? AND width = ?"
    if is_stored and width >= WIDTH_MIN and (row := db.execute(sql, (high, width)).fetchone()):
        hashes = [row[0]]
    elif width > WIDTH_MIN:
        middle = low + width // 2
        hashes = [subtree_hash(db, *half, is_stored=is_stored) for half in ((low, middle), (middle, high))]
    else:
        sql = "SELECT leaf FROM events WHERE position > ? AND position <= ? ORDER BY position"
        hashes = [leaf for (leaf,) in db.execute(sql, (low, high))]
        hashes += [None] * (width - len(hashes))
    if not all(isinstance(each, bytes) for each in hashes):
        raise StorageError(f"a hash between positions {low + 1} and {high} is missing; `eventlog verify` says more")
    while len(hashes) > 1:
        hashes = list(map(node, hashes[::2], hashes[1::2]))
    return bytes(hashes[0])


def _fold(db: Connection, events: Sequence[Event]) -> None:
    for event in events:
        high, width = event.position, WIDTH_MIN
        while high % width == 0:
            db.execute("INSERT INTO subtrees VALUES (?, ?, ?)", (high, width, subtree_hash(db, high - width, high)))
            width *= 2


SUBTREES = Projection("subtrees", 1, _SCHEMA, _fold, ignores_withdrawals=True)
