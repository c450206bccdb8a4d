"""Reading an agent's live database. It holds credentials too, so only the tables of sessions are ever asked for."""

import json
import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from eventlog.errors import BadInput
from eventlog.model.fields import Record, objects, text_at
from eventlog.system import sqlite_uri

BUSY_TIMEOUT_S = 10


@contextmanager
def reading(path: Path, agent: str) -> Iterator[sqlite3.Connection]:
    """One consistent view of the database. It takes no lock that a writer would wait for."""
    try:
        with closing(sqlite3.connect(sqlite_uri(path.absolute(), "mode=ro"), timeout=BUSY_TIMEOUT_S, uri=True)) as db:
            db.row_factory, db.text_factory = sqlite3.Row, partial(bytes.decode, errors="replace")
            db.execute("BEGIN")
            yield db
    except (sqlite3.Error, IndexError) as error:  # A row raises IndexError for a column that it lacks.
        raise BadInput(f"it can't be read as {agent}'s database: {error}") from None


def tables_in(db: sqlite3.Connection) -> set[str]:
    return {name for (name,) in db.execute("SELECT name FROM sqlite_master WHERE type = 'table'")}


def has_rows(db: sqlite3.Connection, table: str) -> bool:
    quoted = table.replace('"', '""')
    return db.execute(f'SELECT 1 FROM "{quoted}" LIMIT 1').fetchone() is not None


def parsed(value: object) -> Any:
    """A column of JSON. One that is damaged is kept as text."""
    text = value.decode(errors="replace") if isinstance(value, bytes) else str(value)
    try:
        return json.loads(text, parse_constant=str)
    except (ValueError, RecursionError):
        return text


def chain_to(last_id: str | None, previous: Mapping[str | None, str | None]) -> list[str]:
    """The ids of the messages that lead to this one, oldest first."""
    ids: dict[str, None] = {}
    while last_id and last_id in previous and last_id not in ids:
        ids[last_id], last_id = None, previous[last_id]
    return list(ids)[::-1]


class KeptRows:
    """The records that the log keeps of a session in a database, each as it last was."""

    def __init__(self, lines: Iterator[bytes]) -> None:
        self._latest: dict[tuple[str | None, str | None], Record] = {}  # By type and id, the newest last.
        for record in objects([json.loads(line) for line in lines]):
            key = text_at(record, "type"), text_at(record, "id")
            self._latest.pop(key, None)
            self._latest[key] = record

    def last(self, kind: str) -> Record:
        return next((record for (found, _), record in reversed(self._latest.items()) if found == kind), {})

    def chain(self, kind: str, end_key: str) -> list[Record]:
        """The records of a type that were still in the database. The `end` record names their last under `end_key`."""
        previous = {key: text_at(row, "previousID") for (found, key), row in self._latest.items() if found == kind}
        return [self._latest[kind, key] for key in chain_to(text_at(self.last("end"), end_key), previous)]
