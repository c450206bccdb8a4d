"""Bringing projections up to date for a reader that has the log open read-only."""

from eventlog.errors import StorageError
from eventlog.log import EventLog
from eventlog.store.locking import SILENT_WAIT_S, WAIT_S


def catch_up(log: EventLog, *deferred: str, wait: float | None = None) -> tuple[dict[str, int], StorageError | None]:
    """Fold the projections that are never deferred, and those named. The log is written to only if one lags.

    Where it can't be written, returns how many events each still lags by, and the cause.
    """
    needs = (*deferred, *(each.name for each in log.projections if not each.deferred))
    if lag := log.lag(*needs):
        if wait is None:  # A report would rather be a little behind than late, unless it has no answer at all.
            wait = WAIT_S if log.position in lag.values() else SILENT_WAIT_S
        try:
            with EventLog(log.path, wait=wait) as writable:
                writable.catch_up(*lag)
        except StorageError as error:
            log.ready(*needs)
            return log.lag(*needs), error
    return {}, None
