"""A log's size and root at one moment, as c2sp.org/tlog-checkpoint writes them."""

import re
from typing import NamedTuple, Self

from eventlog.audit.merkle import HASH_BYTES
from eventlog.audit.notes import SigningKey, check_signature, from_base64, split_note, to_base64
from eventlog.errors import BadInput

_BODY = re.compile(r"([^\n]+)\n(0|[1-9][0-9]{0,18})\n([^\n]+)\n(?:[^\n]+\n)*")


class Checkpoint(NamedTuple):
    origin: str
    size: int
    root: bytes

    @classmethod
    def parse(cls, note: str, verifier: str | None = None) -> Self:
        """Raises BadInput if it is malformed, and BadProof unless the verifier key, if given, signed it."""
        note = note.replace("\r\n", "\n").strip("\ufeff\n") + "\n"  # As mail and editors leave it.
        try:
            found = _BODY.fullmatch(split_note(note)[0])
            if not found or len(root := from_base64(found[3])) != HASH_BYTES:
                raise BadInput("it must begin with an origin, a size and a root hash, a line each")
        except BadInput as error:
            raise BadInput(f"not a checkpoint: {error}") from None
        if verifier is not None:
            check_signature(note, verifier)
        return cls(found[1], int(found[2]), root)

    def note(self, key: SigningKey | None = None) -> str:
        text = f"{self.origin}\n{self.size}\n{to_base64(self.root)}\n"
        return key.sign(text) if key else text


def origin_of(log_id: str) -> str:
    return f"eventlog/{log_id}"
