"""Answering from a log that an earlier release wrote, when it can't be written to and so can't be upgraded."""

import re
from collections.abc import Sequence
from sqlite3 import Connection

from projections import Projection, projection
from projections.events import batches


class StandIns:
    """Temporary tables for the projections that a log lacks or has in an older version.

    Only this connection sees them, and there they hide the log's own tables of the same names.
    """

    def __init__(self, db: Connection, redactions: int) -> None:
        self.db, self.redactions = db, redactions
        self.positions: dict[str, int] = {}

    def catch_up(self, projections: Sequence[Projection], through: int) -> None:
        stored = projection.cursors(self.db, projections)
        for each in projections:
            if each.name not in self.positions:
                if stored[each.name] is not None and not self._has_tables(each):
                    continue
                self._create(each)
            position = self.positions.pop(each.name, 0)  # If the fold fails, the next try starts again.
            for batch in batches(self.db, position, through):
                projection.fold_batch(self.db, [each], batch)
            self.positions[each.name] = through

    def _has_tables(self, each: Projection) -> bool:
        names = {name for (name,) in self.db.execute("SELECT name FROM temp.sqlite_master")}
        return bool(names) and any(name in names for _, name in projection.declared(each))

    def _create(self, each: Projection) -> None:
        for kind, name in projection.declared(each):
            self.db.execute(f"DROP {kind} IF EXISTS temp.{name}")
        for statement in projection.statements(re.sub(r"(CREATE (VIRTUAL )?(TABLE|VIEW)) ", r"\1 temp.", each.schema)):
            self.db.execute(statement)


def add_stand_ins(db: Connection, projections: Sequence[Projection]) -> None:
    """For a connection that is opened for one question. If the log has all these projections, it does nothing."""
    [(position,)] = db.execute("SELECT coalesce(max(position), 0) FROM events")
    StandIns(db, redactions=0).catch_up(projections, position)
