"""Source records at rest: compressed against their event's `data`, which repeats most of them."""

import sys

from eventlog.errors import StorageError
from eventlog.model.jsontext import RECORD_BYTES_MAX

if sys.version_info >= (3, 14):
    from compression import zstd as zstd
else:
    from backports import zstd as zstd

_LEVEL = 3
_DICTIONARY_BYTES_MIN = 8  # zstd makes no use of a shorter one, and Python refuses it.


def pack(record: bytes, data: str) -> bytes:
    return zstd.compress(record, _LEVEL, zstd_dict=_dictionary(data))


def unpack(packed: bytes, data: str) -> bytes:
    try:
        size = zstd.get_frame_info(packed).decompressed_size
        # The size comes from the file, so check it before it decides an allocation.
        if size is None or size > 2 * RECORD_BYTES_MAX:
            raise zstd.ZstdError("its size is out of range")
        decompressor = zstd.ZstdDecompressor(_dictionary(data))
        record = decompressor.decompress(packed, size + 1)
        if not decompressor.eof or decompressor.unused_data:
            raise zstd.ZstdError("it is not one whole frame")
    except (zstd.ZstdError, TypeError) as error:
        raise StorageError(f"a source record is damaged: {error}") from None
    return record


def _dictionary(data: str) -> tuple[zstd.ZstdDict, int] | None:
    raw = data.encode()
    return zstd.ZstdDict(raw, is_raw=True).as_prefix if len(raw) >= _DICTIONARY_BYTES_MIN else None
