"""Cutting a stream of work into batches that fit in memory."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

T = TypeVar("T")


def batched(items: Iterable[T], count_max: int, bytes_max: int, size_of: Callable[[T], int]) -> Iterator[list[T]]:
    """The items in order. A batch ends with the item that brings it to either limit."""
    batch: list[T] = []
    size = 0
    for item in items:
        batch.append(item)
        size += size_of(item)
        if len(batch) >= count_max or size >= bytes_max:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch
