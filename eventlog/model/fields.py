"""Reading the fields of a JSON object that another program wrote."""

from collections.abc import Iterator
from typing import Any, TypeVar

from eventlog.errors import BadInput

T = TypeVar("T")
Record = dict[str, Any]


def required(record: Record, key: str, kind: type[T]) -> T:
    value = optional(record, key, kind)
    if value is None:
        raise BadInput(f"the key {key!r} is missing")
    return value


def optional(record: Record, key: str, kind: type[T]) -> T | None:
    """A value of the right type, or None where it is missing or null."""
    value = record.get(key)
    if value is None or isinstance(value, kind):
        return value
    raise BadInput(f"{key} must be {kind.__name__}, not {type(value).__name__}")


def text_at(record: object, *keys: str) -> str | None:
    """The non-empty string at a path of keys, if there is one. For what a record can do without."""
    for key in keys:
        record = record.get(key) if isinstance(record, dict) else None
    return record if isinstance(record, str) and record else None


def objects(items: list[Any]) -> Iterator[Record]:
    for item in items:
        if not isinstance(item, dict):
            raise BadInput(f"expected an object, not {type(item).__name__}")
        yield item
