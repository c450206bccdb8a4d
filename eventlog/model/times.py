"""Times as the log stores them: UTC to the millisecond, at a fixed width, so that text order is time order."""

import re
import time
from datetime import UTC, datetime
from functools import lru_cache

from eventlog.errors import BadInput

_TIMESTAMP = re.compile(r"\d{4}-\d\d-\d\dT[0-2]\d:\d\d:\d\d\.\d{3}Z", re.ASCII)


def is_timestamp(value: object) -> bool:
    return isinstance(value, str) and bool(_TIMESTAMP.fullmatch(value))


def timestamp(moment: datetime) -> str:
    if moment.utcoffset() is None:
        raise BadInput(f"the time {moment} has no time zone")
    return moment.astimezone(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def now() -> str:
    second, millisecond = divmod(time.time_ns() // 10**6, 1000)
    return f"{_second(second)}.{millisecond:03}Z"


@lru_cache(1)
def _second(since_epoch: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(since_epoch))
