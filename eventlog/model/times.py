"""Times as the log stores them: UTC to the millisecond, at a fixed width, so that text order is time order."""

from datetime import UTC, datetime

from eventlog.errors import BadInput


def timestamp(moment: datetime) -> str:
    if moment.utcoffset() is None:
        raise BadInput(f"the time {moment} has no time zone")
    return moment.astimezone(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def now() -> str:
    return timestamp(datetime.now(UTC))
