"""Any other call that names a model, such as one for embeddings. It has no messages: all of it is settings."""

import base64
import hashlib
import re
from contextlib import suppress
from typing import Any
from urllib.parse import unquote, urlsplit

from eventlog.apis.base import Api, Assembler
from eventlog.apis.usage import any_usage, with_stated_total
from eventlog.errors import BadInput
from eventlog.model.fields import Record, text_at
from eventlog.model.jsontext import parse_json
from eventlog.model.messages import ConversationMessage

# Google's, Bedrock's and Azure's ways to name it in the path.
_MODEL_IN_PATH = re.compile(r"/models/([^/:]+):\w+$|/model/(.+)/[\w-]+$|/deployments/([^/]+)/")
_MODEL_IN_FORM = re.compile(rb'name="model"\r\n(?:.+\r\n)*\r\n([^\r]+)')
_BOUNDARY = re.compile(rb"--([^\r\n]+)\r\n")


class _LatestAssembler(Assembler):
    """Whatever the events are, a later one knows more of the usage."""

    def add(self, event: Record) -> None:
        self.body |= event

    @property
    def is_whole(self) -> bool:
        return True


class OtherApi(Api):
    name = "other"
    assembler = _LatestAssembler
    delivery_settings = ()

    def parse_request(self, content: bytes) -> Record:
        """An upload, such as a sound to transcribe, is known by its digest and not kept."""
        with suppress(BadInput):
            if isinstance(body := parse_json(content, finite=True), dict):
                return body
        digest = base64.b64encode(hashlib.sha256(without_boundary(content)).digest()).decode()
        model = _MODEL_IN_FORM.search(content)
        return {"upload_sha256": digest} | ({"model": model[1].decode(errors="replace")} if model else {})

    def split_request(self, url: str, body: Record) -> tuple[Record, list[Any]]:
        path = unquote(urlsplit(url).path)
        in_path = _MODEL_IN_PATH.search(path)
        model = text_at(body, "model") or (in_path and next(filter(None, in_path.groups())))
        return {"endpoint": re.split("[/:]", path)[-1]} | body | {"model": model}, []

    def read_response(self, body: Any) -> ConversationMessage:
        body = body if isinstance(body, dict) else {}
        answer = ConversationMessage("assistant", (), any_usage(body), model=text_at(body, "model"))
        return with_stated_total(answer, body)

    def write_response(self, message: ConversationMessage, settings: Record) -> Any:
        raise BadInput("the answer to this call was redacted or pruned, so it can't be played")


def without_boundary(content: bytes) -> bytes:
    """A multipart body without the mark between its parts, which is new for each request."""
    boundary = _BOUNDARY.match(content)
    return content.replace(boundary[1], b"boundary") if boundary else content
