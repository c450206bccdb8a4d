"""Keeping a rewritten source from bringing back what was redacted from its earlier generations.

The log doesn't know the redacted text. But where the file repeats a redacted event, the text is what stands
in the place of each mask.
"""

from collections.abc import Iterable, Iterator
from typing import Any

from eventlog.model.jsontext import from_data
from eventlog.model.masking import SECRET_LENGTH_MIN, Masker, structural_values
from eventlog.model.payloads import MASK


class Remasker:
    def __init__(self, pairs: Iterable[tuple[str, str]]) -> None:
        """`pairs` holds the `data` of each redacted event, as the log has it and as the file has it."""
        secrets: set[str] = set()
        whole_texts: set[str] = set()
        keep: set[str] = set()
        for masked_data, data in pairs:
            keep.update(structural_values(data))
            for masked, text in _strings(from_data(masked_data), from_data(data)):
                (whole_texts if masked == MASK else secrets).update(_in_place_of_masks(masked, text) or ())
        # That one message was blanked is no reason to mask the same words in a new one.
        self._in_data = _masker(secrets, keep)
        self._in_records = _masker(secrets | whole_texts, keep)

    def data(self, data: str) -> str:
        return self._in_data.data(data) if self._in_data else data

    def record(self, raw: bytes) -> bytes:
        return self._in_records.record(raw) if self._in_records else raw


def _in_place_of_masks(masked: str, text: str) -> list[str] | None:
    """What the text has where `masked` has masks; None if the two differ anywhere else."""
    first, *pieces = masked.split(MASK)
    if not pieces or not text.startswith(first) or not text[len(first) :].endswith(pieces[-1]):
        return [] if masked == text else None
    rest, hidden = text[len(first) : len(text) - len(pieces[-1])], []
    for piece in filter(None, pieces[:-1]):
        # A secret may hold the very characters that follow it, but not as its first few.
        if (end := rest.find(piece, min(SECRET_LENGTH_MIN, len(rest) - len(piece)))) < 0:
            return None
        hidden.append(rest[:end])
        rest = rest[end + len(piece) :]
    return [*hidden, rest]


def _strings(masked: Any, value: Any) -> Iterator[tuple[str, str]]:
    if isinstance(masked, str) and isinstance(value, str) and MASK in masked:
        yield masked, value
    elif isinstance(masked, dict) and isinstance(value, dict):
        for key in masked.keys() & value.keys():
            yield from _strings(masked[key], value[key])
    elif isinstance(masked, list) and isinstance(value, list):
        for pair in zip(masked, value, strict=False):
            yield from _strings(*pair)


def _masker(secrets: set[str], keep: set[str]) -> Masker | None:
    usable = [secret for secret in secrets if len(secret) >= SECRET_LENGTH_MIN and secret not in MASK]
    return Masker(usable, keep) if usable else None
