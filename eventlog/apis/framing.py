"""The ways in which a stream is cut into events: server-sent events, lines of JSON, and Amazon's binary frames."""

import base64
import json
import struct
import zlib
from collections.abc import Iterator

from eventlog.model.fields import Record

EVENT_STREAM = "text/event-stream"
AMAZON_STREAM = "application/vnd.amazon.eventstream"

_SSE_FIELDS = (b"event:", b"id:", b"retry:", b":")
_PRELUDE, _CHECKSUM = struct.Struct(">II"), struct.Struct(">I")
_FRAME_OVERHEAD = _PRELUDE.size + 2 * _CHECKSUM.size
_STRING_HEADER = 7


class TextEvents:
    """Gives the data of each event as its bytes go by."""

    def __init__(self, *, is_lines: bool = False) -> None:
        self._is_lines, self._unfinished = is_lines, bytearray()
        self._data: list[bytes] = []
        self._stray: list[bytes] = []

    def feed(self, chunk: bytes) -> Iterator[bytes]:
        has_line_end = b"\n" in chunk or b"\r" in self._unfinished[-1:] + chunk
        self._unfinished += chunk
        if not has_line_end:  # An image is one line of many chunks, which must not be split anew for each.
            return
        lines = bytes(self._unfinished).splitlines(keepends=True)
        self._unfinished = bytearray(b"" if lines[-1].endswith(b"\n") else lines.pop())
        for line in lines:
            if line.isspace():
                data, self._data = b"".join(self._data).strip(), []
                yield from filter(None, [data])
            elif self._is_lines:
                yield line
            elif line.startswith(b"data:"):
                self._data.append(line.removeprefix(b"data:"))
            elif not line.startswith(_SSE_FIELDS):
                self._stray.append(line)

    def finish(self) -> Iterator[bytes]:
        """Gemini reports a failure in mid-stream as bare JSON, outside any event."""
        if self._unfinished.endswith(b"\r") or self._is_lines or not self._unfinished.startswith(b"data:"):
            yield from self.feed(b"\n" if self._unfinished else b"")
        if (stray := b"".join(self._stray).strip()).startswith(b"{"):
            yield stray


class AmazonEvents:
    """A frame has its length, its headers, and JSON. For Claude, the API's own event is inside that, in base64."""

    def __init__(self) -> None:
        self._unfinished = bytearray()

    def feed(self, chunk: bytes) -> Iterator[bytes]:
        self._unfinished += chunk
        while len(self._unfinished) >= _FRAME_OVERHEAD:
            length, headers_length = _PRELUDE.unpack_from(self._unfinished)
            if not _FRAME_OVERHEAD <= length <= len(self._unfinished):
                return
            inside = self._unfinished[_PRELUDE.size + _CHECKSUM.size : length - _CHECKSUM.size]
            del self._unfinished[:length]
            form = json.loads(inside[headers_length:] or b"{}")
            if b":event-type" not in inside[:headers_length]:
                form = {"error": form or {"message": "the stream reported an error"}}
            yield base64.b64decode(form["bytes"]) if "bytes" in form else json.dumps(form).encode()

    def finish(self) -> Iterator[bytes]:
        return iter(())


def events_of(content_type: str) -> TextEvents | AmazonEvents:
    return AmazonEvents() if AMAZON_STREAM in content_type else TextEvents(is_lines="json" in content_type)


def amazon_frame(event: Record | str) -> bytes:
    names = {b":message-type": b"event", b":event-type": b"chunk", b":content-type": b"application/json"}
    headers = b"".join(
        bytes([len(name)]) + name + struct.pack(">BH", _STRING_HEADER, len(value)) + value
        for name, value in names.items()
    )
    content = json.dumps({"bytes": base64.b64encode(json.dumps(event).encode()).decode()}).encode()
    prelude = _PRELUDE.pack(_FRAME_OVERHEAD + len(headers) + len(content), len(headers))
    frame = prelude + _CHECKSUM.pack(zlib.crc32(prelude)) + headers + content
    return frame + _CHECKSUM.pack(zlib.crc32(frame))
