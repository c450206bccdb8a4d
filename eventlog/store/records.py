"""Source records at rest: compressed against their event's `data`, which repeats most of them."""

from functools import cache

import zstandard

from eventlog.errors import StorageError
from eventlog.model.jsontext import RECORD_BYTES_MAX

_LEVEL = 3


def pack(record: bytes, data: str) -> bytes:
    parameters = _parameters((len(record) + len(data)).bit_length())
    return zstandard.ZstdCompressor(compression_params=parameters, dict_data=_dictionary(data)).compress(record)


@cache
def _parameters(size_bits: int) -> zstandard.ZstdCompressionParameters:
    """Tables that fit the record. For a small one, setting up the usual tables takes longer than compressing it."""
    return zstandard.ZstdCompressionParameters.from_level(_LEVEL, source_size=1 << size_bits, write_content_size=True)


def unpack(packed: bytes, data: str) -> bytes:
    try:
        # The size comes from the file, so check it before it decides an allocation.
        if not 0 <= zstandard.frame_content_size(packed) <= 2 * RECORD_BYTES_MAX:
            raise zstandard.ZstdError("its size is out of range")
        decompressor = zstandard.ZstdDecompressor(dict_data=_dictionary(data))
        return decompressor.decompress(packed, allow_extra_data=False)
    except (zstandard.ZstdError, TypeError) as error:
        raise StorageError(f"a source record is damaged: {error}") from None


def _dictionary(data: str) -> zstandard.ZstdCompressionDict:
    return zstandard.ZstdCompressionDict(data.encode(), dict_type=zstandard.DICT_TYPE_RAWCONTENT)
