"""Importing other logs and their exports. It is slow to load, so the importer does that only when it meets one."""

import sqlite3
from functools import partial
from pathlib import Path
from typing import BinaryIO

from eventlog.audit.checkpoints import Checkpoint
from eventlog.audit.merkle import BadProof
from eventlog.audit.their_erasures import follow_erasures
from eventlog.audit.walk import snapshot
from eventlog.errors import BadInput, StorageError, VersionConflict
from eventlog.ingest.merging import MergeOptions, MergeReader
from eventlog.ingest.readers.export import CopyReader, Export
from eventlog.ingest.readers.news import COPIED, LastMerge, conditions_of
from eventlog.ingest.readers.other_log import OtherLog, read_log
from eventlog.ingest.summary import Tally
from eventlog.ingest.write import Writer
from eventlog.store.connection import explained


def import_log(writer: Writer, tally: Tally, path: Path, options: MergeOptions) -> None:
    store = writer.log.store
    conditions = conditions_of(store, options.tags, options.erase)
    tally.begin(path)
    try:
        anchor = None if options.checkpoint is None else Checkpoint.parse(options.checkpoint, options.verifier)
        with snapshot(path := path.resolve()) as db:
            try:
                other = read_log(store, db, path, anchor, conditions)
            except (sqlite3.Error, StorageError) as error:
                raise BadInput(f"it can't be read: {explained(error)}") from error
            if _merge(writer, tally, other, options):
                LastMerge(other.size, other.roots[other.size], store.position).save(store, other.log_id, conditions)
        tally.finish()
    except (BadInput, BadProof, VersionConflict) as error:
        tally.fail(f"{'merged in part' if tally.has_added else 'not merged'}: {error}")


def import_export(writer: Writer, tally: Tally, stream: BinaryIO, erase: bool | None) -> None:
    export = Export(stream, tally.notify)
    if export.extends(writer.log.store):
        writer.write_all(partial(CopyReader, writer.log.store, export))
        # No merge event says that these came from there, which the export of a later period will ask.
        LastMerge(export.size(), "-", export.size()).save(writer.log.store, export.logs[0].log_id, COPIED)
        writer.log.catch_up()
    else:
        for other in export.logs:
            _merge(writer, tally, other, MergeOptions(erase=erase))
    tally.summary.failed += not export.is_sound


def _merge(writer: Writer, tally: Tally, other: OtherLog, options: MergeOptions) -> bool:
    """Returns whether the same merge would now have nothing to do or to say."""
    reader = writer.write_all(partial(MergeReader, writer.log, other, options, tally.notify))
    if not other.erased:
        return reader.is_same_log
    outcome = follow_erasures(writer.log, other.log_id, reader.erased_there(), options.erase)
    tally.summary.erased += outcome.erased
    tally.summary.undecided += outcome.undecided
    tally.summary.failed += bool(outcome.remaining)
    for text in (*outcome.remaining, *outcome.notices):
        tally.notify(None, text)
    return reader.is_same_log and not (outcome.remaining or outcome.notices)
