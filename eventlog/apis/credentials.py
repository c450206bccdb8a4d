"""The one rule for credentials: a value that travels under a credential's name is masked, there and wherever it recurs.

The name may be a header's, a query parameter's, or a key at any depth of a request's settings or of an error.
"""

import re
import threading
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache
from typing import Any
from urllib.parse import unquote

from eventlog.errors import BadInput
from eventlog.model.fields import Record
from eventlog.model.jsontext import dump_json, map_strings, parse_json
from eventlog.model.payloads import MASK

_IN_A_BODY = re.compile(
    r"headers|extraheaders|token|(?:access|refresh|id|auth|authorization|session|security|api|bearer)token"
    r"|.*(?:apikey|accesskey|secretkey|privatekey|authorization|secret|password|credentials?)"
)
# In a body, "key" and "next_token" are as likely to be the data itself. In a header or a URL they seldom are.
_ON_THE_WIRE = re.compile(
    rf"{_IN_A_BODY.pattern}|sig|(?!.*(?:idempotency|websocket|page|next)).*(?:key|token|auth|cookie|signature)"
)
_PLAIN_HEADERS = ("accept", "content-type", "user-agent")
_PARAMETER = re.compile(r"(?<![^?&#])([\w.%-]+)=([^&#\s]+)")
_USER_INFO = re.compile(r"(?<=://)(?:[^/?#@:]*:)?([^/?#@]+)@")
_URL = re.compile(r"\w+://\S+")

# A shorter value is a placeholder, and masking it would garble the words that hold it.
_LENGTH_MIN = 8
_WORD_LENGTH_MAX = 15  # So may a value such as "not-needed" be, which is therefore masked only in errors.
_REMEMBERED_MAX = 64


class Credentials:
    """The credentials that a program has used lately. Safe to share between threads."""

    def __init__(self) -> None:
        self._values: dict[str, None] = {}  # The most recently used come last.
        self._mutex = threading.Lock()

    def note_headers(self, headers: Iterable[tuple[str, str]]) -> None:
        for name, value in headers:
            if "cookie" in name.lower():  # Beside its secrets, it has such things as a user's number.
                self._note([secret for secret in re.findall(r"=([^;]+)", value) if len(secret) > _WORD_LENGTH_MAX])
            elif is_credential(name) and not value.startswith("AWS4-"):  # That is a signature, good for one request.
                self._note(value)

    def masked_url(self, url: str) -> str:
        """It also takes a form's body, which is spelt like a query."""

        def parameter(found: re.Match[str]) -> str:
            if not is_credential(found[1]):
                return found[0]
            self._note(unquote(found[2]))
            return f"{found[1]}={MASK}"

        for password in _USER_INFO.findall(url):
            self._note(unquote(password))
        return _PARAMETER.sub(parameter, _USER_INFO.sub("", url))

    def masked_fields(self, value: Any) -> Any:
        """A JSON value with a mask under each credential's name."""
        if isinstance(value, str):
            return self.masked_url(value) if _URL.fullmatch(value) else value
        if isinstance(value, list):
            return [self.masked_fields(item) for item in value]
        if not isinstance(value, dict):
            return value
        masked = dict(value)
        for key, item in value.items():
            if item and isinstance(item, str | dict | list) and _is_named(_IN_A_BODY, key):
                self._note(item)
                masked[key] = MASK
            elif not _is_schema(key, item):
                masked[key] = self.masked_fields(item)
        return masked

    def masked_bytes(self, content: bytes, *, is_error: bool = False) -> bytes:
        """Without any credential that is known so far, however it is escaped."""
        with self._mutex:
            values = sorted(self._values, key=len, reverse=True)
        for value in values:
            if is_error or len(value) > _WORD_LENGTH_MAX or any(map(str.isdigit, value)):
                content = _spellings(value).sub(MASK.encode(), content)
        return content

    def masked_texts(self, value: Any, *, is_error: bool = False) -> Any:
        def masked(text: str) -> str:
            content = text.encode(errors="surrogatepass")
            return self.masked_bytes(content, is_error=is_error).decode(errors="surrogatepass")

        return map_strings(masked, value)

    def masked_body(self, content: bytes, *, is_error: bool = False) -> bytes:
        """The body of an error, or of an exchange with a tool. It keeps its bytes unless it holds a credential."""
        with suppress(BadInput):
            body = parse_json(content, finite=True)
            if (masked := self.masked_fields(body)) != body:
                content = dump_json(masked).encode(errors="backslashreplace")
        return self.masked_bytes(content, is_error=is_error)

    def _note(self, value: Any) -> None:
        if isinstance(value, dict):
            self._note([item for key, item in value.items() if key.lower() not in _PLAIN_HEADERS])
        for item in value if isinstance(value, list) else ():
            self._note(item)
        words = value.split() if isinstance(value, str) else ()  # As in "Bearer KEY".
        with self._mutex:
            for word in words:
                if len(word) >= _LENGTH_MIN and MASK not in word:
                    self._values[word] = self._values.pop(word, None)
            for oldest in list(self._values)[:-_REMEMBERED_MAX]:
                del self._values[oldest]


def is_credential(name: str) -> bool:
    """Whether a header or a query parameter of this name carries one."""
    return _is_named(_ON_THE_WIRE, name)


def without_credentials(settings: Record) -> tuple[Record, int]:
    """Stored settings without the masks that stand for credentials, and how many those were."""
    masks: list[str] = []

    def unmasked(value: Any) -> Any:
        if not isinstance(value, dict):
            return list(map(unmasked, value)) if isinstance(value, list) else value
        masks.extend(left_out := [key for key, item in value.items() if item == MASK and _is_named(_IN_A_BODY, key)])
        return {key: unmasked(item) for key, item in value.items() if key not in left_out}

    return unmasked(settings), len(masks)


def _is_schema(key: str, value: Any) -> bool:
    """A tool's argument that is named api_key is no key."""
    is_named = key in ("properties", "$defs") and isinstance(value, dict)
    return is_named and all(isinstance(schema, dict | bool) for schema in value.values())


@lru_cache(4096)
def _is_named(names: re.Pattern[str], name: str) -> bool:
    return bool(names.fullmatch(re.sub(r"[^a-z]", "", name.lower())))


@lru_cache(_REMEMBERED_MAX)
def _spellings(value: str) -> re.Pattern[bytes]:
    """The value as it is, percent-encoded once or twice, or escaped for JSON."""

    def spelt(character: str) -> bytes:
        plain = character.encode(errors="surrogatepass")
        if plain.isalnum():
            return plain
        encoded = b"".join(b"%%(?:25)?%02x" % byte for byte in plain)
        return rb"(?:\\*%s|(?i:%s|\\+u%04x))" % (re.escape(plain), encoded, ord(character))

    # Trying again from each backslash of a long run would take quadratic time.
    return re.compile((b"" if value[0].isalnum() else rb"(?!(?<=\\)\\)") + b"".join(map(spelt, value)))
