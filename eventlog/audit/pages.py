"""Reading rows straight from the pages of a SQLite file, as https://sqlite.org/fileformat2.html lays them out.

SQLite gives up at the first damaged page. Here every page is read by itself, so one bad page costs only its own rows.
What comes out may be stale or garbage: the caller must check each row against its hash.
"""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

_USUAL_PAGE_BYTES = 4096
_PAGE_SIZES = [2**power for power in range(9, 17)]
_FILE_HEADER_BYTES, _WAL_HEADER_BYTES, _FRAME_HEADER_BYTES = 100, 32, 24
_INDEX_INTERIOR, _INDEX_LEAF = 2, 10
_INTEGER_BYTES = (0, 1, 2, 3, 4, 6, 8, 8, 0, 0)  # By serial type. 7 is a float, and 8 and 9 are the numbers 0 and 1.
_ROW_HEADER_BYTES_MAX = 64


class Cell(NamedTuple):
    page: int
    offset: int


class Row(NamedTuple):
    rowid: int | None  # None in an index, and in a table WITHOUT ROWID.
    values: list[Any]


class Pages:
    """The pages of a file, with the newer ones that its write-ahead log has committed. Both are bytes or maps."""

    def __init__(self, file: Any, wal: Any) -> None:
        size = int.from_bytes(file[16:18]) if file else int.from_bytes(wal[8:12])
        self._size = size if size in _PAGE_SIZES else 2**16 if size == 1 else _USUAL_PAGE_BYTES
        self._file, self._wal = file, wal
        self._in_wal: dict[int, int] = {}
        self._count = -(-len(file) // self._size)
        uncommitted = {}
        for start in range(_WAL_HEADER_BYTES, len(wal) - self._size, _FRAME_HEADER_BYTES + self._size):
            if wal[start + 8 : start + 16] == wal[16:24]:  # A frame with another salt is left over from earlier.
                uncommitted[int.from_bytes(wal[start : start + 4])] = start + _FRAME_HEADER_BYTES
                if any(wal[start + 4 : start + 8]):
                    self._in_wal |= uncommitted
                    uncommitted = {}

    def rows(self) -> Iterator[tuple[Cell, Row]]:
        for number in sorted({*range(1, self._count + 1), *self._in_wal}):
            for cell in self._cells(number):
                with suppress(ValueError, IndexError):
                    yield cell, self.row(cell)

    def row(self, cell: Cell) -> Row:
        """Raises ValueError or IndexError for what can't be a row. A value that is cut short or garbled is None."""
        page = self._page(cell.page)
        kind = page[_FILE_HEADER_BYTES if cell.page == 1 else 0]
        size, offset = _varint(page, cell.offset + 4 * (kind == _INDEX_INTERIOR))
        if kind in (_INDEX_INTERIOR, _INDEX_LEAF):
            rowid, local_max = None, (self._size - 12) * 64 // 255 - 23
        else:
            (rowid, offset), local_max = _varint(page, offset), self._size - 35
        return Row(rowid, _values(self._payload(page, offset, size, local_max)))

    def _page(self, number: int) -> bytes:
        source, start = self._file, (number - 1) * self._size
        if number in self._in_wal:
            source, start = self._wal, self._in_wal[number]
        return bytes(source[start : start + self._size]).ljust(self._size, b"\0")

    def _cells(self, number: int) -> Iterator[Cell]:
        """A page's cells. Its header may be what is damaged, so neither its type nor its count is trusted."""
        page, header = self._page(number), _FILE_HEADER_BYTES if number == 1 else 0
        if page[header] == 0:  # The rest of a long row, or a page that is not in use.
            return
        first = header + (12 if page[header] == _INDEX_INTERIOR else 8)
        counted = first + 2 * int.from_bytes(page[header + 3 : header + 5])
        for at in range(first, self._size // 2, 2):
            offset = int.from_bytes(page[at : at + 2])
            if at < offset < self._size:
                yield Cell(number, offset)
            elif at >= counted:
                return

    def _payload(self, page: bytes, offset: int, size: int, local_max: int) -> bytes:
        if size <= local_max:
            return page[offset : offset + size]
        local_min = (self._size - 12) * 32 // 255 - 23
        local = local_min + (size - local_min) % (self._size - 4)
        end = offset + (local if local <= local_max else local_min)
        parts, seen, following = [page[offset:end]], {0}, int.from_bytes(page[end : end + 4])
        while following not in seen and len(seen) <= size // (self._size - 4) + 1:
            seen.add(following)
            overflow = self._page(following)
            parts.append(overflow[4:])
            following = int.from_bytes(overflow[:4])
        return b"".join(parts)[:size]


def _values(payload: bytes) -> list[Any]:
    start, at = _varint(payload, 0)
    header_end = start
    if header_end > _ROW_HEADER_BYTES_MAX:
        raise ValueError("not a row")
    values: list[Any] = []
    while at < header_end:
        serial, at = _varint(payload, at)
        size = (serial - 12) // 2 if serial >= 12 else _INTEGER_BYTES[serial]
        raw, start = payload[start : start + size], start + size
        values.append(_value(serial, raw) if len(raw) == size else None)
    return values


def _value(serial: int, raw: bytes) -> int | str | bytes | None:
    if serial in (0, 7):
        return None
    if serial < 12:
        return serial - 8 if serial >= 8 else int.from_bytes(raw, signed=True)
    try:
        return raw.decode() if serial % 2 else raw
    except UnicodeDecodeError:
        return None


def _varint(raw: bytes, at: int) -> tuple[int, int]:
    """A number in SQLite's variable-length form, and the offset after it."""
    value = 0
    for index in range(at, at + 8):
        value = value << 7 | raw[index] & 0x7F
        if raw[index] < 0x80:
            return value, index + 1
    return value << 8 | raw[at + 8], at + 9
