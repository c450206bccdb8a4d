"""Ed25519 keys and signed notes, as c2sp.org/signed-note specifies them."""

import os
import re
from base64 import b64decode, b64encode
from contextlib import suppress
from hashlib import sha256
from typing import Self

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from eventlog.audit.merkle import BadProof
from eventlog.errors import BadInput

SIGNATURES_MAX = 100

_ED25519 = b"\1"
_KEY_BYTES = 32
_ID_BYTES = 4
_PRIVATE = "PRIVATE+KEY+"
_NAME = r"[^\s+\0-\x1f\ud800-\udfff]+"
_KEY = re.compile(rf"({_NAME})\+([0-9a-f]{{8}})\+(\S+)")
_SIGNATURE = re.compile(rf"— ({_NAME}) (\S+)")


class SigningKey:
    """A private key. Whoever holds it can vouch for any history, so keep it away from the log."""

    def __init__(self, name: str, seed: bytes) -> None:
        if not re.fullmatch(_NAME, name):
            raise BadInput("a key needs a name with no space and no plus sign")
        self.name = name
        self._key = Ed25519PrivateKey.from_private_bytes(seed)
        self._public = self._key.public_key().public_bytes_raw()
        self._id = _key_id(name, self._public)

    @classmethod
    def generate(cls, name: str = "eventlog") -> Self:
        return cls(name, os.urandom(_KEY_BYTES))

    @classmethod
    def parse(cls, text: str) -> Self:
        """The key that `private_text` gave."""
        text = _trimmed(text)
        if text.startswith(_PRIVATE) and (fields := _key_fields(text.removeprefix(_PRIVATE))):
            name, key_id, seed = fields
            if (key := cls(name, seed))._id == key_id:
                return key
        raise BadInput(f"not a signing key: `eventlog keygen` writes one, which begins with {_PRIVATE}")

    @property
    def private_text(self) -> str:
        return f"{_PRIVATE}{self.name}+{self._id.hex()}+{to_base64(_ED25519 + self._key.private_bytes_raw())}"

    @property
    def verifier(self) -> str:
        """The public key, which anyone may have."""
        return f"{self.name}+{self._id.hex()}+{to_base64(_ED25519 + self._public)}"

    def sign(self, text: str) -> str:
        """The note for a text that ends in a newline."""
        return f"{text}\n— {self.name} {to_base64(self._id + self._key.sign(text.encode()))}\n"


def split_note(note: str) -> tuple[str, list[tuple[str, bytes]]]:
    """A note's text, and each signature with its key's name. A text alone has none."""
    if not note.endswith("\n") or re.search("[\0-\t\x0b-\x1f\ud800-\udfff]", note):
        raise BadInput("it is not lines of text")
    text, gap, block = note.rpartition("\n\n")
    if not gap:
        return note, []
    signatures = []
    for line in block[:-1].split("\n", SIGNATURES_MAX - 1):
        found = _SIGNATURE.fullmatch(line)
        if not found or len(signature := from_base64(found[2])) <= _ID_BYTES:
            raise BadInput("a signature line is malformed")
        signatures.append((found[1], signature))
    return f"{text}\n", signatures


def check_signature(note: str, verifier: str) -> None:
    """Raises BadProof unless the key signed the note. Other keys' signatures are passed over."""
    name, key_id, public = _parse_verifier(verifier)
    text, signatures = split_note(note)
    own = [
        signature[_ID_BYTES:] for signer, signature in signatures if (signer, signature[:_ID_BYTES]) == (name, key_id)
    ]
    if not own:
        raise BadProof(f"the checkpoint is not signed by the key {name}+{key_id.hex()}")
    try:
        for signature in own:
            Ed25519PublicKey.from_public_bytes(public).verify(signature, text.encode())
    except InvalidSignature:
        raise BadProof("the checkpoint's signature is wrong: it was changed after it was signed") from None


def to_base64(raw: bytes) -> str:
    return b64encode(raw).decode()


def from_base64(text: str) -> bytes:
    """No bytes unless the text is their one spelling: decoders ignore the last character's spare bits."""
    with suppress(ValueError):
        if to_base64(raw := b64decode(text)) == text:
            return raw
    return b""


def _parse_verifier(text: str) -> tuple[str, bytes, bytes]:
    text = _trimmed(text)
    if text.startswith(_PRIVATE):
        raise BadInput("that is the signing key; give the verifier key that `eventlog keygen` printed")
    fields = _key_fields(text)
    if not fields or fields[1] != _key_id(fields[0], fields[2]):
        raise BadInput("not a verifier key: `eventlog keygen` prints one, as NAME+ID+KEY")
    return fields


def _key_fields(text: str) -> tuple[str, bytes, bytes] | None:
    found = _KEY.fullmatch(text)
    if found and (raw := from_base64(found[3]))[:1] == _ED25519 and len(raw) == 1 + _KEY_BYTES:
        return found[1], bytes.fromhex(found[2]), raw[1:]
    return None


def _key_id(name: str, public: bytes) -> bytes:
    return sha256(name.encode() + b"\n" + _ED25519 + public).digest()[:_ID_BYTES]


def _trimmed(text: str) -> str:
    return text.strip("\ufeff \t\r\n")
